"""Forecasts as JSON, in the shapes that schemas.py documents.

msgspec writes all but the edge and `horizons`, which are most of a forecast and all single-precision numbers. It would
print those at twice the length, and need an object for each. So orjson prints many forecasts' numbers in one call, each
in its shortest form, and the text that belongs between them takes the place of its commas.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import batched, chain, groupby, islice, repeat
from typing import Any, NamedTuple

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
_GAP = b"\0"  # stands for numbers that are still to come. JSON never holds one
_NUMBER = Raw(_GAP)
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


class _Form(NamedTuple):
    """How the numbers of one or more packed forecasts are written."""

    places: NDArray[np.intp]  # where they lie, among the 32-bit words of the records
    keys: tuple[bytes, ...]  # the text between them, which is `%b` where msgspec writes it
    horizons: list[Raw]  # each forecast's, with a gap from the first number to the last


def one(name: Name, record: bytes) -> Raw | None:
    return Raw(_text((name,), [record])) if record else None


def of_streams(names: Iterable[Name], records: Iterable[bytes]) -> Raw:
    """A list with one forecast for each name."""
    pieces, left = list[bytes](), iter(names)
    for _, alike in groupby(records, len):
        for block in batched(alike, AT_ONCE, strict=False):
            pieces += b",", _text(islice(left, len(block)), block)
    return Raw(b"".join([b"[", *pieces[1:], b"]"]))


def of_stream(name: Name, forecasts: Forecasts, *, issued: bool = False) -> Iterator[bytes]:
    """A list of one stream's forecasts, in pieces, with or without the times at which they were issued."""
    yield b"["
    joint = b""
    for outputs, run in runs(forecasts):
        for first in range(0, len(run), AT_ONCE):
            block = np.ascontiguousarray(convert(run[first : first + AT_ONCE], outputs.forecast))
            yield joint + _text(repeat(name), packed(block), block["issued_at"].tolist() if issued else ())
            joint = b","
    yield b"]"


def _text(names: Iterable[Name], records: Sequence[bytes], issued_at: Sequence[Any] = ()) -> bytes:
    """Packed forecasts of one layout, with commas between them."""
    read, read_horizons, has_ranges = _readers(size := len(records[0]))
    places, keys, horizons = _form(size, (*map(read_horizons, records),))
    made: list[Forecast] = []
    touches = before = None
    for (symbol, timeframe), fields, outputs in zip(names, map(read, records), horizons):
        time, close, cost, snapshot, position, warmup_left, horizon, flags, side, lifetime = fields
        if (alike := (timeframe, time, lifetime, snapshot, flags)) != before:
            timeframe_text, when, expiry, model, flagged = _shared(*(before := alike))
        trade, ready = Signal(ACTIONS[side], horizon, _NUMBER, cost, None, None, 0.0, expiry), not warmup_left
        if side:
            record = records[len(made)]
            _add_order(trade, record, side, close, read_horizons(record)[1:].index(horizon))
        if has_ranges:
            trade.p_stop = trade.p_target = None
            if trade.stop_loss is not None:
                touches = touches or _touches(unpack(*records))
                trade.p_stop, trade.p_target = touches[len(made)]
        made.append(
            Forecast(symbol, timeframe_text, when, close, model, position, ready, warmup_left, flagged, trade, outputs)
        )
    for each, time in zip(made, issued_at):
        each.issued_at = iso(time)
    numbers = _print(np.frombuffer(b"".join(records), np.float32)[places])
    first, *between, last = encode(made).split(_GAP)
    return b"".join([first[1:], numbers.replace(b",", b"%b") % keys % (*between,), last[:-1]])


@lru_cache(maxsize=256)
def _shared(timeframe: int, time: int, lifetime: int, snapshot: bytes, flags: int) -> tuple[Any, ...]:
    """The texts that most forecasts of a batch have in common."""
    expiry = time + (lifetime or 2 * timeframe)  # the forecasts that 0.2.0 stored have no lifetime
    return _timeframe_name(timeframe), _iso(time), _iso(expiry), snapshot.decode(), flag_names(flags)


def _iso(time: int) -> str:
    """As `iso`, for a bar's time, and several times quicker."""
    return f"{(_EPOCH + time * _SECOND).isoformat()}Z"


def _print(numbers: NDArray[Any]) -> bytes:
    return orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]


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
def _readers(size: int) -> tuple[Any, Any, bool]:
    """For records of a size: what reads the `_FIELDS`, what reads the horizons, and whether they have ranges.

    The horizons are the one that is traded, and then all.
    """
    layout = LAYOUTS[size]
    fields, horizons = struct_of(layout, *_FIELDS.split()), struct_of(layout, "horizon", "horizons")
    return fields.unpack_from, horizons.unpack_from, "high" in (layout["row"].names or ())


@lru_cache(maxsize=32)
def _form(size: int, each_horizons: tuple[tuple[int, ...], ...]) -> _Form:
    forms = [_form_of_one(size, *horizons) for horizons in each_horizons]
    places = np.array([form.places for form in forms]) + np.arange(len(forms))[:, None] * (size // 4)
    keys = [*chain.from_iterable((b"%b", *form.keys) for form in forms)][1:]
    return _Form(places.ravel(), tuple(keys), [form.horizons[0] for form in forms])


@lru_cache(maxsize=1024)
def _form_of_one(size: int, traded: int, *horizons: int) -> _Form:
    """Its numbers are the traded edge, and then each horizon's outputs."""
    row, outputs = np.arange(size // 4, dtype=np.int32).view(LAYOUTS[size])["row"][0], outputs_in(LAYOUTS[size])
    places = np.append(row["edge_bps"][horizons.index(traded)], np.column_stack([row[each.name] for each in outputs]))
    gaps = {each.name: dict.fromkeys(QUANTILES, _NUMBER) if each.quantiles else _NUMBER for each in outputs}
    first, *keys, last = encode([{"bars": bars, **gaps} for bars in horizons]).split(_GAP)
    return _Form(places.view(np.int32).astype(np.intp), (b"%b", *keys), [Raw(first + _GAP + last)])
