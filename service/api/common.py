"""What the routers share: the node, a stream's name, a range of time, and an uploaded body."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Annotated, Any

from fastapi import Depends, Path, Request, Response
from pydantic import BeforeValidator, WithJsonSchema
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect

from barcast.model.bars.clock import parse_time
from barcast.model.errors import BarcastError
from barcast.service.config import MIB
from barcast.service.node import Node
from barcast.service.store.streams import Name, stream_name

# Starlette decodes %2F before it routes, so only a path parameter can hold BTC/USDT.
STREAM = "/v1/streams/{symbol:path}/{timeframe}"
Symbol = Annotated[str, Path(description="Up to 64 printable characters, percent-encoded.", examples=["EURUSD"])]
Timeframe = Annotated[str, Path(description="A number and s, m, h, d or w, or MetaTrader's name.", examples=["1h"])]


async def _node(request: Request) -> Node:
    node: Node = request.state.node
    return node


async def _name(symbol: Symbol, timeframe: Timeframe) -> Name:
    return stream_name(symbol, timeframe)


def _moment(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("Write a time as ISO 8601 or as an epoch")
    return parse_time(value)[0]


TheNode = Annotated[Node, Depends(_node)]
TheStream = Annotated[Name, Depends(_name)]
Moment = Annotated[
    int,
    BeforeValidator(_moment),
    WithJsonSchema({"type": "string", "description": "ISO 8601 (UTC unless it has an offset), or an epoch."}),
]


async def upload(request: Request) -> AsyncIterator[bytes]:
    """The body in pieces: as it stands, or the one file of a multipart form."""
    try:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            async for piece in request.stream():
                yield piece
            return
        async with request.form(max_files=1, max_fields=8) as form:
            values = [value for _, value in form.multi_items()]
            if len(values) != 1 or not isinstance(values[0], UploadFile):
                raise BarcastError("invalid_form", "A form must hold one file and nothing else: options go in the URL.")
            while piece := await values[0].read(MIB):
                yield piece
    except (HTTPException, MultiPartException) as error:
        raise BarcastError("invalid_form", f"The multipart form cannot be read: {error}", 400) from None
    except ClientDisconnect:
        raise _incomplete() from None


async def pieces_of(request: Request) -> list[bytes]:
    """All that `upload` gives. A plain body is read without Starlette's layers, which cost a live bar too much."""
    for name, value in request.scope["headers"]:
        if name == b"content-type" and value[:9].lower() == b"multipart":
            return [piece async for piece in upload(request)]
    pieces = []
    while (message := await request.receive())["type"] == "http.request":
        pieces.append(message["body"])
        if not message["more_body"]:
            return pieces
    raise _incomplete()


def _incomplete() -> BarcastError:
    return BarcastError("incomplete_body", "The connection closed before the whole body came.", 400)


async def while_wanted[T](request: Request, work: Awaitable[T]) -> T:
    """Cancels the work if the client hangs up first. The request's body must have been read, or be unwanted."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, gone = asyncio.ensure_future(work), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([working, gone], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        gone.result()
        raise BarcastError("abandoned", "The client closed the connection before the reply.", 400)
    finally:
        working.cancel()
        gone.cancel()


class _JsonReply(Response):
    """Its headers are known, so it leaves out the work of finding them."""

    status_code, background = 200, None

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.raw_headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]


def json_reply(body: bytes) -> Response:
    return _JsonReply(body)


def csv_reply(body: str | bytes) -> Response:
    return Response(body, media_type="text/csv")
