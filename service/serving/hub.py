"""Subscriptions: who hears of each issued forecast."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Collection

from barcast.model.bars.validation import CLOCK_GRACE
from barcast.model.errors import BarcastError
from barcast.model.forecast.record import FORECAST, runs
from barcast.model.layouts import convert, packed, struct_of
from barcast.service.store.streams import BEGINNING, END, Entry, Name, Streams

MOST_BEHIND = (
    16_384  # forecasts that a subscriber may leave unread, beyond the one for each stream that a post can issue
)
LOOK_BACK = 60  # seconds: more than a transaction lasts, or nodes' clocks differ
_time_and_issue = struct_of(FORECAST, "time", "issued_at").unpack_from
log = logging.getLogger(__name__)


class Subscriber:
    def __init__(self) -> None:
        self.names: set[Name | None] = set()  # None stands for every stream
        self.unread: deque[tuple[Name, bytes]] = deque()
        self.news, self.dropped = asyncio.Event(), asyncio.Event()


class Hub:
    """On one machine the engine tells it of each forecast. In a cluster it reads them from the store, in order."""

    def __init__(self, streams: Streams, max_streams: int) -> None:
        self._streams, self._most_unread = streams, MOST_BEHIND + max_streams
        self.subscribers: defaultdict[Name | None, set[Subscriber]] = defaultdict(set)
        self._heard: dict[Name, tuple[Entry, bytes]] = {}  # each followed stream, and its last forecast
        self.has_subscribers = asyncio.Event()
        self._polled = 0.0
        self._following = asyncio.Lock()

    async def subscribe(self, subscriber: Subscriber, names: Collection[Name | None]) -> None:
        async with self._following:
            if self._streams.database.shared and None not in self.subscribers:
                new = {name for name in names if name not in self.subscribers}
                self._polled = self._polled if self.subscribers else time.time()
                await asyncio.to_thread(self._mark, new)
            for name in names:
                subscriber.names.add(name)
                self.subscribers[name].add(subscriber)
                self.has_subscribers.set()

    def unsubscribe(self, subscriber: Subscriber, names: Collection[Name | None]) -> None:
        for name in subscriber.names.intersection(names):
            subscriber.names.remove(name)
            self.subscribers[name].remove(subscriber)
            if not self.subscribers[name]:
                del self.subscribers[name]
        if not self.subscribers:
            self.has_subscribers.clear()

    def issued(self, name: Name, record: bytes) -> None:
        if self.subscribers and not self._streams.database.shared:
            self._deliver(name, record)

    async def follow(self) -> None:
        """Delivers what any node has issued since the last call."""
        async with self._following:
            if self.subscribers:
                for name, record in await asyncio.to_thread(self._news, set(self.subscribers)):
                    self._deliver(name, record)

    def _deliver(self, name: Name, record: bytes) -> None:
        for subscriber in {*self.subscribers.get(name, ()), *self.subscribers.get(None, ())}:
            subscriber.unread.append((name, record))
            subscriber.news.set()
            if len(subscriber.unread) > self._most_unread:
                self.unsubscribe(subscriber, subscriber.names)
                subscriber.unread.clear()
                subscriber.dropped.set()

    def _mark(self, names: set[Name | None]) -> None:
        """Notes where these streams stand, so that only what comes later is news."""
        for entry in self._streams.entries() if names else ():
            if entry.name in names or (None in names and entry.name not in self.subscribers):
                self._heard[entry.name] = entry, b"".join(self._issued(entry, BEGINNING, 1))

    def _news(self, names: set[Name | None]) -> list[tuple[Name, bytes]]:
        news, began = [], time.time()
        try:
            for entry in self._streams.entries(touched_after=self._polled - LOOK_BACK):
                heard, last = self._heard.get(entry.name, (None, b""))
                if entry != heard and (entry.name in names or None in names):
                    last = last if heard and heard.id == entry.id else b""
                    records = self._issued_since(entry, last)
                    news += [(entry.name, record) for record in records]
                    self._heard[entry.name] = entry, records[-1] if records else last
            self._polled = began
        except BarcastError as error:  # the store is down, or a stream has just gone: the next call takes up from here
            log.warning("Subscribers are behind: %s", error)
        return news

    def _issued_since(self, entry: Entry, last: bytes) -> list[bytes]:
        if not last:
            return self._issued(entry, BEGINNING, END)
        opened, issued_at = _time_and_issue(last)
        if entry.newest is not None and opened > entry.newest:  # its bar was deleted, so earlier times may be news
            return [each for each in self._issued(entry, BEGINNING, LOOK_BACK) if _time_and_issue(each)[1] > issued_at]
        later = self._issued(entry, opened, END)
        return [each for each in later if each != last and _time_and_issue(each)[1] > issued_at - CLOCK_GRACE]

    def _issued(self, entry: Entry, start: int, limit: int) -> list[bytes]:
        found = self._streams.forecasts(entry.name, start, END if entry.newest is None else entry.newest, limit)
        return [each for outputs, run in runs(found) for each in packed(convert(run, outputs.forecast))]
