"""A snapshot's container: a safetensors file that carries a format version and a digest of everything in it."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from barcast.model.errors import BarcastError
from barcast.model.snapshots.limits import MAX_SNAPSHOT_BYTES

type Tensors = dict[str, NDArray[Any]]

FORMAT = "barcast"
VERSION = 2  # 1 is read too: it states no inputs or outputs
MAX_HEADER_BYTES = 2**20
_DTYPES = {"F32": "float32", "U8": "uint8"}
_PIECE = 2**21  # elements copied at once: safetensors holds the GIL while it copies


def invalid(why: str) -> BarcastError:
    """The error for an intact file that holds something no snapshot can."""
    return BarcastError("invalid_snapshot", f"This is not a valid snapshot: {why}.")


def check_size(size: int) -> None:
    """Refuses a file of more bytes than a snapshot may have."""
    if size > MAX_SNAPSHOT_BYTES:
        raise BarcastError(
            "snapshot_too_large",
            f"The snapshot is too large: {size:,} bytes, and the limit is {MAX_SNAPSHOT_BYTES:,}. "
            "Capture it without streams.",
            413,
        )


def digest(tensors: Tensors, description: str = "") -> str:
    """SHA-256 of the description and of the tensors in order of name, since safetensors' own bytes vary."""
    total = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        total.update(_tensor_digest(name, tensor.dtype.name, tensor.shape, [tensor]))
    return total.hexdigest()


def write(path: Path, tensors: Tensors, description: str, *, durable: bool = True) -> str:
    """Replaces `path` atomically. Returns the digest."""
    check_size(sum(tensor.nbytes for tensor in tensors.values()) + MAX_HEADER_BYTES)
    sealed = digest(tensors, description)
    metadata = {"format": FORMAT, "format_version": str(VERSION), "digest": sealed, "description": description}
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.touch()
        mode = draft.stat().st_mode
        draft.unlink()  # or ext4, seeing a file replaced, would write the new one out at once
        save_file(tensors, draft, metadata)
        draft.chmod(mode)  # safetensors leaves its files readable by their owner alone
        if durable:
            _sync(draft)
        draft.replace(path)
    except SafetensorError as error:
        raise OSError(f"Could not write {path}: {error}") from error
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
    if durable and os.name == "posix":
        _sync(path.parent)
    return sealed


def read(path: Path, *, leave_out: Iterable[str] = ()) -> tuple[Tensors, str, str]:
    """The tensors, the description and the verified digest, which also covers the tensors that are left out."""
    _check_opening(path)
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata)
            description = metadata.get("description", "")
            tensors, total = {}, hashlib.sha256(description.encode())
            for name in sorted(file.keys()):
                stored = file.get_slice(name)
                shape, dtype = tuple(stored.get_shape()), _DTYPES.get(stored.get_dtype())
                if dtype is None or len(shape) not in (1, 2) or not all(shape):
                    raise _damaged(f"the tensor {name[:60]!r} has a type or a size that snapshots do not use")
                pieces: Iterable[NDArray[Any]] = _pieces(stored, shape)
                if name not in leave_out:
                    tensors[name] = np.empty(shape, dtype)
                    pieces = _copied(pieces, tensors[name])
                total.update(_tensor_digest(name, dtype, shape, pieces))
    except SafetensorError as error:
        raise _damaged(f"it is truncated, or its header is corrupt ({str(error)[:200]})") from error
    for name, tensor in tensors.items():  # before the digest, since it is the more telling cause
        if tensor.dtype.kind == "f" and not np.isfinite([tensor.min(), tensor.max()]).all():
            raise _damaged(f"the tensor {name[:60]!r} holds NaN or infinity")
    if total.hexdigest() != metadata.get("digest"):
        raise _damaged("its contents do not match its digest, so it is corrupt or was edited")
    return tensors, description, total.hexdigest()


def _check_opening(path: Path) -> None:
    with path.open("rb") as file:
        opening = file.read(9)
    header_bytes = int.from_bytes(opening[:8], "little")
    if len(opening) == 9 and 0 < header_bytes <= MAX_HEADER_BYTES and opening.endswith(b"{"):
        return
    if opening.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"(dp0", b"}q\0", b"PK\x03\x04")):
        raise BarcastError(
            "pickled_snapshot",
            "This is a pickle or a zip, as PyTorch saves. Pickles can run code and are never loaded: "
            "use a .safetensors file made by barcast.",
        )
    if len(opening) < 9:
        raise _damaged("it is empty or truncated")
    raise BarcastError(
        "unknown_snapshot_format",
        "This is neither a safetensors snapshot nor an MQL5 .net file, or its header is corrupt or too large.",
    )


def _check_format(metadata: dict[str, str]) -> None:
    version = metadata.get("format_version")
    if metadata.get("format") != FORMAT or version is None:
        raise invalid("it is a safetensors file that barcast did not write, or its header is corrupt")
    if version not in map(str, range(1, VERSION + 1)):
        raise BarcastError(
            "unsupported_snapshot_version",
            f"The snapshot has format version {version[:20]!r}, and this barcast reads up to {VERSION}. "
            "Upgrade barcast.",
        )


def _damaged(why: str) -> BarcastError:
    return BarcastError("damaged_snapshot", f"The snapshot is damaged: {why}. Copy or download it again.")


def _pieces(stored: Any, shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    rows = max(_PIECE // shape[1], 1) if len(shape) == 2 else _PIECE
    for first in range(0, shape[0], rows):
        yield stored[first : min(first + rows, shape[0])]


def _copied(pieces: Iterable[NDArray[Any]], whole: NDArray[Any]) -> Iterator[NDArray[Any]]:
    filled = 0
    for piece in pieces:
        whole[filled : filled + len(piece)] = piece
        filled += len(piece)
        yield piece


def _tensor_digest(name: str, dtype: str, shape: tuple[int, ...], pieces: Iterable[NDArray[Any]]) -> bytes:
    total = hashlib.sha256(f"{name} {dtype} {list(shape)}\n".encode())
    for piece in pieces:
        total.update(np.ascontiguousarray(piece).data)
    return total.digest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
