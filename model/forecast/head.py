"""From the network's raw outputs to rows of forecasts. The work is in quantiles.cl and head.cl."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.launch import Kernel, Queue, defines
from barcast.kernels.shape import Floats
from barcast.model.features import features
from barcast.model.forecast.record import ANCHORS, DEFAULT_OUTPUTS, HORIZONS, LEVELS, Outputs, Rows, anchor_positions
from barcast.model.layouts import Records, c_struct

type Calibration = Mapping[str, Sequence[float]]

EACH = len(LEVELS) + 1  # outputs for one distribution
RETURNS_ONLY: Mapping[str, tuple[int, ...]] = {"returns": HORIZONS}
WITH_RANGES: Mapping[str, tuple[int, ...]] = dict.fromkeys(("returns", "high", "low"), ANCHORS)
KINDS = {EACH * sum(map(len, kind.values())): kind for kind in (RETURNS_ONLY, WITH_RANGES)}
"""What a network can forecast, and at which horizons, by its number of outputs."""
OUTPUTS = max(KINDS)

# Outcomes over the baseline volatility at each anchor, pooled over the bundled model's series and made symmetric.
_UPPER = np.array(
    [[0.61, 1.22, 1.67, 2.82], [0.60, 1.22, 1.67, 2.82], [0.63, 1.27, 1.71, 2.83], [0.67, 1.31, 1.74, 2.87]]
)
_RETURNS = np.hstack([-_UPPER[:, ::-1], np.zeros((len(ANCHORS), 1)), _UPPER])
_HIGHS = np.array(
    [
        [-0.2, -0.04, 0.02, 0.25, 0.61, 1.10, 1.69, 2.16, 3.52],
        [-0.1, 0.00, 0.09, 0.29, 0.63, 1.11, 1.71, 2.19, 3.59],
        [-0.03, 0.05, 0.11, 0.30, 0.65, 1.14, 1.74, 2.22, 3.58],
        [0.00, 0.06, 0.12, 0.31, 0.68, 1.19, 1.81, 2.28, 3.80],
    ]
)

# Takes the network at its word. `centre` is the share of each median to keep, `edge` makes each anchor's edge of the
# anchors' mean returns, and `traded` is the share to keep of an edge that is large enough to trade.
UNCALIBRATED = {
    "centre": [1.0] * len(ANCHORS),
    "edge": np.eye(len(ANCHORS)).ravel().tolist(),
    "traded": [1.0] * len(ANCHORS),
}
TRADED_BPS = 6.0  # an edge of this size counts half as one that would trade
MOST = 4
HEAD = np.dtype(
    [
        *((name, "<i4") for name in ("outputs", "anchors", "ranges")),
        *((name, "<f4", (len(ANCHORS),) * (1 + (name == "edge"))) for name in UNCALIBRATED),
    ]
)


def _array(values: NDArray[np.floating]) -> str:
    return "{" + ", ".join(_array(each) if each.ndim else f"{each:.4f}f" for each in values) + "}"


QUANTILES_SOURCE = (
    defines({"ANCHORS": len(ANCHORS), "LEVELS": len(LEVELS), "LEVEL_VALUES": _array(np.array(LEVELS))})
    + defines({"BASELINE_QUANTILES": _array(np.stack([_RETURNS, _HIGHS]))})
    + features.source("forecast/quantiles.cl")
)
SOURCE = (
    QUANTILES_SOURCE
    + defines({"LAST_ANCHOR_SCALE": f"{math.sqrt(ANCHORS[-1] / ANCHORS[-2])}f", "TRADED_BPS": f"{TRADED_BPS}f"})
    + c_struct("Head", HEAD)
    + features.SHARED_STRUCTS
    + features.source("forecast/head.cl")
)


def baseline_quantiles(horizons: Sequence[int], name: str = "returns") -> Floats:
    """What the baseline forecasts of `returns`, `high` or `low`, by horizon and level, in its own volatilities."""
    table = {"returns": _RETURNS, "high": _HIGHS, "low": -_HIGHS[:, ::-1]}[name]
    columns = [np.interp(anchor_positions(horizons), np.arange(len(ANCHORS)), column) for column in table.T]
    return np.column_stack(columns).astype(np.float32)


BASELINE_QUANTILES = baseline_quantiles(HORIZONS)


def check_calibration(calibration: Calibration, outputs: int) -> None:
    """Raises ValueError unless the head of a network with so many outputs can use these constants."""
    anchors = len(ANCHORS if "traded" in calibration else KINDS[outputs]["returns"])
    sizes = {"centre": anchors, "edge": anchors**2} | ({"traded": anchors} if anchors == len(ANCHORS) else {})
    for key, size in sizes.items():
        values, least = calibration.get(key, ()), -MOST * (key == "edge")
        if len(values) != size or not all(least <= value <= MOST for value in values):
            raise ValueError(f"{key!r} should be {size} numbers from {least} to {MOST}")


def constants(calibration: Calibration, outputs: int) -> Records:
    """A model's `HEAD`, as an array of one."""
    made, anchors = np.zeros(1, HEAD), len(calibration["centre"])
    made["outputs"], made["anchors"], made["ranges"] = outputs, len(KINDS[outputs]["returns"]), outputs == OUTPUTS
    made["centre"][0, :anchors] = calibration["centre"]
    made["edge"][0, :anchors, :anchors] = np.reshape(calibration["edge"], (anchors, anchors))
    made["traded"] = calibration.get("traded", 1)
    return made


def kernel(queue: Queue) -> Kernel:
    """Takes outputs, contexts, constants, rows, how many there are, how many to a work-item, and a request."""
    return queue.kernel(SOURCE, "finish_rows")


class Head:
    """The head for history, on host arrays."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._kernel = queue, kernel(queue)
        self._tile = 256 if queue.device.is_cpu else 1

    def rows(
        self, raw: Floats, contexts: Records, calibration: Calibration, outputs: Outputs = DEFAULT_OUTPUTS
    ) -> Rows:
        """A row for each of the network's outputs. The contexts must have been made for the same horizons."""
        queue, count = self._queue, len(raw)
        rows = queue.buffer(count * outputs.row.itemsize)
        given = queue.upload(raw), queue.upload(contexts), queue.upload(constants(calibration, raw.shape[1]))
        self._kernel.bind(*given, rows, count, self._tile, queue.upload(outputs.request)).launch(
            count // self._tile + 1
        )
        return queue.read(rows, (count,), outputs.row)
