"""Backtests, scorecards, captures and reads, each run where it keeps live bars waiting least."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Concatenate, Literal

import orjson

from barcast.model.bars.settings import Settings
from barcast.model.devices import choose_device
from barcast.model.evaluation.backtest import backtest
from barcast.model.evaluation.results import Comparison
from barcast.model.reports import report
from barcast.model.risk.results import BookRecord
from barcast.model.snapshots.snapshot import Snapshot, load, save
from barcast.service.config import Config
from barcast.service.ingest.history import History
from barcast.service.jobs.analysts import Analysts
from barcast.service.models import evidence, risk
from barcast.service.models.capture import Captures, check_capture_size
from barcast.service.models.library import Library, in_threads
from barcast.service.store.database import open_database
from barcast.service.store.snapshots import Record
from barcast.service.store.streams import BEGINNING, Name, Streams
from barcast.service.store.writes import Writes
from barcast.service.workers import Workers

Format = Literal["json", "html", "both"]
FEW_STREAMS, FEW_ROWS = 16, 10_000  # work within both is over sooner than a process starts, so a thread does it


@dataclass(frozen=True)
class Sources:
    """What the work reads. In a process of its own, the first call of `history` opens the device."""

    streams: Streams
    library: Library
    history: Callable[[], History]


class Analysis:
    def __init__(self, config: Config, history: History, library: Library) -> None:
        self._here, self._workers = Sources(history.streams, library, lambda: history), history.workers
        sources, is_busy = partial(_open_sources, config, library.scratch), library.database.bars_are_flowing
        self._analysts, self._readers = Analysts(sources, is_busy), Analysts(sources, is_busy, processes=1)

    def close(self) -> None:
        self._analysts.close()
        self._readers.close()

    async def read(self, name: Name, limit: int, work: Callable[[Sources], bytes], *, issued: bool) -> bytes:
        """A reply of up to `limit` of a stream's bars, or of its `issued` forecasts. It waits for no long analysis."""
        if limit <= FEW_ROWS or await self._workers.run_read(self._is_small, [name], issued):
            return await self._workers.run_read(work, self._here)
        return await self._readers.run(work)

    async def backtest(
        self, names: Sequence[Name], snapshot: str | None, changes: Mapping[str, Any], **options: Any
    ) -> bytes:
        """Of the named streams or else all, with `changes` to their settings, in the options' `format`.

        With no `snapshot`, each is tested with its own model.
        """
        return await self._run(names, False, _backtest, names, snapshot, changes, **options)

    async def scorecard(self, name: Name | None, start: int, end: int, limit: int) -> bytes:
        """As JSON."""
        return await self._run([name] if name else [], True, _scorecard, name, start, end, limit)

    async def compare_shadow(self, names: Sequence[Name], snapshot: str, limit: int) -> Comparison:
        return Comparison.model_validate_json(await self._run(names, True, _compare_shadow, names, snapshot, limit))

    async def risk_record(self, amounts: Mapping[Name, float], ends: Sequence[int], horizon: int) -> BookRecord:
        """The book replayed up to each stream's end."""
        return BookRecord.model_validate_json(await self._run([*amounts], False, _risk_record, amounts, ends, horizon))

    async def capture(self, *, streams: bool) -> Record:
        """Stores the active model as a new snapshot. The server does the writing, which must not be at low priority."""
        library = self._here.library
        if streams:
            await self._workers.run(check_capture_size, self._here.streams, library)
        async with in_threads(library.scratch_file()) as path:
            await self._run([] if streams else None, False, _capture, path, streams)
            return await self._workers.run_file(lambda: library.add(path, load(path, streams=False), "captured"))

    async def _run[**P](
        self,
        names: Sequence[Name] | None,
        issued: bool,
        work: Callable[Concatenate[Sources, P], bytes],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> bytes:
        """The work reads these streams' bars, or their `issued` forecasts. An empty list is every stream."""
        if names is None or await self._workers.run_read(self._is_small, names, issued):
            return await self._workers.run_read(work, self._here, *args, **kwargs)
        return await self._analysts.run(work, *args, **kwargs)

    def _is_small(self, names: Sequence[Name], issued: bool) -> bool:
        streams = self._here.streams
        if len(names := names or streams.some_names(FEW_STREAMS + 1)) > FEW_STREAMS:
            return False
        return sum(streams.rows(name)[issued] for name in names) <= FEW_ROWS


def _open_sources(config: Config, scratch: Path | None) -> Sources:
    database = open_database(config.location, create=False)
    streams, writes = Streams(database), Writes(database, max_streams=config.max_streams)

    @cache
    def history() -> History:
        device = choose_device(config.device, "history")  # on a CPU, low priority is what lets live bars through
        return History(streams, writes, Workers(device, gentle=not device.is_cpu))

    return Sources(streams, Library(database, scratch), history)


def _backtest(
    sources: Sources,
    /,
    names: Sequence[Name],
    snapshot: str | None,
    changes: Mapping[str, Any],
    format: Format,
    **options: Any,
) -> bytes:
    names, model, history = (
        evidence.chosen(sources.streams, names),
        sources.library.load(snapshot or "active"),
        sources.history(),
    )
    streams = evidence.histories(history, names, BEGINNING if options["start"] is None else options["start"], changes)
    load_own = lru_cache(maxsize=8)(sources.library.load)

    def own_model(settings: Settings) -> Snapshot | None:
        return load_own(settings.model) if settings.model and not snapshot else None

    done = backtest(history.workers.runner, model, streams, own_model=own_model, **options)
    if format == "both":
        return orjson.dumps(done.result.model_dump(mode="json") | {"report": report.page(done, with_plotly=False)})
    return (report.page(done) if format == "html" else done.result.model_dump_json()).encode()


def _scorecard(sources: Sources, name: Name | None, start: int, end: int, limit: int) -> bytes:
    scored = evidence.score(sources.streams, name, sources.library.store.weights_ids(), start, end, limit)
    return scored.model_dump_json().encode()


def _compare_shadow(sources: Sources, names: Sequence[Name], snapshot: str, limit: int) -> bytes:
    return evidence.compare_shadow(sources.streams, names, snapshot, limit).model_dump_json().encode()


def _risk_record(sources: Sources, amounts: Mapping[Name, float], ends: Sequence[int], horizon: int) -> bytes:
    return risk.record(sources.history(), sources.library.load, amounts, ends, horizon).model_dump_json().encode()


def _capture(sources: Sources, path: Path, streams: bool) -> bytes:
    captured = Captures(sources.history(), sources.library).take(sources.library.load("active"), streams=streams)
    save(captured, path, durable=False)
    return b""
