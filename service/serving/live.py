"""One batch of live bars: step, commit, reply."""

from collections.abc import Sequence

from barcast.model.errors import BarcastError
from barcast.model.live import planner, stepping
from barcast.model.live.building import NO_TIME
from barcast.model.live.planner import Move
from barcast.service.serving.cache import CachedStream, StreamCache
from barcast.service.serving.posts import Post, Receipt, finish_all
from barcast.service.store.database import Meanwhile
from barcast.service.store.log import NEIGHBOURS, Append, Effect, next_version
from barcast.service.store.streams import Name

FOLD_AFTER = 192  # changes in the log, and up to STAGGER more, since many streams fill up together
STAGGER = 128
WORTH_DRAFTING = 200  # posts, whose replies take longer to write than handing the commit to a thread does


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
            for stream, bars, post in zip(move.streams, move.bars, posts):
                stream.committing = True
                version, issued = stream.version, stream.issued() if move.issues else b""
                becomes, layout = next_version(version, microseconds), stream.forecasters[0].layout
                appends.append(
                    Append(stream.id, version, becomes, stream.name, bars, issued, effect, post.settings, layout)
                )
        return appends

    def drafting(self) -> Meanwhile:
        """For a large batch: work that lets its requests `draft` their replies."""
        if len(self.posts) < WORTH_DRAFTING or not (drafts := [post.draft for post in self.posts if post.draft]):
            return None

        def run() -> None:
            forecasts = {each.name: each.forecasters[0].forecast for move in self._moves for each in move.streams}
            for draft in drafts:
                draft(forecasts)

        return run

    def reply(self, outcomes: Sequence[int | Exception], unfolded: dict[Name, None]) -> list[Post]:
        """Finishes the posts, but for those that another node overtook: they come back, to be planned again."""
        try:
            return self._settle(outcomes, unfolded)
        finally:
            finish_all([post for post in self.posts if post.outcome])

    def _settle(self, outcomes: Sequence[int | Exception], unfolded: dict[Name, None]) -> list[Post]:
        overtaken, results = [], zip(self.posts, self._appends, outcomes)
        for move in self._moves:
            added, revised = move.added, move.revised
            for stream, (post, append, outcome) in zip(move.streams, results):
                changes, stream.committing = append.bars or append.settings, False
                if not isinstance(outcome, int):
                    self.cache.drop(post.name)
                elif changes:
                    stream.id, stream.version, stream.logged = outcome, append.becomes, stream.logged + 1
                    if stream.logged >= FOLD_AFTER and _is_due(stream):
                        stream.logged, unfolded[post.name] = 0, None
                # A stream that was read after the post came had the right answer then, if the post changes nothing.
                if isinstance(outcome, int) or (post.warmings and not changes):
                    served, unchanged = stream.forecasters[0], len(post.closed) - added - revised
                    post.outcome = Receipt(added, revised, unchanged, served.forecast, served.preview, move.issues)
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
