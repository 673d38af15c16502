"""The newest end of a stream, and what each of its models has made of it: all that the next bar needs."""

from collections.abc import Sequence

from barcast.model.bars.series import BAR, PACKED_BAR, Bars, bar_dtype, input_names
from barcast.model.bars.settings import Settings
from barcast.model.forecast.forecaster import Warm
from barcast.model.forecast.record import DRIFT, FORECAST, Outputs
from barcast.model.forecast.slots import Slots
from barcast.model.layouts import struct_of
from barcast.model.live.building import NO_STATE, NO_TIME, STATE, as_last_issued, terms
from barcast.model.snapshots.snapshot import Snapshot

TAIL = 128  # bars remembered, so that an overlapping fetch stays on the live path
LONGEST_TAIL = 1024  # for a stream whose posts repeat more
_NO_BAR = PACKED_BAR.pack(NO_TIME, *[0] * 6)
_bar = struct_of(BAR, "time", "close", "spread").unpack_from
_flags = struct_of(FORECAST, "flags").unpack_from


class Stream:
    """A stream's own state, which depends on no model. `tail` is its newest bars, packed in `layout`.

    It `is_plain` if its bars are stamped at the open, and it has no part in derived timeframes.
    """

    __slots__ = ("count", "forecasters", "is_plain", "layout", "newest", "settings", "tail", "timeframe", "unfinished")

    def __init__(self, timeframe: int, settings: Settings, bars: Bars, count: int, unfinished: bool) -> None:
        self.timeframe, self.settings, self.count, self.unfinished = timeframe, settings, count, unfinished
        self.layout = bar_dtype(input_names(bars.dtype))  # the very object that posts have, as they compare by identity
        self.is_plain = settings.stamped_at == "open" and not (settings.derive or settings.derived_from)
        self.tail = bytearray(bars[-TAIL:].tobytes())
        self.newest = int(bars["time"][-1]) if len(bars) else NO_TIME
        self.forecasters: list[Forecaster] = []  # the one that is served, and then any shadow

    def bar(self, back: int = 0) -> bytes:
        """The newest bar, or the one so many before it. Empty if there is none."""
        size = self.layout.itemsize
        end = len(self.tail) - back * size
        return bytes(self.tail[end - size : end]) if end > 0 else b""

    def has(self, bars: bytes) -> bool:
        """Whether these bars are among the newest, just as they are and in a row."""
        return self.tail.find(bars) % self.layout.itemsize == 0

    def remember(self, repeats: int, bars: Bars) -> None:
        """After a post that repeated this many of the stream's `bars`, keeps enough of them for the next."""
        if repeats >= TAIL:
            self.tail = bytearray(bars[-min(repeats + TAIL, LONGEST_TAIL) :].tobytes())

    def change(self, settings: Settings) -> None:
        """For settings that alter only the signal, or how times are read."""
        self.settings = settings
        for each in self.forecasters:
            each.terms, each.reader = terms(settings, each.snapshot)


def take(streams: Sequence[Stream], bars: Sequence[bytes], *, adds: bool) -> None:
    """Adds a bar to each stream, or revises its newest. The bars are of one size."""
    size = len(bars[0])
    for stream, bar in zip(streams, bars):
        tail = stream.tail
        if adds:
            stream.count += 1
            if len(tail) >= TAIL * size:
                del tail[:size]
        else:
            del tail[-size:]
        tail += bar


class Forecaster:
    """One model's state for one stream. Its rows and forecasts are packed, and empty where there is no bar.

    `forecast` is that of the newest closed bar, and `preview` that of an unfinished one. `issued` is the last forecast
    to have been issued, by whichever model: it carries the drift test's state.
    """

    __slots__ = (
        *("forecast", "issued", "lane", "layout", "model", "outputs", "preview", "reader", "row", "row_before"),
        *("seen", "slot", "slots", "snapshot", "state", "state_before", "step", "terms"),
    )
    slots: Slots
    lane: tuple[Slots, Outputs]  # what those of one launch share
    step: bytes  # the last that it was launched with

    def __init__(self, snapshot: Snapshot, stream: Stream, warm: Warm | None, issued: bytes) -> None:
        self.snapshot, self.seen = snapshot, snapshot.seen
        self.terms, self.reader = terms(stream.settings, snapshot)
        self.outputs, self.layout = stream.settings.outputs, stream.settings.outputs.forecast
        self.issued = as_last_issued(issued, self.layout)
        self.state = self.state_before = NO_STATE
        self.row = self.row_before = self.forecast = self.preview = b""
        rows, seen = (warm.rows, warm.seen) if warm else ((), ())
        for back, row, left in zip(reversed(range(len(rows))), rows, seen, strict=True):
            bar, before = _bar(stream.bar(back)), _bar(stream.bar(back + 1) or _NO_BAR)[:2]
            self.state_before, self.state = self.state, STATE.pack(stream.count - back, *bar, left, *before)
            self.row_before, self.row = self.row, row.tobytes()
        self.slot, self.model = -1, 0

    @property
    def is_drifting(self) -> bool:
        return bool(self.forecast and _flags(self.forecast)[0] & DRIFT)

    def load(self, slots: Slots, slot: int, warm: Warm | None, model: int = 0) -> None:
        """Takes a place on the device."""
        if warm:
            slots.load(slot, warm)
        self.slots, self.slot, self.model, self.lane = slots, slot, model, (slots, self.outputs)
