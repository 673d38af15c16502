"""One bar for any number of streams, in one launch."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.launch import Buffer, Queue, Shared
from barcast.kernels.layout import LAUNCH_WORK, LINE, Layout, Tuning, padded_key, round_up, sections
from barcast.kernels.shape import Floats, Shape, Weights
from barcast.kernels.weights import LARGEST_HALF, fit_in_halves

type Models = int | NDArray[np.integer[Any]]
"""The model that every stream of a launch takes, or each stream's."""

CPU_TILE, LARGE_CPU_TILE, GPU_TILE = 6, 36, 8
"""Streams that share one pass over the weights: more for a model of over LARGE floats, which no core's cache holds."""
LARGE = 1_000_000
GPU_GROUPS = 8
"""The most work-groups for each compute unit."""
CPU_BAND = 96
"""The most streams that go through a layer before any goes through the next."""
CPU_PIECE = 24
"""The streams that a core takes at a time, once it has finished its own share."""
WORTH_A_CORE = 300_000
"""Vectors of weights and KV caches that a CPU gets through in about 70 microseconds: far longer than waking a core."""


@dataclass(frozen=True, slots=True)
class _Staged:
    places: Shared
    inputs: Shared
    outputs: Shared
    last_slot: Callable[[], Any]
    """Read as unsigned, so that a negative slot is too large."""


def cache_layout(shape: Shape, exact: bool) -> dict[str, int]:
    """Where the parts of one layer's KV cache lie, in floats: see step.cl."""
    rows, inner = round_up(shape.units, LINE), shape.heads * padded_key(shape)
    words = {"keys": inner // 2 * rows, "values": -(-shape.units // 2) * inner}
    return sections("CACHE", {"key_scales": rows, "value_scales": rows, **words, "odd": exact * sum(words.values())})


class Stepper:
    """Holds `capacity` streams' KV caches, addressed by slot. A stream's place is its slot and its bar count.

    The count includes the new bar, whose cache position is count % units. So the same place again revises that bar,
    and a count of 1 empties the slot first. One launch may name a slot only once.

    Unless they are `exact`, caches hold 16-bit numbers. `rounding.needs_exact_cache` says which a model can have.

    `weights` are model 0. There is room for `most_models` of the same shape, or as many as one buffer holds.
    """

    def __init__(
        self, queue: Queue, shape: Shape, weights: Weights, capacity: int, *, exact: bool = True, most_models: int = 1
    ) -> None:
        self._queue, self._shape, self._capacity, self._exact = queue, shape, capacity, exact
        tuning = Tuning.of(queue.device, shape)
        self._layout = layout = Layout(shape, tuning)
        # Only x86 is known to widen halves in one instruction.
        self._halved = tuning.is_cpu and queue.device.vector_floats >= 8 and fit_in_halves(weights)
        constants = self._constants()
        self._model_bytes = 4 * constants["MODEL_SIZE"]
        self.most_models = max(1, min(most_models, queue.device.largest_buffer // self._model_bytes))
        self._in_use = np.zeros(self.most_models + 1, bool)  # the last stands for any index out of range
        self._models = queue.buffer(self.most_models * self._model_bytes)
        self.add_model(weights)
        self._most_groups = tuning.cores if tuning.is_cpu else GPU_GROUPS * tuning.cores
        vectors = (self.bytes_each(shape, exact) + layout.size) // tuning.lanes
        self._streams_a_group = max(1, WORTH_A_CORE // vectors) if tuning.is_cpu else 1
        each_unit = max(1, LAUNCH_WORK // (shape.layers * layout.layer_work))
        self._most_streams = sys.maxsize if tuning.is_cpu else tuning.cores * each_unit
        self._caches = queue.buffer(capacity * self.bytes_each(shape, exact))
        self._order = queue.shared((capacity, 2), np.int32)
        self._incoming = queue.shared((shape.layers, 2, shape.units, shape.heads, layout.key), np.float32)
        source = layout.source(constants, "step")
        self._fill = queue.kernel(source, "fill_slot").bind(self._caches, self._incoming.buffer)
        records = queue.buffer(4 * self._most_groups * constants["RECORD_SIZE"])
        self._kernel = queue.kernel(source, "step_streams").bind(self._models, self._caches, records)
        self._kernel.bind(queue.buffer(4), first=11)
        self._staged: _Staged | None = None
        self._prepared: object = None  # the streams and models that the kernel is bound for
        self._compile()

    @staticmethod
    def bytes_each(shape: Shape, exact: bool) -> int:
        return 4 * shape.layers * cache_layout(shape, exact)["CACHE_SIZE"]

    def _constants(self) -> dict[str, int]:
        shape, layout, tuning = self._shape, self._layout, self._layout.tuning
        tile = (LARGE_CPU_TILE if layout.size > LARGE else CPU_TILE) if tuning.is_cpu else GPU_TILE
        band, key_rows = CPU_BAND // tile * tile if tuning.is_cpu else tile, round_up(shape.units, LINE)
        widths = {
            "inputs": layout.input_stride,
            "outputs": layout.output_width,
            "tape": layout.tape_stride,
            "places": 2,
        }
        banded = {part: band * width for part, width in widths.items()}
        cache = cache_layout(shape, self._exact)
        ages = layout.size + self._halved * layout.size // 2
        return {
            **layout.record(tile, training=False, probs=tile * shape.heads * key_rows, **banded),
            **cache,
            "BAND": band,
            "PIECE": round_up(CPU_PIECE, tile),
            "EXACT": int(self._exact),
            "MIX_VECTORS": math.gcd(layout.inner // tuning.lanes, 8) if tuning.is_cpu else 1,
            "SCORE_VECTORS": math.gcd(key_rows // tuning.lanes, 8) if tuning.is_cpu else 1,
            "AHEAD": cache["CACHE_SIZE"],
            "AHEAD_LINES": 4,
            "HALVED": self._halved * layout.size,
            "AGES": ages,
            "MODEL_SIZE": round_up(ages + shape.layers * shape.heads * (shape.units + key_rows), LINE),
        }

    def _compile(self) -> None:
        """Some runtimes finish compiling at the first launch. Let that be now, with no streams."""
        self._kernel.bind(None, None, None, None, 0, 0, 0, self._most_groups, first=3)
        self._kernel.launch(1, self._layout.tuning.group_size)
        self._kernel.launch_wide(self._most_groups, self._layout.tuning.group_size)
        self._queue.finish()
        self._prepare(0, 0)

    def add_model(self, weights: Weights) -> int:
        """Compiles nothing, and returns the model's index. Where the first model was `fit_in_halves`, all must be."""
        shape, free = self._shape, np.flatnonzero(~self._in_use[:-1])
        parts = [self._layout.pack(weights)]
        if not len(free):
            raise ValueError(f"there is room for {self.most_models} models of this shape")
        if self._halved:
            if not fit_in_halves(weights):
                raise ValueError("weights that do not fit in half precision need a stepper of their own")
            parts.append(parts[0].clip(-LARGEST_HALF, LARGEST_HALF).astype(np.float16).view(np.float32))
        ages = np.arange(shape.units + round_up(shape.units, LINE)) % shape.units
        parts += [weights[f"layers.{layer}.age_bias"][:, ages].ravel() for layer in range(shape.layers)]
        self._queue.write(self._models, np.concatenate(parts, dtype=np.float32), int(free[0]) * self._model_bytes)
        self._in_use[free[0]] = True
        return int(free[0])

    def remove_model(self, model: int) -> None:
        """A later `add_model` takes its index, and its memory."""
        self._check_models(model)
        self._in_use[model] = False
        self._prepared = None

    def bind(self, places: Buffer, inputs: Buffer, outputs: Buffer) -> None:
        """The buffers of later launches: int32 pairs, and float32 rows. Slots are not checked on the device."""
        self._kernel.bind(places, inputs, outputs, first=3)
        self._staged = None

    def launch(self, streams: int, models: Models = 0) -> None:
        """Step the first `streams` rows of the bound buffers, whose `models` may come in any order. Does not wait."""
        asked = streams, (models.dtype, models.tobytes()) if isinstance(models, np.ndarray) else models
        if asked != self._prepared:
            self._check_models(models)
            self._prepare(streams, models)
            self._prepared = asked
        self._launch()

    def _prepare(self, streams: int, models: Models) -> None:
        if isinstance(models, np.ndarray):
            order = np.argsort(models.astype(np.min_scalar_type(self.most_models)), kind="stable")
            self._queue.finish()  # an earlier launch may still be reading its own order
            self._order.array[:streams, 0], self._order.array[:streams, 1] = order, models[order]
            self._order.send(streams)
            self._kernel.bind(self._order.buffer, 0, first=6)
        else:
            self._kernel.bind(None, int(models), first=6)
        self._launch = self._part(0, streams) if streams <= self._most_streams else partial(self._in_parts, streams)

    def _part(self, first: int, streams: int) -> Callable[[], None]:
        """Binds these streams, and returns their launch."""
        tuning, groups = self._layout.tuning, max(1, streams // self._streams_a_group)
        if not tuning.is_cpu and streams > tuning.cores:  # once every unit has work, streams share their weights
            groups = max(tuning.cores, -(-streams // GPU_TILE))
        groups = min(groups, self._most_groups)
        kernel = self._kernel.bind(first, streams, groups, first=8)
        return partial(kernel.launch_wide if groups > 1 else kernel.launch, groups, tuning.group_size)

    def _in_parts(self, streams: int) -> None:
        for first in range(0, streams, self._most_streams):
            self._part(first, min(self._most_streams, streams - first))()

    def _check_models(self, models: Models) -> None:
        if not self._in_use.take(np.asarray(models).astype(np.uint32), mode="clip").all():
            raise IndexError("no model has that index")

    def step(self, places: NDArray[np.integer[Any]], inputs: Floats, models: Models = 0) -> Floats:
        """`launch` from and to host arrays, through buffers of its own that replace any bound ones."""
        staged = self._staged
        if staged is None or len(staged.places.array) != len(places):
            staged = self._stage(len(places))
        staged.places.array[...] = places
        staged.inputs.array[...] = inputs
        if staged.last_slot() >= self._capacity:
            raise IndexError(f"slots run from 0 to {self._capacity - 1}")
        staged.places.send()
        staged.inputs.send()
        self.launch(len(places), models)
        return staged.outputs.copy()

    def _stage(self, streams: int) -> _Staged:
        places = self._queue.shared((streams, 2), np.int32)
        inputs = self._queue.shared((streams, self._layout.input_size), np.float32)
        outputs = self._queue.shared((streams, self._layout.output_size), np.float32)
        self.bind(places.buffer, inputs.buffer, outputs.buffer)
        slots = places.array.view(np.uint32)[:, 0]
        self._staged = _Staged(places, inputs, outputs, slots.item if streams == 1 else partial(slots.max, initial=0))
        return self._staged

    def put(self, slot: int, kv_cache: Floats) -> None:
        room = self._incoming.array[..., : self._shape.key_size]
        room[...] = kv_cache.reshape(room.shape)
        self._incoming.send()
        self._fill.bind(self._checked(slot), first=2).launch(1, self._layout.tuning.group_size)
        self._queue.finish()

    def close(self) -> None:
        """Give the device's memory back now. Nothing may be called afterwards."""
        self._queue.finish()
        del self._kernel, self._fill, self._launch, self._caches, self._models

    def _checked(self, slot: int) -> int:
        if not 0 <= slot < self._capacity:
            raise IndexError(f"slots run from 0 to {self._capacity - 1}")
        return int(slot)
