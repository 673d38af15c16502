"""Which posted bars need only a step of the model. The rule itself is merge.py's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import compress
from math import isnan
from struct import Struct
from typing import Any

import msgspec
import numpy as np

from barcast.model import elementwise
from barcast.model.bars import merge, stamps, validation
from barcast.model.bars.series import BAR, DAY, PACKED_BAR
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
    alike: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
    bars = [bytes(post.bars) if post else b"" for post in posts]
    for at, (stream, post, own) in enumerate(zip(streams, posts, bars)):
        if not post:
            continue
        news: News | None
        if len(said := post.closed) == 1 and (times := _first_time(own))[0] > stream.newest:
            news = times, bytes(said), True
        else:
            bars[at], news = _news(stream, own, bytes(said))
        alike[news, stream.newest, stream.unfinished, stream.timeframe, stream.layout].append(at)
    return [
        move
        for (news, *_), places in alike.items()
        if news and (move := _move([streams[at] for at in places], [bars[at] for at in places], places, news, now))
    ]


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


def _move[S: Stream](streams: list[S], bars: list[bytes], places: list[int], news: News, now: float) -> Move[S] | None:
    """For streams that stand alike. It leaves out any whose bars are not plainly valid."""
    first, (times, said, differs) = streams[0], news
    move, size = Move(streams, bars, places, 0, 0, first.unfinished, first.newest), first.layout.itemsize
    is_plain = partial(validation.plainly_valid, validation.latest_open(first.timeframe, now))
    are_valid = partial(elementwise.holds, is_plain, _without_inputs(size))
    if not are_valid(b"".join(bars)):
        move.keep([*map(are_valid, bars)])
        if not move.streams:
            return None
    for index, (time, own) in enumerate(zip(times, said)):
        if index and time <= move.newest:
            return None
        outcome, unfinished = _outcome(first.timeframe, move.newest, time, own, differs, move.unfinished, now)
        if outcome == merge.ADDED:
            move.added, move.unfinished = move.added + 1, unfinished
        elif outcome == merge.REVISED:
            move.revised, move.unfinished = 1, unfinished
        elif outcome == merge.IGNORED:
            move.bars = [each[size:] for each in move.bars]
        else:
            return None
        move.newest = time
    # It issues if its last bar is closed, or if it closes the one before that.
    move.issues = move.added + first.unfinished > 1 if move.unfinished else move.added + move.revised > 0
    return move


@lru_cache(maxsize=256)  # streams that fell behind at different times still share most of their bars' times
def _outcome(
    timeframe: int, before: int, time: int, said: int, differs: bool, was_unfinished: bool, now: float
) -> tuple[int, bool]:
    """What a bar does, and whether it is unfinished."""
    stamp: Any = np.int64 if timeframe >= DAY else int  # a calendar takes NumPy
    unfinished = bool(merge.are_unfinished(said, stamp(time), timeframe, now))
    has_room = bool(time >= stamps.next_allowed(stamp(before), timeframe))
    return merge.outcomes(time == before, differs, unfinished, was_unfinished, has_room), unfinished


@cache
def _without_inputs(size: int) -> Struct:
    return Struct(f"{struct_of(BAR, *BAR.names or ()).format}{size - BAR.itemsize}x")
