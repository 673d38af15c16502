"""A stream's feature state, and the checkpoints in which it is stored."""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars.series import DAY
from barcast.model.errors import BarcastError

type States = NDArray[np.uint8]

STATE_BYTES = 7728
VERSION = 2  # 1 has the same layout, but has not learned the events of daily bars
_FLOATS = slice(24, -3 * 672)  # after the count, time and close, and before the sessions
_HEADER = struct.Struct("<II")  # the version, and the CRC of the state, which starts with the bar count


class DamagedCheckpoint(BarcastError):
    """A checkpoint that is corrupt, or from a later version. The bars before it can rebuild it."""

    def __init__(self) -> None:
        super().__init__("damaged_checkpoint", "A stream's feature checkpoint is damaged, or from another version.")


def checkpoint_of(state: States) -> bytes:
    """A state, sealed for storing."""
    return _HEADER.pack(VERSION, zlib.crc32(state.data)) + state.tobytes()


def state_of(checkpoint: bytes) -> States:
    """The state in a checkpoint. `b""` is that of a stream with no bars."""
    if not checkpoint:
        return np.zeros(STATE_BYTES, np.uint8)
    state = checkpoint[_HEADER.size :]
    if len(state) != STATE_BYTES:
        raise DamagedCheckpoint
    version, crc = _HEADER.unpack_from(checkpoint)
    # A CRC does not vouch for an uploaded state. The kernel takes no index from it, so finite numbers are enough.
    if not (
        1 <= version <= VERSION and crc == zlib.crc32(state) and np.isfinite(np.frombuffer(state[_FLOATS], "f")).all()
    ):
        raise DamagedCheckpoint
    return np.frombuffer(state, np.uint8)


def checkpoint_count(checkpoint: bytes) -> int:
    """How many bars a checkpoint has taken in."""
    return int(state_of(checkpoint)[:8].view("<i8")[0])


def is_outdated(checkpoint: bytes, timeframe: int) -> bool:
    """Whether the bars before a sound checkpoint would give another state today."""
    return timeframe == DAY and bool(checkpoint) and _HEADER.unpack_from(checkpoint)[0] < VERSION
