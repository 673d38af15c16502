"""Bars with only a close, spreads, adjusted prices, inputs, and files that look like bars and are not."""

import json

import numpy as np
import polars as pl
import pytest

from barcast.model.bars.series import DAY, PRICES, input_names, iso
from barcast.model.bars.settings import Settings
from barcast.model.bars.simulate import simulate
from barcast.model.errors import BarcastError
from barcast.model.readers import frames
from barcast.model.readers.loading import closed_series
from tests.model.readers.test_doubts import dated, refusal, times
from tests.model.readers.test_layouts import (
    DAYS,
    HOURS,
    JSONS,
    OHLCV,
    PLAIN,
    STANDARD,
    TEXTS,
    VALUES,
    assert_bars,
    listed,
    read,
    text,
)

CLOSES = [values[3] for values in VALUES]
METATRADER = TEXTS["metatrader 5"][0]


def frame_of(bars):
    return pl.DataFrame({name: bars[name] for name in ("time", *PRICES, "volume")})


def loaded(content, settings=None, columns=None, **options):
    return closed_series(read(content, columns=columns)[0], "", settings or Settings(), print, **options)[0]


@pytest.mark.parametrize(
    "content",
    [
        text("Date,Close", "{t:%Y-%m-%d},{c}", DAYS),
        text("Date,Adj Close", "{t:%Y-%m-%d},{c}", DAYS),
        text("time,close", "{t:%Y-%m-%dT%H:%M:%SZ},{c}", DAYS),
        text("My fund\n\nDatum;NAV", "{t:%d.%m.%Y};{c}", DAYS, comma=True),
        text("observation_date,DGS10", "{t:%Y-%m-%d},{c}", DAYS),
        text("", "{t:%Y-%m-%d},{c}", DAYS),
        text("seen,price,market_cap,total_volume", "{t} UTC,{c},900,{v}", DAYS),
        text("Date, Prev Close, Close", "{t}, 5, {c}", DAYS),
        text("Price,Close\nTicker,A\nDate,", "{t:%Y-%m-%d},{c}", DAYS),
        listed('<"date":"{t}","close":{c}>', DAYS),
        json.dumps({"date": DAYS, "value": CLOSES}),
    ],
)
def test_a_lone_close_is_all_four_prices(content):
    [table] = read(content)
    assert [iso(time) for time in table.bars["time"]] == DAYS
    assert [table.bars[name].tolist() for name in PRICES] == [CLOSES] * 4


@pytest.mark.parametrize("header", ["Date,Open,Close", "Date,AAA,BBB", "Date,Close MA,Prev Close"])
def test_a_close_is_not_guessed(header):
    assert refusal(text(header, "{t},{o},{c}", DAYS)).code == "unknown_columns"


@pytest.mark.parametrize(
    ("header", "row", "spread"),
    [
        (METATRADER, "2024.01.18\t10:00:00\t1.08010\t1.08020\t1.08000\t1.08010\t9\t0\t12", 0.00012),
        (METATRADER, "2024.01.18\t10:00:00\t148,101\t148,2\t148\t148,15\t9\t0\t12", 0.012),
        ("time,open,high,low,close,tick_volume,spread", "1705572000,2010.1100000000001,2030,2000,2020.5,9,3", 0.03),
        (STANDARD + ",spread", "1705572000,1.08011,1.0802,1.08,1.0801,9,12", 0.00012),
        (STANDARD + ",spread", "1705572000,42000.5,42300,41900,42100,9,2", 2),
        (STANDARD + ",spread", "1705572000,2,3,1,2,9,0.25", 0.25),
        (STANDARD + ",spread", "1705572000,2,3,1,2,9,-0.25", np.nan),
        (STANDARD + ",bid,ask", "1705572000,2,3,1,2,9,1.9,2.2", 0.3),
        ("t,BidOpen,BidHigh,BidLow,BidClose,AskOpen,AskHigh,AskLow,AskClose", "1705572000,2,3,1,2,3,4,2,2.1", 0.1),
        ("", "20240118 10:00,2,3,1,2,0,2.01,3.01,1.01,2.02,0", 0.02),
        (STANDARD, "1705572000,2,3,1,2,9", np.nan),
    ],
)
def test_spreads_are_in_price(header, row, spread):
    np.testing.assert_equal(read(f"{header}\n{row}\n")[0].bars["spread"], [spread])


def test_each_symbol_has_its_own_point():
    rows = "A,1705572000,1.08011,1.1,1,1.1,9,10\nB,1705572000,148.101,149,148,149,9,10"
    tables = read(f"symbol,time,open,high,low,close,tick_volume,spread\n{rows}")
    assert [table.bars["spread"].item() for table in tables] == [0.0001, 0.01]


def test_a_frames_spread_and_a_lone_bars():
    rates = frame_of(simulate(30, decimals=3)).rename({"volume": "tick_volume"}).with_columns(spread=7)
    settings = Settings(timezone="UTC")
    bars = frames.to_series(rates, None, settings)[0].bars
    assert (bars["spread"] == 0.007).all()
    assert frames.to_bar(rates.row(29, named=True), settings, 3600, bars[28:29]).tobytes() == bars[29:].tobytes()


@pytest.mark.parametrize(
    "options", [{"adjust": True}, {"columns": "close=Adj Close"}, {"columns": "date,open,high,low,_,close,volume"}]
)
def test_adjusting_scales_all_four_prices(options):
    content = "Date,Open,High,Low,Close,Adj Close,Volume\n2024-01-18,6,12,2,8,4,70\n2024-01-19,4,5,3,4,4,80\n"
    assert [bar[1:6] for bar in read(content, **options)[0].bars.tolist()] == [(3, 6, 1, 4, 70), (4, 5, 3, 4, 80)]
    assert read(content)[0].bars["close"].tolist() == [8, 4]


def test_adjusting_needs_the_column():
    assert "Adj Close" in refusal(PLAIN, adjust=True).message


def test_ignored_columns_are_listed():
    assert read(text(*TEXTS["yahoo"]))[0].ignored == ("Adj Close",)
    assert read(text(*TEXTS["yahoo"]), adjust=True)[0].ignored == ()
    assert read(text(*TEXTS["kraken"]))[0].ignored == ("column 7",)
    assert read(JSONS["alpaca"])[0].ignored == ("n", "vw")


def test_inputs_are_taken_by_heading():
    rows = ["2024-01-18;2;3;1;2;5;-0,25;true;7", "2024-01-19;2;3;1;2;5;;false;8", "2024-01-20;2;3;1;2;5;x;true;9"]
    content = "\n".join(["time;open;high;low;close;volume;Funding;earnings;spread", *rows])
    [table] = read(content, inputs="funding, earnings,spread")
    assert input_names(table.bars.dtype) == ("funding", "earnings", "spread")
    np.testing.assert_equal(table.bars["inputs"].tolist(), [(-0.25, 1, 7), (np.nan, 0, 8)])
    assert (table.ignored, table.unreadable, np.isnan(table.bars["spread"]).all()) == ((), 1, True)
    assert "'Funding'" in refusal(content, inputs="rate").message
    assert "holds no number" in refusal(content, inputs="time").message
    assert refusal(content, inputs=",".join(map(str, range(33)))).code == "too_many_inputs"


def test_a_frame_gives_inputs():
    frame = frame_of(simulate(30)).with_columns(rsi=pl.int_range(30), other_close=1.5)
    series, _ = frames.to_series(frame, None, Settings(), inputs=["rsi", "other_close"])
    assert series.bars["inputs"].tolist() == [(at, 1.5) for at in range(30)]


def test_a_volume_of_minus_one_is_none():
    for header in (STANDARD, STANDARD.replace("time", "day")):
        assert_bars(read(text(header, "{t},{o},{h},{l},{c},-1", HOURS))[0], HOURS, volume=False)


def test_a_zone_named_after_each_time_or_in_the_metadata():
    assert times(dated("20240307 09:30:00 US/Eastern", "20240311 09:30:00 US/Eastern")) == [
        "2024-03-07T14:30:00Z",
        "2024-03-11T13:30:00Z",
    ]
    for written, first in (("2024-07-02 09:00", "2024-07-02T07:00:00Z"), ("2024-07-02", "2024-07-02T00:00:00Z")):
        bar = {"date": written, "open": 2, "high": 3, "low": 1, "close": 2}
        assert times(json.dumps({"Meta Data": {"6. Time Zone": "Europe/Berlin"}, "values": [bar]})) == [first]


def test_json_times_under_any_key():
    columns = {
        "open": [2, 2],
        "high": [3, 3],
        "low": [1, 1],
        "close": [2, 2],
        "at": [1705572000, 1705575600],
        "n": [1, 2],
    }
    assert refusal(json.dumps(columns)).code == "unknown_columns"
    assert times(json.dumps(columns), columns="time=at") == ["2024-01-18T10:00:00Z", "2024-01-18T11:00:00Z"]


@pytest.mark.parametrize("time_format", ["time_format=dmy", "time_format=%d/%m/%Y", "day, month, year", "%Q", "iso"])
def test_what_is_no_time_format(time_format):
    assert "not a time_format" in refusal(dated("01/02/2024"), time_format=time_format).message


def test_a_warrant_never_takes_the_place_of_its_share():
    content = f"SYMBOL,SERIES,{STANDARD}\nA,EQ,2024-01-18,20,30,10,20,5\nA,W1,2024-01-18,2,3,1,2,5\n"
    assert "columns=series=SERIES" in refusal(content).message
    tables = read(content, columns="series=SERIES")
    assert [(table.symbol, table.bars["close"].item()) for table in tables] == [("A:EQ", 20), ("A:W1", 2)]
    assert len(read(content.replace("W1", "EQ"))[0].bars) == 2  # a correction


@pytest.mark.parametrize("timeframe", [None, "1m", "1h", "1d"])
def test_bars_that_come_at_no_fixed_interval_are_refused(timeframe):
    bars = simulate(500)
    bars["time"] = bars["time"][0] + 60 * (5 + np.random.default_rng(0).gamma(2, 90, 500).astype(int)).cumsum()
    with pytest.raises(BarcastError, match="not evenly spaced"):
        loaded(frame_of(bars).write_csv(), timeframe=timeframe)


@pytest.mark.parametrize("start", [0, 350])
def test_closes_that_repeat_their_opens_are_refused(start):
    bars = simulate(600, timeframe=DAY)
    bars["close"][start:] = bars["open"][start:] * 1.00001
    content = frame_of(bars).write_csv()
    with pytest.raises(BarcastError, match="its open again"):
        loaded(content)
    assert (loaded(content, columns="open=none,high=none,low=none").bars["high"] == bars["close"]).all()


def test_closed_keeps_a_bar_whose_period_has_not_ended():
    today = np.datetime64("now").astype("datetime64[D]")
    content = text(
        STANDARD, "{t}," + OHLCV, [f"{today - np.timedelta64(back, 'D')}T00:00:00Z" for back in (1, 0)] + [DAYS[0]]
    )
    assert [len(loaded(content, timeframe="1d", closed=closed).bars) for closed in (False, True)] == [2, 3]
