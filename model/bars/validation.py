"""Which bars are fit to keep. These rules look only at the bars in hand; merge.py compares them with stored ones."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars import overlap, stamps
from barcast.model.bars.clock import Times
from barcast.model.bars.series import DAY, MONTH, NO_BARS, OPTIONAL, PRICES, WEEK, Bars, iso, timeframe_name
from barcast.model.errors import BarcastError

EARLIEST = -5_364_662_400  # 1800-01-01
CLOCK_GRACE = 5  # seconds by which a sender's clock may differ from ours
NAMED_PROBLEMS = 5
SPACING_SAMPLE = 20
USUAL_TIMEFRAMES = 1, 60, 300, 900, 1800, 3600, 14_400, DAY, WEEK, MONTH
MAX_INPUTS = 32
NO_VOLUME = -1  # as Interactive Brokers gives it for quotes

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


class InvalidBar(BarcastError):
    """One bar that cannot be kept. `index` is its place among the bars that were given."""

    def __init__(self, code: str, message: str, index: int = 0) -> None:
        super().__init__(code, message)
        self.index = index


@dataclass
class Screened:
    """The bars kept so far, where each stood among those given, and an account of the rest."""

    bars: Bars
    source: Indices
    strict: bool
    lines: NDArray[Any] | None = None
    skipped: int = 0
    problems: list[str] = field(default_factory=list)

    def reject(self, bad: Mask, code: str, why: Callable[[np.void], str], *, always_skip: bool = False) -> None:
        """Drops the `bad` bars and names the first few or, when strict, refuses them all for the first."""
        found = np.flatnonzero(bad)
        for at in found[:NAMED_PROBLEMS]:
            bar, index = self.bars[at], int(self.source[at])
            place = f"Bar {index}" if self.lines is None else f"Line {self.lines[index]}"
            message = f"{place} ({iso(bar['time'])}): {why(bar)}."
            if self.strict and not always_skip:
                raise InvalidBar(code, f"{message} Correct it, or leave such bars out with skip_invalid=true.", index)
            if len(self.problems) < NAMED_PROBLEMS:
                self.problems.append(message)
        if len(found):
            self.skipped += len(found)
            self.keep(~bad)

    def keep(self, which: Mask | Indices | slice) -> None:
        self.bars, self.source = self.bars[which], self.source[which]


def latest_open(timeframe: int, now: float) -> float:
    """The latest time at which a bar may open. Vendors date daily bars by their own midnight."""
    return now + (DAY if timeframe >= DAY else CLOCK_GRACE)


def is_running(opens: Times, timeframe: int, now: float) -> Mask:
    """Whether each bar's period has still to end."""
    return stamps.closing_times(opens, timeframe) > now + min(CLOCK_GRACE, timeframe / 2)


def plainly_valid(latest: float, bar: Sequence[Any]) -> Any:
    """True only of a bar that `screen` keeps. It is the live path's shortcut: any other bar goes through `screen`.

    It takes one bar's numbers, or arrays of them.
    """
    opened, first, high, low, close, volume, spread = bar
    has_prices = (low > 0) & (high >= low) & (first > 0) & (close > 0)
    has_prices &= (high < math.inf) & (first < math.inf) & (close < math.inf)
    is_wrong = (volume < 0) | (volume == math.inf) | (spread < 0) | (spread == math.inf)  # NaN passes
    return has_prices & (is_wrong == 0) & (opened >= EARLIEST) & (opened <= latest)


def screen(
    bars: Bars,
    timeframe: int,
    *,
    strict: bool,
    lines: NDArray[Any] | None = None,
    check_spacing: bool = True,
    stored: Bars = NO_BARS,
    now: float | None = None,
    one_a_period: bool = True,
) -> Screened:
    """The valid bars, oldest first and one a time. `stored` are the stream's own bars around them.

    Without `one_a_period`, two bars of a day, a week or a month need only be half a timeframe apart.
    """
    kept = Screened(bars, np.arange(len(bars)), strict, lines)
    check_values(kept)
    check_not_future(kept, latest_open(timeframe, time.time() if now is None else now))
    times = kept.bars["time"]
    if not (times[1:] > times[:-1]).all():
        kept.keep(last_of_each(times))
    if len(kept.bars) >= SPACING_SAMPLE:
        _check_spacing(np.diff(kept.bars["time"]), timeframe, check_spacing)
        if check_spacing:
            _refuse_stale_closes(kept.bars)
    allowed = partial(stamps.next_allowed, timeframe=timeframe) if one_a_period else lambda opens: opens + timeframe / 2
    bad = _near_stored(kept.bars["time"], stored["time"], allowed)
    overlap.refuse_other_history(stored, kept.bars, bad, timeframe)
    name = timeframe_name(timeframe)
    period = {DAY: "day", WEEK: "week", MONTH: "month"}.get(timeframe)
    kept.reject(
        _crowded(kept.bars["time"], allowed(kept.bars["time"]), bad),
        "bar_too_close",
        lambda _: (
            (
                f"another bar covers the same {period}"
                if period
                else f"its time is less than half a {name} bar from another bar's"
            )
            + ". Check the timeframe, and that timezone matches the stream's other bars"
        ),
    )
    return kept


def check_values(kept: Screened, prices: tuple[str, ...] = PRICES) -> None:
    """Rejects the bars whose own numbers are impossible."""
    for name in prices:
        _check_price(kept, name)
    kept.reject(
        kept.bars["high"] < kept.bars["low"], "invalid_bar", lambda bar: f"high {bar['high']} is under low {bar['low']}"
    )
    for name in OPTIONAL:
        _check_optional(kept, name)
    kept.reject(kept.bars["time"] < EARLIEST, "invalid_bar", lambda _: "its time is before 1800")


def check_not_future(kept: Screened, latest: float) -> None:
    kept.reject(
        kept.bars["time"] > latest,
        "future_bar",
        lambda _: "its time is in the future. If times are on a local or a broker's clock, set timezone",
    )


def require_input_names(names: tuple[str, ...]) -> None:
    if len(names) > MAX_INPUTS:
        raise BarcastError(
            "too_many_inputs", f"A stream may have {MAX_INPUTS} inputs, and this would give it {len(names)}."
        )
    for name in names:
        if not (0 < len(name) <= 64 and name.isprintable() and "," not in name):
            raise BarcastError(
                "invalid_input", f"{name[:70]!r} cannot name an input: use up to 64 characters, and no comma."
            )


def fill_in(bars: Bars) -> None:
    """Completes listed bars in place: one with only a close has it as all four prices, and a volume of -1 is none."""
    if (lone := np.isnan(bars["open"])).any():
        lone &= np.isnan(bars["high"]) & np.isnan(bars["low"])
        for name in PRICES:
            bars[name][lone] = bars["close"][lone]
    bars["volume"][bars["volume"] == NO_VOLUME] = np.nan


def last_of_each(times: NDArray[np.int64]) -> Indices:
    """The indices that put `times` in order, keeping the last of any that repeat."""
    order = np.argsort(times, kind="stable")
    ordered = times[order]
    last = np.ones(len(order), bool)
    last[:-1] = ordered[1:] != ordered[:-1]
    return order[last]


def infer_timeframe(times: NDArray[np.int64]) -> int:
    """The commonest step between bars. Long steps are rounded to days or months, whose lengths vary."""
    ordered = np.sort(times)
    steps = ordered[1:] - ordered[:-1]
    steps = steps[steps > 0]
    found = _commonest(steps) if len(steps) else 0
    if len(steps) < 4 and found not in USUAL_TIMEFRAMES:  # a Friday and a Monday are not 3d bars
        raise BarcastError("unknown_timeframe", "So few bars do not show their timeframe: give timeframe, such as 1h.")
    if len(steps) >= SPACING_SAMPLE and (abs(steps - found) <= found / 10).mean() < 0.15:
        raise _uneven()
    return found


def is_ticks(times: NDArray[np.int64]) -> bool:
    """Whether lone prices at these times are ticks: they come at any second, and with no rhythm."""
    steps = abs(np.diff(times[:10_000]))
    if len(steps) < 2 or not (times[:10_000] % 60).any():
        return False
    usual = np.median(steps)
    is_regular = usual > 0 and (steps == 0).mean() < 0.01 and (abs(steps - usual) <= usual / 10).mean() >= 0.7
    return bool(usual < 1800 and not is_regular and np.gcd.reduce(steps) <= 1)


def _commonest(steps: NDArray[np.int64]) -> int:
    days, months = ((steps + unit // 2) // unit * unit for unit in (DAY, MONTH))
    # Four weeks are a February only where the other steps are not four weeks too.
    is_months = (abs(steps - months) <= 4 * DAY) & (months > 0) & ((days != days[0]).any() or len(steps) < 3)
    values, counts = np.unique(np.select([is_months, steps >= 23 * 3600], [months, days], steps), return_counts=True)
    return int(values[counts.argmax()])


def _check_price(kept: Screened, name: str) -> None:
    price = kept.bars[name]
    kept.reject(
        ~((price > 0) & (price < np.inf)),
        "invalid_bar",
        lambda bar: f"{name} is {'missing' if np.isnan(bar[name]) else bar[name]}, and must be finite and positive",
    )


def _check_optional(kept: Screened, name: str) -> None:
    kept.reject(
        (kept.bars[name] < 0) | np.isinf(kept.bars[name]),
        "invalid_bar",
        lambda bar: f"{name} is {bar[name]}, and must be finite and not negative",
    )


def _uneven() -> BarcastError:
    return BarcastError(
        "uneven_bars",
        "These bars are not evenly spaced in time, as Renko, range and volume bars are not. "
        "Export bars of one timeframe, or the ticks behind them.",
    )


def _check_spacing(steps: NDArray[np.int64], timeframe: int, check_spacing: bool) -> None:
    """Bars that are mostly too close to be kept are refused even without `check_spacing`."""
    if (steps == timeframe).mean() > 0.5 or not (check_spacing or (2 * steps < timeframe).mean() > 0.5):
        return
    bars = steps / timeframe
    on_grid = bars.min() < 2 and (abs(bars - bars.round().clip(1)) <= 0.1).mean() >= 0.5
    if not on_grid and np.sort(np.unique(steps, return_counts=True)[1])[-5:].sum() < len(steps) / 2:
        raise _uneven()
    found, name = timeframe_name(_commonest(steps)), timeframe_name(timeframe)
    problem = f"These bars are mostly {found} apart, but the timeframe is {name}. Use the timeframe {found}"
    if found != name and (steps < timeframe).mean() > 0.5:
        advice = f"To have {name} bars built from them, add derive={name} (--resample {name} in a command)."
        raise BarcastError("wrong_timeframe", f"{problem}. {advice}")
    if steps.min() >= 2 * timeframe:
        advice = "or override with check_spacing=false (--no-check-spacing in a command)."
        raise BarcastError("wrong_timeframe", f"{problem}, {advice}")


def _refuse_stale_closes(bars: Bars) -> None:
    """Refuses a run of bars that close where they open, and so whose highs and lows give away the next bar's prices."""
    width, first, close = (bars["high"] - bars["low"])[:-1], bars["open"], bars["close"][:-1]
    stale = (abs(close - first[:-1]) < width / 20) & (abs(first[1:] - close) > width / 10)
    size = min(len(stale), 100)
    shares = stale[: len(stale) // size * size].reshape(-1, size).mean(axis=1)
    if size >= 50 and (shares >= 0.75).any():
        raise BarcastError(
            "close_is_open",
            f"From about {iso(bars['time'][size * np.argmax(shares >= 0.75)])} each bar's close is its open again, as "
            "in some downloads of currencies, so its high and low give away the next price. Use another source, or "
            "read only the closes with columns=open=none,high=none,low=none.",
        )


def _near_stored(times: Times, stored: Times, allowed: Callable[[Times], NDArray[Any]]) -> Mask:
    """The bars that are too close to a stored one. `allowed` gives the earliest time that may follow each."""
    if not len(stored):
        return np.zeros(len(times), bool)
    at = np.searchsorted(stored, times)
    before, after = stored[at - 1], stored[at.clip(max=len(stored) - 1)]
    near: Mask = ((at > 0) & (times < allowed(before))) | ((after > times) & (after < allowed(times)))
    near &= after != times
    return near


def _crowded(times: Times, limits: NDArray[Any], bad: Mask) -> Mask:
    """Adds to the `bad` bars those that come before the limit of an earlier one that is kept."""
    rest = np.flatnonzero(~bad)
    limit = 0
    for at in np.flatnonzero(times[rest[1:]] < limits[rest[:-1]]).tolist():
        if not bad[rest[at]]:
            limit = limits[rest[at]]
        bad[rest[at + 1]] = times[rest[at + 1]] < limit
    return bad
