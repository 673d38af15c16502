"""Frames and arrays on their way to the server, which names their columns, and replies on their way to pandas."""

import io
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from barcast.client.connection import ClientError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

BROKERS_CLOCK = "MetaTrader's times are on the broker's clock, not UTC: give timezone, such as 'America/New_York+7'."
TIMES, VALUES = {"time", "date", "datetime", "timestamp"}, ("open", "high", "low", "close", "volume")
LONGEST_LIST = 1024  # the most bars that the server takes as a live post. Beyond that, CSV is quicker


def is_table(bars: object) -> bool:
    """Whether `bars` is a pandas or polars frame, or a NumPy array with named fields."""
    return hasattr(bars, "columns") or (isinstance(bars, np.ndarray) and bars.dtype.names is not None)


def to_polars(frame: Any, *, has_timezone: bool) -> pl.DataFrame:
    """Any frame as a polars one. MetaTrader's epochs become times with no offset, to be read in the stream's zone."""
    import polars as pl

    if isinstance(frame, np.ndarray):
        frame = pl.DataFrame({name: frame[name] for name in frame.dtype.names or ()})
    table = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(_columns(frame))
    if {"time", "tick_volume"} <= set(table.columns):
        if not has_timezone and getattr(table["time"].dtype, "time_zone", None) is None:
            raise ClientError(BROKERS_CLOCK)
        if table["time"].dtype.is_numeric():
            table = table.with_columns(pl.from_epoch(pl.col("time").cast(pl.Int64)))
    return table


def to_csv(frame: Any, *, has_timezone: bool) -> bytes:
    import polars as pl

    table, written = to_polars(frame, has_timezone=has_timezone), io.BytesIO()
    for name, kind in table.schema.items():
        if isinstance(kind, pl.Datetime):
            spelling = "%Y-%m-%dT%H:%M:%S" + ("%:z" if kind.time_zone else "")
            table = table.with_columns(table[name].dt.to_string(spelling))
    table.write_csv(written)
    return written.getvalue()


def to_list(frame: Any) -> bytes | None:
    """A short pandas frame as the API's own JSON, if it has just the usual columns and no holes.

    The server answers such a list without reading the stream again, which suits a bot that resends its newest bars.
    """
    if not hasattr(frame, "iloc") or frame.empty or len(frame) > LONGEST_LIST:
        return None
    index = [(frame.index.name or "time", frame.index)] if frame.index.name or frame.index.dtype.kind != "i" else []
    names, columns = zip(*[(str(name).lower(), column.array) for name, column in [*index, *frame.items()]], strict=True)
    if names[0] not in TIMES or names[1:] != VALUES or getattr(columns[0], "tz", None) is None:
        return None
    times, values = columns[0].as_unit("s").asi8, [np.asarray(column) for column in columns[1:]]
    if (
        any(each.dtype not in (np.float64, np.int64) for each in values)
        or times.min() < 0
        or not np.isfinite(values).all()
    ):
        return None
    rows = zip(times.tolist(), *(column.tolist() for column in values), strict=True)
    return orjson.dumps(
        [{"time": t, "open": o, "high": h, "low": w, "close": c, "volume": v} for t, o, h, w, c, v in rows]
    )


def _columns(frame: pd.DataFrame) -> dict[str, Any]:
    """A pandas frame's columns and index, with yfinance's two-level headings as `Close AAPL`."""
    import pandas as pd
    import polars as pl

    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    columns = {}
    for heading, column in frame.items():
        name = " ".join(map(str, heading)).strip() if isinstance(heading, tuple) else str(heading)
        while name in columns:  # keep both, for the reader to refuse if they differ
            name += " "
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            columns[name] = pl.Series(column.to_numpy("datetime64[ms]")).dt.replace_time_zone("UTC")
        elif column.dtype.kind == "M":
            columns[name] = pl.Series(column.to_numpy("datetime64[ms]"))
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            columns[name] = pl.Series(column.to_numpy())
        else:
            columns[name] = pl.Series(column.astype("string").fillna("").tolist(), dtype=pl.String)
    return columns


def from_arrow(stream: bytes) -> pd.DataFrame:
    import pandas as pd
    import polars as pl

    read = pl.read_ipc_stream(stream)
    header, times = read.columns, pd.DatetimeIndex(read["time"].to_numpy().astype("M8[us]"), tz="UTC", name="time")
    numbers = [name for name, kind in read.schema.items() if kind.is_float()]
    block = read[numbers].to_numpy(writable=True)  # a frame is quick to make from one block
    frame = pd.DataFrame(block, times, numbers, copy=False)
    others: dict[str, Any] = {name: read[name].to_numpy(writable=True) for name in ("ready", "action")}
    others["horizon"] = read["horizon"].to_numpy().astype(np.int64)
    others["flags"] = pd.Series([flags.split() for flags in read["flags"].to_list()], times, object)
    for name in sorted(others, key=header.index):
        frame.insert(header.index(name) - 1, name, others[name])
    return frame


def to_frame(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Bars or forecasts as a pandas frame indexed by UTC time, with the column names of `barcast forecast`."""
    import pandas as pd

    rows = [_flat(record) for record in records]
    return _timed(pd.DataFrame(rows, columns=None if rows else ["time"]))


def _timed(frame: pd.DataFrame) -> pd.DataFrame:
    import pandas as pd

    prices = {name: float for name in ("stop_loss", "take_profit", "volume") if name in frame}
    return frame.astype(prices).assign(time=pd.to_datetime(frame["time"], utc=True, format="ISO8601")).set_index("time")


def _flat(record: Mapping[str, Any]) -> dict[str, Any]:
    flat = {name: value for name, value in record.items() if name not in ("signal", "horizons")}
    flat.update(record.get("signal", {}))
    for horizon in record.get("horizons", ()):
        for name, value in horizon.items():
            prefix = f"h{horizon['bars']}" + f"_{name}" * (name != "returns")
            if isinstance(value, Mapping):
                flat.update({f"{prefix}_{quantile}": each for quantile, each in value.items()})
            elif name != "bars":
                flat[prefix] = value
    return flat
