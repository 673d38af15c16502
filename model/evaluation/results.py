"""What a backtest and a scorecard report. A figure that the data cannot give is null, never NaN or infinity."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from barcast.model.bars.settings import Settings

Reason = Literal["stop", "target", "signal", "horizon", "end"]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Estimate(Result):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


class Touches(Result):
    """The mean stated chance of touching some prices, and how often they were touched."""

    stated: float
    happened: Estimate


class RangeScore(Result):
    """How good the highs, lows, shortfalls and chances of a touch were at one horizon."""

    scored: int
    high_skill: Estimate | None = None
    low_skill: Estimate | None = None
    high_under_q95: Estimate | None = Field(default=None, description="The share of highest highs. 0.95 is right.")
    low_over_q05: Estimate | None = Field(default=None, description="The share of lowest lows. 0.95 is right.")
    shortfall_down: Estimate | None = Field(default=None, description="Returns under q05 ÷ their forecast. 1 is right.")
    shortfall_up: Estimate | None = Field(default=None, description="Returns over q95 ÷ their forecast.")
    touches: list[Touches] = Field(default=[], description="By decile of the stated chance, for one price a forecast.")
    stop_loss: Touches | None = Field(default=None, description="Of the signals that traded this horizon.")
    take_profit: Touches | None = None


class HorizonScore(Result):
    """How good the forecasts were at one horizon. The figures are null while there are too few."""

    bars: int = Field(description="The horizon.")
    scored: int = Field(description="Forecasts whose horizon has passed, with no false move and few filler bars.")
    skill: Estimate | None = Field(default=None, description="1 − pinball loss ÷ that of seasonal running volatility.")
    coverage_50: Estimate | None = Field(default=None, description="The share of outcomes from q25 to q75.")
    coverage_80: Estimate | None = Field(default=None, description="From q10 to q90.")
    coverage_90: Estimate | None = Field(default=None, description="From q05 to q95.")
    coverage_98: Estimate | None = Field(default=None, description="From q01 to q99.")
    hit_rate: Estimate | None = Field(default=None, description="The share of moves whose direction `p_up` called.")
    constant_hit_rate: float | None = Field(default=None, description="That of always up or, if better, always down.")
    ranges: RangeScore | None = Field(default=None, description="Null unless forecasts were made with `ranges`.")


class Performance(Result):
    """What became of the capital, marked to market at every close."""

    net_return: float = Field(description="Compounded: 0.05 is 5%.")
    sharpe: float | None = Field(description="Annualised, with no risk-free rate.")
    max_drawdown: float = Field(description="The deepest fall from a peak, as a share of that peak.")


class JumpTrades(Result):
    """Trades that spanned an unadjusted split. No other figure counts them."""

    trades: int
    net_return: float = Field(description="The sum of their returns on capital.")


class HourOfEntry(Result):
    """The trades entered in one hour of the day. A profit that is all in one hour is often that hour's spread."""

    hour: int = Field(description="In UTC.")
    trades: int
    profit: float


class FalseMove(Result):
    stream: str
    time: str
    reason: Literal["spike", "split"] = Field(description="It came straight back, or it has a split's ratio.")


class LeftOutMoves(Result):
    """Moves that showed themselves false, and count in no figure."""

    spikes: int
    splits: int
    latest: list[FalseMove] = Field(description="The newest 20.")


class Trading(Performance):
    """The result of the trade rule, after costs."""

    trades: int
    profit: float = Field(description="In money, when each stream starts with 10,000.")
    win_rate: float | None
    profit_factor: float | None = Field(description="Money won ÷ money lost.")
    exposure: float = Field(description="The share of bars with a position.")
    capital_at_work: float = Field(description="The mean size of the position over all bars, as a share of capital.")
    break_even_cost_bps: float | None = Field(description="The round-trip cost at which these trades earn nothing.")
    mean_cost_bps: float | None = Field(description="What they paid, weighted by size.")
    largest_edge_bps: float | None = Field(description="The largest expected return that any forecast gave.")
    buy_and_hold: Performance = Field(description="Fully invested over the same bars, without costs.")
    same_exposure: Performance = Field(description="Holding each stream's mean position, long less short, throughout.")
    across_jumps: JumpTrades
    by_hour: list[HourOfEntry] = Field(description="Only the hours in which a trade was entered.")


class Trade(Result):
    """One round trip. A time is the open of the bar in which the fill fell."""

    side: Literal["buy", "sell"]
    size: float
    entry_time: str
    entry_price: float
    exit_time: str
    exit_price: float
    reason: Reason = Field(description="Why it was closed. `end` is a position still open at the last close.")
    net_return: float = Field(description="On the stream's capital, after costs.")
    profit: float
    jump: bool = Field(description="Whether it spanned a split, and so is counted apart.")
    cost_bps: float


class Figures(Result):
    forecasts: int = Field(description="How many forecasts were judged.")
    first: str | None = Field(description="The time of the first.")
    last: str | None
    horizons: list[HorizonScore]
    trading: Trading
    false_moves: LeftOutMoves


class Verdict(Result):
    edge_found: bool = Field(description="Whether there was a profit beyond chance, that could have been had.")
    verdict: str = Field(description="The same in one sentence.")
    p_value: float | None = Field(description="How often chance does as well, in the best stream or all together.")


class LeftOut(Result):
    """Bars in the range that were neither scored nor traded."""

    in_sample: int = Field(description="The model was trained on them, or on the bars that they forecast.")
    warm_up: int


class StreamResult(Figures):
    stream: str
    snapshot: str
    settings: Settings
    left_out: LeftOut
    p_value: float | None = Field(description="Allowing for the other streams that were tried.")
    latest_trades: list[Trade] = Field(description="The newest 100.")


class Retraining(Result):
    """One fine-tune of a walk-forward backtest."""

    time: str = Field(description="It used only bars that had closed by then.")
    promoted: bool
    reason: str
    snapshot: str = Field(description="The model that traded from then on.")


class Backtest(Figures, Verdict):
    """The figures at the top level pool all streams, with equal capital for each."""

    snapshot: str = Field(description="Where streams have different models, the default one.")
    left_out: LeftOut
    notes: list[str]
    streams: list[StreamResult]
    retrainings: list[Retraining] = Field(description="Empty unless it was a walk-forward.")


class ModelScore(Figures):
    """The forecasts that one set of weights issued, and the trades that they opened."""

    weights_id: str
    snapshots: list[str]


class Comparison(Result):
    """A shadow against the served model. It stays valid however often it is looked at."""

    outcome: Literal["won", "lost", "undecided"]
    reason: str
    compared: int = Field(description="Forecasts that both made, and whose outcome is known.")
    gain: Estimate | None = Field(default=None, description="The share of the loss saved. This interval is 99%.")
    p_value: float | None = Field(default=None, description="How often equal models ever come to differ this clearly.")


class ShadowScore(Comparison):
    """One shadow, with both models' figures on the same bars."""

    snapshot: str
    streams: list[str]
    shadow: Figures
    served: Figures


class Scorecard(Figures, Verdict):
    """How issued forecasts have fared. Trading is on paper."""

    streams: list[str]
    drift: bool = Field(description="Whether the newest forecast of any of the streams is flagged `drift`.")
    in_sample: int = Field(description="Forecasts left out because their model was trained on their bars.")
    models: list[ModelScore] = Field(description="In order of first use.")
    shadows: list[ShadowScore]
