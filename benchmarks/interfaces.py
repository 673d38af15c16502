"""The same work through each interface, small and large: python -m benchmarks.interfaces [CASE ...]

The WebSocket takes turns with HTTP. The notebook and the commands are set against the forecasts alone, from an array
of bars in a warm process.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import pandas as pd
from websockets.sync.client import connect

from barcast.model.notebook import Model
from benchmarks.serving import many, minutes, run
from benchmarks.wire import Wire
from tests.server import Server
from tests.traffic import as_csv, as_json, offline

HISTORY = 300


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def websocket(server: Server, scale: int) -> None:
    wire = Wire(server.port)
    with connect(f"ws://127.0.0.1:{server.port}/v1/ws", proxy=None, max_size=None) as socket:

        def send(prepared: bytes) -> None:
            socket.send(prepared.partition(b"\r\n\r\n")[2])
            assert '"errors":[]' in socket.recv()[-20:]

        for symbols, count in ((range(1), 2000), (range(1, 1000 * scale + 1), 60)):
            requests = [many(bar, symbols) for bar in minutes(count)[:, None]]
            times = [seconds(partial(send if at % 2 else wire.call, each)) for at, each in enumerate(requests)]
            by_http, by_socket = statistics.median(times[::2]), statistics.median(times[1::2])
            print(f"{len(symbols):,} symbols: WebSocket {by_socket * 1e3:.2f} ms, {by_socket / by_http:.2f} x HTTP")


def offline_work(server: Server, scale: int) -> None:
    model, file = Model.load(), server.folder / "bars.csv"
    bars = minutes(HISTORY + 1000)
    stream = model.stream(pd.DataFrame(as_json(bars[:HISTORY])), timeframe="1m")
    step = statistics.median(seconds(partial(stream.step, bar)) for bar in as_json(bars[HISTORY:]))
    print(f"notebook, one step: {step * 1e3:.2f} ms")

    def command(*arguments: object) -> None:
        subprocess.run([sys.executable, "-m", "barcast.service", *map(str, arguments)], check=True, capture_output=True)

    for count in (2000, 500_000 * scale):
        file.write_bytes(as_csv(bars := minutes(count)))
        frame = pd.read_csv(file, parse_dates=["time"])
        works = {
            "the forecasts alone": partial(offline, bars, timeframe=60),
            "notebook, forecast": partial(model.forecast, frame),
            "barcast forecast": partial(command, "forecast", file, "--output", server.folder / "forecasts.csv"),
            "barcast backtest": partial(command, "backtest", file),
        }
        alone, *_ = times = [min(seconds(work), seconds(work)) for work in works.values()]
        for name, took in zip(works, times, strict=True):
            print(f"{count:,} bars, {name}: {took:.2f} s, {took / alone:.1f} x")


if __name__ == "__main__":
    run(__doc__, websocket, offline_work)
