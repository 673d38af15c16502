"""The store's own promises, on SQLite and on PostgreSQL."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barcast.model.bars.settings import Settings
from barcast.model.bars.simulate import simulate
from barcast.model.errors import BarcastError
from barcast.model.forecast.record import FORECAST
from barcast.service.store import log
from barcast.service.store import writes as writing
from barcast.service.store.database import StoreError, open_database
from barcast.service.store.log import Append, Effect, next_version
from barcast.service.store.migrations import FORMAT
from barcast.service.store.streams import CHUNK, END, Streams, parse_settings, settings_text
from barcast.service.store.writes import Conflict, Rewrite, Writes

BARS, NAME = simulate(8 * CHUNK + 50), ("X", 3600)


@pytest.fixture
def store(database):
    return Streams(database), Writes(database, max_streams=10)


def whole(stored, bars, **more):
    return Rewrite(stored, bars, 0, [b""] * (len(bars) // CHUNK + 1), False, stored.entry.settings, **more)


def live(entry, index):
    issued = np.zeros(1, FORECAST)
    issued["time"], issued["position"] = BARS["time"][index], entry.version
    bar, time = BARS[index].tobytes(), int(BARS["time"][index])
    becomes, effect = next_version(entry.version, index % 7 * 10**6), Effect(index + 1 - entry.bars, time, False)
    return Append(entry.id, entry.version, becomes, entry.name, bar, issued.tobytes(), effect)


def blobs(database):
    with database.read() as connection:
        return connection.execute("SELECT COUNT(*) FROM blobs").fetchone()[0]


@pytest.mark.parametrize("failure", [None, Conflict, StoreError])
def test_a_write_waits_for_the_disk_however_an_unsynced_one_ended(database, failure):
    asked, waits = ("SHOW synchronous_commit", "on") if database.shared else ("PRAGMA synchronous", 2)
    with pytest.raises(failure) if failure else nullcontext(), database.write_unsynced() as connection:
        assert (connection.execute(asked).fetchall() == [(waits,)]) == database.shared
        if failure is Conflict:
            raise Conflict
        connection.execute("DELETE FROM nowhere" if failure else "DELETE FROM blobs")
    with database.write() as connection:
        assert connection.execute(asked).fetchall() == [(waits,)]


def test_bars_flow_for_a_while_after_an_append(store, database, monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 100.0)
    assert not database.bars_are_flowing()
    store[1].append([live(store[0].read(NAME).entry, 0)])
    assert database.bars_are_flowing()
    monkeypatch.setattr("time.monotonic", lambda: 102.0)
    assert not database.bars_are_flowing()


def test_a_stale_append_is_left_out_and_the_rest_are_committed(store):
    streams, writes = store
    empty, other = streams.read(NAME).entry, streams.read(("Y", 60)).entry
    writes.append([live(empty, 0)])
    first = streams.entry(NAME)
    assert writes.append([live(first, 1)]) == [first.id]
    stale, fresh = writes.append([live(first, 2), live(other, 0)])
    assert (type(stale), fresh) == (Conflict, streams.entry(other.name).id)
    assert isinstance(writes.append([live(empty, 0)])[0], Conflict)
    assert streams.read(NAME).bars.tobytes() == BARS[:2].tobytes()


def test_a_deleted_streams_version_is_never_valid_again(store):
    streams, writes = store
    writes.append([live(streams.read(NAME).entry, 0)])
    writes.delete(old := streams.entry(NAME))
    writes.append([live(streams.read(NAME).entry, 0)])
    assert isinstance(writes.append([live(old, 1)])[0], Conflict)


def test_an_overtaken_upload_leaves_nothing_but_an_overtaken_fold_counts(store, database):
    streams, writes = store
    writes.append([live(streams.read(NAME).entry, 0)])
    before = streams.read(NAME)
    writes.append([live(before.entry, 1)])
    with pytest.raises(Conflict):
        writes.rewrite([whole(before, BARS)])
    assert blobs(database) == 0
    writes.rewrite([whole(before, before.bars, changes=False)])
    after = streams.read(NAME)
    assert (after.bars.tobytes(), after.logged, len(streams.forecasts(NAME))) == (BARS[:2].tobytes(), 1, 2)


def test_space_is_given_back(store, database, monkeypatch):
    streams, writes = store
    for _ in range(2):
        writes.rewrite([whole(streams.read(NAME), BARS)])
    with pytest.raises(ZeroDivisionError):
        writes.rewrite([whole(streams.read(NAME), BARS)], also=lambda _: 1 / 0)
    writes.sweep()
    assert blobs(database) > 9
    monkeypatch.setattr(writing, "ABANDONED_AFTER", 0)
    writes.sweep()
    assert (blobs(database), len(streams.read(NAME).bars)) == (9, len(BARS))
    writes.delete(streams.entry(NAME))
    assert blobs(database) == 0


def test_compacting_deletes_only_what_is_folded_or_gone(store, database, monkeypatch):
    streams, writes = store
    monkeypatch.setattr(log, "ROWS_A_COMMIT", 4)
    names = NAME, ("IDLE", 60), ("GONE", 60)
    for index in range(10):
        writes.append([live(streams.read(name).entry, index) for name in names])
        if index == 6:
            writes.rewrite([whole(stored := streams.read(NAME), stored.bars, changes=False)])
    writes.delete(streams.entry(names[2]))
    assert (log.compact(database), sorted(log.stragglers(database))) == (3 * 10, sorted(names[:2]))
    writes.rewrite([whole(stored := streams.read(names[1]), stored.bars, changes=False)])
    assert (log.compact(database), log.stragglers(database)) == (3 * 3, [NAME])
    for name in names[:2]:
        assert (streams.read(name).bars.tobytes(), len(streams.forecasts(name))) == (BARS[:10].tobytes(), 10)


def test_streams_that_share_rows_of_the_log_each_keep_their_own_bars(database):
    streams, writes, numbers = Streams(database), Writes(database, max_streams=999), itertools.count()
    odd_ones = st.dictionaries(st.integers(0, 19), st.sampled_from(["rests", "stale", "silent", "folds"]), max_size=3)

    @settings(max_examples=12)
    @given(st.lists(odd_ones, min_size=2, max_size=6), st.permutations(range(20)))
    def check(rounds, order):
        names = [(f"S{next(numbers)}", 3600) for _ in range(20)]
        bars, issued = dict.fromkeys(names, b""), dict.fromkeys(names, b"")
        for index, odd in enumerate([{}, *rounds]):
            sent = {}
            for at in order if index else range(20):
                stored = streams.read(names[at])
                if odd.get(at) == "folds":
                    writes.rewrite([whole(stored, stored.bars, changes=False)])
                bar, forecast = BARS[index : index + 1].copy(), np.zeros(int(odd.get(at) != "silent"), FORECAST)
                bar["volume"] = forecast["close"] = at
                forecast["time"] = bar["time"]
                own = {"bars": bar.tobytes(), "issued": forecast.tobytes(), "becomes": 10 * index + 10}
                own["effect"] = Effect(1, int(bar["time"][0]), False)
                if odd.get(at) != "rests":
                    version = stored.entry.version - (odd.get(at) == "stale")
                    sent[at] = msgspec.structs.replace(live(stored.entry, index), version=version, **own)
            for (at, append), outcome in zip(sent.items(), writes.append([*sent.values()]), strict=True):
                assert isinstance(outcome, Conflict) == (odd.get(at) == "stale")
                if isinstance(outcome, int):
                    bars[append.name] += append.bars
                    issued[append.name] += append.issued
            log.compact(database)
        for name in streams.reading_ahead(names):
            if name == names[1]:  # a change after its log was read ahead
                (late := live(streams.entry(name), 9)).effect.added = 1
                writes.append([late])
                bars[name], issued[name] = bars[name] + late.bars, issued[name] + late.issued
            stored = streams.read(name)
            assert (stored.bars.tobytes(), stored.entry.bars) == (bars[name], len(stored.bars))
            assert streams.forecasts(name).tobytes() == issued[name]

    check()
    with database.read() as connection:
        assert connection.execute("SELECT MAX(last_stream - stream) FROM log").fetchone()[0] == log.NEIGHBOURS - 1


def test_the_event_loop_commits_to_postgres_and_needs_a_thread_only_for_odd_batches(postgres):
    url, names = postgres.new_database(), [(symbol, 3600) for symbol in "ABC"]

    async def scenario(database, threads):
        streams, writes = Streams(database), Writes(database, max_streams=9)

        def appends(index):
            return [live(streams.read(name).entry, index) for name in names]

        ids = await writes.append_shared(appends(0), threads)
        assert await writes.append_shared(appends(1), threads=None) == ids

        sent = appends(2)
        sent[1].version -= 1
        first, stale, last = await writes.append_shared(sent, threads)
        assert ([first, last], type(stale)) == (ids[::2], Conflict)
        assert [streams.entry(name).bars for name in names] == [3, 2, 3]

        sent = appends(3)[::2]
        with database.read() as connection:
            connection.execute(
                """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                   WHERE datname = current_database() AND pid <> pg_backend_pid()"""
            )
        with pytest.raises(StoreError):
            await writes.append_shared(sent, threads=None)
        assert await writes.append_shared(sent, threads=None) == ids[::2]
        assert streams.read(names[0]).bars.tobytes() == BARS[:4].tobytes()

    with closing(open_database(url)) as database, ThreadPoolExecutor(1) as threads:
        asyncio.run(scenario(database, threads))


def test_postgres_fetches_only_the_rows_of_the_log_that_a_stream_needs(postgres):
    with closing(open_database(postgres.new_database())) as database:
        streams, writes = Streams(database), Writes(database, max_streams=99)
        for index in range(40):
            for symbol in "ABC":
                writes.append([live(streams.read((symbol, 3600)).entry, index)])
        entry = streams.entry(("B", 3600))
        fetched = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'log'"
        with database.read() as connection:
            (before,) = connection.execute(fetched).fetchone()
            assert log.unfolded(database, connection, {entry.id: 0})[entry.id].changes == 40
            assert connection.execute(fetched).fetchone()[0] - before <= 2 * 3 * 40


def test_any_range_reads_the_same_from_chunks_and_log(store):
    streams, writes = store
    writes.rewrite([whole(streams.read(NAME), BARS[:-90])])
    for index in range(len(BARS) - 90, len(BARS)):
        writes.append([live(streams.entry(NAME), index)])
        if index % 4 == 0:
            writes.rewrite([replace(whole(stored := streams.read(NAME), stored.bars), changes=False)])
        writes.append([live(streams.entry(NAME), index)])
    places, times = st.integers(0, len(BARS) - 1) | st.integers(len(BARS) - 99, len(BARS) - 1), BARS["time"].tolist()

    @given(places, places, st.sampled_from([1, 7, 50, CHUNK, 3000]))
    def check(first, last, limit):
        span = times[first], times[last], limit
        assert streams.bars(NAME, *span)[1].tobytes() == BARS[first : last + 1][-limit:].tobytes()
        assert streams.forecasts(NAME, *span)["time"].tolist() == times[max(first, len(BARS) - 90) : last + 1][-limit:]
        for since, needed in ((times[first], first - limit), (END, len(BARS) - limit)):
            stored = streams.read(NAME, since=since, context=limit)
            assert needed - 3 * CHUNK < stored.earlier <= max(0, needed)
            assert stored.bars.tobytes() == BARS[stored.earlier :].tobytes()

    check()


def test_a_failed_statement_rolls_back_and_the_next_works(database):
    with pytest.raises(StoreError), database.write() as connection:
        connection.execute("INSERT INTO meta VALUES ('twice', '1')")
        connection.execute("INSERT INTO meta VALUES ('twice', '2')")
    with database.write() as connection:
        assert connection.execute("SELECT 1 FROM meta WHERE name = 'twice'").fetchall() == []


def test_a_node_that_pauses_within_a_statement_of_many_rows_loses_its_locks(postgres):
    take_lock, note = "UPDATE meta SET value = value WHERE name = 'format'", "INSERT INTO meta VALUES (?, ?)"

    def paused_rows():
        yield "first", ""
        with other.write() as own:
            own.execute(take_lock)
            own.executemany(note, [("other", "100%s'; --")])
        yield "second", ""

    url = postgres.new_database()
    with closing(open_database(url)) as paused, closing(open_database(url)) as other:
        with pytest.raises(StoreError), paused.write() as connection:
            connection.execute(take_lock)
            connection.executemany(note, paused_rows())
        with other.read() as connection:
            assert connection.execute("SELECT * FROM meta WHERE name != 'format'").fetchall() == [
                ("other", "100%s'; --")
            ]


def test_a_newer_format_is_refused(tmp_path):
    with open_database(tmp_path / "db").write() as connection:
        connection.execute("UPDATE meta SET value = ? WHERE name = 'format'", (FORMAT + 1,))
    with pytest.raises(BarcastError, match="upgrade barcast"):
        open_database(tmp_path / "db")


def test_stored_settings_leave_out_defaults_that_therefore_cannot_change():
    assert settings_text(Settings(horizons=(4, 8))) == '{"horizons":[4,8]}'
    clock = {"timezone": "UTC", "stamped_at": "open", "day_start": "00:00", "derive": (), "derived_from": None}
    forecast = {"horizons": (1, 4, 16), "ranges": False, "model": None, "shadow": None}
    trade = {"cost_bps": 10, "horizon": 4, "long_only": False, "risk_per_trade": 0.005, "max_leverage": 1}
    assert dict(parse_settings("{}")) == clock | forecast | trade


def test_the_start_of_a_commit_is_announced_once_though_a_stream_was_overtaken(store):
    streams, writes = store
    writes.append([live(streams.read(NAME).entry, 0)])
    entry, seen = streams.read(NAME).entry, []
    for stored in (True, False):
        (outcome,) = writes.append([live(entry, 1)], lambda: seen.append("begins"))
        assert (outcome == entry.id) == stored
    assert (seen, streams.read(NAME).bars.tobytes()) == (["begins"] * 2, BARS[:2].tobytes())
