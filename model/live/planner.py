"""Which posted bars need only a step of the model. The rule itself is merge.py's."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from math import isnan
from struct import Struct
from typing import Any

import msgspec
import numpy as np

from barcast.model.bars import merge, stamps, validation
from barcast.model.bars.series import DAY, PACKED_BAR
from barcast.model.bars.validation import plainly_valid
from barcast.model.live.stream import Stream

MOST_STEPS = 64  # past this, one pass over the sequence is quicker


class Posted(msgspec.Struct):
    """Packed bars, and a byte for each that holds what its sender said of its being closed."""

    bars: bytes | bytearray
    closed: bytes | bytearray


class Move(msgspec.Struct, gc=False):
    """The bars that change a stream. The first may revise its newest, and every other is added."""

    bars: bytes
    added: int
    revised: int
    unfinished: bool  # how they leave the stream
    newest: int  # and its newest time


class _Outcomes(dict[tuple[int, int, int, int, bool, bool], tuple[int, bool, float]]):
    """What a bar does, whether it is unfinished, and how late it may open. Streams share their times, so it is kept."""

    now: float

    def __missing__(self, case: tuple[int, int, int, int, bool, bool]) -> tuple[int, bool, float]:
        timeframe, before, time, said, differs, was_unfinished = case
        stamp: Any = np.int64 if timeframe >= DAY else int  # a calendar takes NumPy
        unfinished = bool(merge.are_unfinished(said, stamp(time), timeframe, self.now))
        has_room = bool(time >= stamps.next_allowed(stamp(before), timeframe))
        outcome = merge.outcomes(time == before, differs, unfinished, was_unfinished, has_room)
        self[case] = found = outcome, unfinished, validation.latest_open(timeframe, self.now)
        return found


def plan(streams: Sequence[Stream], posts: Sequence[Posted | None], now: float) -> list[Move | None]:
    """A move for each post that only repeats recent bars, revises the newest or adds a few, and otherwise None.

    A post's bars must be in UTC, and in its stream's layout.
    """
    outcomes = _Outcomes()
    outcomes.now = now
    return [_move(stream, post, outcomes) if post else None for stream, post in zip(streams, posts)]


def _move(stream: Stream, post: Posted, outcomes: _Outcomes) -> Move | None:
    bars, said, size = bytes(post.bars), post.closed, stream.layout.itemsize
    timeframe, before = stream.timeframe, stream.newest
    if len(bars) > size:
        earlier = bisect_left(memoryview(bars).cast("q")[:: size // 8], before) * size
        if earlier and not stream.has(bars[:earlier]):
            return None
        bars = bars[earlier:]
        if len(bars) > (MOST_STEPS if stream.count else validation.SPACING_SAMPLE - 1) * size:
            return None
    added, revised, unfinished, at = 0, 0, stream.unfinished, len(said) - len(bars) // size
    repeats, unpack = False, _without_inputs(size)
    for bar in unpack.iter_unpack(bars) if len(bars) != size else (unpack.unpack(bars),):
        time, differs = bar[0], True
        if time <= before:
            if added or revised or repeats:
                return None
            if time < before:
                return Move(b"", 0, 0, unfinished, before) if stream.has(bars) else None
            if isnan(bar[-1]) and not isnan(PACKED_BAR.unpack_from(stream.bar())[-1]):
                return None  # it has to keep the stored spread
            differs = bars[:size] != stream.bar()
        outcome, is_unfinished, latest = outcomes[timeframe, before, time, said[at], differs, unfinished]
        if not plainly_valid(bar, latest):
            return None
        if outcome == merge.ADDED:
            added, unfinished = added + 1, is_unfinished
        elif outcome == merge.REVISED:
            revised, unfinished = 1, is_unfinished
        elif outcome == merge.IGNORED:
            repeats = True
        else:
            return None
        before, at = time, at + 1
    return Move(bars[size:] if repeats else bars, added, revised, unfinished, before)


@cache
def _without_inputs(size: int) -> Struct:
    return Struct(f"{PACKED_BAR.format}{size - PACKED_BAR.size}x")
