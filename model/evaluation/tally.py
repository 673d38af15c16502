"""Sums over many forecasts, kept by stream and time so that their ratios can be given error bars."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from barcast.model.evaluation.outcomes import Json, Mask, Reals, Times, rows, where
from barcast.model.evaluation.significance import BLOCK_HORIZONS, FEWEST_BLOCKS, enough, margins, ratios, time_blocks
from barcast.model.segments import Indices, Segments

MOST_BLOCKS = 50
PERIOD = 8  # bars summed into one entry of a tally
type Columns = dict[str, NDArray[np.floating] | Mask]
type Sums = dict[str, Reals]
"""Each column, by group of streams and block of time."""


@dataclass(frozen=True)
class Tally:
    """Sums at one horizon, each over a short period of one stream."""

    streams: Indices
    times: Times
    sums: dict[str, NDArray[np.float32]]
    asking: Indices  # the streams with any such forecast, scored or not

    @classmethod
    def of(cls, streams: Indices, periods: Times, columns: Columns) -> Tally:
        """From what each forecast adds to the sums. Of those `asked` for this horizon, the `scored` ones count."""
        asking = np.flatnonzero(np.bincount(streams, columns.pop("asked")))
        starts = np.flatnonzero(np.append(True, (periods[1:] != periods[:-1]) | (streams[1:] != streams[:-1])))
        added = np.array(list(columns.values()), np.float32)
        added[:, np.flatnonzero(columns["scored"] == 0)] = 0
        sums = np.add.reduceat(added, starts, axis=1)
        used = sums[list(columns).index("scored")] > 0
        return cls(streams[starts[used]], periods[starts[used]], dict(zip(columns, sums[:, used], strict=True)), asking)

    @classmethod
    def joined(cls, parts: Sequence[tuple[Tally, int]]) -> Tally:
        """Each part comes with the number that its first stream gets."""
        return cls(
            np.concatenate([part.streams + first for part, first in parts]),
            np.concatenate([part.times for part, _ in parts]),
            {name: np.concatenate([part.sums[name] for part, _ in parts]) for name in parts[0][0].sums},
            np.concatenate([part.asking + first for part, first in parts]),
        )

    def asked(self, groups: Segments) -> Mask:
        return np.bincount(groups.owner[self.asking], minlength=len(groups)) > 0

    def by_block(self, groups: Segments, horizon: int) -> tuple[Indices, Sums]:
        """How many forecasts each group has scored, and its sums, which are 0 where those are too few."""
        scored = np.bincount(self.streams, self.sums["scored"], len(groups.owner)).astype(np.intp)
        longest = groups.reduce(np.maximum, scored)  # overlapping forecasts, and other streams', add little
        counts = np.clip(longest // (BLOCK_HORIZONS * horizon), FEWEST_BLOCKS, MOST_BLOCKS)
        group, most = groups.owner[self.streams], int(counts.max(initial=1))
        cells, kept = most * group + time_blocks(self.times, counts, groups=group), enough(longest // horizon)[:, None]
        return groups.sum(scored), {
            name: kept * np.bincount(cells, values, most * len(groups)).reshape(-1, most).astype(np.float64)
            for name, values in self.sums.items()
        }


def ratio(above: Reals, below: Reals, tries: Reals | None = None) -> list[Json | None]:
    """Each group's `Estimate` of a ratio of two sums. With `tries`, it rests on those few of the forecasts."""
    value, error, blocks = ratios(above, below)
    return _estimates(value, margins(error, blocks), blocks, tries, (-np.inf, np.inf))


def share(hits: Reals, tries: Reals) -> list[Json | None]:
    """A ratio that is never surer than independent tries would make it, even when every block agrees."""
    value, error, blocks = ratios(hits, tries)
    padded = tries.sum(axis=1) + 4
    likely = (hits.sum(axis=1) + 2) / padded
    return _estimates(
        value, margins(np.maximum(error, np.sqrt(likely * (1 - likely) / padded)), blocks), blocks, tries, (0, 1)
    )


def _estimates(
    value: Reals, margin: Reals, blocks: Indices, tries: Reals | None, limits: tuple[float, float]
) -> list[Json | None]:
    low, high = np.clip([value - margin, value + margin], *limits)
    known = (blocks >= FEWEST_BLOCKS) & (tries is None or enough(tries.sum(axis=1)))
    return where(known, rows(value=value, low=low, high=high))
