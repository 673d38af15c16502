"""Posting bars: the hot path."""

from functools import lru_cache, partial
from typing import Annotated, Any, Literal, cast
from urllib.parse import parse_qsl

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, ValidationError
from starlette.types import Receive, Scope, Send

from barcast.model.bars.validation import InvalidBar
from barcast.model.errors import BarcastError
from barcast.service.api import bodies, errors, listed, replies, schemas, ticks
from barcast.service.api.access import Access, forbidden
from barcast.service.api.common import STREAM, Symbol, Timeframe, json_reply, pieces_of
from barcast.service.config import MAX_BODY, MAX_MESSAGE
from barcast.service.node import Node
from barcast.service.serving.drafts import Draft
from barcast.service.serving.engine import LARGEST_BATCH
from barcast.service.serving.posts import MODEL_SETTINGS, Options, Post, Receipt
from barcast.service.store.streams import label, stream_name

EXAMPLE_CSV = "time,open,high,low,close\n2024-01-18 10:00,1.088,1.089,1.087,1.088\n"
router = APIRouter(tags=["bars"])


class StreamOptions(Options):
    each: bool = Field(False, description="Also reply with `forecasts`, one for each posted bar.")


class BatchOptions(Options):
    symbol: str | None = Field(None, description="For bars, or a file, that name none.")
    timeframe: str | None = Field(None, description="For bars that name none. A file's is otherwise inferred.")
    format: Literal["json", "csv"] = Field("json", description="`csv` replies with flat rows.")


def options_of[Kind: Options](scope: Scope, kind: type[Kind]) -> Kind:
    options = cast("Kind", _parse(scope["query_string"], cast("Any", kind)))
    if "feed_only" in scope and (options.replace or MODEL_SETTINGS & options.changes.keys()):
        raise forbidden()
    return options


@lru_cache(maxsize=1024)
def _parse(query: bytes, kind: type[Options]) -> Options:
    try:
        return kind.model_validate(dict(parse_qsl(query.decode("latin-1"))))
    except ValidationError as error:
        raise errors.invalid(error.errors()) from None


async def direct(scope: Scope, receive: Receive, send: Send) -> None:
    """Serves the two routes for bars. FastAPI only documents them: its layers cost more than a forward pass."""
    request = Request(scope, receive)
    try:
        if scope["path"] == "/v1/bars":
            response = await post_many(request, options_of(scope, BatchOptions))
        else:
            symbol, _, timeframe = scope["path"].removeprefix("/v1/streams/").removesuffix("/bars").rpartition("/")
            response = await post_bars(request, options_of(scope, StreamOptions), symbol, timeframe)
    except Exception as error:
        response = errors.reply(scope["state"]["node"].faults.explain(error))
    await response(scope, receive, send)


def _takes(one: dict[str, Any], example: object, csv: str = EXAMPLE_CSV) -> dict[str, Any]:
    file = {"type": "string", "format": "binary"}
    content = {
        "application/json": {"schema": {"anyOf": [one, {"type": "array", "items": one}]}, "example": example},
        "text/csv": {"schema": file, "example": csv},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": file}, "required": ["file"]}},
    }
    return {"requestBody": {"required": True, "content": content}}


def also_as(*kinds: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {kind: {"schema": {"type": "string"}} for kind in kinds}}}


@router.post(
    f"{STREAM}/bars",
    response_model=schemas.Posted,
    responses=also_as("text/csv", replies.ARROW),
    openapi_extra=_takes(schemas.Bar.model_json_schema(), schemas.EXAMPLE_BAR),
)
@Access("feed key", body=MAX_BODY)
async def post_bars(
    request: Request, options: Annotated[StreamOptions, Query()], symbol: Symbol, timeframe: Timeframe
) -> Response:
    """Takes one bar, a list or a history file, and replies with the newest forecast. Sending it again is safe."""
    node: Node = request.scope["state"]["node"]
    name, body = stream_name(symbol, timeframe), await _body(request, node)
    if len(body) <= listed.SMALL_BODY:
        post = bodies.for_stream(body, name, options, each=options.each)
    else:
        post = await node.workers.run_heavy(bodies.for_stream, body, name, options, each=options.each)
    feed_only = "feed_only" in request.scope
    if post.each:
        await node.frames.post(post, feed_only=feed_only)
        return await _reply(node, post)
    draft = Draft((post,), partial(replies.posted, post))
    await node.engine.post((post,), feed_only=feed_only)
    return draft.take() or await _reply(node, post)


@router.post(
    "/v1/bars",
    response_model=schemas.PostedMany,
    responses=also_as("text/csv"),
    openapi_extra=_takes(
        schemas.NamedBar.model_json_schema(), [{"symbol": "EURUSD", "timeframe": "1h", **schemas.EXAMPLE_BAR}]
    ),
)
@Access("feed key", body=MAX_BODY)
async def post_many(request: Request, options: Annotated[BatchOptions, Query()]) -> Response:
    """Takes bars of many streams, or a file of several symbols. A bad stream does not fail the others."""
    node: Node = request.scope["state"]["node"]
    batch = await take(request.scope, await _body(request, node), options)
    return replies.posted_many_csv(batch) if options.format == "csv" else json_reply(await reply_to(node, batch))


@router.post(
    f"{STREAM}/ticks",
    response_model=schemas.Posted,
    responses=also_as("text/csv", replies.ARROW),
    openapi_extra=_takes(ticks.SCHEMA, ticks.EXAMPLE, "time,price,size\n2024-01-18 10:00:00.250,1.0887,3\n"),
)
@Access("feed key", body=MAX_BODY)
async def post_ticks(
    request: Request, options: Annotated[Options, Query()], symbol: Symbol, timeframe: Timeframe
) -> Response:
    """Takes one tick, a list or a file of trades or quotes. Only their bars are stored. Sending them again is safe."""
    node: Node = request.scope["state"]["node"]
    name, body = stream_name(symbol, timeframe), await _body(request, node)
    post = ticks.for_stream(body, name, options_of(request.scope, Options))
    await node.engine.post((post,), feed_only="feed_only" in request.scope)
    return await _reply(node, post)


async def take(scope: Scope, body: bytes, options: BatchOptions) -> bodies.Batch:
    """Posts a body for many streams. A fault of the server's own fails it all, so that the sender tries again."""
    node: Node = scope["state"]["node"]
    given, is_listed = (body, options, options.symbol, options.timeframe), bodies.is_listed(body, options)
    if scope["type"] == "websocket" and ticks.MESSAGE.match(body):
        batch = await node.workers.run(ticks.for_streams, *given, node.writes)
    elif is_listed and len(body) <= listed.SMALL_BODY:
        batch = bodies.for_streams(*given)
    else:  # a body that may be one live bar of each stream does not wait behind uploads
        is_short = len(body) <= (MAX_MESSAGE if is_listed else listed.SMALL_BODY)
        split = partial(bodies.for_streams, writes=node.writes) if is_listed else bodies.split_file
        batch = await (node.workers.run if is_short else node.workers.run_heavy)(split, *given)
    posts = list(batch.posts.values())
    # Live bars wait for a draft. It may also be thrown away, and writing a refusal counts it in the metrics.
    is_drafted = 0 < len(posts) <= LARGEST_BATCH and options.format == "json" and not batch.errors
    draft = Draft(posts, partial(replies.posted_many, batch)) if is_drafted else None
    await node.engine.post(posts, feed_only="feed_only" in scope)
    batch.reply = draft.take() if draft else None
    for name, post in batch.posts.items():
        if isinstance(error := post.outcome, BarcastError):
            if error.status >= 500:
                raise error
            index = batch.places[name][error.index if isinstance(error, InvalidBar) else 0]
            batch.errors[index] = BarcastError(error.code, f"{label(name)}: {error.message}", error.status)
    return batch


async def reply_to(node: Node, batch: bodies.Batch) -> bytes:
    if batch.reply:
        return batch.reply
    is_long = len(batch.posts) + len(batch.errors) > LARGEST_BATCH
    return await node.workers.run(replies.posted_many, batch) if is_long else replies.posted_many(batch)


async def _reply(node: Node, post: Post) -> Response:
    if not isinstance(receipt := post.outcome, Receipt):
        raise receipt or AssertionError
    if receipt.each is None:
        return replies.posted(post, receipt)
    return await node.workers.run(replies.posted, post, receipt)


async def _body(request: Request, node: Node) -> bytes:
    if not any(pieces := await pieces_of(request)):
        raise BarcastError("empty_body", "The body is empty: send a bar, a list of bars or a history file.")
    body = b"".join(pieces) if len(pieces) < 8 else await node.workers.run(b"".join, pieces)
    # MetaTrader ends its text with a NUL. Other files may end in one too, and need it.
    return body[:-1] if body.endswith((b"}\0", b"]\0")) and listed.is_ours(body[:-1]) else body
