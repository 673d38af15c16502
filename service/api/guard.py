"""Holds each request to what its route declares, and limits how many may wait."""

import base64
import hmac
import ipaddress
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl

from fastapi import APIRouter, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute, APIWebSocketRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from barcast.model.errors import BarcastError
from barcast.service import metrics
from barcast.service.api import errors
from barcast.service.api.access import Access, forbidden
from barcast.service.config import MAX_BODIES, MAX_OTHER_BODY, MAX_OTHER_VALUES, MIB, Config


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_keys(config: Config) -> None:
    if not config.api_key and not is_loopback(config.host):
        raise BarcastError(
            "key_needed", f"Serving on {config.host!r} needs a key: set BARCAST_API_KEY to a long secret."
        )
    if config.feed_key and config.api_key in (None, "", config.feed_key):
        raise BarcastError("key_needed", "BARCAST_FEED_KEY limits nothing unless BARCAST_API_KEY is set, and differs.")


class Target(NamedTuple):
    """A route, as the guard sees it. A `direct` application serves it without FastAPI."""

    access: Access = Access()
    direct: ASGIApp | None = None
    options: tuple[str, ...] | None = None  # all that its query may hold, unless it is a page or checks them itself


class Guard:
    """`routers` are the application's own, in its order, so that the guard finds the route that will answer."""

    def __init__(
        self, app: ASGIApp, routers: Sequence[APIRouter], direct: Mapping[object, ASGIApp], config: Config
    ) -> None:
        self.app, self.max_requests = app, config.max_requests
        self.api_key, self.feed_key = (config.api_key or "").encode(), (config.feed_key or "").encode()
        self.requests = self.body_bytes = 0
        self._routes: dict[str | None, list[tuple[re.Pattern[str], Target]]] = defaultdict(list)
        for route in (route for router in routers for route in router.routes):
            assert isinstance(route, APIRoute | APIWebSocketRoute)
            target = Target(Access.of(route.endpoint), direct.get(route.endpoint))
            if isinstance(route, APIRoute) and route.include_in_schema and not target.direct:
                fields = get_flat_params(route.dependant)
                target = target._replace(options=tuple(each.alias for each in fields if _is_option(each.field_info)))
            for method in getattr(route, "methods", [None]):
                self._routes[method].append((route.path_regex, target))
        self._routes["HEAD"] += self._routes["GET"]

    def find(self, method: str | None, path: str) -> Target:
        for pattern, target in self._routes.get(method, ()):
            if pattern.match(path):
                return target
        return Target()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        began, headers, method = time.perf_counter(), dict(scope["headers"]), scope.get("method")
        access, direct, options = self.find(method, scope["path"])
        if access.caller == "probe" and not scope["query_string"]:
            return await self.app(scope, receive, send)
        limit = access.body
        takes_bars = access.caller == "feed key" and limit > MAX_OTHER_BODY
        size, received, commas = int(headers.get(b"content-length", 0)), 0, 0
        try:
            self._admit(scope, headers, access)
            if options is not None:
                _refuse_unknown(scope["query_string"], options)
            if size > limit:
                raise _too_large(limit)
            if self.requests >= self.max_requests:
                raise _overloaded()
        except BarcastError as refusal:
            return await errors.reply(refusal)(scope, receive, send)
        if limit <= MAX_OTHER_BODY:  # such a route takes only JSON, whatever `curl -d` calls it
            scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())

        async def counting() -> Message:
            nonlocal received, commas
            message = await receive()
            more = len(message.get("body", b""))
            received += more
            self.body_bytes += more * takes_bars  # a snapshot goes to disk
            if received > limit:
                raise _too_large(limit)
            if limit <= MAX_OTHER_BODY and more and (commas := commas + message["body"].count(b",")) > MAX_OTHER_VALUES:
                raise BarcastError("too_large", f"This route takes up to {MAX_OTHER_VALUES:,} values in its body.", 413)
            if takes_bars and received > MAX_OTHER_BODY and self.body_bytes > MAX_BODIES:
                raise _overloaded()
            return message

        self.requests += 1
        try:
            await (direct or self.app)(scope, counting, send)
        finally:
            self.requests -= 1
            self.body_bytes -= received * takes_bars
            if method:
                metrics.LATENCY.observe(time.perf_counter() - began, "bars" if takes_bars else "other")

    def _admit(self, scope: Scope, headers: dict[bytes, bytes], access: Access) -> None:
        if not self.api_key:
            return _refuse_foreign(headers.get(b"host", b"localhost"), headers.get(b"origin"))
        if access.caller in ("probe", "anyone") or hmac.compare_digest(key := _key(scope, headers), self.api_key):
            return None
        if not (self.feed_key and hmac.compare_digest(key, self.feed_key)):
            raise BarcastError("unauthorized", "Send the API key, as Authorization: Bearer KEY or X-API-Key: KEY.", 401)
        if access.caller != "feed key":
            raise forbidden()
        scope["feed_only"] = True
        return None


def _key(scope: Scope, headers: dict[bytes, bytes]) -> bytes:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return key.strip()
    match scope.get("subprotocols"):
        case ["bearer", encoded]:  # a browser's WebSocket can send no other header
            try:
                return base64.urlsafe_b64decode(encoded + "==")
            except ValueError:
                return b""
    return headers.get(b"x-api-key", b"")


@lru_cache(maxsize=64)
def _refuse_foreign(host: bytes, origin: bytes | None) -> None:
    """With no key, a web page must not reach the server through the user's browser, even by rebinding its name."""
    if not is_loopback(re.sub(r":\d+$", "", host.decode("latin-1")).strip("[]")):
        message = "With no key set, the server answers only to localhost. Set BARCAST_API_KEY to use another name."
        raise BarcastError("foreign_host", message, 403)
    if origin is not None and origin != b"http://" + host:
        raise BarcastError("foreign_origin", "With no key set, other web pages may not call this server.", 403)


def _is_option(field: object) -> bool:
    return not isinstance(field, params.Path | params.Header | params.Cookie)


def _refuse_unknown(query: bytes, options: Sequence[str]) -> None:
    """A misspelt option would otherwise give the default's answer, with no sign that it was ignored."""
    for name, _ in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name not in options:
            known = ", ".join(options) or "none"
            raise BarcastError("invalid_request", f"{name[:40]}: There is no such option. This route takes {known}.")


def _too_large(limit: int) -> BarcastError:
    return BarcastError("too_large", f"The body is too large: this route takes up to {limit // MIB:,} MiB.", 413)


def _overloaded() -> BarcastError:
    return BarcastError("overloaded", "Too many requests are waiting. Send this again shortly.", 503)
