"""A model's forecasts over history, made by the code that serves them live, then scored and traded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars.series import BAR, Series
from barcast.model.bars.settings import Settings
from barcast.model.evaluation import figures, verdict
from barcast.model.evaluation.evidence import Evidence, Tracks
from barcast.model.evaluation.outcomes import Json, Mask, rows
from barcast.model.evaluation.results import Backtest, Figures, LeftOut, Retraining
from barcast.model.forecast.forecaster import Asked, Runner
from barcast.model.forecast.record import Forecasts
from barcast.model.forecast.signal import ACTIONS
from barcast.model.layouts import convert
from barcast.model.segments import Indices, Segments, back_to_back, batches
from barcast.model.snapshots.snapshot import Snapshot
from barcast.model.trading import rule

LISTED_TRADES = 100


@dataclass(frozen=True)
class Run:
    """A backtest's result, and what is too long for it: the pooled equity curve and every stream's trades."""

    result: Backtest
    evidence: Evidence


def backtest(
    runner: Runner,
    snapshot: Snapshot,
    streams: Iterable[tuple[Series, Settings]],
    *,
    start: int | None = None,
    end: int | None = None,
    in_sample: bool = False,
    own_model: Callable[[Settings], Snapshot | None] = lambda _: None,
) -> Run:
    """Tests the bars that open from `start` to `end`. Earlier bars warm the model, and later ones are not looked at.

    A stream for which `own_model` gives a snapshot is tested with that one.
    """
    study = Study(snapshot, in_sample)

    def asked() -> Iterator[tuple[Snapshot, Asked]]:
        for whole, settings in streams:
            series, skip = within(whole, start, end)
            yield own_model(settings) or snapshot, Asked(series, settings, skip)

    for batch in batches(
        asked(), lambda each: len(each[1].series.bars), lambda each: (each[0].id, each[1].settings.outputs)
    ):
        model, together = batch[0][0], [each for _, each in batch]
        model.require(together[0].settings.outputs)
        study.add(together, runner.forecasts_of_all(model, together), model)
    return study.finish()


def within(series: Series, start: int | None, end: int | None) -> tuple[Series, int]:
    """The series up to `end`, and how many of its bars are before `start`."""
    if end is not None:
        series = cut(series, int(np.searchsorted(series.bars["time"], end, "right")))
    return series, 0 if start is None else int(np.searchsorted(series.bars["time"], start))


def cut(series: Series, count: int) -> Series:
    """The series as it stood after `count` bars."""
    return Series(series.name, series.timeframe, series.bars[:count], series.origin)


@dataclass
class Study:
    """Gathers a backtest batch by batch, so that only one batch's forecasts are in memory at once."""

    snapshot: Snapshot
    in_sample: bool
    _evidence: list[Evidence] = field(default_factory=list)
    _streams: list[Json] = field(default_factory=list)
    _warmups: set[int] = field(default_factory=set)
    _flattered: bool = False  # some of the bars that count were trained on

    def __post_init__(self) -> None:
        self.snapshot.require_servable()

    def add(self, batch: Sequence[Asked], forecasts: Forecasts, model: Snapshot | None = None) -> None:
        """Takes some streams' forecasts, back to back, made by `model` if not by the study's own."""
        model, (every, settings, skips) = model or self.snapshot, zip(*batch, strict=True)
        self._warmups.add(model.warmup_bars)
        whole, bars = (
            Segments([len(each.bars) for each in every]),
            back_to_back([convert(each.bars, BAR) for each in every]),
        )
        tested, ready = Segments(whole.counts - skips), forecasts["warmup_left"] == 0
        kept = tested.ranges(whole.starts + skips)
        trained = _reaches(model.seen.mask(bars, whole)[kept], tested, settings[0].horizons[-1]) & ready
        at = np.flatnonzero(ready if self.in_sample else ready & ~trained)
        self._flattered |= bool(trained[at].any())

        unbroken = len(at) and at[0] + len(at) == len(forecasts)  # as for one stream, whose forecasts then need no copy
        names, timeframes = [each.name for each in every], [each.timeframe for each in every]
        bars, forecasts = (
            bars.take(kept) if any(skips) else bars,
            forecasts[at[0] :] if unbroken else forecasts.take(at),
        )
        evidence = Evidence.of(Tracks.of(names, timeframes, bars, tested, forecasts, at))
        self._evidence.append(evidence.pooled())
        own = rows(
            stream=names,
            snapshot=[model.id] * len(names),
            settings=list(settings),
            left_out=rows(in_sample=tested.sum(ready) - tested.of(at).counts, warm_up=tested.sum(~ready)),
            latest_trades=_latest_trades(evidence),
        )
        self._streams += map(dict.__or__, figures.of_each(evidence), own, strict=True)

    def finish(self, retrainings: Sequence[Retraining] = ()) -> Run:
        evidence, streams = Evidence.joined(self._evidence), self._streams
        found = Figures.model_validate(streams[0]) if len(streams) == 1 else figures.together(evidence)
        judged, chances = verdict.judge(evidence, found, in_sample=self._flattered)
        left_out = LeftOut(**{name: sum(each["left_out"][name] for each in streams) for name in LeftOut.model_fields})
        models = {each["snapshot"] for each in streams}
        result = {
            "snapshot": models.pop() if len(models) == 1 else self.snapshot.id,
            "left_out": left_out,
            "notes": self._notes(evidence, found, left_out),
            "streams": [each | {"p_value": chance} for each, chance in zip(streams, chances, strict=True)],
            "retrainings": retrainings,
        }
        return Run(Backtest.model_validate(dict(found) | dict(judged) | result), evidence)

    def _notes(self, evidence: Evidence, found: Figures, left_out: LeftOut) -> list[str]:
        notes = []
        if left_out.in_sample:
            notes.append(f"Left out {left_out.in_sample:,} in-sample bars, which the snapshot was trained on.")
        elif self._flattered:
            notes.append("Bars that the snapshot was trained on are included, so these figures flatter it.")
        elif found.forecasts:
            notes.append("No bar was recognised as in-sample, that is, as one that the snapshot was trained on.")
        if left_out.warm_up:
            notes.append(
                f"Left out {left_out.warm_up:,} warm-up bars: a stream is ready from bar {max(self._warmups):,}."
            )
        if not (found.forecasts or left_out.in_sample or left_out.warm_up):
            notes.append("There are no bars in the range.")
        moves = found.false_moves
        for count, reason, why in [
            (moves.spikes, "spike", "wild price came straight back"),
            (moves.splits, "split", "move has the ratio of a split or of a change of unit"),
        ]:
            if count:
                named = [f"{move.stream} at {move.time}" for move in moves.latest if move.reason == reason][-3:]
                where = f"{', such as' if count > len(named) else ':'} {', '.join(named)}" if named else ""
                notes.append(f"Left out the move of {count:,} bar{'s' * (count > 1)} whose {why}{where}.")
        if (apart := found.trading.across_jumps).trades:
            notes.append(f"Trades that spanned a split are kept apart: {apart.trades:,}.")
        if evidence.streams["averages"].any():
            notes.append(f"Skill and profit are overstated: {verdict.not_prices(evidence)}")
        return notes


def _reaches(seen: Mask, streams: Segments, horizon: int) -> Mask:
    """The bars that were trained on, and those whose horizon reaches one that was."""
    if not seen.any():
        return seen
    so_far = np.cumsum(seen)
    return np.asarray(
        so_far[np.minimum(np.arange(len(seen)) + horizon, streams.spread(streams.ends - 1))] > so_far - seen
    )


def trade_table(evidence: Evidence, which: Indices) -> dict[str, NDArray[Any]]:
    """Some of the trades, as one column for each field of `Trade`."""
    trades = evidence.trades.take(which)
    return {
        "side": np.array(ACTIONS)[trades["side"]],
        "size": trades["size"],
        "entry_time": figures.times_as_text(trades["entry_time"]),
        "entry_price": trades["entry_price"],
        "exit_time": figures.times_as_text(trades["exit_time"]),
        "exit_price": trades["exit_price"],
        "reason": np.array(rule.REASONS)[trades["reason"]],
        "net_return": rule.net(trades),
        "profit": evidence.profits[which].round(2),
        "jump": trades["jump"],
        "cost_bps": (trades["cost"] / rule.BPS).round(6),
    }


def _latest_trades(evidence: Evidence) -> list[list[Json]]:
    every = Segments(evidence.streams["trades"])
    latest = Segments(np.minimum(every.counts, LISTED_TRADES))
    return latest.split(rows(**trade_table(evidence, latest.ranges(every.ends - latest.counts))))
