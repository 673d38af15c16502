"""What becomes of a job's candidate: it is always kept, and may be promoted or put on trial as a shadow."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from barcast.model.errors import BarcastError
from barcast.model.snapshots.snapshot import Snapshot
from barcast.service.jobs import trials
from barcast.service.jobs.orders import Order, Result, ShadowStatus
from barcast.service.store import assignments
from barcast.service.store.database import Connection, StoreError
from barcast.service.store.jobs import JobQueue, Row
from barcast.service.store.snapshots import Record, Superseded, activate, publish
from barcast.service.store.streams import Name, label

type Promote = Callable[[Snapshot, Callable[[], None], bool], Awaitable[None]]
"""Readies a candidate, and runs the commit that puts it to use: as the active model if told so, or else for streams."""
log = logging.getLogger(__name__)


@dataclass
class Promotion:
    """`incumbents` has the model that served each of the job's streams when it started."""

    queue: JobQueue
    job: Row
    order: Order
    record: Record
    result: Result
    incumbents: dict[Name, str]

    async def settle(self, candidate: Snapshot, promote: Promote) -> None:
        order, result = self.order, self.result
        unsuited = {each.stream for each in result.streams if each.unsuited}
        self.incumbents = {name: model for name, model in self.incumbents.items() if label(name) not in unsuited}
        on_trial = order.promote == "after_shadow"
        # Live bars judge a shadow, so the gate need only have found no harm and no input that knows the future.
        safe = not any(each.looks_ahead for each in result.inputs) and not (unsuited and order.activates)
        remark = "It was not promoted, as the job asked." if result.passed else ""
        if (on_trial and safe and self.incumbents) or (result.passed and order.promote == "if_better"):
            try:
                commit = partial(self._commit, self._begin_trial if on_trial else self._promote)
                return await promote(candidate, commit, order.activates and not on_trial)
            except Superseded:
                remark = "It was not promoted, because the model that it was judged against changed while it trained."
            except StoreError:
                raise
            except BarcastError as error:
                remark = f"It was not promoted. {error}"
        elif on_trial:
            remark = "So it does not run as a shadow."
        return await asyncio.to_thread(self._commit, lambda _: {"reason": f"{result.reason} {remark}".strip()})

    def _commit(self, put_to_use: Callable[[Connection], dict[str, object]]) -> None:
        def conclude(connection: Connection) -> str:
            publish(connection, self.record)
            return self.result.model_copy(update=put_to_use(connection)).model_dump_json()

        self.queue.finish(self.job, "succeeded", conclude)
        log.info("Job %s gave snapshot %s. %s", self.job.id, self.record.id, self.result.reason)

    def _promote(self, connection: Connection) -> dict[str, object]:
        if self.order.activates:
            activate(connection, self.record.id, incumbent=self.result.incumbent)
            return {"promoted": True}
        promoted = assignments.assign(connection, self.record.id, self.incumbents)
        return {"promoted": True, "promoted_streams": [*map(label, promoted)]}

    def _begin_trial(self, connection: Connection) -> dict[str, object]:
        trials.begin(connection, self.job.id, self.order, self.record.id, self.incumbents)
        return {"shadow": ShadowStatus(status="running", reason="It has had no live bars yet.")}
