"""Altered copies of real streams, which teach a new model about kinds of bars that its data lacks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from barcast.model.bars.false_moves import false_moves
from barcast.model.bars.series import DAY, PRICES, Bars, Series
from barcast.model.evaluation.outcomes import Reals

REGIME_BARS = 700  # the mean time between lasting changes of volatility


def variants(streams: Sequence[Series], seed: int) -> Iterator[list[Series]]:
    """Copies of a few of the streams, a list for each kind. A handful of streams get none."""
    random = np.random.default_rng(seed)
    kinds: list[tuple[Callable[[Series, np.random.Generator], Series], int]] = [
        (mirrored_at_random, 7),
        (_closes_only, 12),
        (_with_regimes, 16),
        (_coarser, 6),
    ]
    for alter, one_in in kinds:
        chosen = [streams[index] for index in random.permutation(len(streams))[: len(streams) // one_in]]
        yield [alter(Series(each.name, each.timeframe, false_moves(each.bars).bars), random) for each in chosen]


def mirrored_at_random(series: Series, random: np.random.Generator) -> Series:
    """Each bar is turned upside down or not, which keeps every size and leaves no direction to find."""
    return _stretched(series, random.choice(np.array([-1.0, 1.0]), len(series.bars)))


def _with_regimes(series: Series, random: np.random.Generator) -> Series:
    """Volatility falls and rises by a factor of 2 to 7, and stays there."""
    regime = np.cumsum(random.random(len(series.bars)) < 1 / REGIME_BARS)
    return _stretched(series, np.exp(random.uniform(0.3, 1, regime[-1] + 1)[regime] * (-1) ** regime - 0.5))


def _stretched(series: Series, factors: Reals) -> Series:
    """Each bar's moves from the close before it, times a factor."""
    bars, found = series.bars.copy(), false_moves(series.bars)
    logs = np.array([found.log_prices(name) for name in PRICES])
    moves = (logs - np.append(logs[0, 0], logs[3, :-1])) * factors
    prices = np.exp(np.append(0, np.cumsum(moves[3, :-1])) + moves)
    bars["open"], bars["high"], bars["low"], bars["close"] = prices[0], prices.max(0), prices.min(0), prices[3]
    return Series(series.name, series.timeframe, bars)


def _closes_only(series: Series, random: np.random.Generator) -> Series:
    bars = series.bars.copy()
    bars["open"] = bars["high"] = bars["low"] = bars["close"]
    if random.random() < 0.7:
        bars["volume"] = np.nan
    return Series(series.name, series.timeframe, bars)


def _coarser(series: Series, random: np.random.Generator) -> Series:
    """Weeks or four-week months of daily bars, and days of shorter ones."""
    length = DAY * int(random.choice([7, 7, 28])) if series.timeframe >= DAY else DAY
    period, starts = np.unique(series.bars["time"] // length, return_index=True)
    bars: Bars = series.bars[starts]
    bars["time"], bars["close"] = period * length, series.bars["close"][np.append(starts[1:], 0) - 1]
    for name, join in (("high", np.maximum), ("low", np.minimum), ("volume", np.add)):
        bars[name] = join.reduceat(series.bars[name], starts)
    return Series(series.name, length, bars)
