"""What trades do to capital, bar by bar, beside buying and holding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars.false_moves import FalseMoves
from barcast.model.bars.series import DAY
from barcast.model.bars.stamps import closing_times
from barcast.model.bars.validation import Indices
from barcast.model.evaluation.outcomes import Reals
from barcast.model.evaluation.significance import enough
from barcast.model.segments import Segments
from barcast.model.trading import rule
from barcast.model.trading.rule import Trades

CAPITAL = 10_000
YEAR = 365.25 * DAY
_RUIN = 1e-12  # the share of capital that is left after losing it all, so that its logarithm is finite
_LARGEST_LOG = 200.0


@dataclass(frozen=True)
class Curve:
    """One or more curves, back to back, of what capital is worth at each close. It starts from 1."""

    points: Segments
    times: NDArray[np.int64]
    strategy: Reals
    holding: Reals
    same_exposure: Reals  # holding the strategy's mean position throughout
    # For each curve:
    seconds: Indices  # the time that it spans, less what was left out
    streams: Indices
    bars: Indices
    bars_held: Indices

    def performance(self, equity: Reals) -> tuple[Reals, Reals, Reals]:
        """Each curve's net return, Sharpe ratio (NaN if it has none) and largest drawdown."""
        points, before = self.points, self.points.previous(equity, 1)
        returns = (equity - before) / np.maximum(before, _RUIN)
        mean, counts = points.mean(returns), points.counts
        deviation = np.sqrt(points.sum(np.square(returns - points.spread(mean))) / np.maximum(counts - 1, 1))
        deviation[~enough(counts) | (deviation <= _RUIN)] = np.nan
        sharpe = mean / deviation * np.sqrt(counts * YEAR / np.maximum(self.seconds, 1))
        final = np.where(counts > 0, np.append(1, equity)[points.ends], 1)
        return final - 1, sharpe, points.reduce(np.maximum, drawdown(equity, points))


def drawdown(equity: Reals, points: Segments) -> Reals:
    """How far under its peak so far, or under the 1 that it started from, the capital is."""
    peaks = [np.maximum.accumulate(equity[start:end]) for start, end in zip(points.starts, points.ends, strict=True)]
    return np.asarray(1 - equity / np.maximum(np.concatenate([[], *peaks]), 1))


def profits(trades: Trades, streams: Segments) -> Reals:
    """Each trade's profit in money. One across a split does not change the capital of those after it."""
    returns = rule.net(trades)
    before = streams.previous(_compounded(_log_growth(returns * ~trades["jump"]), streams), 1)
    return np.asarray(CAPITAL * before * returns)


def curve(moves: FalseMoves, trades: Trades, at: Indices, timeframes: NDArray[np.int64]) -> tuple[Curve, Reals]:
    """Each stream's curve over the bars that follow a forecast or hold a position, and those bars' mean return."""
    bars, streams = moves.bars, moves.streams
    positions = streams.of(trades["entry"]).sum(trades["side"] * trades["size"] * rule.bars_held(trades))
    growth, held, active = np.zeros(len(bars)), np.zeros(len(bars), bool), np.zeros(len(bars), bool)
    so_far, age = np.zeros(len(trades)), 0
    active[at[at < moves.last[at]] + 1] = True
    while len(trades):
        bar = trades["entry"] + age
        stays = bar < trades["exit"]
        worth = _log_growth(rule.net(trades, np.where(stays, bars["close"][bar], trades["exit_price"])))
        growth[bar] += worth - so_far
        held[bar] |= stays | ~trades["at_open"]
        active[bar] = True
        trades, so_far, age = trades.compress(stays), worth[stays], age + 1

    shown = np.flatnonzero(active)
    points, times, close = streams.of(shown), bars["time"], moves.log_prices("close")
    changes = close[shown] - close[shown - 1]
    returns = np.expm1(np.minimum(changes, math.log(rule.LARGEST_MOVE)))
    closes = times[shown]
    for timeframe in set(timeframes.tolist()):
        own = points.spread(timeframes == timeframe)
        closes[own] = closing_times(closes[own], timeframe)
    made = Curve(
        points=points,
        times=closes,
        strategy=_compounded(growth[shown], points),
        holding=_compounded(changes, points),
        same_exposure=_compounded(_log_growth(returns * points.spread(positions / points.counts.clip(1))), points),
        seconds=points.sum(times[shown] - times[shown - 1]),
        streams=np.sign(points.counts),
        bars=points.counts,
        bars_held=streams.sum(held),
    )
    return made, points.mean(returns)


def combined(curves: Sequence[Curve]) -> Curve:
    """One curve of all their streams side by side, with equal capital and no rebalancing."""
    if len(curves) == len(curves[0].points) == 1:
        return curves[0]

    def every(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(each, name) for each in curves])

    points = Segments(np.concatenate([each.points.counts for each in curves]))
    times, place = np.unique(every("times"), return_inverse=True)
    shares = points.spread(every("streams") / max(every("streams").sum(), 1))

    def summed(name: str) -> NDArray[Any]:
        gains = every(name) - points.previous(every(name), 1)
        return np.asarray(np.maximum(1 + np.cumsum(np.bincount(place, shares * gains)), 0.0))

    seconds = np.append(every("seconds"), min(every("seconds").sum(), np.ptp(times) if len(times) else 0))
    return Curve(
        Segments([len(times)]),
        times,
        **{name: summed(name) for name in ("strategy", "holding", "same_exposure")},
        seconds=seconds.max(keepdims=True),
        **{name: every(name).sum(keepdims=True) for name in ("streams", "bars", "bars_held")},
    )


def _log_growth(returns: Reals) -> Reals:
    return np.log(np.maximum(1 + returns, _RUIN))


def _compounded(log_growth: Reals, streams: Segments) -> Reals:
    return np.asarray(np.exp(np.clip(streams.cumsum(log_growth), -_LARGEST_LOG, _LARGEST_LOG)))
