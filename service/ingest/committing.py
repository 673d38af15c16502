"""Writing planned changes, with what they do to derived streams, in one transaction. Everything here blocks."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from barcast.model.bars.settings import Settings
from barcast.model.live import stepping
from barcast.service.ingest import deriving
from barcast.service.ingest.deriving import Change
from barcast.service.ingest.history import History
from barcast.service.serving.cache import Warmed, warm
from barcast.service.serving.lineup import Lineup
from barcast.service.serving.posts import Receipt
from barcast.service.store import assignments
from barcast.service.store.database import Connection
from barcast.service.store.streams import CHUNK, Entry, Name, Stored
from barcast.service.store.writes import Rewrite

type Step = Callable[[Connection], None]


class Committed(NamedTuple):
    after: Stored
    warmed: list[Warmed]  # the stream, and then those that follow it
    derived: dict[Name, Receipt]


class Committer:
    def __init__(self, history: History) -> None:
        self._history = history

    def commit(self, lineup: Lineup, asked: Sequence[Change], also: Sequence[Step] = ()) -> list[Committed]:
        """All or none. The steps in `also` run in the same transaction."""
        followers = [deriving.follow(self._history, change) for change in asked]
        families = [[change, *chain(*own)] for change, own in zip(asked, followers, strict=True)]
        planned = [self._planned(family) for family in families]
        changes, rewrites, afters = zip(*chain(*planned), strict=True) if asked else ((), (), ())
        steps = [*also, *(checked_models(lineup, each.stored.entry, each.settings) for each in changes)]
        warmed = warm(self._history.workers.runner, lineup, afters, time.time())
        every = zip(warmed, changes, rewrites, strict=True)
        written = [(stream, change, rewrite) for (stream, _), change, rewrite in every if rewrite]
        for stream, change, rewrite in written:
            if change.merged.fresh:
                stepping.forecast([stream], time.time(), issues=True)
                rewrite.issued = np.frombuffer(stream.issued(), stream.forecasters[0].layout)

        def run_steps(connection: Connection) -> None:
            for step in filter(None, steps):
                step(connection)

        ids = self._history.writes.rewrite([rewrite for _, _, rewrite in written], run_steps) if written else []
        for (stream, _, _), id in zip(written, ids, strict=True):
            stream.id = id
        committed, left = [], iter(warmed)
        for family, (derived, _) in zip(planned, followers, strict=True):
            own = list(islice(left, len(family)))
            pairs = zip(own[1:], derived, strict=False)
            receipts = {stream.name: Receipt.of(stream, 0, 0, 0, each.merged.fresh) for (stream, _), each in pairs}
            committed.append(Committed(family[0][2], own, receipts))
        return committed

    def _planned(self, family: list[Change]) -> list[tuple[Change, Rewrite | None, Stored]]:
        """For a stream and those that follow it: what is to be written, if anything, and how each will then be."""
        rewrites = [self._rewrite(each) if _changes(each) else None for each in family]
        if any(rewrites):  # the others were planned on this version of their source
            rewrites[0] = rewrites[0] or self._rewrite(family[0])
        return list(zip(family, rewrites, map(_after, family, rewrites, strict=True), strict=True))

    def _rewrite(self, change: Change) -> Rewrite:
        return replace(self._history.rewrite(change.stored, change.merged, change.settings), resets_origin=change.anew)


def _changes(change: Change) -> bool:
    entry = change.stored.entry
    return change.merged.first_change is not None or (change.settings is not entry.settings and entry.id > 0)


def _after(change: Change, rewrite: Rewrite | None) -> Stored:
    stored, entry = change.stored, change.stored.entry
    if not rewrite:
        return stored
    return replace(
        stored,
        entry=entry._replace(version=entry.version + 1, unfinished=change.merged.unfinished, settings=change.settings),
        bars=change.merged.bars,
        checkpoints=(*stored.checkpoints[: (rewrite.earlier - stored.earlier) // CHUNK], *rewrite.checkpoints),
        logged=0,
    )


def checked_models(lineup: Lineup, entry: Entry, settings: Settings) -> Step | None:
    """Refuses new settings that the stream's models cannot serve. Gives what a change of them adds to the commit."""
    old = entry.settings
    if (old.model, old.shadow, old.ranges) != (settings.model, settings.shadow, settings.ranges):
        for id in {settings.model, settings.shadow or settings.model}:
            lineup.snapshot(id).require(settings.outputs)

    def also(connection: Connection) -> None:
        assignments.require_usable(connection, (settings.model, settings.shadow))
        assignments.record(connection, settings.model, {entry.name: old.model})

    return None if (old.model, old.shadow) == (settings.model, settings.shadow) else also
