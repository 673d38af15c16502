"""One bar for any number of streams, in one launch."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.launch import Buffer, Queue, Shared
from barcast.kernels.layout import LINE, Layout, Tuning, padded_key, round_up
from barcast.kernels.shape import Floats, Shape, Weights
from barcast.kernels.weights import LARGEST_HALF, fit_in_halves

CPU_TILE, LARGE_CPU_TILE, GPU_TILE = 6, 36, 8
"""Streams that share one pass over the weights: more for a model of over LARGE floats, which no core's cache holds."""
LARGE = 1_000_000
WORTH_A_CORE = 3_000_000
"""Bytes of weights and rings that a CPU reads in about the time that waking another core takes."""


@dataclass(frozen=True, slots=True)
class _Staged:
    places: Shared
    inputs: Shared
    outputs: Shared
    slots: memoryview
    """Unsigned, so that a negative slot is too large."""


class Stepper:
    """Holds `capacity` streams' rings, addressed by slot. A stream's place is its slot and its bar count.

    The count includes the new bar, whose ring position is count % units. So the same place again revises that bar,
    and a count of 1 empties the slot first. One launch may name a slot only once.
    """

    def __init__(self, queue: Queue, shape: Shape, weights: Weights, capacity: int) -> None:
        self._queue, self._shape, self._capacity = queue, shape, capacity
        tuning = Tuning.of(queue.device, shape)
        self._layout = layout = Layout(shape, tuning)
        tile = (LARGE_CPU_TILE if layout.size > LARGE else CPU_TILE) if tuning.is_cpu else GPU_TILE
        key_rows = round_up(shape.units, LINE)
        constants = layout.record(
            tile, training=False, shares=tile * shape.heads * key_rows, tape=tile * layout.tape_stride
        )
        constants["MIX_VECTORS"] = math.gcd(layout.inner // tuning.lanes, 8) if tuning.is_cpu else 1
        constants["SCORE_VECTORS"] = math.gcd(key_rows // tuning.lanes, 8) if tuning.is_cpu else 1
        constants["AHEAD"] = self.bytes_each(shape) // 4 // shape.layers
        packed = layout.pack(weights)
        # Only x86 is known to widen halves in one instruction.
        if tuning.is_cpu and queue.device.vector_floats >= 8 and fit_in_halves(weights):
            constants["HALVED"] = len(packed)
            halves = packed.clip(-LARGEST_HALF, LARGEST_HALF).astype(np.float16)
            packed = np.concatenate([packed, halves.view(np.float32)])
        self._most_crews = tuning.cores if tuning.is_cpu else 8 * tuning.cores
        self._crew_streams = max(1, WORTH_A_CORE // (self.bytes_each(shape) + layout.size)) if tuning.is_cpu else 1
        self._rings = queue.buffer(capacity * self.bytes_each(shape))
        self._kernel = queue.kernel(layout.source(constants, "step"), "step_streams")
        records = queue.buffer(4 * self._most_crews * constants["RECORD_SIZE"])
        self._kernel.bind(queue.upload(packed), self._rings, records)
        self._size(0)
        self._staged: _Staged | None = None
        self._compile()

    @staticmethod
    def bytes_each(shape: Shape) -> int:
        return 4 * shape.layers * (round_up(shape.units, LINE) + shape.units) * shape.heads * padded_key(shape)

    def _compile(self) -> None:
        """Some runtimes finish compiling at the first launch. Let that be now, with no streams."""
        self._kernel.bind(None, None, None, 0, 0, first=3)
        self._kernel.launch(1, self._layout.tuning.group)
        self._kernel.launch_wide(1, self._layout.tuning.group)
        self._queue.finish()

    def bind(self, places: Buffer, inputs: Buffer, outputs: Buffer) -> None:
        """The buffers of later launches: int32 pairs, and float32 rows. Slots are not checked on the device."""
        self._kernel.bind(places, inputs, outputs, first=3)
        self._staged = None

    def launch(self, streams: int) -> None:
        """Step the first `streams` rows of the bound buffers. Does not wait."""
        if streams != self._streams:
            self._size(streams)
            self._staged = None
        self._launch()

    def _size(self, streams: int) -> None:
        kernel, group = self._kernel.bind(streams, first=6), self._layout.tuning.group
        crews = min(streams // self._crew_streams, self._most_crews)
        directions = itertools.cycle((0, 1))

        def launch_wide() -> None:
            """Many streams' rings outgrow the cache, so each launch starts with those that the last one left in it."""
            kernel.bind(next(directions), first=7).launch_wide(crews, group)

        self._launch = launch_wide if crews > 1 else kernel.launcher(1, group)
        self._streams = streams

    def step(self, places: NDArray[np.integer[Any]], inputs: Floats) -> Floats:
        """The same from host arrays, through buffers of its own that replace any bound ones."""
        staged = self._staged
        if staged is None or self._streams != len(places):
            staged = self._stage(len(places))
        staged.places.array[...] = places
        staged.inputs.array[...] = inputs
        for slot in staged.slots:
            if slot >= self._capacity:
                raise IndexError(f"slots run from 0 to {self._capacity - 1}")
        if self._queue.device.shares_memory:
            self._launch()
        else:
            staged.places.send()
            staged.inputs.send()
            self._launch()
            staged.outputs.fetch()
        self._queue.finish()
        return staged.outputs.array.copy()

    def _stage(self, streams: int) -> _Staged:
        places = self._queue.shared((streams, 2), np.int32)
        inputs = self._queue.shared((streams, self._layout.taken), np.float32)
        outputs = self._queue.shared((streams, self._layout.delivered), np.float32)
        self.bind(places.buffer, inputs.buffer, outputs.buffer)
        self._size(streams)
        self._staged = _Staged(places, inputs, outputs, places.array.view(np.uint32)[:, 0].data)
        return self._staged

    def stacks(self, slot: int) -> Floats:
        """A slot's keys and values, as `Shape.stacks`."""
        shape = self._shape
        rings = self._queue.read(self._rings, (self.bytes_each(shape) // 4,), np.float32, self._offset(slot))
        keys, values = self._parts(rings)
        keys = keys.reshape(shape.layers, -1, shape.heads, shape.key_size)[:, : shape.units]
        return np.stack([keys[:, ::-1], values[:, ::-1]], axis=1).reshape(shape.stacks)

    def put(self, slot: int, stacks: Floats) -> None:
        shape = self._shape
        rings = np.zeros(self.bytes_each(shape) // 4, np.float32)
        keys, values = self._parts(rings)
        given = stacks.reshape(shape.layers, 2, shape.units, shape.heads, shape.key_size)[:, :, ::-1]
        padded = np.zeros((shape.layers, round_up(shape.units, LINE), shape.heads, shape.key_size), np.float32)
        padded[:, : shape.units] = given[:, 0]
        keys[:], values[:] = padded.reshape(keys.shape), given[:, 1]
        self._queue.write(self._rings, rings, self._offset(slot))

    def clear(self, slot: int) -> None:
        self.put(slot, np.zeros(self._shape.stacks, np.float32))

    def close(self) -> None:
        """Give the device's memory back now. Only `close` may be called afterwards."""
        self._queue.finish()
        for holder in ("_kernel", "_launch", "_rings"):
            vars(self).pop(holder, None)

    def _parts(self, rings: Floats) -> tuple[Floats, Floats]:
        """Views of a slot: keys [layer][row / LINE][row % LINE][head][key], and values [layer][row][head][key]."""
        shape, key = self._shape, self._layout.key
        keys, values = np.split(rings.reshape(shape.layers, -1), [-shape.units * self._layout.inner], axis=1)
        keys = keys.reshape(shape.layers, shape.heads, -1, key, LINE).transpose(0, 2, 4, 1, 3)
        values = values.reshape(shape.layers, shape.heads, -1, key).transpose(0, 2, 1, 3)
        return keys[..., : shape.key_size], values[..., : shape.key_size]

    def _offset(self, slot: int) -> int:
        if not 0 <= slot < self._capacity:
            raise IndexError(f"slots run from 0 to {self._capacity - 1}")
        return slot * self.bytes_each(self._shape)
