"""Streams as training data: split in time, drawn as batches, and held out for stopping early."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from barcast.kernels.shape import Floats
from barcast.model.bars.false_moves import false_moves
from barcast.model.bars.series import Series
from barcast.model.evaluation import outcomes
from barcast.model.evaluation.outcomes import Mask
from barcast.model.evaluation.significance import Blocks
from barcast.model.features import features
from barcast.model.forecast.forecaster import with_inputs
from barcast.model.forecast.realised import realised
from barcast.model.forecast.record import ANCHORS, HORIZONS, Outputs
from barcast.model.layouts import Records
from barcast.model.snapshots.seen import Seen

HELD_SHARE = 0.15  # of each stream for stopping early, and as much again for the gate
MOST_HELD_BARS, FEWEST_HELD_BARS = 200_000, 66  # of all streams together, and of each
MOST_BARS = 4_000_000  # about 2 GB of features and targets; past it, the longest streams give only their newest bars
OWN_DRIFT_BARS = 5000  # a stream this long has half its own drift, and half that of its timeframe's streams

AT_ANCHORS = Outputs(ANCHORS)
TARGETS = np.dtype([(name, "<f4", (len(ANCHORS),)) for name in ("returns", "high", "low", "size", "weight")])
"""What followed a bar, in baseline volatilities. A weight of 0 masks it."""
_DEFAULT = len(HORIZONS) - 1  # the longest anchor that decides when to stop


@dataclass(frozen=True)
class Split:
    """Bars from `first` are trained on, from `stop` decide when to stop, and from `gate` judge the result."""

    series: Series
    first: int
    stop: int
    gate: int


def split(streams: Sequence[Series], seen: Sequence[Seen]) -> list[Split]:
    """Both held-out parts come, as far as they can, after every bar that one of `seen` knows."""
    lengths = np.array([len(series.bars) for series in streams])
    ordered = np.sort(lengths)
    room_each = (MOST_BARS - (np.cumsum(ordered) - ordered)) // np.arange(len(ordered), 0, -1)
    kept = np.minimum(lengths, max(room_each.max(), 8 * FEWEST_HELD_BARS))
    share = min(HELD_SHARE, MOST_HELD_BARS / kept.sum())
    splits = []
    for series, length, used in zip(streams, lengths.tolist(), kept.tolist(), strict=True):
        known = np.flatnonzero(known_bars(series, seen))
        fresh = length - 1 - int(known[-1]) if len(known) else length
        held = max(min(round(share * used), fresh // 2), FEWEST_HELD_BARS)
        splits.append(Split(series, length - used, length - 2 * held, length - held))
    return splits


def known_bars(series: Series, seen: Sequence[Seen]) -> Mask:
    """The bars that any of these models was trained or stopped on."""
    known = np.zeros(len(series.bars), np.bool_)
    for each in seen:
        known |= each.mask(series.bars)
    return known


@dataclass(frozen=True)
class Examples:
    """A run of one stream's bars."""

    timeframe: int
    features: Floats
    contexts: Records
    targets: Records
    times: outcomes.Times

    def part(self, start: int, stop: int) -> Examples:
        """These bars alone: the last ones are masked, since their outcomes reach into the bars that follow."""
        part, targets = slice(start, stop), self.targets[start:stop].copy()
        targets["weight"] *= np.arange(len(targets))[::-1, None] >= ANCHORS
        return Examples(self.timeframe, self.features[part], self.contexts[part], targets, self.times[part])


def examples(extractor: features.Extractor, series: Series, first: int, inputs: Sequence[str]) -> Examples:
    """The bars from `first` on. A forecast is masked if it was made on a false move, or its horizon holds one."""
    found, bars = extractor.run([series], [first], outputs=AT_ANCHORS), series.bars[first:]
    baseline, targets = found.contexts["baseline"][:, : len(ANCHORS)], np.empty(len(bars), TARGETS)
    false = false_moves(bars)
    for name in ("returns", "high", "low"):
        targets[name] = np.clip(realised(false, name, ANCHORS) / baseline, -outcomes.WILDEST, outcomes.WILDEST)
    sizes = np.minimum(found.contexts["size"], outcomes.WILDEST * baseline[:, _DEFAULT])
    targets["size"] = np.sqrt(np.maximum(outcomes.sums_ahead(np.square(sizes), ANCHORS), 0)) / baseline
    targets["weight"] = (outcomes.sums_ahead(false.mask, ANCHORS) == 0) & ~false.mask[:, None]
    read = with_inputs(found, inputs, [series], [len(bars)])
    return Examples(series.timeframe, read, found.contexts, targets, bars["time"]).part(0, len(bars))


def remove_drift(streams: Sequence[Examples]) -> None:
    """Centres the targets. That a market rose is mostly luck or survival, and no reason to think that it will."""
    for timeframe in {each.timeframe for each in streams}:
        group = [each.targets for each in streams if each.timeframe == timeframe]
        sums = np.array([(each["returns"] * each["weight"]).sum(axis=0) for each in group])
        counts = np.array([each["weight"].sum(axis=0) for each in group])
        pooled = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        for targets, drift in zip(group, (sums + OWN_DRIFT_BARS * pooled) / (counts + OWN_DRIFT_BARS), strict=True):
            targets["returns"] -= drift


class HeldOut:
    """The bars that decide when to stop, each stream's led by enough earlier ones to fill the network's KV cache.

    They are evidence of an edge only if they are `unseen` by the base.
    """

    def __init__(self, streams: Sequence[Examples], unseen: bool, evenness: float = 1) -> None:
        self._evenness = evenness
        self.lengths = [len(each.targets) for each in streams]
        self.features = np.concatenate([each.features for each in streams])
        targets = np.concatenate([each.targets for each in streams])
        self.scored = targets["weight"][:, _DEFAULT] > 0
        self.targets, self._unseen = targets[self.scored], unseen
        self.contexts = np.concatenate([each.contexts for each in streams])[self.scored]
        self._times = np.concatenate([each.times for each in streams])[self.scored]
        self._stream = np.repeat(np.arange(len(streams)), self.lengths)[self.scored]
        self.blocks = self._blocks(np.ones(len(self.targets), bool), HORIZONS[-1])

    def evidence(self, anchor: int) -> tuple[Mask, Blocks | None]:
        """The forecasts that can test a claim at an anchor, and their blocks if there are any."""
        tested = np.full(len(self.targets), self._unseen)
        if anchor > _DEFAULT:
            tested &= self.targets["weight"][:, anchor] > 0
            tested &= np.bincount(self._stream, tested)[self._stream] >= 64 * ANCHORS[anchor]  # eight blocks
        return tested, self._blocks(tested, ANCHORS[max(anchor, _DEFAULT)]) if tested.any() else None

    def _blocks(self, chosen: Mask, horizon: int) -> Blocks:
        times = np.split(self._times[chosen], np.flatnonzero(np.diff(self._stream[chosen])) + 1)
        return Blocks(times, [len(each) ** self._evenness for each in times], horizon)
