"""Moving many streams on by their new bars, and building the forecasts that follow."""

import logging
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from barcast.model.bars.series import BAR
from barcast.model.features.inputs import packed_values
from barcast.model.forecast.record import Outputs, Rows
from barcast.model.forecast.slots import Slots
from barcast.model.live import building
from barcast.model.live.planner import Move
from barcast.model.live.stream import Forecaster, Stream, take
from barcast.model.snapshots.seen import Seen

type Launch = dict[Forecaster, Stream]
log = logging.getLogger(__name__)
_pack_step = struct.Struct(f"<4i{BAR.itemsize}s").pack


def advance(moves: Sequence[Move[Any]], now: float) -> None:
    step(moves)
    alike: dict[bool, list[Stream]] = {}
    for move in moves:
        alike.setdefault(move.issues, []).extend(move.streams)
    for issues, streams in alike.items():
        forecast(streams, now, issues=issues)


def step(moves: Sequence[Move[Any]]) -> None:
    """Runs every stream's first new bar in one launch, then every second one, and so on."""
    turn = 0
    while moves := [move for move in moves if turn < move.added + move.revised]:
        lanes: defaultdict[tuple[Slots, Outputs], Launch] = defaultdict(dict)
        for move in moves:
            _take_turn(move, turn, lanes)
        for lane, taking in lanes.items():
            try:
                _step(*lane, taking)
            except Exception:
                if any(each is stream.forecasters[0] for each, stream in taking.items()):
                    raise
                log.exception("A shadow failed. It is left out until its stream is next warmed.")
                for each, stream in taking.items():
                    stream.forecasters.remove(each)
        turn += 1


def _take_turn(move: Move[Any], turn: int, lanes: defaultdict[tuple[Slots, Outputs], Launch]) -> None:
    """Gives each stream one of its bars, and each of its forecasters the step for it and a place in a launch."""
    size, adds = move.streams[0].layout.itemsize, turn >= move.revised
    bars = [own[turn * size : (turn + 1) * size] for own in move.bars] if move.added + move.revised > 1 else move.bars
    take(move.streams, bars, adds=adds)
    for stream, bar in zip(move.streams, bars):
        stream.unfinished, stream.newest = move.unfinished, move.newest
        for each in stream.forecasters:
            if adds:
                each.state_before, each.row_before = each.state, each.row
            each.step = _pack_step(each.slot, stream.count, stream.timeframe, each.model, bar)
            lanes[each.lane][each] = stream


def _step(slots: Slots, outputs: Outputs, taking: Launch) -> None:
    rows = _launch(slots, outputs, taking)
    size, start = len(rows) // len(taking), 0
    alike: defaultdict[Seen, list[Forecaster]] = defaultdict(list)
    for each in taking:
        each.row = rows[start : (start := start + size)]
        alike[each.seen].append(each)
    for seen, group in alike.items():
        states = building.states(seen, [each.state_before for each in group], [each.step for each in group])
        for each, state in zip(group, states):
            each.state = state


def other_rows(streams: Sequence[Stream], outputs: Outputs) -> list[Rows]:
    """The newest bars' rows for other outputs than the streams' own. A step over the same bar again changes nothing."""
    launches: dict[Slots, Launch] = {}
    for stream in streams:
        each = stream.forecasters[0]
        each.step = _pack_step(each.slot, stream.count, stream.timeframe, each.model, stream.bar())
        launches.setdefault(each.slots, {})[each] = stream
    found: dict[Stream, Rows] = {}
    for slots, taking in launches.items():
        rows = np.frombuffer(_launch(slots, outputs, taking), outputs.row)
        found.update(zip(taking.values(), rows[:, None]))
    return [found[stream] for stream in streams]


def _launch(slots: Slots, outputs: Outputs, taking: Launch) -> bytes:
    """The rows of their steps, back to back."""
    values = None
    if next(iter(taking)).snapshot.inputs:  # models that share slots read as many
        pairs = taking.items()
        values = np.array([packed_values(stream.bar(), stream.layout, each.snapshot.inputs) for each, stream in pairs])
    return slots.step_packed(b"".join([each.step for each in taking]), outputs, values)


def forecast(streams: Sequence[Stream], now: float, *, issues: bool = False) -> None:
    """Brings each forecaster's `forecast` and `preview` up to date. If it `issues`, the first is also `issued`."""
    alike: defaultdict[tuple[struct.Struct, bool], list[Forecaster]] = defaultdict(list)
    for stream in streams:
        for each in stream.forecasters:
            alike[each.reader, stream.unfinished].append(each)
    for (reader, unfinished), group in alike.items():
        if closed := [each for each in group if (each.row_before if unfinished else each.row)]:
            for each, made in zip(closed, building.forecasts(_parts(closed, unfinished), reader, now, issues, True)):
                each.forecast, each.preview = made, b""
                if issues:
                    each.issued = made
        if unfinished:
            for each, made in zip(group, building.forecasts(_parts(group, False), reader, now, False, False)):
                each.preview = made


def _parts(group: list[Forecaster], before: bool) -> tuple[list[bytes], ...]:
    """What their forecasts are built from, at the newest bar or the one `before` it."""
    return (
        [each.state_before if before else each.state for each in group],
        [each.terms for each in group],
        [each.row_before if before else each.row for each in group],
        [each.issued for each in group],
    )
