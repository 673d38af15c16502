"""One batch of live bars: step, commit, reply."""

from collections.abc import Sequence

from barcast.model.errors import BarcastError
from barcast.model.live import stepping
from barcast.model.live.planner import Move
from barcast.service.serving.cache import CachedStream, StreamCache
from barcast.service.serving.posts import Post, Receipt
from barcast.service.store.log import NEIGHBOURS, Append, next_version
from barcast.service.store.streams import Name

FOLD_AFTER = 192  # changes in the log, and up to STAGGER more, since many streams fill up together
STAGGER = 128


class Batch:
    """The streams move before the commit, so if it fails they must all be dropped from the cache."""

    def __init__(self, cache: StreamCache) -> None:
        self.cache = cache
        self.posts: list[Post] = []
        self.streams: list[CachedStream] = []
        self.moves: list[Move] = []
        self._appends: list[Append] = []

    def step(self, now: float) -> list[Append]:
        """Runs the model, and gives what is to be stored."""
        for post, stream in zip(self.posts, self.streams):
            stream.committing = True
            if post.settings:
                stream.change(post.settings)
        issues = stepping.advance(self.streams, self.moves, now)
        for post, stream, move, issuing in zip(self.posts, self.streams, self.moves, issues):
            self._appends.append(
                Append(
                    stream.id,
                    stream.version,
                    stream.name,
                    move.bars,
                    stream.issued() if issuing else b"",
                    move.added,
                    stream.newest if stream.tail else None,
                    stream.unfinished,
                    post.settings,
                    next_version(stream.version, now),
                    stream.layout,
                    stream.forecasters[0].layout,
                )
            )
        return self._appends

    def reply(self, outcomes: Sequence[int | Exception], unfolded: dict[Name, None]) -> list[Post]:
        """Finishes the posts, but for those that another node overtook: they come back, to be planned again."""
        overtaken = []
        for post, stream, move, append, outcome in zip(self.posts, self.streams, self.moves, self._appends, outcomes):
            changes, stream.committing = move.bars or append.settings, False
            if not isinstance(outcome, int):
                self.cache.drop(post.name)
            elif changes:
                stream.id, stream.version, stream.logged = outcome, append.becomes, stream.logged + 1
                if stream.logged >= FOLD_AFTER and stream.logged >= FOLD_AFTER + outcome // NEIGHBOURS * 3 % STAGGER:
                    stream.logged, unfolded[post.name] = 0, None
            # A stream that was read after the post came had the right answer then, if the post changes nothing.
            if isinstance(outcome, int) or (post.warmings and not changes):
                unchanged = len(post.closed) - move.added - move.revised
                post.finish(Receipt.of(stream, move.added, move.revised, unchanged, bool(append.issued)))
            elif isinstance(outcome, BarcastError):
                post.finish(outcome)
            else:
                overtaken.append(post)
        return overtaken

    def fail(self, refusal: BarcastError) -> None:
        for post in self.posts:
            self.cache.drop(post.name)
            if post.outcome is None:
                post.finish(refusal)
