"""A backtest's figures as tables of text, which the terminal and the HTML report both show."""

from itertools import zip_longest
from typing import NamedTuple

from barcast.model.evaluation.results import Backtest, Estimate, Figures, Performance, Touches
from barcast.model.evaluation.significance import enough

NOTHING, TOO_FEW = "-", "too few"


class TextTable(NamedTuple):
    """The first column names each row, and its heading is the table's title."""

    headings: list[str]
    rows: list[list[str]]


def tables(result: Backtest) -> list[TextTable]:
    made = [_forecasts(result), _trading(result), *_ranges(result)] if result.forecasts else []
    if len(result.trading.by_hour) > 1:
        made.append(_hours(result))
    if len(result.streams) > 1:
        made.append(_streams(result))
    if len({*(terms := _terms(result))}) > 1:
        rows = [[each.stream, own] for each, own in zip(result.streams, terms, strict=True)]
        made.append(TextTable(["Stream", "Traded"], rows))
    return made


def scope(result: Backtest) -> str:
    """What was tested, in a line."""
    streams = result.streams
    names = streams[0].stream if len(streams) == 1 else f"{len(streams):,} streams"
    count = len({each.snapshot for each in streams})
    models = f"{count:,} snapshots" if count > 1 else f"Snapshot {result.snapshot}"
    parts = [f"{models} on {names}: {result.forecasts:,} forecasts"]
    if result.first and result.last:
        parts.append(f"{result.first[:10]} to {result.last[:10]}")
    if len(terms := {*_terms(result)}) == 1:
        parts += terms
    return ", ".join(parts) + "."


def _terms(result: Backtest) -> list[str]:
    """What each stream traded."""
    return [
        f"cost at least {each.cost_bps:g} bps, horizon {each.horizon}{', long only' * each.long_only}"
        for each in (own.settings for own in result.streams)
    ]


def text(result: Backtest) -> str:
    """The whole result for a terminal, with the verdict last."""
    retrainings = "\n".join(
        f"{each.time} {'promoted' if each.promoted else 'kept'} {each.snapshot}. {each.reason}"
        for each in result.retrainings
    )
    parts = [scope(result), *map(aligned, tables(result)), retrainings, "\n".join(result.notes), result.verdict]
    return "\n\n".join(filter(None, parts))


def aligned(table: TextTable) -> str:
    lines = [table.headings, *table.rows]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "   ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)]).rstrip() for name, *cells in lines
    )


def _forecasts(figures: Figures) -> TextTable:
    labels = {"skill": "Skill over the baseline"}
    labels |= {f"coverage_{level}": f"Inside the {level}% interval" for level in (50, 80, 90, 98)}
    labels["hit_rate"] = "Direction called"
    rows = [[label, *(_estimate(getattr(each, name)) for each in figures.horizons)] for name, label in labels.items()]
    rows.append(
        ["Best constant guess", *(_number(each.constant_hit_rate, ".2%", TOO_FEW) for each in figures.horizons)]
    )
    return TextTable(["Forecasts (± is 95%)", *horizon_names(figures)], rows)


def _ranges(figures: Figures) -> list[TextTable]:
    """Of the horizons that have ranges, if any do."""
    named = {
        name: each.ranges for name, each in zip(horizon_names(figures), figures.horizons, strict=True) if each.ranges
    }
    scores = named.values()
    labels = {"high_skill": "Skill on the high", "low_skill": "Skill on the low"}
    labels |= {"high_under_q95": "Highs under their q95", "low_over_q05": "Lows over their q05"}
    labels |= {"shortfall_down": "Lower tail over its forecast", "shortfall_up": "Upper tail over its forecast"}
    quality = [[label, *(_estimate(getattr(each, name)) for each in scores)] for name, label in labels.items()]
    deciles = [{min(int(10 * found.stated), 9): found for found in each.touches} for each in scores]
    touches = [
        [f"A chance of {10 * decile}% to {10 * decile + 10}%", *(_touches(each.get(decile)) for each in deciles)]
        for decile in range(10)
    ]
    touches += [
        [label, *(_touches(getattr(each, name)) for each in scores)]
        for name, label in (("stop_loss", "Signals' stops"), ("take_profit", "Signals' targets"))
    ]
    made = [TextTable(["Highs, lows and tails", *named], quality), TextTable(["Touched (stated)", *named], touches)]
    return made if named else []


def _touches(found: Touches | None) -> str:
    return f"{_estimate(found.happened)} ({found.stated:.1%})" if found else NOTHING


def horizon_names(figures: Figures) -> list[str]:
    return [f"{each.bars} bar{'s' * (each.bars > 1)}" for each in figures.horizons]


def _trading(figures: Figures) -> TextTable:
    result = figures.trading
    columns = map(_performance, (result, result.same_exposure, result.buy_and_hold))
    lacking = NOTHING if enough(result.trades) else TOO_FEW
    return TextTable(
        ["Trading, after costs", "Signal", "Same exposure", "Buy and hold"],
        [
            *map(list, zip(_PERFORMANCE, *columns, strict=True)),
            ["Capital at work", _number(result.capital_at_work, ".1%"), "", "100.0%"],
            ["Bars with a position", _number(result.exposure, ".1%"), "", "100.0%"],
            ["Trades", f"{result.trades:,}", "", ""],
            ["Trades won", _number(result.win_rate, ".1%", lacking), "", ""],
            ["Profit factor", _number(result.profit_factor, ".2f", lacking), "", ""],
            ["Cost paid, bps", _number(result.mean_cost_bps, ",.2f"), "", ""],
            ["Break-even cost, bps", _number(result.break_even_cost_bps, ",.2f", lacking), "", ""],
        ],
    )


def _hours(figures: Figures) -> TextTable:
    """In up to three columns."""
    cells = [[f"{each.hour:02}:00", f"{each.trades:,}", f"{each.profit:+,.2f}"] for each in figures.trading.by_hour]
    columns = [cells[first : first + 8] for first in range(0, len(cells), 8)]
    return TextTable(
        ["Entered, UTC", "Trades", "Profit"] * len(columns),
        [[cell for part in row for cell in part] for row in zip_longest(*columns, fillvalue=[""] * 3)],
    )


def _streams(result: Backtest) -> TextTable:
    shortest = {each.horizons[0].bars for each in result.streams if each.forecasts}
    skill = f"{min(shortest)}-bar skill" if len(shortest) == 1 else "Skill, shortest horizon"
    return TextTable(
        ["Stream", "Forecasts", skill, "Inside 90%", "Trades", "Net return", "Sharpe", "Buy and hold", "p"],
        [
            [
                each.stream,
                f"{each.forecasts:,}",
                _estimate(each.horizons[0].skill),
                _estimate(each.horizons[0].coverage_90),
                f"{each.trading.trades:,}",
                *_performance(each.trading)[:2],
                _performance(each.trading.buy_and_hold)[0],
                _number(each.p_value, ".3f"),
            ]
            for each in result.streams
        ],
    )


_PERFORMANCE = ("Net return", "Sharpe ratio", "Largest drawdown")


def _performance(result: Performance) -> list[str]:
    return [_number(result.net_return, "+z,.2%"), _number(result.sharpe, "z.2f"), _number(result.max_drawdown, ".2%")]


def _estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return TOO_FEW
    return f"{estimate.value:.2%} ± {100 * max(estimate.value - estimate.low, estimate.high - estimate.value):.2f}"


def _number(value: float | None, spelling: str, lacking: str = NOTHING) -> str:
    return lacking if value is None else format(value, spelling)
