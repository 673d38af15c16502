"""One running server: its store, engine, models and jobs, and the chores that keep them in order."""

import asyncio
import ctypes
import gc
import logging
import platform
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import filelock

from barcast.model.devices import choose_device
from barcast.model.errors import BarcastError
from barcast.service.config import Config
from barcast.service.ingest.folding import Folding
from barcast.service.ingest.history import History
from barcast.service.jobs.scheduler import Jobs
from barcast.service.models.analysis import Analysis
from barcast.service.models.capture import Captures
from barcast.service.models.registry import Models
from barcast.service.serving.engine import Engine
from barcast.service.serving.faults import Faults
from barcast.service.serving.hub import Hub
from barcast.service.serving.loader import Loader
from barcast.service.serving.recent_frames import RecentFrames
from barcast.service.store.database import Database, StoreError, open_database
from barcast.service.store.streams import Streams
from barcast.service.store.writes import Writes
from barcast.service.workers import Workers

POLL = 0.5  # seconds between looks at what other nodes and workers have done, if no notification comes
SWEEP_EVERY = 600  # seconds
SWITCH_INTERVAL = 0.0002  # a live bar gives up the GIL a dozen times, and waits this long for a busy thread each time
log = logging.getLogger(__name__)


@contextmanager
def exclusive_database(config: Config) -> Iterator[Database]:
    """Opens the store. A data folder has one server: a second is refused."""
    if config.database:
        with closing(open_database(config.location)) as database:
            yield database
        return
    config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(config.data_dir / "lock").acquire(blocking=False)
    except filelock.Timeout:
        message = f"Another barcast is using {config.data_dir}: stop it, or give this one its own --data-dir."
        raise BarcastError("data_dir_in_use", message, 409) from None
    with lock, closing(open_database(config.location)) as database:
        yield database


def _return_free_memory() -> None:
    """glibc keeps what each worker thread has freed, which after some uploads is hundreds of megabytes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Node:
    """Wires the parts together. Each is given only those that it uses."""

    def __init__(self, config: Config, database: Database) -> None:
        self.config, self.database, self.models = config, database, Models(config, database)
        self.streams = Streams(database)
        self.writes = Writes(database, max_streams=config.max_streams, retain_bars=config.retain_bars)
        snapshot, self.workers = self.models.initial(), Workers(choose_device(config.device, "live"))
        self.history, self.hub = History(self.streams, self.writes, self.workers), Hub(self.streams, config.max_streams)
        self.loader = Loader(config, self.history, snapshot, self.models.serving)
        self.faults = Faults(config.device, self.workers, self.loader)
        self.folding = Folding(config, self.history)
        self.engine = Engine(self.history, self.loader, self.faults, self.hub, self.folding.due)
        self.frames = RecentFrames(self.engine, self.loader)
        self.analysis = Analysis(config, self.history, self.models.library)
        self.jobs = Jobs(config, self.streams, self.workers, self.models, self.analysis, self.loader.drifting)
        self.store_works = True

    def trouble(self) -> str | None:
        """Why it is not ready, if it is not."""
        if not self.faults.device_works:
            return "The OpenCL device failed, and is being restarted."
        if not self.store_works:
            return "The database cannot be reached."
        return None if self.loader.started else "The streams are being warmed."

    async def _start(self) -> None:
        if not self.loader.started:
            await self.loader.start()
            gc.freeze()  # or each full collection walks every imported module, while bars wait

    async def _maintain(self) -> None:
        await self.workers.run(self.database.maintain)

    async def _sweep(self) -> None:
        await asyncio.sleep(SWEEP_EVERY)
        await self.workers.run(self.writes.sweep)
        await self.folding.sweep()

    async def _trim(self) -> None:
        await self.workers.run(_return_free_memory)

    async def _follow(self, listener: ThreadPoolExecutor) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.hub.has_subscribers.wait(), POLL)
        try:
            await asyncio.wrap_future(listener.submit(self.database.wait, POLL if self.hub.subscribers else 0))
        except StoreError:
            self.store_works = False
            raise
        self.store_works = True
        await self.hub.follow()

    async def _repeat(self, chore: Callable[[], Awaitable[None]], pause: float) -> None:
        while True:
            try:
                await chore()
            except Exception as error:
                log.warning("A chore failed, and will be tried again: %s", self.faults.explain(error))
                await asyncio.sleep(POLL)
            await asyncio.sleep(pause)


@asynccontextmanager
async def running(config: Config) -> AsyncIterator[Node]:
    """Loads the active snapshot onto the device. On the way out it finishes whatever was accepted."""
    sys.setswitchinterval(SWITCH_INTERVAL)
    with exclusive_database(config) as database, ThreadPoolExecutor(1, "listener") as listener:
        node = Node(config, database)
        await node.models.start(node.loader, node.workers, Captures(node.history, node.models.library))
        chores = [
            (node._start, POLL),
            (node._maintain, 0.05),
            (node.folding.fold_some, 0.05),
            (node._sweep, 0),
            (node._trim, 5),
            (node.models.follow, POLL),
            (node.jobs.watch_trials, 2 * POLL),
        ]
        if database.shared:
            chores.append((lambda: node._follow(listener), 0.01))
        tasks = [asyncio.create_task(node._repeat(*chore)) for chore in [*chores, (node.jobs.run, POLL)]]
        try:
            yield node
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await node.engine.close()
            node.faults.close()
            node.analysis.close()
            node.folding.close()
            node.workers.close()
