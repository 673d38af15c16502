"""From the times that bars are stamped with to the periods that they cover, in UTC."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from barcast.model.bars.clock import Times, Zone
from barcast.model.bars.series import DAY, MONTH, WEEK, Bars

if TYPE_CHECKING:  # the reader's child process starts sooner without pydantic
    from barcast.model.bars.settings import Settings

HOUR = 3600
MONDAY = 4 * DAY  # 1970-01-05
EARLIEST_MIDNIGHT = 14 * HOUR  # how long before UTC's a date begins in the zone furthest east


def opening_times(bars: Bars, local: Sequence[int], settings: Settings, timeframe: int, newest: Bars) -> Times:
    """The opens of listed bars that follow a stream's `newest` bar, if any. The `local` ones' times had no offset."""
    times, expected = bars["time"].copy(), None
    if len(local):
        if len(newest):
            # In autumn's repeated hour, a bar with the newest one's open is that bar again, and any other is the next.
            is_again = bars["open"][local[0]] == newest["open"][-1]
            expected = int(newest["time"][-1]) + timeframe * ((not is_again) + (settings.stamped_at == "close"))
        times[local] = Zone.named(settings.timezone).to_utc(times[local], after=expected)
    return opens_of(times, settings, timeframe)


def opens_of(stamps: Times, settings: Settings, timeframe: int) -> Times:
    """The opens of bars with these stamps in UTC. A bar of a day or more opens at midnight on its first date."""
    if settings.stamped_at == "open":
        return stamps
    if timeframe < DAY:
        return (
            np.where((stamps % 60 == 59) & (timeframe >= 60), stamps + 1, stamps) - timeframe
        )  # some close at 09:59:59.999
    zone = Zone.named(settings.timezone)
    return zone.first_utc(period_start(period_of(zone.to_local(stamps), timeframe), timeframe))


def period_of(clock_times: Times, timeframe: int) -> Times:
    """The number of the period that holds each reading of a clock. Weeks begin on Monday, and months on the first."""
    if timeframe % MONTH:
        return (clock_times - MONDAY) // timeframe
    months: Times = clock_times.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    return months // (timeframe // MONTH)


def period_start(periods: Times, timeframe: int) -> Times:
    if timeframe % MONTH:
        return periods * timeframe + MONDAY
    months = (periods * (timeframe // MONTH)).astype("datetime64[M]")
    return np.asarray(months.astype("datetime64[s]"), np.int64)


def closing_times(opens: Times, timeframe: int) -> Times:
    """When each bar's period ends. A month that is stamped at a local midnight on the first ends at that midnight."""
    if timeframe % MONTH:
        return opens + timeframe
    month = period_of(opens + EARLIEST_MIDNIGHT, timeframe)
    offset = opens - period_start(month, timeframe)
    return period_start(month + 1, timeframe) + np.where(offset <= EARLIEST_MIDNIGHT, offset, 0)


def next_allowed(opens: Times, timeframe: int) -> Times:
    """The earliest stamp that the bar after each could have. Any before it is the same period, stamped otherwise.

    That is half a timeframe on, and for a day, a week or a month it is in the next one on some market's calendar.
    """
    half = opens + (timeframe + 1) // 2
    if timeframe == DAY:
        following = np.minimum((opens // DAY + 1) * DAY, opens + 23 * HOUR)  # a day has 23 hours in spring
    elif timeframe == WEEK:
        monday = period_start(period_of(opens, WEEK) + 1, WEEK)
        following = np.where(monday - opens <= 2 * DAY, monday + 5 * DAY, monday - EARLIEST_MIDNIGHT)
    elif timeframe == MONTH:
        # A stamp in a month's last hours is the next month's local midnight, or this month's close.
        first = period_start(period_of(opens, MONTH) + 1, MONTH) - EARLIEST_MIDNIGHT
        following = np.where(opens >= first, opens + 25 * DAY, first)
    else:
        return half
    return np.where(following > half, following, half)
