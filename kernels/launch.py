"""Queues, kernels and buffers: the little of OpenCL that the rest of the project needs.

Nothing here is thread-safe. A queue, and all that it made, belongs to one thread at a time.
"""

import math
import struct
import threading
import weakref
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike, NDArray

from barcast.kernels.device import Device, DeviceError, page_aligned

type Buffer = cl.Buffer
type Argument = Buffer | int | float | None
WORTH_PINNING, MOST_SPARE_PINNED = 1 << 17, 1 << 28  # bytes
POLLS = 100
"""How often a thread asks whether the other cores are done, at 0.2 microseconds a time, before it sleeps."""

# pyopencl generates Python for each new kernel object, not safely in threads, and never frees it. So they are reused.
_unused: dict[tuple[cl.Program, str], list[cl.Kernel]] = defaultdict(list)
_taking_kernel = threading.Lock()


def defines(constants: Mapping[str, object]) -> str:
    """Lines to put before a source, so that its constants are compiled in."""
    return "".join(f"#define {name} {value}\n" for name, value in constants.items())


class Queue:
    """Runs launches and copies in order. A live queue has the lowest latency; any other, the most throughput."""

    def __init__(self, device: Device, *, live: bool = False) -> None:
        self.device = device
        self.all_cores = cl.CommandQueue(device.context, device.target)
        self.commands = (device.inline_queue() if live else None) or self.all_cores
        # Intel's inline queue does each command as it is given, and is slow to say that it has nothing left.
        self._immediate = self.commands is not self.all_cores and device.inline is None
        self._spare_pinned: list[NDArray[np.uint8]] = []
        self.copies: list[cl.Event] = []
        """Those under way. pyopencl waits for a copy when its event is dropped."""

    def finish(self) -> None:
        """Wait for everything launched so far."""
        if not self._immediate:
            self.commands.finish()
        self.copies.clear()  # which waits for them too: Mesa's finish can return early

    def kernel(self, source: str, name: str) -> Kernel:
        """A kernel with its own arguments. Its program is built once for each device and source."""
        return Kernel(self, self.device.program(source, live=self.commands is not self.all_cores), name)

    def buffer(self, size: int) -> Buffer:
        """`size` zeroed bytes on the device. On a CPU, pages take no memory until they are touched."""
        size = self._checked(size)
        if self.device.shares_memory:
            return cl.Buffer(self.device.context, cl.mem_flags.USE_HOST_PTR, hostbuf=page_aligned(size))
        buffer = cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE, size)
        cl.enqueue_fill_buffer(self.commands, buffer, np.zeros(1, np.uint8), 0, size).wait()
        return buffer

    def upload(self, array: NDArray[Any]) -> Buffer:
        """A new buffer that holds a copy of `array`."""
        if self.device.shares_memory:  # the host can fill it, with no wait for the queue
            shared = self.shared(array.shape, array.dtype)
            shared.array[...] = array
            return shared.buffer
        buffer = self.buffer(array.nbytes)
        self.write(buffer, array)
        return buffer

    def lend(self, array: NDArray[Any]) -> Buffer:
        """As `upload`, but a CPU uses the array in place. So kernels must only read it, and the host leave it alone."""
        if not self.device.shares_memory or not array.size:
            return self.upload(array)
        self._checked(array.nbytes)
        flags = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.READ_ONLY
        return cl.Buffer(self.device.context, flags, hostbuf=np.ascontiguousarray(array))

    def write(self, buffer: Buffer, array: NDArray[Any], offset: int = 0) -> None:
        """Copy to the device, `offset` bytes in, after all earlier work. Waits."""
        if array.size:
            cl.enqueue_copy(self.commands, buffer, np.ascontiguousarray(array), dst_offset=offset)

    def read(self, buffer: Buffer, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        """Copy from the device, `offset` bytes in, after all earlier work. Waits."""
        array = self.host_array(shape, dtype)
        if array.size:
            cl.enqueue_copy(self.commands, array, buffer, src_offset=offset)
        return array

    def host_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An empty array for the device to copy into: pinned, where that pays."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        pinned = not self.device.shares_memory and size >= WORTH_PINNING
        return self._pinned(size).view(dtype).reshape(shape) if pinned else np.empty(shape, dtype)

    def shared(self, shape: tuple[int, ...], dtype: DTypeLike) -> Shared:
        """A zeroed array that both the host and kernels use, for traffic that repeats."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = self.buffer(size)
        if self.device.shares_memory:
            memory = np.asarray(buffer.hostbuf)
        else:
            memory = self._pinned(buffer.size)
            memory[:] = 0
        return Shared(self, memory[:size].view(dtype).reshape(shape), buffer)

    def _pinned(self, size: int) -> NDArray[np.uint8]:
        """Host memory that a GPU copies to and from directly. Pinning is slow, so what is no longer used is kept."""
        spare = self._spare_pinned
        while sum(map(len, spare)) > MOST_SPARE_PINNED:
            del spare[0]
        fitting = [index for index, block in enumerate(spare) if size <= len(block) <= 2 * size]
        if fitting:
            block = spare.pop(fitting[-1])
        else:
            buffer = cl.Buffer(self.device.context, cl.mem_flags.ALLOC_HOST_PTR, size)
            access: Any = cl.map_flags.READ | cl.map_flags.WRITE
            mapped: Any = cl.enqueue_map_buffer(self.commands, buffer, access, 0, (size,), np.dtype(np.uint8))
            block = mapped[0]
        memory = np.frombuffer(block.data, np.uint8, size)  # every view of it keeps it alive
        weakref.finalize(memory, spare.append, block)
        return memory

    def _checked(self, size: int) -> int:
        if size > self.device.largest_buffer:
            limit = self.device.largest_buffer >> 20
            raise DeviceError(f"{self.device.name} holds {limit} MiB in one buffer, and this needs {size >> 20} MiB")
        return max(size, 1)


class Kernel:
    """Arguments stay bound between launches."""

    def __init__(self, queue: Queue, program: cl.Program, name: str) -> None:
        with _taking_kernel:
            unused = _unused[program, name]
            self._queue, self._kernel = queue, unused.pop() if unused else cl.Kernel(program, name)
        weakref.finalize(self, unused.append, self._kernel)
        # On a CPU a buffer's memory goes when its last reference does, so none is let go while work may be using it.
        self._buffers: dict[int, Buffer] = {}
        weakref.finalize(self, queue.finish)

    def bind(self, *arguments: Argument, first: int = 0) -> Kernel:
        """Set arguments from index `first` on. An int goes as `int`, a float as `float`, and None as a null buffer."""
        for index, argument in enumerate(arguments, first):
            if isinstance(argument, int | float):
                # The public set_arg finds that it has a number by throwing C++ exceptions, which takes 11 microseconds.
                packed = struct.pack("i" if isinstance(argument, int) else "f", argument)
                self._kernel._set_arg_buf(index, packed)  # type: ignore[attr-defined]
            else:
                self._kernel.set_arg(index, argument)
                if argument is not None:
                    if self._buffers.setdefault(index, argument) is not argument and self._queue.device.shares_memory:
                        self._queue.finish()
                    self._buffers[index] = argument
        return self

    def launch(self, groups: int, group_size: int = 1) -> None:
        """Start `groups` work-groups, and do not wait. Keep `group_size` fixed: PoCL compiles anew for each."""
        cl.enqueue_nd_range_kernel(self._queue.commands, self._kernel, (groups * group_size,), (group_size,))

    def launch_wide(self, groups: int, group_size: int = 1) -> None:
        """As `launch`, for work that is worth waking every core for, even on a live queue.

        The groups may go as two launches, so the kernel must count from its global offset.
        """
        queue = self._queue
        if queue.commands is queue.all_cores:
            self.launch(groups, group_size)
            return
        # Intel's runtime puts a waiting thread to work. PoCL's lets it sleep, and waking it costs 20 microseconds.
        own = max(1, groups // queue.device.target.max_compute_units) if queue.device.inline else 0
        queue.finish()
        if own == groups:
            self.launch(groups, group_size)
            return
        sizes = ((groups - own) * group_size,), (group_size,), (own * group_size,)
        others = cl.enqueue_nd_range_kernel(queue.all_cores, self._kernel, *sizes)
        try:
            if own:
                self.launch(own, group_size)
                queue.finish()
                for _ in range(POLLS):
                    if others.command_execution_status <= cl.command_execution_status.COMPLETE:
                        break
        finally:
            others.wait()


class Shared:
    """`array` on the host and `buffer` on the device: the same memory on a CPU, a pinned copy on a GPU.

    Write the array, `send`, launch, `fetch`, `Queue.finish`, read the array. Leave it alone in between.
    """

    def __init__(self, queue: Queue, array: NDArray[Any], buffer: Buffer) -> None:
        self.array, self.buffer = array, buffer
        self._queue, self._copied = queue, not queue.device.shares_memory

    def send(self, rows: int | None = None) -> None:
        """Start copying the first `rows` (or all) to the device."""
        if self._copied and rows != 0:
            self._start(self.buffer, self.array[:rows])

    def fetch(self, rows: int | None = None) -> None:
        """Start copying the first `rows` (or all) to the host."""
        if self._copied and rows != 0:
            self._start(self.array[:rows], self.buffer)

    def copy(self) -> NDArray[Any]:
        """Waits, and returns what the device holds as an array of the caller's own."""
        if self._copied and self.array.nbytes >= WORTH_PINNING:
            array = self._queue.read(self.buffer, self.array.shape, self.array.dtype)
            self._queue.finish()
            return array
        self.fetch()
        self._queue.finish()
        return self.array.copy()

    def _start(self, to: Any, source: Any) -> None:
        self._queue.copies.append(cl.enqueue_copy(self._queue.commands, to, source, is_blocking=False))
