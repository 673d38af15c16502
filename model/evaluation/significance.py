"""Error bars and p-values for outcomes that are not independent.

Neighbouring forecasts overlap, and streams move together. So outcomes are summed in long blocks of time, each holding
every stream's outcomes for that time, and the blocks are treated as independent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.shape import Floats
from barcast.model.bars.validation import Indices
from barcast.model.evaluation.outcomes import LONGEST, Mask, Reals, Times
from barcast.model.segments import Segments

SIGNIFICANCE, FEWEST_OUTCOMES = 0.01, 30
BLOCK_HORIZONS = 8  # a block is at least this many horizons long, so that few forecasts reach into the next
FEWEST_BLOCKS = 4
TRADES_A_BLOCK = 4  # of the busiest stream, so that few of any stream's trades reach into the next block
SIGN_FLIPS = 1999


@overload
def enough(outcomes: float) -> bool: ...
@overload
def enough(outcomes: NDArray[Any]) -> Mask: ...
def enough(outcomes: Any) -> Any:
    """The one rule for "too few": whether this many trades, returns or separate horizons may give a statistic."""
    return outcomes >= FEWEST_OUTCOMES


def time_blocks(
    times: Times, count: int | Indices, weights: Reals | None = None, groups: Indices | None = None
) -> Indices:
    """Numbers each time by its block, of at most `count` that weigh about the same. Equal times share a block.

    With `groups`, each has its own blocks and its own count.
    """
    counts = np.atleast_1d(count)
    keys = times - times.min(initial=0) + (0 if groups is None else groups << 40)
    moments, moment = np.unique(keys, return_inverse=True)
    each, weight = Segments(np.bincount(moments >> 40, minlength=len(counts))), np.bincount(moment, weights)
    blocks = np.ceil(each.cumsum(weight) * each.spread(counts) / each.spread(each.sum(weight)) - 1e-9)
    return np.asarray(np.maximum(blocks.astype(np.intp) - 1, 0)[moment])


def ratios(above: Reals, below: Reals) -> tuple[Reals, Reals, Indices]:
    """Ratios of sums over the last axis, which is of blocks; their standard errors; and the blocks that each has."""
    blocks, total = np.count_nonzero(below, axis=-1), below.sum(axis=-1)
    total = np.where(total == 0, np.inf, total)
    value = above.sum(axis=-1) / total
    scatter = np.square(above - value[..., None] * below).sum(axis=-1) * blocks / np.maximum(blocks - 1, 1)
    return value, np.sqrt(scatter) / abs(total), blocks


def margins(errors: Reals, blocks: Indices) -> Reals:
    """Half the width of each 95% interval."""
    return np.asarray(errors * [_critical(max(count, 2)) for count in blocks.tolist()])


@dataclass(frozen=True)
class Ratio:
    """A ratio of two sums, with its standard error."""

    value: float
    error: float
    blocks: int

    @classmethod
    def of(cls, above: Reals, below: Reals) -> Ratio:
        """From each block's part of the two sums."""
        value, error, blocks = ratios(above, below)
        return cls(float(value), float(error), int(blocks)) if blocks > 1 else cls(0.0, math.inf, 2)

    def p_value(self) -> float:
        """How often a ratio that is truly zero would come out this high."""
        if not self.error:
            return float(self.value <= 0)
        return 1 - float(np.interp(self.value / self.error, *_student(self.blocks - 1)))

    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return self.error * _critical(self.blocks)


@cache
def _critical(blocks: int) -> float:
    return float(np.interp(0.975, *_student(blocks - 1)[::-1]))


@cache
def _student(freedom: int) -> tuple[Reals, Reals]:
    """Student's t as a table of values and the chance of less. Over t = √freedom × tan(a), its density is a cosine."""
    angles = np.linspace(-math.pi / 2, math.pi / 2, 4001)
    density = np.cos(angles) ** (freedom - 1)
    return math.sqrt(freedom) * np.tan(angles), (np.cumsum(density) - density / 2) / density.sum()


class Blocks:
    """Several streams' forecasts in 4 to 24 blocks. A stream counts for its weight, however many forecasts it has."""

    def __init__(self, times: Sequence[Times], weights: Sequence[float], horizon: int = LONGEST) -> None:
        lengths = np.array([len(each) for each in times])
        self._weights = np.repeat(np.divide(weights, lengths), lengths)
        usual_length = sum(weights) / np.divide(weights, lengths).sum()
        count = int(np.clip(usual_length // (BLOCK_HORIZONS * horizon), FEWEST_BLOCKS, 24))
        self._block = time_blocks(np.concatenate(times), count, self._weights)

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self._weights))

    def ratio(self, above: Floats, below: Floats) -> Ratio:
        """Of the weighted sums of two values that each forecast has."""
        return Ratio.of(*(np.bincount(self._block, self._weights * each).astype(float) for each in (above, below)))


def profit_p_values(times: Times, profits: Reals, streams: Segments) -> list[float | None]:
    """How often trades with no edge do as well: for each stream and, last, for all. None where they are too few.

    With no edge, a block is as likely to have lost its sum as to have won it, so the blocks' signs are flipped at
    random. Streams share the flips, which keeps their correlation. To allow for how many streams were tried, each is
    held against the best that the flips did on any of them (Westfall and Young's max-T).
    """
    counts = np.append(streams.counts, len(times))
    tested = enough(counts)
    if not tested.any():
        return [None] * len(counts)
    blocks = int(np.clip(counts[:-1].max() // TRADES_A_BLOCK, 1, 400))
    cells = blocks * streams.owner + time_blocks(times, blocks)
    sums = np.bincount(cells, profits, blocks * len(streams)).reshape(-1, blocks)
    sums = np.vstack([sums, sums.sum(axis=0)])[tested]
    sums = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-300)

    flips = np.random.default_rng(0).choice([-1.0, 1.0], (SIGN_FLIPS, blocks))
    best_by_chance = np.sort((flips @ sums.T).max(axis=1))
    as_good = SIGN_FLIPS - np.searchsorted(best_by_chance, sums.sum(axis=1) - 1e-9)
    found = iter(((1 + as_good) / (1 + SIGN_FLIPS)).tolist())
    return [next(found) if each else None for each in tested]
