"""The streams in memory, and the device slots of those used last.

Each is only a copy of one version of a stored stream. If the store has moved on, the copy's next write is refused, and
the stream is read again. So nothing here can make a reply wrong, however old it is.
"""

import logging
from collections import OrderedDict
from collections.abc import Sequence

from barcast.model.forecast.forecaster import Runner, Warm
from barcast.model.forecast.record import Outputs
from barcast.model.live import stepping
from barcast.model.live.planner import Move
from barcast.model.live.stream import Forecaster, Stream
from barcast.model.snapshots.seen import ENOUGH_BARS
from barcast.service.ingest.history import from_checkpoint
from barcast.service.serving.lineup import Lineup
from barcast.service.store.records import as_shadow
from barcast.service.store.streams import Name, Stored

log = logging.getLogger(__name__)


class CachedStream(Stream):
    """One that is not stored yet has id 0. While it is `committing`, it is ahead of its `version`."""

    __slots__ = ("committing", "id", "logged", "name", "read_at", "seated", "version")

    def __init__(self, stored: Stored) -> None:
        entry = stored.entry
        super().__init__(
            entry.name[1], entry.settings, stored.bars, stored.earlier + len(stored.bars), entry.unfinished
        )
        self.name, self.id, self.version, self.read_at = entry.name, entry.id, entry.version, entry.version
        self.logged, self.committing = stored.logged, False
        self.seated: tuple[Forecaster, ...] = ()  # those that hold a slot

    def issued(self) -> bytes:
        """The forecasts that it has just issued, as they are stored: the served one, and then any shadow's."""
        own = self.forecasters
        return own[0].issued + as_shadow(own[1].issued) if len(own) > 1 else own[0].issued

    def move_to(self, ahead: CachedStream) -> Move[CachedStream] | None:
        """The live bars that led from this version to a later one, if its tail still shows them."""
        added = ahead.count - self.count
        size = (added + 1) * self.layout.itemsize
        same = (ahead.id, ahead.layout, ahead.committing) == (self.id, self.layout, False)
        if same and self.count and ahead.read_at <= self.version and size <= len(ahead.tail):
            return Move([self], [bytes(ahead.tail[-size:])], [], added, 1, ahead.unfinished, ahead.newest)
        return None


type Warmed = tuple[CachedStream, list[Warm | None]]
"""A stream, and for each of its forecasters what a slot needs."""


def warm(runner: Runner, lineup: Lineup, streams: Sequence[Stored], now: float) -> list[Warmed]:
    """Replays streams' last bars. It serves restart, eviction, swap, failover and recovery from any fault. Blocks."""
    warmed: list[Warmed] = [(CachedStream(stored), []) for stored in streams]
    alike: dict[tuple[bool, str, Outputs], list[int]] = {}
    for index, stored in enumerate(streams):
        settings = stored.entry.settings
        alike.setdefault((False, settings.model or "", settings.outputs), []).append(index)
        if settings.shadow:
            alike.setdefault((True, settings.shadow, settings.outputs), []).append(index)
    for (is_shadow, id, outputs), indices in sorted(alike.items()):
        try:
            snapshot = lineup.snapshot(id or None)
            filled = [streams[at] for at in indices if len(streams[at].bars)]
            needed = max(snapshot.reach + 1, ENOUGH_BARS)
            tails = [from_checkpoint(each, len(each.bars) - needed) for each in filled]
            states = iter(runner.warm(snapshot, tails, outputs) if tails else ())
        except Exception:
            if not is_shadow:
                raise
            log.exception("The shadow %s cannot be warmed, and is left out.", id)
            continue
        for at in indices:
            (stream, own_states), stored = warmed[at], streams[at]
            own_states.append(next(states) if len(stored.bars) else None)
            issued = b"" if is_shadow else stored.last_issued.tobytes()
            stream.forecasters.append(Forecaster(snapshot, stream, own_states[-1], issued))
    stepping.forecast([stream for stream, _ in warmed], now)
    return warmed


class StreamCache:
    """Under one active model. Only the event loop uses it."""

    def __init__(self, lineup: Lineup) -> None:
        self.lineup, self.capacity = lineup, lineup.pool(lineup.active).slots.capacity
        self.streams: dict[Name, CachedStream] = {}
        self.resident: OrderedDict[Name, CachedStream] = OrderedDict()  # on the device, least recently used first
        self._closed = False

    def put(self, warmed: Warmed, *, resident: bool = True) -> None:
        """Keeps a stream in place of any other copy. Making it resident may evict those that have idled longest."""
        stream, states = warmed
        if self._closed:  # a swap overtook the warming
            return
        self.drop(stream.name)
        self.streams[stream.name] = stream
        if not resident:
            stream.tail = bytearray()
            return
        self.resident[stream.name] = stream
        for forecaster, state in zip(stream.forecasters[:], states, strict=True):
            try:
                self._seat(stream, forecaster, state)
            except Exception:
                if not stream.seated:
                    self.drop(stream.name)
                    raise
                log.exception("The shadow %s found no place on the device, and is left out.", forecaster.snapshot.id)
                stream.forecasters.remove(forecaster)

    def _seat(self, stream: CachedStream, forecaster: Forecaster, state: Warm | None) -> None:
        pool = self.lineup.pool(forecaster.snapshot)
        while not pool.has_room(forecaster.snapshot):
            users = (each for each in self.resident.values() if any(own.slots is pool.slots for own in each.seated))
            if (idlest := next(users)) is stream:
                raise MemoryError("--stream-memory-mb has room for only one slot")
            self.drop(idlest.name)
            if idlest.id:
                self.put((idlest, []), resident=False)
        pool.seat(forecaster, state)
        stream.seated += (forecaster,)

    def offer(self, warmed: Warmed, *, resident: bool) -> None:
        """As `put`, for a stream that was read without its lock, and so may be older than the copy that is here."""
        stream, known = warmed[0], self.streams.get(warmed[0].name)
        gains_slot = resident and stream.name not in self.resident
        if stream.id and (not known or (stream.id, stream.version, gains_slot) > (known.id, known.version, False)):
            self.put(warmed, resident=resident)

    def drop(self, name: Name) -> CachedStream | None:
        if stream := self.resident.pop(name, None):
            for forecaster in stream.seated:
                self.lineup.pool(forecaster.snapshot).unseat(forecaster)
            stream.seated = ()
        return self.streams.pop(name, None)

    def catch_up(self, ahead: StreamCache, now: float) -> None:
        """Takes the live bars that another cache served while this one was being warmed."""
        moves = []
        for stream in list(self.resident.values()):
            if (newer := ahead.streams.get(stream.name)) and newer.version > stream.version:
                if move := stream.move_to(newer):
                    stream.version, stream.logged = newer.version, newer.logged
                    for own, theirs in zip(stream.forecasters, newer.forecasters, strict=False):
                        own.issued = theirs.issued
                    stream.change(newer.settings)
                    moves.append(move)
                else:
                    self.drop(stream.name)
        stepping.advance(moves, now)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.streams.clear()
            self.resident.clear()
            self.lineup.close()
