"""Whole sequences in one pass: what stepping through them would give, many times faster."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from barcast.kernels.launch import Buffer, Queue, Shared
from barcast.kernels.layout import Indices, Layout, Tuning, round_up
from barcast.kernels.pipeline import Pipeline
from barcast.kernels.shape import Floats, Shape, Weights
from barcast.kernels.tiles import Tiles, cut, tile_constants, tile_rows

CORE_WORK = 50_000_000
"""Multiply-adds that one CPU core does in about 2 ms."""
GROUPS = 4
"""Work-groups for each compute unit: more than one, so that a slow or busy core holds up no other."""
TAPE_BYTES = 1 << 28
"""The most that one round's tapes may take."""


class Sequences:
    """Each sequence starts from an empty KV cache. Inputs and outputs hold the sequences back to back.

    Memory use does not grow with the input. A `gentle` pass waits for each launch, of about 2 ms, so that another
    queue's work can get in between.
    """

    def __init__(self, queue: Queue, shape: Shape, weights: Weights, *, gentle: bool = False) -> None:
        self._queue, self._shape, self._gentle = queue, shape, gentle
        tuning = Tuning.of(queue.device, shape)
        self._layout = layout = Layout(shape, tuning)
        constants = tile_constants(layout, training=False)
        tile = tile_rows(layout)
        constants["AHEAD"] = tile * layout.tape_stride
        self._groups = GROUPS * tuning.cores
        work = tile * layout.layer_work
        each_core = min(max(CORE_WORK // work, 1 if gentle else 8), 32) if tuning.is_cpu else GROUPS
        tile_bytes = 4 * (shape.layers + 1) * (tile + shape.units) * layout.tape_stride
        self._round_tiles = max(1, min(each_core * tuning.cores, TAPE_BYTES // tile_bytes))
        self._weights = queue.upload(layout.pack(weights))
        self._records = queue.buffer(4 * self._groups * constants["RECORD_SIZE"])
        self._tapes, self._tape_rows = queue.buffer(0), 0
        self._pipeline: Pipeline | None = None
        source = layout.source(constants, "sequence")
        self._kernel, self._copy_caches = queue.kernel(source, "forward"), queue.kernel(source, "copy_caches")

    def set_weights(self, weights: Weights) -> None:
        self._queue.write(self._weights, self._layout.pack(weights))

    def whole_tiles(self, rows: int) -> int:
        """`rows` rounded up to whole tiles, which cost the same."""
        return round_up(rows, tile_rows(self._layout))

    def run(self, inputs: Floats, lengths: Sequence[int] | None = None) -> Floats:
        """The outputs, from and to the host. With no `lengths`, all rows are one sequence."""
        return self._run(inputs, cut([len(inputs)] if lengths is None else lengths, self._layout, self._round_tiles))

    def ends(self, inputs: Floats, lengths: Sequence[int], counts: Sequence[int], last: int) -> tuple[Floats, Floats]:
        """The `last` outputs of each sequence, back to back, and its KV cache if its last row is bar number `count`."""
        tiles = cut(lengths, self._layout, self._round_tiles, last)
        caches = self._queue.shared((len(lengths), *self._shape.kv_cache), np.float32)
        ends = np.column_stack([tiles.end_rows, np.asarray(counts, np.int64) % self._shape.units]).astype(np.int32)
        self._copy_caches.bind(self._queue.upload(ends), caches.buffer, first=2)
        outputs = self._run(inputs, tiles, caches)
        self._copy_caches.bind(None, None, first=2)
        following = np.repeat(np.cumsum(lengths, dtype=int), lengths) - np.arange(len(inputs))
        return outputs[following <= last], caches.array

    def _run(self, inputs: Floats, tiles: Tiles, caches: Shared | None = None) -> Floats:
        layout, queue, rows = self._layout, self._queue, tiles.table[:, 1].sum()
        if inputs.shape != (rows, layout.input_size):
            raise ValueError(f"inputs must be {rows} by {layout.input_size}, not {inputs.shape}")
        if tiles.tape_rows > self._tape_rows:
            self._tapes = queue.buffer(4 * (self._shape.layers + 1) * tiles.tape_rows * layout.tape_stride)
            self._tape_rows = tiles.tape_rows
        outputs, table, buffers = self._stage(np.asarray(inputs, np.float32), tiles)
        self._kernel.bind(self._weights, self._tapes, self._records, queue.upload(table))
        self._copy_caches.bind(self._tapes, self._tape_rows)
        for (given, made), tile_range in zip(buffers, tiles.rounds, strict=True):
            self._kernel.bind(given, made, self._tape_rows, tile_range.start, len(tile_range), first=4)
            for stage in range(self._shape.layers + 1):
                self._kernel.bind(stage, first=9).launch(min(self._groups, len(tile_range)), layout.tuning.group_size)
                if self._gentle:
                    queue.finish()
            first, end = np.searchsorted(tiles.ends, (tile_range.start, tile_range.stop)).tolist()
            if caches and first < end:
                self._copy_caches.bind(first, first=4).launch(end - first, layout.tuning.group_size)
        if caches:
            caches.fetch()
        queue.finish()
        return outputs

    def _stage(self, inputs: Floats, tiles: Tiles) -> tuple[Floats, Indices, Iterable[tuple[Buffer, Buffer]]]:
        """The array that will hold the outputs, the table of tiles, and each round's input and output buffers."""
        layout, queue, size = self._layout, self._queue, (len(inputs), self._layout.output_size)
        if queue.device.shares_memory:
            made = queue.shared(size, np.float32)
            return made.array, tiles.table, [(queue.lend(inputs), made.buffer)] * len(tiles.rounds)
        if self._pipeline is None:
            rows = self._round_tiles * tile_rows(layout)
            self._pipeline = Pipeline(queue, rows, layout.input_size, layout.output_size)
        outputs, table = queue.host_array(size, np.float32), tiles.table.copy()
        starts = tiles.table[:: self._round_tiles, 0]
        table[:, 0] -= starts.repeat(self._round_tiles)[: len(table)]  # a round's buffers hold its own rows alone
        parts = [slice(*ends) for ends in pairwise([*starts, len(inputs)])]
        return outputs, table, self._pipeline.through(inputs, outputs, parts)
