"""The streams in a snapshot: what is kept of each, and how any number of them fit in a few tensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
_LEAST_RANGE = 1e-12  # keeps a cache of zeros from dividing by zero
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
    kv_cache: NDArray[Any]
    models: Mapping[str, bytes] = field(default_factory=dict)
    kv_scale: float = 1.0  # what the numbers of `kv_cache` are multiples of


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
    stacks_scale: Annotated[float, Field(gt=0, lt=1e30)] = 1.0  # before 0.3.0, stacks were 32-bit floats


def pack(streams: Sequence[Captured]) -> Tensors:
    """The tensors that hold `streams`, without any that would be empty."""
    if not streams:
        return {}
    streams = list(map(rounded, streams))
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
            stacks_scale=stream.kv_scale,
        ).model_dump_json()
        for stream in streams
    )
    tensors = {
        TABLE: np.frombuffer(table.encode(), np.uint8),
        BARS: np.concatenate([np.ascontiguousarray(stream.series.bars).view(np.uint8) for stream in streams]),
        ORIGINS: np.concatenate([np.frombuffer(stream.series.origin, np.uint8) for stream in streams]),
        STACKS: np.concatenate([stream.kv_cache.ravel() for stream in streams]).view(np.uint8),
        MODELS: np.frombuffer(b"".join(file for stream in streams for file in stream.models.values()), np.uint8),
    }
    return {name: tensor for name, tensor in tensors.items() if len(tensor)}


def rounded(stream: Captured) -> Captured:
    """With its KV cache in 8 bits, which is ample for the check that a restore makes of it."""
    if stream.kv_cache.dtype == np.int8:
        return stream
    scale = float(abs(stream.kv_cache).max(initial=_LEAST_RANGE)) / 127
    with np.errstate(invalid="ignore"):  # a scale that is not finite is refused when it is packed
        return replace(stream, kv_cache=np.rint(stream.kv_cache * (1 / scale)).astype(np.int8), kv_scale=scale)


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
    if [(tensor.dtype.name, *tensor.shape) for tensor in (bars, origins, stacks, models)] != [
        ("uint8", sum(entry.bars * parse(entry.layout).itemsize for entry in entries)),
        ("uint8", sum(entry.origin_bytes for entry in entries)),
        (stacks.dtype.name, count * math.prod(shape.kv_cache)),
        ("uint8", sum(sum(entry.model_bytes.values()) for entry in entries)),
    ]:
        raise invalid("its streams' bars, origins, stacks or models are not of the sizes that it lists")
    if len({(entry.symbol, entry.timeframe) for entry in entries}) < count:
        raise invalid("it holds one stream twice")

    stacks = stacks.view(np.int8) if stacks.dtype == np.uint8 else stacks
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
        stood = entry.settings, entry.unfinished, entry.position
        streams.append(Captured(entry.symbol, series, *stood, own_stacks, files, entry.stacks_scale))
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
