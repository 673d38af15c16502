"""The constants that shape a GPT, and the tensors that they imply."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Weights = dict[str, Floats]

NORM_EPSILON = 1e-6
"""Added to the variance in a norm, where the book would divide a constant vector by zero."""


@dataclass(frozen=True)
class Shape:
    """The book's five constants, and the widths of the dense layers around the block.

    With `inputs` and `outputs` at 0 the block runs bare: it takes and gives `window` numbers.
    """

    layers: int = 3
    window: int = 64
    key_size: int = 16
    heads: int = 4
    units: int = 64
    inputs: int = 0
    outputs: int = 0

    @property
    def reach(self) -> int:
        """How many of the newest inputs an output depends on."""
        return self.layers * (self.units - 1) + 1

    @property
    def kv_cache(self) -> tuple[int, int, int, int]:
        """One stream's KV cache: layer, keys then values, position (bar count % units), head by key size."""
        return self.layers, 2, self.units, self.heads * self.key_size

    def tensors(self) -> dict[str, tuple[int, ...]]:
        """Every weight's name and size. A dense weight is outputs by inputs; age 0 is the newest row."""
        width, inner = self.window, self.heads * self.key_size
        dense = {"input": (width, self.inputs)} if self.inputs else {}
        for layer in range(self.layers):
            dense[f"layers.{layer}.qkv"] = (3 * inner, width)
            dense[f"layers.{layer}.w0"] = (width, inner)
            dense[f"layers.{layer}.ff1"] = (4 * width, width)
            dense[f"layers.{layer}.ff2"] = (width, 4 * width)
        if self.outputs:
            dense["output"] = (self.outputs, width)
        sizes: dict[str, tuple[int, ...]] = {}
        for name, size in dense.items():
            sizes[f"{name}.weight"] = size
            sizes[f"{name}.bias"] = size[:1]
        return sizes | {f"layers.{layer}.age_bias": (self.heads, self.units) for layer in range(self.layers)}
