"""What was stored in each released format opens whole today, and its streams go on with the same forecasts."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.server import Server
from tests.traffic import assert_same, ok, path

RELEASES = ["0.1.0"]


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    return tmp_path


def assert_goes_on(server, account):
    for now, then in zip(ok(server.http.get("/v1/streams"))["streams"], account["streams"], strict=True):
        assert [now[key] for key in ("symbol", "bars", "settings")] == [
            then[key] for key in ("symbol", "bars", "settings")
        ]
        assert_same(now["forecast"], then["forecast"])
        assert_same(now["preview"], then["preview"])
    for symbol, (bars, expected) in account["next"].items():
        reply = ok(server.http.post(f"{path(symbol)}/bars", json=bars))
        assert (reply["added"], reply["revised"] + reply["unchanged"]) == (4, 1)
        assert_same(reply["forecast"], expected)


@pytest.mark.parametrize("kind", ["data folder", "backup", "backup into PostgreSQL"])
def test_a_store_opens_whole(stored, kind, request):
    account, options = json.loads((stored / "account.json").read_text()), []
    if kind == "data folder":
        (stored / "data").mkdir()
        (stored / "barcast.sqlite").rename(stored / "data" / "barcast.sqlite")
    else:
        options = ["--database", request.getfixturevalue("postgres").new_database()] if "Postgre" in kind else []
        restore = "restore", stored / "backup", "--data-dir", stored / "data", *options
        subprocess.run([sys.executable, "-m", "barcast.service", *restore], check=True)
    with Server(stored, *options) as server:
        assert {route: ok(server.http.get(route)) for route in account["replies"]} == account["replies"]
        download = server.http.get(f"/v1/snapshots/{account['capture']}/download")
        assert download.content == (stored / "capture.safetensors").read_bytes()
        assert_goes_on(server, account)


def test_a_capture_restores_its_streams(stored, serve):
    account, server = json.loads((stored / "account.json").read_text()), serve()
    uploaded = ok(server.http.post("/v1/snapshots/upload", content=(stored / "capture.safetensors").read_bytes()))
    assert uploaded["id"] == account["capture"]
    ok(server.http.post(f"/v1/snapshots/{uploaded['id']}/activate"))
    assert_goes_on(server, account)
