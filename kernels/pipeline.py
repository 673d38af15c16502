"""Taking a long array through a GPU in parts, so that the copies each way overlap the kernels."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyopencl as cl

from barcast.kernels.launch import Buffer, Queue
from barcast.kernels.shape import Floats

DEPTH = 3
"""Parts under way: one being copied in, one being computed and one being copied out."""


class Pipeline:
    """For parts of up to `rows` rows. Each has buffers of its own, since no two queues may use one at a time."""

    def __init__(self, queue: Queue, rows: int, input_size: int, output_size: int) -> None:
        self._commands = queue.commands
        self._uploads, self._downloads = (cl.CommandQueue(queue.device.context, queue.device.target) for _ in range(2))
        self._buffers = [
            (queue.shared((rows, input_size), np.float32), queue.buffer(4 * rows * output_size)) for _ in range(DEPTH)
        ]

    def through(self, inputs: Floats, outputs: Floats, parts: Sequence[slice]) -> Iterator[tuple[Buffer, Buffer]]:
        """Yields the input and output buffers to launch each part's kernels on. `outputs` is whole when it ends."""
        copies: list[tuple[cl.Event, cl.Event]] = []  # kept, since pyopencl waits for a copy when its event is dropped
        for index, part in enumerate(parts):
            given, made = self._buffers[index % DEPTH]
            if index >= DEPTH:
                copies.pop(0)[1].wait()
            staged = given.array[: part.stop - part.start]
            staged[...] = inputs[part]
            sent = cl.enqueue_copy(self._uploads, given.buffer, staged, is_blocking=False)
            self._uploads.flush()
            cl.enqueue_barrier(self._commands, wait_for=[sent])
            yield given.buffer, made
            computed = cl.enqueue_marker(self._commands)
            self._commands.flush()
            fetched = cl.enqueue_copy(self._downloads, outputs[part], made, wait_for=[computed], is_blocking=False)
            self._downloads.flush()
            copies.append((sent, fetched))
        for _, fetched in copies:
            fetched.wait()
