"""The log, where live bars and their forecasts wait to be folded into their streams' chunks.

A row holds one change to a run of streams with consecutive ids, which stood at one version and moved alike. So a
scanner that sends a bar for each of its symbols writes one row for every NEIGHBOURS of them. Each stream has an equal
share of the row's bars and forecasts, and finds its change before that at the `previous` version.
"""

import time
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec

from barcast.model.bars.series import BAR, Bars
from barcast.model.bars.settings import Settings
from barcast.model.forecast.record import FORECAST, Forecasts
from barcast.model.layouts import Layout
from barcast.service.store.database import Connection, Database
from barcast.service.store.records import decode

NEIGHBOURS = 12  # fill a page of SQLite. No run crosses a multiple of this, so changing it takes a migration
ROWS_A_COMMIT = 100
type Change = tuple[int, int, bytes, int, bytes]  # its version, a layout and bars, and a layout and forecasts

# PostgreSQL needs a lateral join to look each version up, and would otherwise scan the log for every one.
_IN_CHAIN = f"""wanted CROSS JOIN chain CROSS JOIN {{lateral}} log
                WHERE log.version = chain.version AND chain.version > least_folded
                AND stream BETWEEN low / {NEIGHBOURS} * {NEIGHBOURS} AND high AND last_stream >= low {{end_lateral}}"""
# The shares of the streams from `low` to `high`, joined into one row: each row read takes the GIL from live bars.
_UNFOLDED = f"""
    WITH RECURSIVE wanted (low, high, least_folded) AS (SELECT CAST(? AS BIGINT), CAST(? AS BIGINT), CAST(? AS BIGINT)),
    chain (version) AS (
        SELECT version FROM streams, wanted WHERE id BETWEEN low AND high UNION SELECT previous FROM {_IN_CHAIN}),
    found AS (
        SELECT log.*, {{greatest}}(stream, low) AS first, CAST({{greatest}}(low - stream, 0) AS INTEGER) AS skipped,
            CAST({{least}}(last_stream, high) - {{greatest}}(stream, low) + 1 AS INTEGER) AS taken,
            length(bars) / CAST(last_stream - stream + 1 AS INTEGER) AS bar_size,
            length(issued) / CAST(last_stream - stream + 1 AS INTEGER) AS size
        FROM {_IN_CHAIN})
    SELECT
        string_agg(concat_ws(',', version, first, taken, bar_layout, bar_size, forecast_layout, size), '],['),
        CAST(string_agg(substr(bars, skipped * bar_size + 1, taken * bar_size), '') AS {{bytes}}),
        CAST(string_agg(substr(issued, skipped * size + 1, taken * size), '') AS {{bytes}})
    FROM found
"""
# The runs come as JSON, which takes a fraction of the time that psycopg needs for as many parameters. Every node locks
# streams in the order of their ids, so none deadlock.
_ADD_ON_POSTGRES = """
    WITH sent AS MATERIALIZED (
        SELECT run, ARRAY(
            SELECT id FROM streams WHERE id BETWEEN (run -> 1)::bigint AND (run -> 2)::bigint
            AND version = (run -> 3)::bigint ORDER BY id FOR UPDATE) AS ids
        FROM jsonb_array_elements(?::jsonb) AS run),
    current AS (SELECT * FROM sent WHERE cardinality(ids) > (run -> 2)::bigint - (run -> 1)::bigint),
    moved AS (
        UPDATE streams SET version = (run -> 0)::bigint, bars = bars + (run -> 8)::bigint, newest = (run ->> 9)::bigint,
            unfinished = (run -> 10)::int, touched = ?
        FROM (SELECT run, unnest(ids) AS member FROM current) AS members
        WHERE id = member AND id = ANY (ARRAY(SELECT unnest(ids) FROM current))),
    logged AS (
        INSERT INTO log SELECT (run -> 0)::bigint, ids[1], (run -> 2)::bigint, (run -> 3)::bigint, (run -> 4)::bigint,
            (run -> 5)::bigint, decode(run ->> 6, 'base64'), decode(run ->> 7, 'base64')
        FROM current)
    SELECT ARRAY(SELECT unnest(ids) FROM current), pg_notify('barcast', '')::text
"""
_MOVE = """UPDATE streams SET version = ?1, bars = bars + ?5, newest = ?6, unfinished = ?7, touched = ?8
           WHERE id BETWEEN ?2 AND ?3 AND version = ?4"""
_id, _version, _bars = attrgetter("id"), itemgetter(0), itemgetter(1, 2)


def next_version(version: int, microseconds: int) -> int:
    """A live change's version is the time in microseconds, unless the clock is behind."""
    return microseconds if microseconds > version else version + 1


class Effect(msgspec.Struct, gc=False):
    """What live bars do to a stream."""

    added: int
    newest: int | None
    unfinished: bool
    bar_layout: Layout = BAR


class Append(msgspec.Struct, gc=False):
    """Live bars for one stream. With no bars and no settings it only checks that the version is still current."""

    id: int
    version: int
    becomes: int  # the next version: see `next_version`
    name: tuple[str, int]
    bars: bytes
    issued: bytes
    effect: Effect
    settings: Settings | None = None
    forecast_layout: Layout = FORECAST


class Unfolded(NamedTuple):
    """How many changes a stream has in the log, and their bars and issued forecasts, oldest first."""

    changes: int
    bars: list[Bars]
    forecasts: list[Forecasts]


def add(connection: Connection, appends: Sequence[Append], ids: Mapping[Layout, int]) -> Sequence[Append]:
    """On SQLite: moves the streams on. If one is not current it leaves them all out, and the caller must roll back."""
    rows, now = _rows(appends, ids), time.time()
    if connection.update(_MOVE, *[(*row[:4], *row[8:], now) for row in rows]) < len(appends):
        return appends
    connection.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [row[:8] for row in rows])
    return ()


def add_shared(connection: Connection, appends: Sequence[Append], ids: Mapping[Layout, int]) -> Sequence[Append]:
    """On PostgreSQL. Gives those that it left out, since a stream of their run was not current."""
    return _left_out(appends, connection.execute(*_statement(appends, ids)).fetchone())


async def commit_shared(database: Database, appends: Sequence[Append], ids: Mapping[Layout, int]) -> Sequence[Append]:
    """`add_shared`, as a transaction of its own."""
    return _left_out(appends, await database.commit_one(*_statement(appends, ids)))


def _statement(appends: Sequence[Append], ids: Mapping[Layout, int]) -> tuple[str, tuple[str, float]]:
    return _ADD_ON_POSTGRES, (msgspec.json.encode(_rows(appends, ids)).decode(), time.time())


def _left_out(appends: Sequence[Append], reply: Sequence[Any]) -> list[Append]:
    moved = set(reply[0])
    return [each for each in appends if each.id not in moved]


def _rows(appends: Sequence[Append], ids: Mapping[Layout, int]) -> list[tuple[Any, ...]]:
    """For each run: its row of the log, then the bars added, the newest time, and whether that bar is unfinished."""
    runs: list[tuple[Append, list[bytes], list[bytes]]] = []
    following, first = 0, appends[0]
    for each in sorted(appends, key=_id):
        if not (
            each.id == following
            and following % NEIGHBOURS
            and each.effect == first.effect
            and each.version == first.version
            and each.becomes == first.becomes
            and each.forecast_layout is first.forecast_layout
            and len(each.bars) == len(first.bars)
            and len(each.issued) == len(first.issued)
        ):
            runs.append((first := each, bars := [], issued := []))
        bars.append(each.bars)
        issued.append(each.issued)
        following = each.id + 1
    return [
        (
            *(first.becomes, first.id, first.id + len(bars) - 1, first.version),
            *(ids[first.effect.bar_layout], ids[first.forecast_layout], b"".join(bars), b"".join(issued)),
            *(first.effect.added, first.effect.newest, int(first.effect.unfinished)),
        )
        for first, bars, issued in runs
    ]


def link(connection: Connection, stream: int, version: int) -> None:
    """Logs a change with no bars, from the version before. Any layout will do for it."""
    insert = "INSERT INTO log SELECT ?, ?, ?, ?, MIN(id), MIN(id), ?, ? FROM layouts"
    connection.execute(insert, (version, stream, stream, version - 1, b"", b""))


def unfolded(database: Database, connection: Connection, folded: Mapping[int, int]) -> dict[int, Unfolded]:
    """For the streams with these ids, each of which is `folded` up to a version."""
    query, found = _UNFOLDED.format(**database.dialect), {}
    for _, block in groupby(sorted(folded), lambda stream: stream // NEIGHBOURS):
        wanted = list(block)
        joined = connection.execute(query, (wanted[0], wanted[-1], min(folded[each] for each in wanted))).fetchone()
        changes = _share_out(joined[0] or "", joined[1] or b"", joined[2] or b"")
        for stream in wanted:
            own = sorted(changes[stream % NEIGHBOURS], key=_version)
            del own[: bisect_right(own, folded[stream], key=_version)]
            found[stream] = Unfolded(len(own), decode(connection, map(_bars, own)), decode(connection, own))
    return found


def _share_out(rows: str, bars: bytes, issued: bytes) -> list[list[Change]]:
    """The changes of each stream of a block. `rows` describes the joined rows, which come in any order."""
    changes: list[list[Change]] = [[] for _ in range(NEIGHBOURS)]
    bars_at = at = 0
    for version, first, count, bar_layout, bar_size, layout, size in msgspec.json.decode(f"[[{rows}]]") if rows else ():
        for own in changes[first % NEIGHBOURS :][:count]:
            own.append((version, bar_layout, bars[bars_at : bars_at + bar_size], layout, issued[at : at + size]))
            bars_at, at = bars_at + bar_size, at + size
    return changes


def compact(database: Database) -> int:
    """Deletes the rows whose streams are all folded or gone, a few pages a commit. Gives how many changes stay."""
    after = -1
    with database.read() as connection:
        (last,) = connection.execute("SELECT COALESCE(MAX(version), -1) FROM log").fetchone()
    while after < last:
        with database.write_unsynced() as connection:
            (through,) = connection.execute(
                """SELECT COALESCE(MAX(version), ?)
                   FROM (SELECT version FROM log WHERE version > ? ORDER BY version LIMIT ?) AS next_rows""",
                (last, after, ROWS_A_COMMIT),
            ).fetchone()
            connection.execute(
                """DELETE FROM log WHERE version > ? AND version <= ? AND NOT EXISTS (
                       SELECT 1 FROM streams WHERE id BETWEEN stream AND last_stream AND folded < log.version)""",
                (after, through),
            )
        after = through
    with database.read() as connection:
        return int(connection.execute("SELECT COALESCE(SUM(last_stream - stream + 1), 0) FROM log").fetchone()[0])


def stragglers(database: Database) -> list[tuple[str, int]]:
    """The streams that keep a row from being deleted, though it holds a deleted stream's bars or is mostly folded."""
    with database.read() as connection:
        return connection.execute(
            """WITH held AS (
                   SELECT log.version, stream, last_stream FROM log JOIN streams ON id BETWEEN stream AND last_stream
                   WHERE stream < last_stream GROUP BY log.version, stream, last_stream
                   HAVING COUNT(*) <= last_stream - stream
                       OR 2 * COUNT(*) FILTER (WHERE folded < log.version) <= COUNT(*))
               SELECT DISTINCT symbol, timeframe
               FROM held JOIN streams ON id BETWEEN stream AND last_stream AND folded < held.version"""
        ).fetchall()
