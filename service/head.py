"""The newest end of a stream, held in memory so that a live bar reads nothing from the store.

A head is only a cache of one version of the stream under one model. If the store has moved on, the head's next
append is refused and it is read again.
"""

import math
import struct

import msgspec

from barcast.model import drift, signal
from barcast.model.bars import PACKED_BAR, Bar
from barcast.model.forecast import DRIFT, HORIZONS, IN_SAMPLE, LEVELS, PACKED_HEAD, ROW
from barcast.model.forecaster import Warm
from barcast.model.screen import EARLIEST, is_running, latest_open, plainly_valid
from barcast.model.snapshot import Snapshot
from barcast.service.posts import Post
from barcast.service.store.streams import Stored

TAIL = 128  # bars remembered, so that an overlapping fetch stays on the live path
MOST_STEPS = 16  # past this, one pass over the sequence is quicker
BAR_BYTES = PACKED_BAR.size


def _reader(field: str, skip: int = 0, count: int = 1) -> struct.Struct:
    """Reads `count` numbers of a row's field."""
    assert ROW.fields
    return struct.Struct(f"<{ROW.fields[field][1] + 4 * skip}x{count}f")


_EDGES = {horizon: _reader("edge_bps", index) for index, horizon in enumerate(HORIZONS)}
_MARKS, _NEXT_BAR = _reader("marks"), _reader("returns", count=len(LEVELS))
_CALM = 0.0, 0.0  # the drift test's first state


class Step(msgspec.Struct, gc=False):
    bar: Bar
    packed: bytes
    adds: bool  # otherwise it revises the newest bar
    running: bool


class Head:
    """`bars`, `rows` and `lefts` (the in-sample countdowns) each start with the newest bar's, and go back."""

    __slots__ = (
        "bars",
        "count",
        "drifting",
        "forecast",
        "id",
        "issued",
        "lefts",
        "logged",
        "name",
        "preview",
        "read_at",
        "rows",
        "settings",
        "slot",
        "snapshot",
        "tail",
        "unfinished",
        "version",
    )

    def __init__(self, stored: Stored, snapshot: Snapshot, warm: Warm | None) -> None:
        entry = stored.entry
        self.name, self.id, self.version, self.read_at = entry.name, entry.id, entry.version, entry.version
        self.settings, self.unfinished, self.snapshot = entry.settings, entry.unfinished, snapshot
        self.count, self.tail = stored.earlier + len(stored.bars), bytearray(stored.bars[-TAIL:].tobytes())
        self.issued, self.logged, self.slot = stored.last_issued, stored.logged, -1
        self.bars: tuple[Bar | None, ...] = (*stored.bars[:-4:-1].tolist(), None, None, None)[:3]
        self.rows, self.lefts, self.forecast, self.preview = (b"", b""), (0, 0), b"", b""
        if warm:
            lefts = snapshot.seen.left(stored.bars[-256:])[-2:].tolist()
            self.rows, self.lefts = (warm.rows[-1:].tobytes(), warm.rows[:1].tobytes()), (lefts[-1], lefts[0])
        self.settle()

    def plan(self, post: Post, now: float) -> list[Step] | None:
        """The steps for a post that only repeats recent bars, revises the newest or adds a few; otherwise None.

        It is a shortcut: what it accepts, `screen` and `merge` would treat in the same way.
        """
        newest, timeframe, steps = self.bars[0], self.name[1], []
        bars = post.in_utc(post.options.apply(self.settings).timezone, newest) if post.local else post.bars
        front, last, latest = newest[0] if newest else EARLIEST - timeframe, EARLIEST - 1, latest_open(timeframe, now)
        for index, bar in enumerate(bars):
            opened, packed, closed = bar[0], PACKED_BAR.pack(*bar), post.closed[index]
            if opened <= last or not plainly_valid(bar, latest):
                return None
            last = opened
            running = bar is bars[-1] and is_running(opened, timeframe, now) if closed is None else not closed
            if 2 * (opened - front) >= timeframe:
                steps.append(Step(bar, packed, True, running))
                front = opened
            elif opened == front:
                differs = not self.tail.endswith(packed)
                if (differs or not running) if self.unfinished else (differs and not running):
                    steps.append(Step(bar, packed, False, running))
            elif packed not in self.tail:
                return None
        return steps if len(steps) <= MOST_STEPS else None

    def take(self, step: Step, row: bytes) -> None:
        """Moves on by one step, whose row the device has computed."""
        if step.adds:
            self.count += 1
            del self.tail[: -(TAIL - 1) * BAR_BYTES]
            self.tail += step.packed
            (before, earlier, _), (row_before, _), (left, _) = self.bars, self.rows, self.lefts
        else:
            self.tail[-BAR_BYTES:] = step.packed
            (_, before, earlier), (_, row_before), (_, left) = self.bars, self.rows, self.lefts
        self.bars, self.rows, self.unfinished = (step.bar, before, earlier), (row, row_before), step.running
        self.lefts = self.snapshot.seen.follow(left, before, step.bar), left

    def steps_to(self, ahead: "Head") -> list[Step] | None:
        """The live steps that led from this version to a later head's, if its tail still shows them."""
        size = (ahead.count - self.count + 1) * BAR_BYTES
        if ahead.id != self.id or ahead.read_at > self.version or not self.count or size > len(ahead.tail):
            return None
        bars = PACKED_BAR.iter_unpack(ahead.tail[-size:])
        return [Step(bar, PACKED_BAR.pack(*bar), index > 0, ahead.unfinished) for index, bar in enumerate(bars)]

    def settle(self, issued_at: float = 0.0) -> bytes:
        """Brings `forecast` and `preview` up to date. Given a time, it issues the forecast if it may, and gives it."""
        back = 1 if self.unfinished else 0
        closed, state = self.bars[back], _CALM
        if self.issued:
            last = PACKED_HEAD.unpack_from(self.issued)
            time, state = last[0], last[7:9]
            if closed is None or closed[0] < time + back:  # an issued forecast is final once a later bar exists
                issued_at = 0.0
            elif issued_at and (before := self.bars[back + 1]) and before[0] == time:
                quantiles = _NEXT_BAR.unpack_from(self.issued, PACKED_HEAD.size)
                state = drift.update(state, quantiles, math.log(closed[4]) - math.log(before[4]))
        self.drifting = drift.drifting(state)
        self.forecast = self._record(back, state, issued_at)
        self.preview = self._record(0, state, 0.0) if back else b""
        if not (issued_at and closed):
            return b""
        self.issued = self.forecast
        return self.issued

    def _record(self, back: int, state: tuple[float, float], issued_at: float) -> bytes:
        if (bar := self.bars[back]) is None:
            return b""
        snapshot, settings, row, count = self.snapshot, self.settings, self.rows[back], self.count - back
        cost_bps, horizon, side = settings.cost_bps, settings.horizon, 0
        flags = int(_MARKS.unpack_from(row)[0]) | IN_SAMPLE * (self.lefts[back] > 0) | DRIFT * self.drifting
        warmup_left = snapshot.warmup_bars - count if count < snapshot.warmup_bars else 0
        if back or not self.unfinished:  # a preview is never a trade
            side = signal.side(_EDGES[horizon].unpack_from(row)[0], cost_bps, warmup_left, flags)
        head = PACKED_HEAD.pack(
            bar[0],
            bar[4],
            issued_at,
            cost_bps,
            snapshot.id.encode(),
            count % snapshot.shape.units,
            warmup_left,
            state[0],
            state[1],
            flags,
            side,
            horizon,
            settings.long_only,
        )
        return head + row
