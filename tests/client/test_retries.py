"""A scripted server, since a real one cannot be made to fail on cue."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from barcast.client import Client, Refused, Unreachable

BAR = {"time": 1_705_572_000, "open": 2, "high": 3, "low": 1, "close": 2}
OK, HANG_UP = (200, "", None), None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        if step := self.server.script.pop(0):
            status, code, retry_after = step
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(json.dumps({"error": {"code": code, "message": "Why."}} if code else {}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted(monkeypatch):
    monkeypatch.setattr("barcast.client.connection.FIRST_PAUSE", 0.001)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.bodies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with Client(f"http://127.0.0.1:{server.server_port}", retries=3) as server.client:
            yield server
        server.shutdown()


def test_bars_are_sent_again_whole_and_no_sooner_than_asked(scripted):
    scripted.script = [HANG_UP, (502, "", None), (503, "overloaded", "1"), OK]
    began = time.monotonic()
    scripted.client.post("A", "1h", iter([BAR]))
    assert time.monotonic() - began >= 1
    assert [json.loads(body) for body in scripted.bodies] == [[BAR]] * 4


@pytest.mark.parametrize(
    ("script", "sent"),
    [
        ([(422, "invalid_bar", None)], 1),
        ([(503, "overloaded", None)] * 9, 4),
        ([(503, "overloaded", "Fri, 01 Jan 2100 00:00:00 GMT")], 1),
    ],
)
def test_when_it_gives_up(scripted, script, sent):
    scripted.script = list(script)
    with pytest.raises(Refused, match="Why") as caught:
        scripted.client.post("A", "1h", BAR)
    assert (caught.value.code, len(scripted.bodies)) == (script[0][1], sent)


@pytest.mark.parametrize(("failure", "error"), [(HANG_UP, Unreachable), ((504, "", None), Refused)])
def test_a_rollback_that_may_have_happened_is_not_repeated(scripted, failure, error):
    scripted.script = [(503, "overloaded", None), failure, OK]
    with pytest.raises(error):
        scripted.client.rollback()
    assert scripted.script == [OK]
