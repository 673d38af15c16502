"""Threads for whatever would stall the event loop. Reads and files have their own, which posts never wait for."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from barcast.kernels.device import Device
from barcast.model.forecast.forecaster import Runner

THREADS, HEAVY_THREADS = 8, 2


class Workers:
    def __init__(self, device: Device, *, gentle: bool = True) -> None:
        self.device, self._gentle = device, gentle
        self._pool = ThreadPoolExecutor(THREADS, "worker")
        self._heavy = asyncio.Semaphore(HEAVY_THREADS)
        # One thread each: every further one that runs Python would take another share of the time from live bars.
        self._files, self._reads = ThreadPoolExecutor(1, "files"), ThreadPoolExecutor(1, "reads")
        self._local = threading.local()
        self._spare: list[Runner] = []

    @property
    def runner(self) -> Runner:
        """A queue and kernels that are the calling work's own until it ends.

        A runner holds tens of megabytes once used, so the one put back last is lent first, and few are ever made.
        """
        runner: Runner | None = getattr(self._local, "runner", None)
        with suppress(IndexError):
            runner = runner or self._spare.pop()
        if runner is None or runner.device is not self.device:  # the device is opened anew after a fault
            runner = Runner(self.device, gentle=self._gentle)
        self._local.runner = runner
        return runner

    async def run[**P, T](self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._pool.submit(self._lending, partial(work, *args, **kwargs)))

    async def run_heavy[**P, T](self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """For a post that may take seconds. It gets only a few of the threads, so that short work never waits."""
        async with self._heavy:
            return await self.run(work, *args, **kwargs)

    async def run_read[**P, T](self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """For a reply that is worked out from stored rows in about a second or less."""
        return await asyncio.wrap_future(self._reads.submit(self._lending, partial(work, *args, **kwargs)))

    async def run_file[**P, T](self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """For checking or storing a snapshot's file, which may have gigabytes."""
        return await asyncio.wrap_future(self._files.submit(self._lending, partial(work, *args, **kwargs)))

    def map[A, T](self, work: Callable[[A], T], items: Sequence[A]) -> list[T]:
        """From a thread. Two items are worked on at once, so that one's Python runs while the other's kernels do."""
        with ThreadPoolExecutor(2, "pair") as pair:
            return list(pair.map(self._lending, [partial(work, item) for item in items]))

    def close(self) -> None:
        for pool in (self._pool, self._files, self._reads):
            pool.shutdown()

    def _lending[T](self, work: Callable[[], T]) -> T:
        try:
            return work()
        finally:
            if runner := vars(self._local).pop("runner", None):
                self._spare.append(runner)
