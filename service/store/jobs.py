"""The queue of training jobs. Whoever runs one holds it by a lease, and only the newest holder's writes count."""

import secrets
import time
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple, get_args

import orjson

from barcast.model.errors import BarcastError
from barcast.service.store.database import Connection, Database
from barcast.service.store.snapshots import take_turn
from barcast.service.store.streams import Name

MAX_QUEUED = 32
RECORDS_KEPT = 1000
LEASE = 10.0  # seconds
MOST_LAPSES = 5  # past this, the job itself is likely what brings its machine down

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Cause = Literal["request", "schedule", "drift"]


class Row(NamedTuple):
    """`request`, `progress` and `result` are JSON."""

    id: str
    status: Status
    cause: Cause
    request: str
    created: float
    started: float | None
    finished: float | None
    attempt: int
    progress: str | None
    result: str | None


class Lost(Exception):
    """The job was cancelled, or its lease lapsed and another has it."""


_COLUMNS = ", ".join(Row._fields)
_PENDING = "status IN ('queued', 'running')"
_HELD = "id = ? AND attempt = ? AND status = 'running'"
_CLAIMABLE = "status = 'queued' OR (status = 'running' AND lease < ?)"


def no_result(reason: str) -> str:
    """The result of a job that ended without a candidate."""
    return orjson.dumps({"reason": reason}).decode()


class JobQueue:
    def __init__(self, database: Database) -> None:
        self.database = database

    def add(self, request: str, base: str) -> Row:
        with self.database.write() as connection:
            take_turn(connection)
            if connection.execute("SELECT COUNT(*) FROM jobs WHERE status = 'queued'").fetchone()[0] >= MAX_QUEUED:
                message = f"The queue holds its limit of {MAX_QUEUED} jobs: wait for one to finish, or cancel one."
                raise BarcastError("too_many_jobs", message, 429)
            return _add(connection, request, base, "request")

    def get(self, id: str) -> Row:
        with self.database.read() as connection:
            return _find(connection, id)

    def newest(self, limit: int, offset: int = 0) -> list[Row]:
        with self.database.read() as connection:
            query = f"SELECT {_COLUMNS} FROM jobs ORDER BY created DESC LIMIT ? OFFSET ?"
            return [Row(*row) for row in connection.execute(query, (limit, offset)).fetchall()]

    def counts(self) -> dict[str, int]:
        with self.database.read() as connection:
            found = connection.execute("SELECT status, COUNT(*) FROM jobs GROUP BY status").fetchall()
        return dict.fromkeys(get_args(Status), 0) | dict(found)

    def cancel(self, id: str) -> Row:
        with self.database.write() as connection:
            connection.execute(
                f"UPDATE jobs SET status = 'cancelled', finished = ?, result = ? WHERE id = ? AND {_PENDING}",
                (time.time(), no_result("It was cancelled."), _find(connection, id).id),
            )
            row = _find(connection, id)
        if row.status != "cancelled":
            raise BarcastError("job_finished", f"Job {id} has already {row.status}, so it cannot be cancelled.", 409)
        return row

    def claim(self) -> Row | None:
        """Takes the oldest job that nobody holds."""
        with self.database.read() as connection:
            if not connection.execute(f"SELECT 1 FROM jobs WHERE {_CLAIMABLE}", (self._now(connection),)).fetchall():
                return None
        with self.database.write() as connection:
            now = self._now(connection)
            oldest = f"SELECT id FROM jobs WHERE {_CLAIMABLE} ORDER BY created LIMIT 1 {self.database.skip_locked}"
            claimed = connection.execute(
                f"""UPDATE jobs SET lapses = lapses + CASE WHEN status = 'running' THEN 1 ELSE 0 END,
                        status = 'running', attempt = attempt + 1, lease = ?, started = ?, progress = NULL
                    WHERE id = ({oldest})
                    RETURNING lapses, {_COLUMNS}""",
                (now + LEASE, time.time(), now),
            ).fetchall()
            if not claimed:
                return None
            lapses, job = claimed[0][0], Row(*claimed[0][1:])
            if lapses < MOST_LAPSES:
                return job
            reason = f"It was cut short {lapses} times: its server or worker died, or could not use the database."
            _finish(connection, job, "failed", no_result(reason))
            return None

    def renew(self, job: Row, progress: str | None) -> None:
        with self.database.write() as connection:
            values = self._now(connection) + LEASE, progress, job.id, job.attempt
            if not connection.update(f"UPDATE jobs SET lease = ?, progress = ? WHERE {_HELD}", values):
                raise Lost

    def release(self, job: Row) -> None:
        """Puts it back in the queue, in its old place."""
        with self.database.write() as connection:
            connection.execute(
                f"UPDATE jobs SET status = 'queued', started = NULL, progress = NULL WHERE {_HELD}",
                (job.id, job.attempt),
            )

    def end_leases(self) -> None:
        """For a server that has the database to itself, at its start: whoever held a job is gone."""
        with self.database.write() as connection:
            connection.execute("UPDATE jobs SET lease = 0 WHERE status = 'running'")

    def finish(self, job: Row, status: Status, result: str | Callable[[Connection], str]) -> None:
        """Records the result, or makes and records it in one transaction, unless the job is lost."""
        with self.database.write() as connection:
            take_turn(connection)
            _finish(connection, job, status, result if isinstance(result, str) else result(connection))

    def grown(self, bars: int) -> list[Name]:
        """The streams that have had so many new bars since their schedule last came due, those with the most first.

        There are none while a job is pending.
        """
        with self.database.read() as connection:
            return [] if _any_pending(connection) else _grown(connection, bars)

    def come_due(self, bars: int, cause: Cause, request: str | None, streams: Collection[Name]) -> Row | None:
        """Starts these streams' count of new bars again and queues the request, unless another node just has."""
        with self.database.write() as connection:
            take_turn(connection)
            if _any_pending(connection) or set(streams).isdisjoint(_grown(connection, bars)):
                return None
            connection.execute("DELETE FROM marks WHERE stream NOT IN (SELECT id FROM streams)")
            connection.executemany(
                """INSERT INTO marks SELECT id, bars FROM streams WHERE symbol = ? AND timeframe = ?
                   ON CONFLICT (stream) DO UPDATE SET bars = excluded.bars""",
                list(streams),
            )
            return _add(connection, request, "active", cause) if request else None

    def _now(self, connection: Connection) -> float:
        """By one clock, since machines' clocks may differ by more than a lease."""
        if not self.database.shared:
            return time.time()
        return float(connection.execute("SELECT extract(epoch FROM clock_timestamp())").fetchone()[0])


def _grown(connection: Connection, bars: int) -> list[Name]:
    new = "streams.bars - COALESCE(marks.bars, 0)"
    found = f"SELECT symbol, timeframe FROM streams LEFT JOIN marks ON stream = id WHERE {new} >= ? ORDER BY {new} DESC"
    return connection.execute(found, (bars,)).fetchall()


def _any_pending(connection: Connection) -> bool:
    return bool(connection.execute(f"SELECT 1 FROM jobs WHERE {_PENDING} LIMIT 1").fetchall())


def _find(connection: Connection, id: str) -> Row:
    if not id.isalnum() or not (
        row := connection.execute(f"SELECT {_COLUMNS} FROM jobs WHERE id = ?", (id,)).fetchone()
    ):
        raise BarcastError("unknown_job", f"There is no job {id[:40]!r}: GET /v1/training/jobs lists them.", 404)
    return Row(*row)


def _add(connection: Connection, request: str, base: str, cause: Cause) -> Row:
    id = secrets.token_hex(6)
    connection.execute(
        "INSERT INTO jobs (id, status, cause, request, base, created) VALUES (?, 'queued', ?, ?, ?, ?)",
        (id, cause, request, base, time.time()),
    )
    oldest_kept = "SELECT created FROM jobs ORDER BY created DESC LIMIT 1 OFFSET ?"
    connection.execute(f"DELETE FROM jobs WHERE NOT {_PENDING} AND created < ({oldest_kept})", (RECORDS_KEPT - 1,))
    return _find(connection, id)


def _finish(connection: Connection, job: Row, status: Status, result: str) -> None:
    update = f"UPDATE jobs SET status = ?, finished = ?, result = ? WHERE {_HELD}"
    if not connection.update(update, (status, time.time(), result, job.id, job.attempt)):
        raise Lost
