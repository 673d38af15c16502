"""Several streams' values back to back in one array, so that a thousand short streams cost what one long one does."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.intp]
BATCH_BARS = 32_768


class Segments:
    """Where each stream's values lie, given how many each has. A stream may have none."""

    def __init__(self, counts: ArrayLike) -> None:
        self.counts: Indices = np.asarray(counts, np.intp)
        self.ends = np.cumsum(self.counts)
        self.starts = self.ends - self.counts
        self._used = self.counts > 0

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def owner(self) -> Indices:
        """Each value's stream."""
        return self.spread(np.arange(len(self)))

    def of(self, chosen: NDArray[Any]) -> Segments:
        """The segments of some of the values, given as a mask or as rising indices."""
        indices = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Segments(np.diff(np.searchsorted(indices, self.ends), prepend=0))

    def spread(self, each: ArrayLike) -> NDArray[Any]:
        """Each stream's own number, at every one of its values."""
        return np.repeat(each, self.counts)

    def split[T](self, values: list[T]) -> list[list[T]]:
        return [values[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def ranges(self, firsts: ArrayLike = 0) -> Indices:
        """Counts up within each stream, from its own first number."""
        return np.asarray(np.arange(self.counts.sum()) + self.spread(np.subtract(firsts, self.starts)))

    def previous(self, values: NDArray[Any], first: float | None = None) -> NDArray[Any]:
        """The value before each. For a stream's first, that is `first` or else itself."""
        made, starts = np.concatenate([values[:1], values[:-1]]), self.starts[self._used]
        made[starts] = values[starts] if first is None else first
        return made

    def reduce(self, function: np.ufunc, values: NDArray[Any], empty: float = 0) -> NDArray[Any]:
        """One number a stream. Masks are counted."""
        made = np.full(len(self), empty, np.result_type(values, np.intp))
        made[self._used] = function.reduceat(values, self.starts[self._used], dtype=made.dtype)
        return made

    def sum(self, values: NDArray[Any]) -> NDArray[Any]:
        return self.reduce(np.add, values)

    def mean(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(self.sum(values) / np.maximum(self.counts, 1))

    def cumsum(self, values: NDArray[Any]) -> NDArray[Any]:
        """For values of like size: a huge one costs all later streams their precision."""
        sums = np.cumsum(values)
        return sums if len(self) == 1 else sums - self.spread(np.append(0, sums)[self.starts])


def back_to_back(parts: Sequence[NDArray[np.void]]) -> NDArray[np.void]:
    """Records of one layout, joined as bytes, which is far faster than by field. A lone part is not copied."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts]).view(parts[0].dtype)


def batches[T](streams: Iterable[T], bars: Callable[[T], int], kind: Callable[[T], Hashable]) -> Iterator[list[T]]:
    """Neighbours of one kind, with at most `BATCH_BARS` between them. A longer stream goes alone."""
    batch: list[T] = []
    size, last = 0, None
    for stream in streams:
        count, own = bars(stream), kind(stream)
        if batch and (own != last or size + count > BATCH_BARS):
            yield batch
            batch, size = [], 0
        batch.append(stream)
        size, last = size + count, own
    if batch:
        yield batch
