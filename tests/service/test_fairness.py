"""No caller can take all of a server: analysis, stalled clients and too many connections."""

import asyncio
import json
import os
import socket
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import Response

from barcast.model.bars.simulate import simulate
from barcast.model.errors import BarcastError
from barcast.service.api import connections
from barcast.service.api.common import while_wanted
from barcast.service.jobs.analysts import Analysts
from barcast.service.models.analysis import FEW_ROWS, FEW_STREAMS
from barcast.service.store.streams import not_found
from tests.server import wait_for
from tests.traffic import as_json, ok, path, post

HEAD = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
LOOK_EVERY = 0.1


def misbehave(context, how, file=None):
    if how == "hangs":
        file.write_text(str(os.getpid()))
        time.sleep(600)
    if how == "dies":
        os._exit(9)
    if how == "refuses":
        raise not_found(("X", 60))
    print("a driver's chatter")
    return b"%d" % (os.getpid() // (how != "fails"))


def test_an_analyst_is_used_again_until_it_is_abandoned_or_dies(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))

    async def main():
        analysts, file = Analysts(os.getpid, bool), tmp_path / "pid"
        first = int(await analysts.run(misbehave, "not"))
        with pytest.raises(BarcastError, match="no stream X/1m"):
            await analysts.run(misbehave, "refuses")

        async def hang_up():
            await asyncio.to_thread(wait_for, lambda: file.exists() and file.read_text())
            return {"type": "http.disconnect"}

        with pytest.raises(BarcastError, match="closed the connection"):
            await while_wanted(Request({"type": "http"}, hang_up), analysts.run(misbehave, "hangs", file))
        assert int(file.read_text()) == first
        await asyncio.to_thread(wait_for, lambda: not psutil.pid_exists(first))
        dying, failing = await asyncio.gather(
            analysts.run(misbehave, "dies"), analysts.run(misbehave, "fails"), return_exceptions=True
        )
        assert (dying.code, "ZeroDivisionError" in str(failing)) == ("analysis_failed", True)
        analysts.close()

    asyncio.run(main())


def cores_after_a_while(context):
    time.sleep(0.7)
    return b"%d" % len(os.sched_getaffinity(0))


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="It needs Linux and two cores")
def test_an_analyst_leaves_a_core_only_while_bars_flow(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))

    async def main():
        analysts = Analysts(os.getpid, lambda: busy)
        for busy in (True, False):
            assert int(await analysts.run(cores_after_a_while)) == len(os.sched_getaffinity(0)) - busy
        analysts.close()

    asyncio.run(main())


def test_large_work_gives_what_small_work_does_and_its_process_dies_with_the_server(serve):
    server, bars = serve("--no-jobs"), simulate(700)
    post(server, "A", bars)
    asked, children = {"streams": ["A/1h"], "cost_bps": 0}, psutil.Process(server.process.pid).children
    small = ok(server.http.post("/v1/backtests", json=asked))
    assert small["forecasts"] and not children()
    assert ok(server.http.post("/v1/backtests", json=asked | {"streams": ["A/1h"] * (FEW_STREAMS + 1)})) == small
    ok(server.http.post("/v1/bars", json=[as_json(bars, symbol=f"S{n}", timeframe="1h")[0] for n in range(20)]))
    assert (
        len(ok(server.http.get("/v1/scorecard"))["streams"]) == ok(server.http.post("/v1/snapshots"))["streams"] == 21
    )
    (analyst,) = children()
    long = simulate(FEW_ROWS + 1)
    post(server, "LONG", long)
    assert ok(server.http.get(f"{path('LONG')}/bars?limit={len(long)}"))["bars"] == as_json(long, closed=True)
    assert len(children()) == 2
    server.kill()
    wait_for(lambda: not analyst.is_running() or analyst.status() == psutil.STATUS_ZOMBIE)


@pytest.fixture
def connect(monkeypatch):
    """Connects to a server that takes a while to reply, with as many megabytes as the body has bytes, up to 30."""
    monkeypatch.setattr(connections, "LOOK_EVERY", LOOK_EVERY)

    async def app(scope, receive, send):
        size = 0
        while (message := await receive())["type"] == "http.request":
            size += len(message["body"])
            if not message["more_body"]:
                await asyncio.sleep(3 * LOOK_EVERY)
                await Response(bytes(size << 20 if size <= 30 else 0))(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, http=connections.Connection, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        wait_for(lambda: server.started)
        yield lambda: stack.enter_context(socket.create_connection(listener.getsockname(), 10))
        stack.close()
        server.should_exit = True
        thread.join()


def test_a_request_that_stops_arriving_is_ended(connect):
    clients = [connect() for _ in range(3)]
    for client, sent in zip(clients, (b"", HEAD[:20], HEAD % 100 + b"{"), strict=True):
        client.sendall(sent)
    for client in clients:
        head, _, body = client.makefile("rb").read().partition(b"\r\n\r\n")
        assert (head[:12], json.loads(body)["error"]["code"]) == (b"HTTP/1.1 408", "request_timeout")


def test_headers_that_never_end_are_cut_off(connect, monkeypatch):
    monkeypatch.setattr(connections, "LOOK_EVERY", 60)
    client = connect()
    with pytest.raises(ConnectionError):
        client.sendall(b"POST / HTTP/1.1\r\nX-Padding: " + b"x" * (30 << 20))


def test_a_slow_upload_a_slow_answer_and_an_idle_connection_are_left_alone(connect):
    client, piece = connect(), bytes(2 * connections.LEAST_PROGRESS)
    for _ in range(2):
        client.sendall(HEAD % (20 * len(piece)))
        for _ in range(20):
            client.sendall(piece)
            time.sleep(LOOK_EVERY / 8)
        assert client.recv(999).startswith(b"HTTP/1.1 200")
        time.sleep(3 * LOOK_EVERY)


def test_a_reply_that_is_not_read_is_dropped(connect):
    client = connect()
    client.sendall(HEAD % 30 + bytes(30))
    client.recv(1)
    time.sleep(6 * LOOK_EVERY)
    assert len(client.makefile("rb").read()) < 30 << 20


def test_a_connection_too_many_is_told_so(connect, monkeypatch):
    monkeypatch.setattr(connections, "LOOK_EVERY", 60)
    monkeypatch.setattr(connections.Connection, "most", 2)
    url = "http://{}:{}".format(*connect().getpeername())
    assert httpx.post(url, trust_env=False).status_code == 200
    connect()
    refused = httpx.post(url, trust_env=False)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
