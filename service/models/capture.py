"""Streams into a snapshot, and out of one into the store. Everything here blocks."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from barcast.model.bars.series import BAR, Series
from barcast.model.errors import BarcastError
from barcast.model.features.checkpoint import checkpoint_count
from barcast.model.snapshots.archive import check_size, invalid
from barcast.model.snapshots.capture import rounded
from barcast.model.snapshots.limits import MAX_REACH
from barcast.model.snapshots.snapshot import Captured, Snapshot
from barcast.model.training.train import LISTED
from barcast.service.ingest.history import History
from barcast.service.models.library import Library
from barcast.service.store.assignments import require_usable
from barcast.service.store.database import Connection
from barcast.service.store.streams import CHUNK, END, Entry, Name, Stored, Streams
from barcast.service.store.writes import Conflict, Rewrite

BARS_CAPTURED = MAX_REACH + 1  # enough to warm any model, also for the bar before the newest
GROUP = 32  # streams that are warmed together
RESTORE_ATTEMPTS = 5
CACHE_TOLERANCE = 0.02  # of a stack's largest value: five times its rounding, and far more than devices differ by


def check_capture_size(streams: Streams, library: Library) -> None:
    """Refuses a capture of every stream that would be too large, without reading any."""
    count, bars = streams.totals(BARS_CAPTURED)
    check_size(count * math.prod(library.load("active").shape.kv_cache) + bars * BAR.itemsize)


class Captures:
    def __init__(self, history: History, library: Library) -> None:
        self.history, self.library = history, library
        self.streams, self.writes, self.workers = history.streams, history.writes, history.workers

    def take(self, model: Snapshot, *, streams: bool) -> Snapshot:
        """The model, with each stream as it stands when it is read."""
        entries = self.streams.entries() if streams else []
        groups = [[entry.name for entry in entries[first : first + GROUP]] for first in range(0, len(entries), GROUP)]
        captured = list(chain(*self.workers.map(partial(self._captured, model), groups)))
        carried: set[str | None] = {None}
        for at, stream in enumerate(captured):
            if new := {stream.settings.model, stream.settings.shadow} - carried:
                captured[at] = replace(
                    stream, models={id: self.library.model_file(id) for id in sorted(filter(None, new))}
                )
                carried |= new
        earlier = model.lineage.get("ancestors")
        ancestors = [model.id, *(earlier if isinstance(earlier, list) else [])][:LISTED]
        lineage = model.lineage | {"kind": "capture", "parent": model.id, "ancestors": ancestors}
        return replace(model, streams=captured, lineage=lineage)

    def _captured(self, model: Snapshot, names: list[Name]) -> list[Captured]:
        group = [stored for stored in self.history.read_all(names, END, BARS_CAPTURED) if stored.entry.id]
        runner, shape = self.workers.runner, model.shape
        tails = [self._tail(stored.series) for stored in group]
        filled = [series for series in tails if len(series.bars)]
        caches = iter(runner.kv_caches(model, filled) if filled else ())
        captured = []
        for stored, series in zip(group, tails, strict=True):
            entry, position = stored.entry, (stored.earlier + len(stored.bars)) % shape.units
            stacks = next(caches) if len(series.bars) else np.zeros(shape.kv_cache, np.float32)
            captured.append(
                rounded(Captured(entry.name[0], series, entry.settings, entry.unfinished, position, stacks))
            )
        return captured

    def _tail(self, series: Series) -> Series:
        origin = self.workers.runner.advance(replace(series, bars=series.bars[:-BARS_CAPTURED]))
        return replace(series, bars=series.bars[-BARS_CAPTURED:], origin=origin)

    def restore(self, model: Snapshot, also: Callable[[Connection], None]) -> int:
        """Stores the streams that the server lacks, in one transaction with `also`. Gives how many they were."""
        streams = self._with_models(model.streams)

        def commit(connection: Connection) -> None:
            also(connection)
            require_usable(connection, {id for each in lacking for id in (each.settings.model, each.settings.shadow)})

        for _ in range(RESTORE_ATTEMPTS):
            known = {entry.name for entry in self.streams.entries()} if streams else set()
            lacking = [each for each in streams if (each.symbol, each.series.timeframe) not in known]
            self._check_caches(model, [each for each in lacking if len(each.series.bars)])
            with suppress(Conflict):  # one of them has just had its first bar here, and keeps it
                return len(self.writes.rewrite([self._rewrite(each) for each in lacking], commit))
        raise BarcastError(
            "stream_busy", "The captured streams kept being started by other posts. Send this again.", 503
        )

    def _with_models(self, streams: Sequence[Captured]) -> list[Captured]:
        """Stores the streams' own models and shadows. A capture's, without its streams, has another id than it had."""
        ids: dict[str | None, str | None] = {None: None}
        for stream in streams:
            ids |= {id: self.library.add_model_file(file) for id, file in stream.models.items()}
        changes = ({"model": ids[each.settings.model], "shadow": ids[each.settings.shadow]} for each in streams)
        return [
            replace(each, settings=each.settings.changed(**own)) for each, own in zip(streams, changes, strict=True)
        ]

    def _check_caches(self, model: Snapshot, streams: Sequence[Captured]) -> None:
        """A restored stream is warmed from its bars, which must lead to the key and value stacks that were captured."""
        for first in range(0, len(streams), GROUP):
            group = streams[first : first + GROUP]
            for stream, warm in zip(
                group, self.workers.runner.warm(model, [each.series for each in group]), strict=True
            ):
                error = abs(warm.kv_cache - stream.kv_cache * stream.kv_scale).max()
                if not error <= CACHE_TOLERANCE * abs(warm.kv_cache).max():
                    raise invalid(f"the bars of {stream.series.name!r} do not lead to its key and value stacks")

    def _rewrite(self, stream: Captured) -> Rewrite:
        series = stream.series if len(stream.series.bars) else replace(stream.series, origin=b"")
        checkpoints = self.workers.runner.checkpoints(series, CHUNK) if len(series.bars) > CHUNK else [series.origin]
        new, earlier = Stored(Entry((stream.symbol, series.timeframe))), checkpoint_count(series.origin)
        return Rewrite(new, series.bars, earlier, checkpoints, stream.unfinished, stream.settings, resets_origin=True)
