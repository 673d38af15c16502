"""`barcast feed`, through the real ccxt."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner

from barcast.model.bars.clock import parse_time
from barcast.model.bars.series import iso
from barcast.service.cli import main
from tests.server import wait_for
from tests.traffic import ok, path

pytest.importorskip("ccxt")
from tests.exchange import PAGING, Exchange, candle


@pytest.fixture
def exchange():
    with Exchange() as running:
        yield running


def arguments(exchange, server, *more):
    return ["feed", exchange.name, *more, "--url", server.url, "--ccxt-config", json.dumps(exchange.config)]


def stored_times(server, symbol, timeframe):
    """Each stored bar must be the exchange's final one."""
    bars = server.http.get(f"{path(symbol, timeframe)}/bars?limit=10000").json().get("bars", [])
    times = [parse_time(bar["time"])[0] for bar in bars]
    fields = "open", "high", "low", "close", "volume", "closed"
    assert [tuple(bar[field] for field in fields) for bar in bars] == [(*candle(at), True) for at in times]
    return times


def test_backfill_pages_through_history_and_past_the_time_before_a_listing(exchange, server):
    exchange.listed = (int(time.time()) // 300 - 250) * 300
    options = "--timeframe", "M5", "--backfill", "600", "--once", "--prefix", "spot:", "--cost-bps", "7"
    result = CliRunner().invoke(main, arguments(exchange, server, "BTC/USDT", "ETH/USDT", *options))
    assert result.exit_code == 0, result.output
    for symbol in ("spot:BTC/USDT", "spot:ETH/USDT"):
        times = stored_times(server, symbol, "5m")
        assert len(times) >= 250
        assert times == list(range(exchange.listed, times[-1] + 1, 300))
        assert ok(server.http.get(path(symbol, "5m")))["settings"]["cost_bps"] == 7


def backfill(exchange, server, count, prefix):
    """What the command says, and the times that the server then has."""
    options = "--timeframe", "1h", "--backfill", str(count), "--once", "--prefix", prefix
    result = CliRunner().invoke(main, arguments(exchange, server, "BTC/USDT", *options))
    assert result.exit_code == 0, result.output
    return result.stdout, stored_times(server, f"{prefix}BTC/USDT", "1h")


@pytest.mark.parametrize("name", PAGING)
def test_each_exchange_gives_all_that_it_keeps_and_a_shortfall_is_reported(server, name):
    with Exchange(name) as exchange:
        output, times = backfill(exchange, server, 3000, name)
    assert times == list(range(times[0], times[-1] + 1, 3600)) and times[-1] > time.time() - 7300
    kept = {"kraken": 719, "gate": 1900}.get(name, 3000)
    assert kept - 1 <= len(times) <= kept + 100
    assert (f"backfilled {len(times):,} of 3,000 bars" in output) == (kept < 3000) and "hole" not in output
    assert exchange.requests <= 3000 / exchange.limit + 8


def test_months_are_the_calendars_and_this_one_is_still_open(exchange, server):
    options = "--timeframe", "1mo", "--backfill", "24", "--once", "--horizons", "3,12", "--max-leverage", "2"
    result = CliRunner().invoke(main, arguments(exchange, server, "BTC/USDT", *options))
    assert result.exit_code == 0 and "hole" not in result.stdout, result.output
    months = np.array(stored_times(server, "BTC/USDT", "1mo"), "M8[s]").astype("M8[M]")
    assert (months[::-1][:23] == np.datetime64("today", "M") - np.arange(1, 24).astype("m8[M]")).all()
    settings = ok(server.http.get(path("BTC/USDT", "1mo")))["settings"]
    assert (settings["horizons"], settings["horizon"], settings["max_leverage"]) == ([3, 12], 3, 2)


def test_a_limit_that_is_lower_than_ccxt_says_loses_no_bar(server):
    with Exchange("upbit") as exchange:
        exchange.limit = 120
        _, times = backfill(exchange, server, 1000, "lowered")
    assert len(times) >= 999 and times == list(range(times[0], times[-1] + 1, 3600))


@pytest.mark.parametrize("name", ["binance", "upbit", "coinbase"])
def test_holes_are_passed_over_and_reported(server, name):
    now = int(time.time()) // 3600 * 3600
    with Exchange(name) as exchange:
        exchange.missing = {now - 3600 * age for age in (10, *range(100, 550))}
        output, times = backfill(exchange, server, 1000, f"holes-{name}")
    assert set(range(times[0], times[-1] + 1, 3600)) - set(times) == exchange.missing
    assert f"lacks 451 bars, in 2 holes. The longest is between {iso(now - 550 * 3600)} and" in output


@pytest.mark.parametrize(
    ("symbol", "timeframe", "cause"), [("NO/SUCH", "5m", "NO/SUCH"), ("BTC/USDT", "7m", "It offers: 1s, 1m")]
)
def test_a_mistake_ends_it(exchange, server, symbol, timeframe, cause):
    result = CliRunner().invoke(main, arguments(exchange, server, symbol, "--timeframe", timeframe))
    assert result.exit_code == 1
    assert cause in result.stderr


def test_it_follows_and_fills_the_hole_after_an_outage_of_either_side(exchange, serve, tmp_path):
    server, log = serve(env={"BARCAST_API_KEY": "a" * 32, "BARCAST_FEED_KEY": "f" * 32}), tmp_path / "feed.log"
    options = "BTC/USDT", "--timeframe", "1s", "--backfill", "150", "--api-key", "f" * 32

    def catches_up():
        now = time.time()
        wait_for(lambda: max(stored_times(server, "BTC/USDT", "1s"), default=0) > now, what="a new bar")

    with log.open("w") as output:
        command = [sys.executable, "-m", "barcast.service", *arguments(exchange, server, *options)]
        feed = subprocess.Popen(command, stdout=output)
    try:
        catches_up()
        exchange.down = True
        wait_for(lambda: exchange.refused >= 3)
        exchange.down = False
        catches_up()
        server.kill()
        wait_for(lambda: "No reply" in log.read_text())
        server.start()
        catches_up()
    finally:
        feed.kill()
        feed.wait()
    times = stored_times(server, "BTC/USDT", "1s")
    assert len(times) > 150
    assert times == list(range(times[0], times[-1] + 1))
    spreads = [bar.get("spread") for bar in ok(server.http.get(f"{path('BTC/USDT', '1s')}/bars"))["bars"]]
    assert set(spreads[:100]) == {None} and spreads.count(0.5) >= 3
