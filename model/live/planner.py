"""Which posted bars need only a step of the model. The rule itself is merge.py's."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, partial
from itertools import compress
from math import isnan
from struct import Struct
from typing import Any

import msgspec
import numpy as np

from barcast.model.bars import merge, stamps, validation
from barcast.model.bars.series import BAR, DAY, PACKED_BAR
from barcast.model.elementwise import holds
from barcast.model.layouts import struct_of
from barcast.model.live.stream import Stream

MOST_STEPS = 64  # past this, one pass over the sequence is quicker
_first_time = Struct("<q").unpack_from

type News = tuple[tuple[int, ...], bytes, bool]
"""Bars from a stream's newest on: their times, what was said of them, and whether the first is unlike any stored."""


class Posted(msgspec.Struct):
    """Packed bars, and a byte for each that holds what its sender said of its being closed."""

    bars: bytes | bytearray
    closed: bytes | bytearray


class Move[S: Stream](msgspec.Struct):
    """Streams that change alike, and each one's bars. The first may revise its newest, and every other is added.

    A scanner's symbols share their times, so most of what a bar costs is spent once for them all.
    """

    streams: list[S]
    bars: list[bytes]
    places: list[int]  # of their posts, among those that were planned
    added: int
    revised: int
    unfinished: bool  # how it leaves the streams
    newest: int  # and their newest time
    issues: bool = False  # whether they issue a forecast

    def keep(self, which: Sequence[object]) -> None:
        self.streams, self.bars = [*compress(self.streams, which)], [*compress(self.bars, which)]
        self.places = [*compress(self.places, which)]


def plan[S: Stream](streams: Sequence[S], posts: Sequence[Posted | None], now: float) -> list[Move[S]]:
    """The moves for the posts that only repeat recent bars, revise the newest or add a few. Others are left out.

    A post's bars must be in UTC, and in its stream's layout.
    """
    alike: dict[tuple[Any, ...], Move[S]] = {}
    for at, post in enumerate(posts):
        if not post:
            continue
        news: News | None
        stream, bars, said = streams[at], bytes(post.bars), bytes(post.closed)
        if len(said) == 1 and (times := _first_time(bars))[0] > stream.newest:
            news = times, said, True
        else:
            bars, news = _news(stream, bars, said)
        if move := alike.get(case := (news, stream.newest, stream.unfinished, stream.timeframe, stream.layout)):
            move.streams.append(stream)
            move.bars.append(bars)
            move.places.append(at)
        elif news:
            alike[case] = Move([stream], [bars], [at], 0, 0, stream.unfinished, stream.newest)
    return [move for case, move in alike.items() if _follow(move, case[0], now)]


def _news(stream: Stream, bars: bytes, said: bytes) -> tuple[bytes, News | None]:
    """Cuts off the bars before the stream's newest. There is no news unless those are repeats, and the rest few."""
    size = stream.layout.itemsize
    times = memoryview(bars).cast("q")[:: size // 8]
    earlier = bisect_left(times, stream.newest)
    if len(said) - earlier > (MOST_STEPS if stream.count else validation.SPACING_SAMPLE - 1):
        return b"", None
    if earlier and not stream.has(bars[: earlier * size]):
        return b"", None
    bars, differs = bars[earlier * size :], True
    if bars and stream.count and times[earlier] == stream.newest:
        newest = stream.bar()
        if isnan(PACKED_BAR.unpack_from(bars)[-1]) and not isnan(PACKED_BAR.unpack_from(newest)[-1]):
            return b"", None  # it has to keep the stored spread
        differs = not bars.startswith(newest)
    return bars, (tuple(times[earlier:]), said[earlier:], differs)


def _follow(move: Move[Any], news: News, now: float) -> bool:
    """Fills in what the news does to the move's streams, less any with an odd bar. False if it is no live step."""
    (times, said, differs), first = news, move.streams[0]
    timeframe, form = first.timeframe, _without_inputs(first.layout.itemsize)
    is_plain = partial(validation.plainly_valid, validation.latest_open(timeframe, now))
    if not holds(is_plain, form, b"".join(move.bars)):
        move.keep([holds(is_plain, form, bars) for bars in move.bars])
    stamp: Any = np.int64 if timeframe >= DAY else int  # a calendar takes NumPy
    for index, time in enumerate(times if move.streams else ()):
        if index and time <= move.newest:
            return False
        unfinished = bool(merge.are_unfinished(said[index], stamp(time), timeframe, now))
        has_room = bool(time >= stamps.next_allowed(stamp(move.newest), timeframe))
        outcome = merge.outcomes(time == move.newest, differs, unfinished, move.unfinished, has_room)
        if outcome == merge.ADDED:
            move.added, move.unfinished, move.newest = move.added + 1, unfinished, time
        elif outcome == merge.REVISED:
            move.revised, move.unfinished = 1, unfinished
        elif outcome == merge.IGNORED:
            move.bars = [bars[form.size :] for bars in move.bars]
        else:
            return False
    # It issues if its last bar is closed, or if it closes the one before that.
    move.issues = move.added + first.unfinished > 1 if move.unfinished else move.added + move.revised > 0
    return bool(move.streams)


@cache
def _without_inputs(size: int) -> Struct:
    return Struct(f"{struct_of(BAR, *BAR.names or ()).format}{size - BAR.itemsize}x")
