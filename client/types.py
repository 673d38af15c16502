"""The shapes of requests and replies. They are plain dictionaries at run time."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, TypedDict

type Moment = str | float | datetime
type Json = dict[str, Any]


class Bar(TypedDict):
    time: Moment
    open: NotRequired[float]
    high: NotRequired[float]
    low: NotRequired[float]
    close: float
    volume: NotRequired[float | None]
    spread: NotRequired[float | None]
    inputs: NotRequired[dict[str, float | None]]
    closed: NotRequired[bool]
    symbol: NotRequired[str]
    timeframe: NotRequired[str]


class Settings(TypedDict, total=False):
    timezone: str
    stamped_at: Literal["open", "close"]
    day_start: str
    derive: str | list[str]
    cost_bps: float
    horizons: Sequence[int]
    horizon: int
    ranges: bool
    long_only: bool
    risk_per_trade: float
    max_leverage: float
    model: str | None
    shadow: str | None


class Options(Settings, total=False):
    skip_invalid: bool
    replace: bool
    check_spacing: bool
    closed: bool
    adjust: bool
    inputs: str | list[str]
    time_format: str
    columns: str
    decimal: Literal["point", "comma"]


class Signal(TypedDict):
    action: Literal["buy", "sell", "hold"]
    horizon: int
    edge_bps: float
    cost_bps: float
    stop_loss: float | None
    take_profit: float | None
    size: float
    expires_at: str
    p_stop: NotRequired[float | None]
    p_target: NotRequired[float | None]


class Horizon(TypedDict):
    bars: int
    p_up: float
    volatility: float
    returns: dict[str, float]
    high: NotRequired[dict[str, float]]
    low: NotRequired[dict[str, float]]
    shortfall_down: NotRequired[float]
    shortfall_up: NotRequired[float]


class Forecast(TypedDict):
    symbol: str
    timeframe: str
    time: str
    close: float
    snapshot: str
    position: int
    ready: bool
    warmup_left: int
    flags: list[str]
    signal: Signal
    horizons: list[Horizon]
    issued_at: NotRequired[str]


class Counts(TypedDict):
    added: int
    revised: int
    unchanged: int
    skipped: int
    problems: NotRequired[list[str]]
    ignored: NotRequired[list[str]]
    late: NotRequired[int]


class Posted(Counts):
    forecast: Forecast | None
    preview: NotRequired[Forecast]
    derived: NotRequired[dict[str, Json]]


class PostedMany(Counts):
    forecasts: list[Forecast]
    errors: list[Json]


class Stream(TypedDict):
    symbol: str
    timeframe: str
    bars: int
    position: int
    ready: bool
    settings: Settings
    forecast: Forecast | None


class Job(TypedDict):
    id: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: Any
    result: Json | None
