"""The closes that a book's correlations rest on, kept so that asking again after a new bar reads no stored ones."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from barcast.model.bars.series import Bars
from barcast.model.layouts import Layout
from barcast.model.risk.assessment import MOST_POSITIONS
from barcast.model.segments import back_to_back
from barcast.service.serving.cache import CachedStream
from barcast.service.store.streams import Name, Streams

CLOSE = np.dtype([("time", "<i8"), ("close", "<f8")])


@dataclass
class _Kept:
    closes: Bars


@lru_cache(maxsize=2 * MOST_POSITIONS)
def _kept(stream_id: int, read_at: int) -> _Kept:
    """A cached stream is read anew after any change but a live bar, and so never meets closes that were replaced."""
    return _Kept(np.empty(0, CLOSE))


@dataclass(frozen=True)
class Closes:
    """One stream's times and closes, from a copy of its newest closed bars and from those kept before them."""

    name: Name
    tail: bytes
    layout: Layout
    count: int
    kept: _Kept

    @staticmethod
    def of(stream: CachedStream) -> Closes:
        """On the event loop. A bar that is not committed yet may never be, so nothing is kept with it."""
        tail = bytes(stream.tail[: len(stream.tail) - stream.unfinished * stream.layout.itemsize])
        kept = _Kept(np.empty(0, CLOSE)) if stream.committing else _kept(stream.id, stream.read_at)
        return Closes(stream.name, tail, stream.layout, stream.count - stream.unfinished, kept)

    def read(self, streams: Streams, start: int, end: int, limit: int) -> Bars:
        """The newest `limit` from `start` to `end`. Blocks."""
        known, tail = self.kept.closes, _closes(np.frombuffer(self.tail, self.layout))
        if len(known) and len(tail) and tail["time"][0] <= known["time"][-1]:
            joined = back_to_back([known[: known["time"].searchsorted(tail["time"][0])], tail])
            times, self.kept.closes = joined["time"], joined[-max(len(known), limit) :]
            found = joined[times.searchsorted(start) : times.searchsorted(end, "right")][-limit:]
            if len(found) == limit or times[0] <= start or len(joined) == self.count:
                return found
        self.kept.closes = found = _closes(streams.bars(self.name, start, end, limit)[1])
        return found


def _closes(bars: Bars) -> Bars:
    made = np.empty(len(bars), CLOSE)
    made["time"], made["close"] = bars["time"], bars["close"]
    return made
