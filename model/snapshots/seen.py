"""Which bars a model was trained on, recognised by their content.

A stream's fingerprint at any bar is a rolling hash of its last `WINDOW` changes of close, each taken as a ratio. So it
ignores names, dates and the scale of prices, and holds no price. Of a trained range only the fingerprint at about every
`STRIDE`th bar is kept: an anchor, which vouches for a stretch of bars on either side of it.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars.series import Bars
from barcast.model.elementwise import NUMBERS, Operations
from barcast.model.segments import Segments

type Integers = NDArray[np.int64]

WINDOW = 48  # also the fingerprint's bits: each change shifts the older ones up by one
STRIDE = 64
ENOUGH_BARS = 256  # to tell whether a model was trained on the newest of them
LONGEST_STRETCH = 2**15 - 1
# A price that bounces among a few ticks looks the same in any year, so such a window is no anchor.
LEAST_VARIETY = 8
# `before` and `after` count bars; `after` includes the anchor's own.
ANCHOR = np.dtype([("key", "<i8"), ("before", "<u2"), ("after", "<u2")])

_BITS = (1 << WINDOW) - 1
_SIEVED = WINDOW - 19
_PRECISION = 2.0**30  # coarse enough to absorb the rounding of a rescaled price
_LARGEST_RATIO = 4.0
_MIXER = 0x9E3779B97F4A7C15 - 2**64  # only the low 64 bits of a product count


@dataclass(frozen=True, eq=False)
class Seen:
    """The anchors of every range that a model and its ancestors were trained on, in order of key."""

    anchors: NDArray[np.void] = field(default_factory=lambda: np.empty(0, ANCHOR))

    def adding(self, bars: Bars) -> Seen:
        """These anchors, and those of one more trained range. Bars that are already known add nothing."""
        moves, digests, keys = _fingerprints(bars)
        if len(moves) < WINDOW:
            return self
        full = np.arange(WINDOW - 1, len(moves))
        picked = np.union1d(full[np.diff(moves[full] // STRIDE, prepend=-1) > 0], full[-1:])
        windows = np.sort(digests[picked[:, None] - np.arange(WINDOW)])
        picked = picked[np.count_nonzero(np.diff(windows), axis=1) >= LEAST_VARIETY - 1]
        if not len(picked):
            return self

        # A slice that starts inside one anchor's window cannot match it, so the next anchor reaches back that far.
        at = moves[picked]
        starts = np.append(0, moves[picked[:-1] - WINDOW + 1] - 1)
        ends = np.append(at[1:], len(bars))
        added = np.empty(len(at), ANCHOR)
        added["key"] = keys[picked]
        added["before"], added["after"] = np.minimum([at - starts, ends - at], LONGEST_STRETCH)
        unknown = np.append(0, np.cumsum(~self.mask(bars)))
        return Seen(_merged(np.append(self.anchors, added[unknown[ends] > unknown[starts]])))

    def mask(self, bars: Bars, streams: Segments | None = None) -> NDArray[np.bool_]:
        """Whether each bar was trained on, judged with hindsight. The bars may be several streams', back to back."""
        moves, _, keys = _fingerprints(bars)
        at, anchors = self._matches(moves, keys)
        streams = Segments([len(bars)]) if streams is None else streams
        stream, edges = np.searchsorted(streams.ends, at, "right"), np.zeros(len(bars) + 1, np.int64)
        np.add.at(edges, np.maximum(at - anchors["before"], streams.starts[stream]), 1)
        np.add.at(edges, np.minimum(at + anchors["after"], streams.ends[stream]), -1)
        return np.cumsum(edges[:-1]) > 0

    def left(self, bars: Bars, streams: Segments | None = None) -> Integers:
        """A value for each bar that is positive if it was trained on, judged from that bar and earlier ones alone.

        The value is all that `follow` needs: the bars still vouched for, shifted up, less the fingerprint. The bars
        may be several streams', back to back.
        """
        ends, fingerprint = np.zeros((2, len(bars)), np.int64)
        if not len(self.anchors):
            return np.asarray(ends)
        moves, _, keys = _fingerprints(bars)
        at, anchors = self._matches(moves, keys)
        places = np.arange(len(bars))
        if streams is not None:  # so far apart that no anchor vouches for another stream's bars
            places += streams.spread(np.arange(len(streams.counts)) * LONGEST_STRETCH)
        ends[at] = places[at] + anchors["after"]
        fingerprint[moves] = np.diff(keys, prepend=0)
        vouched = np.maximum(np.maximum.accumulate(ends) - places, 0)
        return np.asarray((vouched << WINDOW) - np.cumsum(fingerprint))

    def follow(self, left: Any, previous: Any, close: Any, ops: Operations = NUMBERS) -> Any:
        """`left` for a live bar, given the previous bar's, and both closes. With no previous bar, its close is 0."""
        if not len(self.anchors):
            return 0
        key, moved = -left & _BITS, close != previous
        vouched = (left > 0) * (((left + key) >> WINDOW) - 1)
        change = ops.whole(ops.smaller(close / (previous + (previous == 0)), _LARGEST_RATIO) * _PRECISION + 0.5)
        key = (key + moved * (key + (change * change * _MIXER >> 16))) & _BITS
        if ops.any(self._sieve[key >> _SIEVED]):
            at = self._keys.searchsorted(key)
            vouched = ops.larger(vouched, ops.whole(moved * (self._keys[at] == key) * self._afters[at]))
        return (previous != 0) * ((vouched << WINDOW) - key)

    def is_valid(self) -> bool:
        """Whether anchors read from a file are such as `adding` makes."""
        keys, after = self.anchors["key"], self.anchors["after"]
        in_range = (keys >= 0) & (keys <= _BITS) & (after > 0) & (after <= LONGEST_STRETCH)
        return bool(in_range.all() and (keys[1:] > keys[:-1]).all())

    @cached_property
    def _sieve(self) -> NDArray[np.bool_]:
        """Whether any anchor's key begins with each pattern of bits. It spares most live bars a search."""
        sieve = np.zeros(1 << WINDOW - _SIEVED, np.bool_)
        sieve[self.anchors["key"] >> _SIEVED] = True
        return sieve

    @cached_property
    def _keys(self) -> Integers:
        """The anchors' keys, and one past them all."""
        return np.append(self.anchors["key"], _BITS + 1)

    @cached_property
    def _afters(self) -> Integers:
        return np.append(self.anchors["after"].astype(np.int64), 0)

    def _matches(self, moves: Integers, keys: Integers) -> tuple[Integers, NDArray[np.void]]:
        """The bars whose fingerprint is an anchor's, and those anchors."""
        likely = self._sieve[keys >> _SIEVED]
        known, moves, keys = self._keys, moves[likely], keys[likely]
        nearest = np.searchsorted(known, keys)
        hit = known[nearest] == keys
        return moves[hit], self.anchors[nearest[hit]]


def _fingerprints(bars: Bars) -> tuple[Integers, Integers, Integers]:
    """The bars whose close changed, a digest of each change, and the fingerprint at each."""
    close = bars["close"]
    moves = np.flatnonzero(close[1:] != close[:-1]) + 1
    with np.errstate(over="ignore", under="ignore"):
        ratios = np.minimum(close[moves] / close[moves - 1], _LARGEST_RATIO)
    changes = (ratios * _PRECISION + 0.5).astype(np.int64)
    digests = changes * changes * _MIXER >> 16 & _BITS
    keys, span = digests.copy(), 1
    while span < WINDOW:
        keys[span:] += keys[:-span] << span
        span *= 2
    return moves, digests, keys & _BITS


def _merged(anchors: NDArray[np.void]) -> NDArray[np.void]:
    """One anchor a key, with the longest stretches given for it."""
    keys, which = np.unique(anchors["key"], return_inverse=True)
    merged = np.zeros(len(keys), ANCHOR)
    merged["key"] = keys
    for side in ("before", "after"):
        np.maximum.at(merged[side], which, anchors[side])
    return merged
