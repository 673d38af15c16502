"""What a training job asks for, and what it gives."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, field_validator, model_validator

from barcast.model.bars.clock import parse_time
from barcast.model.errors import BarcastError
from barcast.model.training.gate import InputVerdict, StreamVerdict
from barcast.model.training.recipe import Recipe
from barcast.service.store.streams import BEGINNING, END, Entry, Name, label, not_found, parse_name

SCRATCH = "scratch"
MOST_STREAMS = 4000  # that one job trains on; the rest are only checked for harm

Time = Annotated[
    str | StrictInt | StrictFloat | None, Field(description="ISO 8601 (UTC unless it has an offset), or an epoch.")
]


class Order(Recipe):
    """`{}` fine-tunes the active model on the streams that it serves, and promotes the result if it passes the gate."""

    model_config = ConfigDict(json_schema_extra={"examples": [{}, {"streams": ["EURUSD/1h"], "promote": "never"}]})

    streams: list[str] | None = Field(
        None,
        min_length=1,
        max_length=MOST_STREAMS,
        description="To train on, as `EURUSD/1h`. By default, all that have no model of their own.",
    )
    base: str | None = Field(
        None, description="A snapshot's id, `scratch` or `active`. By default, the model that its streams share."
    )
    promote: Literal["if_better", "after_shadow", "never"] = Field(
        "if_better", description="`after_shadow` runs the candidate as a shadow, until it has won or lost on live bars."
    )
    promote_to: Literal["streams", "all"] = Field(
        "streams", description="Whether a candidate for named `streams` becomes their own model, or the active one."
    )
    shadow_bars: int = Field(
        5000, ge=1, le=1_000_000, description="New bars a stream, after which a shadow is retired."
    )
    start: Time = Field(None, alias="from")
    end: Time = Field(None, alias="to")

    @field_validator("start", "end")
    @classmethod
    def _readable(cls, value: str | float | None) -> str | float | None:
        if value is not None:
            parse_time(value)
        return value

    @model_validator(mode="after")
    def _in_order(self) -> Order:
        start, end = self.span()
        if start > end:
            raise ValueError("from is later than to")
        return self

    def span(self) -> tuple[int, int]:
        """The times of the first and the last bar that may be used."""
        start = BEGINNING if self.start is None else parse_time(self.start)[0]
        return start, END if self.end is None else parse_time(self.end)[0]

    @property
    def activates(self) -> bool:
        """Whether promotion makes the candidate the active model."""
        return self.streams is None or self.promote_to == "all"

    def affected(self, entries: list[Entry]) -> list[Entry]:
        """The streams that promotion would give the candidate."""
        return [entry for entry in entries if not entry.settings.model] if self.activates else self.chosen(entries)

    def chosen(self, entries: list[Entry]) -> list[Entry]:
        """The streams to train on. Of too many, those that have had the most bars."""
        if self.streams is None:
            wanted = {
                entry.name for entry in sorted(self.affected(entries), key=lambda entry: -entry.bars)[:MOST_STREAMS]
            }
        else:
            wanted = set(map(parse_name, self.streams))
        missing: set[Name] = wanted - {entry.name for entry in entries}
        if missing:
            raise not_found(min(missing))
        chosen = [entry for entry in entries if entry.name in wanted]
        if self.activates and (own := [label(entry.name) for entry in chosen if entry.settings.model]):
            message = f'{own[0]} has a model of its own, which "promote_to": "all" leaves: set it to null first.'
            raise BarcastError("own_model", message, 409)
        return chosen

    def base_id(self, chosen: list[Entry]) -> str:
        """What training starts from: a snapshot's id, `active` or `scratch`."""
        shared = {entry.settings.model or "active" for entry in chosen} or {"active"}
        if not self.base and len(shared) > 1:
            message = f'These streams have different models ({", ".join(sorted(shared)[:3])}): say which is the "base".'
            raise BarcastError("no_shared_model", message)
        return self.base or shared.pop()

    def as_json(self) -> str:
        return self.model_dump_json(by_alias=True)


DEFAULT_ORDER = Order.model_validate({})


class ShadowStatus(BaseModel):
    status: Literal["running", "promoted", "retired"]
    reason: str


class Result(BaseModel):
    """Losses are mean pinball losses, in units of baseline volatility, on bars that neither model has seen."""

    snapshot: str | None = Field(None, description="The candidate. It is kept whatever the gate says.")
    promoted: bool = False
    reason: str = Field(description="The gate's verdict in plain words, or why the job failed.")
    promoted_streams: list[str] | None = Field(
        None, description="Those whose own model it became, if not the active one."
    )
    shadow: ShadowStatus | None = Field(None, description="With `after_shadow`: how it is faring on live bars.")
    base: str | None = Field(None, description="The snapshot that training started from, or `scratch`.")
    incumbent: str | None = Field(None, description="The model that served most of its streams when the job started.")
    passed: bool = Field(False, description="Whether the candidate passed the gate.")
    candidate_loss: float | None = None
    incumbent_loss: float | None = None
    p_value: float | None = Field(None, description="How often a candidate that is no better would gain this much.")
    streams: list[StreamVerdict] = []
    inputs: list[InputVerdict] = []
