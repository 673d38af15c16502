"""Reading streams: the truth that every forecast is rebuilt from."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched
from operator import attrgetter
from typing import Any, NamedTuple

from barcast.model.bars.series import NO_BARS, Bars, Series, parse_timeframe, timeframe_name
from barcast.model.bars.settings import Settings
from barcast.model.errors import BarcastError
from barcast.model.features.checkpoint import DamagedCheckpoint, checkpoint_count
from barcast.model.forecast.record import Forecasts
from barcast.model.layouts import Records
from barcast.service.store import log
from barcast.service.store.database import Connection, Database
from barcast.service.store.records import NO_FORECASTS, decode, join_bars, join_forecasts, served, shadowed

CHUNK = 1024  # bars; only a stream's newest chunk holds fewer
BEGINNING, END = -(2**62), 2**62
LONGEST_SYMBOL = 64
DEFAULTS = Settings()

type Name = tuple[str, int]  # a symbol, and a timeframe in seconds


@lru_cache(maxsize=1 << 14)
def stream_name(symbol: str, timeframe: str) -> Name:
    if not 0 < len(symbol) <= LONGEST_SYMBOL or not symbol.isprintable():
        raise BarcastError("invalid_symbol", f"A symbol is 1 to {LONGEST_SYMBOL} printable characters, such as EURUSD.")
    return symbol, parse_timeframe(timeframe)


def parse_name(text: str) -> Name:
    """`BTC/USDT/5m` as a symbol and a timeframe."""
    symbol, slash, timeframe = text.rpartition("/")
    if not slash:
        raise BarcastError("invalid_stream", f"{text[:80]!r} is not a stream: write SYMBOL/TIMEFRAME, like EURUSD/1h.")
    return stream_name(symbol, timeframe)


def label(name: Name) -> str:
    return f"{name[0]}/{timeframe_name(name[1])}"


class UnknownStream(BarcastError):
    pass


def not_found(name: Name) -> UnknownStream:
    return UnknownStream("unknown_stream", f"There is no stream {label(name)}: post a bar to start it.", 404)


def is_sound(checkpoint: bytes) -> bool:
    try:
        checkpoint_count(checkpoint)
    except DamagedCheckpoint:
        return False
    return True


parse_settings = lru_cache(maxsize=1024)(Settings.model_validate_json)


def settings_text(settings: Settings) -> str:
    """Every live bar rewrites its stream's row, so the defaults are left out. Changing one takes a migration."""
    return settings.model_dump_json(exclude_defaults=True)


class Entry(NamedTuple):
    """A stream's own row. One that does not exist yet has id 0."""

    name: Name
    id: int = 0
    version: int = 0
    generation: int = 0  # rises whenever its chunks are replaced
    bars: int = 0  # that it has had
    newest: int | None = None
    unfinished: bool = False
    touched: float = 0.0
    settings: Settings = DEFAULTS
    origin_bars: int = 0  # of those, the ones that are no longer stored
    origin_time: int = BEGINNING
    folded: int = 0  # the version up to which its chunks hold everything


@dataclass(frozen=True)
class Stored:
    """One moment of a stream: its bars from the start of some chunk to the newest."""

    entry: Entry
    bars: Bars = field(default_factory=lambda: NO_BARS)
    checkpoints: tuple[bytes, ...] = (b"",)  # before bars 0, CHUNK, 2 * CHUNK ..., as far as they are folded
    earlier: int = 0  # how many bars it had before these
    logged: int = 0  # changes in the log
    unfolded: Sequence[Forecasts] = ()  # the issued forecasts in the log, in the layouts that they were stored in
    last_issued: Forecasts = field(default_factory=lambda: NO_FORECASTS)  # one, or none

    @property
    def series(self) -> Series:
        return Series(label(self.entry.name), self.entry.name[1], self.bars, self.checkpoints[0])


_ENTRIES = """
    SELECT symbol, timeframe, id, version, generation, streams.bars, newest, unfinished, touched, settings,
           origins.bars, first_time, folded
    FROM streams LEFT JOIN origins ON stream = id
"""
_state = attrgetter("id", "version", "folded")


def _entry(row: Any) -> Entry:
    origin = (0, BEGINNING) if row[10] is None else row[10:12]
    return Entry((row[0], row[1]), *row[2:7], bool(row[7]), row[8], parse_settings(row[9]), *origin, row[12])  # type: ignore[call-arg]


def _find(connection: Connection, name: Name) -> Entry:
    row = connection.execute(f"{_ENTRIES} WHERE symbol = ? AND timeframe = ?", name).fetchone()
    return Entry(name) if row is None else _entry(row)


def _existing(connection: Connection, name: Name) -> Entry:
    if not (entry := _find(connection, name)).id:
        raise not_found(name)
    return entry


def _between(records: Records, start: int, end: int, limit: int) -> Records:
    times = records["time"]
    return records[times.searchsorted(start) : times.searchsorted(end, "right")][-limit:]


class Streams:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._ahead = threading.local()  # the `logs` that a thread has read ahead: by `_state`, so never out of date

    def entry(self, name: Name) -> Entry:
        with self.database.read() as connection:
            return _existing(connection, name)

    def entries(self, touched_after: float = -1.0) -> list[Entry]:
        with self.database.read() as connection:
            rows = connection.execute(f"{_ENTRIES} WHERE touched > ?", (touched_after,)).fetchall()
        return sorted(map(_entry, rows), key=lambda entry: entry.name)

    def totals(self, most: int) -> tuple[int, int]:
        """How many streams there are, and how many bars they have had, counting up to `most` for each."""
        query = "SELECT COUNT(*), SUM(CASE WHEN bars < ? THEN bars ELSE ? END) FROM streams"
        with self.database.read() as connection:
            count, bars = connection.execute(query, (most, most)).fetchone()
        return count, int(bars or 0)

    def some_names(self, most: int) -> list[Name]:
        with self.database.read() as connection:
            return connection.execute("SELECT symbol, timeframe FROM streams LIMIT ?", (most,)).fetchall()

    def rows(self, name: Name) -> tuple[int, int]:
        """How many bars a stream stores, and roughly how many issued forecasts. Neither is read."""
        with self.database.read() as connection:
            entry = _find(connection, name)
            issued = connection.execute("SELECT SUM(LENGTH(records)) FROM issued WHERE stream = ?", (entry.id,))
            return entry.bars - entry.origin_bars, (issued.fetchone()[0] or 0) // NO_FORECASTS.itemsize

    def search(self, text: str) -> list[Entry]:
        """The streams with this in their SYMBOL/TIMEFRAME, in any case. A space stands for the slash too."""
        wanted = text.casefold().replace("/", " ")
        return [each for each in self.entries() if not text or wanted in label(each.name).casefold().replace("/", " ")]

    def read(self, name: Name, *, since: int = BEGINNING, context: int = 0) -> Stored:
        """The bars from `since` on, and at least `context` before them. By default, the whole stream."""
        return self.read_all([name], since=since, context=context)[0]

    def read_all(self, names: Sequence[Name], *, since: int, context: int) -> list[Stored]:
        """Streams with neighbouring ids share rows of the log, which are read only once."""
        with self.database.read() as connection:
            entries = [_find(connection, name) for name in names]
            logs = self._logs(connection, entries)
            return [
                self._read(connection, each, logs[_state(each)], since, context) if each.id else Stored(each)
                for each in entries
            ]

    def reading_ahead(self, names: Sequence[Name]) -> Iterator[Name]:
        """For a loop that reads these streams one by one. Their logs are read together, as in `read_all`."""
        try:
            for group in batched(names, 4 * log.NEIGHBOURS, strict=False):
                if len(group) > 1:
                    with self.database.read() as connection:
                        self._ahead.logs = self._logs(connection, [_find(connection, name) for name in group])
                yield from group
        finally:
            self._ahead.logs = {}

    def _read(self, connection: Connection, entry: Entry, changes: log.Unfolded, since: int, context: int) -> Stored:
        chunks = connection.execute(
            """SELECT earlier, checkpoint, layout, bars FROM chunks JOIN blobs ON id = blob
               WHERE stream = ? AND first_time >= ? ORDER BY first_time""",
            (entry.id, _cut(connection, entry.id, since, context)),
        ).fetchall()
        logged, live, unfolded = changes
        newest_runs = unfolded[-1:] or _last_folded(connection, entry.id)  # a shadow's forecast may be their last
        last_issued = join_forecasts([run[-1:] for run in served(run[-2:] for run in newest_runs)])
        earlier, checkpoints = chunks[0][0] if chunks else entry.origin_bars, [row[1] for row in chunks]
        if earlier == entry.origin_bars:
            origin = connection.execute("SELECT checkpoint FROM origins WHERE stream = ?", (entry.id,)).fetchone()
            checkpoints[:1] = [origin[0] if origin else b""]
        bars = join_bars(decode(connection, chunks) + live)
        return Stored(entry, bars, tuple(checkpoints), earlier, logged, unfolded, last_issued)

    def bars(self, name: Name, start: int = BEGINNING, end: int = END, limit: int = END) -> tuple[Entry, Bars]:
        """The newest `limit` bars from `start` to `end`, both included, oldest first."""
        with self.database.read() as connection:
            entry = _existing(connection, name)
            return entry, _bars(connection, entry.id, self._log(connection, entry).bars, start, end, limit)

    def forecasts(
        self, name: Name, start: int = BEGINNING, end: int = END, limit: int = END, snapshot: str | None = None
    ) -> Forecasts:
        """The newest `limit` issued forecasts from `start` to `end`, both included, oldest first.

        They are those that were served or, given a `snapshot`, all of its own, as a shadow too.
        """

        def pick(runs: list[Forecasts]) -> list[Forecasts]:
            if snapshot is None:
                return served(runs)
            return [run[run["snapshot"] == snapshot.encode()] for run in shadowed(runs) + served(runs)]

        with self.database.read() as connection:
            entry = _existing(connection, name)
            return _issued(connection, entry.id, self._log(connection, entry).forecasts, start, end, limit, pick)[0]

    def track_record(self, name: Name, start: int, end: int, limit: int) -> tuple[Forecasts, Bars, Forecasts]:
        """The served `forecasts`; and, from the first of them on, the closed bars and the shadows' forecasts."""
        with self.database.read() as connection:
            entry = _existing(connection, name)
            _, live, unfolded = self._log(connection, entry)
            found, runs = _issued(connection, entry.id, unfolded, start, end, limit, served)
            if not len(found):
                return found, NO_BARS, NO_FORECASTS
            bars = _bars(connection, entry.id, live, first := int(found["time"][0]), END, END)
        others = _between(join_forecasts(others), first, end, END) if (others := shadowed(runs)) else NO_FORECASTS
        return found, bars[: len(bars) - entry.unfinished], others

    def _log(self, connection: Connection, entry: Entry) -> log.Unfolded:
        return self._logs(connection, [entry])[_state(entry)]

    def _logs(self, connection: Connection, entries: Sequence[Entry]) -> dict[tuple[int, int, int], log.Unfolded]:
        known = getattr(self._ahead, "logs", {})
        unknown = {each.id: each.folded for each in entries if each.id and _state(each) not in known}
        found = log.unfolded(self.database, connection, unknown) if unknown else {}
        return {_state(each): found.get(each.id) or known[_state(each)] for each in entries if each.id}


def _bars(connection: Connection, stream: int, logged: list[Bars], start: int, end: int, limit: int) -> Bars:
    first = max(_cut(connection, stream, start, 0), _cut(connection, stream, end, limit) if limit < END else BEGINNING)
    chunks = connection.execute(
        """SELECT layout, bars FROM chunks JOIN blobs ON id = blob
           WHERE stream = ? AND first_time BETWEEN ? AND ? ORDER BY first_time""",
        (stream, first, end),
    ).fetchall()
    return _between(join_bars(decode(connection, chunks) + logged), start, end, limit)


def _issued(
    connection: Connection,
    stream: int,
    logged: list[Forecasts],
    start: int,
    end: int,
    limit: int,
    pick: Callable[[list[Forecasts]], list[Forecasts]],
) -> tuple[Forecasts, list[Forecasts]]:
    """The forecasts that `pick` takes, and the stored runs that it took them from."""
    runs, before, count = logged, END, 8
    while len(found := _between(join_forecasts(pick(runs)), start, end, limit)) < limit and count:
        rows = connection.execute(
            """SELECT generation, layout, records FROM issued
               WHERE stream = ? AND generation < ? AND last_time >= ? AND first_time <= ?
               ORDER BY generation DESC LIMIT ?""",
            (stream, before, start, end, count),
        ).fetchall()
        runs = decode(connection, reversed(rows)) + runs
        before, count = (rows[-1][0], 2 * count) if len(rows) == count else (before, 0)
    return found, runs


def _last_folded(connection: Connection, stream: int) -> list[Forecasts]:
    last = "SELECT layout, records FROM issued WHERE stream = ? ORDER BY generation DESC LIMIT 1"
    return decode(connection, connection.execute(last, (stream,)).fetchall())


def _cut(connection: Connection, stream: int, since: int, context: int) -> int:
    """The first time of the newest chunk that starts at least `context` bars before `since`."""
    rows = connection.execute(
        "SELECT first_time, size FROM chunks WHERE stream = ? AND first_time <= ? ORDER BY first_time DESC LIMIT ?",
        (stream, since, context // CHUNK + 2),
    ).fetchall()
    for index, (first_time, size) in enumerate(rows):
        if index or since == END:
            context -= size
        if context <= 0:
            return int(first_time)
    return BEGINNING
