"""From a request's body to posts. Bars in the API's own JSON are read here, and anything else is a history file."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial

from barcast.model import readers
from barcast.model.bars.series import timeframe_name
from barcast.model.errors import BarcastError
from barcast.model.readers.loading import timeframe_of
from barcast.service.api import listed
from barcast.service.api.listed import SMALL_BODY
from barcast.service.config import MAX_NAMELESS, MAX_SURPLUS, MIB
from barcast.service.serving.posts import Options, Post
from barcast.service.store.streams import CHUNK, Name, stream_name
from barcast.service.store.writes import Writes


@dataclass
class Batch:
    """A body for many streams. `places` gives each listed bar's index in it, by stream."""

    posts: dict[Name, Post] = field(default_factory=dict)
    places: dict[Name, list[int]] = field(default_factory=dict)
    errors: dict[int, BarcastError] = field(default_factory=dict)  # by the index of a bar
    ignored: dict[str, None] = field(default_factory=dict)  # the fields or the columns that were not read
    reply: bytes | None = None  # in JSON, if it was drafted during the commit


def is_listed(body: bytes, options: Options) -> bool:
    """Whether the body is bars in the API's own JSON. The options for a file's columns make a file of those too."""
    return listed.is_ours(body) and not (options.adjust or (options.inputs and b'"inputs"' not in body))


def for_stream(body: bytes, name: Name, options: Options, *, each: bool) -> Post:
    post = Post(b"", b"", name, options, options.closed, each=each, heavy=len(body) > SMALL_BODY)
    if not is_listed(body, options):
        post.file = lambda timezone: readers.only(_read(body, options, timezone))
        return post
    symbols, add = set(), listed.add
    ignored: dict[str, None] = {}
    for index, sent in enumerate(listed.decode(body, ignored)):
        if refusal := add(post, sent, index):
            raise refusal
        if sent.symbol:
            symbols.add(sent.symbol)
            if len(symbols) > 1:
                raise _several_symbols(sorted(symbols))
    post.ignored = ignored
    return post


class Room:
    """Turns away the new streams that a full server has no place for, before any work on them. Making one blocks."""

    def __init__(self, writes: Writes) -> None:
        self._admitted, self._most, self._full = writes.names(), writes.max_streams, writes.full()
        self.errors: dict[int, BarcastError] = {}
        self._refused: defaultdict[int, set[str]] = defaultdict(set)  # symbols, by timeframe

    @staticmethod
    def for_body(body: bytes, writes: Writes | None) -> Room | None:
        """A shorter body names so few streams that the engine refuses them soon enough."""
        return Room(writes) if writes and len(body) > MIB else None

    def admits(self, name: Name, index: int) -> bool:
        if name in self._admitted:
            return True
        if len(self._admitted) < self._most:
            self._admitted.add(name)
            return True
        if name[0] not in (symbols := self._refused[name[1]]):
            symbols.add(name[0])
            self.errors[index] = self._full
        if len(self.errors) > MAX_SURPLUS:
            message = f"Over {MAX_SURPLUS:,} of these streams find no room, so nothing was stored. {self._full}"
            raise BarcastError(self._full.code, message, self._full.status)
        return False


def for_streams(
    body: bytes, options: Options, symbol: str | None = None, timeframe: str | None = None, writes: Writes | None = None
) -> Batch:
    """`symbol` and `timeframe` stand in where the body gives none. Given `writes`, it may block to find `Room`."""
    batch, heavy, all_closed = Batch(), len(body) > SMALL_BODY, options.closed
    posts, places, refused, nameless = batch.posts, batch.places, set[Name](), 0
    room, add = Room.for_body(body, writes), listed.add
    for index, sent in enumerate(listed.decode(body, batch.ignored)):
        try:
            name = stream_name(sent.symbol or symbol or "", sent.timeframe or timeframe or "")
        except BarcastError as error:
            batch.errors[index] = error.with_traceback(None)
            if (nameless := nameless + 1) > MAX_NAMELESS:
                message = f"Over {MAX_NAMELESS:,} items name no stream, so nothing was stored. Item {index}: {error}"
                raise BarcastError(error.code, message) from None
            continue
        if (post := posts.get(name)) is None:
            if room and not room.admits(name, index):
                continue
            post = posts[name] = Post(b"", b"", name, options, all_closed, heavy)
            places[name] = [index]
        else:
            places[name].append(index)
        if not (refused and name in refused) and (refusal := add(post, sent, index)):
            refused.add(name)
            batch.errors[index] = refusal
    for name in refused:
        del posts[name]
    batch.errors |= room.errors if room else {}
    return batch


def split_file(body: bytes, options: Options, symbol: str | None, timeframe: str | None) -> Batch:
    """A file's streams, one a symbol. It is read again for any stream that has a time zone of its own."""
    read, batch = cache(partial(_read, body, options)), Batch()
    for index, table in enumerate(read(options.timezone or "UTC")):
        batch.ignored |= dict.fromkeys(table.ignored)
        if not (table.symbol or symbol):
            raise BarcastError("invalid_symbol", "This file names no symbol: give symbol=, or post it to its stream.")
        try:
            spacing = timeframe or timeframe_name(timeframe_of(table))
            name = stream_name(table.symbol or symbol or "", spacing)
        except BarcastError as error:
            batch.errors[index] = error
            continue
        file = partial(lambda at, zone: read(zone)[at], index)
        heavy = len(body) > SMALL_BODY or len(table.bars) > CHUNK
        batch.posts[name], batch.places[name] = Post(b"", b"", name, options, file=file, heavy=heavy), [index]
    return batch


def _read(body: bytes, options: Options, timezone: str) -> list[readers.Table]:
    return readers.read(body, readers.ReadOptions.of(options, timezone))


def _several_symbols(symbols: list[str]) -> BarcastError:
    some = ", ".join(symbol[:64] for symbol in symbols[:3])
    return BarcastError("several_symbols", f"These bars are of several symbols ({some}): POST them to /v1/bars.")
