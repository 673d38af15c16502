"""What a stream remembers besides its bars."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from barcast.model.bars.clock import Zone, parse_day_start
from barcast.model.bars.series import parse_timeframe, timeframe_name
from barcast.model.errors import BarcastError
from barcast.model.forecast.record import HORIZONS, LONGEST_HORIZON, MOST_HORIZONS, Outputs

Horizon = Annotated[int, Field(ge=1, le=LONGEST_HORIZON)]
SnapshotId = Annotated[str, Field(pattern="^[0-9a-f]{12}$")]


def _known_zone(name: str) -> str:
    Zone.named(name)
    return name


def _known_day_start(text: str) -> str:
    parse_day_start(text)
    return text


def _timeframes(given: Any) -> Any:
    """From `15m,1h`, a list, or `none`: each by its one name, shortest first."""
    names = given.split(",") if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        return given
    try:
        seconds = {parse_timeframe(name.strip()) for name in names if name.strip() not in ("", "none")}
    except BarcastError as error:
        raise ValueError(error.message) from None
    return tuple(map(timeframe_name, sorted(seconds)))


def _listed(horizons: Any) -> Any:
    """From `1,4,16`, a number or a list."""
    if isinstance(horizons, str):
        return tuple(int(part) if part.strip().isdecimal() else part for part in horizons.split(","))
    return (horizons,) if isinstance(horizons, int) else tuple(horizons) if isinstance(horizons, list) else horizons


def _rising(horizons: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(set(horizons)))


def _nearest(horizons: Any, wanted: int) -> int:
    """By ratio. What is not a valid list is left for its own field to refuse."""
    listed = _listed(horizons)
    valid = [each for each in listed if isinstance(each, int) and each > 0] if isinstance(listed, tuple) else []
    return min(sorted(valid), key=lambda each: max(each / wanted, wanted / each), default=wanted)


class Settings(BaseModel):
    """A stream's settings. Only `model` changes the quantiles of a horizon."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    timezone: Annotated[str, AfterValidator(_known_zone)] = Field(
        default="UTC",
        description="The zone of times that carry no offset. `America/New_York+7` is a usual broker's clock.",
    )
    stamped_at: Literal["open", "close"] = Field(
        default="open", description="What the times of posted bars mark. Bars are stored by their opens."
    )
    day_start: Annotated[str, AfterValidator(_known_day_start)] = Field(
        default="00:00",
        description="When the days of built bars begin: in `timezone`, or in a zone as in `17:00 America/New_York`.",
    )
    derive: Annotated[tuple[str, ...], BeforeValidator(_timeframes)] = Field(
        default=(), max_length=8, description="On a server: longer timeframes to build from its bars, or `none`."
    )
    derived_from: str | None = Field(default=None, description="The timeframe of the stream that it is built from.")
    cost_bps: float = Field(default=10.0, ge=0, le=10_000, description="The round-trip cost that a signal must clear.")
    horizons: Annotated[tuple[Horizon, ...], BeforeValidator(_listed), AfterValidator(_rising)] = Field(
        default=HORIZONS, min_length=1, max_length=MOST_HORIZONS, description="How many bars ahead to forecast."
    )
    horizon: int = Field(default=4, description="The one of `horizons` that the signal trades.")
    ranges: bool = Field(default=False, description="Whether to forecast highs, lows and expected shortfalls too.")
    long_only: bool = Field(default=False, description="Whether `sell` only closes.")
    risk_per_trade: float = Field(default=0.005, gt=0, le=1, description="The share of capital lost at the stop.")
    max_leverage: float = Field(default=1.0, gt=0, le=100, description="The largest size, as a multiple of capital.")
    model: SnapshotId | None = Field(default=None, description="On a server: its own snapshot, or null for the active.")
    shadow: SnapshotId | None = Field(default=None, description="On a server: a second one, which is only scored.")

    @model_validator(mode="before")
    @classmethod
    def _trades_the_nearest_horizon(cls, given: Any) -> Any:
        if isinstance(given, dict) and "horizons" in given and "horizon" not in given:
            return given | {"horizon": _nearest(given["horizons"], cls.model_fields["horizon"].default)}
        return given

    @model_validator(mode="after")
    def _trades_one_of_its_horizons(self) -> Settings:
        if self.horizon not in self.horizons:
            listed = ", ".join(map(str, self.horizons))
            raise ValueError(f"horizon is {self.horizon}, and must be one of the horizons ({listed}): set those too")
        return self

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.horizons, self.ranges)

    def changed(self, **changes: Any) -> Settings:
        """New horizons that lack the traded one move it to the nearest, unless it is given too."""
        if "horizons" in changes:
            changes.setdefault("horizon", _nearest(changes["horizons"], self.horizon))
        try:
            return Settings.model_validate(dict(self) | changes)
        except ValidationError as error:
            message = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise BarcastError("invalid_request", f"{message}.") from None
