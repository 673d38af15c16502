"""Every route's peak memory at its limit and with junk, under a memory cap: python -m benchmarks.limits [WORD ...]

A case passes if the peak, with child processes, grows by at most 50 MB, plus 10 times the request and the reply, plus
any allowance that docs/operations.md states. One past a limit must be refused within a second of its last byte. WORDs
choose cases by their route or name. It needs Linux, 8 GB of memory and about a quarter of an hour.
"""

import resource
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson
import polars as pl
import psutil
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from barcast.model.risk.assessment import MOST_POSITIONS
from barcast.service.api.access import Access
from barcast.service.app import ROUTERS
from barcast.service.config import (
    MAX_BODY,
    MAX_EACH,
    MAX_JSON_BARS,
    MAX_MESSAGE,
    MAX_OTHER_BODY,
    MAX_OTHER_VALUES,
    MAX_ROWS,
    MIB,
    Config,
)
from barcast.service.models.risk import REPLAYED
from barcast.service.store.database import open_database
from barcast.service.store.streams import CHUNK, DEFAULTS, Streams
from barcast.service.store.writes import Rewrite, Writes
from benchmarks.serving import many, megabytes, minutes
from benchmarks.streams import panel
from tests.server import Server
from tests.traffic import as_csv, as_json, offline, ok, path

CAP = 6 << 30  # bytes of data, on top of what an idle server has mapped
MILLION, CAPTURED = 1_000_000, 5000
PROCESS_MB = 300  # for a process that analyses, or that reads a JSON or Parquet file
BACKTEST_MB = 700  # for each million bars of its longest stream
SCORECARD_MB = 150  # for each 100,000 forecasts of its longest stream
POOLED_MB = 0.025  # for each stream of a scorecard or a backtest
REWRITE_MB = 250  # for each million stored bars after the first that is posted or deleted
CAPTURE_MB = 0.3  # for each stream, under the bundled model
JSON_FILE_TIMES = 35  # its size, for a JSON file that is not in the API's own layout
RISK_MB = 0.2  # for each position
REPLAY_MB = 1.5  # for each position, with history
STREAM_MB = 0.06  # for each stream on the device, up to --stream-memory-mb
LONG, ISSUED, NEW = (path(symbol, "1m") for symbol in ("LONG", "ISSUED", "NEW"))


@dataclass
class Case:
    name: str
    method: str
    route: str
    body: Callable[[], bytes] = bytes
    allowance: float = 0
    past_limit: bool = False
    refused: bool = False
    is_json_file: bool = False


def repeated(opening: bytes, item: bytes, closing: bytes, size: int) -> Callable[[], bytes]:
    return lambda: opening + item * ((size - len(opening + closing)) // len(item)) + closing


def full_csv() -> bytes:
    text = as_csv(minutes(9 * MILLION))
    return text[: text.rindex(b"\n", 0, MAX_BODY) + 1]


def full_ticks() -> bytes:
    """Two quotes a second."""
    bids = minutes(10 * MILLION)["close"]
    ticks = pl.DataFrame({"time": 1_700_000_000_000 + 500 * np.arange(len(bids)), "bid": bids, "ask": bids + 0.01})
    return ticks.write_csv(float_precision=5).encode()


def ticks(count: int, symbols: int = 1) -> list[dict[str, object]]:
    return [{"time": 1_700_000_000 + at, "price": 1, "symbol": f"T{at % symbols}"} for at in range(count)]


def named(count: int, first: int = 0) -> Callable[[], bytes]:
    return lambda: many(minutes(1), range(first, first + count)).partition(b"\r\n\r\n")[2]


def junk() -> Iterator[Case]:
    noise = np.random.default_rng(0).bytes
    for route in (f"{NEW}/bars", "/v1/bars", f"{NEW}/ticks"):
        for name, body in {
            "a list of zeros": repeated(b"[", b"0,", b"0]", 2 * MAX_JSON_BARS),
            "a list of empty bars": repeated(b"[", b"{},", b"{}]", 3 * MAX_JSON_BARS),
            "a list of zeros, 64 MiB": repeated(b"[", b"0,", b"0]", MAX_BODY // 8),
            "a bar with a huge field": repeated(b'{"time":1,"x":[', b"[],", b"0]}", MAX_BODY // 8),
            "rows of commas": repeated(b"time,open,high,low,close\n", b",,,,\n", b"", MAX_BODY // 16),
            "noise": lambda: noise(MAX_BODY),
        }.items():
            yield Case(f"junk: {name}", "POST", route, body, refused=True, is_json_file="list" in name or "bar" in name)
    for route in ("/v1/snapshots/upload", "/v1/snapshots/active/export"):
        yield Case("junk: noise", "POST", route, lambda: noise(MAX_BODY), refused=True)
    posts = [("POST", f"/v1/{route}") for route in ("backtests", "training/jobs", "snapshots", "risk")]
    zeros = repeated(b'{"streams":[', b"0,", b"0]}", MAX_OTHER_BODY)
    keys = orjson.dumps(dict.fromkeys(map("{:x}".format, range(MAX_OTHER_VALUES)), 0))
    for method, route in (*posts, ("PATCH", LONG)):
        yield Case("junk: a list of zeros", method, route, zeros, refused=True)
        yield Case("junk: unknown keys", method, route, lambda: keys, refused=True)
    empty = repeated(b"[", b"{},", b"{}]", MAX_MESSAGE)
    yield Case("junk: a list of empty bars", "WS", "/v1/ws", empty, refused=True, is_json_file=True)
    yield Case("junk: empty ticks", "WS", "/v1/ws", repeated(b'{"ticks":[', b"{},", b"{}]}", MAX_MESSAGE), refused=True)
    yield Case("junk: names", "WS", "/v1/ws", repeated(b'{"subscribe":[', b'"x",', b'""]}', MAX_MESSAGE), refused=True)


def book(server: Server) -> Iterator[Case]:
    """Ticks, derived streams and risk."""
    route = f"{NEW}/ticks"
    yield Case("the most ticks", "POST", route, full_ticks)
    yield Case("a million ticks", "POST", route, lambda: orjson.dumps(ticks(MILLION)), is_json_file=True)
    message = orjson.dumps({"ticks": ticks(MAX_MESSAGE // 46)})
    yield Case("a full message of ticks", "WS", "/v1/ws?timeframe=1m", lambda: message)
    yield Case(
        "deriving from a million bars", "PATCH", f"{LONG}?derive=2m,3m,5m,15m,30m,1h,4h,1d", bytes, 2 * REWRITE_MB
    )
    yield Case("the longest horizon", "GET", f"{LONG}/touch?price=100&bars=256")
    ok(server.http.patch(f"{LONG}?derive=none"))

    symbols, size = [f"R{number}" for number in range(MOST_POSITIONS)], MOST_POSITIONS * RISK_MB
    filled = MOST_POSITIONS * STREAM_MB
    yield Case("a book to risk", "POST", "/v1/bars?timeframe=1m", lambda: panel(minutes(REPLAYED), symbols), filled)
    positions = {f"{symbol}/1m": 1000 for symbol in symbols}
    for name, query, more, allowance in (
        ("the most positions", "", {"horizon": 256}, size),
        ("the most positions", "?format=html", {}, size),
        ("the most positions, with history", "", {"history": True}, size + PROCESS_MB + MOST_POSITIONS * REPLAY_MB),
    ):
        body = orjson.dumps({"positions": positions} | more)
        yield Case(name, "POST", f"/v1/risk{query}", lambda body=body: body, allowance)
    surplus = orjson.dumps({"positions": positions | {"LONG/1m": 1}})
    yield Case("a position too many", "POST", "/v1/risk", lambda: surplus, past_limit=True)
    for each in ok(server.http.get("/v1/streams"))["streams"]:
        if (url := path(each["symbol"], each["timeframe"])) not in (LONG, ISSUED, path("SHORT", "1m")):
            server.http.delete(url).raise_for_status()


def cases(server: Server) -> Iterator[Case]:
    yield from junk()
    yield from book(server)
    fresh, listed = f"{NEW}/bars?replace=true", lambda count: lambda: orjson.dumps(as_json(minutes(count)))
    yield Case("a full list", "POST", fresh, listed(MAX_JSON_BARS))
    yield Case("one bar too many", "POST", fresh, listed(MAX_JSON_BARS + 1), past_limit=True)
    yield Case("a full file", "POST", fresh, full_csv)
    yield Case("a million bars", "POST", f"{path('DRY', '1m')}/bars?dry_run=true", lambda: as_csv(minutes(MILLION)))
    yield Case(
        "the first bar of millions", "DELETE", f"{NEW}/bars?to={minutes(9 * MILLION)['time'][0]}", bytes, 9 * REWRITE_MB
    )
    yield Case("millions of bars", "DELETE", NEW)
    yield Case("the most forecasts", "POST", f"{fresh}&each=true", lambda: as_csv(minutes(MAX_EACH)))
    yield Case("a forecast too many", "POST", f"{fresh}&each=true", lambda: as_csv(minutes(MAX_EACH + 1)), 0, True)
    yield Case(
        "first and last bar", "POST", f"{LONG}/bars?each=true", lambda: as_csv(minutes(MILLION)[[0, -1]]), REWRITE_MB
    )
    yield Case("a message too large", "WS", "/v1/ws", lambda: bytes(MAX_MESSAGE + 1), past_limit=True)
    yield Case("the most rows", "GET", f"{LONG}/bars?limit={MAX_ROWS}", allowance=PROCESS_MB)
    for option in ("format=json", "format=csv", "matching=true"):
        yield Case("the most rows", "GET", f"{ISSUED}/forecasts?limit={MAX_ROWS}&{option}", allowance=PROCESS_MB)
    yield Case("a row too many", "GET", f"{LONG}/bars?limit={MAX_ROWS + 1}", past_limit=True)
    yield Case("100,000 forecasts", "GET", f"{ISSUED}/scorecard", allowance=PROCESS_MB + SCORECARD_MB)
    for format in ("json", "html"):
        body = b'{"streams":["LONG/1m"],"cost_bps":0}'
        yield Case(
            "a million bars", "POST", f"/v1/backtests?format={format}", lambda body=body: body, PROCESS_MB + BACKTEST_MB
        )
    yield Case("a million bars", "PATCH", f"{LONG}?cost_bps=3")
    yield Case("a million bars", "GET", LONG)

    size, captured = PROCESS_MB + CAPTURED * CAPTURE_MB, server.folder / "captured"
    yield Case(f"{CAPTURED:,} new streams", "POST", "/v1/bars", named(CAPTURED), CAPTURED * STREAM_MB)
    yield Case(f"{CAPTURED:,} streams", "POST", "/v1/snapshots", allowance=size)
    snapshot = "/v1/snapshots/" + ok(server.http.get("/v1/snapshots"))["snapshots"][0]["id"]
    captured.write_bytes(server.http.get(f"{snapshot}/download").content)
    yield Case("that capture", "GET", f"{snapshot}/download")
    yield Case("that capture", "GET", f"{snapshot}/streams", allowance=size)
    yield Case("that capture", "POST", "/v1/snapshots/upload", captured.read_bytes)
    yield Case("that capture", "POST", f"{snapshot}/activate", allowance=size)
    yield Case(f"{CAPTURED:,} streams", "POST", "/v1/model/rollback", allowance=CAPTURED * STREAM_MB)
    yield Case("that capture", "DELETE", snapshot)

    device, listing = Config.stream_memory_mb * 1.05, Config.max_streams * 0.004
    yield Case("the most streams", "POST", "/v1/bars", named(Config.max_streams - 4), device)
    yield Case("200,000 streams too many", "POST", "/v1/bars", named(200_000, MILLION), past_limit=True)
    message = orjson.dumps({"ticks": ticks(200_000, 200_000)})
    yield Case("200,000 streams too many", "WS", "/v1/ws?timeframe=1m", lambda: message, past_limit=True)
    yield Case("300,000 streams too many", "POST", "/v1/bars", named(300_000, MILLION), past_limit=True)
    yield Case("the most streams", "POST", "/v1/snapshots", allowance=PROCESS_MB + Config.max_streams * CAPTURE_MB)
    for route in ("streams", "streams?format=csv", "streams?sort=edge&limit=50", "model", "snapshots", "training/jobs"):
        yield Case("the most streams", "GET", f"/v1/{route}", allowance=listing * route.startswith("streams"))
    yield Case("the most streams", "GET", "/metrics")
    yield Case("the most streams, and no signal", "POST", "/v1/risk", allowance=listing, refused=True)
    yield Case("the most streams", "POST", "/v1/training/jobs")
    pooled = PROCESS_MB + Config.max_streams * POOLED_MB
    yield Case("pooled, the most streams", "GET", "/v1/scorecard", allowance=pooled + SCORECARD_MB)
    yield Case("pooled, the most streams", "POST", "/v1/backtests", allowance=pooled + BACKTEST_MB)


def send(server: Server, case: Case, body: bytes) -> tuple[int, int, float]:
    """The status, the reply's size, and the seconds from the request's last byte to the reply's.

    A reply that lists refusals counts as 422.
    """
    sent = time.perf_counter()

    def pieces() -> Iterator[bytes]:
        nonlocal sent
        for at in range(0, len(body), MIB):
            sent = time.perf_counter()
            yield body[at : at + MIB]

    if case.method != "WS":
        size = {"Content-Length": str(len(body))}
        response = server.http.request(case.method, case.route, content=pieces(), headers=size, timeout=900)
        status, reply = response.status_code, response.content
    else:
        with connect(f"ws://127.0.0.1:{server.port}{case.route}", proxy=None, max_size=None) as websocket:
            try:
                websocket.send(body)
                status, reply = 200, websocket.recv().encode()
            except ConnectionClosed:
                status, reply = 413, b""
    seconds, lists_refusals = time.perf_counter() - sent, b'"errors":[{' in reply or b'"error":' in reply
    return 422 if status == 200 and lists_refusals else status, len(reply), seconds


def measure(server: Server, case: Case) -> bool:
    body, process, children = case.body(), psutil.Process(server.process.pid), 0
    (proc := Path(f"/proc/{process.pid}")).joinpath("clear_refs").write_text("5")  # resets the peak
    before = megabytes(server)
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(send, server, case, body)
        while not sent.done():
            with suppress(psutil.Error):
                children = max(children, sum(child.memory_info().rss for child in process.children()) / 1e6)
            time.sleep(0.05)
    status, reply, seconds = sent.result()
    growth = int((proc / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6 - before
    growth += children
    allowed, must_refuse = 50 + 10 * (len(body) + reply) / 1e6 + case.allowance, case.refused or case.past_limit
    allowed += case.is_json_file * (PROCESS_MB + JSON_FILE_TIMES * len(body) / 1e6)
    passed = growth <= allowed and status // 100 == (4 if must_refuse else 2) and not (case.past_limit and seconds > 1)
    figures = (
        f"{len(body) / 1e6:.1f} | {reply / 1e6:.1f} | {growth:.0f} | {allowed:.0f} | {children:.0f} | {seconds:.2f}"
    )
    print(
        f"| {case.method} {case.route} | {case.name} | {status} | {figures} | {'' if passed else 'MISS'} |", flush=True
    )
    return passed


def slowest_refusal(server: Server) -> float:
    """Seconds for any route to refuse a body that is a byte past its limit."""
    slowest = 0.0
    for route in (route for router in ROUTERS for route in router.routes):
        if (access := Access.of(route.endpoint)).caller != "probe":
            url = route.path_format.format(symbol="X", timeframe="1h", id="active", name="main.js")
            for method in getattr(route, "methods", ()):
                head = f"{method} {url} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {access.body + 1}\r\n\r\n"
                with socket.create_connection(("127.0.0.1", server.port)) as connection:
                    began = time.perf_counter()
                    connection.sendall(head.encode())
                    assert connection.recv(12) == b"HTTP/1.1 413", head
                    slowest = max(slowest, time.perf_counter() - began)
    return slowest


def store_issued(server: Server) -> None:
    """Gives a stream as many issued forecasts as can be read at once. Posting them one by one would take minutes."""
    bars = minutes(MAX_ROWS)
    ok(server.http.post(f"{ISSUED}/bars", content=as_csv(bars)))
    server.stop()
    forecasts = offline(bars, timeframe=60, cost_bps=0)
    forecasts["issued_at"] = bars["time"] + 60
    with closing(open_database(server.data_dir / "barcast.sqlite")) as database:
        streams, writes = Streams(database), Writes(database, max_streams=9)
        for part in np.array_split(forecasts, len(bars) // (CHUNK // 4)):
            stored = streams.read(("ISSUED", 60), since=bars["time"][-1].item())
            writes.rewrite([Rewrite(stored, stored.bars, stored.earlier, stored.checkpoints, False, DEFAULTS, part)])
    server.start()


def restart(server: Server) -> float:
    """A server that holds no freed memory, which would hide growth, and has run its kernels. Gives its size."""
    server.stop()
    ok(server.start().http.post(f"{ISSUED}/bars", content=as_csv(minutes(MAX_ROWS)[-2000:])))
    ok(server.http.post(f"{path('SHORT', '1m')}/bars", content=as_csv(minutes(2000))))
    ok(server.http.post("/v1/backtests", json={"streams": ["SHORT/1m"]}))
    process = psutil.Process(server.process.pid)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + CAP,) * 2)
    return megabytes(server)


def main(server: Server, words: list[str]) -> int:
    ok(server.http.post(f"{LONG}/bars", content=as_csv(minutes(MILLION))))
    store_issued(server)
    idle, misses = restart(server), 0
    print("| Route | Case | Status | Request MB | Reply MB | Growth MB | Allowed MB | In children | Seconds | |")
    print("|---" * 10 + "|")
    for case in cases(server):
        if not words or any(word in f"{case.method} {case.route} {case.name}" for word in words):
            if megabytes(server) > idle + 40 or psutil.Process(server.process.pid).children():
                idle = restart(server)
            misses += not measure(server, case)
    print(
        f"A body past its route's limit is refused in at most {slowest_refusal(server) * 1e3:.0f} ms. Misses: {misses}"
    )
    return misses


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="barcast-bench-", dir=".") as folder,
        Server(folder, "--no-jobs", forked=True) as running,
    ):
        sys.exit(main(running, sys.argv[1:]))
