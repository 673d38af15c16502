"""The page's files, its key and its connection."""

import signal

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import KEY, address, field, press, recent, traces, trading_model
from tests.traffic import ok, post


def fan_colour(page):
    """Which its key in the legend must have too."""
    key = page.locator(".key.fan").evaluate("key => getComputedStyle(key).backgroundColor").replace(" ", "")[4:-1]
    assert key in page.evaluate("candles.data.find(({name}) => name == 'median').line.color")
    return key


def test_files_are_served_with_a_strict_policy_and_cached(server):
    page = server.http.get("/")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    plotly = server.http.get("/static/plotly.min.js")
    assert plotly.headers["content-type"].startswith("text/javascript") and "plotly.js v" in plotly.text[:100]
    assert "max-age" in plotly.headers["cache-control"] and page.headers["cache-control"] == "no-cache"
    assert server.http.get(plotly.url, headers={"If-None-Match": plotly.headers["etag"]}).status_code == 304
    for name in ("missing.js", "core", "..%2Fapp.py", "core/..%2F..%2Fapp.py", "%2E%2E"):
        assert server.http.get(f"/static/{name}").json()["error"]["code"] == "not_found"
    assert not {"/", "/static/{name}"} & ok(server.http.get("/openapi.json"))["paths"].keys()


def test_the_routes_are_documented_with_nothing_from_another_origin(server, visit):
    page = visit()
    page.goto(f"{server.url}/docs")
    expect(page.locator(".opblock-summary-path", has_text="/v1/backtests")).to_be_visible()


def test_from_the_key_and_the_empty_page_to_live_candles_and_across_a_restart(server, visit):
    bars = recent(403)
    killed = "WebSocket connection|ERR_CONNECTION|ERR_EMPTY_RESPONSE|ERR_CONTENT_LENGTH_MISMATCH"  # the last, mid-reply
    page = visit(key=None, expected=f"401|{killed}")
    field(page, "key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That is not this server's key.")).to_be_visible()
    field(page, "key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Start with a history file")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("Connected")

    post(server, "GOLD", bars[:400])
    page.clock.fast_forward(3000)
    assert traces(page, bars["close"][399])["bars"]["high"] == bars["high"][:400].tolist()
    expect(page.locator("#warnings")).to_contain_text("Stale")
    stale = fan_colour(page)
    post(server, "GOLD", bars[400:401])
    expect(page.locator("#watchlist .figure")).to_have_text(f"{bars['close'][400]:.7g}", timeout=8000)
    server.kill()
    try:
        expect(page.locator("#connection")).to_contain_text("Offline")
    finally:
        server.start()
    post(server, "GOLD", bars[401:402])
    page.clock.fast_forward(5000)
    traces(page, bars["close"][401])
    expect(page.locator("#connection")).to_have_text("Connected")
    forecast = post(server, "GOLD", bars[402:])["forecast"]
    expect(page.locator("#warnings")).to_be_empty(timeout=8000)  # sooner than polling would bring it
    band = traces(page, bars["close"][402])["q05-q95"]
    for horizon in forecast["horizons"]:
        drawn = [y for x, y in zip(band["x"], band["y"], strict=True) if x == 402 + horizon["bars"]]
        assert drawn == pytest.approx([forecast["close"] * np.exp(horizon["returns"][q]) for q in ("q05", "q95")])
    assert fan_colour(page) != stale
    press(page, "Forget key")
    expect(field(page, "key")).to_be_visible()


def test_a_paused_server_is_offline_and_its_signal_is_marked_old(server, visit, tmp_path):
    trading_model(server, tmp_path)
    bars = recent(300)
    assert post(server, "SIM", bars, cost_bps=0, horizon=16)["forecast"]["signal"]["action"] != "hold"
    page = visit(address("SIM"))
    coloured = page.locator("#signal .action:is(.good, .bad), #watchlist .chip:is(.good, .bad)")
    traces(page, bars["close"][-1])
    expect(coloured).to_have_count(2)
    live = fan_colour(page)

    server.process.send_signal(signal.SIGSTOP)
    try:
        for _ in range(2):  # the next probe, and its time to answer
            page.clock.fast_forward(5000)
        expect(page.locator("#connection")).to_contain_text("Offline")
        expect(page.locator("#warnings")).to_contain_text("Old. The server is not answering")
        expect(page.locator("#signal")).to_contain_text("Out of date")
        expect(coloured).to_have_count(0)
        assert fan_colour(page) != live
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(page.locator("#connection")).to_have_text("Connected")
    expect(coloured).to_have_count(2)
