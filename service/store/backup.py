"""Everything in a store as one SQLite file, and back. Either end may be PostgreSQL."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import apsw
import msgspec

from barcast.model.errors import BarcastError
from barcast.service.store.database import Connection, Database, open_database
from barcast.service.store.migrations import FORMAT, migrate, stored_format
from barcast.service.store.sqlite import Session

ROWS_AT_ONCE = 128
READ, WRITE = apsw.SQLITE_OPEN_READONLY, apsw.SQLITE_OPEN_READWRITE
type OnRows = Callable[[int, int], None]  # how many are copied, and how many there are


def back_up(source: Database, path: Path, on_rows: OnRows) -> dict[str, int]:
    """Writes one moment of the store, which may be in use, to `path`, atomically. Gives what it holds.

    The backup has the store's own format, so that taking one upgrades nothing.
    """
    with tempfile.TemporaryDirectory(prefix=".barcast-", dir=path.parent) as folder:
        with source.read() as connection:
            _allow_pauses(source, connection)
            with closing(open_database(draft := Path(folder, "backup"), create=False)) as empty:
                migrate(empty, to=stored_format(connection))
            draft.chmod(0o600)
            with _opened(draft, WRITE) as file:
                file.execute("PRAGMA journal_mode = DELETE").fetchall()  # one file, which a read-only disk can hold
                with file:
                    _copy(connection, file, _tables(file), on_rows, paged=source.shared)
        with _opened(draft, WRITE) as file, file:
            file.execute("INSERT INTO meta VALUES ('digest', ?)", (_digest(file),))
            held = _summary(file)
        draft.replace(path)
    return held


def restore(path: Path, target: Database, on_rows: OnRows) -> dict[str, int]:
    """Fills a store that holds nothing of a user's, in one transaction. Gives what it then holds."""
    with target.read() as connection:
        _require_empty(connection)
    with _current(path) as file:
        tables = _tables(file)
        with target.write() as connection:
            _allow_pauses(target, connection)
            if target.shared:
                connection.execute(f"LOCK TABLE meta, {', '.join(tables)} IN EXCLUSIVE MODE")
            _require_empty(connection)
            for table in reversed(tables):
                if table != "layouts":  # a running node may go on naming those that it has stored
                    connection.execute(f"DELETE FROM {table}")
            _copy(file, connection, tables, on_rows, paged=False)
            if target.shared:  # SQLite moves its own counters
                for (table,) in file.execute("SELECT name FROM sqlite_sequence WHERE seq > 0").fetchall():
                    connection.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), MAX(id)) FROM {table}")
            return _summary(connection)


@contextmanager
def _current(path: Path) -> Iterator[Connection]:
    """A backup that is whole, in today's format. An older one is upgraded in a temporary copy."""
    with _opened(path, READ) as file:
        if _verify(file, path) == FORMAT:
            yield file
            return
    with tempfile.TemporaryDirectory(prefix="barcast-") as folder:
        open_database(copy := shutil.copyfile(path, Path(folder, "backup"))).close()
        with _opened(copy, READ) as file:
            yield file


@contextmanager
def _opened(path: Path, mode: int) -> Iterator[Session]:
    try:
        with closing(Session(path, mode)) as file:
            yield file
    except apsw.Error as error:
        trouble = (
            f"{path} is not a barcast backup, or is damaged" if mode == READ else "The backup could not be written"
        )
        raise BarcastError("bad_backup", f"{trouble}: {error}.") from error


def _tables(file: Connection) -> list[str]:
    """In the order of their making, which puts each after those that it refers to."""
    found = file.execute("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY rowid").fetchall()
    return [name for (name,) in found if name.isidentifier() and name not in ("meta", "sqlite_sequence")]


def _allow_pauses(database: Database, connection: Connection) -> None:
    if database.shared:
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")


def _copy(source: Connection, target: Connection, tables: list[str], on_rows: OnRows, *, paged: bool) -> None:
    done, total = 0, sum(_count(source, table) for table in tables)
    for table in tables:
        for rows in _rows(source, table, paged=paged):
            values = ", ".join("?" * len(rows[0]))
            target.executemany(f"INSERT INTO {table} VALUES ({values}) ON CONFLICT DO NOTHING", rows)
            on_rows(done := done + len(rows), total)


def _rows(connection: Connection, table: str, *, paged: bool = False) -> Iterator[list[Any]]:
    """PostgreSQL needs `paged`, or it sends the whole table at once."""
    if paged:
        connection.execute(f"DECLARE all_{table} CURSOR FOR SELECT * FROM {table}")
        while rows := connection.execute(f"FETCH {ROWS_AT_ONCE} FROM all_{table}").fetchall():
            yield rows
    else:
        cursor = iter(connection.execute(f"SELECT * FROM {table}"))
        while rows := list(islice(cursor, ROWS_AT_ONCE)):
            yield rows


def _digest(file: Connection) -> str:
    digest = hashlib.sha256()
    for table in _tables(file):
        for rows in _rows(file, table):
            digest.update(msgspec.msgpack.encode([table, rows]))
    return digest.hexdigest()


def _verify(file: Connection, path: Path) -> int:
    """Gives its format."""
    meta = dict(file.execute("SELECT name, value FROM meta").fetchall())
    if "digest" not in meta:
        raise BarcastError("bad_backup", f"{path} was not made by `barcast backup`.")
    if meta["digest"] != _digest(file):
        raise BarcastError("bad_backup", f"{path} is damaged: its contents do not match its digest.")
    return stored_format(file)


def _count(connection: Connection, rows: str) -> int:
    return int(connection.execute(f"SELECT COUNT(*) FROM {rows}").fetchone()[0])


def _summary(connection: Connection) -> dict[str, int]:
    rows = {"streams": "streams", "snapshots": "snapshots WHERE file IS NOT NULL", "jobs": "jobs"}
    return {name: _count(connection, where) for name, where in rows.items()}


def _require_empty(connection: Connection) -> None:
    """A server that was only started holds nothing but the bundled model."""
    if any(_count(connection, rows) for rows in ("streams", "jobs", "snapshots WHERE source != 'bundled'")):
        message = "The target already holds streams, snapshots or jobs: restore into a new folder or an empty database."
        raise BarcastError("not_empty", message, 409)
