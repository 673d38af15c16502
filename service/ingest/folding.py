"""The chore that folds full logs into their streams' chunks, and then deletes the rows that it has freed."""

import math
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from barcast.model.devices import choose_device
from barcast.model.errors import BarcastError
from barcast.service.config import Config
from barcast.service.ingest.history import History
from barcast.service.jobs.analysts import Analysts
from barcast.service.store import log
from barcast.service.store.database import open_database
from barcast.service.store.streams import Name, Streams
from barcast.service.store.writes import Writes
from barcast.service.workers import Workers

AT_ONCE = 4 * log.NEIGHBOURS  # streams
COMPACT_AFTER = 50_000  # folded changes in the log
BUSY_RATE, RATE_SECONDS = 8000, 5  # changes a second, and the time over which that is averaged


class Folding:
    """It works in a thread or, on a busy node, in a process: there a thread's turns at the GIL would slow live bars."""

    def __init__(self, config: Config, history: History) -> None:
        self.due: dict[Name, None] = {}  # the streams whose logs are full, in the order in which they filled
        self._history, self._database = history, history.streams.database
        # It takes turns with live bars at writing, so it must neither run at a low priority nor lack a core.
        self._process = Analysts(partial(_open_history, config), is_busy=lambda: False, processes=1, niceness=0)
        self._folded_rows = self._live_rows = 0
        self._rate, self._counted, self._counted_at = 0.0, 0, time.monotonic()

    async def fold_some(self) -> None:
        self._measure_rate()
        if names := list(islice(self.due, AT_ONCE)):
            for name in names:
                del self.due[name]
            self._folded_rows += await self._run(History.fold, names)
        if self._folded_rows > max(COMPACT_AFTER, self._live_rows):  # so that a pass frees about half of what it reads
            await self._compact()

    async def sweep(self) -> None:
        """Frees all that it can, and makes due the few streams that keep more from being freed."""
        await self._compact()
        self.due |= dict.fromkeys(await self._history.workers.run(log.stragglers, self._database))

    def close(self) -> None:
        self._process.close()

    def _measure_rate(self) -> None:
        count, now = self._history.writes.appended, time.monotonic()
        self._rate *= math.exp((self._counted_at - now) / RATE_SECONDS)
        self._rate += (count - self._counted) / RATE_SECONDS
        self._counted, self._counted_at = count, now

    async def _compact(self) -> None:
        self._folded_rows = 0
        self._live_rows = await self._run(_compact)

    async def _run(self, work: Callable[..., int], *args: Any) -> int:
        if self._rate < BUSY_RATE:
            return await self._history.workers.run(work, self._history, *args)
        try:
            return int(await self._process.run(_as_text, work, *args))
        except (BarcastError, RuntimeError) as error:
            self._process.close()  # the next opens the device and the database afresh
            raise BarcastError("fold_failed", f"The process that folds the log failed: {error}", 503) from error


def _open_history(config: Config) -> History:
    database = open_database(config.location, create=False)
    writes = Writes(database, max_streams=config.max_streams, retain_bars=config.retain_bars)
    return History(Streams(database), writes, Workers(choose_device(config.device, "live")))


def _compact(history: History) -> int:
    return log.compact(history.streams.database)


def _as_text(history: History, work: Callable[..., int], *args: Any) -> bytes:
    return b"%d" % work(history, *args)
