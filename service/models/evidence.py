"""Backtests and scorecards of what the store holds. Everything here blocks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from barcast.model.bars.series import Series
from barcast.model.bars.settings import Settings
from barcast.model.errors import BarcastError
from barcast.model.evaluation import scorecard
from barcast.model.evaluation.results import Comparison, Scorecard
from barcast.model.evaluation.scorecard import Issued
from barcast.model.forecast.record import Forecasts
from barcast.model.snapshots.limits import MAX_REACH
from barcast.service.ingest.history import History
from barcast.service.store.streams import BEGINNING, END, Name, Streams, UnknownStream, label


def chosen(streams: Streams, names: Sequence[Name]) -> list[Name]:
    """The streams to test: those named, which must exist, or else all."""
    if not (entries := [streams.entry(name) for name in dict.fromkeys(names)] or streams.entries()):
        raise BarcastError("no_streams", "There is nothing to test yet: post a stream's history first.")
    return [entry.name for entry in entries]


def histories(
    history: History, names: Sequence[Name], since: int, changes: Mapping[str, Any]
) -> Iterator[tuple[Series, Settings]]:
    """Each stream's closed bars, with enough before `since` to warm any model, and its settings after `changes`."""
    for name in history.streams.reading_ahead(names):
        stored = history.read(name, since, MAX_REACH)
        closed = stored.bars[: len(stored.bars) - stored.entry.unfinished]
        if stored.entry.id:  # or it was deleted meanwhile
            yield replace(stored.series, bars=closed), stored.entry.settings.changed(**changes)


def score(
    streams: Streams, name: Name | None, weights_ids: Mapping[str, str], start: int, end: int, limit: int
) -> Scorecard:
    """How the newest `limit` forecasts in a range have fared, for one stream or for all."""

    def read() -> Iterator[Issued]:
        for each in streams.reading_ahead([name] if name else [entry.name for entry in streams.entries()]):
            with nullcontext() if name else suppress(UnknownStream):  # one that was deleted meanwhile
                yield _issued(streams, each, start, end, limit)

    return scorecard.pooled(read(), weights_ids)


def compare_shadow(streams: Streams, names: Sequence[Name], snapshot: str, limit: int) -> Comparison:
    """A shadow against the served model, over each stream's newest `limit` forecasts."""

    def read() -> Iterator[Issued]:
        for name in streams.reading_ahead(names):
            with suppress(UnknownStream):
                found = _issued(streams, name, BEGINNING, END, limit)
                yield found._replace(shadowed=found.shadowed[found.shadowed["snapshot"] == snapshot.encode()])

    return scorecard.compare_shadow(read())


def matching(streams: Streams, name: Name, start: int, end: int, limit: int, snapshot: str | None) -> Forecasts:
    """Of these issued forecasts, those whose bar is still the stored one, with its close as it now stands."""
    issued = streams.forecasts(name, start, end, limit, snapshot)
    entry, bars = streams.bars(name, int(issued["time"][0]) if len(issued) else END, end)
    bars = bars[bars["time"] != entry.newest] if entry.unfinished else bars
    kept, at = scorecard.paired(issued, bars)
    issued = issued[kept]
    issued["close"] = bars["close"][at]
    return issued


def _issued(streams: Streams, name: Name, start: int, end: int, limit: int) -> Issued:
    return Issued(label(name), name[1], *streams.track_record(name, start, end, limit))
