"""Replies that are written during their commit."""

import asyncio
import gc
import threading
import time
import weakref
from contextlib import closing
from functools import partial

import orjson
import pytest

from barcast.model.bars.simulate import simulate
from barcast.model.errors import BarcastError
from barcast.service import metrics, node
from barcast.service.api.routes import bars
from barcast.service.config import Config
from barcast.service.serving.drafts import Draft, Drafter
from barcast.service.serving.engine import LARGEST_BATCH
from barcast.service.serving.posts import Options, Post, Receipt
from tests.traffic import as_json


def stepped(count):
    receipts = [Receipt(1, 0, 0, b"%d" % number, b"", True) for number in range(count)]
    return [Post(b"", b"", (f"S{at}", 60), Options(), expected=receipt) for at, receipt in enumerate(receipts)]


def joined(*receipts):
    return b",".join(receipt.forecast for receipt in receipts)


@pytest.fixture
def drafter():
    with closing(Drafter()) as running:
        yield running


def commit_until(event):
    return lambda before_commit: before_commit() or event.wait(10)


@pytest.mark.parametrize(
    ("last", "reply"),
    [
        (lambda post: post.expected, b"0,1,2"),
        (lambda _: BarcastError("storage_failed", "The disk is full.", 503), None),
        (lambda _: Receipt(0, 1, 0, b"planned again", b"", True), None),
    ],
)
def test_a_draft_counts_only_if_all_of_it_was_committed(last, reply):
    draft = Draft(posts := stepped(3), joined)
    posts[0].write_draft()
    for post in posts:
        post.outcome = last(post) if post is posts[-1] else post.expected
    assert draft.take() == reply


def test_nothing_is_drafted_while_a_post_is_still_to_be_stepped():
    draft = Draft(posts := stepped(2), lambda *_: pytest.fail("It was written."))
    posts[1].expected = None
    posts[0].write_draft()
    assert draft.take() is None


def test_a_request_is_freed_without_the_collector():
    def render(*_): ...

    gc.disable()
    try:
        alive = weakref.ref(render)
        Draft(stepped(1), render).take()
        del render
        assert alive() is None
    finally:
        gc.enable()


def test_the_end_of_a_commit_waits_for_the_draft_that_is_begun_and_for_no_other(drafter):
    begun, written = threading.Event(), []

    def write():
        begun.set()
        time.sleep(0.1)
        written.append(threading.current_thread())

    assert drafter.during(commit_until(begun), [write] * 100)
    count = len(written)
    time.sleep(0.2)
    assert 0 < count == len(written) < 100 and threading.current_thread() not in written


def test_a_draft_that_fails_does_not_stop_later_ones(drafter):
    def fail():
        failed.set()
        raise MemoryError

    failed, written = threading.Event(), threading.Event()
    assert drafter.during(commit_until(failed), [fail])
    assert drafter.during(commit_until(written), [written.set])


@pytest.mark.parametrize(("refused", "is_drafted"), [(0, True), (1, False), (LARGEST_BATCH, False)])
def test_refusals_are_counted_once_and_keep_no_live_bar_waiting(tmp_path, monkeypatch, refused, is_drafted):
    def written_at_once(self, commit, writers):
        for write in writers * 2:  # as for a post that was overtaken, and planned again
            write()
        return commit(None)

    async def replies():
        async with node.running(Config(data_dir=tmp_path, jobs=False)) as running:
            batch = await bars.take({"type": "http", "state": {"node": running}}, body, bars.BatchOptions())
            return batch.reply, orjson.loads(await bars.reply_to(running, batch))

    (bar,) = as_json(simulate(1, seed=1), symbol="A", timeframe="1h")
    body = orjson.dumps([bar, *(bar | {"symbol": str(number), "time": "never"} for number in range(refused))])
    for lasting in ("sys.setswitchinterval", "gc.freeze"):  # they would outlive the node
        monkeypatch.setattr(lasting, lambda *_: None)
    monkeypatch.setattr(Drafter, "during", written_at_once)
    counted = partial(metrics.REGISTRY.get_sample_value, "barcast_errors_total", {"code": "invalid_bar"})
    before = counted() or 0
    drafted, reply = asyncio.run(replies())
    assert (counted() or 0) - before == refused
    assert (bool(drafted), reply["added"], len(reply["errors"])) == (is_drafted, 1, refused)
