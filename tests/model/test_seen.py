import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barcast.model.bars.series import NO_BARS, PRICES
from barcast.model.bars.simulate import simulate
from barcast.model.segments import Segments
from barcast.model.snapshots.seen import STRIDE, WINDOW, Seen

BARS = simulate(6000, decimals=2)
SEEN = Seen().adding(BARS[1000:5000])


def ticks(seed, tick, count=150_000):
    """A market that stays within a few ticks of one price."""
    bars = simulate(count, seed=seed, timeframe=60)
    wander = np.cumsum(np.log(bars["close"] / bars["open"]))
    bars["close"] = 100 + tick * np.round(np.sin(wander * 100) * 0.1 / tick)
    return bars


def followed(seen, bars, left=0, previous=0.0):
    values = []
    for close in bars["close"].tolist():
        left, previous = seen.follow(left, previous, close), close
        values.append(left)
    return values


def test_the_range_is_found_exactly():
    assert np.flatnonzero(SEEN.mask(BARS)).tolist() == list(range(1000, 5000))
    flagged = np.flatnonzero(SEEN.left(BARS) > 0)
    assert flagged.tolist() == list(range(flagged[0], 5000))
    assert 1000 < flagged[0] < 1000 + 2 * WINDOW


@given(st.integers(1000, 4800), st.integers(200, 3000), st.integers(-8, 8), st.integers(-(10**8), 10**8))
def test_a_shifted_and_rescaled_slice_is_recognised(first, count, power, shift):
    bars = BARS[first : first + count].copy()
    bars["time"] += shift
    bars["volume"] = np.nan
    for name in PRICES:
        bars[name] = [float(f"{price}e{power}") for price in bars[name]]
    assert (SEEN.mask(bars) == (np.arange(first, first + len(bars)) < 5000)).all()


def test_live_flags_equal_those_of_history_and_resume_from_a_short_tail():
    left = SEEN.left(BARS)
    assert followed(SEEN, BARS) == left.tolist()
    assert (SEEN.left(BARS[:3000]) == left[:3000]).all()
    resumed = int(SEEN.left(BARS[2810:3000])[-1])
    assert followed(SEEN, BARS[3000:], resumed, float(BARS["close"][2999])) == left[3000:].tolist()


def test_flat_runs_and_absurd_prices_are_followed_too():
    bars = BARS[:2000].copy()
    bars["close"][500:900], bars["close"][1200:1204], bars["close"][1900:] = 7, [1e308, 1e-308, 1e308, 5e-324], 9
    seen = Seen().adding(bars[:1950])
    assert seen.mask(bars).sum() == 1950
    assert followed(seen, bars) == seen.left(bars).tolist()


def test_a_corrected_bar_leaves_no_hole_and_other_bars_soon_stop_matching():
    bars = BARS.copy()
    bars["close"][3000] += 1
    assert SEEN.mask(bars)[1000:5000].all()
    bars[3000:] = simulate(3000, seed=1)
    assert not SEEN.mask(bars)[3000 + STRIDE :].any()


@pytest.mark.parametrize("tick", [0.01, 0.04, 0.1, 0.15, 1.0])
def test_coarse_ticks_and_flat_prices_match_nothing_else(tick):
    seen, other = Seen().adding(ticks(1, tick)), ticks(2, tick)
    assert not seen.mask(other).any() and not (seen.left(other) > 0).any()


def test_ticks_with_enough_variety_are_recognised_and_flat_prices_leave_no_anchor():
    assert Seen().adding(ticks(1, 0.01)).mask(ticks(1, 0.01)).mean() > 0.99
    assert not len(Seen().adding(ticks(1, 1.0)).anchors)


def test_it_grows_with_new_bars_alone():
    seen = Seen().adding(BARS)
    assert seen.anchors.nbytes < len(BARS) / 5
    again = seen
    for first in range(0, 3000, 97):
        again = again.adding(BARS[first : first + 2500])
    assert (again.anchors == seen.anchors).all()

    sliding = Seen()
    for last in range(1000, 6001, 500):
        sliding = sliding.adding(BARS[last - 1000 : last])
        assert sliding.mask(BARS).sum() == last and sliding.is_valid()
    assert len(sliding.anchors) < 1.5 * len(seen.anchors)


@pytest.mark.parametrize("bars", [NO_BARS, BARS[:1], BARS[:WINDOW]])
def test_too_few_bars_are_no_error(bars):
    assert not len(Seen().adding(bars).anchors)
    for seen in (Seen(), SEEN):
        assert seen.mask(bars).tolist() == (seen.left(bars) > 0).tolist() == [False] * len(bars)


def test_streams_back_to_back_are_judged_as_each_alone():
    parts = [BARS[2000:2300], simulate(60, seed=9), BARS[:300], BARS[4800:5100], BARS[3000:3001]]
    together = SEEN.left(np.concatenate(parts), Segments(list(map(len, parts))))
    assert ((together > 0) == np.concatenate([SEEN.left(part) > 0 for part in parts])).all()
    assert together[299] == SEEN.left(parts[0])[-1] > 0
