"""Transactions on SQLite or PostgreSQL. The rest of the store is written once, in the SQL that both take."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Protocol

from barcast.model.errors import BarcastError

log = logging.getLogger(__name__)


class StoreError(BarcastError):
    """The database failed. A write that raises this may or may not have been committed."""

    def __init__(self, cause: object) -> None:
        reason = str(cause).strip().partition("\n")[0]
        super().__init__("storage_failed", f"The database failed ({reason}). It is safe to send this again.", 503)


class Cursor(Protocol):
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """Parameters are written `?`."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Cursor: ...
    def close(self) -> None: ...

    def update(self, sql: str, *rows: Sequence[Any]) -> int:
        """Runs a statement for each row of parameters, and gives how many stored rows it changed."""


class Database(ABC):
    """Any thread may use it: each gets its own connection, and a new one after a failure."""

    shared: bool  # whether other nodes may write too
    trouble: str | None = None  # why nothing can be stored, as `maintain` last found
    skip_locked: str  # ends a SELECT that claims rows
    dialect: dict[str, str]  # the words of SQL that differ between the kinds of database
    _begin_read: str
    _begin_write: str
    _failure: type[Exception]

    def __init__(self) -> None:
        self._local = threading.local()
        self._connections: set[Connection] = set()
        self.live_at = -math.inf  # when this process last wrote live bars, by the monotonic clock

    def bars_are_flowing(self) -> bool:
        """While they are, long work leaves them a core and most of the disk's time."""
        return time.monotonic() - self.live_at < 1

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one moment."""
        return self._transaction(self._begin_read, nullcontext())

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that is on disk when the block ends. Keep it to about 2 ms: live bars wait behind it."""
        return self._transaction(self._begin_write, self._turn())

    def write_unsynced(self) -> AbstractContextManager[Connection]:
        """As `write`, for staging and tidying. Where writers take turns, it does not keep them waiting for the disk.

        So a power cut may undo it, until the next `write` ends.
        """
        return self.write()

    async def commit_one(self, sql: str, parameters: Sequence[Any]) -> Any:
        """On a shared database, from the event loop: one statement, which takes one round trip. Gives its row."""
        raise NotImplementedError

    def notify(self, connection: Connection) -> None:  # noqa: B027
        """Wakes the nodes that `wait`, once this transaction commits. They also poll, so a lost wake-up only delays."""

    def wait(self, seconds: float) -> None:  # noqa: B027
        """On a shared database, for up to `seconds`, until a stream changes. Give it a thread of its own.

        Given no time, it only checks the connection, and stops listening: every notification costs this node work.
        """

    def maintain(self) -> None:  # noqa: B027
        """Housekeeping that must stay off the event loop. Call it often, and between the commits of a long write."""

    def lock_schema(self, connection: Connection) -> None:  # noqa: B027
        """Makes other nodes' migrations wait until this transaction ends."""

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()

    @abstractmethod
    def _connect(self) -> Connection: ...

    def _turn(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            yield self._own()
        except self._failure as error:
            raise self._failed(error) from error

    @contextmanager
    def _transaction(self, begin: str, turn: AbstractContextManager[object], after: str = "") -> Iterator[Connection]:
        if self.trouble:
            raise BarcastError("storage_failed", self.trouble, 503)
        with turn:
            try:
                (connection := self._own()).execute(begin)
                try:
                    yield connection
                except self._failure:
                    raise
                except BaseException:
                    connection.execute("ROLLBACK" + after)
                    raise
                connection.execute("COMMIT" + after)
            except self._failure as error:
                raise self._failed(error) from error

    def _own(self) -> Connection:
        """This thread's connection."""
        connection: Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = self._local.connection = self._connect()
            self._connections.add(connection)
        return connection

    def _failed(self, error: Exception) -> StoreError:
        log.error("The database failed: %s", error)
        if connection := vars(self._local).pop("connection", None):
            self._connections.discard(connection)
            with suppress(self._failure):
                connection.close()
        return StoreError(error)


def open_database(location: Path | str, *, create: bool = True) -> Database:
    """Opens a SQLite file given as a Path, or a PostgreSQL URL given as text, and may create or upgrade the tables."""
    from barcast.service.store.migrations import migrate

    database: Database
    if isinstance(location, Path):
        from barcast.service.store.sqlite import Sqlite

        database = Sqlite(location)
    elif not location.startswith(("postgresql://", "postgres://")):
        raise BarcastError("invalid_database", "The database must be a URL that starts with postgresql://.")
    else:
        try:
            from barcast.service.store.postgres import Postgres
        except ModuleNotFoundError as error:
            raise BarcastError("missing_extra", "PostgreSQL needs an extra: pip install '.[postgres]'.") from error
        database = Postgres(location)
    if create:
        migrate(database)
    return database
