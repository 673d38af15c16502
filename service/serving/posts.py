"""Bars on their way to one stream, and what became of them."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

import msgspec
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from barcast.model.bars import stamps
from barcast.model.bars.series import BAR, Bars, input_names
from barcast.model.bars.settings import Settings
from barcast.model.bars.validation import fill_in
from barcast.model.errors import BarcastError
from barcast.model.forecast.record import HORIZONS, Forecasts
from barcast.model.layouts import Layout, convert
from barcast.model.live.planner import Posted
from barcast.model.live.stream import LONGEST_TAIL, TAIL, Stream
from barcast.model.readers import Table
from barcast.service.ingest.plan import Plan
from barcast.service.store.streams import DEFAULTS, Name

SIGNAL_SETTINGS = {"timezone", "cost_bps", "horizon", "long_only", "risk_per_trade", "max_leverage"}
CLOCK_SETTINGS = {"timezone", "stamped_at"}
MODEL_SETTINGS = {"model", "shadow"}  # only the full key may set these
_done = attrgetter("done")


def _as_setting(name: str) -> Any:
    return Field(None, description=f"{Settings.model_fields[name].description} At first {getattr(DEFAULTS, name)}.")


class Changes(BaseModel):
    """Settings to change. The stream remembers them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    timezone: str | None = _as_setting("timezone")
    stamped_at: str | None = _as_setting("stamped_at")
    day_start: str | None = _as_setting("day_start")
    derive: str | None = _as_setting("derive")
    cost_bps: float | None = _as_setting("cost_bps")
    horizons: str | None = _as_setting("horizons")
    horizon: int | None = _as_setting("horizon")
    ranges: bool | None = _as_setting("ranges")
    long_only: bool | None = _as_setting("long_only")
    risk_per_trade: float | None = _as_setting("risk_per_trade")
    max_leverage: float | None = _as_setting("max_leverage")
    model: str | None = _as_setting("model")
    shadow: str | None = _as_setting("shadow")

    @field_validator("horizons", "derive", mode="before", json_schema_input_type=str | None)
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        """A body may give a list, where a query gives `1,4,16`."""
        return ",".join(map(str, given)) if isinstance(given, list | tuple) else given

    @model_validator(mode="after")
    def _valid(self) -> Changes:
        _ = self.changes
        return self

    @cached_property
    def changes(self) -> dict[str, Any]:
        """Those that the stream remembers."""
        return self.given

    @cached_property
    def given(self) -> dict[str, Any]:
        """As a stream would store them. Whether `horizon` is among its horizons depends on the stream."""
        given = self.model_dump(include=set(Settings.model_fields), exclude_none=True)
        given |= {
            name: None for name in MODEL_SETTINGS & self.model_fields_set if getattr(self, name) in (None, "null")
        }
        if "timezone" in given:  # an unescaped + arrives as a space
            given["timezone"] = given["timezone"].replace(" ", "+")
        valid = Settings.model_validate({"horizons": given.get("horizon", HORIZONS)} | given)
        return {name: getattr(valid, name) for name in given}

    def apply(self, settings: Settings) -> Settings:
        """The same object, if nothing changes."""
        for name, value in self.changes.items():
            if getattr(settings, name) != value:
                return settings.changed(**self.changes)
        return settings

    def needs_warming(self, settings: Settings) -> bool:
        """Whether these change more than the signal, or how times are read."""
        if self.changes.get("horizon", settings.horizon) not in settings.horizons:
            return True
        return any(getattr(settings, name) != self.changes[name] for name in self.changes.keys() - SIGNAL_SETTINGS)


class Options(Changes):
    skip_invalid: bool = Field(False, description="Skip and count invalid bars, as in a file, instead of refusing.")
    replace: bool = Field(False, description="Swap the stream's bars for these. Settings and issued forecasts stay.")
    check_spacing: bool = Field(True, description="Refuse a new stream whose bars are not spaced like its timeframe.")
    closed: bool = Field(False, description="Take the newest bar as finished, though its period has not ended.")
    adjust: bool = Field(False, description="For a file: scale all four prices by its `Adj Close`.")
    inputs: str | None = Field(None, description="For a file: the columns to keep as your own inputs, such as `a,b`.")
    time_format: str | None = Field(None, description="For a file: how its times are written, such as `%d/%m/%Y`.")
    columns: str | None = Field(None, description="For a file: which column is which.")
    decimal: Literal["point", "comma"] | None = Field(None, description="For a file: its decimal mark.")
    format: Literal["json", "csv", "arrow"] = Field("json", description="`csv` and `arrow` reply with flat rows.")
    remember_clock: bool = Field(True, description="`false` applies `timezone` and `stamped_at` to these bars alone.")
    dry_run: bool = Field(False, description="Store nothing, and reply with what the post would do.")

    @model_validator(mode="after")
    def _dry_run_is_json(self) -> Options:
        if self.dry_run and self.format != "json":
            raise ValueError("dry_run replies only in JSON: leave out format")
        return self

    @cached_property
    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if self.remember_clock or name not in CLOCK_SETTINGS}

    @cached_property
    def may_be_live(self) -> bool:
        return self.remember_clock and not (self.replace or self.dry_run)

    def for_reading(self, settings: Settings) -> Settings:
        """The settings that these bars are read by."""
        return self.apply(settings) if self.remember_clock else settings.changed(**self.given)


class Receipt(msgspec.Struct, gc=False):
    """`forecast` and `preview` are packed, or empty."""

    added: int
    revised: int
    unchanged: int
    forecast: bytes
    preview: bytes
    issued: bool  # whether the post issued that forecast
    skipped: int = 0
    problems: list[str] | None = None
    each: Forecasts | None = None
    plan: Plan | None = None  # of a dry run
    late: int | None = None  # for ticks: how many were left out
    derived: dict[Name, Receipt] | None = None

    @staticmethod
    def of(stream: Stream, added: int, revised: int, unchanged: int, issued: bool) -> Receipt:
        served = stream.forecasters[0]
        return Receipt(added, revised, unchanged, served.forecast, served.preview, issued)


class Post(Posted):
    """One stream's share of a request: listed bars, or a file that is read once its time zone is known."""

    name: Name
    options: Options
    all_closed: bool = False  # `options.closed`, which is slow to read for every bar
    heavy: bool = False  # whether it is, or is part of, a large request
    layout: Layout = BAR
    local: Sequence[int] = ()  # the bars whose times carry no offset
    incomplete: bool = False  # whether any bar needs `fill_in`
    ignored: Collection[str] = ()  # the fields or the columns that were not read
    unreadable: int = 0  # listed bars that were skipped
    problems: Sequence[str] = ()  # why, for the first few of them
    file: Callable[[str], Table] | None = None
    ticks: Literal["", "listed", "file"] = ""  # how they came, if `file` gives ticks
    each: bool = False
    feed_only: bool = False  # whether it came with the feed key
    outcome: Receipt | BarcastError | None = None
    done: Callable[[Sequence[Post]], None] | None = None  # its request's, to be called once
    expected: Receipt | None = None  # a live step's outcome, if its commit succeeds
    write_draft: Callable[[], None] | None = None  # on the first post of a request that has a `Draft`
    settings: Settings | None = None  # its stream's new ones, if a live step changes them
    warmings: int = 0  # how often its stream was read for it

    def may_be_live(self, stream: Stream | None) -> bool:
        """Whether to ask the planner. `stream` is None if it would first have to be warmed."""
        if self.file or self.unreadable or not self.options.may_be_live:
            return False
        if len(self.closed) > 1 and (self.each or len(self.closed) > (LONGEST_TAIL if stream else TAIL)):
            return False
        return not stream or self.layout is stream.layout or self._only_adds_to(stream)

    def for_planner(self, stream: Stream) -> Posted | None:
        """In UTC, and in the stream's layout. None if the stream's settings, or a change to them, call for more."""
        options, settings = self.options, stream.settings
        if options.changes:
            if options.needs_warming(settings):
                return None
            settings = options.apply(settings)
            self.settings = None if settings is stream.settings else settings
        if stream.is_plain and self.layout is stream.layout and not (self.local or self.incomplete):
            return self
        if settings.derive or settings.derived_from:  # they change in one transaction
            return None
        bars = self.in_utc(settings, np.frombuffer(stream.bar(), stream.layout))
        return Posted(convert(bars, stream.layout).tobytes(), self.closed)

    def _only_adds_to(self, stream: Stream) -> bool:
        """For bars that name other inputs than their stream. If they name fewer, only new ones can be filled in."""
        is_within = set(input_names(self.layout)) <= set(input_names(stream.layout))
        times = self.in_utc(stream.settings, np.frombuffer(stream.bar(), stream.layout))["time"]
        is_whole = len(input_names(self.layout)) == len(input_names(stream.layout))
        return is_within and (is_whole or bool((times > stream.newest).all()))

    def in_utc(self, settings: Settings, newest: Bars) -> Bars:
        bars = np.frombuffer(bytearray(self.bars), self.layout)
        bars["time"] = stamps.opening_times(bars, self.local, settings, self.name[1], newest)
        fill_in(bars)
        return bars

    def finish(self, outcome: Receipt | BarcastError) -> None:
        self.outcome = outcome
        finish_all((self,))


def finish_all(posts: Sequence[Post]) -> None:
    """Tells their requests that these have their outcomes."""
    for done, own in groupby(posts, _done):
        if done:
            done([*own])
