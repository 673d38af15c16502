"""A load generator that is not the bottleneck: requests built beforehand, over raw keep-alive sockets on loopback."""

import re
import selectors
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orjson

from tests.traffic import as_json, path

_LENGTH = re.compile(rb"content-length: (\d+)")


def request(route: str, body: bytes) -> bytes:
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


def one_by_one(symbol: str, bars: np.ndarray) -> list[bytes]:
    """A request for each of a stream's one-minute bars."""
    return [request(f"{path(symbol, '1m')}/bars", orjson.dumps(bar)) for bar in as_json(bars)]


class Wire:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._room = np.empty(1 << 24, np.uint8).data
        self.call(b"GET /health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n")  # or, left unused, it would be closed

    def receive(self) -> memoryview:
        """The body, which lasts until the next call."""
        received = self.socket.recv_into(self._room, 65_536)
        head = bytes(self._room[: min(received, 1000)])
        start = head.index(b"\r\n\r\n") + 4
        end = start + int(_LENGTH.search(head)[1])
        if received < end:
            self.socket.recv_into(self._room[received:], end - received, socket.MSG_WAITALL)
        if not head.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(bytes(self._room[: min(end, 1000)]))
        return self._room[start:end]

    def call(self, prepared: bytes) -> memoryview:
        self.socket.sendall(prepared)
        return self.receive()

    def time(self, requests: Iterable[bytes]) -> list[float]:
        """The seconds that each takes."""
        seconds = []
        for prepared in requests:
            began = time.perf_counter()
            self.call(prepared)
            seconds.append(time.perf_counter() - began)
        return seconds


def flood(port: int, connections: list[list[bytes]]) -> tuple[float, float]:
    """Sends each list in order on its own connection. Gives requests a second, and how busy this generator was."""
    with selectors.DefaultSelector() as selector:
        wires = [(Wire(port), iter(requests)) for requests in connections]
        began, worked = time.perf_counter(), time.process_time()
        for wire, requests in wires:
            selector.register(wire.socket, selectors.EVENT_READ, (wire, requests))
            wire.socket.sendall(next(requests))
        while selector.get_map():
            for key, _ in selector.select():
                wire, requests = key.data
                wire.receive()
                if prepared := next(requests, None):
                    wire.socket.sendall(prepared)
                else:
                    selector.unregister(wire.socket)
        seconds = time.perf_counter() - began
    return sum(map(len, connections)) / seconds, (time.process_time() - worked) / seconds


def beside(work: Callable[[], object], wire: Wire, live: Iterator[bytes]) -> tuple[float, list[float]]:
    """The seconds that `work` takes, and those of the live bars sent meanwhile, a millisecond apart."""

    def timed() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    with ThreadPoolExecutor(1) as pool:
        working, latencies = pool.submit(timed), []
        while not working.done():
            latencies += wire.time([next(live)])
            time.sleep(0.001)
        return working.result(), latencies
