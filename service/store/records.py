"""Stored bars and forecasts. Each run of them names its layout, and reading brings the runs to one."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from struct import Struct

import numpy as np

from barcast.model.bars.series import Bars, bar_dtype, input_names
from barcast.model.bars.validation import last_of_each
from barcast.model.forecast.record import DEFAULTS, FORECAST, OUTPUTS, Forecasts, forecast_dtype
from barcast.model.layouts import Layout, Records, convert, describe, parse
from barcast.service.store.database import Connection, Database, StoreError

NO_FORECASTS: Forecasts = np.empty(0, FORECAST)
_RANGES = {output.name for output in OUTPUTS if output.needs_ranges}
_SHADOW = 1 << 15  # a flag that only the store sees
_FLAGS, _FLAGS_AT = Struct("<H"), dict(FORECAST.fields or {})["flags"][1]
_parsed: dict[int, Layout] = {}


class LayoutIds(dict[Layout, int]):
    """A layout is committed when it is first looked up, so do that before the transaction that names it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __missing__(self, layout: Layout) -> int:
        description = describe(layout)
        id = int.from_bytes(hashlib.sha256(description.encode()).digest()[:6]) >> 1  # SQLite keeps it in 6 bytes
        with self._database.write() as connection:
            connection.execute("INSERT INTO layouts VALUES (?, ?) ON CONFLICT DO NOTHING", (id, description))
            if _layout(connection, id) != layout:
                raise StoreError("two layouts have one id")
        self[layout] = id
        return id


def _layout(connection: Connection, id: int) -> Layout:
    if id not in _parsed:
        _parsed[id] = parse(connection.execute("SELECT description FROM layouts WHERE id = ?", (id,)).fetchone()[0])
    return _parsed[id]


def decode(connection: Connection, rows: Iterable[Sequence[object]]) -> list[Records]:
    """The runs in rows that end with a layout's id and a blob. Neighbours of one layout become one run."""
    groups = groupby(filter(itemgetter(-1), rows), itemgetter(-2))
    return [np.frombuffer(b"".join(map(itemgetter(-1), run)), _layout(connection, id)) for id, run in groups]


def join_bars(runs: Sequence[Bars]) -> Bars:
    """With every input that any run has, the newest run's first."""
    layout = bar_dtype(tuple({name: None for run in reversed(runs) for name in input_names(run.dtype)}))
    return _join([convert(run, layout) for run in runs if len(run)], layout)


def widest_layout(runs: Sequence[Forecasts]) -> Layout:
    """With room for the most horizons that any run has, and for ranges if any has them."""
    rows = [run.dtype["row"] for run in runs if len(run)] or [FORECAST["row"]]
    ranges = any(_RANGES.intersection(row.names or ()) for row in rows)
    next_returns = any("next_returns" in (row.names or ()) for row in rows)
    return forecast_dtype(max(row["p_up"].shape[0] for row in rows), ranges, next_returns)


def join_forecasts(runs: Sequence[Forecasts]) -> Forecasts:
    layout = widest_layout(runs)
    return _join([convert(run, layout, DEFAULTS) for run in runs if len(run)], layout)


def as_shadow(record: bytes) -> bytes:
    """A packed forecast, marked so that it can be stored among the served ones."""
    marked = bytearray(record)
    _FLAGS.pack_into(marked, _FLAGS_AT, _FLAGS.unpack_from(record, _FLAGS_AT)[0] | _SHADOW)
    return bytes(marked)


def served(runs: Iterable[Forecasts]) -> list[Forecasts]:
    """Stored runs, without the shadows' forecasts."""
    return [run[run["flags"] < _SHADOW] if _has_shadows(run) else run for run in runs]


def shadowed(runs: Iterable[Forecasts], *, marked: bool = False) -> list[Forecasts]:
    """The shadows' forecasts in stored runs."""
    found = [run[run["flags"] >= _SHADOW] for run in runs if _has_shadows(run)]
    for run in () if marked else found:
        run["flags"] -= _SHADOW
    return found


def _has_shadows(run: Forecasts) -> bool:
    return int(run["flags"].max(initial=0)) >= _SHADOW


def fold_forecasts(runs: Sequence[Forecasts]) -> Forecasts:
    """One run to store: in the order of their times, with one served forecast for each and at most one shadow's."""
    own = join_forecasts(served(runs))
    if not (others := shadowed(runs, marked=True)):
        return own
    layout = widest_layout(runs)
    both = np.concatenate([convert(each, layout, DEFAULTS) for each in (own, join_forecasts(others))])
    return both[np.argsort(both["time"], kind="stable")]


def _join(runs: Sequence[Records], layout: Layout) -> Records:
    """In the order of their times. Of two records with one time, the later counts."""
    records = runs[0] if len(runs) == 1 else np.frombuffer(b"".join([run.tobytes() for run in runs]), layout)
    times = records["time"]
    return records if (times[1:] > times[:-1]).all() else records[last_of_each(times)]
