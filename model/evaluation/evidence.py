"""From forecasts and what followed them to sums and trades: all that a backtest and a scorecard share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars.false_moves import FalseMoves, false_moves
from barcast.model.bars.series import NO_BARS, Bars
from barcast.model.bars.validation import Indices
from barcast.model.evaluation import scoring
from barcast.model.evaluation.outcomes import Reals
from barcast.model.evaluation.scoring import Tallies
from barcast.model.evaluation.tally import Tally
from barcast.model.forecast import signal
from barcast.model.forecast.record import FORECAST, Forecasts
from barcast.model.layouts import Records
from barcast.model.segments import Segments, back_to_back
from barcast.model.trading import attainable, equity, rule
from barcast.model.trading.equity import Curve
from barcast.model.trading.rule import Trades

STREAM = np.dtype(
    [
        *((name, "i8") for name in ("forecasts", "first", "last", "trades", "false_moves")),  # first and last are times
        ("largest_edge_bps", "f8"),
        ("averages", "i8"),  # an index of attainable.AVERAGES
    ]
)
FALSE_MOVE = np.dtype([("time", "i8"), ("is_spike", "?")])


@dataclass(frozen=True)
class Tracks:
    """Some streams' records, back to back: forecasts made at the bars `at`, and the trades that they led to."""

    names: Sequence[str]
    timeframes: NDArray[np.int64]
    moves: FalseMoves
    forecasts: Forecasts
    at: Indices
    trades: Trades

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        timeframes: Sequence[int],
        bars: Bars,
        streams: Segments,
        forecasts: Forecasts,
        at: Indices,
    ) -> Tracks:
        moves = false_moves(bars, streams)
        return cls(names, np.array(timeframes, np.int64), moves, forecasts, at, rule.trade(moves, forecasts, at))

    def only(self, chosen: Indices) -> Tracks:
        """Some of the forecasts, at least one, with the bars that they reach and the trades that they opened."""
        streams, at, forecasts = self.moves.streams, self.at[chosen], self.forecasts.take(chosen)
        used, first, counts = np.unique(streams.owner[at], return_index=True, return_counts=True)
        ends = np.minimum(at[first + counts - 1] + forecasts["row"]["horizons"].max() + 2, streams.ends[used])
        reached = Segments(ends - at[first])
        kept = reached.ranges(at[first])
        trades = self.trades.compress(np.isin(self.trades["forecast"], chosen))
        for name, among in (("forecast", chosen), ("entry", kept), ("exit", kept)):
            trades[name] = np.searchsorted(among, trades[name])
        moves = FalseMoves(self.moves.bars.take(kept), self.moves.spikes[kept], self.moves.splits[kept], reached)
        names = [self.names[index] for index in used]
        return Tracks(names, self.timeframes[used], moves, forecasts, np.searchsorted(kept, at), trades)


@dataclass(frozen=True)
class Evidence:
    """All that the figures and the verdict need of some streams, without their bars and forecasts."""

    names: Sequence[str]
    streams: Records
    tallies: Tallies
    trades: Trades
    profits: Reals  # of each trade, in money
    attainable: Records  # for each trade
    false_moves: Records  # from each stream's first forecast on
    curve: Curve  # each stream's own, until they are pooled

    @classmethod
    def of(cls, tracks: Tracks) -> Evidence:
        moves, forecasts, trades = tracks.moves, tracks.forecasts, tracks.trades
        made, traded = moves.streams.of(tracks.at), moves.streams.of(trades["entry"])
        false = np.flatnonzero(moves.mask)
        false = false[false >= made.reduce(np.minimum, tracks.at, len(moves.bars))[moves.streams.owner[false]]]
        streams = np.rec.fromarrays(
            [
                made.counts,
                made.reduce(np.minimum, forecasts["time"]),
                made.reduce(np.maximum, forecasts["time"]),
                traded.counts,
                moves.streams.of(false).counts,
                made.reduce(np.maximum, abs(signal.traded(forecasts, "edge_bps"))),
                attainable.averages(moves) * (made.counts > 0),
            ],
            dtype=STREAM,
        )
        curve, mean_moves = equity.curve(moves, trades.compress(~trades["jump"]), tracks.at, tracks.timeframes)
        return cls(
            names=tracks.names,
            streams=np.asarray(streams),
            tallies=scoring.tallies(moves, forecasts, tracks.at, tracks.timeframes),
            trades=trades,
            profits=equity.profits(trades, traded),
            attainable=attainable.checks(moves, trades, traded.spread(mean_moves)),
            false_moves=np.asarray(
                np.rec.fromarrays([moves.bars["time"][false], moves.spikes[false]], dtype=FALSE_MOVE)
            ),
            curve=curve,
        )

    def pooled(self) -> Evidence:
        """With one curve for all its streams, which takes less memory."""
        return replace(self, curve=equity.combined([self.curve]))

    @classmethod
    def joined(cls, parts: Sequence[Evidence]) -> Evidence:
        """All their streams, pooled."""
        parts = parts or [cls.of(Tracks.of([], [], NO_BARS, Segments([]), np.empty(0, FORECAST), np.empty(0, int)))]
        numbered = list(zip(parts, Segments([len(part.names) for part in parts]).starts.tolist(), strict=True))
        return cls(
            names=[name for part in parts for name in part.names],
            tallies={
                key: Tally.joined([(part.tallies[key], first) for part, first in numbered if key in part.tallies])
                for key in {key for part in parts for key in part.tallies}
            },
            profits=np.concatenate([part.profits for part in parts]),
            curve=equity.combined([part.curve for part in parts]),
            **{
                name: back_to_back([getattr(part, name) for part in parts])
                for name in ("streams", "trades", "attainable", "false_moves")
            },
        )
