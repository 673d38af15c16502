"""Filling the cache from the store: for posts, for reads, at the start, and under a new model."""

import asyncio
import time
from collections.abc import Callable, Sequence

from barcast.model.snapshots.limits import MAX_REACH
from barcast.model.snapshots.seen import ENOUGH_BARS
from barcast.model.snapshots.snapshot import Snapshot
from barcast.service.config import MIB, Config
from barcast.service.ingest.history import History
from barcast.service.models.precompile import warm_once
from barcast.service.serving.cache import CachedStream, StreamCache, Warmed, warm
from barcast.service.serving.lineup import Lineup
from barcast.service.store.streams import END, Entry, Name

WARM_GROUP = 32
MOST_BUSY = 4096  # streams warmed before a start or a swap; the rest follow when next used


class Loader:
    def __init__(self, config: Config, history: History, snapshot: Snapshot, load: Callable[[str], Snapshot]) -> None:
        self._config, self._history, self._workers, self._load = config, history, history.workers, load
        self.cache, self.started = self._new_cache(snapshot), False
        self._swapping, self._unhurried = asyncio.Lock(), asyncio.Semaphore(2)

    @property
    def snapshot(self) -> Snapshot:
        """The active model."""
        return self.cache.lineup.active

    async def start(self) -> None:
        """Warms the busy streams. Posts are served meanwhile."""
        await self._warm_busy(self.cache)
        self.started = True

    async def swap(self, snapshot: Snapshot, commit: Callable[[], object] | None = None) -> None:
        """Warms the busy streams under `snapshot`, runs `commit` in a thread, and switches between two batches.

        If either fails, the active model goes on as it was.
        """
        async with self._swapping:
            cache = await self._workers.run(self._new_cache, snapshot)
            try:
                await self._warm_busy(cache)
                if commit:
                    await self._workers.run(commit)
                self.cache, cache = cache, self.cache
                self.cache.catch_up(cache, time.time())
            finally:
                cache.close()

    async def current(self, entries: Sequence[Entry]) -> list[CachedStream]:
        """The streams as of these entries or later. Those deleted meanwhile are left out."""
        known = {entry.name: self.cache.streams.get(entry.name) for entry in entries}
        behind = [
            entry.name
            for entry in entries
            if not (each := known[entry.name]) or each.committing or (each.id, each.version) < (entry.id, entry.version)
        ]
        known |= {stream.name: stream for stream in await self._offer(self.cache, behind, resident=False)}
        return [stream for stream in known.values() if stream and stream.id]

    async def refresh(self) -> None:
        """After streams were given other models: warms those that are on the device, before their next bars need it."""
        cache, entries = self.cache, await self._workers.run(self._history.streams.entries)
        changed = [e.name for e in entries if (own := cache.resident.get(e.name)) and own.settings != e.settings]
        await self._offer(cache, changed, resident=True)

    def drifting(self) -> list[Name]:
        """The streams in this node's memory whose newest forecast is flagged `drift`."""
        return [name for name, stream in self.cache.streams.items() if stream.forecasters[0].is_drifting]

    def groups[T](self, names: list[T]) -> list[list[T]]:
        size = min(WARM_GROUP, max(1, self.cache.capacity // 2))  # each may have a shadow
        return [names[start : start + size] for start in range(0, len(names), size)]

    async def warm(self, lineup: Lineup, names: list[Name], *, hurry: bool) -> list[Warmed]:
        """One group. Unless it is in a `hurry`, it takes turns with others, and leaves most threads free."""

        def work() -> list[Warmed]:
            found = self._history.read_all(names, END, max(lineup.active.reach + 1, ENOUGH_BARS))
            for at, stored in enumerate(found):
                if stored.entry.settings.model or stored.entry.settings.shadow:
                    enough = len(stored.bars) > MAX_REACH or stored.earlier == stored.entry.origin_bars
                    found[at] = stored if enough else self._history.read(names[at], END, MAX_REACH + 1)
            return warm(self._workers.runner, lineup, found, time.time())

        if hurry:
            return await self._workers.run(work)
        async with self._unhurried:
            return await self._workers.run(work)

    async def _warm_busy(self, cache: StreamCache) -> None:
        await self._workers.run(lambda: warm_once(self._workers.runner, cache.lineup.active))
        now, entries = time.time(), await self._workers.run(self._history.streams.entries)
        entries.sort(key=lambda entry: (-entry.touched, entry.id))
        busy = [entry.name for entry in entries if entry.bars and now - entry.touched < max(3600, 3 * entry.name[1])]
        await self._offer(cache, busy[: min(MOST_BUSY, cache.capacity)], resident=True)

    async def _offer(self, cache: StreamCache, names: list[Name], *, resident: bool) -> list[CachedStream]:
        async def offer(group: list[Name]) -> list[CachedStream]:
            found = await self.warm(cache.lineup, group, hurry=len(names) <= WARM_GROUP)
            for warmed in found:
                cache.offer(warmed, resident=resident)
            return [stream for stream, _ in found]

        return [stream for streams in await asyncio.gather(*map(offer, self.groups(names))) for stream in streams]

    def _new_cache(self, snapshot: Snapshot) -> StreamCache:
        # The spare slots are for new names that a full server will refuse, so that they evict no stream.
        memory, slots = self._config.stream_memory_mb * MIB, 2 * self._config.max_streams + WARM_GROUP
        return StreamCache(Lineup(self._workers.device, snapshot, self._load, memory, slots))
