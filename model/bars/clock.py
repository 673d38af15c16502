"""Clocks: time zones, brokers' shifted zones, and one time written as text or as an epoch."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

type Times = NDArray[np.int64]

# Epochs this far from 1970 (the years 1653 to 2286) are told apart by size: each finer unit is 1,000 times larger.
EPOCH_LIMIT = 10**10
_SHIFTED = re.compile(r"(.*?)([+-])([01]?[0-9])(?::?([0-5][0-9]))?")
_WEEK = 7 * 86_400
_KNOWN_SPAN = range(-2_208_988_800, 4_102_444_800, _WEEK)  # 1900 to 2100
_START, _START_UTC, _SECOND = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC), timedelta(seconds=1)


class Zone:
    """A time zone whose clock may be set ahead or behind by a fixed shift, as brokers' clocks are."""

    def __init__(self, rules: tzinfo, shift: int = 0) -> None:
        self._rules, self._shift = rules, shift

    @staticmethod
    @lru_cache(maxsize=256)
    def named(name: str) -> Zone:
        """`UTC`, `Europe/Athens`, `UTC+2`, `+05:30` or `America/New_York+7`."""
        spelled = name.replace(" ", "+")  # an unescaped plus in a query string arrives as a space
        if rules := _rules(spelled):
            return Zone(rules)
        if (found := _SHIFTED.fullmatch(spelled)) and (rules := _rules(found[1] or "UTC")):
            shift = int(found[3]) * 3600 + int(found[4] or 0) * 60
            return Zone(rules, shift if found[2] == "+" else -shift)
        raise ValueError(
            f"{name[:64]!r} is not a time zone: write UTC, a name such as Europe/Athens, an offset such as UTC+2, "
            "or a shifted zone such as America/New_York+7."
        )

    def to_local(self, utc: Times) -> Times:
        """What this clock showed at each UTC time."""
        changes, offsets = self._changes
        return utc + offsets[changes.searchsorted(utc, "right")]

    def to_utc(self, local_seconds: Times, after: int | None = None, step: int = 0) -> Times:
        """The UTC time of each reading of this clock. Row order, oldest or newest first, resolves a repeated hour.

        Rows that do not show the clock going back take the meaning nearest to `after + step`, if `after` is given.
        """
        changes, offsets = self._changes
        if not len(changes):
            return local_seconds - int(offsets[0])
        if len(local_seconds) > 1 and local_seconds[0] > local_seconds[-1] + 3600:
            return self.to_utc(local_seconds[::-1], after, step)[::-1]
        era = (changes + np.maximum(offsets[:-1], offsets[1:])).searchsorted(local_seconds, "right")
        later_era = (changes + np.minimum(offsets[:-1], offsets[1:])).searchsorted(local_seconds, "right")
        utc, later = local_seconds - offsets[era], local_seconds - offsets[later_era]
        repeated = np.flatnonzero(later > utc)
        for change in set(era[repeated].tolist()):
            rows = repeated[era[repeated] == change]
            second_pass = rows[_first_pass(rows, utc, later, None if after is None else after + step) :]
            utc[second_pass] = later[second_pass]
        return utc

    def first_utc(self, local_seconds: Times) -> Times:
        """The UTC time at which this clock first showed each reading, or would have but for spring's skipped hour."""
        changes, offsets = self._changes
        era = (changes + np.maximum(offsets[:-1], offsets[1:])).searchsorted(local_seconds, "right")
        return local_seconds - offsets[era]

    @cached_property
    def _changes(self) -> tuple[Times, Times]:
        """The UTC times at which the offset changes, and the offsets before, between and after them."""
        changes, offsets = [], [self._offset(_KNOWN_SPAN.start)]
        for late in _KNOWN_SPAN if self._rules.utcoffset(None) is None else ():
            if (offset := self._offset(late)) != offsets[-1]:
                early = late - _WEEK
                while late - early > 1:
                    middle = (early + late) // 2
                    early, late = (early, middle) if self._offset(middle) == offset else (middle, late)
                changes.append(late)
                offsets.append(offset)
        return np.array(changes, np.int64), np.array(offsets, np.int64) + self._shift

    def _offset(self, utc: int) -> int:
        moment = (_START_UTC + timedelta(seconds=utc)).astimezone(self._rules)
        return (moment.utcoffset() or timedelta()) // _SECOND


def _rules(name: str) -> tzinfo | None:
    try:
        return UTC if name.upper() in ("UTC", "GMT", "Z") else ZoneInfo(name)
    except KeyError, ValueError, OSError:
        return None


def _first_pass(rows: Times, early: Times, late: Times, expected: int | None) -> int:
    """How many of the `rows` in one repeated hour come before the clock went back."""
    steps = np.diff(early[rows])
    if len(steps) and (steps.min() < 0 or not steps.any()):
        return int(steps.argmin()) + 1
    if rows[0] > 0:
        return len(rows)
    if rows[-1] < len(early) - 1:
        return 0
    if expected is not None and abs(late[0] - expected) <= abs(early[0] - expected):
        return 0
    return len(rows)


def parse_day_start(text: str) -> tuple[int, str]:
    """The seconds from midnight and the zone, if any, in `17:00 America/New_York`. A late start is the eve's."""
    if not (found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?: (.+))?", text)):
        raise ValueError(f"{text[:64]!r} is not the start of a day: write 17:00, or 17:00 America/New_York.")
    if found[3]:
        Zone.named(found[3])
    hour = int(found[1])
    return (hour - 24 * (hour >= 12)) * 3600 + int(found[2]) * 60, found[3] or ""


def epoch_unit(epoch: float) -> int:
    """How many of an epoch's ticks make a second."""
    for unit in (1, 10**3, 10**6, 10**9):
        if abs(epoch) < EPOCH_LIMIT * unit:
            return unit
    raise ValueError(f"{str(epoch)[:40]} is not an epoch in seconds, milliseconds or microseconds.")


def parse_time(value: str | int | float) -> tuple[int, bool]:
    """Epoch seconds from ISO 8601 or an epoch, and whether they are a local clock's (the text had no offset)."""
    if not isinstance(value, str):
        return int(value // epoch_unit(value)), False
    if len(value) > 8 and value.replace(".", "", 1).isdecimal():
        return parse_time(int(value.partition(".")[0]))
    try:
        moment = datetime.fromisoformat(value.replace(".", "-", 2) if value[4:5] == "." else value)
    except ValueError:
        written, _, zone = value.rpartition(" ")
        if "/" in zone and "/" not in written and _rules(zone):  # as Interactive Brokers writes it
            return int(Zone.named(zone).first_utc(np.array([parse_time(written)[0]]))[0]), False
        raise ValueError(
            f"{value[:40]!r} is not a time: write ISO 8601, such as 2024-01-18T10:00:00Z, or an epoch."
        ) from None
    local = moment.tzinfo is None
    seconds = (moment - (_START if local else _START_UTC)) // _SECOND
    if abs(seconds) >= EPOCH_LIMIT:
        raise ValueError(f"{value[:40]!r} is not a time between the years 1654 and 2285.")
    return seconds, local
