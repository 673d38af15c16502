"""A model and, in a capture, its streams, as one file that is loaded whole or not at all."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from barcast.kernels.shape import Shape, Weights
from barcast.model.errors import BarcastError
from barcast.model.features import features
from barcast.model.features.inputs import CHANNELS, MEMORY
from barcast.model.forecast import head
from barcast.model.forecast.record import HORIZONS, Outputs
from barcast.model.snapshots import archive, capture, limits, mql5
from barcast.model.snapshots.archive import Tensors, invalid
from barcast.model.snapshots.capture import Captured
from barcast.model.snapshots.limits import MAX_REACH, check_shape
from barcast.model.snapshots.seen import ANCHOR, Seen

__all__ = [
    "BUNDLED",
    "MAX_REACH",
    "Captured",
    "Snapshot",
    "bundled",
    "check_name",
    "check_shape",
    "export",
    "load",
    "save",
]

BUNDLED = Path(__file__).parents[1] / "bundled.safetensors"
ID_LENGTH = 12
_SEEN = "seen"


@dataclass(frozen=True, eq=False)
class Snapshot:
    """With no `features` it is a bare block, which can only be trained from. Two are the same if their ids are."""

    shape: Shape
    weights: Weights = field(repr=False)
    features: tuple[str, ...] = ()
    calibration: dict[str, list[float]] = field(default_factory=dict)
    warmup_bars: int = 0
    recommended_bars: int = 0
    position: int = 0
    lineage: dict[str, Any] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen, repr=False)
    streams: Sequence[Captured] = field(default=(), repr=False)
    inputs: tuple[str, ...] = ()  # the user's own, which the network reads after the features
    stored_as: InitVar[tuple[str, int] | None] = None  # the id and the stream count of the file that it stands for

    def __post_init__(self, stored_as: tuple[str, int] | None) -> None:
        if stored_as:
            object.__setattr__(self, "id", stored_as[0])
            object.__setattr__(self, "stream_count", stored_as[1])

    @cached_property
    def id(self) -> str:
        """A digest of everything in it; for one that was loaded, of everything in its file."""
        return archive.digest(*_encode(self))[:ID_LENGTH]

    @cached_property
    def weights_id(self) -> str:
        """A digest of what decides its quantiles, which every capture of one model shares."""
        calibration = {name: [float(value) for value in values] for name, values in self.calibration.items()}
        described = json.dumps(calibration, sort_keys=True) + json.dumps(self.inputs) * bool(self.inputs)
        return archive.digest(_float32(self.weights), described)[:ID_LENGTH]

    @cached_property
    def stream_count(self) -> int:
        """How many streams it captures, whether or not they were loaded."""
        return len(self.streams)

    @property
    def servable(self) -> bool:
        return bool(self.features)

    @property
    def outputs(self) -> Mapping[str, tuple[int, ...]]:
        """What the network forecasts, and at which horizons."""
        return head.KINDS.get(self.shape.outputs, {})

    @property
    def reach(self) -> int:
        """How many of a stream's newest bars a forecast needs, beside the feature state before them."""
        return self.shape.reach + MEMORY * bool(self.inputs)

    def require(self, outputs: Outputs) -> None:
        """Refuses outputs that it cannot give."""
        self.require_servable()
        if outputs.ranges and "high" not in self.outputs:
            raise BarcastError(
                "ranges_not_supported",
                f"Snapshot {self.id} was made before barcast 0.3.0, so it gives no highs, lows, shortfalls or chances "
                "of a touch. Use the bundled model, or fine-tune this one, which adds them.",
                409,
            )

    def require_servable(self) -> None:
        """Refuses a bare block, saying what it is good for."""
        if not self.servable:
            raise BarcastError(
                "snapshot_not_servable",
                f"Snapshot {self.id} is a bare GPT block, with no feature or output layer, so it cannot forecast. "
                'Train with it as the base: "base" in a training job, or barcast train --base.',
                409,
            )

    def details(self) -> dict[str, Any]:
        """What it is, for JSON."""
        return {
            "id": self.id,
            "weights_id": self.weights_id,
            "servable": self.servable,
            **{name: getattr(self.shape, name) for name in limits.MAX_CONSTANTS},
            "parameters": limits.parameters(self.shape),
            "position": self.position,
            "horizons": list(HORIZONS) if self.servable else [],
            "ranges": "high" in self.outputs,
            "features": list(self.features),
            "inputs": list(self.inputs),
            "warmup_bars": self.warmup_bars,
            "recommended_bars": self.recommended_bars,
            "streams": self.stream_count,
            "passed_gate": passed if isinstance(passed := self.lineage.get("passed_gate"), bool) else None,
            "lineage": self.lineage,
        }


_Count = Annotated[int, Field(ge=0, le=1_000_000)]


class _Description(BaseModel):
    """All that is not a tensor."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    shape: Shape
    features: tuple[str, ...]
    calibration: dict[str, list[float]]
    warmup_bars: _Count
    recommended_bars: _Count
    position: _Count
    lineage: dict[str, JsonValue]
    stream_count: _Count
    inputs: tuple[str, ...] = ()
    outputs: dict[str, tuple[int, ...]] | None = None


def save(snapshot: Snapshot, path: Path | str, *, durable: bool = True) -> Snapshot:
    """Writes the file atomically, unless `load` would refuse it. Returns the snapshot with its id known.

    A scratch file need not be `durable`, and then may never reach the disk.
    """
    check_name(path)
    _check(snapshot)
    digest = archive.write(Path(path), *_encode(snapshot), durable=durable)
    return replace(snapshot, stored_as=(digest[:ID_LENGTH], len(snapshot.streams)))


def check_name(path: Path | str) -> None:
    """Refuses a name under which a safetensors file would pass for one of MetaTrader's."""
    if Path(path).suffix.lower() == ".net":
        raise BarcastError(
            "needs_template",
            "A model is saved as safetensors. A .net file is a whole network of your own: save the model under another "
            "name, then run barcast export MODEL --into YOURS.net --output NEW.net.",
        )


def export(snapshot: Snapshot, path: Path) -> None:
    """Writes its block and position into a `.net` file of the same five constants, in place."""
    mql5.write(path, mql5.Block(snapshot.shape, snapshot.weights, snapshot.position))


def load(path: Path | str, *, streams: bool = True) -> Snapshot:
    """Reads and checks a snapshot or an MQL5 `.net` file. Without its `streams` it still has the file's id."""
    path = Path(path)
    archive.check_size(path.stat().st_size)
    if mql5.recognises(path):
        shape, weights, position = mql5.read(path)
        snapshot = Snapshot(shape, weights, position=position, lineage={"kind": "mql5"})
        _check(snapshot)
        return snapshot
    tensors, description, digest = archive.read(path, leave_out=() if streams else capture.TENSORS)
    try:
        return _decode(tensors, _Description.model_validate_json(description, strict=True), digest, streams)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:80] or "its description"
        raise invalid(f"{place}: {first['msg'][:200].rstrip('.')}") from error


@cache
def bundled() -> Snapshot:
    """The model that ships with barcast."""
    return load(BUNDLED)


def _float32(weights: Weights) -> Tensors:
    return {name: np.ascontiguousarray(weight, np.float32) for name, weight in weights.items()}


def _encode(snapshot: Snapshot) -> tuple[Tensors, str]:
    tensors = _float32(snapshot.weights) | capture.pack(snapshot.streams)
    if len(snapshot.seen.anchors):
        tensors[_SEEN] = snapshot.seen.anchors.view(np.uint8)
    fields = {name: getattr(snapshot, name) for name in _Description.model_fields}
    described = _Description.model_validate(fields | {"stream_count": len(snapshot.streams)})
    return tensors, json.dumps(described.model_dump(), sort_keys=True, separators=(",", ":"))


def _decode(tensors: Tensors, described: _Description, digest: str, with_streams: bool) -> Snapshot:
    anchors = tensors.get(_SEEN, np.empty(0, np.uint8))
    if anchors.size % ANCHOR.itemsize or not (seen := Seen(anchors.ravel().view(ANCHOR))).is_valid():
        raise invalid("its record of the bars that it was trained on is malformed")
    weights = {name: tensor for name, tensor in tensors.items() if name not in (_SEEN, *capture.TENSORS)}
    fields = dict(described)
    count, outputs = fields.pop("stream_count"), fields.pop("outputs")
    streams: list[Captured] = []
    snapshot = Snapshot(**fields, weights=weights, seen=seen, streams=streams, stored_as=(digest[:ID_LENGTH], count))
    if outputs is not None and outputs != snapshot.outputs:
        raise invalid("it has outputs that this barcast does not know. Upgrade barcast")
    _check(snapshot)
    if with_streams:
        streams += capture.unpack(tensors, snapshot.shape, count)
    return snapshot


def _check(snapshot: Snapshot) -> None:
    shape = snapshot.shape
    check_shape(shape, snapshot.inputs)
    if not 0 <= snapshot.position < shape.units:
        raise invalid(f"its position is {snapshot.position}, and it has {shape.units} units")
    _check_weights(snapshot.weights, shape)
    if snapshot.servable:
        _check_forecaster(snapshot)
    elif shape.inputs or shape.outputs or snapshot.inputs or snapshot.calibration or snapshot.stream_count:
        raise invalid("it names no features, and holds more than a bare block")
    try:
        json.dumps(snapshot.lineage, allow_nan=False)
    except ValueError as error:
        raise invalid("its lineage holds NaN or infinity") from error


def _check_weights(weights: Weights, shape: Shape) -> None:
    sizes = shape.tensors()
    if odd := sorted(sizes.keys() ^ weights.keys()):
        raise invalid(f"the tensor {odd[0][:60]!r} is {'missing' if odd[0] in sizes else 'unknown'}")
    for name, weight in weights.items():
        if weight.shape != sizes[name] or weight.dtype.kind != "f":
            raise invalid(f"the tensor {name!r} should be floats of size {sizes[name]} for {asdict(shape)}")
        if not np.isfinite(weight).all():
            raise invalid(f"the weights {name!r} hold NaN or infinity")
        if abs(weight).max() > limits.MAX_WEIGHT:
            raise invalid(f"the weights {name!r} hold values past ±{limits.MAX_WEIGHT:g}")


def _check_forecaster(snapshot: Snapshot) -> None:
    if unknown := [name for name in snapshot.features if name not in features.NAMES]:
        raise invalid(f"it reads the feature {unknown[0][:60]!r}, which this barcast lacks. Upgrade barcast")
    count = len(snapshot.features)
    if (
        snapshot.features != features.NAMES[:count]
        or count + CHANNELS * len(set(snapshot.inputs)) != snapshot.shape.inputs
    ):
        raise invalid("its features are out of order, or are not as many as its inputs")
    if len(set(snapshot.inputs)) < len(snapshot.inputs):
        raise invalid("it names an input twice")
    if not snapshot.outputs:
        raise invalid(f"it has {snapshot.shape.outputs} outputs, and a forecast needs {head.OUTPUTS}")
    try:
        head.check_calibration(snapshot.calibration, snapshot.shape.outputs)
    except ValueError as error:
        raise invalid(f"its calibration is wrong: {str(error).rstrip('.')}") from error
