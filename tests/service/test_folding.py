"""Folding the log on a busy node, where a process of its own writes beside live bars."""

import asyncio
from contextlib import closing

import numpy as np
import psutil
import pytest

from barcast.kernels.device import open_device
from barcast.model.bars.series import Series
from barcast.model.bars.simulate import simulate
from barcast.model.errors import BarcastError
from barcast.model.forecast.record import FORECAST
from barcast.service.config import Config
from barcast.service.ingest import folding
from barcast.service.ingest.history import History
from barcast.service.store.database import open_database
from barcast.service.store.log import Append, Effect
from barcast.service.store.streams import CHUNK, Streams
from barcast.service.store.writes import Writes
from barcast.service.workers import Workers

BARS, NAMES = simulate(3 * CHUNK), [(f"S{number}", 3600) for number in range(14)]


class Node:
    """The store and the chore, with every stream fed alike."""

    def __init__(self, config, database):
        self.streams, self.writes = Streams(database), Writes(database, max_streams=100)
        self.history = History(self.streams, self.writes, Workers(open_device()))
        self.folding, self.count = folding.Folding(config, self.history), 0
        self._ids, self._version = [0] * len(NAMES), 0
        self._before = psutil.Process().children()

    def feed(self, count):
        bars, issued = BARS[self.count :][:count], np.zeros(count, FORECAST)
        issued["time"] = bars["time"]
        change = bars.tobytes(), issued.tobytes(), Effect(count, int(bars["time"][-1]), False)
        versions = self._version, self._version + 1
        streams = zip(self._ids, NAMES, strict=True)
        self._ids = self.writes.append([Append(id, *versions, name, *change) for id, name in streams])
        self.count, self._version = self.count + count, self._version + 1

    def fold(self):
        self.folding.due |= dict.fromkeys(NAMES)
        return self.folding.fold_some()

    def processes(self):
        children = set(psutil.Process().children()) - set(self._before)
        return [child for child in children if child.status() != psutil.STATUS_ZOMBIE]

    def assert_whole(self, *, dropped=0):
        checkpoints = self.history.workers.runner.checkpoints(Series("", 3600, BARS[: self.count]), CHUNK)
        for name in NAMES:
            stored = self.streams.read(name)
            assert (stored.logged, stored.bars.tobytes()) == (0, BARS[dropped : self.count].tobytes())
            assert list(stored.checkpoints) == checkpoints[dropped // CHUNK :]
            assert self.streams.forecasts(name)["time"][dropped - self.count :].tolist() == stored.bars["time"].tolist()


@pytest.fixture(params=["sqlite", "postgres"])
def run(request, tmp_path):
    """Runs a coroutine function on a node with this configuration."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None

    def run(test, **options):
        async def main():
            config = Config(data_dir=tmp_path, database=url, **options)
            with closing(open_database(config.location)) as database:
                node = Node(config, database)
                with closing(node.folding), closing(node.history.workers):
                    await test(node)

        asyncio.run(main())

    return run


def test_only_a_busy_node_starts_a_process_and_live_bars_overtake_its_folds(run, monkeypatch):
    monkeypatch.setattr(folding, "BUSY_RATE", 100)

    async def test(node):
        node.feed(CHUNK - 10)
        await node.fold()
        assert not node.processes()
        for _ in range(3):
            for _ in range(50):
                node.feed(1)
            folded = asyncio.ensure_future(node.fold())
            while not folded.done() and node.count < len(BARS) - 200:
                node.feed(1)
                await asyncio.sleep(0.002)
            await folded
        assert len(node.processes()) == 1
        await node.fold()
        await node.folding.sweep()
        node.assert_whole()
        with node.streams.database.read() as connection:
            assert connection.execute("SELECT COUNT(*) FROM log").fetchone()[0] == 0

    run(test)


def test_a_process_that_is_killed_loses_nothing_and_the_next_trims_as_the_server_would(run, monkeypatch):
    monkeypatch.setattr(folding, "BUSY_RATE", 0)

    async def test(node):
        node.feed(2 * CHUNK + 100)
        folded = asyncio.ensure_future(node.fold())
        await asyncio.sleep(0)
        node.processes()[0].kill()
        with pytest.raises(BarcastError, match="folds the log"):
            await folded
        await node.fold()
        node.assert_whole(dropped=CHUNK)

    run(test, retain_bars=CHUNK)
