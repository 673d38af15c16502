"""A book's risk at every past time, from what was known then, beside what followed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from barcast.model.bars.clock import Times
from barcast.model.bars.false_moves import false_moves
from barcast.model.bars.series import Bars, Series
from barcast.model.bars.settings import Settings
from barcast.model.bars.validation import Indices, Mask
from barcast.model.evaluation.outcomes import Reals
from barcast.model.forecast.forecaster import Runner
from barcast.model.forecast.record import IN_SAMPLE, LEVELS, QUANTILES
from barcast.model.risk import alignment, book
from barcast.model.risk.assessment import FEWEST_SAMPLES
from barcast.model.risk.book import Outlooks
from barcast.model.risk.correlation import Correlation
from barcast.model.snapshots.snapshot import Snapshot


@dataclass(frozen=True)
class Past:
    """A stream's closed bars, and the outlooks of the last so many."""

    bars: Bars
    outlooks: Outlooks

    @staticmethod
    def of(runner: Runner, snapshot: Snapshot, series: Series, horizon: int, skip: int = 0) -> Past:
        forecasts = runner.forecasts(snapshot, series, Settings(horizons=(horizon,), horizon=horizon), skip)
        return Past(series.bars, book.outlooks(forecasts, horizon))


@dataclass(frozen=True)
class Replay:
    """A row for each time that has a forecast."""

    horizon: int
    times: Times
    volatility: Reals
    quantiles: Reals
    followed: Reals  # the profit, where the row is a sample and its horizon has passed
    in_sample: Mask
    scored: Indices  # of those rows, the ones at which every model was ready
    scored_samples: Indices
    profits: Reals  # over the horizon after each sample, or NaN, from before the first row too
    next_profits: Reals  # likewise over one bar

    def frame(self) -> pl.DataFrame:
        time = pl.Series(self.times * 1000).cast(pl.Datetime("ms", "UTC"))
        quantiles = dict(zip(QUANTILES, self.quantiles.T, strict=True))
        columns = {"time": time, "volatility": self.volatility, **quantiles, "profit": self.followed}
        return pl.DataFrame(columns, nan_to_null=True)


def replay(streams: Sequence[Past], amounts: Reals, timeframe: int, horizon: int) -> Replay:
    """The amounts stay the same throughout, as if the book were rebalanced at every bar."""
    aligned = alignment.align([each.bars for each in streams], timeframe)
    skipped = np.array([len(each.bars) - len(each.outlooks) for each in streams])
    sample = np.searchsorted(aligned.samples, np.arange(len(aligned.times)), "right") - 1
    rows = np.flatnonzero((sample >= FEWEST_SAMPLES) & (skipped <= aligned.newest.T).all(axis=1))
    sample, running = sample[rows], Correlation(aligned)

    ahead = np.empty((len(rows), len(streams)), book.OUTLOOK)
    for index, each in enumerate(streams):
        ahead[:, index] = each.outlooks[aligned.newest[index, rows] - skipped[index]]
    volatility, quantiles = np.empty(len(rows)), np.empty((len(rows), len(LEVELS)))
    for block in running.blocks(sample):
        parts = book.contributions(amounts, ahead[block], running, sample[block], horizon)
        volatility[block], quantiles[block] = parts.volatility.sum(axis=1), parts.quantiles.sum(axis=1)

    profits = np.zeros((2, len(aligned.samples)))
    for each, amount, newest in zip(streams, amounts, aligned.newest, strict=True):
        closes, at = np.append(false_moves(each.bars).log_prices("close"), [np.nan] * horizon), newest[aligned.samples]
        profits += amount * np.expm1(closes[at + np.array([[horizon], [1]])] - closes[at])
    followed = np.where(aligned.samples[sample] == rows, profits[0, sample], np.nan)
    scored = np.flatnonzero(~np.isnan(followed) & ahead["ready"].all(axis=1))
    times, in_sample = aligned.times[rows], (ahead["flags"] & IN_SAMPLE).any(axis=1)
    return Replay(horizon, times, volatility, quantiles, followed, in_sample, scored, sample[scored], *profits)
