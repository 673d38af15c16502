"""Coarse bars from fine ones, and from ticks, by a stated clock."""

from dataclasses import dataclass

import numpy as np

from barcast.model.bars import stamps
from barcast.model.bars.clock import Times, Zone, parse_day_start
from barcast.model.bars.series import DAY, MONTH, WEEK, Bars, blank_bars, input_names, timeframe_name
from barcast.model.bars.settings import Settings
from barcast.model.bars.validation import Indices
from barcast.model.errors import BarcastError

USUAL_PERIODS = 5  # earlier days or weeks that show when a market's session ends


@dataclass(frozen=True)
class Periods:
    """The periods of one timeframe, on a clock whose days begin `day_start` seconds from its midnight."""

    timeframe: int
    zone: Zone
    day_start: int = 0

    @staticmethod
    def of(timeframe: int, settings: Settings) -> Periods:
        if DAY % timeframe and timeframe % DAY and timeframe % MONTH:
            raise BarcastError(
                "invalid_timeframe",
                f"{timeframe_name(timeframe)} bars cannot be built: choose whole days, or an even part of a day.",
            )
        start, zone = parse_day_start(settings.day_start)
        return Periods(timeframe, Zone.named(zone or settings.timezone), start)

    def around(self, times: Times) -> tuple[Times, Times]:
        """The start and the end of the period that holds each of the UTC `times`, which are in order."""
        shown = self.zone.to_local(times) - self.day_start
        if stamps.HOUR % self.timeframe == 0:  # autumn's repeated hour has bars of its own
            starts = times - shown % self.timeframe
            return starts, starts + self.timeframe
        periods = stamps.period_of(shown, self.timeframe)
        periods = periods[_firsts(periods)]
        near = np.unique(periods[:, None] + np.arange(-1, 3))
        edges = np.unique(self.zone.first_utc(stamps.period_start(near, self.timeframe) + self.day_start))
        after = edges.searchsorted(times, "right")
        return edges[after - 1], edges[after]


def require_coarser(coarse: int, fine: int) -> None:
    fits = (DAY % fine == 0 or fine % MONTH == coarse % fine == 0) if coarse % MONTH == 0 else coarse % fine == 0
    if coarse <= fine or not fits:
        raise BarcastError(
            "invalid_timeframe",
            f"{timeframe_name(coarse)} bars cannot be built from {timeframe_name(fine)} bars: "
            "choose a longer timeframe that holds a whole number of them.",
        )


def resample(fine: Bars, periods: Periods) -> tuple[Bars, Indices]:
    """A bar for each period that holds any of the `fine` bars, which are in order; and the last of them in each.

    Volumes are summed. The spread and each input are the last that was given.
    """
    if not len(fine):
        return fine, np.empty(0, np.intp)
    starts = periods.around(np.ascontiguousarray(fine["time"]))[0]
    first = _firsts(starts)
    last = np.append(first[1:], len(fine)) - 1
    names = input_names(fine.dtype)
    bars = blank_bars(len(first), names)
    bars["time"], bars["open"], bars["close"] = starts[first], fine["open"][first], fine["close"][last]
    bars["high"], bars["low"] = np.maximum.reduceat(fine["high"], first), np.minimum.reduceat(fine["low"], first)
    given = ~np.isnan(fine["volume"])
    volumes = np.add.reduceat(np.where(given, fine["volume"], 0), first)
    bars["volume"] = np.where(np.logical_or.reduceat(given, first), volumes, np.nan)
    for made, column in [(bars["spread"], fine["spread"]), *((bars["inputs"][n], fine["inputs"][n]) for n in names)]:
        rows = np.append(-1, np.flatnonzero(~np.isnan(column)))
        newest = rows[rows.searchsorted(last, "right") - 1]
        made[:] = np.where(newest >= first, column[newest], np.nan)
    return bars, last


def is_complete(times: Times, timeframe: int, periods: Periods) -> bool:
    """Whether the last of the closed fine bars that open at `times` is the last that its period will hold.

    It is if it reaches the period's end, or the latest end of the sessions of the days or weeks before.
    """
    recent = times[times.searchsorted(times[-1] - (USUAL_PERIODS + 3) * periods.timeframe) :]
    starts, ends = periods.around(recent)
    last = np.append(_firsts(starts)[1:], len(recent)) - 1
    *earlier, left = (ends[last] - stamps.closing_times(recent[last], timeframe)).tolist()
    has_sessions = periods.timeframe in (DAY, WEEK) and len(earlier) >= USUAL_PERIODS - 1
    return bool(left <= 0 or (has_sessions and left <= min(earlier)))


def _firsts(values: Times) -> Indices:
    """Where each run of equal values begins."""
    return np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
