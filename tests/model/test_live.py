"""The live path in process: whatever many streams are posted at once, it does what merging and a backtest would."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barcast.kernels.device import open_device
from barcast.model import elementwise
from barcast.model.bars import merge
from barcast.model.bars.series import Series, bar_dtype
from barcast.model.bars.settings import Settings
from barcast.model.bars.simulate import simulate
from barcast.model.bars.validation import screen
from barcast.model.errors import BarcastError
from barcast.model.forecast.forecaster import Runner
from barcast.model.forecast.record import DRIFT, IN_SAMPLE, unpack
from barcast.model.forecast.slots import Slots
from barcast.model.layouts import convert
from barcast.model.live import planner, stepping
from barcast.model.live.stream import Forecaster, Stream
from barcast.model.snapshots.snapshot import bundled
from tests.traffic import as_reply, assert_same, offline

HOUR, STREAMS = 3600, 6
BARS = simulate(800, seed=4, clustering=0.4)
NOW = 1.6e9
FAULTS = {"low": 1e9, "close": np.nan, "volume": -2.0, "spread": np.inf, "time": 1}

posts = st.fixed_dictionaries(
    {
        "offsets": st.builds(range, st.integers(-4, 1), st.integers(1, 5)) | st.lists(st.integers(-3, 3), max_size=3),
        "nudged": st.sampled_from([None, None, 0, -1]),
        "spread": st.sampled_from([np.nan, np.nan, 0.01]),
        "fault": st.sampled_from([None] * 20 + list(FAULTS)),
        "said": st.lists(st.sampled_from([merge.UNSAID] * 3 + [merge.CLOSED, merge.UNFINISHED]), min_size=9),
    }
)


def posted_to(stored, offsets, nudged, spread, fault, said):
    """Bars around the stream's newest, and what is said of each."""
    at = np.searchsorted(BARS["time"], stored["time"][-1]) if len(stored) else 4
    bars = convert(BARS[[abs(at + offset) for offset in offsets]], stored.dtype)
    bars["spread"] = spread
    if len(bars) and nudged is not None:
        bars["close"][nudged] *= 1.0001
    if len(bars) and fault:
        bars[fault][-1] += FAULTS[fault]
    return bars, np.array(said[: len(bars)], np.uint8)


def merged(stored, unfinished, bars, said, now):
    kept = screen(bars, HOUR, strict=True, stored=stored, now=now)
    return merge.merge(
        stored, unfinished, kept.bars, merge.are_unfinished(said[kept.source], kept.bars["time"], HOUR, now)
    )


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 20]), st.booleans(), st.booleans(), posts), max_size=12), st.floats(0, 4)
)
def test_a_plan_is_what_merging_would_do(cases, hours):
    now, streams, sent = BARS["time"][20] + hours * HOUR, [], []
    for count, unfinished, has_inputs, post in cases:
        stored = convert(BARS[20 - count : 20], bar_dtype(("funding",) * has_inputs))
        streams.append(Stream(HOUR, Settings(), stored, count, unfinished and count > 0))
        sent.append((stored, streams[-1].unfinished, *posted_to(stored, **post), now))
    moves = planner.plan(streams, [planner.Posted(bars.tobytes(), said.tobytes()) for *_, bars, said, _ in sent], now)
    planned = {at: (move, own) for move in moves for at, own in zip(move.places, move.bars, strict=True)}
    assert all(move.streams == [streams[at] for at in move.places] for move in moves)
    for at, (stored, unfinished, bars, *rest) in enumerate(sent):
        move, own = planned.get(at, (None, b""))
        try:
            expected = merged(stored, unfinished, bars, *rest)
        except BarcastError:
            assert move is None
            continue
        if move:
            assert (move.added, move.revised, move.unfinished) == (
                expected.added,
                expected.revised,
                expected.unfinished,
            )
            assert stored[: len(stored) - move.revised].tobytes() + own == expected.bars.tobytes()
        else:
            in_order = (np.diff(bars["time"]) > 0).all()
            assert not (in_order and len(stored) and (bars["time"] >= stored["time"][-1]).all()), "it is only a step"


@pytest.mark.parametrize("count", [3, 3 * elementwise.WORTH_ARRAYS])
@pytest.mark.parametrize(("field", "value"), {"low": 1e9, "close": np.nan, "spread": np.inf, "time": 2**40}.items())
def test_streams_that_stand_alike_share_a_move_and_a_bad_bar_holds_up_only_its_own(count, field, value):
    streams, bars = [Stream(HOUR, Settings(), BARS[:20], 20, False) for _ in range(count)], BARS[20:21].repeat(count)
    bars["volume"] = np.arange(count)
    bars[field][1] = value
    (move,) = planner.plan(streams, [planner.Posted(bar.tobytes(), bytes([merge.UNSAID])) for bar in bars], NOW)
    assert (move.places, b"".join(move.bars)) == ([0, *range(2, count)], np.delete(bars, 1).tobytes())


@pytest.fixture(scope="module")
def device():
    model = replace(bundled(), seen=bundled().seen.adding(BARS[:420]))
    return model, Runner(open_device()), Slots(open_device(), model, STREAMS)


@settings(max_examples=12)
@given(st.lists(st.lists(posts, min_size=STREAMS, max_size=STREAMS), min_size=3, max_size=6))
def test_streams_stepped_together_forecast_as_a_backtest_does(device, rounds):
    model, runner, slots = device
    choices = [
        {"cost_bps": 0},
        {"cost_bps": 0.1, "horizon": 16, "long_only": True},
        {"risk_per_trade": 0.001, "cost_bps": 0},
    ]
    histories, streams = [BARS[:count] for count in (0, 1, 254, 415, 500, 600)], []
    for slot, bars in enumerate(histories):
        chosen, warm = (
            Settings(**choices[slot % 3]),
            runner.warm(model, [Series("", HOUR, bars)])[0] if len(bars) else None,
        )
        streams.append(Stream(HOUR, chosen, bars, len(bars), False))
        streams[-1].forecasters = [Forecaster(model, streams[-1], warm, b"")]
        streams[-1].forecasters[0].load(slots, slot, warm)
    for sent in rounds:
        made = [posted_to(bars, **post) for bars, post in zip(histories, sent, strict=True)]
        moves = planner.plan(streams, [planner.Posted(bars.tobytes(), said.tobytes()) for bars, said in made], NOW)
        live, issues = (
            [at for move in moves for at in move.places],
            [move.issues for move in moves for _ in move.places],
        )
        expected = [merged(histories[at], streams[at].unfinished, *made[at], NOW) for at in live]
        stepping.advance(moves, NOW)
        assert issues == [each.fresh for each in expected]
        for at, after, issued in zip(live, expected, issues, strict=True):
            histories[at], (served,) = after.bars, streams[at].forecasters
            assert bool(served.preview) == after.unfinished
            assert not issued or unpack(served.issued)["issued_at"] == NOW
            records = [record for record in (served.forecast, served.preview) if record]
            assert len(records) == min(len(after.bars), 1 + after.unfinished)
            whole = offline(after.bars, model, **choices[at % 3]) if records else ()
            for record, wanted in zip(records, whole[len(whole) - len(records) :], strict=True):
                assert_same(as_reply(unpack(record)), wanted, held=record is served.preview)


def test_a_shadow_that_fails_leaves_the_served_forecast_alone(device):
    model, runner, slots = device
    bars, broken = BARS[:300], Slots(open_device(), model, 1)
    stream, (warm,) = Stream(HOUR, Settings(), bars, len(bars), False), runner.warm(model, [Series("", HOUR, bars)])
    stream.forecasters = [Forecaster(model, stream, warm, b"") for _ in range(2)]
    for forecaster, own in zip(stream.forecasters, (slots, broken), strict=True):
        forecaster.load(own, 0, warm)
    broken.close()
    stepping.advance(planner.plan([stream], [planner.Posted(BARS[300].tobytes(), bytes([merge.CLOSED]))], NOW), NOW)
    (served,) = stream.forecasters
    assert_same(as_reply(unpack(served.issued)), offline(BARS[:301], model)[-1])


def test_the_drift_test_goes_on_when_a_stream_changes_its_horizons(device):
    model, runner, slots = device

    def drift_after(horizons, issued):
        chosen, bars = Settings(horizons=horizons), BARS[:500]
        (warm,) = runner.warm(model, [Series("", HOUR, bars)], chosen.outputs)
        stream = Stream(HOUR, chosen, bars, len(bars), False)
        stream.forecasters = [Forecaster(model, stream, warm, issued)]
        stream.forecasters[0].load(slots, 0, warm)
        stepping.advance(planner.plan([stream], [planner.Posted(BARS[500].tobytes(), b"\0")], NOW), NOW)
        return unpack(stream.forecasters[0].issued)["drift"][0].tolist()

    last = offline(BARS[:500], model)[-1:].copy()
    last["drift"] = 7, -7
    assert drift_after((4, 8), last.tobytes()) == drift_after((1, 4, 16), last.tobytes()) != [7, -7]
    assert drift_after((4, 8), b"") == [0, 0]


def test_arrays_and_plain_numbers_give_the_same_bytes(device, monkeypatch):
    """Through a trained range and out of it, with flat closes, previews, revisions, and jumps that raise `drift`."""
    model, runner, slots = device
    wild = BARS.copy()
    for name in ("open", "high", "low", "close"):
        wild[name][440:] *= 1.01 ** np.arange(len(BARS) - 440)
        wild[name][450:453] = wild[name][449]

    def run():
        streams, made = [], []
        for slot, horizons in enumerate([(1, 4, 16), (1, 4, 16), (4, 8), (4, 8)]):
            bars, chosen = wild[: 400 - 9 * slot], Settings(horizons=horizons, cost_bps=0.1 * slot)
            (warm,) = runner.warm(model, [Series("", HOUR, bars)], chosen.outputs)
            streams.append(stream := Stream(HOUR, chosen, bars, len(bars), False))
            stream.forecasters = [Forecaster(model, stream, warm, b"")]
            stream.forecasters[0].load(slots, slot, warm)
        for turn in range(160):
            said = bytes([merge.UNFINISHED if turn % 7 == 3 else merge.CLOSED])
            sent = [planner.Posted(wild[each.count - each.unfinished].tobytes(), said) for each in streams]
            stepping.advance(planner.plan(streams, sent, NOW), NOW)
            made += [(each.forecasters[0].forecast, each.forecasters[0].preview) for each in streams]
        return made

    plain = run()
    monkeypatch.setattr(elementwise, "WORTH_ARRAYS", 1)
    assert run() == plain
    flags = {int(unpack(forecast)["flags"][0]) & (DRIFT | IN_SAMPLE) for forecast, _ in plain}
    assert flags >= {0, DRIFT, IN_SAMPLE} and any(preview for _, preview in plain)
