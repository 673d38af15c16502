"""What followed each forecast, and the loss that it scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.shape import Floats
from barcast.model.forecast.record import HORIZONS, LEVELS, Rows

type Reals = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Times = NDArray[np.int64]
type Json = dict[str, Any]

LONGEST = max(HORIZONS)
CHUNK = 8192
WILDEST = 20.0  # in baseline volatilities: a bad tick weighs no more than this


def rows(**columns: NDArray[Any] | list[Any]) -> list[Json]:
    """Columns as one object a row."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*map(_listed, columns.values()), strict=True)]


def where(known: Mask, values: NDArray[Any] | list[Any]) -> list[Any]:
    """The values that are known, and None for the others."""
    return [value if has else None for has, value in zip(known.tolist(), _listed(values), strict=True)]


def _listed(values: NDArray[Any] | list[Any]) -> list[Any]:
    return values if isinstance(values, list) else values.tolist()


def chunks(indices: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """At least one, each short enough for the work on it to stay in the processor's cache."""
    return np.array_split(indices, len(indices) // CHUNK + 1)


def sums_ahead(values: NDArray[np.floating] | Mask, horizons: Sequence[int] = HORIZONS) -> Reals:
    """For each bar and horizon, the sum over the bars that follow. Past the end, nothing is added."""
    sums = np.cumsum(np.append(values, np.zeros(max(horizons))), dtype=np.float64)
    return np.column_stack([sums[horizon:][: len(values)] - sums[: len(values)] for horizon in horizons])


def standardised(rows: Rows) -> Floats:
    """The quantiles, in baseline volatilities."""
    return np.asarray(rows["returns"] / rows["baseline"][..., None])


def clear_of(spoiled: Mask) -> Mask:
    """The forecasts whose longest horizon ends within the bars, and touches none that is spoiled."""
    clear: Mask = (sums_ahead(spoiled)[:, -1] == 0) & ~spoiled
    clear[-LONGEST:] = False
    return clear


def pinball(quantiles: Floats, returns: Floats) -> Floats:
    """Each forecast's loss: the mean over its horizons and levels."""
    miss = returns[:, :, None] - quantiles
    losses = np.array(LEVELS, np.float32) * miss - np.minimum(miss, 0)
    return np.asarray(losses.mean(axis=(1, 2)))
