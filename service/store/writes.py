"""Changing streams. Every write is conditional on the version that it was planned from."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import msgspec

from barcast.model.bars.series import BAR, Bars
from barcast.model.bars.settings import Settings
from barcast.model.errors import BarcastError
from barcast.model.forecast.record import FORECAST, Forecasts
from barcast.model.layouts import Layout
from barcast.service.store.database import Connection, Database
from barcast.service.store.records import NO_FORECASTS, LayoutIds, fold_forecasts
from barcast.service.store.streams import BEGINNING, CHUNK, DEFAULTS, Entry, Name, Stored, is_sound, settings_text

BLOBS_A_COMMIT, ROWS_A_COMMIT = 4, 400
APPEND_ATTEMPTS = 8  # each leaves out the streams that another node has changed meanwhile
ABANDONED_AFTER = 3600  # seconds for which a blob may wait to be published

_sent = attrgetter("id", "version", "becomes", "total", "newest", "unfinished", "bars", "issued")
# The rows come as JSON, which takes a fraction of the time that psycopg needs for as many parameters.
_APPEND = """
    WITH current AS (
        SELECT locked.*, sent FROM jsonb_array_elements(?::jsonb) AS sent, LATERAL (
            SELECT id, version FROM streams WHERE id = (sent -> 0)::bigint AND version = (sent -> 1)::bigint
            FOR UPDATE) AS locked),
    moved AS (
        UPDATE streams SET version = (sent -> 2)::bigint, bars = (sent -> 3)::bigint, newest = (sent ->> 4)::bigint,
            unfinished = (sent -> 5)::boolean::int, touched = ?
        FROM current WHERE streams.id = current.id AND streams.id = ANY (ARRAY(SELECT id FROM current))),
    logged AS (
        INSERT INTO log SELECT (sent -> 2)::bigint, id, version, decode(sent ->> 6, 'base64'),
            decode(sent ->> 7, 'base64'), (sent -> 8)::bigint, (sent -> 9)::bigint
        FROM current)
    SELECT id, pg_notify('barcast', 'streams')::text FROM current
"""


class Conflict(Exception):
    """The stream changed after it was read: read it and plan again."""


def next_version(version: int, now: float) -> int:
    """A live change's version is the time in microseconds, unless the clock is behind."""
    return microseconds if (microseconds := int(now * 1e6)) > version else version + 1


class Append(msgspec.Struct, gc=False):
    """Live bars for the log. With no bars and no settings it only checks that the version is still current."""

    id: int
    version: int
    name: Name
    bars: bytes
    issued: bytes
    total: int
    newest: int | None
    unfinished: bool
    settings: Settings | None
    becomes: int  # the next version: see `next_version`
    bar_layout: Layout = BAR
    forecast_layout: Layout = FORECAST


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

    def append(self, appends: Sequence[Append]) -> list[int | Exception]:
        """Commits what it can in one transaction. For each: the stream's id, or why it was left out."""
        outcomes: dict[Name, int | Exception] = {}  # of new streams, and of those that were left out
        todo, ids, self.database.live_at = appends, self._layouts, time.monotonic()
        for each in appends:
            _ = ids[each.bar_layout], ids[each.forecast_layout]  # which commits any that is new
        if self.database.shared:
            todo = sorted(appends, key=attrgetter("id", "name"))  # every node locks in one order, so none deadlock
            if all(each.id and each.bars and not each.settings for each in todo):
                return self._append_at_once(appends, todo, ids)
        for _attempt in range(APPEND_ATTEMPTS):
            try:
                with self.database.write() as connection:
                    done = self._append(connection, todo, ids)
                outcomes |= done
                break
            except Conflict:
                with self.database.read() as connection:
                    outcomes |= {each.name: Conflict() for each in todo if each.id and _is_stale(connection, each)}
                todo = [each for each in todo if each.name not in outcomes]
        else:
            outcomes |= {each.name: Conflict() for each in todo}
        return [outcomes.get(each.name, each.id) for each in appends] if outcomes else [each.id for each in appends]

    def _append_at_once(
        self, appends: Sequence[Append], in_order: list[Append], ids: dict[Layout, int]
    ) -> list[int | Exception]:
        """The usual batch, of bars for streams that exist, in one round trip to PostgreSQL."""
        rows = [(*_sent(each), ids[each.bar_layout], ids[each.forecast_layout]) for each in in_order]
        moved = dict(self.database.statement(_APPEND, (msgspec.json.encode(rows).decode(), time.time())))
        return [each.id if each.id in moved else Conflict() for each in appends]

    def _append(
        self, connection: Connection, appends: Sequence[Append], ids: dict[Layout, int]
    ) -> dict[Name, int | Exception]:
        outcomes: dict[Name, int | Exception] = {}
        now, room = time.time(), None
        updates, logged, settings = [], [], []
        for each in appends:
            if not (stream := each.id):
                room = self._room(connection) if room is None else room - 1
                try:
                    self._require_room(room, 1)
                    stream = outcomes[each.name] = _create(connection, each.name)
                except (Conflict, BarcastError) as refusal:
                    outcomes[each.name] = refusal
                    continue
            if each.bars or each.settings:
                becomes, version = each.becomes, each.version
                updates.append((becomes, each.total, each.newest, int(each.unfinished), now, stream, version))
                bar_layout, forecast_layout = ids[each.bar_layout], ids[each.forecast_layout]
                logged.append((becomes, stream, version, each.bars, each.issued, bar_layout, forecast_layout))
            elif _is_stale(connection, each):
                outcomes[each.name] = Conflict()
            if each.settings:
                settings.append((settings_text(each.settings), stream))
        if updates:
            updated = connection.update(
                """UPDATE streams SET version = ?, bars = ?, newest = ?, unfinished = ?, touched = ?
                   WHERE id = ? AND version = ?""",
                *updates,
            )
            if updated != len(updates):
                raise Conflict
            connection.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?)", logged)
            if settings:
                connection.executemany("UPDATE streams SET settings = ? WHERE id = ?", settings)
            self.database.notify(connection, "streams")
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
        except (Conflict, BarcastError):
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
            self.database.notify(connection, "streams")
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

    def compact(self) -> int:
        """Deletes the log rows that are folded, or whose stream is gone, a few pages a commit. Gives how many stay."""
        after, left = -1, 0
        with self.database.read() as connection:
            (last,) = connection.execute("SELECT COALESCE(MAX(version), -1) FROM log").fetchone()
        while after < last:
            with self.database.write_unsynced() as connection:
                through, rows = connection.execute(
                    """SELECT MAX(version), COUNT(*)
                       FROM (SELECT version FROM log WHERE version > ? ORDER BY version LIMIT ?) AS next_rows""",
                    (after, ROWS_A_COMMIT),
                ).fetchone()
                deleted = connection.update(
                    """DELETE FROM log WHERE version > ? AND version <= ?
                       AND version <= COALESCE((SELECT folded FROM streams WHERE id = stream), version)""",
                    (after, through),
                )
                after, left = through or last, left + max(0, rows - deleted)
        return left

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
