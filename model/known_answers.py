"""Known answers that a device must give before it is trusted, and how long it takes over each kind of work.

The network and its gradient are compared with a reference in NumPy. The features and the head exist only as kernels, so
their answers are recorded. After changing either, record them again: python -m barcast.model.known_answers
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.checks import check_gradient, check_sequences, require_close
from barcast.kernels.device import Device, open_device
from barcast.kernels.launch import Queue
from barcast.kernels.trainer import Trainer
from barcast.kernels.weights import random_weights
from barcast.model.bars.series import Series, blank_bars
from barcast.model.forecast import head
from barcast.model.forecast.forecaster import Runner
from barcast.model.forecast.record import HORIZONS, Outputs
from barcast.model.forecast.slots import STEP, Slots
from barcast.model.snapshots.snapshot import bundled
from barcast.model.training.fit import LOSS

Work = Literal["live", "history", "training"]

ANSWERS = files("barcast.model").joinpath("known_answers.json")
BARS = 2500  # more than one launch of the feature kernel takes on a GPU: one driver cuts long loops short
ROWS = 100  # of the network, which is enough to wrap its KV cache around
BATCH = 16, 512


def check(device: Device, work: Work) -> float:
    """Raises DeviceError at a wrong answer. Returns the seconds that a bar takes, in work of this kind."""
    runner, model, series = Runner(device), bundled(), _series()
    recorded = json.loads(ANSWERS.read_text())
    for name, found in _answers(runner, series).items():
        require_close(name, found, recorded[name])
    inputs = runner.extractor.run([series], [BARS - ROWS], width=model.shape.inputs).features
    check_sequences(device, model.shape, model.weights, inputs)

    if work == "history":
        return _seconds(lambda: runner.rows(model, series)) / BARS
    if work == "training":
        # These targets lie beyond every quantile, since rounding could otherwise put one on either side of a quantile.
        targets = 20 + _noise(ROWS * LOSS.targets).reshape(ROWS, -1).astype(np.float32)
        weights = random_weights(shape := replace(model.shape, outputs=head.OUTPUTS), seed=0)
        check_gradient(device, shape, weights, LOSS, inputs, targets)
        trainer = Trainer(Queue(device), shape, weights, LOSS)
        batch = [np.resize(each, (*BATCH, each.shape[1])) for each in (inputs, targets)]
        return _seconds(lambda: trainer.step(batch[0], batch[1], 0)) / (BATCH[0] * BATCH[1])

    slots, bars = Slots(device, model, 1), series.bars[:ROWS]
    steps = np.array([(0, count, series.timeframe, 0, bar) for count, bar in enumerate(bars, 1)], STEP)
    live = np.concatenate([slots.step(step) for step in steps[:, None]])
    require_close("live bars", live["returns"], runner.rows(model, Series("", series.timeframe, bars))["returns"])
    return _seconds(lambda: slots.step(steps[-1:]))


def _noise(count: int) -> NDArray[np.float64]:
    """From -1 to 1. NumPy's generators may change between its releases, and these numbers must not."""
    return np.arange(count) ** 2 * 7919 % 10007 / 5003 - 1


def _series() -> Series:
    bars, (moves, wicks) = blank_bars(BARS), _noise(2 * BARS).reshape(2, -1)
    prices = np.round(100 + np.cumsum(np.append(0, moves)) / 4, 2)
    bars["time"], bars["volume"] = 1_700_006_400 + 3600 * np.arange(BARS), 1000 + 900 * wicks
    bars["open"], bars["close"] = prices[:-1], prices[1:]
    bars["high"] = np.maximum(bars["open"], bars["close"]) + (1 + wicks) / 10
    bars["low"] = np.minimum(bars["open"], bars["close"]) - (1 - wicks) / 10
    return Series("", 3600, bars)


def _answers(runner: Runner, series: Series) -> dict[str, list[float]]:
    """Those of the last bar, which depend on all before it."""
    outputs = Outputs(HORIZONS, ranges=True)
    found = runner.extractor.run([series], [0], outputs=outputs)
    raw = (_noise(head.OUTPUTS)[None] / 2).astype(np.float32)
    row = runner.head.rows(raw, found.contexts[-1:], head.UNCALIBRATED, outputs)
    fields = {f"the head's {name}": row[name] for name in ("returns", "high", "low", "p_up", "volatility", "edge_bps")}
    return {name: values.ravel().tolist() for name, values in {"the features": found.features[-1], **fields}.items()}


def _seconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    made = _answers(Runner(open_device("cpu")), _series())
    lines = (f'"{name}": [{", ".join(f"{value:.6g}" for value in values)}]' for name, values in made.items())
    Path(str(ANSWERS)).write_text("{\n" + ",\n".join(lines) + "\n}\n")
