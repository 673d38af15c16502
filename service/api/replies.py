"""The replies to posted bars, in the shapes that schemas.py documents."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

from fastapi import Response
from msgspec import Raw, Struct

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


class _Refusal(Struct, gc=False, omit_defaults=True):
    """An index, and then the fields of `errors.problem`."""

    index: int
    code: str
    message: str
    headings: Sequence[str] = ()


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


def posted_many(batch: Batch, *expected: Receipt) -> bytes:
    """From the posts' outcomes or, for a draft, from those `expected`."""
    receipts = _receipts(batch, expected)
    every = [*receipts.values()]
    skipping = [(name, each) for name, each in receipts.items() if each.skipped]
    problems = [f"{label(name)}: {problem}" for name, each in skipping for problem in each.problems or ()]
    added, revised = sum([each.added for each in every]), sum([each.revised for each in every])
    unchanged, skipped = sum([each.unchanged for each in every]), sum([each.skipped for _, each in skipping])
    reply = _counts(added, revised, unchanged, skipped, problems[:NAMED_PROBLEMS])
    if late := [each.late for each in every if each.late is not None]:
        reply["late"] = sum(late)
    if batch.ignored:
        reply["ignored"] = list(batch.ignored)
    forecasts, previews = [each.forecast for each in every], [each.preview for each in every]
    reply["forecasts"] = forecast_json.of_streams(compress(receipts, forecasts), filter(None, forecasts))
    if any(previews):
        reply["previews"] = forecast_json.of_streams(compress(receipts, previews), filter(None, previews))
    if plans := [each.plan.model_dump() for each in every if each.plan]:
        reply["dry_run"] = plans
    repeats = Counter(batch.errors.values())
    told = {error: (*errors.problem(error, times).values(),) for error, times in repeats.items()}
    reply["errors"] = [_Refusal(index, *told[batch.errors[index]]) for index in sorted(batch.errors)]
    return forecast_json.encode(reply)


def posted_many_csv(batch: Batch) -> Response:
    if batch.errors:
        error = batch.errors[min(batch.errors)]
        message = f"{len(batch.errors)} of the streams were refused, and the others stored. The first: {error.message}"
        raise BarcastError(error.code, message, error.status)
    return csv_reply(render.named_csv((name, each.forecast) for name, each in _receipts(batch).items()))


def _receipts(batch: Batch, expected: Sequence[Receipt] = ()) -> dict[Name, Receipt]:
    """Of each stream that was stored, followed by those derived from it, whose counts are 0."""
    receipts = {}
    outcomes: Sequence[object] = expected or [post.outcome for post in batch.posts.values()]
    for name, receipt in zip(batch.posts, outcomes, strict=True):
        if isinstance(receipt, Receipt):
            receipts[name] = receipt
            if receipt.derived:
                receipts |= receipt.derived
    return receipts


def _newest(name: Name, receipt: Receipt) -> dict[str, Any]:
    forecast = {"forecast": forecast_json.one(name, receipt.forecast)}
    return forecast | {"preview": forecast_json.one(name, receipt.preview)} if receipt.preview else forecast


def _counts(added: int, revised: int, unchanged: int, skipped: int, problems: list[str] | None) -> dict[str, Any]:
    counts = {"added": added, "revised": revised, "unchanged": unchanged, "skipped": skipped}
    return counts | {"problems": problems} if problems else counts
