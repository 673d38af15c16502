"""Keys, foreign pages and limits."""

import json
import socket
import subprocess
import sys
from collections import defaultdict

import httpx
import pytest
from fastapi import APIRouter
from websockets.sync.client import connect

from barcast.model.bars.simulate import simulate
from barcast.service.api.access import Access
from barcast.service.api.guard import Guard
from barcast.service.app import ROUTERS
from barcast.service.config import (
    MAX_BODY,
    MAX_EACH,
    MAX_JSON_BARS,
    MAX_OTHER_BODY,
    MAX_OTHER_VALUES,
    MAX_SURPLUS,
    MIB,
    Config,
)
from tests.server import Server, wait_for
from tests.traffic import as_csv, as_json, ok, path, post

KEY, FEED_KEY = "the-whole-secret", "the-feed-secret"
BARS = simulate(5)


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("locked"), env={"BARCAST_API_KEY": KEY, "BARCAST_FEED_KEY": FEED_KEY}
    ) as server:
        post(server, "X", BARS)
        yield server


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "example.test"}, 403),
        ({"Host": "127.0.0.1.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
    ],
)
def test_with_no_key_foreign_pages_are_refused(server, headers, status):
    assert server.http.get("/v1/model", headers=headers).status_code == status


def test_with_no_key_it_serves_only_loopback(tmp_path):
    command = [sys.executable, "-m", "barcast.service", "serve", "--host=0.0.0.0", f"--data-dir={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=Server(tmp_path).env)
    assert done.returncode == 1
    assert "BARCAST_API_KEY" in done.stderr


def test_every_route_but_the_probes_needs_the_key(locked):
    with httpx.Client(base_url=locked.url, trust_env=False) as anyone:
        for route, methods in ok(anyone.get("/openapi.json"))["paths"].items():
            for method in methods:
                status = anyone.request(method, route, headers={"X-API-Key": "wrong"}).status_code
                assert status == (200 if route.startswith("/health/") else 401), (method, route)
        assert anyone.get("/v1/model", headers={"Authorization": f"Bearer {KEY}", "Host": "example.test"}).is_success


def test_the_feed_key_posts_bars_and_reads_forecasts_and_nothing_else(locked):
    allowed = set()
    with httpx.Client(base_url=locked.url, headers={"X-API-Key": FEED_KEY}, trust_env=False) as feed:
        for route, methods in ok(feed.get("/openapi.json"))["paths"].items():
            url = route.replace("{symbol}", "X").replace("{timeframe}", "1h")
            allowed |= {f"{method} {url}" for method in methods if feed.request(method, url).status_code != 403}
        assert feed.post(f"{path('X')}/bars", json=as_json(BARS)).is_success
        assert feed.post(f"{path('X')}/bars?replace=true", json=as_json(BARS)).status_code == 403
    assert allowed == {
        "post /v1/bars",
        "post /v1/streams/X/1h/bars",
        "post /v1/streams/X/1h/ticks",
        "get /v1/streams",
        "get /v1/streams/X/1h",
        "get /v1/streams/X/1h/forecasts",
        "get /v1/streams/X/1h/touch",
        "get /health/live",
        "get /health/ready",
    }


def test_only_these_routes_declare_less_than_the_full_key():
    routes = [route for router in ROUTERS for route in router.routes]
    guard, opened = Guard(None, ROUTERS, {}, Config()), defaultdict(set)
    for route in routes:
        url = route.path_format.format(symbol="BTC/USDT", timeframe="1h", id="active", name="main.js")
        for method in getattr(route, "methods", [None]):
            access = guard.find(method, url).access
            assert access == Access.of(route.endpoint), (method, url)
            opened[access.caller].add(route.name)
    assert len(opened.pop("full key")) > 20
    assert opened == {
        "probe": {"live", "ready"},
        "anyone": {"page", "static", "docs", "schema"},
        "feed key": {
            "post_bars",
            "post_many",
            "post_ticks",
            "socket",
            "list_streams",
            "get_stream",
            "get_forecasts",
            "get_touch",
        },
    }


@pytest.mark.parametrize("path", ["/v1/streams/X/1h/5m", "/static/new", "/v1/streams/X/1h/forecasts"])
def test_a_new_route_takes_the_full_key_whatever_its_path_looks_like(path):
    new = APIRouter()
    new.get(path)(lambda: None)
    assert Guard(None, [new, *ROUTERS], {}, Config()).find("GET", path).access == Access("full key", MAX_OTHER_BODY)


def test_every_route_refuses_an_option_that_it_does_not_know(locked):
    for route, methods in ok(locked.http.get("/openapi.json"))["paths"].items():
        url = route.format_map(defaultdict(lambda: "X", timeframe="1h"))
        for method, described in methods.items():
            refused = locked.http.request(method, url, params={"limt": 5})
            assert (refused.status_code, refused.headers["X-Error"][:29]) == (422, "limt: There is no such option")
            for name in (each["name"] for each in described.get("parameters", ()) if each["in"] == "query"):
                answer = locked.http.request(method, url.replace("X", "unknown"), params={name: "?"})
                assert "no such option" not in answer.headers.get("X-Error", ""), (method, route, name)


def test_logs_are_json_and_hold_no_key(locked):
    locked.http.get(f"/v1/{KEY}?key={FEED_KEY}")
    text = locked.log.read_text()
    assert {json.loads(line)["level"] for line in text.splitlines()} == {"info"}
    assert KEY not in text
    assert FEED_KEY not in text


def begin(server, route, size):
    """Sends a request's headers, and none of its body."""
    connection = socket.create_connection(("127.0.0.1", server.port), 10)
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {size}"
    connection.sendall(f"{head}\r\n\r\n".encode())
    return connection


@pytest.mark.parametrize(("route", "limit"), [("/v1/bars", MAX_BODY), ("/v1/backtests", MAX_OTHER_BODY)])
def test_a_large_body_is_refused_unread(server, route, limit):
    with begin(server, route, limit + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_body_of_unstated_size_is_cut_off(server):
    refused = server.http.post("/v1/backtests", content=iter([b" " * MAX_OTHER_BODY, b"{}"]))
    assert (refused.status_code, refused.json()["error"]["code"]) == (413, "too_large")


@pytest.mark.parametrize("field", ["streams", "horizons"])
def test_a_body_of_many_wrong_values_is_refused_before_each_is_described(server, field):
    assert server.http.post("/v1/backtests", json={field: [None] * (MAX_OTHER_VALUES + 2)}).status_code == 413


def test_too_many_bars(server):
    listed = b'[{"time":1,"open":1}' + b",{}" * MAX_JSON_BARS + b"]"
    assert server.http.post(f"{path('too long')}/bars", content=listed).status_code == 413
    long = as_csv(simulate(MAX_EACH + 1, timeframe=60))
    assert server.http.post(f"{path('too long', '1m')}/bars?each=true", content=long).status_code == 413


def test_too_many_streams_or_requests(serve):
    server = serve("--max-streams", 2, "--max-requests", 2)
    reply = ok(server.http.post("/v1/bars", json=[as_json(BARS, symbol=name, timeframe="1h")[0] for name in "ABC"]))
    assert (len(reply["forecasts"]), [each["code"] for each in reply["errors"]]) == (2, ["too_many_streams"])
    first, second = as_json(BARS[:2], timeframe="1h")
    named = [first | {"symbol": f"S{number // 2}"} for number in range(10_000)] + [second | {"symbol": "B"}]
    assert len(json.dumps(named)) > 1.2 * MIB
    flood = [{"time": 1, "close": 1, "symbol": f"S{number}"} for number in range(MAX_SURPLUS + 5000)]
    refused = server.http.post("/v1/bars?timeframe=1h", json=[named[-1], *flood])
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "too_many_streams")
    reply = ok(server.http.post("/v1/bars", json=named))
    assert [(each["index"], each["code"]) for each in reply["errors"]] == [
        (index, "too_many_streams") for index in range(0, 10_000, 2)
    ]
    assert reply["added"] == 1
    assert server.http.post(f"{path('D')}/bars", content=as_csv(BARS)).status_code == 409
    with begin(server, "/v1/bars", 10) as one, begin(server, "/v1/bars", 10) as other:
        assert one.recv(12) == other.recv(12) == b"HTTP/1.1 100"  # so each holds its place
        assert server.http.get("/v1/model").headers["Retry-After"]
        assert server.is_ready()
    wait_for(lambda: server.http.get("/v1/model").is_success)
    with connect(f"ws://127.0.0.1:{server.port}/v1/ws?timeframe=1h", proxy=None) as websocket:
        websocket.send(json.dumps({"ticks": [{"time": 1_700_000_000, "price": 1, "symbol": name} for name in "XBY"]}))
        reply = json.loads(websocket.recv(30))
    assert (reply["added"], [each["index"] for each in reply["errors"]]) == (1, [0, 2])
