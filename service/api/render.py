"""Forecasts and bars as JSON and CSV.

A forecast holds 35 single-precision numbers. orjson prints a whole row of them at once, each in its shortest form,
and a template puts them in place: several times quicker than building objects to serialise.
"""

import asyncio
import operator
from collections.abc import AsyncIterator, Iterable
from functools import lru_cache

import numpy as np
import orjson
import polars as pl

from barcast.model import signal, table
from barcast.model.bars import PRICES, Bars, iso, timeframe_name
from barcast.model.forecast import FLAGS, FORECAST, HORIZONS, PACKED_HEAD, QUANTILES, ROW, ROW_FLOATS, STALE, Forecasts
from barcast.model.screen import CLOCK_GRACE
from barcast.service.head import Head
from barcast.service.store.streams import Name

_PLACES = np.arange(ROW_FLOATS, dtype=np.int32).view([(name, "<i4", ROW[name].shape) for name in ROW.names or ()])[0]
_OF_SIGNAL = {
    horizon: [int(_PLACES[name][index]) for name in ("edge_bps", "size", "stop", "target")]
    for index, horizon in enumerate(HORIZONS)
}
_OF_HORIZONS = operator.itemgetter(*np.column_stack([_PLACES["p_up"], _PLACES["volatility"], _PLACES["returns"]]).flat)
_WITHOUT_ORDER = int(_PLACES["stop"][0])  # the numbers before this one are all that `hold` needs
_RETURNS = ",".join(f'"{name}":%b' for name in QUANTILES)
_HORIZONS = ",".join(f'{{"bars":{bars},"p_up":%b,"volatility":%b,"returns":{{{_RETURNS}}}}}' for bars in HORIZONS)
_TEMPLATE = (
    '%b,"time":"%b","close":%b,"snapshot":"%b","position":%d,"ready":%b,"warmup_left":%d,"flags":%b,'
    '"signal":{"action":"%b","horizon":%d,"edge_bps":%b,"cost_bps":%b,"stop_loss":%b,"take_profit":%b,"size":%b},'
    f'"horizons":[{_HORIZONS}]}}'
).encode()
_ACTIONS = [action.encode() for action in signal.ACTIONS]
_FLAGS = [orjson.dumps([name for name, bit in FLAGS.items() if bits & bit]) for bits in range(2 * max(FLAGS.values()))]
_FLOAT32 = np.dtype("<f4")
_NO_ORDER = b"null", b"null", b"0.0"


@lru_cache(maxsize=65_536)
def _opening(name: Name) -> bytes:
    return orjson.dumps({"symbol": name[0], "timeframe": timeframe_name(name[1])})[:-1]


@lru_cache(maxsize=256)
def _time(seconds: int) -> bytes:
    return iso(seconds).encode()


def forecast(name: Name, record: bytes, more_flags: int = 0) -> bytes:
    if not record:
        return b"null"
    time, close, _, cost, snapshot, position, warmup_left, _, _, flags, side, horizon, long_only = (
        PACKED_HEAD.unpack_from(record)
    )
    row = np.frombuffer(record, _FLOAT32, ROW_FLOATS if side else _WITHOUT_ORDER, PACKED_HEAD.size)
    numbers = orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    edge, size, stop, target = _OF_SIGNAL[horizon]
    order = _NO_ORDER
    if side:
        opens, stop_loss, take_profit = signal.order(side, long_only, close, row.item(stop), row.item(target))
        if opens:
            order = orjson.dumps(stop_loss), orjson.dumps(take_profit), numbers[size]
    return _TEMPLATE % (
        _opening(name),
        _time(time),
        orjson.dumps(close),
        snapshot,
        position,
        b"false" if warmup_left else b"true",
        warmup_left,
        _FLAGS[flags | more_flags],
        _ACTIONS[side],
        horizon,
        numbers[edge],
        orjson.dumps(cost),
        *order,
        *_OF_HORIZONS(numbers),
    )


def array(items: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(list(items))


def forecasts(name: Name, records: Forecasts, *, issued: bool = False) -> bytes:
    texts = (forecast(name, record.tobytes()) for record in records)
    if issued:
        times = (_time(int(time)) for time in records["issued_at"])
        texts = (b'%b,"issued_at":"%b"}' % (text[:-1], time) for text, time in zip(texts, times, strict=True))
    return array(texts)


def is_stale(opened: int, timeframe: int, now: float) -> bool:
    """Whether the bar after this one should have closed by now."""
    return now > opened + 2 * timeframe + CLOCK_GRACE


def _staleness(name: Name, record: bytes, now: float) -> int:
    return STALE * (bool(record) and is_stale(PACKED_HEAD.unpack_from(record)[0], name[1], now))


def stream(head: Head, now: float) -> bytes:
    name, model = head.name, head.snapshot
    return b'%b,"bars":%d,"position":%d,"ready":%b,"settings":%b,"forecast":%b%b}' % (
        _opening(name),
        head.count,
        head.count % model.shape.units,
        orjson.dumps(head.count - head.unfinished >= model.warmup_bars),
        head.settings.model_dump_json().encode(),
        forecast(name, head.forecast, _staleness(name, head.forecast, now)),
        b',"preview":' + forecast(name, head.preview, _staleness(name, head.preview, now)) if head.preview else b"",
    )


async def streams(heads: list[Head], now: float) -> AsyncIterator[bytes]:
    """On the event loop, which owns the heads, but with turns for live bars."""
    for index, head in enumerate(heads, 1):
        yield stream(head, now)
        if index % 64 == 0:
            await asyncio.sleep(0)


def bars(found: Bars, last_is_unfinished: bool) -> bytes:
    times = np.datetime_as_string(found["time"].astype("datetime64[s]"), timezone="UTC")
    columns = {"time": times.tolist(), **{name: found[name].tolist() for name in (*PRICES, "volume")}}
    rows = [dict(zip(columns, values, strict=True), closed=True) for values in zip(*columns.values(), strict=True)]
    if last_is_unfinished:
        rows[-1]["closed"] = False
    return b'{"bars":%b}' % array(orjson.dumps(row) for row in rows)


def csv(records: Forecasts | bytes) -> str:
    return table.frame(np.frombuffer(records, FORECAST) if isinstance(records, bytes) else records).write_csv()


def named_csv(named: Iterable[tuple[Name, bytes]], now: float | None = None) -> str:
    """One row for each stream that has a forecast. Given the time, it also says which are stale."""
    found = [(name, record) for name, record in named if record]
    names = [(symbol, timeframe_name(timeframe)) for (symbol, timeframe), _ in found]
    frame = table.frame(np.frombuffer(b"".join(record for _, record in found), FORECAST))
    if now is not None:
        frame = frame.with_columns(stale=pl.Series([bool(_staleness(*each, now)) for each in found], dtype=pl.Boolean))
    first = pl.DataFrame(names, {"symbol": pl.String, "timeframe": pl.String}, orient="row")
    return first.with_columns(table.as_text(pl.col("symbol"))).hstack(frame).write_csv()
