"""Forecasts as JSON, in the shapes that schemas.py documents.

msgspec writes all but `horizons`, which is most of a forecast and all single-precision numbers. It would print those
at twice the length, and need an object for each. So orjson prints many forecasts' numbers in one call, each in its
shortest form, and the keys take the place of its commas.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache, reduce
from itertools import groupby, repeat
from operator import iadd
from typing import Any

import msgspec
import numpy as np
import orjson
from msgspec import UNSET, Raw, UnsetType
from numpy.typing import NDArray

from barcast.model.bars.series import iso, timeframe_name
from barcast.model.elementwise import NUMBERS
from barcast.model.forecast import signal
from barcast.model.forecast.record import LAYOUTS, LEVELS, QUANTILES, Forecasts, flag_names, outputs_in, runs, unpack
from barcast.model.forecast.signal import ACTIONS
from barcast.model.layouts import convert, packed, struct_of
from barcast.service.store.streams import Name

AT_ONCE = 256  # forecasts, which hold the GIL for under a millisecond
_FIELDS = "time close cost_bps snapshot position warmup_left horizon flags side lifetime"
_EPOCH, _SECOND, _timeframe_name = datetime(1970, 1, 1), timedelta(seconds=1), cache(timeframe_name)
encode = msgspec.json.Encoder().encode


class Signal(msgspec.Struct, gc=False):
    action: str
    horizon: int
    edge_bps: Raw
    cost_bps: float
    stop_loss: float | None
    take_profit: float | None
    size: Raw | float
    expires_at: str
    p_stop: Raw | UnsetType | None = UNSET
    p_target: Raw | UnsetType | None = UNSET


class Forecast(msgspec.Struct, gc=False, omit_defaults=True):
    symbol: str
    timeframe: str
    time: str
    close: float
    snapshot: str
    position: int
    ready: bool
    warmup_left: int
    flags: tuple[str, ...]
    signal: Signal
    horizons: Raw
    issued_at: str | None = None


def one(name: Name, record: bytes) -> Forecast | None:
    return _objects((name,), [record])[0] if record else None


def of_streams(names: Sequence[Name], records: Sequence[bytes]) -> list[Forecast]:
    """One forecast for each name."""
    made: list[Forecast] = []
    for _, alike in groupby(records, len):
        run = list(alike)
        for first in range(0, len(run), AT_ONCE):
            made += _objects(names[len(made) : len(made) + AT_ONCE], run[first : first + AT_ONCE])
    return made


def of_stream(name: Name, forecasts: Forecasts, *, issued: bool = False) -> Iterator[bytes]:
    """A list of one stream's forecasts, in pieces, with or without the times at which they were issued."""
    yield b"["
    joint = b""
    for outputs, run in runs(forecasts):
        for first in range(0, len(run), AT_ONCE):
            block = np.ascontiguousarray(convert(run[first : first + AT_ONCE], outputs.forecast))
            made = _objects(repeat(name), packed(block))
            for each, time in zip(made, block["issued_at"].tolist() if issued else ()):
                each.issued_at = iso(time)
            yield joint + encode(made)[1:-1]
            joint = b","
    yield b"]"


def _objects(names: Iterable[Name], records: list[bytes]) -> list[Forecast]:
    """For packed forecasts of one layout."""
    read, horizons_of, places, count, has_ranges = _reader(size := len(records[0]))
    numbers = _print(np.frombuffer(b"".join(records), np.float32)[places[: len(records)]])
    each_horizons = (*map(horizons_of, records),)
    pieces = _between_keys(size, each_horizons).copy()
    pieces[::2] = numbers.split(b",")
    texts = b"".join(pieces).split(b"\n")
    made: list[Forecast] = []
    touches, at = None, 0
    for (symbol, timeframe), fields, horizons in zip(names, map(read, records), each_horizons):
        time, close, cost, snapshot, position, warmup_left, horizon, flags, side, lifetime = fields
        timeframe_text, when, expiry, model, flagged = _shared(timeframe, time, lifetime, snapshot, flags)
        edge, at = Raw(texts[at + horizons.index(horizon)]), at + count + 1
        trade = Signal(ACTIONS[side], horizon, edge, cost, None, None, 0.0, expiry)
        if side:
            _add_order(trade, records[len(made)], side, close, horizons.index(horizon))
        if has_ranges:
            trade.p_stop = trade.p_target = None
            if trade.stop_loss is not None:
                touches = touches or _touches(unpack(*records))
                trade.p_stop, trade.p_target = touches[len(made)]
        ready, outputs = not warmup_left, Raw(texts[at - 1])
        made.append(
            Forecast(symbol, timeframe_text, when, close, model, position, ready, warmup_left, flagged, trade, outputs)
        )
    return made


@lru_cache(maxsize=256)
def _shared(timeframe: int, time: int, lifetime: int, snapshot: bytes, flags: int) -> tuple[Any, ...]:
    """The texts that most forecasts of a batch have in common."""
    expiry = time + (lifetime or 2 * timeframe)  # the forecasts that 0.2.0 stored have no lifetime
    return _timeframe_name(timeframe), _iso(time), _iso(expiry), snapshot.decode(), flag_names(flags)


def _iso(time: int) -> str:
    """As `iso`, for a bar's time, and several times quicker."""
    return f"{(_EPOCH + time * _SECOND).isoformat()}Z"


def _print(numbers: NDArray[Any]) -> bytes:
    return orjson.dumps(numbers.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]


def _add_order(trade: Signal, record: bytes, side: int, close: float, index: int) -> None:
    risk, leverage, long_only, volatility, *returns = _order_reader(len(record), index)(record)
    if signal.opens(side, long_only):
        interval = returns[signal.BELOW], returns[signal.ABOVE]
        stop, target, size = signal.order(side, close, interval, volatility, (risk, leverage), NUMBERS)
        trade.stop_loss, trade.take_profit = float(stop), float(target)
        trade.size = Raw(orjson.dumps(size, option=orjson.OPT_SERIALIZE_NUMPY))


@cache
def _order_reader(size: int, index: int) -> Any:
    parts = {"volatility": slice(index, index + 1), "returns": slice(index * len(LEVELS), (index + 1) * len(LEVELS))}
    return struct_of(LAYOUTS[size], "risk_per_trade", "max_leverage", "long_only", **parts).unpack_from


def _touches(forecasts: Forecasts) -> list[tuple[Raw, ...]]:
    chances = signal.touches(forecasts, signal.orders(forecasts)).values()
    return list(zip(*(map(Raw, _print(each.astype(np.float32)).split(b",")) for each in chances)))


@cache
def _reader(size: int) -> tuple[Any, Any, NDArray[np.intp], int, bool]:
    """For records of a size: what reads the `_FIELDS` and the horizons, and where the edges and the outputs lie among
    the 32-bit words of so many. Then how many horizons each has, and whether it has ranges.
    """
    layout = LAYOUTS[size]
    row = np.arange(size // 4, dtype=np.int32).view(layout)["row"][0]
    outputs = np.column_stack([row[output.name] for output in outputs_in(layout)])
    places = np.append(row["edge_bps"], outputs).view(np.int32).astype(np.intp)
    places = places + np.arange(AT_ONCE)[:, None] * (size // 4)
    read, horizons_of = (struct_of(layout, *names).unpack_from for names in (_FIELDS.split(), ["horizons"]))
    return read, horizons_of, places, len(row["horizons"]), "high" in (row.dtype.names or ())


@lru_cache(maxsize=32)
def _between_keys(size: int, each_horizons: tuple[tuple[int, ...], ...]) -> list[bytes]:
    """The keys of these records, with a place for a number before each."""
    return reduce(iadd, map(_keys, repeat(size), each_horizons), list[bytes]())


@lru_cache(maxsize=1024)
def _keys(size: int, horizons: tuple[int, ...]) -> list[bytes]:
    """A place for each of a record's numbers, and the text after it. Each edge gets a line, and the outputs one."""
    gap = Raw(b"?")
    each = {out.name: dict.fromkeys(QUANTILES, gap) if out.quantiles else gap for out in outputs_in(LAYOUTS[size])}
    text = b"?\n" * len(horizons) + encode([{"bars": bars, **each} for bars in horizons]) + b"\n"
    return text.replace(b"?", b"??").split(b"?")[1:]
