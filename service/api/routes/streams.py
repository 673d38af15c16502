"""Reading and managing streams."""

import time
from collections import Counter
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from barcast.model.bars.series import parse_timeframe, timeframe_name
from barcast.model.bars.settings import SnapshotId
from barcast.model.errors import BarcastError
from barcast.service.api import forecast_json, render, schemas
from barcast.service.api.access import Access
from barcast.service.api.common import STREAM, Moment, TheNode, TheStream, csv_reply, json_reply, while_wanted
from barcast.service.api.routes.bars import also_as
from barcast.service.api.scan import Scan, Sort
from barcast.service.config import MAX_ROWS
from barcast.service.serving.posts import Changes, Options, Post
from barcast.service.store.streams import BEGINNING, END, not_found

router = APIRouter(tags=["streams"])
From = Annotated[Moment | None, Query(alias="from", description="The first time to include.")]
To = Annotated[Moment | None, Query(description="The last time to include.")]
Limit = Annotated[int, Query(ge=1, le=MAX_ROWS, description="How many, counted back from the newest in the range.")]
Format = Literal["json", "csv"]


class Listing(BaseModel):
    search: str = Field("", description="Only streams with this in their SYMBOL/TIMEFRAME, in any case.")
    timeframe: list[str] = Field([], description="Only streams of any of these timeframes.")
    action: list[schemas.Action] = Field([], description="Only streams whose signal is now any of these.")
    flag: list[schemas.Flag] = Field([], description="Only streams with any of these flags.")
    sort: Sort = Field("name", description="`edge` is by `edge_over_cost`, and `volatility` by `relative_volatility`.")
    order: Literal["asc", "desc"] | None = Field(None, description="By default, names rise and numbers fall.")
    offset: int = Field(0, ge=0, le=END)
    limit: int | None = Field(None, ge=1, le=END)
    format: Format = "json"


def span(start: int | None, end: int | None) -> tuple[int, int]:
    return BEGINNING if start is None else start, END if end is None else end


@router.get("/v1/streams", response_model=schemas.Streams, responses=also_as("text/csv"))
@Access("feed key")
async def list_streams(node: TheNode, asked: Annotated[Listing, Query()]) -> Response:
    """A page of the streams, each with its newest forecast, and totals for the whole list."""
    entries = await node.workers.run(node.streams.search, asked.search)
    timeframes = Counter(entry.name[1] for entry in entries)
    if wanted := {*map(parse_timeframe, asked.timeframe)}:
        entries = [entry for entry in entries if entry.name[1] in wanted]
    streams, now = await node.loader.current(entries), time.time()
    records = [stream.forecasters[0].forecast for stream in streams]
    scan = await node.workers.run(Scan.of, records, now)
    descending = asked.order == "desc" if asked.order else asked.sort != "name"
    found = scan.select(asked.action, asked.flag, asked.sort, descending)
    page = found[asked.offset :][: asked.limit]
    if asked.format == "csv":
        forecasts = [(streams[index].name, records[index]) for index in page]
        return csv_reply(await node.workers.run_read(render.named_csv, forecasts, now, scan.figures(page)))
    shown = await render.listed([streams[index] for index in page], entries, now, scan.figures(page))
    totals = scan.totals() | {"timeframes": {timeframe_name(each): timeframes[each] for each in sorted(timeframes)}}
    return json_reply(forecast_json.encode({"streams": shown, "total": len(found), "totals": totals}))


@router.get(f"{STREAM}/bars", response_model=schemas.Bars)
async def get_bars(
    request: Request, node: TheNode, name: TheStream, start: From = None, to: To = None, limit: Limit = 1000
) -> Response:
    """The stored bars, oldest first, with prices exactly as they were sent."""
    read = partial(render.stored_bars, name, *span(start, to), limit)
    return json_reply(await while_wanted(request, node.analysis.read(name, limit, read, issued=False)))


@router.delete(f"{STREAM}/bars")
async def delete_bars(node: TheNode, name: TheStream, start: From = None, to: To = None) -> schemas.Deleted:
    """Removes the bars in a range, which needs at least one end. Settings and issued forecasts stay."""
    if start is None and to is None:
        raise BarcastError("no_range", "Say which bars to remove with from and to, or DELETE the stream itself.")
    return schemas.Deleted(deleted=await node.engine.remove_bars(name, *span(start, to)))


@router.get(f"{STREAM}/forecasts", response_model=schemas.Forecasts, responses=also_as("text/csv"))
@Access("feed key")
async def get_forecasts(
    request: Request,
    node: TheNode,
    name: TheStream,
    start: From = None,
    to: To = None,
    limit: Limit = 1000,
    format: Format = "json",
    matching: Annotated[bool, Query(description="Only those whose bar is still stored, in today's prices.")] = False,
    snapshot: Annotated[SnapshotId | None, Query(description="Only those of this one, as a shadow too.")] = None,
) -> Response:
    """The forecasts that were issued, oldest first. Hindsight over uploaded history is not among them."""
    read = partial(render.stored_forecasts, (name, *span(start, to), limit, snapshot), matching, format == "csv")
    reply = await while_wanted(request, node.analysis.read(name, limit, read, issued=True))
    return csv_reply(reply) if format == "csv" else json_reply(reply)


@router.get(STREAM, response_model=schemas.Stream)
@Access("feed key")
async def get_stream(node: TheNode, name: TheStream) -> Response:
    """One stream, with its newest forecast."""
    entry = await node.workers.run(node.streams.entry, name)
    for stream in await node.loader.current([entry]):
        return json_reply(render.stream(stream, entry, time.time()))
    raise not_found(name)


@router.patch(STREAM, response_model=schemas.Stream)
async def change_settings(
    node: TheNode, name: TheStream, query: Annotated[Changes, Query()], changes: Changes | None = None
) -> Response:
    """Changes the settings named in the body or the query. Stored bars and issued forecasts stay as they are."""
    await node.workers.run(node.streams.entry, name)
    post = Post(b"", b"", name, Options(**query.changes | (changes.changes if changes else {})))
    await node.engine.post([post])
    if isinstance(post.outcome, BarcastError):
        raise post.outcome
    return await get_stream(node, name)


@router.delete(STREAM, status_code=204)
async def delete_stream(node: TheNode, name: TheStream) -> None:
    """Removes the stream: its bars, settings and issued forecasts."""
    await node.engine.remove(name)
