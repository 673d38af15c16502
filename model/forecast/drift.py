"""A sequential test of whether a stream's forecasts are still calibrated.

Each outcome falls in one of the ten bins that the previous forecast's quantiles mark out. The bin gives two scores,
both of mean 0 and deviation 1 while the forecasts are right: how far out the outcome was, and on which side. Each
feeds a two-sided cumulative sum that leaks towards zero (Crosier's CUSUM), and the state is those two sums.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, repeat
from operator import le
from statistics import NormalDist
from typing import Any

from barcast.model.elementwise import NUMBERS, Operations
from barcast.model.forecast.record import LEVELS

type State = tuple[Any, Any]  # positive when the intervals are too narrow, and when outcomes run high

LEAK = 0.2  # a mean score under this is tolerated for ever
THRESHOLD = 25.0
# A sum jumps here when it crosses the threshold, and to zero when it falls back, so that the flag does not flicker.
CEILING = 45.0


def _standardised(scores: list[float]) -> tuple[float, ...]:
    mean = sum(share * score for share, score in zip(_SHARES, scores, strict=True))
    variance = sum(share * (score - mean) ** 2 for share, score in zip(_SHARES, scores, strict=True))
    return tuple((score - mean) / math.sqrt(variance) for score in scores)


_BINS = list(pairwise((0.0, *LEVELS, 1.0)))
_SHARES = [upper - lower for lower, upper in _BINS]
_MIDDLES = [NormalDist().inv_cdf((lower + upper) / 2) for lower, upper in _BINS]
_SIDE = _standardised(_MIDDLES)
_DISTANCE = _standardised([abs(middle) for middle in _MIDDLES])
_NEAREST = min(_DISTANCE)


def update(state: State, quantiles: Sequence[Any], realised: Any, ops: Operations = NUMBERS) -> State:
    """The state once the log return that these one-bar quantiles forecast is known."""
    (width, side), which, moves = state, sum(map(le, quantiles, repeat(realised))), realised != 0
    # A closed or a coarsely ticked market does not show that the intervals are too wide, nor which way prices lean.
    still = 1 - moves
    wider = _add(width, moves * ops.take(_DISTANCE, which) + still * _NEAREST, ops)
    unmoved = ops.larger(wider, 0.0) * (width > 0) + ops.smaller(width, 0.0)
    return moves * wider + still * unmoved, moves * _add(side, ops.take(_SIDE, which), ops) + still * side


def drifting(state: State) -> Any:
    """Whether calibration is off beyond chance."""
    return (abs(state[0]) >= THRESHOLD) | (abs(state[1]) >= THRESHOLD)


def _add(total: Any, score: Any, ops: Operations) -> Any:
    moved = total + score
    size, was_calm = abs(moved) - LEAK, abs(total) < THRESHOLD
    flagged = ops.smaller(size + was_calm * CEILING, CEILING)
    size = was_calm * (size > 0) * (size < THRESHOLD) * size + (size >= THRESHOLD) * flagged
    return (moved > 0) * size - (moved < 0) * size
