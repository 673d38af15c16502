"""Forecasts as a flat table: the columns of `barcast forecast` and of the server's flat replies."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import polars as pl

from barcast.model.bars.clock import Times, Zone
from barcast.model.bars.series import iso
from barcast.model.forecast import signal
from barcast.model.forecast.record import FLAGS, HORIZONS, Forecasts, Output, flag_names, outputs_in

UTC_SPELLING = "%Y-%m-%dT%H:%M:%SZ"
_ACTIONS = np.array(signal.ACTIONS, object)
_names = lru_cache(maxsize=1024)(Output.columns)
_FLAG_TEXTS = np.array([" ".join(flag_names(flags)) for flags in range(2 * max(FLAGS.values()))], object)


def frame(forecasts: Forecasts, clock: Zone | None = None) -> pl.DataFrame:
    """One row a forecast. `time` is text: UTC with a `Z`, or the reading of `clock` with no offset."""
    times = forecasts["time"] if clock is None else clock.to_local(forecasts["time"])
    return _frame(forecasts, _moments(times).dt.to_string(UTC_SPELLING if clock is None else "%Y-%m-%d %H:%M:%S"))


def _moments(times: Times) -> pl.Series:
    return pl.Series((times * 1000).view("datetime64[ms]"))


def _frame(forecasts: Forecasts, times: pl.Series) -> pl.DataFrame:
    return pl.DataFrame(
        {"time": times, **columns(forecasts)},
        schema_overrides={"action": pl.String, "flags": pl.String},  # which an empty table would not show
        nan_to_null=True,
    )


def csv(forecasts: Forecasts) -> str:
    """The `frame` as text. Building one takes a millisecond, which is too long for a live bar's single row."""
    if len(forecasts) != 1:
        made = _frame(forecasts, _moments(forecasts["time"]))
        return made.write_csv(datetime_format=UTC_SPELLING, quote_style="never")  # no cell holds a user's text
    row = {"time": iso(forecasts["time"][0])} | {name: column[0] for name, column in columns(forecasts).items()}
    values = orjson.dumps([*row.values()], option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1]
    return ",".join(row) + "\n" + values.replace('"', "").replace("null", "") + "\n"


def arrow(forecasts: Forecasts) -> bytes:
    """The `frame` as an Arrow stream, with its times as UTC timestamps."""
    times = _moments(forecasts["time"]).cast(pl.Datetime("ms", "UTC"))
    return _frame(forecasts, times).write_ipc_stream(None).getvalue()


def as_text(name: pl.Expr) -> pl.Expr:
    """A user's text for a CSV. A spreadsheet would run one that starts like a formula, but not after an apostrophe."""
    return name.str.replace(r"^(\s*[=+@-])", "'${1}")


def columns(forecasts: Forecasts) -> dict[str, np.ndarray[Any, Any]]:
    """Every column after `time`. A number that a forecast does not have is NaN, as is a hold's stop."""
    orders = signal.orders(forecasts)
    made = {
        "close": forecasts["close"],
        "ready": forecasts["warmup_left"] == 0,
        "action": _ACTIONS[forecasts["side"]],
        "edge_bps": signal.traded(forecasts, "edge_bps").astype(np.float32),
        "stop_loss": orders["stop_loss"],
        "take_profit": orders["take_profit"],
        "size": orders["size"].astype(np.float32),
    }
    for horizon, outputs in _by_horizon(forecasts):
        for output, values in outputs:
            made.update(zip(_names(output, horizon), values.T if output.quantiles else (values,), strict=True))
    return made | {
        "flags": _FLAG_TEXTS[forecasts["flags"]],
        "cost_bps": forecasts["cost_bps"],
        "horizon": forecasts["horizon"],
        **{name: chances.astype(np.float32) for name, chances in signal.touches(forecasts, orders).items()},
    }


def _by_horizon(forecasts: Forecasts) -> Iterator[tuple[int, list[tuple[Output, np.ndarray[Any, Any]]]]]:
    """Every horizon that any forecast has, with each output's values there."""
    rows, outputs = forecasts["row"], outputs_in(forecasts.dtype)
    horizons = rows["horizons"]
    if len(rows) == 1 or (len(rows) and (horizons == horizons[0]).all()):
        for index, horizon in enumerate(filter(None, horizons[0].tolist())):
            yield horizon, [(output, rows[output.name][:, index]) for output in outputs]
        return
    for horizon in sorted({*np.unique(horizons).tolist()} - {0} or HORIZONS):
        has, place = np.nonzero(horizons == horizon)
        filled = [np.full(rows[output.name][:, 0].shape, np.nan, np.float32) for output in outputs]
        for output, values in zip(outputs, filled, strict=True):
            values[has] = rows[output.name][has, place]
        yield horizon, list(zip(outputs, filled, strict=True))
