"""Snapshot files, and which of them is active."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from barcast.model.errors import BarcastError
from barcast.service.store.database import Connection, Database, StoreError
from barcast.service.store.streams import parse_settings
from barcast.service.store.writes import ABANDONED_AFTER

PART = 256 << 10  # bytes in one commit
PARTS_A_CHECKPOINT = 128  # at most: the server also makes checkpoints meanwhile, in another thread
PAUSE = 0.004  # seconds after each part, while live bars need the disk
CANDIDATES_KEPT = 20

Source = Literal["bundled", "uploaded", "captured", "trained"]


class File(NamedTuple):
    id: int
    size: int
    sha256: str


class Record(NamedTuple):
    """A stored snapshot, or one that is ready to be published."""

    id: str
    source: Source
    details: dict[str, Any]
    file: File
    model_file: int
    created: float = 0.0
    last_activated: float | None = None


class Superseded(BarcastError):
    def __init__(self) -> None:
        super().__init__("model_changed", "The model changed meanwhile: look at /v1/model again.", 409)


def unknown(id: str) -> BarcastError:
    return BarcastError("unknown_snapshot", f"There is no snapshot {id[:40]!r}: GET /v1/snapshots lists them.", 404)


def take_turn(connection: Connection) -> None:
    """Makes other nodes' changes to snapshots and jobs wait until this transaction ends."""
    connection.execute("UPDATE meta SET value = value WHERE name = 'format'")


def active_id(connection: Connection) -> str:
    """Empty in a new database."""
    row = connection.execute(
        "SELECT snapshot FROM activations WHERE streams IS NULL ORDER BY id DESC LIMIT 1"
    ).fetchone()
    return row[0] if row else ""


def in_use(connection: Connection) -> set[str]:
    """The snapshots that streams have as their own model or as their shadow."""
    settings = (
        parse_settings(text) for (text,) in connection.execute("SELECT DISTINCT settings FROM streams").fetchall()
    )
    return {id for each in settings for id in (each.model, each.shadow) if id}


def publish(connection: Connection, record: Record) -> None:
    """Makes staged files a snapshot. One that is here already takes the new files only from a different upload."""
    take_turn(connection)
    id, source, details, file, model_file, *_ = record
    described, files = json.dumps(details), (file.id, model_file)
    whole = connection.execute("SELECT id FROM files WHERE id IN (?, ?) AND created > 0", files).fetchall()
    if len(whole) < len(set(files)):
        raise StoreError("the snapshot's file was given up before it was published")
    connection.execute(
        """INSERT INTO snapshots (id, weights_id, source, created, details, size, sha256, file, model_file)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
           ON CONFLICT (id) DO UPDATE SET source = excluded.source, created = excluded.created, size = excluded.size,
               sha256 = excluded.sha256, file = excluded.file, model_file = excluded.model_file
           WHERE snapshots.file IS NULL OR (excluded.source = 'uploaded' AND excluded.sha256 != snapshots.sha256)""",
        (id, details["weights_id"], source, time.time(), described, file.size, file.sha256, file.id, model_file),
    )
    if source == "uploaded":
        connection.execute("UPDATE snapshots SET source = 'uploaded' WHERE id = ? AND source = 'trained'", (id,))


def activate(connection: Connection, id: str, *, incumbent: str | None = None) -> None:
    """Given an `incumbent`, only if that is still the active model."""
    take_turn(connection)
    active = active_id(connection)
    if incumbent not in (None, active):
        raise Superseded
    stamp(connection, id)
    if id != active:
        connection.execute("INSERT INTO activations (snapshot) VALUES (?)", (id,))


def start_with(connection: Connection, id: str) -> None:
    """Activates the snapshot, unless a server has started with it before."""
    take_turn(connection)
    if connection.update("UPDATE snapshots SET started_with = 1 WHERE id = ? AND started_with = 0", (id,)):
        activate(connection, id)


class Snapshots:
    """Wherever an id is looked up, `active` works too."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def active(self) -> str:
        with self.database.read() as connection:
            return active_id(connection)

    def get(self, id: str) -> Record:
        with self.database.read() as connection:
            return _find(connection, id)

    def all(self) -> list[Record]:
        """Newest first."""
        with self.database.read() as connection:
            return [_record(row) for row in connection.execute(f"{_RECORDS} ORDER BY created DESC").fetchall()]

    def weights_ids(self) -> dict[str, str]:
        """Of every snapshot that was ever here."""
        with self.database.read() as connection:
            return dict(connection.execute("SELECT id, weights_id FROM snapshots").fetchall())

    def started_with(self, id: str) -> bool:
        with self.database.read() as connection:
            return bool(
                connection.execute("SELECT 1 FROM snapshots WHERE id = ? AND started_with = 1", (id,)).fetchall()
            )

    def delete(self, id: str) -> None:
        with self.database.write() as connection:
            take_turn(connection)
            record = _find(connection, id)
            if record.id == active_id(connection):
                message = f"Snapshot {record.id} is the active model: activate another, or roll back, first."
                raise BarcastError("snapshot_active", message, 409)
            if record.id in in_use(connection):
                message = f"Snapshot {record.id} is the model or the shadow of a stream: set that to null first."
                raise BarcastError("snapshot_in_use", message, 409)
            if job := connection.execute(f"SELECT id FROM {_PENDING_JOBS} AND base = ?", (record.id,)).fetchall():
                message = f"Job {job[0][0]} trains from snapshot {record.id}: wait for it, or cancel it."
                raise BarcastError("snapshot_in_use", message, 409)
            _forget(connection, record.id)
        self._discard({record.file.id, record.model_file})

    def prune(self) -> None:
        """Of the jobs' candidates that never served, only the newest few stay, and any that is in use."""
        with self.database.write() as connection:
            take_turn(connection)
            unused = connection.execute(
                f"""SELECT id, file FROM snapshots WHERE source = 'trained' AND last_activated IS NULL
                    AND file IS NOT NULL AND id NOT IN (SELECT base FROM {_PENDING_JOBS}) ORDER BY created DESC"""
            ).fetchall()
            shadows = in_use(connection)
            unused = [row for row in unused if row[0] not in shadows][CANDIDATES_KEPT:]
            for id, _ in unused:
                _forget(connection, id)
        self._discard({file for _, file in unused})

    @contextmanager
    def staged(self, path: Path) -> Iterator[File]:
        """Copies a file in, in small commits. It is removed again unless a snapshot names it when the block ends."""
        with self.database.write() as connection:
            created = connection.execute("INSERT INTO files (created) VALUES (?) RETURNING id", (time.time(),))
            file, size, digest = created.fetchall()[0][0], 0, hashlib.sha256()
        try:
            with path.open("rb") as source:
                while part := source.read(PART):
                    with self.database.write_unsynced() as connection:
                        connection.execute("INSERT INTO parts VALUES (?, ?, ?)", (file, size, part))
                    digest.update(part)
                    size += len(part)
                    if (flowing := self.database.bars_are_flowing()) or size % (PARTS_A_CHECKPOINT * PART) == 0:
                        self.database.maintain()
                        time.sleep(PAUSE * flowing)
            yield File(file, size, digest.hexdigest())
        finally:
            self._discard({file})

    def parts(self, file: int) -> Iterator[bytes]:
        """A file's bytes, with no transaction held between its parts."""
        start = 0
        while True:
            with self.database.read() as connection:
                row = connection.execute(
                    "SELECT data FROM parts WHERE file = ? AND start = ?", (file, start)
                ).fetchone()
                if row is None and not _is_named(connection, file):
                    raise BarcastError("unknown_snapshot", "The snapshot was deleted while it was being read.", 404)
            if row is None:
                return
            start += len(row[0])
            yield row[0]

    def sweep(self) -> None:
        """Removes the files that were replaced, and those of writes that were cut short."""
        with self.database.read() as connection:
            loose = connection.execute(
                "SELECT id FROM files WHERE created < ? EXCEPT SELECT file FROM snapshots "
                "EXCEPT SELECT model_file FROM snapshots",
                (time.time() - ABANDONED_AFTER,),
            ).fetchall()
        self._discard({file for (file,) in loose})

    def _discard(self, files: set[int]) -> None:
        """Frees those that no snapshot names, if it can: `sweep` finds what is left."""
        with suppress(StoreError):
            for file in files:
                while self._discard_some(file):
                    self.database.maintain()

    def _discard_some(self, file: int) -> bool:
        with self.database.write_unsynced() as connection:
            take_turn(connection)
            if _is_named(connection, file):
                return False
            connection.execute("UPDATE files SET created = 0 WHERE id = ?", (file,))
            some = "SELECT start FROM parts WHERE file = ? LIMIT 4"
            if connection.update(f"DELETE FROM parts WHERE file = ? AND start IN ({some})", (file, file)):
                return True
            connection.execute("DELETE FROM files WHERE id = ?", (file,))
            return False


_RECORDS = """SELECT id, source, details, file, size, sha256, model_file, created, last_activated
              FROM snapshots WHERE file IS NOT NULL"""
_PENDING_JOBS = "jobs WHERE status IN ('queued', 'running')"


def _record(row: Any) -> Record:
    return Record(row[0], row[1], json.loads(row[2]), File(*row[3:6]), *row[6:])


def _find(connection: Connection, id: str) -> Record:
    wanted = active_id(connection) if id == "active" else id
    if not wanted.isalnum() or not (row := connection.execute(f"{_RECORDS} AND id = ?", (wanted,)).fetchone()):
        raise unknown(id)
    return _record(row)


def _is_named(connection: Connection, file: int) -> bool:
    return bool(connection.execute("SELECT 1 FROM snapshots WHERE ? IN (file, model_file)", (file,)).fetchall())


def stamp(connection: Connection, id: str) -> None:
    """Notes that it has served, which keeps it from being pruned."""
    update = "UPDATE snapshots SET last_activated = ? WHERE id = ? AND file IS NOT NULL"
    if not connection.update(update, (time.time(), id)):
        raise unknown(id)


def _forget(connection: Connection, id: str) -> None:
    connection.execute("UPDATE snapshots SET file = NULL, model_file = NULL WHERE id = ?", (id,))
    connection.execute("DELETE FROM activations WHERE snapshot = ? AND streams IS NULL", (id,))
