"""One machine's database.

It goes through APSW, since Python's sqlite3 lets go of the GIL for every value that it reads. In a thread, each of
those interrupts live bars.
"""

import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import apsw

from barcast.service.store.database import Connection, Database

RESTART_PAGES = 2000
CACHE_KIB = 6144  # holds the pages that one stream's log is spread over, for its neighbours to use
log = logging.getLogger(__name__)


class FairLock:
    """Whoever waits goes next. With a plain lock, a thread that commits in a loop would starve the event loop."""

    def __init__(self) -> None:
        self._queue, self._lock = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._queue:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _wait_for_other_process(tries: int) -> bool:
    """SQLite's own pauses soon grow to many milliseconds, and miss the gaps between another writer's commits."""
    time.sleep(0.00005 if tries < 200 else 0.001)
    return tries < 10_000


class Session(apsw.Connection):
    def __init__(self, path: Path, flags: int = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE) -> None:
        super().__init__(str(path), flags)
        self.set_busy_handler(_wait_for_other_process)

    def update(self, sql: str, *rows: Sequence[Any]) -> int:
        before = self.total_changes()
        self.executemany(sql, rows)
        return self.total_changes() - before


class Sqlite(Database):
    shared = False
    skip_locked = ""
    _begin_read = "BEGIN"
    _begin_write = "BEGIN IMMEDIATE"
    _failure = apsw.Error

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file: os.stat_result | None = None
        identity = "INTEGER PRIMARY KEY AUTOINCREMENT"
        self.dialect = {"id": identity, "bytes": "BLOB", "clustered": "WITHOUT ROWID", "only_postgres": "--"}
        self.dialect |= {"least": "min", "greatest": "max", "lateral": "", "end_lateral": ""}
        self._path, self._maintaining = path, threading.Lock()
        self._writing = FairLock()  # SQLite's own way of waiting is to sleep, for a millisecond at least

    def write_unsynced(self) -> AbstractContextManager[Connection]:
        begin, after = f"PRAGMA synchronous = NORMAL; {self._begin_write}", "; PRAGMA synchronous = FULL"
        return self._transaction(begin, self._writing, after)

    def maintain(self) -> None:
        """Copies the write-ahead log into the database, which a commit would otherwise stall to do."""
        if not self._is_in_place():
            return
        with self._maintaining, self._connection() as connection:
            _, pages, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if copied == pages > RESTART_PAGES:  # otherwise a reader still needs the log
                # The log starts over only if nothing is left to copy, so copy the last few pages between writers.
                with self._writing:
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()

    def _is_in_place(self) -> bool:
        """SQLite goes on writing to a file that was deleted, and all of that is lost when the process ends."""
        try:
            in_place = not self._file or os.path.samestat(self._file, self._path.stat())
        except OSError:
            in_place = False
        if not (in_place or self.trouble):
            log.error("%s was removed or replaced. Nothing is stored until it is back, or the next start.", self._path)
        self.trouble = None if in_place else "The data folder was removed or replaced: restart the server."
        return in_place

    def _turn(self) -> AbstractContextManager[object]:
        return self._writing

    def _connect(self) -> Connection:
        connection = Session(self._path)
        for setting in (
            "journal_mode = WAL",
            "synchronous = FULL",
            "fullfsync = ON",
            "foreign_keys = ON",
            "secure_delete = FAST",
            f"cache_size = -{CACHE_KIB}",
            "wal_autocheckpoint = 0",
            f"journal_size_limit = {32 << 20}",
        ):
            connection.execute(f"PRAGMA {setting}").fetchall()
        self._file = self._file or self._path.stat()
        return connection
