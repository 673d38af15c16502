"""Snapshots through real servers."""

import http.client
import itertools
import pickle
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save as serialised

from barcast.model.bars.simulate import simulate
from barcast.model.snapshots import archive
from barcast.model.snapshots.limits import MAX_REACH, MAX_SNAPSHOT_BYTES
from barcast.model.snapshots.snapshot import BUNDLED, bundled, load, save
from barcast.service.models.registry import SCRATCH_FOLDER
from tests.chaos import Bot, Crowd, downloader, posting, progress
from tests.jobs import active, refusal
from tests.server import wait_for
from tests.traffic import as_json, assert_same, offline, ok, other_model, path, post, upload

BARS = simulate(5200, seed=11, clustering=0.4, seasonality=0.4)


def activate(server, id):
    return ok(server.http.post(f"/v1/snapshots/{id}/activate"))


def listed(server):
    return {each["id"]: each for each in ok(server.http.get("/v1/snapshots"))["snapshots"]}


def moved(source, target, **options):
    """Captures one server, uploads the file to another, and gives the id and the file."""
    captured = source.http.post("/v1/snapshots", json=options)
    file = source.http.get(f"/v1/snapshots/{captured.json()['id']}/download").content
    uploaded = target.http.post("/v1/snapshots/upload", files={"file": ("capture", file)})
    assert (captured.status_code, uploaded.status_code) == (201, 201)
    assert uploaded.json()["id"] == captured.json()["id"]
    return captured.json()["id"], file


def test_a_capture_moves_to_an_empty_server_and_both_go_on_alike(serve, tmp_path):
    first, second = serve(), serve()
    counts = {"BTC/USDT": 5000, "贵州茅台": 700, "YOUNG": 3}
    for symbol, count in counts.items():
        post(first, symbol, BARS[: count - 2], cost_bps=1.5, horizon=16)
        post(first, symbol, BARS[count - 2 : count])
    ok(first.http.post(f"{path('YOUNG')}/bars", json=as_json(BARS[3:4], closed=False)))
    post(first, "EMPTIED", BARS[:5], long_only=True)
    ok(first.http.delete(f"{path('EMPTIED')}/bars?from=2000-01-01"))

    id, file = moved(first, second)
    assert not ok(second.http.get("/v1/streams"))["streams"] and active(second) == bundled().id
    assert activate(second, id)["restored_streams"] == 4
    assert active(second) == id and second.http.get("/v1/snapshots/active/download").content == file
    activate(first, id)
    for ours, theirs in zip(*(ok(each.http.get("/v1/streams"))["streams"] for each in (first, second)), strict=True):
        assert (ours.pop("stored_bars"), theirs.pop("stored_bars")) == (ours["bars"], min(ours["bars"], MAX_REACH + 1))
        assert {**ours, "forecast": 0, "preview": "preview" in ours} == {
            **theirs,
            "forecast": 0,
            "preview": "preview" in theirs,
        }

    def go_on(start, stop, model):
        for symbol, count in counts.items():
            ours, theirs = (post(each, symbol, BARS[max(count + start, 0) : count + stop]) for each in (first, second))
            assert_same(theirs["forecast"], ours["forecast"])
            assert_same(theirs["forecast"], offline(BARS[: count + stop], model, cost_bps=1.5, horizon=16)[-1])
            assert (theirs["added"], theirs["forecast"]["ready"]) == (ours["added"], count > 500)

    for step in range(3):
        go_on(step, step + 1, bundled())
    go_on(-100, 5, bundled())
    go_on(-4000, 6, bundled())  # from before the captured bars
    far = other_model()
    far = replace(far, shape=(shape := replace(far.shape, units=MAX_REACH // 2)), weights=_fitted(far.weights, shape))
    for server in (first, second):
        activate(server, upload(server, far, tmp_path))
    go_on(6, 7, far)

    (tmp_path / "capture").write_bytes(file)
    longest = load(tmp_path / "capture").streams[0]
    assert (longest.symbol, len(longest.series.bars), longest.position) == ("BTC/USDT", MAX_REACH + 1, 5000 % 64)
    assert longest.kv_cache.any(axis=-1).all()
    misled = replace(longest, symbol="NEW", kv_scale=1.05 * longest.kv_scale)
    id = upload(second, replace(load(tmp_path / "capture"), streams=[misled]), tmp_path)
    assert "do not lead to its key and value stacks" in second.http.post(f"/v1/snapshots/{id}/activate").text


def _fitted(weights, shape):
    return {name: np.resize(weights[name], size) for name, size in shape.tensors().items()}


def test_a_restore_is_all_or_nothing_and_keeps_the_bars_that_are_here(serve):
    first, second = serve(), serve("--max-streams", 3)
    for symbol in "ABC":
        post(first, symbol, BARS[:40])
    post(second, "A", BARS[100:110])
    post(second, "Z", BARS[:1])
    id, _ = moved(first, second)
    assert refusal(second.http.post(f"/v1/snapshots/{id}/activate")) == (409, "too_many_streams")
    assert active(second) == bundled().id and len(ok(second.http.get("/v1/streams"))["streams"]) == 2

    second.http.delete(path("Z"))
    activate(second, id)
    ok(second.http.post("/v1/model/rollback"))
    assert [each["bars"] for each in ok(second.http.get("/v1/streams"))["streams"]] == [10, 40, 40]
    bare, _ = moved(first, second, streams=False)
    details = listed(second)[bare]
    assert (details["streams"], details["weights_id"]) == (0, bundled().weights_id)
    assert (details["lineage"]["kind"], details["lineage"]["parent"]) == ("capture", bundled().id)


def test_swaps_and_rollbacks_under_a_steady_flow(serve, tmp_path):
    server, bots = serve(), [Bot(f"BOT{seed}", seed, (1, 1, 1, 2, 40), pause=0.002) for seed in range(4)]
    other = upload(server, other_model(), tmp_path)
    with Crowd(server.url, posting(bots)):
        for turn in range(12):
            route, expected = ("model/rollback", bundled().id) if turn % 2 else (f"snapshots/{other}/activate", other)
            assert ok(server.http.post(f"/v1/{route}"))["snapshot"] == expected
            assert post(server, "PROBE", BARS[turn : turn + 1])["forecast"]["snapshot"] == expected
            before = progress(bots)
            wait_for(lambda before=before: (progress(bots) > before + 1).all())
    for bot in bots:
        assert not bot.failures and {reply["snapshot"] for _, reply in bot.replies} == {other, bundled().id}
        bot.audit(server.http, downloader(server.http, tmp_path))


def test_a_model_that_the_device_cannot_run_leaves_the_active_one_serving(serve, tmp_path):
    server = serve(env={"DEVICE_FAULT": str(fault := tmp_path / "fault")}, module="tests.faulty")
    post(server, "KEPT", BARS[:10])
    other = upload(server, other_model(), tmp_path)
    fault.touch()
    assert refusal(server.http.post(f"/v1/snapshots/{other}/activate")) == (409, "cannot_serve")
    assert server.is_ready()
    fault.unlink()
    assert_same(post(server, "KEPT", BARS[10:11])["forecast"], offline(BARS[:11])[-1])
    assert ok(server.http.get("/v1/snapshots/active"))["id"] == bundled().id


def test_a_file_given_at_the_start_is_activated_once(serve, tmp_path):
    source = serve()
    post(source, "GIVEN", BARS[:600])
    id = ok(source.http.post("/v1/snapshots"))["id"]
    (file := tmp_path / "given").write_bytes(source.http.get(f"/v1/snapshots/{id}/download").content)
    server = serve("--snapshot", file)
    assert active(server) == id and post(server, "GIVEN", BARS[600:601])["forecast"]["ready"]
    server.kill()
    assert active(server.start()) == id

    other = upload(server, other_model(), tmp_path)
    activate(server, other)
    assert refusal(server.http.delete("/v1/snapshots/active")) == (409, "snapshot_active")
    assert server.http.delete(f"/v1/snapshots/{id}").status_code == 204
    server.kill()
    assert active(server.start()) == other and set(listed(server)) == {other, bundled().id}
    assert ok(server.http.post("/v1/model/rollback"))["snapshot"] == bundled().id  # past the one that was deleted
    assert refusal(server.http.post("/v1/model/rollback")) == (409, "no_earlier_model")


def _rewritten(change=lambda tensors: None, version="1"):
    """The bundled model, changed and sealed again with a digest that matches."""
    tensors, description, _ = archive.read(BUNDLED)
    change(tensors)
    digest = archive.digest(tensors, description)
    return serialised(
        tensors, {"format": "barcast", "format_version": version, "digest": digest, "description": description}
    )


def _flipped():
    content = bytearray(BUNDLED.read_bytes())
    content[len(content) // 2] ^= 1
    return bytes(content)


BAD = {
    "empty": lambda: b"",
    "truncated": lambda: BUNDLED.read_bytes()[:-100],
    "digest": _flipped,
    "NaN": lambda: _rewritten(lambda tensors: tensors["output.bias"].fill(np.nan)),
    "pickle": lambda: pickle.dumps({"weights": [1.0]}),
    "version": lambda: _rewritten(version="3"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_upload_is_refused_by_its_cause_and_changes_nothing(server, cause):
    def state():
        with closing(sqlite3.connect(server.data_dir / "barcast.sqlite")) as connection:
            return listed(server), connection.execute("SELECT * FROM files").fetchall()

    before, response = state(), server.http.post("/v1/snapshots/upload", content=BAD[cause]())
    assert response.status_code == 422 and cause in response.json()["error"]["message"]
    assert state() == before and not list((server.data_dir / SCRATCH_FOLDER).iterdir())


def test_an_oversized_upload_is_refused_before_it_is_sent(server):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        connection.request("POST", "/v1/snapshots/upload", b"x", {"Content-Length": str(MAX_SNAPSHOT_BYTES + 1)})
        response = connection.getresponse()
        assert response.status == 413 and b"too large" in response.read()


def test_a_download_is_the_newest_upload_of_that_snapshot(server, tmp_path):
    model, files = replace(other_model(), lineage={"kind": [2**80], "ancestors": "\0"}), set()
    for _ in itertools.takewhile(lambda _: len(files) < 2, range(50)):  # safetensors' bytes vary between saves
        save(model, tmp_path / "file")
        files.add(content := (tmp_path / "file").read_bytes())
        id = ok(server.http.post("/v1/snapshots/upload", content=content))["id"]
        assert (id, server.http.get(f"/v1/snapshots/{id}/download").content) == (model.id, content)
    assert server.http.delete(f"/v1/snapshots/{id}").status_code == 204
    for method, route in ("GET", ""), ("DELETE", ""), ("GET", "/download"), ("POST", "/activate"):
        for unknown in id, "%00":
            assert refusal(server.http.request(method, f"/v1/snapshots/{unknown}{route}")) == (404, "unknown_snapshot")
