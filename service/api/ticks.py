"""From a body of ticks to posts. A short list in the API's own JSON is read here, and anything else as a file."""

import math
import re
import time
from dataclasses import replace
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from barcast.model import readers
from barcast.model.bars.clock import Zone, epoch_unit, parse_time
from barcast.model.bars.series import BAR
from barcast.model.bars.ticks import MICROSECONDS, quote
from barcast.model.errors import BarcastError
from barcast.model.readers.columns.times import FRACTION
from barcast.service.api.bodies import Batch, Room
from barcast.service.api.listed import SMALL_BODY
from barcast.service.serving.posts import Options, Post
from barcast.service.store.streams import Name, stream_name
from barcast.service.store.writes import Writes


class Tick(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A trade has a `price`, and a quote a `bid` and an `ask`."""

    time: int | float | Annotated[str, msgspec.Meta(max_length=64)]
    price: float | None = None
    size: float | None = None
    bid: float | None = None
    ask: float | None = None
    symbol: str | None = None
    timeframe: str | None = None


class Message(msgspec.Struct, forbid_unknown_fields=True):
    ticks: list[Tick]


SCHEMA = msgspec.json.schema(Tick)["$defs"]["Tick"]
EXAMPLE = [{"time": "2024-01-18T10:00:00.250Z", "bid": 1.0887, "ask": 1.0888}]
MESSAGE = re.compile(rb'\s*\{\s*"ticks"\s*:\s*\[\s*[{\]]')  # a vendor's list of times may have that name too
_decode = msgspec.json.Decoder(list[Tick] | Tick, strict=False).decode


def for_stream(body: bytes, name: Name, options: Options) -> Post:
    post = Post(b"", b"", name, options, ticks="file", heavy=len(body) > SMALL_BODY)
    post.file = partial(_from_file, body, options)
    if not post.heavy and body.lstrip()[:1] in b"[{":
        try:
            decoded = _decode(body)
        except msgspec.DecodeError, ValueError:  # a vendor's JSON, which the reader may know
            return post
        ticks = decoded if isinstance(decoded, list) else [decoded]
        if len({tick.symbol for tick in ticks} - {None}) > 1:
            raise BarcastError("several_symbols", "These ticks are of several symbols: post each to its own stream.")
        post.file, post.ticks = partial(_from_list, ticks), "listed"
    return post


def for_streams(body: bytes, options: Options, symbol: str | None, timeframe: str | None, writes: Writes) -> Batch:
    """A WebSocket's message. `symbol` and `timeframe` stand in where a tick gives none. It may block."""
    try:
        ticks = msgspec.json.decode(body, type=Message, strict=False).ticks
    except (msgspec.DecodeError, ValueError) as error:
        raise BarcastError("invalid_json", f'The message is not {{"ticks": [...]}}: {error}.') from None
    batch, room = Batch(), Room.for_body(body, writes)
    for index, tick in enumerate(ticks):
        name = stream_name(tick.symbol or symbol or "", tick.timeframe or timeframe or "")
        if not room or room.admits(name, index):
            batch.places.setdefault(name, []).append(index)
    batch.errors |= room.errors if room else {}
    for name, places in batch.places.items():
        file = partial(_from_list, [ticks[index] for index in places])
        batch.posts[name] = Post(b"", b"", name, options, file=file, ticks="listed", heavy=len(body) > SMALL_BODY)
    return batch


def _from_file(body: bytes, options: Options, timezone: str) -> readers.Table:
    if len(body) <= SMALL_BODY and body.lstrip()[:1] == b"{" and b"[" not in body and body.count(b"{") == 1:
        body = b"[%b]" % body  # a lone tick, with other fields than ours
    table = readers.only(readers.read(body, replace(readers.ReadOptions.of(options, timezone), exact_times=True)))
    if not table.lone_prices:
        raise BarcastError("invalid_ticks", "These are bars, not ticks: post them to the stream's /bars.")
    return table


def _from_list(ticks: list[Tick], timezone: str) -> readers.Table:
    rows, fractions, local, lines, problems = [], [], [], [], []
    for index, tick in enumerate(ticks):
        middle, spread = quote(tick.bid or math.nan, tick.ask or math.nan)
        price = middle if tick.price is None else tick.price
        try:
            seconds, is_local = parse_time(tick.time)
            if not 0 < price < math.inf:
                raise ValueError("it needs a positive price, or a positive bid and ask.")
        except ValueError as error:
            problems.append(f"Tick {index}: {error}")
            continue
        rows.append((seconds, price, price, price, price, tick.size, spread))
        fractions.append(_microseconds(tick.time))
        local.append(is_local)
        lines.append(index)
    bars = np.array(rows, BAR)
    if any(local):
        # In autumn's repeated hour, a live tick is of the pass that is nearer to now.
        bars["time"][local] = Zone.named(timezone).to_utc(bars["time"][local], after=int(time.time()))
    table = readers.Table(None, bars, np.array(lines, np.int64), unreadable=len(problems), problems=tuple(problems))
    return replace(table, lone_prices=True, microseconds=np.array(fractions, np.int64))


def _microseconds(moment: str | float) -> int:
    if isinstance(moment, str):
        return int(found[1].ljust(6, "0")) if (found := FRACTION.search(moment)) else 0
    unit = epoch_unit(moment)
    return min(int(moment % unit * MICROSECONDS / unit + 0.5 * isinstance(moment, float)), MICROSECONDS - 1)
