"""Changing streams. Every write is conditional on the version that it was planned from."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from operator import attrgetter

import msgspec

from barcast.model.bars.series import Bars
from barcast.model.bars.settings import Settings
from barcast.model.errors import BarcastError
from barcast.model.forecast.record import Forecasts
from barcast.model.layouts import Layout
from barcast.service.store import log
from barcast.service.store.database import Connection, Database
from barcast.service.store.log import Append
from barcast.service.store.records import NO_FORECASTS, LayoutIds, fold_forecasts
from barcast.service.store.streams import BEGINNING, CHUNK, DEFAULTS, Entry, Name, Stored, is_sound, settings_text

BLOBS_A_COMMIT = 4
APPEND_ATTEMPTS = 8  # each leaves out the streams that another node has changed meanwhile
ABANDONED_AFTER = 3600  # seconds for which a blob may wait to be published


class Conflict(Exception):
    """The stream changed after it was read: read it and plan again."""


@dataclass
class Rewrite:
    """A stream's new bars from the start of a chunk on. It also folds the log, so they must include the log's."""

    stored: Stored
    bars: Bars
    earlier: int
    checkpoints: Sequence[bytes]  # before each CHUNK of the bars
    unfinished: bool
    settings: Settings
    issued: Forecasts = field(default_factory=lambda: NO_FORECASTS)
    changes: bool = True  # False for a fold, which live bars may overtake
    resets_origin: bool = False  # the first checkpoint becomes the origin, and every older bar goes
    blobs: list[int] = field(default_factory=list)


class Writes:
    def __init__(self, database: Database, *, max_streams: int, retain_bars: int | None = None) -> None:
        self.database, self.max_streams, self.retain_bars = database, max_streams, retain_bars
        self._layouts = LayoutIds(database)
        self.appended = 0  # about how many live changes this process has committed

    def append(
        self, appends: Sequence[Append], before_commit: Callable[[], None] | None = None
    ) -> list[int | Exception]:
        """Commits what it can. For each: the stream's id, or why it was left out."""
        outcomes: dict[Name, int | Exception] = {}  # of new streams, and of those that were left out
        todo, ids, self.database.live_at = appends, self._layouts, time.monotonic()
        self.appended += len(appends)
        for each in appends:
            _ = ids[each.effect.bar_layout], ids[each.forecast_layout]  # which commits any that is new
        for _attempt in range(APPEND_ATTEMPTS):
            try:
                with self.database.write() as connection:
                    done = self._append(connection, todo, ids)
                    if before_commit:
                        before_commit()
                outcomes |= done
                break
            except Conflict:
                with self.database.read() as connection:
                    outcomes |= {each.name: Conflict() for each in todo if each.id and _is_stale(connection, each)}
                todo = [each for each in todo if each.name not in outcomes]
        else:
            outcomes |= {each.name: Conflict() for each in todo}
        return [outcomes.get(each.name, each.id) for each in appends] if outcomes else [each.id for each in appends]

    async def append_shared(self, appends: Sequence[Append], threads: Executor) -> list[int | Exception]:
        """`append`, from the event loop. The usual batch takes one round trip, and none of the `threads`."""
        todo, ids, self.database.live_at = appends, self._layouts, time.monotonic()
        if all(
            each.id
            and each.bars
            and not each.settings
            and each.effect.bar_layout in ids
            and each.forecast_layout in ids
            for each in appends
        ):
            todo = await log.commit_shared(self.database, appends, ids)
            self.appended += len(appends) - len(todo)
        rest = await asyncio.wrap_future(threads.submit(self.append, todo)) if todo else []
        outcomes = {each.name: outcome for each, outcome in zip(todo, rest, strict=True)}
        return [outcomes.get(each.name, each.id) for each in appends]

    def _append(
        self, connection: Connection, appends: Sequence[Append], ids: dict[Layout, int]
    ) -> dict[Name, int | Exception]:
        outcomes: dict[Name, int | Exception] = {}
        changes, room = [], None
        # Every node creates streams in one order, so none deadlock.
        for each in sorted(appends, key=attrgetter("name")) if self.database.shared else appends:
            if not each.id:
                room = self._room(connection) if room is None else room - 1
                try:
                    self._require_room(room, 1)
                    each = msgspec.structs.replace(each, id=_create(connection, each.name))
                    outcomes[each.name] = each.id
                except (Conflict, BarcastError) as refusal:
                    outcomes[each.name] = refusal
                    continue
            if each.bars or each.settings:
                changes.append(each)
            elif _is_stale(connection, each):
                outcomes[each.name] = Conflict()
        if changes and (log.add_shared if self.database.shared else log.add)(connection, changes, ids):
            raise Conflict
        if settings := [(settings_text(each.settings), each.id) for each in changes if each.settings]:
            connection.executemany("UPDATE streams SET settings = ? WHERE id = ?", settings)
        return outcomes

    def _room(self, connection: Connection) -> int:
        return self.max_streams - int(connection.execute("SELECT COUNT(*) FROM streams").fetchone()[0])

    def _require_room(self, room: int, needed: int) -> None:
        if room < needed:
            raise self.full()

    def full(self) -> BarcastError:
        message = f"This server holds its limit of {self.max_streams:,} streams: delete some, or raise --max-streams."
        return BarcastError("too_many_streams", message, 409)

    def names(self) -> set[Name]:
        with self.database.read() as connection:
            return set(connection.execute("SELECT symbol, timeframe FROM streams"))

    def beyond_limit(self, names: Sequence[Name]) -> tuple[set[Name], BarcastError]:
        """Those of these names that are new and find no room, and what to tell their sender."""
        with self.database.read() as connection:
            if (room := max(self._room(connection), 0)) >= len(names):
                return set(), self.full()
        stored = self.names()
        return set([name for name in names if name not in stored][room:]), self.full()

    def rewrite(self, rewrites: Sequence[Rewrite], also: Callable[[Connection], None] | None = None) -> list[int]:
        """Stores the bars in small commits, then publishes them all in one, in which `also` runs. Gives the ids."""
        pieces = [
            (each, index, self._layouts[each.bars.dtype])
            for each in rewrites
            for index in range(-(-len(each.bars) // CHUNK))
        ]
        issued = [fold_forecasts([*each.stored.unfolded, each.issued]) for each in rewrites]
        runs = [(self._layouts[each.dtype], each) for each in issued]
        at_once = BLOBS_A_COMMIT * (1 if any(len(each.bars) > CHUNK // 2 for each in rewrites) else 4)
        try:
            while len(pieces) > at_once:
                with self.database.write_unsynced() as connection:
                    _stage(connection, pieces[:at_once])
                del pieces[:at_once]
                self.database.maintain()  # little and often: a live commit's fsync waits for the disk too
            is_fold = not (also or any(each.changes for each in rewrites))  # the log keeps what a power cut would undo
            with self.database.write_unsynced() if is_fold else self.database.write() as connection:
                _stage(connection, pieces)
                retired: list[int] = []
                if new := sum(not each.stored.entry.id for each in rewrites):
                    self._require_room(self._room(connection), new)
                ids = [self._publish(connection, each, *run, retired) for each, run in zip(rewrites, runs, strict=True)]
                _drop_blobs(connection, retired[:BLOBS_A_COMMIT])
                if also:
                    also(connection)
        except Conflict, BarcastError:
            self._discard([blob for each in rewrites for blob in each.blobs])
            raise
        self._discard(retired[BLOBS_A_COMMIT:])
        return ids

    def _publish(
        self, connection: Connection, rewrite: Rewrite, layout: int, issued: Forecasts, retired: list[int]
    ) -> int:
        entry, bars, earlier = rewrite.stored.entry, rewrite.bars, rewrite.earlier
        stream = entry.id or _create(connection, entry.name)
        claim = "UPDATE streams SET generation = generation + 1, folded = ? WHERE id = ? AND generation = ?"
        if not connection.update(claim, (entry.version, stream, entry.generation)):
            raise Conflict
        if rewrite.changes:
            newest = int(bars["time"][-1]) if len(bars) else None
            values = (
                earlier + len(bars),
                newest,
                int(rewrite.unfinished),
                time.time(),
                settings_text(rewrite.settings),
            )
            updated = connection.update(
                """UPDATE streams SET version = version + 1, bars = ?, newest = ?, unfinished = ?, touched = ?,
                   settings = ? WHERE id = ? AND version = ?""",
                (*values, stream, entry.version),
            )
            if not updated:
                raise Conflict
            self.database.notify(connection)
        retired += _drop_chunks(connection, stream, "earlier >= ?", 0 if rewrite.resets_origin else earlier)
        firsts = enumerate(zip(bars["time"][::CHUNK].tolist(), rewrite.blobs, strict=True))
        connection.executemany(
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?)",
            [(stream, at, earlier + n * CHUNK, min(CHUNK, len(bars) - n * CHUNK), blob) for n, (at, blob) in firsts],
        )
        if len(issued):
            row = stream, entry.generation, int(issued["time"][0]), int(issued["time"][-1]), issued.tobytes(), layout
            connection.execute("INSERT INTO issued VALUES (?, ?, ?, ?, ?, ?)", row)
        if rewrite.resets_origin:
            _set_origin(
                connection, stream, int(bars["time"][0]) if earlier else BEGINNING, earlier, rewrite.checkpoints[0]
            )
        if self.retain_bars:
            retired += _trim(connection, stream, earlier + len(bars) - self.retain_bars)
        return stream

    def delete(self, *entries: Entry) -> None:
        retired = []
        with self.database.write() as connection:
            for entry in entries:
                connection.execute("DELETE FROM streams WHERE id = ?", (entry.id,))
                retired += _drop_chunks(connection, entry.id, "earlier >= ?", 0)
                for table in ("origins", "issued"):
                    connection.execute(f"DELETE FROM {table} WHERE stream = ?", (entry.id,))
        self._discard(retired)

    def sweep(self) -> None:
        """Removes the blobs of writes that were cut short."""
        with self.database.read() as connection:
            loose = connection.execute(
                """SELECT id FROM (SELECT id FROM blobs EXCEPT SELECT blob FROM chunks) AS loose
                   JOIN blobs USING (id) WHERE created < ?""",
                (time.time() - ABANDONED_AFTER,),
            ).fetchall()
        self._discard([blob for (blob,) in loose])

    def _discard(self, blobs: list[int]) -> None:
        """Frees space, if it can: `sweep` finds what is left."""
        try:
            for start in range(0, len(blobs), 4 * BLOBS_A_COMMIT):
                with self.database.write_unsynced() as connection:
                    _drop_blobs(connection, blobs[start : start + 4 * BLOBS_A_COMMIT])
        except BarcastError:
            return


def _create(connection: Connection, name: Name) -> int:
    created = connection.execute(
        "INSERT INTO streams (symbol, timeframe, settings) VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING id",
        (*name, settings_text(DEFAULTS)),
    ).fetchall()
    if not created:
        raise Conflict
    return int(created[0][0])


def _is_stale(connection: Connection, append: Append) -> bool:
    current = connection.execute("SELECT 1 FROM streams WHERE id = ? AND version = ?", (append.id, append.version))
    return not current.fetchall()


def _stage(connection: Connection, pieces: list[tuple[Rewrite, int, int]]) -> None:
    for rewrite, index, layout in pieces:
        staged = connection.execute(
            "INSERT INTO blobs (created, checkpoint, bars, layout) VALUES (?, ?, ?, ?) RETURNING id",
            (time.time(), rewrite.checkpoints[index], rewrite.bars[index * CHUNK :][:CHUNK].tobytes(), layout),
        )
        rewrite.blobs.append(staged.fetchall()[0][0])


def _drop_chunks(connection: Connection, stream: int, condition: str, value: int) -> list[int]:
    dropped = connection.execute(f"DELETE FROM chunks WHERE stream = ? AND {condition} RETURNING blob", (stream, value))
    return [blob for (blob,) in dropped.fetchall()]


def _drop_blobs(connection: Connection, blobs: list[int]) -> None:
    unused = "DELETE FROM blobs WHERE id = ? AND NOT EXISTS (SELECT 1 FROM chunks WHERE blob = blobs.id)"
    connection.executemany(unused, [(blob,) for blob in blobs])


def _set_origin(connection: Connection, stream: int, first_time: int, bars: int, checkpoint: bytes) -> None:
    connection.execute("DELETE FROM origins WHERE stream = ?", (stream,))
    if bars:
        connection.execute("INSERT INTO origins VALUES (?, ?, ?, ?)", (stream, first_time, bars, checkpoint))


def _trim(connection: Connection, stream: int, spare: int) -> list[int]:
    """Drops the whole chunks among the first `spare` bars, and their forecasts. Later forecasts do not change."""
    first = connection.execute(
        """SELECT first_time, earlier, checkpoint FROM chunks JOIN blobs ON id = blob
           WHERE stream = ? AND earlier <= ? ORDER BY first_time DESC LIMIT 1""",
        (stream, spare),
    ).fetchall()
    if not first or not is_sound(first[0][2]):  # an origin cannot be rebuilt, so never make one of a damaged checkpoint
        return []
    if not (retired := _drop_chunks(connection, stream, "first_time < ?", first[0][0])):
        return []
    _set_origin(connection, stream, *first[0])
    connection.execute("DELETE FROM issued WHERE stream = ? AND last_time < ?", (stream, first[0][0]))
    return retired
