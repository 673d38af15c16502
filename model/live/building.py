"""From a live bar to its packed forecast, for any number of streams at once."""

from collections.abc import Sequence
from functools import cache, lru_cache
from operator import add
from struct import Struct
from typing import Any

from barcast.model.bars.settings import Settings
from barcast.model.elementwise import Operations, Packed, apply
from barcast.model.forecast import drift
from barcast.model.forecast.record import DRIFT, FORECAST, IN_SAMPLE, LAYOUTS, LEVELS, STALE
from barcast.model.forecast.signal import decision, has_expired
from barcast.model.forecast.slots import STEP
from barcast.model.layouts import Layout, struct_of
from barcast.model.snapshots.seen import Seen
from barcast.model.snapshots.snapshot import Snapshot

NO_TIME = -(2**40)
STATE = Struct("<qqddqqd")
"""A bar's count, time, close and spread; `Seen.left` at it; and the time and close of the bar before it."""
NO_STATE = STATE.pack(0, NO_TIME, 0, 0, 0, NO_TIME, 0)
_TERMS = Struct("<dff12siiii")
_STEP = struct_of(STEP, "count", "time", "close", "spread")
_HEAD = struct_of(FORECAST, *(FORECAST.names or ())[:-1])  # all that comes before the row


def states(seen: Seen, before: Packed, steps: Packed) -> list[bytes]:
    """The state at each step's bar, from that at the bar before."""
    return apply(_state, seen, STATE, (STATE, _STEP), (before, steps))


def _state(seen: Seen, ops: Operations, before: Sequence[Any], step: Sequence[Any]) -> tuple[Any, ...]:
    (_, time_before, close_before, _, left, _, _), (count, time, close, spread) = before, step
    return count, time, close, spread, seen.follow(left, close_before, close, ops), time_before, close_before


def terms(settings: Settings, snapshot: Snapshot) -> tuple[bytes, Struct]:
    """What a stream's settings and its model add to each forecast, and what reads its rows."""
    return _terms(settings, snapshot.id, snapshot.shape.units, snapshot.warmup_bars)


@lru_cache(maxsize=1024)
def _terms(settings: Settings, snapshot: str, units: int, warmup_bars: int) -> tuple[bytes, Struct]:
    limits = settings.cost_bps, settings.risk_per_trade, settings.max_leverage
    packed = _TERMS.pack(*limits, snapshot.encode(), settings.horizon, settings.long_only, units, warmup_bars)
    return packed, _row_reader(settings.outputs.row, settings.horizons.index(settings.horizon))


@cache
def _row_reader(row: Layout, traded: int) -> Struct:
    whole = slice(None)
    return struct_of(row, edge_bps=slice(traded, traded + 1), marks=whole, price_step=whole, lifetime=whole)


@cache
def _issued_reader(size: int) -> Struct:
    """Reads a packed forecast's time, its drift state, and its quantiles for the next bar."""
    next_bar = "next_returns" if "next_returns" in (LAYOUTS[size]["row"].names or ()) else "returns"
    return struct_of(LAYOUTS[size], "time", "drift", **{next_bar: slice(len(LEVELS))})


def as_last_issued(record: bytes, layout: Layout) -> bytes:
    """What the drift test needs of a stream's last issued forecast, if it has one, as a record of this layout."""
    if len(record) == layout.itemsize:
        return record
    reader = _issued_reader(layout.itemsize)
    values = _issued_reader(len(record)).unpack_from(record) if record else (2 * NO_TIME, 0, 0, *[0] * len(LEVELS))
    return reader.pack(*values).ljust(layout.itemsize, b"\0")


def forecasts(parts: Sequence[Packed], row_reader: Struct, now: float, issues: bool, closed: bool) -> list[bytes]:
    """The `parts` are states, terms, rows, and the streams' last issued forecasts."""
    forms = STATE, _TERMS, row_reader, _issued_reader(len(parts[3][0]))
    return [*map(add, apply(_head, (now, issues, closed), _HEAD, forms, parts), parts[2])]


def _head(given: tuple[float, bool, bool], ops: Operations, *case: Sequence[Any]) -> tuple[Any, ...]:
    now, issues, closed = given
    state, own_terms, (edge, marks, price_step, lifetime), last = case
    count, time, close, spread, seen, time_before, close_before = state
    least_cost, risk, leverage, snapshot, horizon, long_only, units, warmup_bars = own_terms
    width, side = last[1:3]
    # The drift test moves on when a forecast is issued for the bar after the last one's.
    if issues and ops.any(follows := time_before == last[0]):
        realised, kept = ops.log(close) - ops.log(close_before + (close_before == 0)), 1 - follows
        moved = drift.update((width, side), last[3:], realised, ops)
        width, side = follows * moved[0] + kept * width, follows * moved[1] + kept * side
    flags = ops.whole(marks) | DRIFT * drift.drifting((width, side)) | IN_SAMPLE * (seen > 0)
    flags |= STALE * has_expired(time, lifetime, now)
    facts = close, spread, edge, flags, price_step
    cost, position, warmup_left, trade = decision(facts, least_cost, count, units, warmup_bars, ops)
    trade *= closed  # a preview is never a trade
    return (
        time, close, now * issues, cost, risk, leverage, snapshot, position, warmup_left, width, side,
        horizon, flags, trade, long_only,
    )  # fmt: skip
