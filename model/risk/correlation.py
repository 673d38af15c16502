"""A running correlation of returns, each over its stream's recent size. Every estimate reads only earlier samples."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from barcast.kernels.shape import Floats
from barcast.model.bars.validation import Indices, Mask
from barcast.model.evaluation.outcomes import Reals
from barcast.model.risk.alignment import Aligned

HALF_LIVES = np.array([6, 40, 300])  # in samples. Longer ones did no better 24 bars ahead
WINDOW = 768  # samples
SIZE_WINDOW = 64
CLIP = 6.0  # about four standard deviations
LEAD_PERIODS = 32  # leads are measured anew at the first sample of each run of this many periods
LEAD_SIGNIFICANCE = 4.5  # standard errors: 500 streams make 125,000 pairs to try
NEEDED = WINDOW + SIZE_WINDOW + 2 * LEAD_PERIODS  # samples that the newest estimate depends on
TINY = 1e-20
_RATES = np.log(2) / HALF_LIVES
_WEIGHTS = (np.exp(-np.arange(WINDOW)[::-1, None] * _RATES) @ _RATES).astype(np.float32)  # the newest last


class Correlation:
    def __init__(self, aligned: Aligned) -> None:
        self._moves = _standardised(aligned.returns[:, 1:])
        self._runs = aligned.periods[aligned.samples] // LEAD_PERIODS
        self.leads = lru_cache(maxsize=1)(self._leads)

    def blocks(self, samples: Indices) -> Iterator[slice]:
        """Cuts rising sample numbers into runs that share their `leads`."""
        cuts = np.flatnonzero(np.diff(self._runs[samples])) + 1
        return (slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(samples)]))

    def times(self, samples: Indices, exposures: Reals) -> Reals:
        """The correlation matrix at each sample times that row of `exposures`, without forming any matrix."""
        moves, weights = self._window(samples)
        sizes = np.sqrt(weights @ np.square(moves))
        scaled = np.divide(exposures, sizes, np.zeros_like(exposures), where=sizes > 0)
        unit = abs(scaled).max(axis=1, keepdims=True) + TINY  # so that single precision holds any amount
        book = (scaled / unit).astype(np.float32) @ moves.T
        return np.where(sizes > 0, (book * weights) @ moves * unit / np.maximum(sizes, TINY), exposures)

    def matrix(self, sample: int) -> Floats:
        moves, weights = self._window(np.array([sample]))
        columns = _unit_columns(moves * np.sqrt(weights).T)
        made, leads = columns.T @ columns, self.leads(sample)
        made = np.clip(made if leads is None else made + leads, -1, 1)
        np.fill_diagonal(made, 1)
        return np.asarray(made)

    def _leads(self, sample: int) -> Floats | None:
        """The correlation that closes at different hours hide, or None if there is no sign of any.

        News between two closes moves the later stream today and the earlier one tomorrow. Stamps do not show this, as
        daily bars are stamped by date, so it is found from the returns: for a pair, or for a group against the rest.
        """
        end = int(np.searchsorted(self._runs, self._runs[sample]))
        moves = _unit_columns(self._moves[max(0, end - WINDOW) : end])
        if len(moves) < LEAD_PERIODS:
            return None
        follows = moves[1:].T @ moves[:-1]  # the row's stream today, with the column's yesterday
        excess, errors = follows - follows.T, LEAD_SIGNIFICANCE / np.sqrt(len(moves))
        # An excess has this variance. The floor is for heavy tails, and for copies.
        noise = np.sqrt(2 * np.maximum(1 - np.square(moves.T @ moves), 0.25))
        pairs = (abs(excess) > errors * noise) & (abs(follows) > abs(follows.T))
        lags = _lagging(moves)
        pairs = (pairs | (lags[:, None] & ~lags)) & ~(~lags[:, None] & lags)
        return np.asarray(excess * pairs + (excess * pairs).T) if pairs.any() else None

    def _window(self, samples: Indices) -> tuple[Floats, Floats]:
        """The moves that these samples look back on, and each one's weights for them."""
        first, end = max(0, samples[0] - WINDOW), samples[-1]
        padded = np.pad(_WEIGHTS, end - first)
        return self._moves[first:end], sliding_window_view(padded, end - first)[WINDOW + end - samples]


def _standardised(returns: Reals) -> Floats:
    """Sample by stream. The size is the squared mean of roots, which one split or bad tick hardly moves."""
    sums = np.cumsum(np.sqrt(abs(returns)), axis=1)
    sums[:, SIZE_WINDOW:] -= sums[:, :-SIZE_WINDOW].copy()
    sizes = np.square(sums / np.minimum(np.arange(1, sums.shape[1] + 1), SIZE_WINDOW))
    return np.ascontiguousarray(np.clip(returns / (sizes + TINY), -CLIP, CLIP).T, np.float32)


def _lagging(moves: Floats) -> Mask:
    """The streams that follow the rest a bar later.

    One share shows that too faintly to be sure of. So the streams are parted into two groups on half of the samples,
    and the parting stands if the other half bears it out.
    """
    market = moves.mean(axis=1)
    following = moves[1:] * market[:-1, None] - moves[:-1] * market[1:, None]
    group = _upper_group(following[::2].sum(axis=0))
    if group.any() and _is_positive(following[1::2] @ (group - group.mean())):
        return _upper_group(following.sum(axis=0))
    return _is_positive(following)


def _upper_group(scores: Floats) -> Mask:
    """Of the two that k-means finds."""
    upper: Mask = scores > scores.mean()
    for _ in range(4):
        if upper.all() or not upper.any():
            break
        upper = scores > (scores[upper].mean() + scores[~upper].mean()) / 2
    return upper


def _is_positive(values: NDArray[np.floating]) -> Mask:
    """Whether the sum down each column is, beyond chance and rounding."""
    return np.asarray(values.sum(axis=0) > LEAD_SIGNIFICANCE * np.linalg.norm(values, axis=0) + 1e-3)


def _unit_columns(moves: Floats) -> Floats:
    return np.asarray(moves / (np.sqrt(np.einsum("ij,ij->j", moves, moves)) + np.float32(TINY)))
