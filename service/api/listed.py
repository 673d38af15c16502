"""Bars in the API's own JSON: telling them from a history file, decoding them, and adding each to a post."""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from operator import attrgetter
from typing import Annotated, cast

import msgspec
import numpy as np

from barcast.model.bars.clock import parse_time
from barcast.model.bars.merge import SAID
from barcast.model.bars.series import BAR, OPTIONAL, PACKED_BAR, PRICES, bar_dtype, input_names
from barcast.model.bars.validation import NAMED_PROBLEMS, NO_VOLUME, InvalidBar, require_input_names
from barcast.model.errors import BarcastError
from barcast.model.layouts import convert
from barcast.model.readers.tables import NAMED_COLUMNS
from barcast.service.config import MAX_JSON_BARS
from barcast.service.serving.posts import Post

SMALL_BODY = 256 * 1024  # parsed on the event loop, in about a millisecond
# An empty list, or a first object that is flat and has keys of ours. Vendors nest their bars, or name them otherwise.
_OURS = re.compile(rb'\s*(\[\s*\]|(\[\s*)?\{(?=[^{}\[]*"(?:open|high|low|close)"\s*:\s*[^\s{\[])(?=[^{}]*"time"))')
_OTHER_VOLUME = re.compile(rb'(vol\w*|"v)"\s*:', re.IGNORECASE)  # such as tick_volume, which the file reader knows
_INPUTS = re.compile(rb'"inputs"\s*:\s*\{[^{}]*\}')
_JSON_LINES = re.compile(rb"\s*\{")
_ONE_FLAT_OBJECT = re.compile(rb"\s*\{[^{}\[]*\}?\s*")
_BETWEEN_BARS = re.compile(rb"\}\s*,\s*\{")
_NOT_A_NUMBER = re.compile(rb"(?<=:)\s*(NaN|-?Infinity)(?=\s*[,}])")


class Sent(msgspec.Struct, gc=False):
    """A price that is missing becomes NaN, so that `screen` names it along with every other fault of a bar."""

    time: int | float | Annotated[str, msgspec.Meta(max_length=64)]
    open: float | None = math.nan
    high: float | None = math.nan
    low: float | None = math.nan
    close: float | None = math.nan
    volume: float | None = math.nan
    spread: float | None = math.nan
    inputs: dict[str, float | bool | None] | None = None
    closed: bool | None = None
    symbol: str | None = None
    timeframe: str | None = None


class _Exactly(Sent, forbid_unknown_fields=True, gc=False):
    """Tried first, so that only a body with other fields is searched for their names."""


class Addressed(msgspec.Struct):
    symbol: str | None = None
    timeframe: str | None = None


class _Unreadable(Sent, gc=False):
    """A bar that could not be decoded. Its `time` says why not."""


_parse_time = lru_cache(maxsize=4096)(parse_time)  # streams share their times, and overlapping fetches repeat them
_numbers, _pack = attrgetter(*PRICES, *OPTIONAL), PACKED_BAR.pack
# By whether the post says that its bars are closed, and then by what the bar says.
_SAID = [{said: bytes([SAID[default if said is None else said]]) for said in SAID} for default in (None, True)]
_exactly = msgspec.json.Decoder(list[_Exactly] | _Exactly, strict=False).decode
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_one = msgspec.json.Decoder(Sent, strict=False).decode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


def is_ours(body: bytes) -> bool:
    start = body[:4096]
    if b'"inputs"' in start:
        start = _INPUTS.sub(b"", body[:16_384])
    if _OURS.match(start):
        first = start[: start.find(b"}") + 1]
        other_volume = b'"volume"' not in first and _OTHER_VOLUME.search(first)
        return not (other_volume or b'"complete"' in first or _JSON_LINES.match(start, len(first)))
    return len(body) < 4096 and _ONE_FLAT_OBJECT.fullmatch(start) is not None


def decode(body: bytes, ignored: dict[str, None]) -> Iterable[Sent]:
    """Each bar, even one that cannot be read. Other fields are noted in `ignored`."""
    if len(body) <= SMALL_BODY:
        return _decode_piece(body, ignored)
    if (objects := body.count(b"}")) > MAX_JSON_BARS and objects - body.count(b'"inputs"') > MAX_JSON_BARS:
        message = f"A list holds up to {MAX_JSON_BARS:,} bars: post it in parts, or as a CSV file."
        raise BarcastError("too_many_bars", message, 413)
    return chain.from_iterable(_pieces(body, ignored))


def _pieces(body: bytes, ignored: dict[str, None]) -> Iterator[Iterable[Sent]]:
    """A long list in pieces, so that neither the memory that it takes nor a wait for the GIL grows with it."""
    start, opening = 0, b""
    while len(body) - start > 2 * SMALL_BODY:
        for cut in islice(_BETWEEN_BARS.finditer(body, start + SMALL_BODY // 4, start + 2 * SMALL_BODY), 32):
            with suppress(BarcastError):  # the cut may lie within a symbol
                yield _decode_piece(b"%b%b}]" % (opening, body[start : cut.start()]), ignored)
                start, opening = cut.end() - 1, b"["
                break
        else:
            raise BarcastError("invalid_json", f"The body is not a list of bars, after its first {start:,} bytes.")
    yield _decode_piece(opening + body[start:], ignored)


def _decode_piece(body: bytes, ignored: dict[str, None]) -> Iterable[Sent]:
    try:
        decoded = _exactly(body)
        return decoded if isinstance(decoded, list) else (decoded,)
    except msgspec.DecodeError, ValueError, RecursionError:
        body = _NOT_A_NUMBER.sub(rb'"\1"', body)  # not JSON, but Python's json module writes them
    try:
        return map(partial(_decode_one, ignored), _split(body if body.lstrip()[:1] == b"[" else b"[%b]" % body))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise BarcastError("invalid_json", f"The body is not a bar or a list of bars: {error}.") from None


def _decode_one(ignored: dict[str, None], raw: msgspec.Raw) -> Sent:
    try:
        if len(ignored) < NAMED_COLUMNS:
            others = (name[:64] for name in _fields(raw) if name not in Sent.__struct_fields__)
            ignored.update(dict.fromkeys(islice(others, NAMED_COLUMNS - len(ignored))))
        return _one(raw)
    except (msgspec.DecodeError, ValueError) as error:
        try:
            addressed = msgspec.json.decode(raw, type=Addressed)
        except msgspec.DecodeError, ValueError:
            addressed = Addressed()
        return _Unreadable(str(error).replace("`$.", "`"), symbol=addressed.symbol, timeframe=addressed.timeframe)


def add(post: Post, sent: Sent, index: int) -> InvalidBar | None:
    """Adds the bar, or notes it as skipped, or gives the refusal."""
    try:
        if type(sent) is _Unreadable:
            raise ValueError(sent.time)
        time, local = _parse_time(sent.time)
        inputs = _packed_inputs(post, sent.inputs or {}) if sent.inputs or post.layout is not BAR else b""
    except (ValueError, BarcastError) as error:
        message = f"Bar {index}: {str(error).rstrip('.')}."
        if not post.options.skip_invalid:
            return InvalidBar("invalid_bar", message, index)
        post.unreadable, post.problems = post.unreadable + 1, [*post.problems, message][:NAMED_PROBLEMS]
        return None
    first, volume, said = sent.open, sent.volume, sent.closed
    if first is None or first != first or volume == NO_VOLUME:
        post.incomplete = True
    if local:
        post.local = post.local or []
        cast("list[int]", post.local).append(len(post.closed))
    if len(post.closed) == 1:  # most posts have one bar, and need no room to grow
        post.bars, post.closed = bytearray(post.bars), bytearray(post.closed)
    try:
        post.bars += _pack(time, first, sent.high, sent.low, sent.close, volume, sent.spread)
    except struct.error:  # one is null
        post.bars += _pack(time, *[math.nan if value is None else value for value in _numbers(sent)])
    if inputs:
        post.bars += inputs
    post.closed += _SAID[post.all_closed][said]
    return None


def _packed_inputs(post: Post, given: dict[str, float | bool | None]) -> bytes:
    """A bar's inputs in its post's layout, which first grows by any that are new to it."""
    if math.inf in given.values() or -math.inf in given.values():
        raise ValueError("an input is infinite, and must be a finite number or null")
    names = input_names(post.layout)
    if new := tuple(name for name in given if name not in names):
        require_input_names(names := names + new)
        wider = convert(np.frombuffer(bytes(post.bars), post.layout), bar_dtype(names))
        post.bars, post.layout = bytearray(wider.tobytes()), bar_dtype(names)
    return struct.pack(
        f"<{len(names)}d", *[math.nan if (value := given.get(name)) is None else value for name in names]
    )
