"""What barcast and its peers have in common in the speed benchmark."""

import numpy as np
from numpy.typing import NDArray

from barcast.kernels.shape import Shape
from barcast.model.snapshots.snapshot import bundled

type Places = NDArray[np.int32]

BUNDLED = bundled().shape
INPUTS, OUTPUTS = BUNDLED.inputs, BUNDLED.outputs
SHAPES = {
    "default": BUNDLED,
    "unrounded": BUNDLED,
    "book": Shape(window=20, key_size=4, heads=8, units=40, inputs=INPUTS, outputs=OUTPUTS),
    "large": Shape(layers=6, window=256, key_size=32, heads=8, units=256, inputs=INPUTS, outputs=OUTPUTS),
}
COLUMNS = [(output % 3, (output + 0.5) / OUTPUTS, 1.0) for output in range(OUTPUTS)]
"""Quantiles of three targets."""
RATE = 4e-4

BLOCK, CHUNK = 32, 4000
"""The rows that a peer's banded attention takes together, and that its history pass takes in one call on a CPU."""


def cache_ages(shape: Shape) -> NDArray[np.int64]:
    """[newest position, cache position]"""
    return (np.arange(shape.units)[:, None] - np.arange(shape.units)) % shape.units


def band_ages(shape: Shape) -> NDArray[np.int64]:
    """[row of a block, row of the block or of the `units` before it]. Out of the window, the age is `units`."""
    ages = np.arange(BLOCK)[:, None] + shape.units - np.arange(shape.units + BLOCK)
    return np.where((ages >= 0) & (ages < shape.units), ages, shape.units)
