"""From each position's own forecast and their correlation to the distribution of the book's profit."""

from dataclasses import dataclass

import numpy as np

from barcast.model.bars.validation import Indices
from barcast.model.evaluation.outcomes import Reals
from barcast.model.forecast.record import LEVELS, QUANTILES, Forecasts, Rows
from barcast.model.layouts import Records
from barcast.model.risk.correlation import TINY, Correlation

OUTLOOK = np.dtype(
    [
        ("time", "<i8"),
        *((name, "<f4") for name in ("edge", "volatility")),
        ("returns", "<f4", len(LEVELS)),
        ("lifetime", "<i4"),
        ("flags", "<u2"),
        ("ready", "?"),
    ]
)
type Outlooks = Records
"""What risk needs of forecasts, at one horizon."""

# A sum of returns is nearer to normal than its parts are: thinner in the tails and wider in the middle. So each
# quantile of a fully diversified book lies this share further from the centre, in volatilities, than its positions'
# own. These minimise the pinball loss of books of the shares and coins that the bundled model was trained on.
WIDENING = np.array([-0.1, -0.02, 0.02, 0.06, 0, 0.06, 0.02, -0.02, -0.1])

# The forecasts end at q01. Each measure lies this far from q05 to q01 in a tail like that of Student's t(4).
VALUE_AT_RISK = {"95": 0.0, "97.5": 0.40, "99": 1.0}
SHORTFALL = {"95": 0.67, "97.5": 1.15, "99": 1.91}
_Q01, _Q05 = QUANTILES.index("q01"), QUANTILES.index("q05")


def outlooks(forecasts: Forecasts, horizon: int, rows: Rows | None = None) -> Outlooks:
    """From forecasts that have this horizon, or else with other `rows` for the same bars."""
    rows = forecasts["row"] if rows is None else rows
    made, at = np.empty(len(forecasts), OUTLOOK), rows["horizons"] == horizon
    made["edge"], made["volatility"], made["returns"] = (
        rows["edge_bps"][at] / 1e4,
        rows["volatility"][at],
        rows["returns"][at],
    )
    made["time"], made["lifetime"], made["flags"] = forecasts["time"], rows["lifetime"], forecasts["flags"]
    made["ready"] = forecasts["warmup_left"] == 0
    return made


@dataclass(frozen=True)
class Contributions:
    """Time by position, in money. Summed over the positions, they are the book's."""

    volatility: Reals
    quantiles: Reals  # with the levels last


def contributions(
    amounts: Reals, ahead: Outlooks, correlation: Correlation, samples: Indices, horizon: int
) -> Contributions:
    """`ahead` is time by position, and `samples` are those times' own, all of one block.

    The half-widths of the positions' quantiles combine as volatilities do. What is lopsided in them combines as a
    third moment does, by the square of each position's correlation with the book. So one position keeps its own
    quantiles, and a stream cancels its copy.
    """
    exposures = amounts * ahead["volatility"]
    gross = abs(exposures).sum(axis=1, keepdims=True) + TINY
    covariances = _covariances(exposures, correlation, samples, horizon)
    variance = (exposures * covariances).sum(axis=1, keepdims=True)
    volatility = np.sqrt(np.maximum(variance, 0))
    with_book = np.where(volatility > 1e-5 * gross, covariances / (volatility + TINY), 0)  # less is rounding
    shares = exposures * with_book

    returns = np.expm1(ahead["returns"], dtype=np.float64)
    half_widths, centres = (returns - returns[..., ::-1]) / 2, (returns + returns[..., ::-1]) / 2
    weights = abs(amounts * with_book)
    multiples = np.einsum("tp,tpl->tl", weights, half_widths) / (abs(shares).sum(axis=1, keepdims=True) + TINY)
    multiples *= 1 + WIDENING * np.maximum(1 - volatility / gross, 0)
    edges = ahead["edge"][..., None]
    lopsided = np.minimum(np.square(with_book), 1)[..., None] * (centres - edges)
    quantiles = shares[..., None] * multiples[:, None] + amounts[:, None] * (edges + lopsided)
    order = np.argsort(quantiles.sum(axis=1), axis=1, kind="stable")  # in a close hedge they might cross
    return Contributions(shares, np.take_along_axis(quantiles, order[:, None], axis=2))


def _covariances(exposures: Reals, correlation: Correlation, samples: Indices, horizon: int) -> Reals:
    """Of each stream's standardised return with the book.

    Where closes differ, the book is given the larger of two risks: as if they were at one time, and as it is marked,
    with one bar of each stream out of step.
    """
    as_marked, leads = correlation.times(samples, exposures), correlation.leads(int(samples[0]))
    if leads is None:
        return as_marked
    in_step = as_marked + exposures @ leads
    marked, stepped = ((exposures * each).sum(axis=1, keepdims=True) for each in (as_marked, in_step))
    most = np.square(abs(exposures).sum(axis=1, keepdims=True))
    in_step *= np.clip(stepped, 0, most) / np.where(stepped == 0, 1, stepped)  # an estimate may pass what can be
    return np.where(stepped > marked, in_step, in_step + (as_marked - in_step) / horizon)


def losses(quantiles: Reals, measures: dict[str, float]) -> dict[str, Reals]:
    """`VALUE_AT_RISK` or `SHORTFALL`, from quantiles of profit with the levels last."""
    near, far = quantiles[..., _Q05], quantiles[..., _Q01]
    return {level: beyond * (near - far) - near for level, beyond in measures.items()}
