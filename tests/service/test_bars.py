"""The rules for posted bars, against a real server."""

import csv
import gzip
import io
import json
import re
import time
from contextlib import closing
from urllib.parse import unquote

import numpy as np
import pytest

from barcast.model.bars.series import PRICES, iso
from barcast.model.bars.simulate import simulate
from barcast.service.api import schemas
from barcast.service.store.database import open_database
from barcast.service.store.streams import Streams
from barcast.service.store.writes import Writes
from tests.traffic import as_csv, as_json, assert_same, offline, ok, path, post, quantiles

BARS = simulate(3000, seed=7, clustering=0.4, seasonality=0.4)


@pytest.fixture
def symbol(request):
    return request.node.name[-64:]


def counts(reply):
    return reply["added"], reply["revised"], reply["unchanged"], reply["skipped"]


def send(server, symbol, body, **options):
    return server.http.post(f"{path(symbol)}/bars", content=json.dumps(body), params=options)


def stored(server, symbol, what="bars", **options):
    return ok(server.http.get(f"{path(symbol)}/{what}", params=options))[what]


def changed(bars, factor=1.002):
    bars = bars.copy()
    bars["close"] *= factor
    return bars


def test_the_first_bar_starts_a_stream(server, symbol):
    reply = ok(send(server, symbol, as_json(BARS[:1])[0]))
    forecast = schemas.Posted(**reply).forecast
    assert counts(reply) == (1, 0, 0, 0)
    assert (forecast.position, forecast.ready, forecast.signal.action) == (1, False, "hold")
    assert forecast.warmup_left == ok(server.http.get("/v1/model"))["warmup_bars"] - 1
    assert (np.diff(quantiles(reply["forecast"])) > 0).all()


def test_one_by_one_equals_one_pass(server, symbol):
    for bar, expected in zip(as_json(BARS[:700]), offline(BARS[:700]), strict=True):
        assert_same(ok(send(server, symbol, bar))["forecast"], expected)
    assert [bar["close"] for bar in stored(server, symbol)] == BARS["close"][:700].tolist()
    for issued, expected in zip(stored(server, symbol, "forecasts"), offline(BARS[:700]), strict=True):
        assert_same(schemas.Issued(**issued).model_dump(exclude_unset=True), expected)


@pytest.mark.parametrize("count", [1, 5, 100, 1024, 1025, 2500])
def test_one_request_equals_one_pass_and_live_bars_go_on_from_it(server, symbol, count):
    expected = offline(BARS[: count + 3])
    reply = post(server, symbol, BARS[:count], each=True)
    for served, wanted in zip(reply["forecasts"], expected[:count], strict=True):
        assert_same(served, wanted)
    assert reply["forecast"] == reply["forecasts"][-1]
    assert_same(post(server, symbol, BARS[count : count + 3])["forecast"], expected[-1])
    issued = [each["time"] for each in stored(server, symbol, "forecasts")]
    assert issued == [iso(BARS["time"][count - 1]), iso(BARS["time"][count + 2])]


def test_among_other_streams(server):
    histories = {f"among {seed}": simulate(80, seed=seed) for seed in range(37)}
    for index in range(80):
        body = [as_json(bars[index : index + 1], symbol=name, timeframe="H1")[0] for name, bars in histories.items()]
        reply = ok(server.http.post("/v1/bars", json=body))
    assert schemas.PostedMany(**reply).errors == []
    for served, (name, bars) in zip(reply["forecasts"], histories.items(), strict=True):
        assert (served["symbol"], served["timeframe"]) == (name, "1h")
        assert_same(served, offline(bars)[-1])


@pytest.mark.parametrize("overlap", [1, 3, 400])
def test_known_bars_change_nothing(server, symbol, overlap):
    first = post(server, symbol, BARS[:600])
    again = post(server, symbol, BARS[600 - overlap : 600])
    assert counts(again) == (0, 0, overlap, 0)
    assert_same(again["forecast"], first["forecast"])
    assert counts(post(server, symbol, BARS[600 - overlap : 601])) == (1, 0, overlap, 0)


def test_revising_the_newest_bar(server, symbol):
    post(server, symbol, BARS[:600])
    assert counts(post(server, symbol, changed(BARS[599:600]))) == (0, 1, 0, 0)
    reply = post(server, symbol, changed(BARS[599:600], 0.99))
    assert_same(reply["forecast"], offline(np.concatenate([BARS[:599], changed(BARS[599:600], 0.99)]))[-1])
    (issued,) = stored(server, symbol, "forecasts")
    assert_same(issued, reply["forecast"])
    assert_same(post(server, symbol, BARS[599:601])["forecast"], offline(BARS[:601])[-1])


def test_history_arriving_late_changes_no_issued_forecast(server, symbol):
    for index in range(2990, 3000):
        post(server, symbol, BARS[index : index + 1])
    issued = stored(server, symbol, "forecasts")
    post(server, symbol, changed(BARS[1500:1501]))
    reply = post(server, symbol, BARS[:2990])
    assert counts(reply) == (2989, 1, 0, 0)
    assert_same(reply["forecast"], offline(BARS)[-1])
    assert stored(server, symbol, "forecasts") == issued


def test_the_last_of_one_time_counts(server, symbol):
    reply = post(server, symbol, np.concatenate([changed(BARS[1:2]), BARS[:1], BARS[1:2]]))
    assert counts(reply) == (2, 0, 0, 0)
    assert_same(reply["forecast"], offline(BARS[:2])[-1])


def test_long_overlapping_fetches_stay_live_and_still_notice_a_correction(server, symbol):
    def live_posts():
        return float(re.search(r"barcast_batch_size_sum (.+)", server.http.get("/metrics").text)[1])

    post(server, symbol, BARS[:1200])
    ok(send(server, symbol, as_json(BARS[200:1201])))
    before, expected = live_posts(), offline(BARS[:1400])
    for end in range(1202, 1400, 9):
        reply = ok(send(server, symbol, as_json(BARS[end - 1000 : end])))
        assert counts(reply) == ((1, 0, 999, 0) if end == 1202 else (9, 0, 991, 0))
        assert_same(reply["forecast"], expected[end - 1])
    assert live_posts() - before == 22
    bars = BARS[: end + 1].copy()
    bars[-900:-899] = changed(bars[-900:-899])
    reply = ok(send(server, symbol, as_json(bars[-1000:])))
    assert counts(reply) == (1, 1, 998, 0)
    assert_same(reply["forecast"], offline(bars)[-1])


@pytest.mark.parametrize("order", [[5, 3, 9], [3, 9, 5], [3, 5, 5, 9], [0, 2, 4, 6, 8, 9], [9, 3], [3, 10, 4]])
def test_known_bars_in_any_order_change_nothing(server, symbol, order):
    post(server, symbol, BARS[:10])
    reply, new = ok(send(server, symbol, as_json(BARS[order]))), int(10 in order)
    assert counts(reply)[:3] == (new, 0, len(set(order)) - new)
    assert stored(server, symbol) == as_json(BARS[: 10 + new], closed=True)


@pytest.mark.parametrize("overlap", [0, 300])
def test_an_unfinished_bar_is_only_a_preview(server, symbol, overlap):
    def with_newest(bars, index, **more):
        return ok(
            send(server, symbol, as_json(BARS[index - overlap : index]) + as_json(bars[index : index + 1], **more))
        )

    closed = post(server, symbol, BARS[:600], cost_bps=0)["forecast"]
    reply = with_newest(changed(BARS), 600, closed=False)
    assert_same(reply["forecast"], closed)
    assert_same(
        reply["preview"], offline(np.concatenate([BARS[:600], changed(BARS[600:601])]), cost_bps=0)[-1], held=True
    )
    assert [bar["closed"] for bar in stored(server, symbol, limit=2)] == [True, False]
    assert len(stored(server, symbol, "forecasts")) == 1

    reply = with_newest(BARS, 600)
    assert (reply["revised"], "preview" in reply) == (1, False)
    assert_same(stored(server, symbol, "forecasts")[1], offline(BARS[:601], cost_bps=0)[-1])
    reply = with_newest(changed(BARS), 600, closed=False)
    assert (counts(reply), "preview" in reply) == ((0, 0, overlap + 1, 0), False)


def test_a_bar_is_unfinished_while_its_period_runs(server, symbol):
    running = as_json(BARS[:1])[0] | {"time": int(time.time()) - 60}
    reply = ok(send(server, symbol, running))
    assert (reply["forecast"], reply["preview"]["position"]) == (None, 1)
    assert ok(send(server, symbol, running | {"closed": True}))["forecast"]["flags"] == []


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"close": 0}, "close"),
        ({"open": -1}, "open"),
        ({"low": float("nan")}, "low"),
        ({"high": float("inf")}, "high"),
        ({"close": None}, "close"),
        ({"close": "dear"}, "close"),
        ({"high": 1, "low": 2}, "high"),
        ({"volume": -2}, "volume"),
        ({"time": "yesterday"}, "time"),
        ({"time": "2200-01-01T00:00:00Z"}, "timezone"),
        ({"time": int(BARS["time"][0]) + 600}, "half"),
    ],
)
def test_an_invalid_bar_is_named_and_nothing_is_stored(server, symbol, fault, named):
    post(server, symbol, BARS[:1])
    body = as_json(BARS[1:4])
    body[1] |= fault
    refused = send(server, symbol, body)
    message = refused.json()["error"]["message"]
    assert (refused.status_code, message[:5], unquote(refused.headers["X-Error"])) == (422, "Bar 1", message)
    assert named in message
    assert len(stored(server, symbol)) == 1
    reply = ok(send(server, symbol, body, skip_invalid=True))
    assert counts(reply) == (2, 0, 0, 1)
    assert named in reply["problems"][0]


def test_a_refused_first_bar_starts_no_stream(server, symbol):
    assert send(server, symbol, as_json(BARS[:1], close=-1)).status_code == 422
    assert ok(send(server, symbol, [], cost_bps=1))["forecast"] is None
    assert server.http.get(path(symbol)).status_code == 404


def test_a_bad_stream_does_not_fail_the_others(server):
    good, bad = (as_json(BARS[:2], symbol=name, timeframe="1h") for name in ("good one", "bad one"))
    body = [
        good[0],
        bad[0],
        bad[1] | {"low": -1},
        good[1],
        good[0] | {"timeframe": "1y"},
        bad[0] | {"symbol": "x", "open": []},
    ]
    reply = ok(server.http.post("/v1/bars", json=body))
    assert [(each["symbol"], each["position"]) for each in reply["forecasts"]] == [("good one", 2)]
    errors = [(each["index"], each["code"]) for each in reply["errors"]]
    assert errors == [(2, "invalid_bar"), (4, "invalid_timeframe"), (5, "invalid_bar")]
    assert server.http.get(path("bad one")).status_code == 404


def test_the_wrong_timeframe_is_refused(server, symbol):
    daily = as_json(simulate(20, timeframe=86_400))
    assert "1d apart" in send(server, symbol, daily).json()["error"]["message"]
    assert ok(send(server, symbol, daily, check_spacing=False))["added"] == 20


def test_a_rescaled_history_needs_all_of_it_or_replace(server, symbol):
    post(server, symbol, BARS[:2500], cost_bps=3)
    halved = BARS[2000:2500].copy()
    for name in PRICES:
        halved[name] /= 2
    assert send(server, symbol, as_json(halved)).status_code == 409
    issued = stored(server, symbol, "forecasts")
    assert_same(post(server, symbol, halved, replace=True)["forecast"], offline(halved, cost_bps=3)[-1])
    stream = ok(server.http.get(path(symbol)))
    assert (stream["bars"], stream["settings"]["cost_bps"]) == (500, 3)
    assert len(stored(server, symbol)) == 500
    assert stored(server, symbol, "forecasts") == issued


def test_a_jump_is_flagged_and_never_traded(server, symbol):
    post(server, symbol, BARS[:600], cost_bps=0)
    split = BARS[600:601].copy()
    for name in PRICES:
        split[name] /= 4
    forecast = post(server, symbol, split)["forecast"]
    assert ("jump" in forecast["flags"], forecast["signal"]["action"]) == (True, "hold")


@pytest.mark.parametrize("long_only", [False, True])
def test_the_live_signal_is_the_backtests(server, symbol, long_only):
    post(server, symbol, BARS[:600], cost_bps=0, horizon=1, long_only=long_only)
    hindsight = offline(BARS[:700], cost_bps=0, horizon=1, long_only=long_only)[600:]
    assert hindsight["side"].any()
    for bar, expected in zip(as_json(BARS[600:700]), hindsight, strict=True):
        signal = ok(send(server, symbol, bar))["forecast"]["signal"]
        assert signal["action"] == ("hold", "buy", "sell")[expected["side"]]
        if signal["action"] == "buy":
            assert signal["stop_loss"] < bar["close"] < signal["take_profit"]
        elif signal["action"] == "sell" and not long_only:
            assert signal["stop_loss"] > bar["close"] > signal["take_profit"]
        else:
            assert (signal["stop_loss"], signal["take_profit"], signal["size"]) == (None, None, 0)


@pytest.mark.parametrize("name", ["EURUSD.m", "BTC/USDT:USDT", "^GSPC", "贵州茅台", 'a"b\\%2F?#&', "x/1h/bars", "/"])
def test_any_printable_symbol(server, name):
    assert post(server, name, BARS[:2], "H1")["forecast"]["symbol"] == name
    assert ok(server.http.get(path(name, "60m")))["bars"] == 2
    assert len(stored(server, name)) == 2


@pytest.mark.parametrize("name", ["x" * 65, "tab\t", "nul\0"])
def test_other_symbols_are_refused(server, name):
    assert send(server, name, as_json(BARS[:1])).json()["error"]["code"] == "invalid_symbol"


@pytest.mark.parametrize(
    "when",
    [
        1705572000,
        1705572000000,
        1705572000000000,
        1705572000.0,
        "1705572000",
        "2024-01-18T12:00:00+02:00",
        "2024-01-18 12:00",
    ],
)
def test_spellings_of_a_time(server, symbol, when):
    reply = ok(send(server, symbol, as_json(BARS[:1], time=when)[0], timezone="America/New_York+7"))
    assert reply["forecast"]["time"] == "2024-01-18T10:00:00Z"


def test_live_bars_pass_through_the_repeated_hour(server, symbol):
    for index, clock in enumerate(["00:00", "01:00", "01:00", "02:00"]):
        bar = as_json(BARS[index : index + 1], time=f"2023-11-05 {clock}")[0]
        assert ok(send(server, symbol, bar, **({} if index else {"timezone": "America/New_York"})))["added"] == 1
        assert ok(send(server, symbol, bar))["unchanged"] == 1
    assert [bar["time"][11:13] for bar in stored(server, symbol)] == ["04", "05", "06", "07"]


@pytest.mark.parametrize(
    "body",
    [
        {"content": as_csv(BARS[:50]), "headers": {"Content-Type": "application/json"}},
        {"content": gzip.compress(as_csv(BARS[:50]))},
        {"files": {"file": ("bars.csv", as_csv(BARS[:50]))}},
        {"content": json.dumps(as_json(BARS[:50]), indent=1).encode() + b"\0"},
        {"content": "\n".join(map(json.dumps, as_json(BARS[:50])))},
        {"content": json.dumps(as_json(BARS[:50])).replace("volume", "tick_volume")},
    ],
    ids=["csv", "gzip", "multipart", "nul", "lines", "tick_volume"],
)
def test_a_body_is_read_whatever_its_type_says(server, symbol, body):
    assert ok(server.http.post(f"{path(symbol)}/bars", **body))["added"] == 50
    assert stored(server, symbol) == as_json(BARS[:50], closed=True)


def test_a_long_list_is_read_like_a_short_one(server, symbol):
    assert_same(ok(send(server, symbol, as_json(BARS)))["forecast"], offline(BARS)[-1])


def test_a_file_of_several_symbols_is_split(server):
    lines = as_csv(BARS[:30]).decode().splitlines()
    body = "\n".join([f"symbol,{lines[0]}", *(f"{name},{line}" for line in lines[1:] for name in ("LEFT", "RIGHT"))])
    assert server.http.post(f"{path('LEFT')}/bars", content=body).json()["error"]["code"] == "several_symbols"
    reply = ok(server.http.post("/v1/bars", content=body))
    assert [(each["symbol"], each["timeframe"], each["position"]) for each in reply["forecasts"]] == [
        ("LEFT", "1h", 30),
        ("RIGHT", "1h", 30),
    ]


def test_a_csv_reply_has_the_json_replys_values(server, symbol):
    forecast = post(server, symbol, BARS[:600], cost_bps=0)["forecast"]
    (row,) = csv.DictReader(io.StringIO(send(server, symbol, as_json(BARS[599:600]), format="csv").text))
    assert (row["time"], row["action"]) == (forecast["time"], forecast["signal"]["action"])
    assert float(row["edge_bps"]) == forecast["signal"]["edge_bps"]
    assert float(row["h16_q99"]) == forecast["horizons"][2]["returns"]["q99"]


@pytest.mark.parametrize(
    "options", [{"timezon": "UTC"}, {"timezone": "Mars"}, {"horizon": 5}, {"cost_bps": "nan"}, {"each": "maybe"}]
)
def test_a_bad_option_is_named(server, symbol, options):
    refused = send(server, symbol, as_json(BARS[:1]), **options)
    assert refused.status_code == 422
    assert next(iter(options)) in refused.json()["error"]["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"{}", b"[1, 2]", b"null", b"\xff\xfe\x00", b'[{"time": 1, "open": 1'])
def test_a_body_that_is_no_bars_is_refused(server, symbol, body):
    refused = server.http.post(f"{path(symbol)}/bars", content=body)
    assert (refused.status_code, set(refused.json()["error"])) == (422, {"code", "message"})


def test_many_short_streams_in_one_request_are_each_taken_as_if_alone(server):
    """They share launches and transactions, so some are new, some known, some long, and one is refused."""
    own = {f"GROUP{number}": BARS[7 * number :][: 130 + number % 5 * 300] for number in range(40)}
    post(server, "GROUP3", own["GROUP3"][:100])
    own["GROUP5"] = changed(own["GROUP5"], -1)
    sent = [bar for symbol, bars in own.items() for bar in as_json(bars, symbol=symbol, timeframe="1h")]
    reply = ok(server.http.post("/v1/bars", json=sent, params={"cost_bps": 0}))
    assert [error["code"] for error in reply["errors"]] == ["invalid_bar"]
    del own["GROUP5"]
    assert reply["added"] == sum(map(len, own.values())) - 100
    for forecast, (symbol, bars) in zip(reply["forecasts"], own.items(), strict=True):
        assert forecast["symbol"] == symbol
        assert_same(forecast, offline(bars, cost_bps=0)[-1])
        assert len(stored(server, symbol, limit=5000)) == len(bars)
        assert stored(server, symbol, "forecasts")[-1]["time"] == forecast["time"]


@pytest.mark.parametrize("odd_one", ["usual", "refused", "backfilled", "unfinished", "behind", "overtaken"])
def test_a_scanners_reply_is_of_what_was_stored(server, odd_one):
    """It is drafted before its commit has ended."""
    own = {f"SCAN {odd_one} {number}": BARS[:3].copy() for number in range(205)}
    for number, bars in enumerate(own.values()):
        bars["close"] = (bars["high"] * number + bars["low"] * 100) / (number + 100)
    odd, bars = [*own.items()][7]
    sent, kept = {
        "usual": (bars[2:], bars[1:]),
        "refused": (changed(bars[2:], -1), None),
        "backfilled": (bars, bars),
        "unfinished": (bars[2:], bars[1:2]),
        "behind": (bars[1:2], bars[1:2]),
        "overtaken": (bars[2:], bars[2:]),
    }[odd_one]

    def scan(index, odd_bars, **more):
        body = {symbol: as_json(each[index : index + 1], symbol=symbol) for symbol, each in own.items()}
        body[odd] = as_json(odd_bars, symbol=odd, **more)
        return ok(server.http.post("/v1/bars?timeframe=1h", json=[bar for each in body.values() for bar in each]))

    scan(1, bars[1:2])
    if odd_one == "overtaken":  # as by another node
        with closing(open_database(server.data_dir / "barcast.sqlite", create=False)) as database:
            Writes(database, max_streams=0).delete(Streams(database).entry((odd, 3600)))
    forecasts = scan(2, sent, closed=odd_one != "unfinished")["forecasts"]
    assert [each["symbol"] for each in forecasts] == [symbol for symbol in own if symbol != odd or kept is not None]
    for each in forecasts[:20]:
        assert_same(each, offline(kept if each["symbol"] == odd else own[each["symbol"]][1:])[-1])
