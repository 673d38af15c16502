"""Keeps clients that stall, and too many of them, from using up the server's sockets."""

import sys
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from barcast.model.errors import BarcastError
from barcast.service.api import errors

LOOK_EVERY = 15.0  # seconds
LEAST_PROGRESS = 15_000  # bytes from one look to the next
RESERVED_FILES = 200  # for the database, scratch files and child processes
MOST_FILES = 65_536


def room_for_connections() -> int:
    """Raises this process's limit on open files as far as it may, and gives how many of them sockets can take."""
    if sys.platform == "win32":
        return MOST_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := min(MOST_FILES, hard if hard >= 0 else MOST_FILES)):
        with suppress(OSError, ValueError):  # macOS has a lower limit of its own
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return max(soft - RESERVED_FILES, soft // 2) if soft >= 0 else MOST_FILES


class Connection(HttpToolsProtocol):
    """It is closed if a request has stopped arriving, or a reply has stopped being read."""

    most = MOST_FILES

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._requests, self._received, self._receiving = 0, 0, True
        self._is_surplus = len(self.connections) > self.most
        if self._is_surplus:  # closing before its request has come would reset it, and lose the reply
            self._timer = self.loop.call_later(1, self._turn_away)
        else:
            self._look(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._received += len(data)
        if self._is_surplus:
            self._turn_away()
        else:
            super().data_received(data)

    def on_message_begin(self) -> None:
        self._requests, self._receiving = self._requests + 1, True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._receiving = False
        super().on_message_complete()

    def _look(self, before: tuple[int, int, int] | None) -> None:
        """`before` is how things stood at the last look, if the server was waiting for the client then."""
        if self.transport.get_protocol() is not self:  # a WebSocket has its own pings
            return
        unsent = self.transport.get_write_buffer_size()
        now = (self._requests, self._received, unsent) if unsent or self._waits_for_request() else None
        moved = now[1] - before[1] + abs(now[2] - before[2]) if before and now and before[0] == now[0] else None
        if moved is None or moved >= LEAST_PROGRESS:
            self._timer = self.loop.call_later(LOOK_EVERY, self._look, now)
        elif unsent:
            self.transport.abort()
        else:
            message = f"The request stopped arriving: under {LEAST_PROGRESS:,} bytes came in {LOOK_EVERY:g} seconds."
            self._refuse(BarcastError("request_timeout", message, 408))

    def _turn_away(self) -> None:
        self._refuse(BarcastError("overloaded", "Too many connections are open. Send this again shortly.", 503))

    def _waits_for_request(self) -> bool:
        return self._receiving and (not self._requests or self.transport.is_reading())

    def _refuse(self, error: BarcastError) -> None:
        if self.transport.is_closing():
            return
        reply = errors.reply(error, {"Connection": "close"})
        status = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}".encode()
        self.transport.write(b"\r\n".join([status, *map(b": ".join, reply.raw_headers), b"", reply.body]))
        self.transport.close()
