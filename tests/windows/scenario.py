"""The Windows build under Wine, against forecasts computed on Linux. `make windows` installs it and runs this."""

import json
import socket
import struct
import subprocess
from contextlib import suppress
from subprocess import PIPE, STDOUT

import polars as pl
import psutil
import pytest
from websockets.sync.client import connect

from barcast.model.bars.simulate import simulate
from barcast.model.snapshots.snapshot import bundled, load
from tests.jobs import ENDLESS, JOBS, ended, is_gone, stepping, submit
from tests.server import Server, wait_for
from tests.traffic import TOLERANCE, as_csv, as_json, assert_same, offline, ok, other_model, path, post, upload

BARCAST = "wine", r"C:\venv\Scripts\barcast.exe"
BARS = simulate(4000, seed=31, autocorrelation=0.8)  # so strong a pattern that a few steps pass the gate


def barcast(*arguments):
    done = subprocess.run([*BARCAST, *map(str, arguments)], input=b"", capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode()


class WindowsServer(Server):
    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [*BARCAST, "serve", f"--port={self.port}", f"--data-dir={self.data_dir}", *self.options]
        self.env["SERVER_FOLDER"] = str(self.folder)
        self.process = subprocess.Popen(command, env=self.env, stdin=PIPE, stdout=PIPE, stderr=STDOUT)
        with self.log.open("ab") as log:  # under Wine 8, Python cannot start with a Linux file as its output
            subprocess.Popen("cat", stdin=self.process.stdout, stdout=log)
        wait_for(self.is_ready, 240, "the server to be ready")
        return self

    def processes(self, argument):
        """Wine detaches a process from its parent, so this server's are known by a variable that they inherit."""
        return [
            process
            for process in psutil.process_iter(["cmdline", "environ"])
            if (process.info["environ"] or {}).get("SERVER_FOLDER") == str(self.folder)
            and argument in process.info["cmdline"]
        ]

    def kill(self):
        for process in (serving := self.processes("serve")):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        wait_for(lambda: all(map(is_gone, serving)))

    stop = kill


@pytest.fixture
def windows(tmp_path):
    with WindowsServer(tmp_path / "first") as server:
        yield server


def test_doctor_finds_the_runtime_that_pip_installed():
    assert "(Intel(R) OpenCL): works" in barcast("doctor")


def test_the_commands_on_a_file(tmp_path):
    history = tmp_path / "日経 225.csv"  # not in Windows' default code page
    history.write_bytes(as_csv(BARS))
    barcast("forecast", history, "--output", tmp_path / "forecasts.csv")
    ours, linux = pl.read_csv(tmp_path / "forecasts.csv")["h1_q05"].to_numpy(), offline(BARS)["row"]["returns"][:, 0]
    assert (abs(ours - linux[:, 1]) <= TOLERANCE * (linux[:, 7] - linux[:, 1])).all()
    assert "日経 225" in barcast("backtest", history, "--report", tmp_path / "report.html")


def test_history_live_bars_a_socket_and_the_dashboard(windows, tmp_path):
    expected = offline(BARS)
    assert_same(post(windows, "A", BARS[:3900])["forecast"], expected[3899])
    for index in range(3900, 3950):
        assert_same(post(windows, "A", BARS[index : index + 1])["forecast"], expected[index])
    with connect(f"ws://127.0.0.1:{windows.port}/v1/ws", proxy=None) as subscriber:
        subscriber.send(json.dumps({"subscribe": ["A/1h"]}))
        subscriber.recv(30)
        post(windows, "A", BARS[3950:3951])
        assert_same(json.loads(subscriber.recv(30)), expected[3950])
    pl.DataFrame(as_json(BARS)).write_parquet(tmp_path / "bars")  # read in a process of its own
    reply = ok(windows.http.post(f"{path('B')}/bars", content=(tmp_path / "bars").read_bytes()))
    assert_same(reply["forecast"], expected[-1])
    post(windows, "LONG", simulate(12_000))  # as is a backtest of so many bars
    assert ok(windows.http.post("/v1/backtests", json={"streams": ["LONG/1h"]}))["verdict"]
    assert ok(windows.http.post("/v1/risk", json={"positions": {"A/1h": 1000, "B/1h": -500}}))["volatility"] > 0
    assert "javascript" in windows.http.get("/static/main.js").headers["content-type"]

    for _ in range(200):  # on asyncio's own loop for Windows, a connection that is reset early can close the listener
        with socket.create_connection(("127.0.0.1", windows.port)) as aborted:
            aborted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert windows.http.get("/health/ready", headers={"Connection": "close"}).is_success and windows.is_ready()


def test_live_bars_on_postgres(postgres, tmp_path):
    with WindowsServer(tmp_path, "--database", postgres.new_database()) as node:
        post(node, "A", BARS[:600])
        for index, expected in enumerate(offline(BARS[:620])[600:], 600):
            assert_same(post(node, "A", BARS[index : index + 1])["forecast"], expected)


def test_train_swap_capture_back_up_kill_and_restart(windows, tmp_path):
    post(windows, "A", BARS[:3990])
    result = ended(windows, submit(windows, steps=40, learning_rate=0.002))["result"]
    assert result["promoted"], result["reason"]
    captured = ok(windows.http.post("/v1/snapshots"))["id"]
    (tmp_path / "capture").write_bytes(windows.http.get(f"/v1/snapshots/{captured}/download").content)
    trained = load(tmp_path / "capture")
    assert trained.stream_count == 1 and trained.weights_id != bundled().weights_id
    assert_same(post(windows, "A", BARS[3990:3991])["forecast"], offline(BARS, trained)[3990])

    other = other_model()
    expected = offline(BARS, other)
    ok(windows.http.post(f"/v1/snapshots/{upload(windows, other, tmp_path)}/activate"))
    assert_same(post(windows, "A", BARS[3991:3992])["forecast"], expected[3991])
    barcast("backup", tmp_path / "backup", "--data-dir", windows.data_dir)

    job = submit(windows, **ENDLESS)
    stepping(windows, job)
    trainers = windows.processes("barcast.service.jobs.background")
    assert trainers
    windows.kill()
    wait_for(lambda: all(map(is_gone, trainers)), what="the trainer to end with its server")
    windows.start()
    assert ok(windows.http.delete(f"{JOBS}/{job}"))["status"] == "cancelled"
    assert_same(post(windows, "A", BARS[3992:3993])["forecast"], expected[3992])

    second = WindowsServer(tmp_path / "second")
    barcast("restore", tmp_path / "backup", "--data-dir", second.data_dir)
    with second:
        assert_same(post(second, "A", BARS[3992:3993])["forecast"], expected[3992])
    assert '"level":"error"' not in windows.log.read_text()
