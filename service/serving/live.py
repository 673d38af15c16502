"""One batch of live bars: step, commit, reply."""

from collections.abc import Callable, Sequence
from itertools import chain

from barcast.model.errors import BarcastError
from barcast.model.live import planner, stepping
from barcast.model.live.building import NO_TIME
from barcast.model.live.planner import Move
from barcast.service.serving.cache import CachedStream, StreamCache
from barcast.service.serving.posts import Post, Receipt, finish_all
from barcast.service.store.log import NEIGHBOURS, Append, Effect, next_version
from barcast.service.store.streams import Name

FOLD_AFTER = 192  # changes in the log, and up to STAGGER more, since many streams fill up together
STAGGER = 128


class Batch:
    """The streams move before the commit, so if it fails they must all be dropped from the cache."""

    def __init__(self, cache: StreamCache, posts: list[Post]) -> None:
        self.cache, self.posts = cache, posts
        self._moves: list[Move[CachedStream]] = []
        self._appends: list[Append] = []

    def plan(self, streams: list[CachedStream], now: float) -> list[Post]:
        """Keeps the posts that are live steps, in the order of their moves, and gives the others."""
        posts, live = self.posts, []
        for move in planner.plan(streams, [*map(Post.for_planner, posts, streams)], now):
            if not move.added + move.revised:
                move.keep([streams[at].id and not posts[at].each for at in move.places])
            for at in move.places:
                live.append(post := posts[at])
                if post.settings:
                    streams[at].change(post.settings)
            if move.streams:
                self._moves.append(move)
        self.posts = live
        if len(live) == len(posts):
            return []
        names = {post.name for post in live}
        return [post for post in posts if post.name not in names]

    def step(self, now: float) -> list[Append]:
        """Runs the model, and gives what is to be stored."""
        stepping.advance(self._moves, now)
        posts, appends, microseconds = iter(self.posts), self._appends, int(now * 1e6)
        for move in self._moves:
            newest = None if move.newest == NO_TIME else move.newest
            effect = Effect(move.added, newest, move.unfinished, move.streams[0].layout)
            added, revised, issues = move.added, move.revised, move.issues
            for stream, bars, post in zip(move.streams, move.bars, posts):
                stream.committing, served = True, stream.forecasters[0]
                version, issued = stream.version, stream.issued() if issues else b""
                becomes, layout = next_version(version, microseconds), served.layout
                appends.append(
                    Append(stream.id, version, becomes, stream.name, bars, issued, effect, post.settings, layout)
                )
                unchanged = len(post.closed) - added - revised
                post.expected = Receipt(added, revised, unchanged, served.forecast, served.preview, issues)
        return appends

    def drafts(self) -> list[Callable[[], None]]:
        return [post.write_draft for post in self.posts if post.write_draft]

    def reply(self, outcomes: Sequence[int | Exception], unfolded: dict[Name, None]) -> list[Post]:
        """Finishes the posts, but for those that another node overtook: they come back, to be planned again."""
        try:
            return self._settle(outcomes, unfolded)
        finally:
            finish_all([post for post in self.posts if post.outcome])

    def _settle(self, outcomes: Sequence[int | Exception], unfolded: dict[Name, None]) -> list[Post]:
        overtaken, streams = [], chain.from_iterable(move.streams for move in self._moves)
        for stream, post, append, outcome in zip(streams, self.posts, self._appends, outcomes):
            changes, stream.committing = append.bars or append.settings, False
            if isinstance(outcome, int):
                post.outcome = post.expected
                if changes:
                    stream.id, stream.version, stream.logged = outcome, append.becomes, stream.logged + 1
                    if stream.logged >= FOLD_AFTER and _is_due(stream):
                        stream.logged, unfolded[post.name] = 0, None
                continue
            self.cache.drop(post.name)
            if post.warmings and not changes:  # it was read after the post came, and had the right answer then
                post.outcome = post.expected
            elif isinstance(outcome, BarcastError):
                post.outcome = outcome
            else:
                overtaken.append(post)
        return overtaken

    def fail(self, refusal: BarcastError) -> None:
        for post in self.posts:
            self.cache.drop(post.name)
            if post.outcome is None:
                post.finish(refusal)


def _is_due(stream: CachedStream) -> bool:
    return stream.logged >= FOLD_AFTER + stream.id // NEIGHBOURS * 3 % STAGGER
