"""A rule is written once, as arithmetic that takes one stream's plain numbers or arrays of many streams' alike.

NumPy takes as long for one call as Python does for twenty numbers, so neither suits both a lone bar and a thousand.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from operator import getitem, methodcaller
from struct import Struct, calcsize
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barcast.model.layouts import STRUCT_CODES, Layout, packed

type Packed = Sequence[bytes]
"""A record for each stream, all of one size."""
WORTH_ARRAYS = 24  # records
_WIDE = {"f": np.float64, "i": np.int64, "u": np.int64}


class Operations(NamedTuple):
    """The few that numbers and arrays spell differently."""

    larger: Callable[[Any, Any], Any]  # it passes over a second number that is NaN
    smaller: Callable[[Any, Any], Any]
    log: Callable[[Any], Any]
    whole: Callable[[Any], Any]
    take: Callable[[Any, Any], Any]  # a table's entry at an index
    any: Callable[[Any], Any]


NUMBERS = Operations(max, min, math.log, int, getitem, bool)
ARRAYS = Operations(np.fmax, np.minimum, np.log, methodcaller("astype", np.int64), np.take, np.any)


def apply(
    rule: Callable[..., Sequence[Any]], given: Any, made: Struct, forms: Sequence[Struct], parts: Sequence[Packed]
) -> list[bytes]:
    """Packs what `rule` gives for each stream. It takes what is `given`, the `Operations`, and each record's values.

    Each of the `parts` is read by its own of the `forms`, which is a `struct_of` some fields.
    """
    if len(parts[0]) < WORTH_ARRAYS:
        return [made.pack(*rule(given, NUMBERS, *map(Struct.unpack_from, forms, own))) for own in zip(*parts)]
    table = np.zeros(len(parts[0]), _flat(made.format, made.size))
    with np.errstate(over="ignore"):  # as with plain numbers
        columns = rule(given, ARRAYS, *map(_columns, forms, parts, strict=True))
        for name, column in zip(table.dtype.names or (), columns, strict=True):
            table[name] = column
    return packed(table)


def holds(rule: Callable[[Sequence[Any]], Any], form: Struct, records: bytes) -> bool:
    """Whether `rule` is true of the values of every record. They lie back to back, and `form` spans a whole one."""
    if len(records) < WORTH_ARRAYS * form.size:
        return all(map(rule, form.iter_unpack(records)))
    table = np.frombuffer(records, _flat(form.format, form.size))
    return bool(rule([table[name] for name in table.dtype.names or ()]).all())


def _columns(form: Struct, records: Packed) -> list[NDArray[Any]]:
    table = np.frombuffer(b"".join(records), _flat(form.format, len(records[0])))
    columns = (table[name] for name in table.dtype.names or ())
    return [column.astype(_WIDE.get(column.dtype.kind, column.dtype)) for column in columns]


@cache
def _flat(form: str, size: int) -> Layout:
    kinds = {code: kind for kind, code in STRUCT_CODES.items()}
    codes = list(re.finditer("|".join(kinds), form))
    offsets, formats = [calcsize(form[: code.start()]) for code in codes], [kinds[code[0]] for code in codes]
    return np.dtype({"names": [*map(str, offsets)], "formats": formats, "offsets": offsets, "itemsize": size})
