"""One bar for any number of streams, in one launch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.launch import Buffer, Queue, Shared
from barcast.kernels.layout import Layout, Tuning, padded_key, round_up
from barcast.kernels.shape import Floats, Shape, Weights

CPU_TILE, GPU_TILE = 12, 8
"""Streams that share one pass over the weights."""
WORTH_A_CORE = 3_000_000
"""Bytes of weights and rings that a CPU reads in about the time that waking another core takes."""


class Stepper:
    """Holds `capacity` streams' rings, addressed by slot. A stream's place is its slot and its bar count.

    The count includes the new bar, whose ring position is count % units. So the same place again revises that bar,
    and a count of 1 empties the slot first. One launch may name a slot only once.
    """

    def __init__(self, queue: Queue, shape: Shape, weights: Weights, capacity: int) -> None:
        self._queue, self._shape, self._capacity = queue, shape, capacity
        tuning = Tuning.of(queue.device, shape)
        self._layout = layout = Layout(shape, tuning)
        tile = CPU_TILE if tuning.is_cpu else GPU_TILE
        ages = round_up(shape.units, tuning.lanes)
        constants = layout.record(
            tile, training=False, shares=tile * shape.heads * ages, tape=tile * layout.tape_stride
        )
        constants["MIX_VECTORS"] = math.gcd(layout.inner // tuning.lanes, 8) if tuning.is_cpu else 1
        self._most_crews = tuning.cores if tuning.is_cpu else 8 * tuning.cores
        self._crew_streams = max(1, WORTH_A_CORE // (self.bytes_each(shape) + layout.size)) if tuning.is_cpu else 1
        self._rings = queue.buffer(capacity * self.bytes_each(shape))
        self._kernel = queue.kernel(layout.source(constants, "step"), "step_streams")
        records = queue.buffer(4 * self._most_crews * constants["RECORD_SIZE"])
        self._kernel.bind(queue.upload(layout.pack(weights)), self._rings, records)
        self._streams = self._crews = -1
        self._staged: tuple[Shared, Shared, Shared] | None = None
        self._compile()

    @staticmethod
    def bytes_each(shape: Shape) -> int:
        return 4 * shape.layers * 2 * shape.units * shape.heads * padded_key(shape)

    def _compile(self) -> None:
        """Some runtimes finish compiling at the first launch. Let that be now, with no streams."""
        self._kernel.bind(None, None, None, 0, first=3)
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
            self._kernel.bind(streams, first=6)
            self._streams, self._crews = streams, min(max(1, streams // self._crew_streams), self._most_crews)
        if self._crews == 1:
            self._kernel.launch(1, self._layout.tuning.group)
        else:
            self._kernel.launch_wide(self._crews, self._layout.tuning.group)

    def step(self, places: NDArray[np.integer[Any]], inputs: Floats) -> Floats:
        """The same from host arrays, through buffers of its own that replace any bound ones."""
        streams = len(places)
        slots = places[:, 0].tolist()
        if streams and not (min(slots) >= 0 and max(slots) < self._capacity):
            raise IndexError(f"slots run from 0 to {self._capacity - 1}")
        staged = self._staged
        if staged is None or len(staged[0].array) < streams:
            staged = self._stage(streams)
        shared_places, shared_inputs, shared_outputs = staged
        shared_places.array[:streams] = places
        shared_inputs.array[:streams] = inputs
        shared_places.send(streams)
        shared_inputs.send(streams)
        self.launch(streams)
        shared_outputs.fetch(streams)
        self._queue.finish()
        return shared_outputs.array[:streams].copy()

    def _stage(self, streams: int) -> tuple[Shared, Shared, Shared]:
        places = self._queue.shared((streams, 2), np.int32)
        inputs = self._queue.shared((streams, self._layout.taken), np.float32)
        outputs = self._queue.shared((streams, self._layout.delivered), np.float32)
        self.bind(places.buffer, inputs.buffer, outputs.buffer)
        self._staged = places, inputs, outputs
        return self._staged

    def stacks(self, slot: int) -> Floats:
        """A slot's keys and values, as `Shape.stacks`."""
        rings = self._queue.read(self._rings, self._ring_size(), np.float32, self._offset(slot))
        return rings[..., : self._shape.key_size].reshape(self._shape.stacks)

    def put(self, slot: int, stacks: Floats) -> None:
        rings = stacks.astype(np.float32, copy=False).reshape(*self._ring_size()[:-1], self._shape.key_size)
        if padding := self._layout.key - self._shape.key_size:
            rings = np.pad(rings, [(0, 0)] * 4 + [(0, padding)])
        self._queue.write(self._rings, rings, self._offset(slot))

    def clear(self, slot: int) -> None:
        self.put(slot, np.zeros(self._shape.stacks, np.float32))

    def close(self) -> None:
        """Give the device's memory back now. Nothing else may be called afterwards."""
        self._queue.finish()
        vars(self).pop("_kernel", None)
        vars(self).pop("_rings", None)

    def _ring_size(self) -> tuple[int, ...]:
        return self._shape.layers, 2, self._shape.units, self._shape.heads, self._layout.key

    def _offset(self, slot: int) -> int:
        if not 0 <= slot < self._capacity:
            raise IndexError(f"slots run from 0 to {self._capacity - 1}")
        return slot * self.bytes_each(self._shape)
