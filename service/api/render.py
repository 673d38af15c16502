"""Streams and bars as JSON, and forecasts as CSV."""

import asyncio
import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, groupby
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec import Raw

from barcast.model.bars.series import PRICES, input_names, timeframe_name
from barcast.model.forecast import signal, table
from barcast.model.forecast.record import Forecasts, unpack
from barcast.model.layouts import convert, packed
from barcast.service.api import forecast_json
from barcast.service.models import evidence
from barcast.service.models.analysis import Sources
from barcast.service.serving.cache import CachedStream
from barcast.service.store.records import widest_layout
from barcast.service.store.streams import Entry, Name

AT_ONCE = 64  # streams, between two turns of the event loop
Figures = Mapping[str, signal.Reals]


def _read_later(record: bytes, now: float) -> bytes:
    return record and signal.as_read_later(unpack(record), now).tobytes()


def _described(states: Sequence[CachedStream], dropped: Mapping[int, int], now: float) -> list[dict[str, Any]]:
    """`dropped` says how many of each stream's first bars are no longer stored, by its id."""
    names, records = [], []
    for _, alike in groupby((state for state in states if state.forecasters[0].forecast), _record_size):
        run = list(alike)
        names += [state.name for state in run]
        records += packed(signal.as_read_later(unpack(*[state.forecasters[0].forecast for state in run]), now))
    texts = msgspec.json.decode(forecast_json.of_streams(names, records), type=list[Raw])
    forecasts, made = dict(zip(names, texts, strict=True)), []
    for state in states:
        name, served = state.name, state.forecasters[0]
        shown = {
            "symbol": name[0],
            "timeframe": timeframe_name(name[1]),
            "bars": state.count,
            "stored_bars": max(state.count - dropped.get(state.id, 0), 0),
            "position": state.count % served.snapshot.shape.units,
            "ready": state.count - state.unfinished >= served.snapshot.warmup_bars,
            "settings": state.settings.model_dump(),
            "forecast": forecasts.get(name),
        }
        if served.preview:
            shown["preview"] = forecast_json.one(name, _read_later(served.preview, now))
        made.append(shown)
    return made


def _record_size(state: CachedStream) -> int:
    return len(state.forecasters[0].forecast)


def stream(state: CachedStream, entry: Entry, now: float) -> bytes:
    return forecast_json.encode(_described([state], {entry.id: entry.origin_bars}, now)[0])


async def listed(states: Sequence[CachedStream], entries: Sequence[Entry], now: float, figures: Figures) -> list[Raw]:
    """Streams, each with its figures. On the event loop, which owns the cache, but with turns for live bars."""
    made: list[Raw] = []
    dropped = {entry.id: entry.origin_bars for entry in entries if entry.origin_bars}
    for first in range(0, len(states), AT_ONCE):
        for index, shown in enumerate(_described(states[first : first + AT_ONCE], dropped, now), first):
            made.append(Raw(forecast_json.encode(shown | {name: each.item(index) for name, each in figures.items()})))
        await asyncio.sleep(0)
    return made


def stored_bars(name: Name, start: int, end: int, limit: int, sources: Sources) -> bytes:
    entry, found = sources.streams.bars(name, start, end, limit)
    last_is_unfinished = entry.unfinished and len(found) > 0 and found["time"][-1] == entry.newest
    names = "time", *PRICES, "volume", *(() if np.isnan(found["spread"]).all() else ("spread",))
    frame = pl.DataFrame({name: found[name] for name in names}, nan_to_null=True).with_columns(
        pl.from_epoch("time").dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
        closed=pl.int_range(len(found)) < len(found) - int(last_is_unfinished),
    )
    if inputs := input_names(found.dtype):
        own = pl.DataFrame({name: found["inputs"][name] for name in inputs}, nan_to_null=True)
        frame = frame.with_columns(own.to_struct("inputs"))
    frame.write_json(text := io.BytesIO())
    return b'{"bars":%b}' % text.getvalue()


def stored_forecasts(
    asked: tuple[Name, int, int, int, str | None], matching: bool, as_csv: bool, sources: Sources
) -> bytes:
    """`asked` is what `Streams.forecasts` takes."""
    issued = evidence.matching(sources.streams, *asked) if matching else sources.streams.forecasts(*asked)
    if as_csv:
        return table.csv(issued).encode()
    return b"".join([b'{"forecasts":', *forecast_json.of_stream(asked[0], issued, issued=True), b"}"])


def named_csv(named: Iterable[tuple[Name, bytes]], now: float | None = None, figures: Figures | None = None) -> str:
    """One row for each stream that has a forecast, and columns for every horizon that any of them has.

    Given the time, it also says which are stale. `figures` are further columns, with a value for each of `named`.
    """
    given = list(named)
    kept = [index for index, (_, record) in enumerate(given) if record]
    names = [(symbol, timeframe_name(timeframe)) for (symbol, timeframe), record in given if record]
    forecasts = _side_by_side([given[index][1] for index in kept])
    frame = table.frame(forecasts if now is None else signal.as_read_later(forecasts, now))
    if now is not None:
        frame.insert_column(frame.get_column_index("flags"), pl.Series("stale", signal.is_overdue(forecasts, now)))
    first = pl.DataFrame(names, {"symbol": pl.String, "timeframe": pl.String}, orient="row")
    last = [pl.Series(name, values[kept], nan_to_null=True) for name, values in (figures or {}).items()]
    return first.with_columns(table.as_text(pl.col("symbol"))).hstack(frame).hstack(last).write_csv()


def _side_by_side(records: Sequence[bytes]) -> Forecasts:
    """Packed forecasts of any layouts, in one that has room for them all."""
    sizes = np.array([len(record) for record in records])
    alike = {size: unpack(*compress(records, sizes == size)) for size in np.unique(sizes).tolist()}
    made = np.empty(len(records), widest_layout([*alike.values()]))
    for size, forecasts in alike.items():
        made[sizes == size] = convert(forecasts, made.dtype)
    return made
