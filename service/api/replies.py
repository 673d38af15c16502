"""The replies to posted bars, in the shapes that schemas.py documents."""

from collections import Counter
from typing import Any

from fastapi import Response
from msgspec import Raw

from barcast.model.bars.series import timeframe_name
from barcast.model.bars.validation import NAMED_PROBLEMS
from barcast.model.errors import BarcastError
from barcast.model.forecast import table
from barcast.model.forecast.record import unpack
from barcast.service.api import errors, forecast_json, render
from barcast.service.api.bodies import Batch
from barcast.service.api.common import csv_reply, json_reply
from barcast.service.serving.posts import Post, Receipt
from barcast.service.store.records import NO_FORECASTS
from barcast.service.store.streams import Name, label

ARROW = "application/vnd.apache.arrow.stream"


def posted(post: Post, receipt: Receipt) -> Response:
    name, newest = post.name, receipt.preview or receipt.forecast
    if post.options.format != "json":
        own = newest if post.each else receipt.forecast
        rows = receipt.each if receipt.each is not None else unpack(own) if own else NO_FORECASTS
        if post.options.format == "arrow":
            return Response(table.arrow(rows), media_type=ARROW)
        return csv_reply(table.csv(rows))
    reply = _counts(receipt.added, receipt.revised, receipt.unchanged, receipt.skipped, receipt.problems)
    if post.ignored:
        reply["ignored"] = list(post.ignored)
    if receipt.late is not None:
        reply["late"] = receipt.late
    reply |= _newest(name, receipt)
    if receipt.derived:
        reply["derived"] = {timeframe_name(own[1]): _newest(own, each) for own, each in receipt.derived.items()}
    if receipt.plan:
        reply["dry_run"] = [receipt.plan.model_dump()]
    elif receipt.each is not None:
        reply["forecasts"] = Raw(b"".join(forecast_json.of_stream(name, receipt.each)))
    elif post.each:
        reply["forecasts"] = [forecast_json.one(name, newest)]
    return json_reply(forecast_json.encode(reply))


def posted_many(batch: Batch) -> bytes:
    added = revised = unchanged = skipped = 0
    forecasts: dict[Name, bytes] = {}
    previews, problems, plans, late = {}, [], [], []
    for name, post in batch.posts.items():
        if isinstance(receipt := post.outcome, Receipt):
            added, revised, unchanged = added + receipt.added, revised + receipt.revised, unchanged + receipt.unchanged
            if receipt.skipped:
                skipped += receipt.skipped
                problems += [f"{label(name)}: {problem}" for problem in receipt.problems or ()]
            if receipt.forecast:
                forecasts[name] = receipt.forecast
            if receipt.preview:
                previews[name] = receipt.preview
            if receipt.derived:
                forecasts |= {own: each.forecast for own, each in receipt.derived.items() if each.forecast}
                previews |= {own: each.preview for own, each in receipt.derived.items() if each.preview}
            if receipt.late is not None:
                late.append(receipt.late)
            if receipt.plan:
                plans.append(receipt.plan.model_dump())
    reply = _counts(added, revised, unchanged, skipped, problems[:NAMED_PROBLEMS])
    if late:
        reply["late"] = sum(late)
    if batch.ignored:
        reply["ignored"] = list(batch.ignored)
    reply["forecasts"] = forecast_json.of_streams([*forecasts], [*forecasts.values()])
    if previews:
        reply["previews"] = forecast_json.of_streams([*previews], [*previews.values()])
    if plans:
        reply["dry_run"] = plans
    repeats = Counter(batch.errors.values())
    told = {error: errors.problem(error, times) for error, times in repeats.items()}
    reply["errors"] = [{"index": index, **told[batch.errors[index]]} for index in sorted(batch.errors)]
    return forecast_json.encode(reply)


def posted_many_csv(batch: Batch) -> Response:
    if batch.errors:
        error = batch.errors[min(batch.errors)]
        message = f"{len(batch.errors)} of the streams were refused, and the others stored. The first: {error.message}"
        raise BarcastError(error.code, message, error.status)
    receipts: dict[Name, Receipt] = {}
    for name, post in batch.posts.items():
        if isinstance(post.outcome, Receipt):
            receipts |= {name: post.outcome} | (post.outcome.derived or {})
    return csv_reply(render.named_csv((name, each.forecast) for name, each in receipts.items()))


def _newest(name: Name, receipt: Receipt) -> dict[str, Any]:
    forecast = {"forecast": forecast_json.one(name, receipt.forecast)}
    return forecast | {"preview": forecast_json.one(name, receipt.preview)} if receipt.preview else forecast


def _counts(added: int, revised: int, unchanged: int, skipped: int, problems: list[str] | None) -> dict[str, Any]:
    counts = {"added": added, "revised": revised, "unchanged": unchanged, "skipped": skipped}
    return counts | {"problems": problems} if problems else counts
