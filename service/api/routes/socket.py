"""The WebSocket: post bars, or hear forecasts as they are issued."""

import asyncio
import re
from contextlib import suppress

import msgspec
import orjson
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from barcast.model.errors import BarcastError
from barcast.service.api import errors, forecast_json
from barcast.service.api.access import Access
from barcast.service.api.routes import bars
from barcast.service.node import Node
from barcast.service.serving.hub import Subscriber
from barcast.service.store.streams import label, parse_name

TOO_SLOW = 1013
_COMMAND = re.compile(rb'\s*\{\s*"(un)?subscribe"')
router = APIRouter()


class Subscription(msgspec.Struct, forbid_unknown_fields=True):
    subscribe: list[str] = []
    unsubscribe: list[str] = []


@router.websocket("/v1/ws")
@Access("feed key")
async def socket(websocket: WebSocket) -> None:
    node, subscriber = websocket.state.node, Subscriber()
    await websocket.accept("bearer" if "bearer" in websocket.scope["subprotocols"] else None)
    parts = _answer(websocket, node, subscriber), _push(websocket, subscriber), subscriber.dropped.wait()
    tasks = [asyncio.create_task(part) for part in parts]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        node.hub.unsubscribe(subscriber, subscriber.names)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if subscriber.dropped.is_set():
        with suppress(TimeoutError, WebSocketDisconnect, RuntimeError):
            await asyncio.wait_for(websocket.close(TOO_SLOW, "Too slow: read the missed forecasts over HTTP."), 5)


async def _answer(websocket: WebSocket, node: Node, subscriber: Subscriber) -> None:
    while (message := await websocket.receive())["type"] == "websocket.receive":
        body = message.get("bytes") or (message.get("text") or "").encode()
        try:
            if _COMMAND.match(body):
                reply = await _subscribe(body, node, subscriber)
            else:
                options = bars.options_of(websocket.scope, bars.BatchOptions)
                reply = await bars.reply_to(node, await bars.take(websocket.scope, body, options))
        except Exception as error:
            reply = orjson.dumps({"error": errors.problem(node.faults.explain(error))})
        await websocket.send_text(reply.decode())


async def _subscribe(body: bytes, node: Node, subscriber: Subscriber) -> bytes:
    too_many = BarcastError("too_many_streams", 'These are more streams than the server may hold: subscribe to "*".')
    if body.count(b'"') > 4 * node.config.max_streams + 100:  # two for each name, in each of two lists
        raise too_many
    try:
        asked = msgspec.json.decode(body, type=Subscription)
    except (msgspec.DecodeError, ValueError) as error:
        raise BarcastError("invalid_subscription", f'{error}: send {{"subscribe": ["EURUSD/1h"]}}.') from None
    wanted, unwanted = (
        {None if text == "*" else parse_name(text) for text in each} for each in msgspec.structs.astuple(asked)
    )
    if len(subscriber.names | wanted) > node.config.max_streams:
        raise too_many
    node.hub.unsubscribe(subscriber, unwanted)
    await node.hub.subscribe(subscriber, wanted)
    return orjson.dumps({"subscribed": sorted(label(name) if name else "*" for name in subscriber.names)})


async def _push(websocket: WebSocket, subscriber: Subscriber) -> None:
    while await subscriber.news.wait():
        subscriber.news.clear()
        while subscriber.unread:
            await websocket.send_text(forecast_json.encode(forecast_json.one(*subscriber.unread.popleft())).decode())
            if len(subscriber.unread) % 64 == 63:  # a send yields only once the socket is full
                await asyncio.sleep(0)
