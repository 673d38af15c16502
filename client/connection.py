"""Requests, and when it is safe to send one again."""

import random
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import unquote

import httpx

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0
LONGEST_RETRY_AFTER = 120.0  # asked to wait longer, the caller had better decide
PASSING = {429, 502, 503, 504}
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
LOOPBACK = {"127.0.0.1", "localhost", "::1"}


class ClientError(Exception):
    """Any failure of a call."""


class Unreachable(ClientError):
    """No reply came. The server may or may not have acted on the request."""


class Refused(ClientError):
    """The server's error. Its message says what to change."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status, self.code, self.message = status, code, message

    def __str__(self) -> str:
        return self.message


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float, retries: int) -> None:
        if not url.startswith(("http://", "https://")):
            raise ClientError(f"{url!r} is not a server's address: write it as http://127.0.0.1:8000.")
        self.url, self._retries = url, retries
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            timeout=httpx.Timeout(timeout, connect=min(timeout, 5)),
            trust_env=httpx.URL(url).host not in LOOPBACK,  # a proxy's loopback is not ours
        )

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        *,
        kind: str = "application/json",
        repeatable: bool = True,
    ) -> httpx.Response:
        """A successful reply. A request that is not `repeatable` is sent again only if it cannot have been acted on."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        attempt = 0
        while True:
            pause = min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE) * random.uniform(0.5, 1)
            try:
                reply = self.http.request(method, path, params=given, content=body, headers={"Content-Type": kind})
            except httpx.TransportError as error:
                if attempt >= self._retries or not (repeatable or isinstance(error, NEVER_SENT)):
                    raise Unreachable(f"No reply from {self.url} ({error!r}). Is `barcast serve` running?") from error
            else:
                if reply.is_success:
                    return reply
                refusal, pause = _refusal(reply), max(pause, _retry_after(reply))
                is_safe = reply.status_code in PASSING and (repeatable or refusal.code == "overloaded")
                if attempt >= self._retries or not is_safe or pause > LONGEST_RETRY_AFTER:
                    raise refusal
            time.sleep(pause)
            attempt += 1


def _refusal(reply: httpx.Response) -> Refused:
    try:
        error = reply.json()["error"]
        return Refused(reply.status_code, error["code"], error["message"])
    except ValueError, LookupError, TypeError:  # a proxy's reply
        message = unquote(reply.headers.get("X-Error", f"{reply.status_code} {reply.reason_phrase} from {reply.url}"))
        return Refused(reply.status_code, "http_error", message)


def _retry_after(reply: httpx.Response) -> float:
    """The header is a number of seconds, or a date."""
    value = reply.headers.get("Retry-After", "0")
    try:
        return float(value) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0.0
