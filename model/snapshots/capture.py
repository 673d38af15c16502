"""The streams in a snapshot: what is kept of each, and how any number of them fit in a few tensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from barcast.kernels.shape import Shape
from barcast.model.bars.series import LONGEST_TIMEFRAME, PRICES, Series, bar_dtype, input_names, timeframe_name
from barcast.model.bars.settings import Settings
from barcast.model.bars.validation import screen
from barcast.model.features.checkpoint import DamagedCheckpoint, checkpoint_count
from barcast.model.layouts import convert, describe, parse
from barcast.model.snapshots.archive import Tensors, invalid
from barcast.model.snapshots.limits import MAX_CAPTURED_STREAMS

TENSORS = tuple(f"streams.{name}" for name in ("table", "bars", "origins", "stacks", "models"))
TABLE, BARS, ORIGINS, STACKS, MODELS = TENSORS
_MAX_ENTRY_BYTES = 8192
_MAX_HALF = 65504
_MAX_COUNT = 2**30  # the kernels count bars in 32 bits
_FIRST_LAYOUT = '[["time","<i8"],["open","<f8"],["high","<f8"],["low","<f8"],["close","<f8"],["volume","<f8"]]'


@dataclass(frozen=True, eq=False)
class Captured:
    """One stream as it stood. `unfinished` is said of its newest bar.

    `models` has the files of the snapshots that its settings name, by id, but for those that an earlier stream has.
    """

    symbol: str
    series: Series
    settings: Settings
    unfinished: bool
    position: int
    kv_cache: NDArray[np.floating[Any]]
    models: Mapping[str, bytes] = field(default_factory=dict)


def _of_bars(described: str) -> str:
    """Refuses any layout but one of a bar's own fields, with its time and prices among them."""
    try:
        layout = parse(described)
        known, names = bar_dtype(input_names(layout)), layout.names or ()
        if {"time", *PRICES} <= set(names) and layout == np.dtype([(name, known[name]) for name in names]):
            return described
    except KeyError, TypeError, ValueError, OverflowError, RecursionError, SyntaxError:
        pass
    raise ValueError("these are not bars that this barcast knows. Upgrade barcast")


class _Entry(BaseModel):
    """One line of the table, which is JSON Lines."""

    model_config = ConfigDict(extra="forbid", strict=True)

    symbol: Annotated[str, Field(min_length=1, max_length=64)]
    timeframe: Annotated[int, Field(gt=0, le=LONGEST_TIMEFRAME)]
    settings: Settings
    unfinished: bool
    position: int
    bars: Annotated[int, Field(ge=0)]
    origin_bytes: Annotated[int, Field(ge=0)]
    layout: Annotated[str, AfterValidator(_of_bars)] = _FIRST_LAYOUT  # captures before 0.3.0 name none
    model_bytes: dict[str, Annotated[int, Field(gt=0)]] = {}


def pack(streams: Sequence[Captured]) -> Tensors:
    """The tensors that hold `streams`, without any that would be empty."""
    if not streams:
        return {}
    table = "\n".join(
        _Entry(
            symbol=stream.symbol,
            timeframe=int(stream.series.timeframe),
            settings=stream.settings,
            unfinished=bool(stream.unfinished),
            position=int(stream.position),
            bars=len(stream.series.bars),
            origin_bytes=len(stream.series.origin),
            layout=describe(stream.series.bars.dtype),
            model_bytes={id: len(file) for id, file in stream.models.items()},
        ).model_dump_json()
        for stream in streams
    )
    tensors = {
        TABLE: np.frombuffer(table.encode(), np.uint8),
        BARS: np.concatenate([np.ascontiguousarray(stream.series.bars).view(np.uint8) for stream in streams]),
        ORIGINS: np.concatenate([np.frombuffer(stream.series.origin, np.uint8) for stream in streams]),
        STACKS: _pack_stacks(streams),
        MODELS: np.frombuffer(b"".join(file for stream in streams for file in stream.models.values()), np.uint8),
    }
    return {name: tensor for name, tensor in tensors.items() if len(tensor)}


def narrowed(stacks: NDArray[Any]) -> NDArray[Any]:
    """In 16-bit floats, which is about what a live stream keeps, unless some value needs more range."""
    fits = stacks.dtype == "<f2" or -_MAX_HALF < stacks.min() <= stacks.max() < _MAX_HALF
    return stacks.astype("<f2", copy=False) if fits else stacks


def _pack_stacks(streams: Sequence[Captured]) -> NDArray[Any]:
    stacks = np.concatenate([narrowed(stream.kv_cache).ravel() for stream in streams])
    return stacks.view(np.uint8) if stacks.dtype == "<f2" else stacks


def unpack(tensors: Tensors, shape: Shape, count: int) -> list[Captured]:
    """The `count` streams that `pack` was given, each checked as a post of it would be."""
    table, bars, origins, stacks, models = (tensors.get(name, np.empty(0, np.uint8)) for name in TENSORS)
    if count > MAX_CAPTURED_STREAMS or table.size > count * _MAX_ENTRY_BYTES:
        raise invalid(f"its table of streams is too large (the limit is {MAX_CAPTURED_STREAMS:,} streams)")
    lines = table.tobytes().splitlines()
    if len(lines) != count:
        raise invalid(f"it should hold {count:,} streams, and lists {len(lines):,}")
    if not count and not any(name in tensors for name in TENSORS):
        return []
    entries = [_Entry.model_validate_json(line) for line in lines]
    halves = stacks.dtype == np.uint8
    if [(tensor.dtype.name, *tensor.shape) for tensor in (bars, origins, stacks, models)] != [
        ("uint8", sum(entry.bars * parse(entry.layout).itemsize for entry in entries)),
        ("uint8", sum(entry.origin_bytes for entry in entries)),
        (stacks.dtype.name, count * math.prod(shape.kv_cache) * (1 + halves)),
        ("uint8", sum(sum(entry.model_bytes.values()) for entry in entries)),
    ]:
        raise invalid("its streams' bars, origins, stacks or models are not of the sizes that it lists")
    if len({(entry.symbol, entry.timeframe) for entry in entries}) < count:
        raise invalid("it holds one stream twice")

    stacks = stacks.view("<f2") if halves else stacks
    streams, known = [], set[str | None]([None])
    for entry, own_stacks in zip(entries, stacks.reshape(count, *shape.kv_cache), strict=True):
        name = f"{entry.symbol}/{timeframe_name(entry.timeframe)}"
        layout = parse(entry.layout)
        own = convert(np.frombuffer(bars, layout, entry.bars), bar_dtype(input_names(layout)))
        series = Series(name, entry.timeframe, own, origins[: entry.origin_bytes].tobytes())
        bars, origins = bars[entry.bars * layout.itemsize :], origins[entry.origin_bytes :]
        files = {}
        for id, size in entry.model_bytes.items():
            files[id], models = models[:size].tobytes(), models[size:]
        known.update(files)
        if not {entry.settings.model, entry.settings.shadow} <= known:
            raise invalid(f"the stream {name!r} names a model that it does not hold")
        streams.append(
            Captured(entry.symbol, series, entry.settings, entry.unfinished, entry.position, own_stacks, files)
        )
        if fault := _fault(streams[-1], shape):
            raise invalid(f"the stream {name!r} {fault}")
    return streams


def _fault(stream: Captured, shape: Shape) -> str | None:
    series = stream.series
    if not stream.symbol.isprintable():
        return "has a symbol that is not printable"
    if not (series.bars["time"][1:] > series.bars["time"][:-1]).all():
        return "has bars that are out of order"
    if problems := screen(
        series.bars, series.timeframe, strict=False, check_spacing=False, one_a_period=False
    ).problems:
        return f"has an invalid bar. {problems[0].rstrip('.')}"
    if not np.isfinite(stream.kv_cache).all():
        return "has stacks that hold NaN or infinity"
    if stream.unfinished and not len(series.bars):
        return "is marked unfinished, and has no bars"
    try:
        count = checkpoint_count(series.origin) + len(series.bars)
    except DamagedCheckpoint:
        return "has a damaged feature checkpoint"
    if not len(series.bars) <= count < _MAX_COUNT:
        return "has a feature checkpoint whose bar count is impossible"
    if stream.position not in (count % shape.units, (count - stream.unfinished) % shape.units):
        return f"has the position {stream.position}, which does not follow from its {count:,} bars"
    return None
