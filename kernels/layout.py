"""Where each number lies on a device: padded sizes, the weights' buffer, and the source with these compiled in."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.device import Device
from barcast.kernels.launch import defines
from barcast.kernels.shape import NORM_EPSILON, Floats, Shape, Weights

type Indices = NDArray[np.int32]

LINE = 16
"""Floats in a cache line, and in the widest vector."""
BLOCK = 16
"""Rows of a sequence whose attention is computed together."""
GPU_GROUP_SIZE = 256
LAUNCH_WORK = 500_000_000
"""The most multiply-adds that a launch gives each compute unit of a GPU. Windows resets one whose kernel takes 2 s."""
MASKED = -1e30


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def stride(width: int) -> int:
    """An odd number of cache lines, so that a column of rows spreads over all of the cache's sets."""
    return (round_up(width, LINE) // LINE | 1) * LINE


def padded_key(shape: Shape) -> int:
    return round_up(shape.key_size, 4)


def sections(prefix: str, sizes: Mapping[str, int]) -> dict[str, int]:
    """Constants for parts laid end to end, each on a new cache line: PREFIX_PART for each, and PREFIX_SIZE."""
    offsets = np.cumsum([0, *(round_up(size, LINE) for size in sizes.values())])
    return {f"{prefix}_{name.upper()}": int(at) for name, at in zip([*sizes, "size"], offsets, strict=True)}


@dataclass(frozen=True)
class Tuning:
    """The sizes that suit a device."""

    is_cpu: bool
    lanes: int
    """Floats in a vector."""
    panel: int
    """Columns of a product that are computed together."""
    group_size: int
    """Work-items in a work-group: one on a CPU."""
    cores: int

    @staticmethod
    def of(device: Device, shape: Shape) -> Tuning:
        target = device.target
        if not device.is_cpu:
            return Tuning(
                False,
                4,
                32,
                min(GPU_GROUP_SIZE, 1 << target.max_work_group_size.bit_length() - 1),
                target.max_compute_units,
            )
        lanes = math.gcd(device.vector_floats, padded_key(shape))
        # Six rows of a panel then fill three quarters of the registers.
        return Tuning(True, lanes, device.vector_registers // 8 * lanes, 1, target.max_compute_units)


@dataclass(frozen=True)
class Dense:
    """A dense layer's padded sizes, and which of those rows and columns are real."""

    inputs: int
    outputs: int
    rows: Indices
    columns: Indices


class Layout:
    """The weights' buffer is every layer in turn, then the input and output layers: `size` floats in all.

    Training appends a mirror of each dense weight: its transpose, which the backward pass reads in one sweep.
    """

    def __init__(self, shape: Shape, tuning: Tuning) -> None:
        self.shape, self.tuning = shape, tuning
        self.key = padded_key(shape)
        self.inner = shape.heads * self.key
        self.width = round_up(shape.window, tuning.lanes)
        self.hidden = round_up(4 * shape.window, tuning.lanes)
        self.input_size, self.output_size = shape.inputs or shape.window, shape.outputs or shape.window
        self.output_width = round_up(self.output_size, tuning.lanes)
        self.input_stride = round_up(shape.inputs, 4)
        self.tape_stride = stride(3 * self.inner + self.width)
        self.age_stride = shape.units + 2 * BLOCK
        self._dense = self._dense_layers()
        self._offsets, self.layer_size, self.size = self._arrange(
            {name: (each.inputs + 1) * round_up(each.outputs, tuning.panel) for name, each in self._dense.items()}
            | {"age_bias": shape.heads * self.age_stride}
        )
        self.layer_work = self.layer_size + 2 * shape.units * self.inner
        """Multiply-adds for one row."""
        self._mirror_offsets, self._mirror_layer_size, self.mirror_size = self._arrange(
            {name: each.outputs * round_up(each.inputs, tuning.panel) for name, each in self._dense.items()}
        )

    def _dense_layers(self) -> dict[str, Dense]:
        shape = self.shape
        window, hidden = np.arange(shape.window, dtype=np.int32), np.arange(4 * shape.window, dtype=np.int32)
        qkv = np.arange(3 * self.inner, dtype=np.int32).reshape(-1, self.key)[:, : shape.key_size].ravel()
        return {
            "qkv": Dense(self.width, 3 * self.inner, window, qkv),
            "w0": Dense(self.inner, self.width, qkv[: len(qkv) // 3], window),
            "ff1": Dense(self.width, self.hidden, window, hidden),
            "ff2": Dense(self.hidden, self.width, hidden, window),
            "input": Dense(shape.inputs, self.width, np.arange(shape.inputs, dtype=np.int32), window),
            "output": Dense(self.width, self.output_width, window, np.arange(shape.outputs, dtype=np.int32)),
        }

    def _arrange(self, sizes: dict[str, int]) -> tuple[dict[str, int], int, int]:
        """Each part's offset (in layer 0, if it repeats), one layer's size, and the size of all."""
        offsets, end = {}, 0
        for name in [name for name in sizes if name not in ("input", "output")]:
            offsets[name], end = end, end + round_up(sizes[name], LINE)
        layer_size, end = end, end * self.shape.layers
        for name in ("input", "output"):
            offsets[name], end = end, end + round_up(sizes[name], LINE)
        return offsets, layer_size, end

    def _cells(self, rows: Indices, columns: Indices, height: int) -> Indices:
        panel = self.tuning.panel
        cells: Indices = rows * panel + (columns // panel * height * panel + columns % panel)
        return cells

    @staticmethod
    def _parse(name: str) -> tuple[int, str]:
        """A tensor's layer (0 outside the block) and part."""
        words = name.split(".")
        return (int(words[1]), words[2]) if words[0] == "layers" else (0, words[0])

    def cells(self, name: str) -> Indices:
        """Where each number of a tensor lies, in the tensor's own shape."""
        layer, part = self._parse(name)
        start = layer * self.layer_size + self._offsets[part]
        if part == "age_bias":
            table = np.arange(self.shape.heads * self.age_stride, dtype=np.int32).reshape(self.shape.heads, -1)
            return start + table[:, BLOCK:-BLOCK]
        dense = self._dense[part]
        if name.endswith(".bias"):
            return start + self._cells(np.array(0, np.int32), dense.columns, dense.inputs + 1)
        return start + self._cells(dense.rows + 1, dense.columns[:, None], dense.inputs + 1)

    def mirrors(self) -> Indices:
        """For each cell of the weights, where its mirror lies. One with none is its own."""
        mirrors = np.arange(self.size, dtype=np.int32)
        for name in self.shape.tensors():
            if name.endswith(".weight"):
                layer, part = self._parse(name)
                dense = self._dense[part]
                start = self.size + layer * self._mirror_layer_size + self._mirror_offsets[part]
                mirrors[self.cells(name)] = start + self._cells(dense.columns[:, None], dense.rows, dense.outputs)
        return mirrors

    def pack(self, weights: Weights) -> Floats:
        sizes = self.shape.tensors()
        if wrong := [name for name, size in sizes.items() if name not in weights or weights[name].shape != size]:
            raise ValueError(f"{self.shape} needs {wrong[0]} of size {sizes[wrong[0]]}")
        packed = np.zeros(self.size, np.float32)
        for layer in range(self.shape.layers):
            start = layer * self.layer_size + self._offsets["age_bias"]
            packed[start : start + self.shape.heads * self.age_stride] = MASKED
        for name in sizes:
            packed[self.cells(name)] = weights[name]
        return packed

    def unpack(self, packed: Floats) -> Weights:
        return {name: packed[self.cells(name)] for name in self.shape.tensors()}

    def record(self, tile: int, *, training: bool, **more: int) -> dict[str, int]:
        """The constants of a pass that takes `tile` rows at a time, with its record's parts and `more` of them."""
        hidden = tile * stride(self.hidden)
        kept = {"slopes": hidden, "y_scales": tile, "x_scales": tile}
        sizes = {
            "inputs": tile * self.input_stride,
            "outputs": tile * self.output_width,
            "attended": tile * stride(self.inner),
            "y": tile * stride(self.width),
            "hidden": hidden,
            **(kept if training else dict.fromkeys(kept, 0)),
            **more,
        }
        return {"TILE": tile, "TRAINING": int(training)} | sections("RECORD", sizes)

    def source(self, constants: Mapping[str, int], *passes: str, extra: str = "") -> str:
        """The device's primitives, the model, and then `extra` and the files named in `passes`."""
        common = ("vectors", "matrix", "cpu" if self.tuning.is_cpu else "gpu", "forward")
        return "\n".join([defines({**self._constants(), **constants}), *map(_read, common), extra, *map(_read, passes)])

    def _constants(self) -> dict[str, object]:
        shape, tuning = self.shape, self.tuning
        dense = {
            f"{name.upper()}(layer)": f"dense_at(layer, {self._offsets[name]}, "
            f"{self.size + self._mirror_offsets[name]}, {each.inputs}, {each.outputs})"
            for name, each in self._dense.items()
        }
        return {
            **{name.upper(): value for name, value in vars(shape).items()},
            **dense,
            "LANES": tuning.lanes,
            "PANEL": tuning.panel,
            "GROUP_SIZE": tuning.group_size,
            "BLOCK": BLOCK,
            "LINE": LINE,
            "AHEAD": 0,
            "AHEAD_LINES": 1,
            "HALVED": 0,
            "KEY": self.key,
            "INNER": self.inner,
            "WIDTH": self.width,
            "HIDDEN": self.hidden,
            "OUTPUT_WIDTH": self.output_width,
            "INPUT_SIZE": self.input_size,
            "OUTPUT_SIZE": self.output_size,
            "INPUT_STRIDE": self.input_stride,
            "INNER_STRIDE": stride(self.inner),
            "WIDTH_STRIDE": stride(self.width),
            "HIDDEN_STRIDE": stride(self.hidden),
            "TAPE_STRIDE": self.tape_stride,
            "AGE_STRIDE": self.age_stride,
            "AGE_BIAS": self._offsets["age_bias"],
            "LAYER_SIZE": self.layer_size,
            "MIRROR_LAYER_SIZE": self._mirror_layer_size,
            "NORM_EPSILON": f"{NORM_EPSILON}f",
        }


@functools.cache
def _read(name: str) -> str:
    return files("barcast.kernels").joinpath("cl", f"{name}.cl").read_text()
