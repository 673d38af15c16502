"""Records of several layouts in one stream, and the migration that gave them names."""

import itertools
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barcast.model.bars.series import BAR, bar_dtype, input_names
from barcast.model.bars.simulate import simulate
from barcast.model.errors import BarcastError
from barcast.model.forecast.record import forecast_dtype
from barcast.model.layouts import convert
from barcast.model.snapshots import capture
from barcast.model.snapshots.snapshot import bundled
from barcast.service.store import backup
from barcast.service.store.database import StoreError, open_database
from barcast.service.store.log import Append, Effect
from barcast.service.store.migrations import FORMAT, migrate, stored_format
from barcast.service.store.streams import DEFAULTS, Streams
from barcast.service.store.writes import Rewrite, Writes
from tests.released.test_released import unpack

BARS = simulate(20)
NO_SPREAD = np.dtype([field for field in BAR.descr if field[0] != "spread"])
LAYOUTS = [NO_SPREAD, BAR, bar_dtype(("rate",)), bar_dtype(("price_step", "rate"))]
# Kills itself after so many statements of the migration.
KILLED = """
import os, sys
from pathlib import Path
from barcast.service.store.database import open_database
from barcast.service.store.migrations import migrate

database = open_database(sys.argv[1] if "://" in sys.argv[1] else Path(sys.argv[1]), create=False)
connect, left = database._connect, int(sys.argv[2])

class Doomed:
    def __init__(self):
        self.connection = connect()

    def execute(self, sql, *parameters):
        global left
        left -= "ALTER" in sql
        if sql == "COMMIT" or not left:
            os.kill(os.getpid(), 9)
        return self.connection.execute(sql, *parameters)

database._connect = Doomed
migrate(database)
"""


def test_a_stream_may_change_its_layouts_in_any_order(database):
    streams, writes, numbers = Streams(database), Writes(database, max_streams=999), itertools.count()

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.sampled_from(LAYOUTS), st.integers(1, 4), st.booleans()), min_size=1, max_size=8))
    def check(steps):
        name = (f"S{next(numbers)}", 3600)
        for index, (layout, horizons, folds) in enumerate(steps):
            bar, issued = convert(BARS[index : index + 1], layout).copy(), np.zeros(1, forecast_dtype(horizons, False))
            for each in input_names(layout):
                bar["inputs"][each] = index
            issued["time"], issued["row"]["horizons"] = bar["time"], np.arange(horizons) + 1
            id, version = streams.read(name).entry[1:3]
            records, effect = (bar.tobytes(), issued.tobytes()), Effect(1, int(bar["time"][0]), False, layout)
            writes.append([Append(id, version, version + 1, name, *records, effect, None, issued.dtype)])
            if folds:
                stored = streams.read(name)
                writes.rewrite([Rewrite(stored, stored.bars, 0, [b""], False, DEFAULTS, changes=False)])
        stored, forecasts = streams.read(name), streams.forecasts(name)
        assert stored.bars.tobytes() == streams.bars(name)[1].tobytes()
        assert convert(stored.bars, BAR).tobytes() == BARS[: len(steps)].tobytes()
        for each in {each for layout, _, _ in steps for each in input_names(layout)}:
            given = [index if each in input_names(step[0]) else np.nan for index, step in enumerate(steps)]
            np.testing.assert_array_equal(stored.bars["inputs"][each], given)
        assert (forecasts["row"]["horizons"] > 0).sum(axis=1).tolist() == [step[1] for step in steps]
        assert stored.last_issued["time"].tolist() == forecasts["time"][-1:].tolist()

    check()


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, tmp_path):
    """Where a database of 0.2.0 is."""
    unpack("0.2.0", tmp_path)
    if request.param == "sqlite":
        return tmp_path / "barcast.sqlite"
    url = request.getfixturevalue("postgres").new_database()
    with closing(open_database(url, create=False)) as database, closing(sqlite3.connect(tmp_path / "backup")) as file:
        migrate(database, to=1)
        with database.write() as connection:
            backup._copy(file, connection, backup._tables(file), lambda *_: None, paged=False)
    return url


def contents(location):
    with closing(open_database(location, create=False)) as database, database.read() as connection:
        logged = "version, stream, previous, bars, issued FROM log ORDER BY 1, 2"
        tables = "* FROM blobs ORDER BY id", logged, "* FROM issued ORDER BY 1, 2"
        return stored_format(connection), [connection.execute(f"SELECT {each}").fetchall() for each in tables]


def test_a_killed_migration_changes_nothing_and_a_whole_one_rewrites_no_blob(old):
    before = contents(old)
    for statements in (4, 99):
        assert subprocess.run([sys.executable, "-c", KILLED, old, str(statements)]).returncode == -signal.SIGKILL
        assert contents(old) == before
    with closing(open_database(old)) as database:
        assert [len(Streams(database).read(entry.name).bars) for entry in Streams(database).entries()] == [
            4277,
            661,
            21,
        ]
    format, tables = contents(old)
    assert (before[0], format) == (1, FORMAT)
    for then, now in zip(before[1], tables, strict=True):
        assert then and then == [row[: len(then[0])] for row in now]


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT symbol, timeframe, id, version, layout FROM streams",
        "INSERT INTO log VALUES (1, 1, 0, '', '')",
        "INSERT INTO issued VALUES (1, 99, 0, 0, '')",
        "UPDATE streams SET layout = layout + 1",
    ],
)
def test_what_an_older_node_reads_and_writes_is_refused(database, statement):
    with pytest.raises(StoreError), database.write() as connection:
        connection.execute(statement)


def test_a_backup_of_an_older_database_upgrades_nothing(old, tmp_path):
    before = contents(old)
    with closing(open_database(old, create=False)) as source:
        backup.back_up(source, tmp_path / "new backup", lambda *_: None)
    assert contents(old) == before
    with closing(open_database(tmp_path / "restored")) as target:
        assert backup.restore(tmp_path / "new backup", target, lambda *_: None)["streams"] == 3
        assert len(Streams(target).forecasts(("BTC/USDT", 3600))) == 171


def captured(bars):
    series, shape = capture.Series("X/1h", 3600, bars), bundled().shape
    stream = capture.Captured("X", series, DEFAULTS, False, len(bars), np.zeros(shape.kv_cache, np.float32))
    return capture.unpack(capture.pack([stream, replace(stream, symbol="Y")]), shape, 2)[1].series.bars


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_capture_keeps_its_bars_in_any_layout(layout):
    bars = captured(convert(BARS, layout))
    assert bars.tobytes() == convert(BARS, bar_dtype(input_names(layout))).tobytes()


@pytest.mark.parametrize("fields", [[*BAR.descr, ("new", "<f8")], BAR.descr[1:], [("time", "<f8"), *BAR.descr[1:]]])
def test_a_capture_of_unknown_bars_is_refused(fields):
    with pytest.raises((BarcastError, ValueError), match="Upgrade barcast"):
        captured(np.zeros(3, fields))
