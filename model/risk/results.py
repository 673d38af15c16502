"""What a book's risk reports. Amounts are in the positions' own money, and a loss is positive."""

from typing import Literal

from pydantic import Field

from barcast.model.evaluation.results import Result

Doubt = Literal["stale", "short_history", "different_hours", "jump", "drift", "missing_input"]


class Measures(Result):
    volatility: float
    value_at_risk: dict[str, float] = Field(description="The loss that is not passed in 95, 97.5 and 99% of cases.")
    expected_shortfall: dict[str, float] = Field(description="The mean loss when it is passed.")


class Position(Measures):
    """Its measures are its contributions, which sum to the book's. A hedge's are negative."""

    stream: str
    amount: float
    time: str = Field(description="Its newest closed bar.")
    bars: int
    own_volatility: float = Field(description="If it were held alone.")
    share: float = Field(description="Of the book's volatility.")


class StreamWarning(Result):
    stream: str
    code: Doubt
    message: str


class Breaches(Result):
    """How one level's value at risk fared. A small p-value rejects it. With too few outcomes they are null."""

    breaches: int
    expected: float
    rate: float | None
    kupiec_p: float | None = Field(description="That breaches came at the stated rate.")
    christoffersen_p: float | None = Field(description="That one breach did not make the next more likely.")
    shortfall_ratio: float | None = Field(description="The mean of a breach's loss over its expected shortfall.")
    shortfall_p: float | None = Field(description="That this ratio is at most 1.")


class Method(Result):
    tail_loss: float = Field(description="The mean pinball loss at 1, 5, 95 and 99%. Lower is better.")
    relative_loss: float | None = Field(description="Over that of RiskMetrics.")
    breach_rate_99: float


class Curve(Result):
    """The newest outcomes, each at the time of its forecast."""

    time: list[str]
    profit: list[float]
    q01: list[float]
    q05: list[float]
    q95: list[float]
    q99: list[float]


class BookRecord(Result):
    """The same amounts, held through the past."""

    start: str | None = Field(serialization_alias="from")
    to: str | None
    outcomes: int = Field(description="That do not overlap: one for each horizon.")
    in_sample: int = Field(description="How many of them a model was trained on.")
    levels: dict[str, Breaches]
    methods: dict[str, Method] = Field(description="barcast, riskmetrics and historical. Empty with too few outcomes.")
    verdict: str
    curve: Curve


class Risk(Measures):
    time: str = Field(description="The newest closed bar of any position.")
    timeframe: str
    horizon: int
    gross: float
    net: float
    undiversified_volatility: float = Field(description="The sum of the positions' own.")
    quantiles: dict[str, float] = Field(description="Of the book's profit over the horizon.")
    scale: float | None = Field(description="What to multiply every amount by to meet `target_volatility`.")
    positions: list[Position]
    warnings: list[StreamWarning]
    history: BookRecord | None = None
