import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barcast.model.bars.merge import merge, without
from barcast.model.bars.series import BAR, PRICES, parse_timeframe, timeframe_name
from barcast.model.bars.simulate import simulate
from barcast.model.bars.validation import infer_timeframe, latest_open, plainly_valid, screen
from barcast.model.errors import BarcastError

HOUR, NOW = 3600, 1_700_000_000


def at(*times, price=1.0):
    return np.array([(time, price, price, price, price, np.nan, np.nan) for time in times], BAR)


def scaled(bars, ratio):
    bars = bars.copy()
    for name in PRICES:
        bars[name] = (bars[name] * ratio).round(2)
    return bars


def merged(stored, posted):
    return merge(stored, False, posted, np.zeros(len(posted), bool))


@pytest.mark.parametrize(
    ("text", "name"), [("M5", "5m"), ("H1", "1h"), ("60m", "1h"), ("D1", "1d"), ("7d", "1w"), ("90s", "90s")]
)
def test_a_timeframe_has_one_name(text, name):
    assert timeframe_name(parse_timeframe(text)) == name


@pytest.mark.parametrize("text", ["", "0m", "5M", "13mo", "1y", "h", "-1h", "1.5h", "99999999w", "١h"])
def test_other_timeframes_are_refused(text):
    with pytest.raises(BarcastError, match="not a timeframe"):
        parse_timeframe(text)


odd = st.sampled_from([1.0, 2.0, 0.0, -1.0, np.nan, np.inf, 5e-324, 1e308])


@given(st.tuples(st.sampled_from([-(10**10), 0, NOW, NOW + 5, NOW + 6]), odd, odd, odd, odd, odd))
def test_the_live_shortcut_and_the_screen_agree(bar):
    kept = screen(np.array([(*bar, np.nan)], BAR), HOUR, strict=False, now=NOW)
    assert plainly_valid(latest_open(HOUR, NOW), (*bar, np.nan)) == (len(kept.bars) == 1)
    assert kept.skipped == len(kept.problems) == 1 - len(kept.bars)


def test_only_daily_bars_may_open_tomorrow():
    assert len(screen(at(NOW + 20 * HOUR), 86_400, strict=True, now=NOW).bars) == 1
    with pytest.raises(BarcastError, match="timezone"):
        screen(at(NOW + HOUR), HOUR, strict=True, now=NOW)


@given(st.lists(st.integers(0, 60), max_size=15), st.sets(st.integers(0, 6)))
def test_kept_bars_are_half_a_timeframe_apart_and_no_other_could_be_kept(times, stored):
    stored = sorted(10 * time for time in stored)
    kept = screen(at(*times), 10, strict=False, stored=at(*stored), now=NOW).bars["time"].tolist()
    together = sorted({*kept, *stored})
    assert (np.diff(together) >= 5).all()
    assert all(any(0 < abs(time - other) < 5 for other in together) for time in set(times) - set(kept))


@pytest.mark.parametrize(("step", "found"), [(2 * HOUR, "2h"), (86_400, "1d")])
def test_the_wrong_spacing_is_named(step, found):
    bars = at(*range(0, 20 * step, step))
    with pytest.raises(BarcastError, match=f"mostly {found} apart.*check_spacing=false"):
        screen(bars, HOUR, strict=True)
    assert screen(bars, HOUR, strict=False, check_spacing=False).bars.size


def test_daily_bars_are_daily_across_weekends_and_clock_changes():
    assert infer_timeframe(np.cumsum([0, 86_400, 82_800, 259_200, 90_000, 259_200])) == 86_400
    with pytest.raises(BarcastError, match="give timeframe"):
        infer_timeframe(np.array([0, 259_200]))


@given(st.lists(st.dictionaries(st.integers(0, 12), st.sampled_from([1.0, 2.0]), min_size=1, max_size=2), max_size=12))
def test_a_stream_is_a_set_keyed_by_time(requests):
    stored, model = at(), {}
    for request in requests:
        result = merged(stored, np.concatenate([at(time, price=request[time]) for time in sorted(request)]))
        changed = sorted(time for time in request if model.get(time) != request[time])
        assert (result.added, result.unchanged) == (len(request.keys() - model), len(request) - len(changed))
        model |= request
        assert dict(result.bars[["time", "close"]].tolist()) == model
        assert result.bars["time"].tolist() == sorted(model)
        assert result.first_change == (sorted(model).index(changed[0]) if changed else None)
        stored = result.bars


@pytest.mark.parametrize("ratio", [0.25, 0.995, 10])
@pytest.mark.parametrize("part", [slice(60, None), slice(40), slice(30, 50)])
def test_part_of_a_history_rescaled_is_refused(ratio, part):
    stored = simulate(100, decimals=2)
    with pytest.raises(BarcastError, match="replace=true") as refusal:
        merged(stored, scaled(stored[part], ratio))
    assert refusal.value.status == 409


def test_an_adjustment_that_leaves_no_seam_is_taken():
    stored = simulate(100, decimals=2)
    assert merged(stored, scaled(stored, 0.5)).revised == 100
    before_dividend = np.concatenate([scaled(stored[:70], 0.99), stored[70:80]])
    assert merged(stored, before_dividend).revised == 70
    with pytest.raises(BarcastError, match="part of the history"):
        merged(stored, before_dividend[50:])


def test_removing_the_unfinished_bar_leaves_a_closed_stream():
    assert without(at(1, 2, 3), True, 3, 9).unfinished is False
    assert without(at(1, 2, 3), True, 2, 2).unfinished is True
    assert without(at(1, 2, 3), True, 4, 9).first_change is None
