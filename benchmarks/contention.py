"""Live bars while analysis runs without pause, some of it abandoned: python -m benchmarks.contention [KIND ...]"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.sharedctypes import SynchronizedArray
from multiprocessing.synchronize import Event

import httpx

from barcast.service.config import MAX_ROWS
from benchmarks.limits import ISSUED, store_issued
from benchmarks.serving import many, minutes, spread
from benchmarks.wire import Wire, one_by_one
from tests.server import Server
from tests.traffic import ok

STREAMS, BARS, BATCHES = 2500, 6000, 20
BACKTEST = {"streams": ["ISSUED/1m"]}


def abandon(http: httpx.Client) -> None:
    with suppress(httpx.ReadTimeout):
        http.post("/v1/backtests", json=BACKTEST, timeout=0.2)


def capture(http: httpx.Client) -> None:
    http.delete("/v1/snapshots/" + ok(http.post("/v1/snapshots"))["id"]).raise_for_status()


KINDS = {
    "backtests": lambda http: http.post("/v1/backtests", json=BACKTEST).raise_for_status(),
    "abandoned": abandon,
    "scorecards": lambda http: http.get(f"{ISSUED}/scorecard").raise_for_status(),
    "pooled": lambda http: http.get("/v1/scorecard").raise_for_status(),
    "captures": capture,
    "bars": lambda http: http.get(f"{ISSUED}/bars?limit={MAX_ROWS}").raise_for_status(),
    "forecasts": lambda http: http.get(f"{ISSUED}/forecasts?limit={MAX_ROWS}").raise_for_status(),
}


def analyse(url: str, kinds: list[str], started: Event, done: SynchronizedArray) -> None:
    """In a process of its own, so that the timing process waits for no other thread."""

    def repeat(kind: str) -> None:
        try:
            with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
                while True:
                    KINDS[kind](http)
                    with done.get_lock():
                        done[kinds.index(kind)] += 1
        finally:
            traceback.print_exc()
            os._exit(1)

    for kind in kinds:
        threading.Thread(target=repeat, args=(kind,)).start()
    started.set()
    time.sleep(3600)


def main(server: Server, kinds: list[str]) -> None:
    store_issued(server)
    wire, live = Wire(server.port), iter(one_by_one("PROBE", minutes(100 + 2 * BARS, 1)))
    batches = iter([many(bar, range(STREAMS)) for bar in minutes(2 + 2 * BATCHES)[:, None]])
    wire.time([next(batches), next(batches), *(next(live) for _ in range(100))])

    def measure(name: str) -> float:
        singles, whole = [], []
        for _ in range(BATCHES):
            for _ in range(BARS // BATCHES):
                singles += wire.time([next(live)])
                time.sleep(0.003)
            whole += wire.time([next(batches)])
        median = statistics.median(whole)
        print(
            f"{name}: {STREAMS:,} streams {median * 1e3:.0f} ms, most {max(whole) * 1e3:.0f} ms; {spread(singles)}",
            flush=True,
        )
        return median

    idle, context = measure("idle"), multiprocessing.get_context("spawn")
    started, done = context.Event(), context.Array("i", len(kinds))
    (load := context.Process(target=analyse, args=(server.url, kinds, started, done))).start()
    started.wait()
    time.sleep(5)
    print(f"{STREAMS:,} streams take {measure(', '.join(kinds)) / idle:.1f} times as long")
    print("Meanwhile it finished:", dict(zip(kinds, done[:], strict=True)))
    assert load.is_alive()
    load.kill()


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="barcast-bench-", dir=".") as folder,
        Server(folder, "--no-jobs") as running,
    ):
        main(running, sys.argv[1:] or list(KINDS))
