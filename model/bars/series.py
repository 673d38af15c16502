"""Bars, timeframes and series: the types that everything else passes around."""

import re
import struct
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from barcast.model.errors import BarcastError
from barcast.model.layouts import Layout

PRICES = ("open", "high", "low", "close")
OPTIONAL = ("volume", "spread")  # NaN where not given. The spread is in price
BAR = np.dtype([("time", "<i8"), *((name, "<f8") for name in (*PRICES, *OPTIONAL))])  # `time` is its open, in UTC
PACKED_BAR = struct.Struct("<q6d")
type Bars = NDArray[np.void]
NO_BARS: Bars = np.empty(0, BAR)

DAY = 86_400
WEEK = 7 * DAY
MONTH = 2_629_746  # the average month. A timeframe that is a multiple of it is that many calendar months
UNITS = {"mo": MONTH, "w": WEEK, "d": DAY, "h": 3600, "m": 60, "s": 1}
LONGEST_TIMEFRAME = 53 * WEEK


@dataclass(frozen=True)
class Series:
    """One stream's valid bars, oldest first. `origin` is the feature checkpoint before them, if there is one."""

    name: str
    timeframe: int
    bars: Bars
    origin: bytes = b""


@lru_cache(maxsize=1024)
def bar_dtype(inputs: tuple[str, ...] = ()) -> Layout:
    """The bars of a stream with these inputs of the user's own. A missing value is NaN."""
    return np.dtype([*BAR.descr, ("inputs", [(name, "<f8") for name in inputs])]) if inputs else BAR


def input_names(layout: Layout) -> tuple[str, ...]:
    return (layout["inputs"].names or ()) if "inputs" in (layout.names or ()) else ()


def blank_bars(count: int, inputs: tuple[str, ...] = ()) -> Bars:
    """Bars to fill in, whose every number is NaN."""
    layout = bar_dtype(inputs)
    return np.full(count * layout.itemsize // 8, np.nan).view(layout)


@lru_cache(maxsize=256)
def parse_timeframe(text: str) -> int:
    """The seconds in `5m`, `1h` or MetaTrader's `M5`, `H1`. A month is `1mo`, `1M` or `MN1`, but `5M` is refused."""
    if found := re.fullmatch(r"([0-9]{1,8})(mo|[smhdwHDW])", "1mo" if text in ("1M", "MN1", "MN") else text):
        number, unit = found.groups()
    elif found := re.fullmatch(r"([SMHDW])([0-9]{1,8})", text):
        unit, number = found.groups()
    if not found or not 0 < (seconds := int(number) * UNITS[unit.lower()]) <= LONGEST_TIMEFRAME:
        raise BarcastError(
            "invalid_timeframe",
            f"{text[:40]!r} is not a timeframe: give a number and s, m, h, d, w or mo, up to a year, such as 5m or H1.",
        )
    return seconds


def timeframe_name(seconds: int) -> str:
    """The one name of a timeframe, in its largest whole unit: 3600 is `1h`."""
    return next(f"{seconds // size}{unit}" for unit, size in UNITS.items() if seconds % size == 0)


def iso(time: int) -> str:
    """An epoch as `YYYY-MM-DDTHH:MM:SSZ`."""
    return f"{np.datetime64(int(time), 's')}Z"
