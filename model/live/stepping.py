"""Moving many streams on by their new bars, and building the forecasts that follow."""

import logging
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np

from barcast.model.bars.series import BAR
from barcast.model.features.inputs import packed_values
from barcast.model.forecast.record import Outputs, Rows
from barcast.model.forecast.slots import Slots
from barcast.model.live import building
from barcast.model.live.planner import Move
from barcast.model.live.stream import Forecaster, Stream
from barcast.model.snapshots.seen import Seen

type Launch = list[tuple[Stream, Forecaster, bytes]]  # each with its bar
log = logging.getLogger(__name__)
_pack_step = struct.Struct(f"<4i{BAR.itemsize}s").pack
_newest, _before = (attrgetter(f"state{end}", "terms", f"row{end}", "issued") for end in ("", "_before"))


def advance(streams: Sequence[Stream], moves: Sequence[Move], now: float) -> list[bool]:
    """Makes the moves, and says of each stream whether it issued a forecast."""
    # A move issues if its last bar is closed, or if it closes the one before that.
    issues = [
        move.added + stream.unfinished > 1 if move.unfinished else bool(move.bars)
        for stream, move in zip(streams, moves)
    ]
    step(streams, moves)
    forecast(streams, issues, now)
    return issues


def step(streams: Sequence[Stream], moves: Sequence[Move]) -> None:
    """Runs every stream's first new bar in one launch, then every second one, and so on."""
    moving: Iterable[tuple[Stream, Move]] = zip(streams, moves)
    turn = 0
    while moving:
        lanes: defaultdict[tuple[Slots, Outputs], Launch] = defaultdict(list)
        later = []
        for stream, move in moving:
            if not (bar := move.bars):
                continue
            stream.unfinished, stream.newest, adds = move.unfinished, move.newest, turn >= move.revised
            if (steps := move.added + move.revised) > 1:
                size = len(bar) // steps
                bar = bar[turn * size : (turn + 1) * size]
                if turn + 1 < steps:
                    later.append((stream, move))
            stream.take(bar, adds)
            for each in stream.forecasters:
                if adds:
                    each.state_before, each.row_before = each.state, each.row
                lanes[each.slots, each.outputs].append((stream, each, bar))
        for (slots, outputs), taking in lanes.items():
            try:
                _step(slots, outputs, taking)
            except Exception:
                if any(each is stream.forecasters[0] for stream, each, _ in taking):
                    raise
                log.exception("A shadow failed. It is left out until its stream is next warmed.")
                for stream, each, _ in taking:
                    stream.forecasters.remove(each)
        moving, turn = later, turn + 1


def _step(slots: Slots, outputs: Outputs, taking: Launch) -> None:
    (steps, rows), start = _launch(slots, outputs, taking), 0
    size = len(rows) // len(steps)
    alike: defaultdict[Seen, list[tuple[Forecaster, bytes, bytes]]] = defaultdict(list)
    for (_, each, _), own in zip(taking, steps):
        each.row = rows[start : (start := start + size)]
        alike[each.seen].append((each, each.state_before, own))
    for seen, group in alike.items():
        forecasters, before, after = zip(*group)
        for each, state in zip(forecasters, building.states(seen, before, after)):
            each.state = state


def other_rows(streams: Sequence[Stream], outputs: Outputs) -> list[Rows]:
    """The newest bars' rows for other outputs than the streams' own. A step over the same bar again changes nothing."""
    launches: dict[Slots, Launch] = {}
    for stream in streams:
        launches.setdefault(stream.forecasters[0].slots, []).append((stream, stream.forecasters[0], stream.bar()))
    found: dict[Stream, Rows] = {}
    for slots, taking in launches.items():
        rows = np.frombuffer(_launch(slots, outputs, taking)[1], outputs.row)
        found.update(zip((stream for stream, _, _ in taking), rows[:, None]))
    return [found[stream] for stream in streams]


def _launch(slots: Slots, outputs: Outputs, taking: Launch) -> tuple[list[bytes], bytes]:
    """The packed steps, and their rows back to back."""
    steps = [_pack_step(each.slot, stream.count, stream.timeframe, each.model, bar) for stream, each, bar in taking]
    values = None
    if taking[0][1].snapshot.inputs:  # models that share slots read as many
        values = np.array([packed_values(bar, stream.layout, each.snapshot.inputs) for stream, each, bar in taking])
    return steps, slots.step_packed(b"".join(steps), outputs, values)


def forecast(streams: Sequence[Stream], issues: Sequence[bool], now: float) -> None:
    """Brings each forecaster's `forecast` and `preview` up to date. A stream that `issues` makes the first `issued`."""
    alike: defaultdict[tuple[struct.Struct, int, bool, bool], list[Forecaster]] = defaultdict(list)
    for stream, issuing in zip(streams, issues):
        for each in stream.forecasters:
            alike[each.reader, len(each.issued), issuing, stream.unfinished].append(each)
    for (reader, _, issuing, unfinished), group in alike.items():
        if closed := [each for each in group if (each.row_before if unfinished else each.row)]:
            cases = map(_before if unfinished else _newest, closed)
            for each, made in zip(closed, building.forecasts(cases, reader, now, issuing, True)):
                each.forecast, each.preview = made, b""
                if issuing:
                    each.issued = made
        if unfinished:
            for each, made in zip(group, building.forecasts(map(_newest, group), reader, now, False, False)):
                each.preview = made
