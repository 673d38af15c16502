"""Replies that a second thread writes while the event loop waits for the disk to take their commit."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import is_
from queue import SimpleQueue

from barcast.service.serving.posts import Post, Receipt

type Writer = Callable[[], None]


class Draft[Reply]:
    """Make it before one request's posts are queued, and `take` it once they have their outcomes."""

    __slots__ = ("_posts", "_render", "_written")

    def __init__(self, posts: Sequence[Post], render: Callable[..., Reply]) -> None:
        """`render` takes a receipt for each post."""
        self._posts, self._render = posts, render
        self._written: tuple[list[Receipt | None], Reply] | None = None
        posts[0].write_draft = self._write

    def _write(self) -> None:
        if all(receipts := [post.expected for post in self._posts]):
            self._written = receipts, self._render(*receipts)

    def take(self) -> Reply | None:
        """The reply, if one was written, and from the very receipts that were committed."""
        self._posts[0].write_draft = None  # or the request would stay in memory, in a reference cycle
        if self._written and all(map(is_, self._written[0], [post.outcome for post in self._posts], strict=True)):
            return self._written[1]
        return None


class Drafter:
    """The second thread. An executor's futures would cost a lone bar much of what it saves."""

    def __init__(self) -> None:
        self._queue, self._writing = SimpleQueue[list[Writer] | None](), threading.Lock()
        threading.Thread(target=self._run, name="drafter", daemon=True).start()

    def during[T](self, commit: Callable[[Callable[[], None] | None], T], writers: list[Writer]) -> T:
        """`commit` calls its argument just before it waits. Drafts not begun by its end are left to their requests."""
        try:
            return commit(partial(self._queue.put, writers) if writers else None)
        finally:
            writers.clear()
            with self._writing:  # to go on beside the last draft would take longer, in turns at the GIL
                pass

    def close(self) -> None:
        self._queue.put(None)

    def _run(self) -> None:
        for writers in iter(self._queue.get, None):
            with self._writing, suppress(Exception):  # the request then writes its own reply, and reports the failure
                while writers:
                    writers.pop()()
