"""Dates in any spelling. Which of day and month comes first is decided by the whole file, or not at all."""

import time

import numpy as np
import polars as pl

from barcast.model.bars import DAY
from barcast.model.errors import BarcastError

ORDERS = {"ymd": "year first", "dmy": "day first", "mdy": "month first"}
# How months begin in English, German, French, Spanish, Portuguese, Italian, Dutch, Polish, Turkish and Russian.
_MONTHS = (
    "jan jän ene gen sty oca янв",
    "feb fév fev lut şub фев",
    "mar mär mrz mrt maa мар",
    "apr avr abr kwi nis апр",
    "may mai mag mei maj мая май",
    "jun juin giu cze haz июн",
    "jul juil lug lip tem июл",
    "aug aoû aou ago sie ağu авг",
    "sep set wrz eyl сен",
    "oct okt out ott paź eki окт",
    "nov lis kas ноя",
    "dec dez déc dic gru ara дек",
)
MONTHS = {name: number for number, names in enumerate(_MONTHS, 1) for name in names.split()}
_NAMED = rf"^(?:.*[^\p{{L}}])?({'|'.join(MONTHS)})"  # the last such word: `mar.` is a Tuesday too
LONGEST = 40
LONGEST_STEP = 35  # days between bars


def seconds(dates: pl.Series, order: str | None) -> pl.Series:
    """The start of each of the distinct `dates`, null where it is not a date."""
    fields = _fields(dates)
    readings = {name: _read(fields, name) for name in ([order] if order else ORDERS)}
    return (readings[order] if order else _choose(dates, readings)).cast(pl.Int64) * DAY


def _fields(dates: pl.Series) -> pl.DataFrame:
    """Each date's runs of digits, and its month if that is a word."""
    text = pl.when(pl.lit(dates).str.len_chars() <= LONGEST).then(pl.lit(dates).str.to_lowercase())
    return pl.select(
        digits=text.str.extract_all("[0-9]+"),
        named=text.str.extract(_NAMED).replace_strict(MONTHS, default=None, return_dtype=pl.Int32),
    )


def _read(fields: pl.DataFrame, order: str) -> pl.Series:
    """Days since 1970, reading in `order` those dates whose own spelling does not fix one."""
    count, named = pl.col("digits").list.len(), pl.col("named")
    first, second, third = (pl.col("digits").list.get(at, null_on_oob=True) for at in range(3))
    year_first = first.str.len_bytes() == 4

    def spelled(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
        short = year.cast(pl.Int32, strict=False)
        century = pl.when(short > time.gmtime().tm_year % 100 + 1).then(1900).otherwise(2000)
        whole = pl.when(year.str.len_bytes() == 2).then(short + century).when(short.is_between(1700, 2200)).then(short)
        return pl.concat_str(whole, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False, cache=False)

    def in_order(parts: list[pl.Expr]) -> pl.Expr:
        return spelled(*(parts[order.index(letter)] for letter in "ymd"))

    def cut(digits: pl.Expr, *widths: int) -> list[pl.Expr]:
        return [digits.str.slice(sum(widths[:at]), width) for at, width in enumerate(widths)]

    length = first.str.len_bytes()
    day = (
        pl.when(named.is_not_null() & (count == 2) & year_first)
        .then(spelled(first, named, second))
        .when(named.is_not_null() & (count == 2))
        .then(spelled(second, named, first))
        .when((count == 3) & year_first)
        .then(spelled(first, second, third))
        .when(count == 3)
        .then(in_order([first, second, third]))
        .when((count == 1) & length.is_in([7, 8]))  # a spreadsheet drops a leading zero
        .then(pl.coalesce(spelled(*cut(first, 4, 2, 2)), in_order(cut(first.str.zfill(8), 2, 2, 4))))
        .when((count == 1) & length.is_in([5, 6]))
        .then(in_order(cut(first.str.zfill(6), 2, 2, 2)))
    )
    return fields.select(day.cast(pl.Int32)).to_series()


def _choose(dates: pl.Series, readings: dict[str, pl.Series]) -> pl.Series:
    """The one reading that makes sense of every date that any does."""
    readable = pl.select(pl.coalesce(*map(pl.lit, readings.values())).is_not_null()).to_series()
    if dates.filter(readable).str.contains(r"^\s*\d\d?\.\s?\d\d?\.").all():
        del readings["mdy"]  # nobody writes the month first with points
        readable = readings["dmy"].is_not_null() | readings["ymd"].is_not_null()
    whole = {order: days for order, days in readings.items() if days.count() == readable.sum()}
    # Read in the wrong place, a two-digit year puts neighbouring bars years apart.
    whole = {order: days for order, days in whole.items() if _step(days) <= LONGEST_STEP} or whole
    first, *others = whole.values() or readings.values()
    doubt = next((first.ne_missing(other) for other in others if not first.equals(other)), None)
    if doubt is None:
        return first
    orders = list(whole or readings)
    problem = "could be" if whole else "and the file's other dates are not all"
    raise BarcastError(
        "ambiguous_date",
        f"The date {dates.filter(doubt)[0].strip()!r} {problem} {' or '.join(ORDERS[order] for order in orders)}. Say "
        f"which with {' or '.join(f'time_format={order}' for order in orders)}, or with a pattern such as %d/%m/%Y.",
    )


def _step(days: pl.Series) -> float:
    steps = np.diff(np.unique(days.drop_nulls().to_numpy()))
    return float(np.median(steps)) if len(steps) else 0.0
