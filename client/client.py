"""The server's routes, as methods."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast
from urllib.parse import quote

import numpy as np
import orjson

from barcast.client import frames
from barcast.client.connection import ClientError, Connection
from barcast.client.types import Bar, Forecast, Job, Json, Moment, Options, Posted, PostedMany, Settings, Stream

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

# One bar or several; a frame, or the array of MetaTrader5's copy_rates_*; a history file, or its bytes.
type Bars = Bar | Iterable[Bar] | pd.DataFrame | pl.DataFrame | np.ndarray[Any, Any] | Path | str | bytes
OPAQUE = "application/octet-stream"
FILE_OPTIONS = {"adjust", "inputs", "time_format", "columns", "decimal", "dry_run"}
POLL_SECONDS = 0.25


class Client:
    """A connection to one server, safe to share between threads.

    A call that fails for a passing reason is tried up to `retries` more times, honouring Retry-After. Calls that would
    act twice (`train`, `capture`, `rollback` and the deletions) are repeated only if the server cannot have acted.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8000", *, api_key: str | None = None, timeout: float = 300, retries: int = 5
    ) -> None:
        self._connection = Connection(url, api_key, timeout, retries)

    def close(self) -> None:
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Bars and streams

    def post(self, symbol: str, timeframe: str, bars: Bars, **options: Unpack[Options]) -> Posted:
        """Stores bars and gives the newest forecast. A frame is read as a file is: invalid rows are skipped."""
        return cast(Posted, orjson.loads(self._post(f"{_stream(symbol, timeframe)}/bars", bars, options)))

    def post_frame(self, symbol: str, timeframe: str, bars: Bars, **options: Unpack[Options]) -> pd.DataFrame:
        """Stores bars and gives a forecast for each, as a pandas frame indexed by UTC time."""
        query = {**options, "each": True, "format": "arrow"}
        return frames.from_arrow(self._post(f"{_stream(symbol, timeframe)}/bars", bars, query))

    def post_many(self, bars: Bars, *, timeframe: str | None = None, **options: Unpack[Options]) -> PostedMany:
        """Stores bars that name their own symbols. A stream that is refused is listed under `errors`, not raised."""
        return cast(PostedMany, orjson.loads(self._post("/v1/bars", bars, {**options, "timeframe": timeframe})))

    def streams(self, **query: str | int | list[str]) -> list[Stream]:
        """`query` takes the route's options, such as `action=["buy", "sell"], sort="edge", limit=20`."""
        return cast(list[Stream], self._call("GET", "/v1/streams", query)["streams"])

    def stream(self, symbol: str, timeframe: str) -> Stream:
        return cast(Stream, self._call("GET", _stream(symbol, timeframe)))

    def configure(self, symbol: str, timeframe: str, **settings: Unpack[Settings]) -> Stream:
        """`model=None` gives the stream back to the active model, and `shadow=None` ends its shadow."""
        return cast(Stream, self._call("PATCH", _stream(symbol, timeframe), _query(settings)))

    def touch(self, symbol: str, timeframe: str, price: float, *, bars: int | None = None) -> Json:
        """The `chance` that a high or a low reaches the price within so many bars: by default, the stream's horizon."""
        return self._call("GET", f"{_stream(symbol, timeframe)}/touch", {"price": price, "bars": bars})

    def delete_stream(self, symbol: str, timeframe: str) -> None:
        self._call("DELETE", _stream(symbol, timeframe), repeatable=False)

    def bars(
        self, symbol: str, timeframe: str, *, start: Moment | None = None, end: Moment | None = None, limit: int = 1000
    ) -> list[Bar]:
        """The newest `limit` stored bars in a range, oldest first."""
        reply = self._call("GET", f"{_stream(symbol, timeframe)}/bars", {**_range(start, end), "limit": limit})
        return cast(list[Bar], reply["bars"])

    def delete_bars(
        self, symbol: str, timeframe: str, *, start: Moment | None = None, end: Moment | None = None
    ) -> int:
        reply = self._call("DELETE", f"{_stream(symbol, timeframe)}/bars", _range(start, end), repeatable=False)
        return int(reply["deleted"])

    def forecasts(
        self,
        symbol: str,
        timeframe: str,
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        limit: int = 1000,
        snapshot: str | None = None,
    ) -> list[Forecast]:
        """The newest `limit` issued forecasts in a range, oldest first. Name its `snapshot` for a shadow's."""
        query = {**_range(start, end), "limit": limit, "snapshot": snapshot}
        reply = self._call("GET", f"{_stream(symbol, timeframe)}/forecasts", query)
        return cast(list[Forecast], reply["forecasts"])

    # Evidence

    def scorecard(self, symbol: str, timeframe: str) -> Json:
        return self._call("GET", f"{_stream(symbol, timeframe)}/scorecard")

    def backtest(
        self,
        streams: Sequence[str] | None = None,
        *,
        snapshot: str | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        cost_bps: float | None = None,
        horizons: Sequence[int] | None = None,
        horizon: int | None = None,
        ranges: bool | None = None,
        long_only: bool | None = None,
    ) -> Json:
        """Tests streams such as `EURUSD/1h`; by default all of them, each under its own model."""
        settings = {
            "cost_bps": cost_bps,
            "horizons": horizons,
            "horizon": horizon,
            "ranges": ranges,
            "long_only": long_only,
        }
        body = {"streams": streams, "snapshot": snapshot, **settings, **_range(start, end)}
        return self._call("POST", "/v1/backtests", body=body)

    def risk(
        self,
        positions: Mapping[str, float] | None = None,
        *,
        horizon: int = 1,
        target_volatility: float | None = None,
        history: bool = False,
        capital: float | None = None,
        timeframe: str | None = None,
    ) -> Json:
        """Of money by stream, such as `{"EURUSD/1h": 100_000}`; by default, of the current signals."""
        book = {"positions": None if positions is None else dict(positions), "capital": capital, "timeframe": timeframe}
        asked = {"horizon": horizon, "target_volatility": target_volatility, "history": history}
        return self._call("POST", "/v1/risk", body=book | asked)

    # Training

    def train(
        self,
        streams: Sequence[str] | None = None,
        *,
        base: str | None = None,
        promote: Literal["if_better", "after_shadow", "never"] = "if_better",
        start: Moment | None = None,
        end: Moment | None = None,
        **recipe: float | str | Sequence[str],
    ) -> Job:
        """Queues a job. `recipe` takes the route's other fields, such as `steps`, `inputs` and `promote_to`."""
        body = {"streams": streams, "base": base, "promote": promote, **_range(start, end), **recipe}
        return cast(Job, self._call("POST", "/v1/training/jobs", body=body, repeatable=False))

    def jobs(self) -> list[Job]:
        return cast(list[Job], self._call("GET", "/v1/training/jobs")["jobs"])

    def job(self, job_id: str) -> Job:
        return cast(Job, self._call("GET", f"/v1/training/jobs/{_escaped(job_id)}"))

    def wait(self, job_id: str, *, timeout: float = float("inf")) -> Job:
        """The job once it has succeeded, failed or been cancelled."""
        deadline = time.monotonic() + timeout
        while (job := self.job(job_id))["status"] in ("queued", "running"):
            if time.monotonic() >= deadline:
                raise ClientError(
                    f"Job {job_id} is still {job['status']} after {timeout} s. It has not been cancelled."
                )
            time.sleep(POLL_SECONDS)
        return job

    def cancel(self, job_id: str) -> None:
        self._call("DELETE", f"/v1/training/jobs/{_escaped(job_id)}", repeatable=False)

    # Models

    def model(self) -> Json:
        return self._call("GET", "/v1/model")

    def rollback(self) -> Json:
        return self._call("POST", "/v1/model/rollback", repeatable=False)

    def snapshots(self) -> list[Json]:
        return cast(list[Json], self._call("GET", "/v1/snapshots")["snapshots"])

    def snapshot(self, snapshot_id: str = "active") -> Json:
        return self._call("GET", _snapshot(snapshot_id))

    def capture(self, *, streams: bool = True) -> Json:
        return self._call("POST", "/v1/snapshots", body={"streams": streams}, repeatable=False)

    def download(self, snapshot_id: str, path: Path | str) -> None:
        """Writes the snapshot's file. Whatever is at `path` stays until all of it has arrived."""
        query = {"format": "net"} if Path(path).suffix.lower() == ".net" else None
        _replace(path, self._connection.send("GET", f"{_snapshot(snapshot_id)}/download", query=query).content)

    def export(self, snapshot_id: str, *, into: Path | str, output: Path | str) -> None:
        """Writes a copy of the `.net` file `into`, with the snapshot's block in place of its own."""
        route = f"{_snapshot(snapshot_id)}/export"
        _replace(output, self._connection.send("POST", route, body=Path(into).read_bytes(), kind=OPAQUE).content)

    def upload(self, path: Path | str) -> Json:
        """Stores a snapshot, without activating it."""
        reply = self._connection.send("POST", "/v1/snapshots/upload", body=Path(path).read_bytes(), kind=OPAQUE)
        return cast(Json, reply.json())

    def activate(self, snapshot_id: str) -> Json:
        return self._call("POST", f"{_snapshot(snapshot_id)}/activate")

    def delete_snapshot(self, snapshot_id: str) -> None:
        self._call("DELETE", _snapshot(snapshot_id), repeatable=False)

    def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        body: Mapping[str, Any] | None = None,
        repeatable: bool = True,
    ) -> Json:
        given = None if body is None else _json({name: value for name, value in body.items() if value is not None})
        reply = self._connection.send(method, path, query, given, repeatable=repeatable)
        return cast(Json, orjson.loads(reply.content or b"{}"))

    def _post(self, path: str, bars: Any, query: Mapping[str, Any]) -> bytes:
        if isinstance(bars, Path | str | bytes):
            body, kind = bars if isinstance(bars, bytes) else Path(bars).read_bytes(), OPAQUE
        elif path != "/v1/bars" and not FILE_OPTIONS & query.keys() and (listed := frames.to_list(bars)):
            body, kind, query = listed, "application/json", {**query, "skip_invalid": True}
        elif frames.is_table(bars):
            body, kind = frames.to_csv(bars, has_timezone="timezone" in query), "text/csv"
        elif isinstance(bars, Iterable):
            body, kind = _json(dict(bars) if hasattr(bars, "keys") else list(bars)), "application/json"
        else:
            raise ClientError(f"{bars!r} is not a bar, a list of bars, a frame, an array or a file.")
        return self._connection.send("POST", path, _query(query), body, kind=kind).content


def _query(options: Mapping[str, Any]) -> Json:
    """Lists go with commas. For a model or a shadow, None is a value."""
    cleared = {name: "null" for name in ("model", "shadow") if options.get(name, "") is None}
    lists = {name: ",".join(map(str, value)) for name, value in options.items() if isinstance(value, list | tuple)}
    return {**options, **cleared, **lists}


def _escaped(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")  # or `..` would be a step up the path


def _stream(symbol: str, timeframe: str) -> str:
    return f"/v1/streams/{_escaped(symbol)}/{_escaped(timeframe)}"


def _replace(path: Path | str, data: bytes) -> None:
    partial = Path(f"{path}.{os.getpid()}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def _snapshot(snapshot_id: str) -> str:
    return f"/v1/snapshots/{_escaped(snapshot_id)}"


def _range(start: Moment | None, end: Moment | None) -> Json:
    return {name: at.isoformat() if isinstance(at, date) else at for name, at in (("from", start), ("to", end))}


def _json(value: object) -> bytes:
    # pandas' timestamps and Decimal prices are sent as their text, which the server reads.
    return orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY)
