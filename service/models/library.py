"""Snapshots on their way into and out of the store."""

import asyncio
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from barcast.model.errors import BarcastError
from barcast.model.snapshots.snapshot import Snapshot, load, save
from barcast.service.config import MIB
from barcast.service.store.database import Database
from barcast.service.store.snapshots import Record, Snapshots, Source, publish


class Library:
    """Every method blocks. Files pass through `scratch`, by default the system's temporary folder."""

    def __init__(self, database: Database, scratch: Path | None = None) -> None:
        self.database, self.store, self.scratch = database, Snapshots(database), scratch

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """A path in a private folder that goes when the block ends."""
        try:
            if self.scratch:
                self.scratch.mkdir(exist_ok=True)  # it is empty when idle, so a cleaner may have taken it
            with tempfile.TemporaryDirectory(prefix="barcast-", dir=self.scratch) as folder:
                yield Path(folder, "snapshot")
        except OSError as error:
            place = self.scratch or tempfile.gettempdir()
            message = f"A temporary file in {place} failed ({error.strerror or error}). Mend that, and try again."
            raise BarcastError("storage_failed", message, 503) from error

    @asynccontextmanager
    async def received(self, pieces: AsyncIterable[bytes]) -> AsyncIterator[Path]:
        """An upload, as a scratch file. It does not block."""
        pending = bytearray()
        async with in_threads(self.scratch_file()) as path:
            with path.open("wb") as file:
                async for piece in pieces:
                    pending += piece
                    if len(pending) >= MIB:
                        await asyncio.to_thread(file.write, pending)
                        pending.clear()
                await asyncio.to_thread(file.write, pending)
            yield path

    def add(self, path: Path, snapshot: Snapshot, source: Source) -> Record:
        """Stores the file that `snapshot` was read from or saved to."""
        with self.staged(path, snapshot, source) as record, self.database.write() as connection:
            publish(connection, record)
        return self.store.get(snapshot.id)

    @contextmanager
    def staged(self, path: Path, snapshot: Snapshot, source: Source) -> Iterator[Record]:
        """Copies the file in. It stays only if the block publishes it."""
        with ExitStack() as stack:
            file = model_file = stack.enter_context(self.store.staged(path))
            if snapshot.stream_count:  # a start or a swap then reads a megabyte, however large the capture
                model_path = stack.enter_context(self.scratch_file())
                save(replace(snapshot, streams=()), model_path, durable=False)
                model_file = stack.enter_context(self.store.staged(model_path))
            yield Record(snapshot.id, source, snapshot.details(), file, model_file.id)

    def model_file(self, id: str) -> bytes:
        """A stored snapshot's file, without any streams."""
        return b"".join(self.store.parts(self.store.get(id).model_file))

    def add_model_file(self, file: bytes) -> str:
        """Checks and stores such a file, and gives its id."""
        with self.scratch_file() as path:
            path.write_bytes(file)
            (snapshot := load(path)).require_servable()
            with suppress(BarcastError):
                return self.store.get(snapshot.id).id
            return self.add(path, snapshot, "uploaded").id

    def load(self, id: str, *, streams: bool = False) -> Snapshot:
        record = self.store.get(id)
        with self.scratch_file() as path:
            with path.open("wb") as file:
                file.writelines(self.store.parts(record.file.id if streams else record.model_file))
            snapshot = load(path)
        return replace(snapshot, stored_as=(record.id, record.details["streams"]))


@asynccontextmanager
async def in_threads[T](manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enters and leaves a blocking context off the event loop."""
    value = await asyncio.to_thread(manager.__enter__)
    try:
        yield value
    except BaseException as error:
        await asyncio.to_thread(manager.__exit__, type(error), error, error.__traceback__)
        raise
    await asyncio.to_thread(manager.__exit__, None, None, None)
