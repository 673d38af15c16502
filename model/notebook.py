"""The model with no server: load a snapshot, forecast a frame, step a stream and fine-tune."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from tqdm.auto import tqdm

from barcast.kernels.device import Device
from barcast.model.bars import merge, validation
from barcast.model.bars.series import Series, blank_bars, iso, parse_timeframe
from barcast.model.bars.settings import Settings
from barcast.model.devices import choose_device
from barcast.model.errors import BarcastError
from barcast.model.forecast import table
from barcast.model.forecast.forecaster import Runner
from barcast.model.forecast.record import unpack
from barcast.model.forecast.slots import Slots
from barcast.model.layouts import convert
from barcast.model.live import planner, stepping
from barcast.model.live import stream as live
from barcast.model.readers import ReadOptions, frames
from barcast.model.risk import offline
from barcast.model.snapshots import snapshot as snapshots
from barcast.model.snapshots.snapshot import Snapshot
from barcast.model.training import train


class Model:
    """A snapshot on a device. Use it from one thread.

    A frame is a pandas or polars frame, or an array from the MetaTrader5 package. Its timeframe is inferred unless
    it is given. `settings` are a stream's: `timezone`, `cost_bps`, `horizon` and so on. Among them may be the
    options for reading a file: `columns`, `time_format`, `adjust`, `inputs`, `resample` and `closed`. The `inputs`
    are by default those that the model reads.
    """

    def __init__(self, snapshot: Snapshot, *, device: str = "auto") -> None:
        snapshot.require_servable()
        self.snapshot, self._choice, self._runner = snapshot, device, Runner(choose_device(device, "history"))

    @classmethod
    def load(cls, path: Path | str | None = None, *, device: str = "auto") -> Model:
        """A snapshot's file, or by default the bundled model."""
        return cls(snapshots.bundled() if path is None else snapshots.load(Path(path), streams=False), device=device)

    def __repr__(self) -> str:
        return f"Model({self.snapshot.id} on {self._runner.device.name})"

    def save(self, path: Path | str) -> None:
        """Writes a file that `barcast serve --snapshot` and the upload route take."""
        snapshots.save(self.snapshot, Path(path))

    def forecast(self, frame: Any, *, timeframe: str | None = None, **settings: Any) -> Any:
        """The columns of `barcast forecast`, oldest first. A pandas result keeps the frame's index, to join on."""
        reading, chosen = self._reading(settings), self._settings(settings)
        series, rows = frames.to_series(frame, timeframe, chosen, **reading)
        return frames.like(frame, self._runner.forecasts(self.snapshot, series, chosen), rows)

    def stream(self, history: Any = None, *, timeframe: str | None = None, **settings: Any) -> Stream:
        """A stream to step bar by bar, going on from `history` if there is any."""
        reading, chosen = self._reading(settings), self._settings(settings)
        if history is not None:
            series = frames.to_series(history, timeframe, chosen, **reading)[0]
        elif timeframe is None:
            raise BarcastError("unknown_timeframe", "A stream with no history needs a timeframe, such as '1h'.")
        else:
            bars = blank_bars(0, ReadOptions(inputs=reading["inputs"]).input_names)
            series = Series("", parse_timeframe(timeframe), bars)
        return Stream(self._runner, choose_device(self._choice, "live"), self.snapshot, series, chosen)

    def _reading(self, options: dict[str, Any]) -> dict[str, Any]:
        """Takes out the options for reading a frame."""
        return {"inputs": self.snapshot.inputs} | _taken(options, frames.READING)

    def _settings(self, given: Mapping[str, Any]) -> Settings:
        settings = Settings(**given)
        if settings.model or settings.shadow:
            raise BarcastError("invalid_request", "model and shadow are a server's settings: use Model.load here.")
        self.snapshot.require(settings.outputs)
        return settings

    def risk(
        self,
        histories: Mapping[str, Any],
        positions: Mapping[str, float] | None = None,
        *,
        horizon: int = 1,
        target_volatility: float | None = None,
        history: bool = False,
        capital: float = offline.CAPITAL,
        timeframe: str | None = None,
        **settings: Any,
    ) -> dict[str, Any]:
        """The reply of `POST /v1/risk`, for frames by name. With no `positions`, it takes their newest signals.

        With `history`, `replay` holds the columns of `barcast risk --output`, in the frames' own library.
        """
        reading, chosen = self._reading(settings), self._settings(settings)
        streams = {
            name: frames.to_series(each, timeframe, chosen, name, **reading)[0] for name, each in histories.items()
        }
        if positions is None:
            positions = offline.signalled(self._runner, self.snapshot, [*streams.values()], chosen, capital)
        question = offline.question(positions, horizon, target_volatility, history)
        found, replay = offline.risk_of(self._runner, self.snapshot, streams, question)
        reply: dict[str, Any] = orjson.loads(found.json())
        if replay:
            reply["replay"] = frames.timed_like(next(iter(histories.values())), replay.frame())
        return reply

    def fine_tune(self, *histories: Any, timeframe: str | None = None, **options: Any) -> Tuned:
        """Trains a copy on one frame for each series, and judges it at the horizons and the cost of their settings.

        Beside those, `options` are a job's: `inputs`, `steps`, `learning_rate`, `time_limit_s` and `seed`.
        """
        reading, settings = self._reading(options), Settings(**_taken(options, Settings.model_fields))
        recipe = train.Recipe(inputs=ReadOptions(inputs=reading["inputs"]).input_names, **options)
        series = [
            frames.to_series(history, timeframe, settings, f"frame {number}", **reading)[0]
            for number, history in enumerate(histories, 1)
        ]
        with tqdm(total=1.0, desc="Fine-tuning", bar_format="{l_bar}{bar}", disable=None, leave=False) as bar:

            def show(progress: train.Progress) -> None:
                bar.update(progress.fraction - bar.n)

            outcome = train.retrain(
                series,
                self.snapshot,
                base=self.snapshot,
                recipe=recipe,
                settings={each.name: settings for each in series},
                device=choose_device(self._choice, "training"),
                progress=show,
            )
        return Tuned(Model(outcome.candidate, device=self._choice), outcome.verdict, outcome.curve)


def _taken(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


@dataclass(frozen=True)
class Tuned:
    """A fine-tune's result. Prefer `model` to the one it came from only if `verdict.passed`."""

    model: Model
    verdict: train.Decision
    curve: list[train.Point]


class Stream:
    """One series' state on the device, which each bar moves on by one step, just as in a server."""

    def __init__(self, runner: Runner, device: Device, snapshot: Snapshot, history: Series, settings: Settings) -> None:
        bars, warm = history.bars, runner.warm(snapshot, [history], settings.outputs)[0] if len(history.bars) else None
        self._stream = live.Stream(history.timeframe, settings, bars, len(bars), unfinished=False)
        self._stream.forecasters = [live.Forecaster(snapshot, self._stream, warm, issued=b"")]
        self._stream.forecasters[0].load(Slots(device, snapshot, 1), 0, warm)

    def step(self, bar: Mapping[str, Any]) -> dict[str, Any]:
        """The forecast after a bar: a dictionary, or a pandas row. The newest time again revises that bar.

        A bar that says `closed=False`, or whose period still runs, gets a preview, which is never a trade.
        """
        stream, now = self._stream, time.time()
        newest = np.frombuffer(stream.bar(), stream.layout)
        bars = frames.to_bar(bar, stream.settings, stream.timeframe, newest)
        posted = planner.Posted(convert(bars, stream.layout).tobytes(), bytes([merge.SAID[bar.get("closed")]]))
        opened, moves = int(bars["time"][0]), planner.plan([stream], [posted], now)
        if not moves or opened < stream.newest:
            validation.screen(bars, stream.timeframe, strict=True, stored=newest)  # which names any other fault
            raise BarcastError(
                "bar_out_of_order",
                f"The bar of {iso(opened)} is older than the stream's newest. Start a stream from the whole history.",
            )
        stepping.advance(moves, now)
        (forecaster,) = stream.forecasters
        columns = table.columns(unpack(forecaster.preview or forecaster.forecast))
        return {"time": iso(opened)} | {name: column.item(0) for name, column in columns.items()}
