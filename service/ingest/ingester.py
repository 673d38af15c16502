"""Every change to a stream that is more than a few live steps: files, backfills, replacements and deletions.

Everything here blocks, and its caller holds the stream's lock.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from barcast.model.bars.merge import Merged, merge, without
from barcast.model.bars.series import Bars, iso, timeframe_name
from barcast.model.bars.validation import Screened
from barcast.model.errors import BarcastError
from barcast.model.forecast import signal
from barcast.model.forecast.record import Forecasts, unpack
from barcast.model.snapshots.limits import MAX_REACH
from barcast.model.snapshots.seen import ENOUGH_BARS
from barcast.service.config import MAX_EACH, RECENT_BARS
from barcast.service.ingest import deriving
from barcast.service.ingest.committing import Committed, Committer, checked_models
from barcast.service.ingest.deriving import Change, emptied
from barcast.service.ingest.history import History, from_checkpoint, retry
from barcast.service.ingest.screening import Incoming, IncomingTicks
from barcast.service.serving.cache import CachedStream, Warmed
from barcast.service.serving.lineup import Lineup
from barcast.service.serving.posts import Post, Receipt
from barcast.service.store.database import StoreError
from barcast.service.store.records import NO_FORECASTS
from barcast.service.store.streams import END, Name, Stored, label, not_found
from barcast.service.store.writes import Conflict

BARS_TOGETHER = 32_768
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Planned:
    """A post that was read, screened and merged. `stored` is its stream before any replacement."""

    post: Post
    stored: Stored
    incoming: Incoming
    kept: Screened
    change: Change


type Taken = tuple[list[Warmed], Receipt]
"""A post's stream and then those derived from it, warmed, and its receipt. A dry run warms nothing."""


class Ingester:
    def __init__(self, history: History) -> None:
        self._history, self._workers, self._streams = history, history.workers, history.streams
        self._committer = Committer(history)

    def ingest(self, lineup: Lineup, posts: Sequence[Post]) -> list[Taken | Exception]:
        """Takes any posts, each for a stream of its own. Short streams share their launches and their transaction."""
        done: dict[Name, Taken | Exception] = {}
        together: list[Planned] = []
        shared = {post.name: post for post in posts if len(posts) > 1 and not posts[0].options.dry_run}
        for post in map(shared.__getitem__, self._streams.reading_ahead([*shared])):
            with suppress(Exception):  # it is tried again alone, which tells what went wrong
                together.append(self._plan(post))
            if post is posts[-1] or sum(len(each.change.merged.bars) for each in together) > BARS_TOGETHER:
                names = [each.post.name for each in together]
                try:
                    done.update(zip(names, self._take(lineup, together), strict=True))
                except Exception as error:
                    if not isinstance(error, Conflict | BarcastError) or isinstance(error, StoreError):
                        done |= dict.fromkeys(names, error)  # no fault of any one of them
                together = []
        for post in posts:
            if post.name not in done:
                try:
                    done[post.name] = retry(post.name, partial(self._alone, lineup, post))
                except Exception as error:
                    done[post.name] = error
        return [done[post.name] for post in posts]

    def _alone(self, lineup: Lineup, post: Post) -> Taken:
        planned = self._plan(post)
        return self._dry_run(lineup, planned) if post.options.dry_run else self._take(lineup, [planned])[0]

    def _plan(self, post: Post) -> Planned:
        name, options = post.name, post.options
        stored = self._streams.read(name, since=END)
        if post.bars or post.file or options.replace or options.changes.get("derive"):
            deriving.refuse_if_derived(self._streams, stored.entry)
        reading = options.for_reading(stored.entry.settings)
        incoming = (
            IncomingTicks(post, reading, self._streams) if post.ticks else Incoming(post, reading, stored.bars[-1:])
        )
        if post.each and len(incoming.bars) > MAX_EACH:
            message = f"each=true gives at most {MAX_EACH:,} forecasts: post in parts, or use `barcast forecast`."
            raise BarcastError("too_many_bars", message, 413)
        if stored.entry.id and not options.replace:
            stored = self._history.read(name, int(incoming.bars["time"].min(initial=END)), MAX_REACH + 1)
        replaces = options.replace or (not post.feed_only and incoming.covers_origin(stored))
        base = emptied(stored) if replaces else stored
        kept, running = incoming.screen(base, replaces=replaces)
        unfinished, earlier = base.entry.unfinished and not replaces, base.earlier - base.entry.origin_bars
        merged = merge(base.bars, unfinished, kept.bars, running, earlier=max(earlier, 0))
        if replaces and merged.fresh and stored.entry.id:  # a bar is not new just for being resent
            newest = int(merged.bars["time"][-1 - merged.unfinished])
            merged = replace(merged, fresh=not len(self._streams.forecasts(name, newest, newest)))
        if post.feed_only and (rewritten := _rewritten(base, merged)):
            message = (
                f"The feed key may correct only a stream's newest {RECENT_BARS} bars, and this changes {rewritten}"
            )
            raise BarcastError("forbidden", f"{message}: leave those out, or use BARCAST_API_KEY.", 403)
        change = Change(base, merged, options.apply(stored.entry.settings), replaces)
        return Planned(post, stored, incoming, kept, change)

    def _dry_run(self, lineup: Lineup, planned: Planned) -> Taken:
        entry, change, kept = planned.stored.entry, planned.change, planned.kept
        deriving.follow(self._history, change)
        checked_models(lineup, entry, change.settings)
        beyond, refusal = self._history.writes.beyond_limit([] if entry.id else [entry.name])
        if beyond:
            raise refusal
        plan = planned.incoming.plan(entry, kept, change.merged, replaces=change.anew)
        counts = change.merged.added, change.merged.revised, change.merged.unchanged
        return [], Receipt(*counts, b"", b"", False, kept.skipped, kept.problems, plan=plan)

    def _take(self, lineup: Lineup, plans: Sequence[Planned]) -> list[Taken]:
        changes, records = [each.change for each in plans], [each.incoming.record for each in plans]
        return list(map(self._taken, plans, self._committer.commit(lineup, changes, records), strict=True))

    def _taken(self, planned: Planned, committed: Committed) -> Taken:
        post, entry, merged, kept = planned.post, planned.stored.entry, planned.change.merged, planned.kept
        if planned.change.anew and entry.id:
            log.warning("Replaced the %d bars of %s with %d.", entry.bars, label(post.name), len(merged.bars))
        elif rewritten := _rewritten(planned.change.stored, merged):
            log.warning("Rewrote the history of %s: %s.", label(post.name), rewritten)
        stream = committed.warmed[0][0]
        if not post.file:
            stream.remember(merged.unchanged, committed.after.bars)
        receipt = Receipt.of(stream, merged.added, merged.revised, merged.unchanged, merged.fresh)
        receipt.skipped, receipt.problems = kept.skipped, kept.problems
        receipt.late, receipt.derived = planned.incoming.late, committed.derived
        if post.each:
            receipt.each = self._each(committed.after, stream, kept.bars)
        return committed.warmed, receipt

    def remove(self, lineup: Lineup, name: Name, start: int, end: int) -> tuple[list[Warmed], int]:
        """Deletes the bars from `start` to `end`. Also gives how many went."""

        def attempt() -> tuple[list[Warmed], int]:
            stored = self._history.read(name, start, MAX_REACH + 1)
            if not stored.entry.id:
                raise not_found(name)
            deriving.refuse_if_derived(self._streams, stored.entry)
            left = without(stored.bars, stored.entry.unfinished, start, end)
            empty, removed = not len(left.bars), len(stored.bars) - len(left.bars)
            change = Change(emptied(stored) if empty else stored, left, stored.entry.settings, empty)
            (committed,) = self._committer.commit(lineup, [change])
            if left.first_change is not None:
                first = iso(stored.bars["time"][left.first_change])
                log.warning("Deleted %d bars of %s, from %s.", removed, label(name), first)
            return committed.warmed, removed

        return retry(name, attempt)

    def delete(self, name: Name) -> list[Name]:
        """Deletes a stream, and those derived from it. Gives their names."""
        entry = self._streams.entry(name)
        deriving.refuse_if_derived(self._streams, entry)
        derived = [self._streams.read(each, since=END).entry for each in deriving.derived_names(entry, entry.settings)]
        entries = [entry, *(each for each in derived if each.settings.derived_from == timeframe_name(name[1]))]
        self._history.writes.delete(*entries)
        return [each.name for each in entries]

    def _each(self, stored: Stored, stream: CachedStream, bars: Bars) -> Forecasts:
        """The forecasts after these stored bars. Those that lie far apart are reached from their own checkpoints."""
        if not len(bars):
            return NO_FORECASTS
        served, at = stream.forecasters[0], np.searchsorted(stored.bars["time"], bars["time"])
        reach, parts = served.snapshot.reach, []
        for first, end in pairwise([0, *(np.flatnonzero(np.diff(at) > reach) + 1).tolist(), len(at)]):
            series = from_checkpoint(
                replace(stored, bars=stored.bars[: at[end - 1] + 1]), at[first] - max(reach, ENOUGH_BARS)
            )
            skip = len(series.bars) - 1 - int(at[end - 1] - at[first])
            made = self._workers.runner.forecasts(served.snapshot, series, stream.settings, skip)
            parts.append(made[at[first:end] - at[first]])
        each = np.concatenate(parts)
        signal.flag_overdue(each, time.time())
        for record in map(unpack, filter(None, (served.forecast, served.preview))):
            each[bars["time"] == record["time"]] = record
        return each


def _rewritten(stored: Stored, merged: Merged) -> str:
    """Says which bars were revised, if any is older than a feed would correct."""
    if not merged.overwritten or merged.overwritten[0] >= len(stored.bars) - RECENT_BARS:
        return ""
    return f"{len(merged.overwritten):,} bars from {iso(stored.bars['time'][merged.overwritten[0]])}"
