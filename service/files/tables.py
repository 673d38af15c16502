"""From a grid to each symbol's bars."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from barcast.model.bars import BAR, PRICES
from barcast.model.clock import Zone
from barcast.model.errors import BarcastError
from barcast.service.files import columns, numbers, times
from barcast.service.files.types import (
    MAX_ROWS,
    MAX_SYMBOLS,
    NAMED_PROBLEMS,
    SAMPLE_ROWS,
    Grid,
    ReadOptions,
    Table,
    require_at_most,
)


def tables(grid: Grid, options: ReadOptions, file_name: str) -> Iterator[Table]:
    layout = columns.layout(grid, options.columns)
    require_at_most(MAX_ROWS, grid.rows * len(layout.values), "bars")
    wanted = {layout.time, layout.clock, layout.symbol, layout.closed}
    wanted.update(at for values in layout.values.values() for at in values.values())
    cells = grid.cells.select(
        *(str(at) for at in wanted if at is not None),
        misshapen=pl.lit(False) if grid.misshapen is None else grid.misshapen.fill_null(False),
    ).collect()

    def column(at: int | None) -> pl.Series | None:
        return None if at is None else cells[str(at)]

    written = cells[str(layout.time)]
    rows = times.parse(written, column(layout.clock), options.time_format, file_name).with_columns(
        line=pl.int_range(grid.first_line, grid.first_line + pl.len()),
        written=written,
        misshapen=cells["misshapen"],
        symbol=pl.lit(column(layout.symbol)).cast(pl.String).str.strip_chars(' "').replace("", None).forward_fill(),
        unfinished=pl.lit(column(layout.closed)).cast(pl.String).str.contains(r"(?i)^\s*(false|0)\s*$"),
    )
    if not rows["seconds"].count():
        raise times.unknown(" ".join(grid.sample[0, at] or "" for at in (layout.time, layout.clock) if at is not None))
    zone = Zone.named("UTC" if layout.is_utc else options.timezone)
    for label, values in layout.values.items():
        given = {role: cells[str(at)] for role, at in values.items()}
        read = _with_values(rows, given, grid, options)
        if layout.is_guessed and _is_backwards(read.head(SAMPLE_ROWS)):
            raise columns.unknown("The file has no header, and its first price looks like the close, not the open.")
        if len(layout.values) > 1:  # side by side, a symbol's cells are empty wherever only the others traded
            read = read.filter("priced")
        elif layout.symbol is not None and (symbols := read["symbol"].drop_nulls().n_unique()):
            require_at_most(MAX_SYMBOLS, symbols, "symbols")
            for (symbol,), group in read.partition_by("symbol", as_dict=True).items():
                yield _table(symbol, group, zone)
            continue
        yield _table(label or grid.symbol, read, zone)


def _with_values(rows: pl.DataFrame, given: dict[str, pl.Series], grid: Grid, options: ReadOptions) -> pl.DataFrame:
    """The rows with their prices and volume, less those that have neither a time nor a price: blanks and notes."""
    values = numbers.parse(given, grid, options.decimal)
    garbled = pl.lit(False)
    if "volume" in given and values["volume"].null_count() > given["volume"].null_count():
        garbled = pl.col("volume").is_null() & ~pl.lit(given["volume"]).cast(pl.String).str.contains(numbers.MISSING)
    return (
        rows.with_columns(volume=pl.lit(None, pl.Float64))
        .with_columns(**values)
        .with_columns(garbled=garbled.fill_null(False), priced=pl.any_horizontal(pl.col(PRICES).is_not_null()))
        .filter(pl.col("priced") | pl.col("seconds").is_not_null())
    )


def _is_backwards(rows: pl.DataFrame) -> bool:
    """Whether bars close near the last open, far more than they open near the last close."""
    first, close = pl.col("open"), pl.col("close")
    gaps = rows.sort("seconds").select((first - close.shift()).abs().median(), (close - first.shift()).abs().median())
    forwards, backwards = gaps.fill_null(0).row(0)
    return rows.height >= 20 and bool(forwards > 3 * backwards)


def _table(symbol: str | None, rows: pl.DataFrame, zone: Zone) -> Table:
    rows = rows.with_columns(utc=_in_utc(rows, zone))
    bad = rows["utc"].is_null() | rows["misshapen"] | (rows["garbled"] & rows["priced"])
    problems: tuple[str, ...] = ()
    if unreadable := int(bad.sum()):
        problems = tuple(map(_problem, rows.filter(bad).head(NAMED_PROBLEMS).iter_rows(named=True)))
        rows = rows.filter(~bad)
    bars = np.empty(rows.height, BAR)
    for field in ("time", *PRICES, "volume"):
        bars[field] = rows["utc" if field == "time" else field].to_numpy()
    unfinished = bool(rows["unfinished"].any() and rows["unfinished"][int(bars["time"].argmax())])
    return Table(symbol, bars, rows["line"].to_numpy(), unfinished, unreadable, problems)


def _in_utc(rows: pl.DataFrame, zone: Zone) -> pl.Series:
    """Null for a time that the clock skipped in spring, if it would take the place of a real one."""
    if zone is Zone.named("UTC"):
        return rows["seconds"]
    local = (rows["local"] & rows["seconds"].is_not_null()).arg_true()
    seconds = rows["seconds"].gather(local).to_numpy()
    utc = zone.to_utc(seconds)
    skipped = zone.to_local(utc) != seconds
    if skipped.any():
        skipped[skipped] = np.isin(utc[skipped], utc[~skipped])
    return rows["seconds"].clone().scatter(local, pl.Series(utc).set(pl.Series(skipped), None))


def _problem(row: dict[str, object]) -> str:
    if row["misshapen"]:
        return f"Line {row['line']}: it does not have as many cells as the other rows."
    if row["seconds"] is None:
        return f"Line {row['line']}: {str(row['written'] or '')[:40]!r} is not a time."
    if row["utc"] is None:
        return f"Line {row['line']}: the clocks skipped this time in spring. Check timezone."
    return f"Line {row['line']}: its volume is not a number."


def check(table: Table) -> None:
    """Refuses bars that were most likely read from the wrong columns."""
    bars = table.bars
    steps = np.diff(bars["time"])
    if (steps > 0).all() or (steps < 0).all():
        return
    keys = pl.DataFrame({"time": bars["time"], "open": bars["open"]}).filter(pl.col("open").is_not_nan())
    clashes = keys.n_unique() - keys["time"].n_unique()
    if clashes >= 3 and clashes > len(bars) / 10:
        raise BarcastError(
            "repeated_times",
            f"{clashes:,} rows have another row's time but different prices. The file may hold several symbols, or "
            "keep the time of day in a column that was not recognised. Name that column, as in columns=symbol=Market "
            "or columns=date=Day,time=Hour.",
        )
