"""How good forecasts were: skill, coverage and hit rate, and the same for highs, lows, tails and touches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.shape import Floats
from barcast.model.bars.false_moves import FalseMoves
from barcast.model.bars.series import PRICES, Bars
from barcast.model.bars.validation import Indices, Mask
from barcast.model.evaluation import outcomes
from barcast.model.evaluation.outcomes import Json, Reals, rows, where
from barcast.model.evaluation.tally import PERIOD, Columns, Sums, Tally, ratio, share
from barcast.model.forecast import head, signal, touch
from barcast.model.forecast.realised import realised
from barcast.model.forecast.record import HORIZONS, QUANTILES, Forecasts
from barcast.model.segments import Segments

COVERAGES = (98, 90, 80, 50)  # of the intervals from the outermost quantiles inwards
FARTHEST_PROBE = 2.5  # baseline volatilities
type Tallies = Mapping[tuple[int, str], Tally]  # by horizon, and by "returns" or "ranges"
_BELOW, _ABOVE = QUANTILES.index("q05"), QUANTILES.index("q95")


@dataclass(frozen=True)
class _Part:
    """A run of forecasts at one horizon, and what followed them."""

    horizon: int
    slot: int  # the horizon's place in their rows
    forecasts: Forecasts
    scored: Mask
    traded: Floats  # the share of the horizon's bars that are not fillers
    followed: dict[str, Floats]

    @property
    def asked(self) -> Mask:
        return np.asarray(self.forecasts["row"]["horizons"][:, self.slot] == self.horizon)

    def stated(self, name: str) -> Floats:
        """Stored level by level, since arithmetic along the forecasts is several times faster."""
        return np.asfortranarray(self.forecasts["row"][name][:, self.slot])

    def losses(self, name: str, quantiles: Floats) -> Columns:
        # The baseline is told which bars were fillers, or foreseeing them would pass for skill.
        scale, outcome = self.stated("baseline"), self.followed[name]
        baseline = loss((_baseline(self.horizon, name).T * (scale * np.sqrt(self.traded))).T, outcome, scale)
        return {f"{name}_baseline": baseline, f"{name}_saved": baseline - loss(quantiles, outcome, scale)}


def tallies(moves: FalseMoves, forecasts: Forecasts, at: Indices, timeframes: NDArray[np.int64]) -> Tallies:
    """Scores the forecasts made at the bars `at`, at each horizon that any of them has."""
    streams, parts = moves.streams.owner[at], defaultdict(list)
    periods = forecasts["time"] - forecasts["time"] % (PERIOD * timeframes[streams])
    has_ranges = "high" in (forecasts.dtype["row"].names or ())
    for horizon, slot, scored, traded in scorable(moves, forecasts, at):
        names = ["returns", "high", "low"] if has_ranges else ["returns"]
        followed = {name: realised(moves, name, [horizon])[:, 0].astype(np.float32)[at] for name in names}
        for some in (slice(first, first + outcomes.CHUNK) for first in range(0, len(at), outcomes.CHUNK)):
            own = {name: values[some] for name, values in followed.items()}
            part = _Part(horizon, slot, forecasts[some], scored[some], traded[some], own)
            with np.errstate(all="ignore"):  # padding and absent ranges give NaN, and are not scored
                for kind, columns in [("returns", _return_columns), ("ranges", _range_columns)][: 1 + has_ranges]:
                    parts[horizon, kind].append((Tally.of(streams[some], periods[some], columns(part)), 0))
    return {key: Tally.joined(own) for key, own in parts.items()}


def scorable(moves: FalseMoves, forecasts: Forecasts, at: Indices) -> Iterator[tuple[int, int, Mask, Floats]]:
    """Each horizon in each place of the rows; the forecasts that have it there, and whose outcome is known and true;
    and the share of its bars that are not fillers.
    """
    false, fillers = np.cumsum(moves.mask), np.cumsum(_fillers(moves.bars))
    false_before: Indices = false[at] - moves.mask[at]
    last = moves.last[at]
    for slot, asked in enumerate(np.ascontiguousarray(forecasts["row"]["horizons"].T)):
        for horizon in filter(None, np.flatnonzero(np.bincount(asked)).tolist()):
            end = np.minimum(at + horizon, last)
            traded = 1 - np.divide(fillers[end] - fillers[at], horizon, dtype=np.float32)
            known = (asked == horizon) & (end == at + horizon)
            yield horizon, slot, known & (false[end] == false_before) & (traded >= 0.5), traded


def loss(quantiles: Floats, outcome: Floats, scale: Floats) -> Floats:
    """Each forecast's pinball loss, in baseline volatilities so that no stream or stormy week swamps the rest."""
    capped = np.clip(outcome / scale, -outcomes.WILDEST, outcomes.WILDEST)
    return outcomes.pinball((quantiles / scale[:, None])[:, None], capped[:, None])


def scores(tallies: Tallies, groups: Segments) -> list[list[Json]]:
    """Each group's `HorizonScore`s, at every horizon that any of its forecasts has."""
    made: list[list[Json]] = [[] for _ in range(len(groups))]
    for horizon in sorted({horizon for horizon, _ in tallies}):
        found = _return_figures(*tallies[horizon, "returns"].by_block(groups, horizon))
        ranges: list[Json | None] = [None] * len(groups)
        if tally := tallies.get((horizon, "ranges")):
            ranges = where(tally.asked(groups), _range_figures(*tally.by_block(groups, horizon)))
        for group in np.flatnonzero(tallies[horizon, "returns"].asked(groups)).tolist():
            made[group].append(found[group] | {"bars": horizon, "ranges": ranges[group]})
    return [own or [{"bars": horizon, "scored": 0} for horizon in HORIZONS] for own in made]


def _return_columns(part: _Part) -> Columns:
    outcome, quantiles = part.followed["returns"], part.stated("returns")
    call = np.sign(part.stated("p_up") - 0.5) * np.sign(outcome)
    columns = part.losses("returns", quantiles) | {"asked": part.asked, "scored": part.scored}
    columns |= {"calls": call != 0, "hits": call > 0, "rises": (call != 0) & (outcome > 0)}
    for step, level in enumerate(COVERAGES):
        columns[f"coverage_{level}"] = (quantiles[:, step] <= outcome) & (outcome <= quantiles[:, ~step])
    return columns


def _return_figures(scored: Indices, sums: Sums) -> list[Json]:
    rises = share(sums["rises"], sums["calls"])
    return rows(
        scored=scored,
        skill=ratio(sums["returns_saved"], sums["returns_baseline"]),
        hit_rate=share(sums["hits"], sums["calls"]),
        constant_hit_rate=[each and max(each["value"], 1 - each["value"]) for each in rises],
        **{f"coverage_{level}": share(sums[f"coverage_{level}"], sums["scored"]) for level in COVERAGES},
    )


def _range_columns(part: _Part) -> Columns:
    scale, high, low, quantiles = map(part.stated, ("baseline", "high", "low", "returns"))
    outcome, highest, lowest = (part.followed[name] for name in ("returns", "high", "low"))
    has = ~np.isnan(high[:, 0])
    columns = (
        part.losses("high", high) | part.losses("low", low) | {"asked": part.asked & has, "scored": part.scored & has}
    )
    columns |= {"high_under_q95": highest <= high[:, _ABOVE], "low_over_q05": lowest >= low[:, _BELOW]}
    for name, beyond in (
        ("shortfall_down", outcome < quantiles[:, _BELOW]),
        ("shortfall_up", outcome > quantiles[:, _ABOVE]),
    ):
        columns[name] = beyond
        columns[f"{name}_stated"] = beyond * part.stated(name) / scale
        columns[f"{name}_happened"] = beyond * np.clip(outcome / scale, -outcomes.WILDEST, outcomes.WILDEST)

    def touches(distance: Reals) -> tuple[Reals, Mask]:
        return touch.chance(high, low, distance), np.where(distance >= 0, highest >= distance, lowest <= distance)

    def add(name: str, tried: Mask, chance: Reals, touched: Mask) -> None:
        columns.update({name: tried, f"{name}_stated": np.where(tried, chance, 0), f"{name}_happened": tried & touched})

    # Each forecast is asked about one price, near or far, that is scattered by its time alone.
    forecasts = part.forecasts
    scatter = (forecasts["time"] % 1_000_003) ** 2 % 1_000_003 / 500_001.5 - 1
    chance, touched = touches(FARTHEST_PROBE * scale * scatter * abs(scatter))
    for decile in range(10):
        add(f"touch_{decile}", np.floor(10 * chance).clip(0, 9) == decile, chance, touched)
    orders = signal.orders(forecasts)
    signals = (orders["size"] > 0) & (forecasts["horizon"] == part.horizon)
    for name in ("stop_loss", "take_profit"):
        add(name, signals, *touches(np.log(orders[name] / forecasts["close"])))
    return columns


def _range_figures(scored: Indices, sums: Sums) -> list[Json]:
    def touches(name: str) -> list[Json | None]:
        happened = share(sums[f"{name}_happened"], sums[name])
        stated = sums[f"{name}_stated"].sum(axis=1) / np.maximum(sums[name].sum(axis=1), 1)
        return [each if each["happened"] else None for each in rows(stated=stated, happened=happened)]

    deciles = zip(*(touches(f"touch_{decile}") for decile in range(10)), strict=True)
    return rows(
        scored=scored,
        **{f"{name}_skill": ratio(sums[f"{name}_saved"], sums[f"{name}_baseline"]) for name in ("high", "low")},
        **{name: share(sums[name], sums["scored"]) for name in ("high_under_q95", "low_over_q05")},
        **{
            name: ratio(sums[f"{name}_happened"], sums[f"{name}_stated"], sums[name])
            for name in ("shortfall_down", "shortfall_up")
        },
        touches=[list(filter(None, own)) for own in deciles],
        **{name: touches(name) for name in ("stop_loss", "take_profit")},
    )


def _fillers(bars: Bars) -> Mask:
    """Bars made up where nothing traded: flat at the last close or a copy, with no volume of their own."""
    at = np.flatnonzero(bars["close"][1:] == bars["close"][:-1]) + 1
    this, last, made = bars.take(at), bars.take(at - 1), np.zeros(len(bars), bool)
    flat = np.all([this[name] == last["close"] for name in PRICES], axis=0)
    copied = np.all([this[name] == last[name] for name in PRICES], axis=0)
    made[at] = (flat | copied) & ~((this["volume"] > 0) & (this["volume"] != last["volume"]))
    return made


@cache
def _baseline(horizon: int, name: str) -> Floats:
    return head.baseline_quantiles([horizon], name)
