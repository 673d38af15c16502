"""From a bar's row and its stream's settings to a forecast and its signal: for live bars and history alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars.series import Bars
from barcast.model.bars.settings import Settings
from barcast.model.bars.validation import CLOCK_GRACE
from barcast.model.elementwise import ARRAYS, Operations
from barcast.model.forecast import touch
from barcast.model.forecast.record import JUMP, QUANTILES, STALE, Forecasts, Rows

type Reals = NDArray[np.float64]

ACTIONS = ("hold", "buy", "sell")  # by side: 0, 1, -1
_STALE = np.uint16(STALE)
BELOW, ABOVE = QUANTILES.index("q05"), QUANTILES.index("q95")


def template(settings: Settings, snapshot: str) -> Forecasts:
    """One forecast with only what all those of a stream under one model have in common."""
    made = np.zeros(1, settings.outputs.forecast)
    made["snapshot"] = snapshot
    for name in ("cost_bps", "horizon", "long_only", "risk_per_trade", "max_leverage"):
        made[name] = getattr(settings, name)
    return made


def decision(
    facts: tuple[Any, ...], least_cost: Any, count: Any, units: int, warmup_bars: int, ops: Operations = ARRAYS
) -> tuple[Any, Any, Any, Any]:
    """A forecast's `cost_bps`, `position`, `warmup_left` and `side`, for one bar or for arrays of them.

    `facts` are the bar's close and spread, and its row's traded edge, marks and price step. `count` says how many bars
    its stream has had, this one included.
    """
    close, spread, edge, marks, price_step = facts
    cost = ops.larger(ops.larger(least_cost, 1e4 * price_step), 1e4 * (spread / close))
    is_young = count < warmup_bars
    may_trade = is_young + (marks & JUMP) == 0
    return cost, count % units, is_young * (warmup_bars - count), may_trade * (1 * (edge > cost) - (edge < -cost))


def complete(made: Forecasts, bars: Bars, rows: Rows, counts: Any, units: int, warmup_bars: int) -> Forecasts:
    """Fills in copies of templates."""
    marks = rows["marks"].astype(np.uint16)
    made["time"], made["close"], made["row"], made["flags"] = bars["time"], bars["close"], rows, marks
    facts = bars["close"], bars["spread"], traded(made, "edge_bps"), marks, rows["price_step"].astype(np.float64)
    decided = decision(facts, made["cost_bps"], counts, units, warmup_bars)
    made["cost_bps"], made["position"], made["warmup_left"], made["side"] = decided
    return made


def decide(
    bars: Bars, rows: Rows, settings: Settings, *, snapshot: str, units: int, warmup_bars: int, before: int = 0
) -> Forecasts:
    """The forecasts for one stream's `bars`, given their rows and how many bars it had `before` them."""
    counts = before + 1 + np.arange(len(bars))
    return complete(template(settings, snapshot).repeat(len(bars)), bars, rows, counts, units, warmup_bars)


def has_expired(time: Any, lifetime: Any, now: float) -> Any:
    """Whether, by its stream's own calendar, the bar after a signal's should have closed."""
    return time + lifetime < now - CLOCK_GRACE


def is_overdue(forecasts: Forecasts, now: float) -> NDArray[np.bool_]:
    return np.asarray(has_expired(forecasts["time"], forecasts["row"]["lifetime"], now))


def flag_overdue(forecasts: Forecasts, now: float) -> None:
    forecasts["flags"] |= is_overdue(forecasts, now) * _STALE


def as_read_later(forecasts: Forecasts, now: float) -> Forecasts:
    """A copy in which every expired signal is a hold, flagged `stale`."""
    read = forecasts.copy()
    flag_overdue(read, now)
    read["side"][is_overdue(read, now)] = 0
    return read


def traded(forecasts: Forecasts, field: str) -> Reals:
    """A field of each forecast's row, at the horizon that its signal trades."""
    rows = forecasts["row"]
    found: Reals = rows[field][rows["horizons"] == forecasts["horizon"][:, None]].astype(np.float64)
    return found


def touches(forecasts: Forecasts, opened: dict[str, Reals]) -> dict[str, Reals]:
    """`p_stop` and `p_target`: the chance that each of these `orders`' prices is touched within its horizon.

    Both may be. They are NaN where nothing opens, and absent without ranges.
    """
    if "high" not in (forecasts.dtype["row"].names or ()):
        return {}
    high, low = traded(forecasts, "high"), traded(forecasts, "low")
    prices = {"p_stop": opened["stop_loss"], "p_target": opened["take_profit"]}
    return {name: touch.chance(high, low, np.log(price / forecasts["close"])) for name, price in prices.items()}


def exposures(forecasts: Forecasts) -> Reals:
    """The share of its capital that each forecast's signal puts at stake: negative for a short."""
    return np.asarray(forecasts["side"] * orders(forecasts)["size"])


def order(
    side: Any, close: Any, interval: tuple[Any, Any], volatility: Any, limits: tuple[Any, Any], ops: Operations
) -> tuple[Any, Any, Any]:
    """The `stop_loss`, `take_profit` and `size` of a position that opens, for one forecast or for arrays of them.

    The stop and the target are the ends of the 90% `interval`, kept on their own sides of the close. `limits` are the
    share of capital to lose at the stop, and the largest size.
    """
    smaller, larger, (risk, leverage) = ops.smaller, ops.larger, limits
    down, up = smaller(larger(-interval[0], volatility / 2), 1), smaller(larger(interval[1], volatility / 2), 1)
    stop, target = (side > 0) * down + (side < 0) * up, (side > 0) * up + (side < 0) * down
    return close * np.exp(-side * stop), close * np.exp(side * target), np.float32(smaller(risk / stop, leverage))


def opens(side: Any, long_only: Any) -> Any:
    return side * (side + long_only) != 0


def orders(forecasts: Forecasts) -> dict[str, Reals]:
    """Each forecast's `order`: NaN, NaN and 0 where it opens nothing."""
    made = np.zeros((3, len(forecasts)))
    made[:2] = np.nan
    if len(at := np.flatnonzero(opens(forecasts["side"], forecasts["long_only"]))):
        own = forecasts[at]
        returns, limits = traded(own, "returns"), (own["risk_per_trade"], own["max_leverage"])
        interval, volatility = (returns[:, BELOW], returns[:, ABOVE]), traded(own, "volatility")
        made[:, at] = order(own["side"], own["close"], interval, volatility, limits, ARRAYS)
    return dict(zip(("stop_loss", "take_profit", "size"), made, strict=True))
