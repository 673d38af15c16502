"""Threads for whatever would stall the event loop: parsing, warming, folding and backtests."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from barcast.kernels.device import Device
from barcast.model.forecaster import Runner

P = ParamSpec("P")
T = TypeVar("T")
THREADS, HEAVY_THREADS = 8, 2


class Bulk:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._pool = ThreadPoolExecutor(THREADS, "bulk")
        self._heavy = asyncio.Semaphore(HEAVY_THREADS)
        self._local = threading.local()

    @property
    def runner(self) -> Runner:
        """The calling thread's own queue and kernels."""
        if not hasattr(self._local, "runner"):
            self._local.runner = Runner(self.device, gentle=True)
        runner: Runner = self._local.runner
        return runner

    def restart(self, device: Device) -> None:
        self.device, self._local = device, threading.local()

    async def run(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._pool.submit(work, *args, **kwargs))

    async def run_heavy(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """For work that may take seconds. It gets only a few of the threads, so that short work never waits for it."""
        async with self._heavy:
            return await self.run(work, *args, **kwargs)

    def close(self) -> None:
        self._pool.shutdown()
