import io
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from barcast.client import Client, ClientError, Refused, to_frame
from barcast.model.bars.clock import Zone
from barcast.model.bars.simulate import simulate
from tests.traffic import as_csv, as_json, assert_same, offline

pd = pytest.importorskip("pandas")
BARS = simulate(320, seed=6, start=1_709_600_400)  # across New York's change of clocks
FRAME = pd.DataFrame(BARS).assign(time=pd.to_datetime(BARS["time"], unit="s", utc=True))


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as connected:
        yield connected


def test_importing_it_loads_no_other_part_of_barcast_nor_opencl_nor_pandas():
    code = "import sys, barcast.client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "barcast.client" in loaded
    assert not loaded & {"barcast.model", "barcast.kernels", "barcast.service", "pyopencl", "pandas"}


KINDS = {
    "list": as_json(BARS),
    "bytes": as_csv(BARS),
    "array": BARS,
    "polars": pl.DataFrame(BARS),
    "pandas": FRAME,
    "records": FRAME.to_dict("records"),
    "zoned index": FRAME.set_index("time").tz_convert("Asia/Tokyo").rename_axis(None),
    "naive index": FRAME.set_index("time").tz_localize(None).rename(columns=str.title).convert_dtypes(),
    "two levels": pd.concat({"7203.T": FRAME.set_index("time")}, axis=1).swaplevel(axis=1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_bars_of_every_kind_arrive_exactly(client, kind):
    reply = client.post(f"client {kind}", "1h", KINDS[kind])
    assert_same(reply["forecast"], offline(BARS)[-1])
    assert client.bars(f"client {kind}", "1h") == as_json(BARS, closed=True)


def test_metatraders_epochs_are_on_the_brokers_clock(client):
    rates = pd.DataFrame(BARS).rename(columns={"volume": "tick_volume"}).assign(spread=2, real_volume=0)
    rates["time"] = Zone.named("America/New_York+7").to_local(BARS["time"])
    for symbol, bars in (("mt5 array", rates.to_records(index=False)), ("mt5 frame", rates)):
        with pytest.raises(ClientError, match="broker"):
            client.post(symbol, "H1", bars)
        client.post(symbol, "H1", bars, timezone="America/New_York+7")
        assert client.bars(symbol, "1h") == as_json(BARS, closed=True)


def test_metatraders_spreads_arrive_in_price(client):
    rates = pd.DataFrame(simulate(30, decimals=3)).rename(columns={"volume": "tick_volume"}).assign(spread=12)
    client.post("mt5 spreads", "H1", rates, timezone="UTC")
    assert {bar["spread"] for bar in client.bars("mt5 spreads", "1h")} == {0.012}


@pytest.mark.parametrize("rows", [1, 40])
def test_a_frame_holds_what_the_csv_reply_does(client, server, rows):
    made = client.post_frame(f"arrow{rows}", "1h", FRAME[:rows], ranges=True)
    text = server.http.post(f"/v1/streams/arrow{rows}/1h/bars?each=true&format=csv", json=as_json(BARS[:rows])).text
    read = pd.read_csv(io.StringIO(text), index_col="time", parse_dates=True, converters={"flags": str.split})
    pd.testing.assert_frame_equal(made, read, rtol=1e-3)


def test_frames_come_back(client):
    made = client.post_frame("client frames", "1h", FRAME, cost_bps=0)
    assert (made.index == FRAME["time"]).all()
    np.testing.assert_allclose(made["h4_q05"], offline(BARS)["row"]["returns"][:, 1, 1], rtol=1e-3)
    issued = to_frame(client.forecasts("client frames", "1h"))
    pd.testing.assert_frame_equal(issued[made.columns], made[-1:], rtol=1e-3)
    assert to_frame(client.forecasts("client frames", "1h", end="2000-01-01")).empty


@pytest.mark.parametrize("symbol", ["BTC/USDT:USDT", "^GSPC", "贵州茅台", "..", "50% #1?"])
def test_a_stream_from_its_first_bar_to_its_removal(client, symbol):
    opened = datetime(2024, 1, 18, 10, tzinfo=UTC)
    bar = {"time": opened, "open": Decimal("1.1"), "high": np.float64(2), "low": 1, "close": 1.5}
    assert client.post(symbol, "3h", bar)["forecast"]["symbol"] == symbol
    assert client.post_many([bar | {"symbol": symbol, "time": "2024-01-18T13:00Z"}], timeframe="3h")["added"] == 1
    assert client.configure(symbol, "3h", long_only=True)["settings"]["long_only"]
    assert client.delete_bars(symbol, "3h", end=opened) == 1
    assert client.stream(symbol, "3h")["bars"] == 1
    client.delete_stream(symbol, "3h")
    with pytest.raises(Refused) as caught:
        client.stream(symbol, "3h")
    assert caught.value.status == 404


def test_training_snapshots_and_backtests(serve, tmp_path):
    key = "k" * 32
    server = serve(env={"BARCAST_API_KEY": key})
    with Client(server.url) as stranger, pytest.raises(Refused, match="key"):
        stranger.model()
    with Client(server.url, api_key=key) as client:
        client.post("A", "1h", simulate(3000, seed=7))
        first = client.model()["snapshot"]
        assert [stream["symbol"] for stream in client.streams()] == ["A"]
        assert client.backtest(["A/1h"], cost_bps=1000)["edge_found"] is False
        assert client.scorecard("A", "1h")

        job = client.wait(client.train(["A/1h"], promote="never", steps=2)["id"])
        assert job["status"] == "succeeded"
        assert client.jobs()[0]["id"] == job["id"]
        trained = job["result"]["snapshot"]
        client.download(trained, tmp_path / "trained")
        client.delete_snapshot(trained)
        assert trained not in [snapshot["id"] for snapshot in client.snapshots()]
        client.activate(client.upload(tmp_path / "trained")["id"])
        assert client.snapshot()["id"] == trained
        client.rollback()
        assert client.model()["snapshot"] == first != client.capture()["id"]

        endless = client.train(base="scratch", steps=1_000_000)["id"]
        with pytest.raises(ClientError, match="still"):
            client.wait(endless, timeout=0)
        client.cancel(endless)
        assert client.wait(endless)["status"] == "cancelled"
