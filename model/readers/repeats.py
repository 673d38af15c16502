"""Rows of one symbol that share a time but not their prices: corrections, ticks, or a sign of something else."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from barcast.model.bars.validation import is_ticks
from barcast.model.errors import BarcastError
from barcast.model.readers.columns import times
from barcast.model.readers.types import ColumnRoles, Grid, Table

EXAMINED = 1000


def refuse_many(table: Table) -> None:
    """Refuses bars that were most likely read from the wrong columns."""
    count = _clashes(table).shape[1]
    if count >= 3 and count > len(table.bars) / 10:
        error = BarcastError(
            "repeated_times",
            f"{count:,} rows have another row's time but different prices. The file may hold several symbols, or "
            "keep the time of day in a column that was not recognised. Name that column, as in columns=symbol=Market "
            "or columns=date=Day,time=Hour.",
        )
        error.headings = table.headings
        raise error


def refuse_mixed(found: list[Table], grid: Grid, layout: ColumnRoles) -> None:
    """Refuses rows that clash where an unread column of words tells them apart, as a share from its warrant."""
    worded = [
        at
        for at in range(len(grid.names))
        if at not in layout.used
        and grid.sample[:, at].str.contains(r"^[\s\"]*\p{L}").any()
        and not times.is_moment(grid.sample[:, at], named=False)
    ]
    if not worded:
        return
    first, second = np.hstack([_clashes(table) for table in found])[:, :EXAMINED] - grid.first_line
    if not len(first):
        return
    cells = grid.cells.select(map(str, worded)).cast(pl.String).collect()
    for at, column in zip(worded, cells, strict=True):
        if (differs := column.gather(first) != column.gather(second)).any():
            one, other = (int(rows[differs.arg_true()[0]]) for rows in (first, second))
            role, heading = "symbol" if layout.symbol is None else "series", grid.names[at][:40] or at + 1
            raise BarcastError(
                "repeated_times",
                f"Lines {one + grid.first_line} and {other + grid.first_line} have one time and different prices, and "
                f"their {heading} is {column[one][:20]!r} and {column[other][:20]!r}. "
                f"To keep each in a stream of its own, give columns={role}={heading}.",
            )


def _clashes(table: Table) -> NDArray[np.int64]:
    """The two lines of each pair of rows with one time and different opens."""
    steps = np.diff(table.bars["time"])
    if (steps > 0).all() or (steps < 0).all() or (table.lone_prices and is_ticks(table.bars["time"])):
        return np.empty((2, 0), np.int64)
    rows = np.flatnonzero(~np.isnan(table.bars["open"]))
    rows = rows[np.lexsort((table.bars["open"][rows], table.bars["time"][rows]))]
    clashes = np.flatnonzero((np.diff(table.bars["time"][rows]) == 0) & (np.diff(table.bars["open"][rows]) != 0))
    return np.asarray(np.sort(table.lines[rows[np.array([clashes, clashes + 1])]], axis=0))
