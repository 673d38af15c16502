"""How issued forecasts have fared, for a stream or for many, and for each set of weights that issued them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars.series import BAR, Bars
from barcast.model.bars.validation import Indices
from barcast.model.evaluation import figures, shadow, verdict
from barcast.model.evaluation.evidence import Evidence, Tracks
from barcast.model.evaluation.results import Comparison, ModelScore, Scorecard, ShadowScore
from barcast.model.forecast.record import DRIFT, FORECAST, IN_SAMPLE, Forecasts
from barcast.model.layouts import convert
from barcast.model.segments import Segments, back_to_back, batches

_AROUND = 15  # forecasts that show together whether bars were rescaled or replaced


class Issued(NamedTuple):
    """One stream's issued forecasts, its closed bars, and the forecasts of any shadows, all oldest first."""

    name: str
    timeframe: int
    forecasts: Forecasts
    bars: Bars
    shadowed: Forecasts = np.empty(0, FORECAST)


@dataclass
class _Shadow:
    """One shadow and the served model, on the same bars of any number of streams."""

    losses: list[shadow.Losses] = field(default_factory=list)
    own: list[Evidence] = field(default_factory=list)
    served: list[Evidence] = field(default_factory=list)

    def add(self, stream: Issued, forecasts: Forecasts) -> None:
        both = _on_same_bars(stream.forecasts, forecasts, stream.bars)
        self.losses.append(shadow.losses(stream.timeframe, *both, stream.bars))
        for evidence, own in zip((self.served, self.own), both, strict=True):
            evidence.append(Evidence.of(_tracks([stream._replace(forecasts=own)])[0]))

    def score(self, snapshot: str) -> ShadowScore:
        return ShadowScore(
            **dict(shadow.compare(self.losses)),
            snapshot=snapshot,
            streams=[name for each in self.own for name in each.names],
            shadow=figures.together(Evidence.joined(self.own)),
            served=figures.together(Evidence.joined(self.served)),
        )


def pooled(streams: Iterable[Issued], weights_ids: Mapping[str, str]) -> Scorecard:
    """One scorecard over any number of streams. A snapshot that `weights_ids` lacks goes by its own id."""
    parts, drift, in_sample = [], False, 0
    models: defaultdict[str, list[Evidence]] = defaultdict(list)
    snapshots: defaultdict[str, set[str]] = defaultdict(set)
    shadows: defaultdict[str, _Shadow] = defaultdict(_Shadow)
    for batch in batches(streams, lambda each: len(each.bars), lambda each: each.forecasts.dtype):
        for stream in (each for each in batch if len(each.shadowed)):
            for snapshot in np.unique(stream.shadowed["snapshot"]):
                shadows[snapshot.decode()].add(stream, stream.shadowed[stream.shadowed["snapshot"] == snapshot])
        tracks, flags, issued = _tracks(batch)
        parts.append(Evidence.of(tracks).pooled())
        in_sample += int(np.count_nonzero(flags & IN_SAMPLE))
        drift |= bool((flags[issued.ends[issued.counts > 0] - 1] & DRIFT).any())
        ids, issuer = np.unique(tracks.forecasts["snapshot"], return_inverse=True)
        issuers = defaultdict(list)
        for number, snapshot in enumerate(ids.astype(str).tolist()):
            weights_id = weights_ids.get(snapshot, snapshot)
            issuers[weights_id].append(number)
            snapshots[weights_id].add(snapshot)
        for weights_id, numbers in issuers.items():
            chosen = np.flatnonzero(np.isin(issuer, numbers))
            models[weights_id].append(parts[-1] if len(issuers) == 1 else Evidence.of(tracks.only(chosen)).pooled())

    whole = Evidence.joined(parts)
    found = figures.together(whole)
    by_model = [
        ModelScore(
            **dict(found if len(models) == 1 else figures.together(Evidence.joined(own))),
            weights_id=weights_id,
            snapshots=sorted(snapshots[weights_id]),
        )
        for weights_id, own in models.items()
    ]
    return Scorecard(
        **dict(found),
        **dict(verdict.judge(whole, found)[0]),
        streams=list(whole.names),
        drift=drift,
        in_sample=in_sample,
        models=sorted(by_model, key=lambda model: model.first or ""),
        shadows=[each.score(snapshot) for snapshot, each in shadows.items()],
    )


def compare_shadow(streams: Iterable[Issued]) -> Comparison:
    """A scorecard's comparison alone, for streams with one shadow. Give it all forecasts since that shadow began."""
    return shadow.compare(
        [
            shadow.losses(each.timeframe, *_on_same_bars(each.forecasts, each.shadowed, each.bars), each.bars)
            for each in streams
        ]
    )


def paired(issued: Forecasts, bars: Bars) -> tuple[Indices, Indices]:
    """The forecasts whose bar is still the stored one, or a rescaling of it, and where those bars are.

    Any other, as after history was replaced on a corrected clock, would meet outcomes that it had already seen.
    """
    at = np.searchsorted(bars["time"], issued["time"])
    kept = np.flatnonzero(np.searchsorted(bars["time"], issued["time"], "right") > at)
    at = at[kept]
    then, now = np.log(issued["close"][kept]), np.log(bars["close"][at])
    same = then == now
    if not same.all() and (changes := abs(np.diff(then))).any():
        # Rescaled bars still move as they did, but for rounding.
        moves_alike = abs(np.diff(now - then)) < np.median(changes[changes > 0]) / 4
        same |= np.append(moves_alike, False) | np.append(False, moves_alike)
        around = np.pad(same, _AROUND // 2, "reflect")
        same &= np.convolve(around, np.ones(_AROUND), "valid") > 0.7 * _AROUND
    return kept[same], at[same]


def _on_same_bars(served: Forecasts, other: Forecasts, bars: Bars) -> tuple[Forecasts, Forecasts]:
    """Each model's forecasts for the stored bars that both were ready for, and that neither was trained on."""
    served, other = (each[(each["warmup_left"] == 0) & (each["flags"] & IN_SAMPLE == 0)] for each in (served, other))
    served, other = (each[paired(each, bars)[0]] for each in (served, other))
    _, first, second = np.intersect1d(served["time"], other["time"], assume_unique=True, return_indices=True)
    return served[first], other[second]


def _tracks(batch: Sequence[Issued]) -> tuple[Tracks, NDArray[np.uint16], Segments]:
    """Pairs forecasts with their bars, leaving out any that was trained on. Also gives the flags of them all."""
    names, timeframes, every, stored, _ = zip(*batch, strict=True)
    issued, bars = back_to_back(every), back_to_back([convert(each, BAR) for each in stored])
    made, streams = Segments(list(map(len, every))), Segments(list(map(len, stored)))
    # Nearly always, every bar from the first forecast on has one, and is as it was.
    if (made.counts == streams.counts).all() and all((issued[name] == bars[name]).all() for name in ("time", "close")):
        kept = at = np.arange(len(bars))
    else:
        pairs = zip(map(paired, every, stored, strict=True), made.starts, streams.starts, strict=True)
        kept, at = np.hstack([[own + first, place + start] for (own, place), first, start in pairs])
    unseen = issued["flags"][kept] & IN_SAMPLE == 0
    forecasts, at = issued.take(kept[unseen]), at[unseen]
    forecasts["close"] = bars["close"][at]  # so that stops and targets follow a history that was since rescaled
    return Tracks.of(names, timeframes, bars, streams, forecasts, at), issued["flags"], made
