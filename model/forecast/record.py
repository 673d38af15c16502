"""What a forecast holds. The dtypes, C structs, CSV columns, JSON and OpenAPI schemas all follow from this file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise, product, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barcast.model.layouts import Layout, Records

HORIZONS = (1, 4, 16)  # the default ones
MOST_HORIZONS, LONGEST_HORIZON = 6, 256
ANCHORS = (*HORIZONS, 128)  # the horizons that the network forecasts. Any other follows from these
LEVELS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
QUANTILES = tuple(f"q{round(level * 100):02}" for level in LEVELS)

JUMP, GAP, IN_SAMPLE, DRIFT, STALE, MISSING_INPUT = 1, 2, 4, 8, 16, 32
FLAGS = {
    "jump": JUMP,
    "gap": GAP,
    "in_sample": IN_SAMPLE,
    "drift": DRIFT,
    "stale": STALE,
    "missing_input": MISSING_INPUT,
}

type Rows = Records
"""What the device computes after a bar."""
type Forecasts = Records
"""Rows, each with its bar, its model and its signal."""


@dataclass(frozen=True)
class Output:
    """A number, or a set of quantiles, that users get for each horizon."""

    name: str
    description: str
    quantiles: bool = False
    needs_ranges: bool = False

    def columns(self, horizon: int) -> list[str]:
        """Its names in a flat table."""
        prefix = f"h{horizon}" if self.name == "returns" else f"h{horizon}_{self.name}"
        return [f"{prefix}_{quantile}" for quantile in QUANTILES] if self.quantiles else [prefix]


OUTPUTS = (
    Output("p_up", "The chance that the return is positive."),
    Output("volatility", "The return's standard deviation."),
    Output("returns", "Quantiles of log(close[t + bars] / close[t]). They never cross.", quantiles=True),
    Output(
        "high", "Quantiles of the log of those bars' highest high over the close.", quantiles=True, needs_ranges=True
    ),
    Output("low", "The same of their lowest low.", quantiles=True, needs_ranges=True),
    Output("shortfall_down", "Expected shortfall: the mean return when it is under q05.", needs_ranges=True),
    Output("shortfall_up", "The mean return when it is over q95.", needs_ranges=True),
)


class Outputs(NamedTuple):
    """Which outputs a stream asks for."""

    horizons: tuple[int, ...] = HORIZONS  # in rising order
    ranges: bool = False

    @property
    def forecast(self) -> Layout:
        return forecast_dtype(len(self.horizons), self.ranges, 1 not in self.horizons)

    @property
    def row(self) -> Layout:
        return self.forecast["row"]

    @property
    def request(self) -> Records:
        """The `REQUEST` that asks the kernels for these, as an array of one."""
        return _request(self)


@lru_cache(maxsize=1024)
def _request(outputs: Outputs) -> Records:
    made, horizons = np.zeros(1, REQUEST), outputs.horizons
    made["count"], made["ranges"], made["row_size"] = len(horizons), outputs.ranges, outputs.row.itemsize // 4
    made["horizons"][0, : len(horizons)], made["positions"][0, : len(horizons)] = horizons, anchor_positions(horizons)
    for name, (_, offset, *_) in (outputs.row.fields or {}).items():
        made[f"{name}_at"] = offset // 4
    return made


def anchor_positions(horizons: Sequence[int]) -> NDArray[np.float64]:
    """Where each horizon lies among the anchors, by its logarithm: 2 bars are at 0.5."""
    return np.asarray(np.interp(np.log2(horizons), np.log2(ANCHORS), np.arange(len(ANCHORS))))


@cache
def forecast_dtype(horizons: int, ranges: bool, next_returns: bool = False) -> Layout:
    """For this many horizons. Among records that were brought to one layout, a horizon of 0 bars is padding."""
    outputs = [output for output in OUTPUTS if ranges or not output.needs_ranges]
    row = [
        ("horizons", "<i4", (horizons,)),
        *((output.name, "<f4", (horizons, len(LEVELS)) if output.quantiles else (horizons,)) for output in outputs),
        ("edge_bps", "<f4", (horizons,)),  # the expected return, signed
        ("baseline", "<f4", (horizons,)),  # the seasonal running volatility that skill is measured against
        ("marks", "<f4"),  # the flags that the device sets
        ("price_step", "<f4"),  # as a fraction of the price
        ("relative_volatility", "<f4"),  # the next bar's, over what is usual for that time of the week
        ("lifetime", "<i4"),  # seconds from the bar's open until the next bar should have closed
        *[("next_returns", "<f4", (len(LEVELS),))] * next_returns,  # for the drift test, if no horizon is one bar
    ]
    return np.dtype(
        [
            ("time", "<i8"),
            ("close", "<f8"),
            ("issued_at", "<f8"),  # 0 in hindsight
            ("cost_bps", "<f8"),
            ("risk_per_trade", "<f4"),
            ("max_leverage", "<f4"),
            ("snapshot", "S12"),
            ("position", "<i4"),
            ("warmup_left", "<i4"),
            ("drift", "<f4", (2,)),  # the drift test's state, carried from one issued forecast to the next
            ("horizon", "<i4"),  # the one that the signal trades
            ("flags", "<u2"),
            ("side", "i1"),  # 1 buy, -1 sell, 0 hold
            ("long_only", "u1"),
            ("row", row),
        ]
    )


DEFAULT_OUTPUTS = Outputs()
FORECAST, ROW = DEFAULT_OUTPUTS.forecast, DEFAULT_OUTPUTS.row
WIDEST_ROW = forecast_dtype(MOST_HORIZONS, True, True)["row"]
REQUEST = np.dtype(
    [
        ("horizons", "<i4", (MOST_HORIZONS,)),
        ("positions", "<f4", (MOST_HORIZONS,)),
        *((name, "<i4") for name in ("count", "ranges", "row_size")),
        *((f"{name}_at", "<i4") for name in WIDEST_ROW.names or ()),
    ]
)
"""`Outputs` as data, so that no choice of them compiles anything. A row's size and offsets count 4-byte words."""
DEFAULTS = {"horizons": HORIZONS, "risk_per_trade": 0.005, "max_leverage": 1.0, "price_step": 0.0}
"""What held for forecasts that were stored before these fields existed."""


LAYOUTS = {
    layout.itemsize: layout
    for layout in starmap(forecast_dtype, product(range(1, MOST_HORIZONS + 1), (True, False), (True, False)))
}
"""No two are of one size, so a packed forecast shows its own."""


def unpack(*records: bytes) -> Forecasts:
    """Packed forecasts of one layout, as a read-only array."""
    return np.frombuffer(b"".join(records), LAYOUTS[len(records[0])])


@lru_cache(maxsize=256)
def outputs_in(layout: Layout) -> list[Output]:
    return [output for output in OUTPUTS if output.name in (layout["row"].names or ())]


@cache
def flag_names(flags: int) -> tuple[str, ...]:
    return tuple(name for name, bit in FLAGS.items() if flags & bit)


def runs(forecasts: Forecasts) -> Iterator[tuple[Outputs, Forecasts]]:
    """Cuts forecasts wherever their outputs change."""
    rows, has_ranges = forecasts["row"], np.zeros(len(forecasts), bool)
    for output in outputs_in(forecasts.dtype):
        if output.needs_ranges:
            has_ranges = ~np.isnan(rows[output.name][:, 0, 0] if output.quantiles else rows[output.name][:, 0])
    asked = np.column_stack([rows["horizons"], has_ranges])
    cuts = np.flatnonzero((asked[1:] != asked[:-1]).any(axis=1)) + 1
    for start, end in pairwise([0, *cuts.tolist(), len(rows)] if len(rows) else []):
        *horizons, ranges = asked[start].tolist()
        yield Outputs(tuple(filter(None, horizons)), bool(ranges)), forecasts[start:end]
