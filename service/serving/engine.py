"""The queue of posts. It batches live bars on the event loop, and hands everything slower to threads.

A batch takes whatever is waiting, with no timer.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from barcast.kernels.device import DEVICE_ERRORS
from barcast.model.errors import BarcastError
from barcast.service import metrics
from barcast.service.ingest.history import ATTEMPTS, History, contended
from barcast.service.ingest.ingester import Ingester
from barcast.service.serving.cache import CachedStream, StreamCache, Warmed
from barcast.service.serving.drafts import Drafter
from barcast.service.serving.faults import DEVICE_DOWN, Faults
from barcast.service.serving.hub import Hub
from barcast.service.serving.live import Batch
from barcast.service.serving.loader import WARM_GROUP, Loader
from barcast.service.serving.locks import StreamLocks
from barcast.service.serving.posts import Post, Receipt
from barcast.service.store.log import Append
from barcast.service.store.streams import Name, label

LARGEST_BATCH = 4096
GATHERING_TURNS = 2  # of the event loop: what a request takes from its socket to the queue
AT_ONCE = 15  # posts that run without waiting a turn for others, after one that waited and stayed alone
COMMITS_AT_ONCE = 3  # on a shared database, where one may wait seconds for another node's lock
WAIT_FOR_COMMIT = 0.01  # seconds for which posts gather behind the last commit, since larger batches cost less
log = logging.getLogger(__name__)


class Engine:
    def __init__(self, history: History, loader: Loader, faults: Faults, hub: Hub, unfolded: dict[Name, None]) -> None:
        self._streams, self._writes, self._workers = history.streams, history.writes, history.workers
        self._loader, self._faults, self._hub, self._ingester = loader, faults, hub, Ingester(history)
        self._unfolded = unfolded  # where it notes the streams whose logs are full
        self._waiting: list[Post] = []
        self._locks = StreamLocks(self._requeue)
        self._turns = self._commits = self._at_once = 0
        self._committers, self._drafter = ThreadPoolExecutor(COMMITS_AT_ONCE, "commit"), Drafter()
        self._gathering: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()

    @property
    def queued(self) -> int:
        return len(self._waiting) + sum(map(len, self._locks.waiting.values()))

    async def post(self, posts: Sequence[Post], *, feed_only: bool = False) -> None:
        """Returns once every post has its outcome, and every bar that was taken is on disk."""
        if len(posts) > WARM_GROUP:
            posts = await self._within_limit(posts)
        finished, left, hub = self._loop.create_future(), len(posts), self._hub

        def done(own: Sequence[Post]) -> None:
            nonlocal left
            left -= len(own)
            for post in own if hub.subscribers else ():
                if isinstance(receipt := post.outcome, Receipt):
                    for name, each in ((post.name, receipt), *(receipt.derived or {}).items()):
                        if each.issued:
                            hub.issued(name, each.forecast)
            if not left and not finished.done():
                finished.set_result(None)

        for post in posts:
            post.done, post.feed_only = done, feed_only
        if not posts:
            return
        if self._at_once and not self._waiting:
            self._at_once -= 1
            self._waiting += posts
            self._run_batch()
        else:
            self._schedule()
            self._waiting += posts
        await finished

    async def remove_bars(self, name: Name, start: int, end: int) -> int:
        async with self._locks.holding(name):
            cache = self._loader.cache
            warmed, removed = await self._workers.run_heavy(self._ingester.remove, cache.lineup, name, start, end)
            self._keep(cache, warmed)
        return removed

    async def remove(self, name: Name) -> None:
        async with self._locks.holding(name):
            for deleted in await self._workers.run(self._ingester.delete, name):
                self._loader.cache.drop(deleted)
                log.warning("Deleted the stream %s.", label(deleted))

    async def close(self) -> None:
        """Finishes what was accepted."""
        while self._faults.device_works and (self._tasks or self._waiting):
            await asyncio.gather(asyncio.sleep(0), *self._tasks, return_exceptions=True)
        self._committers.shutdown()
        self._drafter.close()

    async def _within_limit(self, posts: Sequence[Post]) -> Sequence[Post]:
        """Refuses at once the new streams that a full server has no room for."""
        known = self._loader.cache.streams
        if len(unknown := [post for post in posts if post.name not in known]) <= WARM_GROUP:
            return posts
        beyond, refusal = await self._workers.run(self._writes.beyond_limit, [post.name for post in unknown])
        for post in unknown:
            post.outcome = refusal if post.name in beyond else None
        return [post for post in posts if post.outcome is None]

    def _schedule(self) -> None:
        if not self._waiting:
            self._loop.call_soon(self._gather, self._turns)

    def _requeue(self, posts: list[Post]) -> None:
        if posts:
            self._schedule()
            self._waiting[:0] = posts

    def _gather(self, turns: int) -> None:
        """After a batch of several posts, the next lets those on their way join it, and so share its commit."""
        if turns:
            self._loop.call_soon(self._gather, turns - 1)
        else:
            self._at_once = AT_ONCE * (len(self._waiting) == 1)
            self._run_batch()

    def _run_batch(self) -> None:
        if self._gathering or self._commits == COMMITS_AT_ONCE:  # the next to end calls again
            return
        waiting, self._waiting, cache = self._waiting, [], self._loader.cache
        self._turns = GATHERING_TURNS if len(waiting) > 1 else 0
        slow: list[Post] = []
        posts, streams = self._sort(waiting, cache, slow)
        batch, now = Batch(cache, posts), time.time()
        try:
            for post in batch.plan(streams, now):
                self._locks.waiting[post.name] = []
                slow.append(post)
            if batch.posts:
                metrics.BATCH_SIZE.observe(len(batch.posts))
                self._commit(batch, batch.step(now))
        except Exception as error:
            batch.fail(self._faults.explain(error))
        for _, of_request in groupby(slow, attrgetter("done")) if slow else ():
            for group in self._loader.groups(list(of_request)):
                self._spawn(self._ingest(group))

    def _sort(self, waiting: list[Post], cache: StreamCache, slow: list[Post]) -> tuple[list[Post], list[CachedStream]]:
        """Gives the posts that may be live steps, one a stream. The rest wait, are warmed for, or are `slow`."""
        posts, cold, later, locked = [], [], [], self._locks.waiting
        streams: dict[Name, CachedStream] = {}
        for post in waiting:
            name = post.name
            if not self._faults.device_works:
                post.finish(BarcastError(*DEVICE_DOWN))
            elif name in locked:
                locked[name].append(post)
            elif name in streams or len(streams) == LARGEST_BATCH:
                later.append(post)
            elif not post.may_be_live(stream := cache.resident.get(name)):
                locked[name] = []
                slow.append(post)
            elif stream:
                cache.resident.move_to_end(name)
                streams[name] = stream
                posts.append(post)
            elif post.warmings == ATTEMPTS:
                post.finish(contended(name))
            else:
                post.warmings += 1
                locked[name] = [post]
                cold.append(name)
        self._requeue(later)
        for group in self._loader.groups(cold) if cold else ():
            self._spawn(self._warm(group, hurry=len(cold) <= WARM_GROUP))
        return posts, list(streams.values())

    def _commit(self, batch: Batch, appends: list[Append]) -> None:
        if self._streams.database.shared:
            self._commits += 1
            self._gathering = self._loop.call_later(WAIT_FOR_COMMIT, self._stop_gathering)
            self._locks.waiting.update((post.name, []) for post in batch.posts)
            self._spawn(self._commit_shared(batch, appends))
        else:  # a local disk takes less time than handing over would
            stored = self._drafter.during(partial(self._writes.append, appends), batch.drafts())
            self._requeue(batch.reply(stored, self._unfolded))

    async def _commit_shared(self, batch: Batch, appends: list[Append]) -> None:
        try:
            outcomes = await self._writes.append_shared(appends, self._committers)
            for post in batch.reply(outcomes, self._unfolded):
                self._locks.waiting[post.name].insert(0, post)
        except Exception as error:
            batch.fail(self._faults.explain(error))
        self._commits -= 1
        self._locks.release(post.name for post in batch.posts)
        self._stop_gathering()

    def _stop_gathering(self) -> None:
        if self._gathering:
            self._gathering.cancel()
        self._gathering = None
        self._run_batch()

    async def _warm(self, names: list[Name], *, hurry: bool) -> None:
        cache = self._loader.cache
        try:
            for warmed in await self._loader.warm(cache.lineup, names, hurry=hurry):
                cache.put(warmed)
        except Exception as error:
            refusal = self._faults.explain(error)
            for name in names:
                while self._locks.waiting[name]:
                    self._locks.waiting[name].pop().finish(refusal)
        self._locks.release(names)
        self._run_batch()  # at once, before more warming can evict them

    async def _ingest(self, posts: list[Post]) -> None:
        """Posts of one request, whose streams are locked."""
        cache, run = self._loader.cache, self._workers.run_heavy if posts[0].heavy else self._workers.run
        for post in posts:
            if (known := cache.streams.get(post.name)) and not known.id:
                cache.drop(post.name)
        try:
            outcomes = await run(self._ingester.ingest, cache.lineup, posts)
        except Exception as error:
            outcomes = [error] * len(posts)
        try:
            for post, outcome in zip(posts, outcomes, strict=True):
                post.finish(self._faults.explain(outcome) if isinstance(outcome, Exception) else outcome[1])
            for outcome in outcomes:
                if not isinstance(outcome, Exception):
                    self._keep(cache, outcome[0])
        finally:
            self._locks.release(post.name for post in posts)

    def _keep(self, cache: StreamCache, warmed: list[Warmed]) -> None:
        """Caches what is already on disk, so a failure here is no failure of the request."""
        try:
            if warmed and warmed[0][0].id:
                cache.put(warmed[0])
            for derived in warmed[1:]:
                cache.offer(derived, resident=False)
        except DEVICE_ERRORS as error:
            self._faults.explain(error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
