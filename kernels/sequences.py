"""Whole sequences in one pass: what stepping through them would give, many times faster."""

from collections.abc import Sequence

import numpy as np

from barcast.kernels.launch import Buffer, Queue
from barcast.kernels.layout import Layout, Tuning
from barcast.kernels.shape import Floats, Shape, Weights
from barcast.kernels.tiles import Tiles, cut, tile_constants, tile_rows

CORE_WORK = 50_000_000
"""Multiply-adds that one CPU core does in about 2 ms."""
TAPE_BYTES = 1 << 28
"""The most that one round's tapes may take."""


class Sequences:
    """Each sequence starts from empty stacks. Inputs and outputs hold the sequences back to back.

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
        self._crews = 4 * tuning.cores  # More than one each, so that a slow or busy core holds up no other.
        work = tile * (layout.layer_size + 2 * shape.units * layout.inner)
        each_core = min(max(CORE_WORK // work, 1 if gentle else 8), 32) if tuning.is_cpu else 16
        tile_bytes = 4 * (shape.layers + 1) * (tile + shape.units) * layout.tape_stride
        self._round_tiles = max(1, min(each_core * tuning.cores, TAPE_BYTES // tile_bytes))
        self._weights = queue.upload(layout.pack(weights))
        self._records = queue.buffer(4 * self._crews * constants["RECORD_SIZE"])
        self._tapes, self._tape_rows = queue.buffer(0), 0
        self._kernel = queue.kernel(layout.source(constants, "sequence"), "forward")

    def set_weights(self, weights: Weights) -> None:
        self._queue.write(self._weights, self._layout.pack(weights))

    def run(self, inputs: Floats, lengths: Sequence[int] | None = None) -> Floats:
        """The outputs, from and to the host. With no `lengths`, all rows are one sequence."""
        return self._run(inputs, [len(inputs)] if lengths is None else lengths, None)[0]

    def run_with_stacks(self, inputs: Floats, lengths: Sequence[int], counts: Sequence[int]) -> tuple[Floats, Floats]:
        outputs, stacks = self._run(inputs, lengths, counts)
        assert stacks is not None
        return outputs, stacks

    def _run(
        self, inputs: Floats, lengths: Sequence[int], counts: Sequence[int] | None
    ) -> tuple[Floats, Floats | None]:
        if inputs.shape != (sum(lengths), self._layout.taken):
            raise ValueError(f"inputs must be {sum(lengths)} by {self._layout.taken}, not {inputs.shape}")
        outputs = self._queue.shared((len(inputs), self._layout.delivered), np.float32)
        stacks = self.launch(self._queue.lend(np.asarray(inputs, np.float32)), outputs.buffer, lengths, counts)
        outputs.fetch()
        self._queue.finish()
        return outputs.array, stacks

    def launch(
        self, inputs: Buffer, outputs: Buffer, lengths: Sequence[int], counts: Sequence[int] | None = None
    ) -> Floats | None:
        """The same between device buffers; it may return before the work is done.

        With `counts`, each sequence's bar count at its last row, it returns the final stacks of each.
        """
        layout, queue = self._layout, self._queue
        if inputs.size < 4 * sum(lengths) * layout.taken or outputs.size < 4 * sum(lengths) * layout.delivered:
            raise ValueError(f"the buffers do not hold {sum(lengths)} rows")
        tiles = cut(lengths, layout, self._round_tiles)
        table = queue.upload(tiles.table)
        if tiles.tape_rows > self._tape_rows:
            self._tapes = queue.buffer(4 * (self._shape.layers + 1) * tiles.tape_rows * layout.tape_stride)
            self._tape_rows = tiles.tape_rows
        self._kernel.bind(self._weights, self._tapes, self._records, table, inputs, outputs, self._tape_rows)
        stacks = None if counts is None else np.zeros((len(lengths), *self._shape.stacks), np.float32)
        for tile_range in tiles.rounds:
            self._kernel.bind(tile_range.start, len(tile_range), first=7)
            for stage in range(self._shape.layers + 1):
                self._kernel.bind(stage, first=9).launch(min(self._crews, len(tile_range)), layout.tuning.group)
                if self._gentle:
                    queue.finish()
            if stacks is not None and counts is not None:
                self._keep_stacks(stacks, counts, tiles, tile_range)
        return stacks

    def _keep_stacks(self, stacks: Floats, counts: Sequence[int], tiles: Tiles, tile_range: range) -> None:
        """For the sequences that ended in this round, the last `units` rows of each tape are the stacks."""
        shape, layout = self._shape, self._layout
        ended = np.flatnonzero((tiles.ends >= tile_range.start) & (tiles.ends < tile_range.stop))
        if not len(ended):
            return
        ages = (np.asarray(counts)[ended, None] - np.arange(shape.units)) % shape.units
        rows = tiles.end_rows[ended, None] - 1 - ages
        first, end = int(rows.min()), int(rows.max()) + 1
        for layer in range(shape.layers):
            offset = 4 * (layer * self._tape_rows + first) * layout.tape_stride
            tape = self._queue.read(self._tapes, (end - first, layout.tape_stride), np.float32, offset)
            seen = tape[rows - first, layout.inner : 3 * layout.inner].reshape(*rows.shape, 2, shape.heads, layout.key)
            stacks[ended, layer] = seen[..., : shape.key_size].reshape(*rows.shape, 2, -1).swapaxes(1, 2)
