"""Weights to start training from."""

import numpy as np

from barcast.kernels.shape import Shape, Weights


def random_weights(shape: Shape, seed: int) -> Weights:
    """Dense weights are uniform within 1 / sqrt(inputs); every bias is zero."""
    generator = np.random.default_rng(seed)
    weights = {name: np.zeros(size, np.float32) for name, size in shape.tensors().items()}
    for name, weight in weights.items():
        if name.endswith(".weight"):
            weight[:] = generator.uniform(-1, 1, weight.shape) / np.sqrt(weight.shape[1])
    return weights
