"""Streams, snapshots and folders that go while a server is using them."""

import math
import shutil

import pytest

from barcast.model.bars.series import PRICES
from barcast.model.bars.simulate import simulate
from barcast.model.errors import BarcastError
from barcast.model.snapshots import archive
from barcast.model.snapshots.snapshot import bundled
from barcast.service.models import evidence
from barcast.service.models.capture import check_capture_size
from barcast.service.models.library import Library
from barcast.service.store.streams import BEGINNING, DEFAULTS, END, Streams
from barcast.service.store.writes import Rewrite, Writes
from tests.server import wait_for
from tests.traffic import as_json, ok, other_model, path, post, upload

BARS = simulate(12)


def test_a_capture_that_would_be_too_large_is_refused_unread(database, monkeypatch):
    streams, writes, library = Streams(database), Writes(database, max_streams=9), Library(database)
    library.load = lambda _: bundled()
    check_capture_size(streams, library)
    writes.rewrite([Rewrite(streams.read((symbol, 3600)), BARS, 0, [b""], False, DEFAULTS) for symbol in "AB"])
    size = 2 * (math.prod(bundled().shape.kv_cache) + BARS.nbytes)
    monkeypatch.setattr(archive, "MAX_SNAPSHOT_BYTES", size)
    check_capture_size(streams, library)
    monkeypatch.setattr(archive, "MAX_SNAPSHOT_BYTES", size - 1)
    with pytest.raises(BarcastError, match="too large"):
        check_capture_size(streams, library)


def test_a_pooled_scorecard_leaves_out_a_stream_that_is_deleted_meanwhile(database, monkeypatch):
    streams, writes = Streams(database), Writes(database, max_streams=9)
    writes.rewrite([Rewrite(streams.read((symbol, 3600)), BARS, 0, [b""], False, DEFAULTS) for symbol in "ABC"])
    listed = streams.entries()
    writes.delete(listed[1])
    monkeypatch.setattr(streams, "entries", lambda: listed)
    assert evidence.score(streams, None, {}, BEGINNING, END, 10).streams == ["A/1h", "C/1h"]
    with pytest.raises(BarcastError, match="no stream B/1h"):
        evidence.score(streams, listed[1].name, {}, BEGINNING, END, 10)


def test_the_bundled_model_and_the_scratch_folder_come_back_and_a_lost_data_folder_takes_no_bar(serve, tmp_path):
    server = serve("--no-jobs")
    post(server, "A", BARS[:10])
    (server.data_dir / "barcast-scratch").rmdir()
    ok(server.http.post(f"/v1/snapshots/{upload(server, other_model(), tmp_path)}/activate"))
    server.http.delete(f"/v1/snapshots/{bundled().id}").raise_for_status()
    server.kill()
    listed = ok(server.start().http.get("/v1/snapshots"))["snapshots"]
    assert {each["id"]: each["active"] for each in listed} == {bundled().id: False, other_model().id: True}

    shutil.rmtree(server.data_dir)
    wait_for(lambda: not server.is_ready())
    for refused in (server.http.get("/health/ready"), server.http.post(f"{path('A')}/bars", json=as_json(BARS[10:]))):
        assert (refused.status_code, "data folder was removed" in refused.text) == (503, True)
    assert server.log.read_text().count("\n") < 20


@pytest.mark.parametrize(("hours", "scale", "left"), [(0, 1, 60), (0, 0.25, 60), (1, 1, 0), (-2, 0.25, 0)])
def test_only_forecasts_whose_bars_are_still_stored_are_charted(server, hours, scale, left):
    symbol, bars = f"moved {hours} {scale}", simulate(60, seed=4)
    for index in range(len(bars)):
        post(server, symbol, bars[index : index + 1])
    bars["time"] += 3600 * hours
    for name in PRICES:
        bars[name] *= scale
    post(server, symbol, bars, replace=True)
    matching = ok(server.http.get(f"{path(symbol)}/forecasts?matching=true&to={bars['time'][-2]}"))["forecasts"]
    assert [each["close"] for each in matching] == bars["close"][: max(left - 1, 0)].tolist()
    assert len(ok(server.http.get(f"{path(symbol)}/forecasts"))["forecasts"]) >= len(bars)
