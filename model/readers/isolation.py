"""Reading in a process of its own, with limits on its memory and time.

A few bytes of Parquet or Feather can ask for any amount of memory, and a native reader that is refused it ends its
whole process. A JSON parser holds the interpreter until it is done. Neither may happen to a server.
"""

import gc
import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, cast

from barcast.model.errors import BarcastError
from barcast.model.readers.formats.unpack import allowance
from barcast.model.readers.types import unreadable

BASE_MEMORY = 2**29
MEMORY_PER_BYTE = 6  # of the unpacked size that is allowed
BASE_SECONDS = 2  # of processor time
BYTES_PER_SECOND = 2**17
WALL_SECONDS = 60  # more, for a busy machine


def call[Result](function: Callable[..., Result], *arguments: Any, size: int) -> Result:
    """`function(*arguments)`, within limits that suit a file of `size` bytes."""
    memory, seconds = BASE_MEMORY + MEMORY_PER_BYTE * allowance(size), BASE_SECONDS + size / BYTES_PER_SECOND
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as reply:
        pickle.dump((function, arguments, memory, seconds), request, pickle.HIGHEST_PROTOCOL)
        request.seek(0)
        try:
            subprocess.run(
                [sys.executable, "-P", "-c", f"import {__name__} as isolation; isolation.answer()"],
                stdin=request,
                stdout=reply,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"},  # each thread takes memory
                timeout=WALL_SECONDS + seconds,
                check=True,
            )
        except subprocess.SubprocessError as error:
            raise unreadable(
                "The file is damaged, or unpacks to far more than its size suggests. Write it again, or send it as CSV."
            ) from error
        reply.seek(0)
        result = pickle.load(reply)
    if isinstance(result, BarcastError):
        raise result
    return cast(Result, result)


def answer() -> None:
    """The child's side of `call`."""
    gc.disable()  # it would walk a million parsed bars again and again
    function, arguments, memory, seconds = pickle.load(sys.stdin.buffer)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(time.process_time() + seconds),) * 2)
    try:
        result = function(*arguments)
    except BarcastError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
