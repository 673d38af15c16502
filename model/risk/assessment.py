"""A book's risk as of its newest bars."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field

from barcast.kernels.shape import Floats
from barcast.model.bars.series import Bars, iso, timeframe_name
from barcast.model.bars.settings import Horizon
from barcast.model.bars.validation import CLOCK_GRACE
from barcast.model.errors import BarcastError
from barcast.model.evaluation.outcomes import Reals
from barcast.model.forecast.record import QUANTILES, flag_names
from barcast.model.risk import alignment, book, correlation
from barcast.model.risk.book import SHORTFALL, VALUE_AT_RISK, Outlooks
from barcast.model.risk.results import BookRecord, Doubt, Position, Risk, StreamWarning
from barcast.model.segments import back_to_back

MOST_POSITIONS = 1000
MOST_MONEY = 1e18
FEWEST_SAMPLES, ENOUGH_SAMPLES = 30, 200
OTHER_HOURS = 1.2  # times the bars that another stream has over the same stretch

Money = Annotated[float, Field(ge=-MOST_MONEY, le=MOST_MONEY, allow_inf_nan=False)]
_FLAGGED: dict[Doubt, str] = {
    "jump": "has just made a move that may be a split or a bad tick",
    "drift": "has lately moved outside its forecasts",
    "missing_input": "lacks an input that its model reads",
}


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    positions: dict[str, Money] | None = Field(
        default=None, min_length=1, max_length=MOST_POSITIONS, description="Money by stream. Shorts are negative."
    )
    horizon: Horizon = Field(default=1, description="In bars.")
    target_volatility: Money | None = Field(default=None, gt=0, description="In money, over the horizon.")
    history: bool = Field(default=False, description="Also replay the book through the past, and test the result.")


@dataclass(frozen=True)
class Holding:
    name: str
    amount: float
    count: int  # of closed bars
    outlook: Outlooks  # one: the newest


@dataclass(frozen=True)
class Assessment:
    risk: Risk
    correlations: Floats  # kept out of `risk`, since they may be a million numbers

    def with_history(self, record: BookRecord) -> Assessment:
        return Assessment(self.risk.model_copy(update={"history": record}), self.correlations)

    def json(self) -> bytes:
        shown = self.risk.model_dump(by_alias=True) | {"correlations": self.correlations.round(4)}
        return orjson.dumps(shown, option=orjson.OPT_SERIALIZE_NUMPY)


def one_timeframe(timeframes: Sequence[int]) -> int:
    if len(distinct := sorted(set(timeframes))) > 1:
        listed = ", ".join(map(timeframe_name, distinct))
        raise BarcastError("mixed_timeframes", f"A book's streams must have one timeframe, and these have {listed}.")
    return distinct[0]


def too_short(name: str, shared: int) -> BarcastError:
    return BarcastError(
        "too_short",
        f"{name} has only {shared} closed bars in the time that the book's streams share, and risk needs "
        f"{FEWEST_SAMPLES + 1}. Give more history, or leave it out.",
    )


def assess(
    holdings: Sequence[Holding], read: alignment.Reader, timeframe: int, question: Question, now: float = -math.inf
) -> Assessment:
    """A stream is stale if its next bar should have closed by `now`, or before another stream's newest."""
    ahead, amounts = back_to_back([each.outlook for each in holdings]), np.array([each.amount for each in holdings])
    past = alignment.shared_past(read, ahead["time"].tolist(), timeframe, correlation.NEEDED)
    aligned = alignment.align(past, timeframe) if all(map(len, past)) else None
    if aligned is None or len(aligned.samples) <= FEWEST_SAMPLES:
        raise _lacking(holdings, past, len(aligned.samples) if aligned else 0)
    running, last = correlation.Correlation(aligned), len(aligned.samples) - 1
    parts = book.contributions(amounts, ahead[None], running, np.array([last]), question.horizon)
    (shares,), (quantiles,) = parts.volatility, parts.quantiles
    volatility, own = float(shares.sum()), abs(amounts) * ahead["volatility"]
    *each_measures, measures = _measures(np.append(shares, volatility), np.vstack([quantiles, quantiles.sum(axis=0)]))
    risk = Risk(
        time=iso(ahead["time"].max()),
        timeframe=timeframe_name(timeframe),
        horizon=question.horizon,
        gross=abs(amounts).sum(),
        net=amounts.sum(),
        undiversified_volatility=own.sum(),
        quantiles=dict(zip(QUANTILES, quantiles.sum(axis=0).tolist(), strict=True)),
        scale=question.target_volatility / volatility if question.target_volatility and volatility else None,
        positions=[
            Position(
                stream=each.name,
                amount=each.amount,
                time=iso(time),
                bars=each.count,
                own_volatility=alone,
                share=its["volatility"] / volatility if volatility else 0,
                **its,
            )
            for each, time, alone, its in zip(holdings, ahead["time"], own.tolist(), each_measures, strict=True)
        ],
        warnings=[
            StreamWarning(stream=holdings[index].name, code=code, message=f"{holdings[index].name} {text}.")
            for index, code, text in _doubts(holdings, ahead, aligned, max(now - CLOCK_GRACE, ahead["time"].max()))
        ],
        **measures,
    )
    return Assessment(risk, running.matrix(last))


def _measures(volatilities: Reals, quantiles: Reals) -> Iterator[dict[str, Any]]:
    at_risk, shortfall = (np.transpose([*book.losses(quantiles, each).values()]) for each in (VALUE_AT_RISK, SHORTFALL))
    for volatility, limits, means in zip(volatilities.tolist(), at_risk.tolist(), shortfall.tolist(), strict=True):
        yield {
            "volatility": volatility,
            "value_at_risk": dict(zip(VALUE_AT_RISK, limits, strict=True)),
            "expected_shortfall": dict(zip(SHORTFALL, means, strict=True)),
        }


def _lacking(holdings: Sequence[Holding], past: Sequence[Bars], shared: int) -> BarcastError:
    shortest = holdings[int(np.argmin([len(bars) for bars in past]))]
    oldest = min(holdings, key=lambda each: int(each.outlook["time"][0]))
    if shortest.count <= FEWEST_SAMPLES or shortest is oldest:
        return too_short(shortest.name, min(shared, shortest.count))
    stops = f" {oldest.name} is the first to stop, at {iso(oldest.outlook['time'][0])}."
    return BarcastError("too_short", too_short(shortest.name, shared).message + stops)


def _doubts(
    holdings: Sequence[Holding], ahead: Outlooks, aligned: alignment.Aligned, now: float
) -> Iterator[tuple[int, Doubt, str]]:
    spans, samples = aligned.newest[:, aligned.samples[-1]] - aligned.newest[:, 0], len(aligned.samples)
    limits = len(holdings) > 1 and samples < ENOUGH_SAMPLES
    sparsest, busiest, shortest = spans.min(), int(spans.argmax()), min(each.count for each in holdings)
    for index, (time, lifetime, flags, ready) in enumerate(ahead[["time", "lifetime", "flags", "ready"]].tolist()):
        count = holdings[index].count
        if time + lifetime <= now:
            yield index, "stale", f"has had no bar since {iso(time)}, so its forecast and correlations are from then"
        if limits and (count == shortest or not ready):
            yield index, "short_history", f"has {count:,} bars, and the correlations rest on only {samples - 1} returns"
        elif not ready:
            yield index, "short_history", f"has {count:,} bars, too few for its model to be ready"
        if spans[index] < OTHER_HOURS * sparsest and spans[busiest] > OTHER_HOURS * spans[index]:
            text = f"has fewer bars than {holdings[busiest].name}, so the horizon is a longer time for it"
            yield index, "different_hours", text
        yield from ((index, flag, text) for flag, text in _FLAGGED.items() if flag in flag_names(flags))
