"""A layout is the NumPy dtype of a kind of record. It is declared once, and its other forms follow from it here."""

import json
import struct
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Layout = np.dtype[np.void]
type Records = NDArray[np.void]

# Not every device has doubles, so a kernel gets a float64's bits.
_C_TYPES = {"<f4": "float", "<i4": "int", "<i8": "long", "<f8": "ulong"}
STRUCT_CODES = {"<f4": "f", "<i4": "i", "<i8": "q", "<f8": "d", "<u2": "H", "|i1": "b", "|u1": "B", "|S12": "12s"}


@lru_cache(maxsize=1024)
def describe(layout: Layout) -> str:
    """The text that is stored beside records, so that any later release can read them."""
    return json.dumps(layout.descr, separators=(",", ":"))


@lru_cache(maxsize=1024)
def parse(text: str) -> Layout:
    def fields(described: Any) -> Any:
        if isinstance(described, str):
            return described
        return [(name, fields(kind), *map(tuple, shape)) for name, kind, *shape in described]

    layout: Layout = np.dtype(fields(json.loads(text)))
    return layout


def convert(records: Records, layout: Layout, defaults: Mapping[str, Any] | None = None) -> Records:
    """The same records in another layout, field by name. What they lack is its default, or else NaN or 0."""
    if records.dtype == layout:
        return records
    made = np.zeros(len(records), layout)
    for name in layout.names or ():
        field, given = made[name], records[name] if name in (records.dtype.names or ()) else None
        if field.dtype.names:
            field[:] = convert(np.zeros(len(records), []) if given is None else given, field.dtype, defaults)
            continue
        if field.dtype.kind == "f":
            field[:] = np.nan
        if given is None and defaults and name in defaults:
            given = np.broadcast_to(defaults[name], (len(records), *np.shape(defaults[name])))
        if given is not None:
            shared = tuple(map(slice, np.minimum(field.shape, given.shape)))
            field[shared] = given[shared]
    return made


def struct_of(layout: Layout, *names: str, **parts: slice) -> struct.Struct:
    """Packs and unpacks some fields of one record, named in their order. Of `parts`, only a slice of their numbers."""
    found, text, end = dict(_leaves(layout, 0)), "<", 0
    for name, part in (dict.fromkeys(names, slice(None)) | parts).items():
        kind, start = found[name]
        numbers, size = range(kind.itemsize // kind.base.itemsize)[part], kind.base.itemsize
        text += f"{start + numbers.start * size - end}x" + STRUCT_CODES[kind.base.str] * len(numbers)
        end = start + numbers.stop * size
    return struct.Struct(text)


def as_bytes(records: Records) -> Records:
    """A view in which each record is one run of bytes."""
    return records.view(_opaque(records.itemsize))


def packed(records: Records) -> list[bytes]:
    each: list[bytes] = as_bytes(records).tolist()
    return each


@cache
def _opaque(size: int) -> np.dtype[Any]:
    return np.dtype(f"V{size}")


def _leaves(layout: Layout, start: int) -> Iterator[tuple[str, tuple[np.dtype[Any], int]]]:
    for name, (kind, offset, *_) in (layout.fields or {}).items():
        yield from _leaves(kind, start + offset) if kind.names else [(name, (kind, start + offset))]


def c_struct(name: str, layout: Layout) -> str:
    """The layout in OpenCL C. The build fails if the compiler would pad it."""
    members = "".join(
        f"{_C_TYPES[layout[field].base.str]} {field}{''.join(f'[{size}]' for size in layout[field].shape)}; "
        for field in layout.names or ()
    )
    check = f"typedef char {name}_is_packed[sizeof({name}) == {layout.itemsize} ? 1 : -1];"
    return f"typedef struct {{ {members}}} {name};\n{check}\n"
