"""A backtest as one HTML page that needs no other file and no network."""

from importlib import resources
from typing import Any

import jinja2
import numpy as np

from barcast.model.evaluation.backtest import Run
from barcast.model.evaluation.outcomes import Reals
from barcast.model.evaluation.results import Backtest, Estimate
from barcast.model.evaluation.scoring import COVERAGES
from barcast.model.reports import summary
from barcast.model.trading import equity
from barcast.model.trading.equity import Curve

type Json = dict[str, Any]

CURVE_STRETCHES = 1000
_DOTTED = {"dash": "dot", "width": 1, "color": "#667085"}


def page(run: Run, *, with_plotly: bool = True) -> str:
    result, charts = run.result, _charts(run) if run.result.forecasts else []
    shown = {"result": result, "scope": summary.scope(result), "tables": summary.tables(result), "charts": charts}
    return render("report.html", with_plotly, **shown)


def render(template: str, with_plotly: bool = True, /, **values: Any) -> str:
    """report.html, or a template that extends it."""
    loader = jinja2.FunctionLoader(lambda name: resources.files(__package__).joinpath(name).read_text("utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    plotly = with_plotly and resources.files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    return environment.get_template(template).render(plotly=plotly, **values)


def _charts(run: Run) -> list[Json]:
    """Each has a title and plotly's traces, and may add to the shared layout or take the page's whole width."""
    result = run.result
    horizons = summary.horizon_names(result)
    by_horizon = {"xaxis": {"type": "category"}}
    return [
        *_curves(run.evidence.curve, result),
        {
            "title": "Skill over seasonal running volatility",
            "data": [_points(horizons, [each.skill for each in result.horizons])],
            "layout": by_horizon | {"shapes": [_level(0)]},
        },
        {
            "title": "Direction called",
            "data": [
                _points(horizons, [each.hit_rate for each in result.horizons]) | {"name": "Model"},
                {
                    "name": "Best constant guess",
                    "mode": "markers",
                    "marker": {"symbol": "line-ew-open", "size": 28, "line": {"width": 2}},
                    "x": horizons,
                    "y": [each.constant_hit_rate for each in result.horizons],
                },
            ],
            "layout": by_horizon,
        },
        {
            "title": "Coverage, less what each interval promises",
            "data": [
                _points(
                    [f"{level}%" for level in COVERAGES[::-1]],
                    [getattr(each, f"coverage_{level}") for level in COVERAGES[::-1]],
                    np.array(COVERAGES[::-1]) / 100,
                )
                | {"name": name, "offsetgroup": name}
                for name, each in zip(horizons, result.horizons, strict=True)
            ],
            "layout": by_horizon | {"shapes": [_level(0)], "scattermode": "group", "scattergap": 0.6},
            "wide": True,
        },
    ]


def _curves(curve: Curve, result: Backtest) -> list[Json]:
    worth = {"Signal": curve.strategy, "Buy and hold": curve.holding}
    swaps = [
        {"type": "line", "x0": each.time, "x1": each.time, "yref": "paper", "y0": 0, "y1": 1, "line": _DOTTED}
        for each in result.retrainings
        if each.promoted
    ]
    return [
        {
            "title": "Net return" + (" (dotted lines are promotions)" if swaps else ""),
            "data": [_line(name, curve, values - 1) for name, values in worth.items()],
            "layout": {"shapes": swaps},
            "wide": True,
        },
        {
            "title": "Drawdown",
            "data": [_line(name, curve, -equity.drawdown(values, curve.points)) for name, values in worth.items()],
            "wide": True,
        },
    ]


def _level(value: float) -> Json:
    return {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": value, "y1": value, "line": _DOTTED}


def _line(name: str, curve: Curve, values: Reals) -> Json:
    """A long curve is thinned to the highest and the lowest point of each stretch, so no peak or trough is lost."""
    shown = np.arange(len(values))
    if len(values) > 2 * CURVE_STRETCHES:
        stretches = np.array_split(shown, CURVE_STRETCHES)
        extremes = [each[pick(values[each])] for each in stretches for pick in (np.argmin, np.argmax)]
        shown = np.unique([0, *extremes, len(values) - 1])
    times = np.datetime_as_string(curve.times[shown].astype("datetime64[s]"))
    return {"name": name, "mode": "lines", "line": {"width": 1.5}, "x": times.tolist(), "y": values[shown].tolist()}


def _points(labels: list[str], estimates: list[Estimate | None], less: Reals | float = 0.0) -> Json:
    """Estimates with their error bars. NaN leaves a point or a bar out."""
    rows = [(each.value, each.low, each.high) if each else (None, None, None) for each in estimates]
    value, low, high = np.array(rows, float).T
    return {
        "mode": "markers",
        "marker": {"size": 9},
        "x": labels,
        "y": (value - less).tolist(),
        "error_y": {"array": (high - value).tolist(), "arrayminus": (value - low).tolist(), "symmetric": False},
    }
