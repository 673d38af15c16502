"""What the reader takes, what it gives, what its steps pass between them, and its limits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from barcast.model.bars.series import Bars
from barcast.model.bars.validation import require_input_names
from barcast.model.errors import BarcastError

MAX_UNPACKED = 2**30
MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
MAX_SYMBOLS = 20_000
SAMPLE_ROWS = 300

Values = dict[str, int]  # the column of each price, of the volume, and so on


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that does not speak for itself. docs/files.md describes each option."""

    timezone: str = "UTC"
    time_format: str | None = None
    columns: str | None = None
    decimal: Literal["point", "comma"] | None = None
    adjust: bool = False
    inputs: str | Sequence[str] | None = None
    exact_times: bool = False  # for ticks: also read the fractions of their seconds

    @staticmethod
    def of(options: object, timezone: str) -> ReadOptions:
        """Those of a route's or a command's options that are the reader's."""
        names = (each.name for each in fields(ReadOptions) if each.name not in ("timezone", "exact_times"))
        return ReadOptions(timezone, **{name: getattr(options, name) for name in names})

    @property
    def input_names(self) -> tuple[str, ...]:
        given = self.inputs.split(",") if isinstance(self.inputs, str) else self.inputs or ()
        names = tuple(dict.fromkeys(name.strip() for name in given if name.strip()))
        require_input_names(names)
        return names


@dataclass(frozen=True)
class Table:
    """One symbol's bars, in the file's order and in UTC. A price that could not be read is NaN."""

    symbol: str | None
    bars: Bars
    lines: NDArray[np.int64]
    unfinished: bool = False  # the file marks its newest bar so
    unreadable: int = 0  # rows that are not among the bars
    problems: tuple[str, ...] = ()  # why, for the first few of them
    ignored: tuple[str, ...] = ()  # the headings of the columns that were not read
    columns: tuple[tuple[str, str | None], ...] = ()  # each one's heading, and what it was read as
    needs_zone: bool = False  # its times name no zone, so they were read in that of the options
    lone_prices: bool = False  # each row had one price, which is its open, high, low and close
    microseconds: NDArray[np.int64] | None = None  # past each row's second, with `exact_times`

    @property
    def headings(self) -> tuple[str, ...]:
        return tuple(heading for heading, _ in self.columns)


@dataclass(frozen=True)
class Part:
    """One file of an upload, unpacked."""

    name: str
    data: bytes


@dataclass(frozen=True)
class Grid:
    """A table before its columns have a meaning. The columns of `cells` are named "0", "1" and so on."""

    names: Sequence[str]  # empty without a header
    cells: pl.LazyFrame
    sample: pl.DataFrame  # the first rows, as text
    rows: int
    labels: Sequence[Sequence[str]] = ()  # the header's other rows, which may name each column's symbol
    symbols: pl.Series | None = None  # each row's, where they are given outside the table
    first_line: int = 1
    separator: str = ""
    timezone: str | None = None  # where it is given outside the table
    misshapen: pl.Expr | None = None  # the rows whose cells are not under their headings

    @staticmethod
    def of(names: Sequence[str], frame: pl.DataFrame, symbols: pl.Series | None = None) -> Grid:
        """A grid of typed columns."""
        frame = frame.rename({name: str(index) for index, name in enumerate(frame.columns)})
        return Grid(names, frame.lazy(), frame.head(SAMPLE_ROWS).cast(pl.String), frame.height, symbols=symbols)


@dataclass(frozen=True)
class ColumnRoles:
    time: int
    clock: int | None  # the time of day, where it has a column of its own
    values: dict[str | None, Values]  # by symbol, where symbols stand side by side
    symbol: int | None = None
    series: int | None = None  # what tells apart the instruments of one symbol
    closed: int | None = None
    inputs: Values = field(default_factory=dict)
    is_utc: bool = False  # the time's heading says so
    in_points: bool = False  # the spread is MetaTrader's
    is_guessed: bool = False  # there were no headings to go by

    @property
    def used(self) -> set[int]:
        numbers = (at for columns in (self.inputs, *self.values.values()) for at in columns.values())
        return {at for at in (self.time, self.clock, self.symbol, self.series, self.closed, *numbers) if at is not None}


def is_plain(kind: pl.DataType) -> bool:
    """Whether a column of this type could be part of a bar."""
    return not (kind.is_nested() or kind in (pl.Binary, pl.Duration, pl.Object))


def on_all_cores(column: pl.Series, expression: pl.Expr) -> pl.Series:
    """An expression of `pl.first()` over a column. A series' own methods use one core."""
    return column.to_frame().lazy().select(expression).collect(engine="streaming").to_series()


def unreadable(message: str) -> BarcastError:
    return BarcastError("unreadable_file", message)


def require_at_most(limit: int, found: int, what: str) -> None:
    if found > limit:
        raise BarcastError("file_too_large", f"The file holds more than {limit:,} {what}. Send it in parts.", 413)
