"""Stored bars together with their feature checkpoints: reading, repairing and folding them. Everything blocks."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from barcast.model.bars.merge import Merged
from barcast.model.bars.series import Series
from barcast.model.bars.settings import Settings
from barcast.model.errors import BarcastError
from barcast.model.features.checkpoint import checkpoint_count, is_outdated
from barcast.service.store.streams import CHUNK, END, Name, Stored, Streams, is_sound, label
from barcast.service.store.writes import Conflict, Rewrite, Writes
from barcast.service.workers import Workers

ATTEMPTS = 20
log = logging.getLogger(__name__)


def contended(name: Name) -> BarcastError:
    return BarcastError("stream_busy", f"Other requests kept changing {label(name)}. Send this again.", 503)


def retry[T](name: Name, attempt: Callable[[], T]) -> T:
    """Reads, plans and writes again if another node wrote in between."""
    for _ in range(ATTEMPTS):
        with suppress(Conflict):
            return attempt()
    raise contended(name)


def from_checkpoint(stored: Stored, index: int) -> Series:
    """The bars from the last checkpoint that lies at or before bar `index`."""
    chunk = max(0, min(index // CHUNK, len(stored.checkpoints) - 1))
    return replace(stored.series, bars=stored.bars[chunk * CHUNK :], origin=stored.checkpoints[chunk])


def _is_outdated(stored: Stored) -> bool:
    """An origin cannot be rebuilt, so it serves as it is."""
    timeframe, origin_bars = stored.entry.name[1], stored.entry.origin_bars
    return any(is_outdated(each, timeframe) and checkpoint_count(each) > origin_bars for each in stored.checkpoints)


class History:
    def __init__(self, streams: Streams, writes: Writes, workers: Workers) -> None:
        self.streams, self.writes, self.workers = streams, writes, workers

    def read(self, name: Name, since: int, context: int) -> Stored:
        return self.read_all([name], since, context)[0]

    def read_all(self, names: Sequence[Name], since: int, context: int) -> list[Stored]:
        """`Streams.read_all`, after rebuilding from the bars any checkpoint that is damaged or outdated."""
        found = self.streams.read_all(names, since=since, context=context)
        for index, name in enumerate(names):
            damaged = not all(map(is_sound, found[index].checkpoints))
            if damaged:
                log.warning("A checkpoint of %s is damaged: rebuilding it from the bars.", label(name))
            if damaged or _is_outdated(found[index]):
                retry(name, partial(self._repair, name))
                found[index] = self.streams.read(name, since=since, context=context)
        return found

    def _repair(self, name: Name) -> None:
        stored = self.streams.read(name)
        lost = not is_sound(stored.checkpoints[0])
        if lost:
            log.error("The origin of %s is damaged: it starts again from its stored bars.", label(name))
            stored = replace(stored, checkpoints=(b"",), earlier=0)
        rewrite = self.rewrite(stored, Merged(stored.bars, stored.entry.unfinished, 0), stored.entry.settings)
        self.writes.rewrite([replace(rewrite, changes=lost, resets_origin=lost)])

    def fold(self, names: Sequence[Name]) -> int:
        """Copies streams' logs into their chunks. Gives how many changes that leaves for `log.compact`."""
        rows = 0
        for stored in self.read_all(names, END, 0):
            if stored.logged:
                unchanged = Merged(stored.bars, stored.entry.unfinished, None)
                with suppress(Conflict):  # whoever rewrote it has folded it too
                    self.writes.rewrite(
                        [replace(self.rewrite(stored, unchanged, stored.entry.settings), changes=False)]
                    )
                rows += stored.logged
        return rows

    def rewrite(self, stored: Stored, merged: Merged, settings: Settings) -> Rewrite:
        """Cuts the bars into chunks again, from the one that holds the first change, or else from the newest."""
        first = len(merged.bars) - 1 if merged.first_change is None else min(merged.first_change, len(merged.bars) - 1)
        series = from_checkpoint(replace(stored, bars=merged.bars), first)
        checkpoints = self.workers.runner.checkpoints(series, CHUNK) if len(series.bars) > CHUNK else [series.origin]
        earlier = stored.earlier + len(merged.bars) - len(series.bars)
        return Rewrite(stored, series.bars, earlier, checkpoints, merged.unfinished, settings)
