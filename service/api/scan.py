"""Filtering, sorting and counting streams by their newest forecasts, as arrays."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from barcast.model.forecast import signal
from barcast.model.forecast.record import FLAGS, unpack

Sort = Literal["name", "edge", "volatility"]
LEAST_COST_BPS = 0.01  # stands in for a cost of 0, so that the edge over it is a number


@dataclass(frozen=True)
class Scan:
    """One entry a stream, as its forecast reads now. A stream that has none is a hold that is not ready."""

    sides: NDArray[np.int8]
    flags: NDArray[np.uint16]
    ready: NDArray[np.bool_]
    edge_over_cost: signal.Reals  # NaN until it is ready
    relative_volatility: signal.Reals

    @staticmethod
    def of(records: Sequence[bytes], now: float) -> Scan:
        """From packed forecasts of any layouts."""
        alike = defaultdict(list)
        for index, record in enumerate(records):
            alike[len(record)].append(index)
        alike.pop(0, None)
        count = len(records)
        sides, flags, ready = np.zeros(count, np.int8), np.zeros(count, np.uint16), np.zeros(count, np.bool_)
        edge, volatility = np.empty((2, count))
        for indices in alike.values():
            read, at = signal.as_read_later(unpack(*[records[index] for index in indices]), now), np.array(indices)
            sides[at], flags[at], ready[at] = read["side"], read["flags"], read["warmup_left"] == 0
            edge[at] = abs(signal.traded(read, "edge_bps")) / np.maximum(read["cost_bps"], LEAST_COST_BPS)
            volatility[at] = read["row"]["relative_volatility"]
        edge[~ready] = volatility[~ready] = np.nan
        return Scan(sides, flags, ready, edge, volatility)

    def select(self, actions: Sequence[str], flags: Sequence[str], sort: Sort, descending: bool) -> NDArray[np.intp]:
        """The streams with any of these actions and any of these flags, in order. Ties keep the order of names."""
        kept = np.ones(len(self.sides), bool)
        if actions:
            kept &= np.isin(self.sides % 3, [signal.ACTIONS.index(action) for action in actions])
        if flags:
            kept &= self.flags & sum({FLAGS[flag] for flag in flags}) > 0
        found = np.flatnonzero(kept)
        keys = found if sort == "name" else (self.edge_over_cost if sort == "edge" else self.relative_volatility)[found]
        return np.asarray(found[np.argsort(-keys if descending else keys, kind="stable")])

    def figures(self, page: NDArray[np.intp]) -> dict[str, signal.Reals]:
        return {name: getattr(self, name)[page].round(4) for name in ("edge_over_cost", "relative_volatility")}

    def totals(self) -> dict[str, Any]:
        actions = np.bincount(self.sides % 3, minlength=len(signal.ACTIONS)).tolist()
        return {
            "streams": len(self.sides),
            "ready": int(self.ready.sum()),
            "actions": dict(zip(signal.ACTIONS, actions, strict=True)),
            "flags": {name: int(np.count_nonzero(self.flags & bit)) for name, bit in FLAGS.items()},
        }
