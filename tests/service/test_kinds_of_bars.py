"""Bars with only a close or with inputs, months, and second clocks, as they are posted."""

import json
import time

import numpy as np
import pytest

from barcast.model.bars.series import DAY, MONTH, PRICES, iso
from barcast.model.bars.simulate import simulate
from tests.traffic import as_csv, as_json, assert_same, offline, ok, path, post

BARS = simulate(330, seed=11, clustering=0.4)


def send(server, symbol, body, timeframe="1h", **options):
    content = body if isinstance(body, bytes) else json.dumps(body)
    return server.http.post(f"{path(symbol, timeframe)}/bars", params=options, content=content)


def stored(server, symbol, timeframe="1h"):
    return ok(server.http.get(f"{path(symbol, timeframe)}/bars"))["bars"]


def test_live_bars_with_only_a_close_and_no_volume(server):
    flat = BARS.copy()
    flat["volume"] = np.nan
    for name in PRICES:
        flat[name] = BARS["close"]
    listed = [{"time": bar["time"], "close": bar["close"], "volume": -1} for bar in as_json(BARS)]
    ok(send(server, "closes", listed[:-2]))
    for bar in listed[-2:]:
        reply = ok(send(server, "closes", bar))
    assert_same(reply["forecast"], offline(flat)[-1])
    assert stored(server, "closes") == as_json(flat, closed=True)
    assert "low is missing" in send(server, "closes", listed[-1] | {"open": 1, "high": 2}).text


def test_a_reply_lists_what_it_ignored(server):
    bars = as_json(BARS[:3])
    assert "ignored" not in ok(send(server, "ignoring", bars))
    assert ok(send(server, "ignoring", [*bars[:2], bars[2] | {"vwap": 1, "n": [2]}]))["ignored"] == ["vwap", "n"]
    file = b"ticker,date,open,high,low,close,adj close\nignoring,2024-01-18,2,4,2,4,2\n"
    assert ok(send(server, "ignoring", file, "1d"))["ignored"] == ["adj close"]
    assert ok(server.http.post("/v1/bars?timeframe=1d", content=file))["ignored"] == ["adj close"]
    assert "ignored" not in ok(send(server, "ignoring", file, "1d", adjust=True))
    assert [stored(server, "ignoring", "1d")[0][name] for name in PRICES] == [1, 2, 1, 2]


def test_inputs_are_stored_returned_and_revised(server):
    bars = as_json(BARS[:5])
    lines = as_csv(BARS[:2]).decode().splitlines()
    file = "\n".join(f"{line},{cell}" for line, cell in zip(lines, ("funding", 0.5, ""), strict=True))
    ok(send(server, "inputs", file.encode(), inputs="funding"))
    ok(send(server, "inputs", {"inputs": {"funding": -1}} | bars[2]))
    ok(send(server, "inputs", [bars[3], bars[4] | {"inputs": {"volatility": True, "funding": None}}]))
    assert ok(send(server, "inputs", bars[1] | {"inputs": {"volatility": 3}}))["revised"] == 1
    assert ok(send(server, "inputs", bars[0]))["unchanged"] == 1
    found = [(bar["inputs"]["funding"], bar["inputs"]["volatility"]) for bar in stored(server, "inputs")]
    assert found == [(0.5, None), (None, 3), (-1, None), (None, None), (None, 1)]
    for inputs in ({"a": "high"}, {"a": "inf"}, {"": 1}, dict.fromkeys(map(str, range(31)), 1)):
        assert send(server, "inputs", bars[4] | {"inputs": inputs}).status_code == 422


@pytest.mark.parametrize("write", [as_csv, as_json])
def test_closed_takes_todays_bar_as_finished(server, write):
    days = simulate(5, timeframe=DAY, start=int(time.time()) - 4 * DAY - 60)
    assert ok(send(server, f"today {write.__name__}", write(days), "1d"))["preview"]["time"] == iso(days["time"][-1])
    reply = ok(send(server, f"today {write.__name__}", write(days), "1d", closed=True))
    assert (reply["forecast"]["time"], "preview" in reply) == (iso(days["time"][-1]), False)


def test_a_monthly_stream_holds_one_bar_a_month(server):
    months = BARS.copy()
    months["time"] = (
        (np.datetime64("1990-01") + np.arange(len(BARS)).astype("m8[M]")).astype("datetime64[s]").astype(int)
    )
    post(server, "months", months[:-2], "1M")
    post(server, "months", months[-2:-1], "MN1")
    assert_same(
        post(server, "months", months[-1:], "1mo")["forecast"], offline(months, timeframe=MONTH)[-1], held=False
    )
    months["time"][-1] += 27 * DAY
    assert "same month" in send(server, "months", as_json(months[-1:]), "1mo").text


def test_a_second_clock_is_refused_whole(server):
    file = as_csv(BARS).replace(b"Z", b"")
    ok(send(server, "two clocks", file))
    reply = send(server, "two clocks", file, timezone="America/New_York+7")
    assert (reply.status_code, reply.json()["error"]["code"]) == (409, "history_shifted")
    assert ok(server.http.get(path("two clocks")))["settings"]["timezone"] == "UTC"
    assert stored(server, "two clocks") == as_json(BARS, closed=True)
    ok(send(server, "two clocks", file, timezone="America/New_York+7", replace=True))


def test_bars_stamped_at_their_close_line_up_with_others(server):
    late = BARS.copy()
    late["time"] += 3600
    ok(send(server, "at the close", as_csv(late[:-3]), stamped_at="close"))
    for bar in as_json(late[-3:]):
        reply = ok(send(server, "at the close", bar))
    assert_same(reply["forecast"], offline(BARS)[-1])
    assert stored(server, "at the close") == as_json(BARS, closed=True)
    assert "stamped_at" in send(server, "at the close", as_csv(late), stamped_at="open").text
