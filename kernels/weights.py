"""Weights to start training from, and to end it with."""

import numpy as np

from barcast.kernels.shape import Shape, Weights

LARGEST_HALF = float(np.finfo(np.float16).max)


def random_weights(shape: Shape, seed: int) -> Weights:
    """Dense weights are uniform within 1 / sqrt(inputs); every bias is zero."""
    generator = np.random.default_rng(seed)
    weights = {name: np.zeros(size, np.float32) for name, size in shape.tensors().items()}
    for name, weight in weights.items():
        if name.endswith(".weight"):
            weight[:] = generator.uniform(-1, 1, weight.shape) / np.sqrt(weight.shape[1])
    return weights


def rounded_to_halves(weights: Weights) -> Weights:
    """Still float32, with each dense weight moved to the nearest half-precision number: by at most 0.05% of its size.

    A step then reads them in half the bytes, and gives exactly the same outputs.
    """
    return {
        name: weight.clip(-LARGEST_HALF, LARGEST_HALF).astype(np.float16).astype(np.float32)
        if name.endswith(".weight")
        else weight
        for name, weight in weights.items()
    }


def fit_in_halves(weights: Weights) -> bool:
    return all(np.array_equal(weight, weights[name]) for name, weight in rounded_to_halves(weights).items())
