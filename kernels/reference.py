"""The model and its gradient in NumPy and float64, slow and plain. Devices are checked against it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from barcast.kernels.shape import NORM_EPSILON, Floats, Shape, Weights

type Array = Any
"""Of float64. NumPy's own annotations lose the type at almost every operation."""


def dense(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def deviation(x: Array) -> Array:
    return np.sqrt(x.var(-1, keepdims=True) + NORM_EPSILON)


def norm(x: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) / deviation(x)


def softmax(scores: Array) -> Array:
    probs = np.exp(scores - scores.max(-1, keepdims=True))
    return probs / probs.sum(-1, keepdims=True)


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def forward_and_back(shape: Shape, weights: Weights, inputs: Floats) -> tuple[Array, Callable[[Array], Weights]]:
    """A sequence's outputs, and a function from their gradient to the weights'."""
    rows, scale = len(inputs), shape.key_size**-0.5
    # seen[t, age] is a row number, where `rows` is an added row of zeros.
    seen = np.arange(rows)[:, None] - np.arange(shape.units)
    seen[seen < 0] = rows
    given: Array = inputs.astype(np.float64)
    x, kept = dense(weights, "input", given) if shape.inputs else given, []
    for layer in range(shape.layers):
        name = f"layers.{layer}"
        qkv = np.pad(dense(weights, f"{name}.qkv", x), [(0, 1), (0, 0)]).reshape(rows + 1, 3, shape.heads, -1)
        query, keys, values = qkv[:rows, 0], qkv[seen, 1], qkv[seen, 2]
        probs = softmax(np.einsum("thk,tahk->tha", query, keys) * scale + weights[f"{name}.age_bias"])
        attended = np.einsum("tha,tahk->thk", probs, values).reshape(rows, -1)
        before_y = dense(weights, f"{name}.w0", attended) + x
        hidden = dense(weights, f"{name}.ff1", norm(before_y))
        before_x = dense(weights, f"{name}.ff2", hidden * sigmoid(hidden)) + norm(before_y)
        kept.append((name, x, query, keys, values, probs, attended, before_y, hidden, before_x))
        x = norm(before_x)

    def back(d: Array) -> Weights:
        gradients = {}

        def dense_back(name: str, x: Array, d: Array) -> Array:
            gradients[f"{name}.weight"], gradients[f"{name}.bias"] = d.T @ x, d.sum(0)
            return d @ weights[f"{name}.weight"]

        def norm_back(x: Array, d: Array) -> Array:
            return (d - d.mean(-1, keepdims=True) - norm(x) * (d * norm(x)).mean(-1, keepdims=True)) / deviation(x)

        d = dense_back("output", x, d) if shape.outputs else d
        for name, entered, query, keys, values, probs, attended, before_y, hidden, before_x in reversed(kept):
            d, gate = norm_back(before_x, d), sigmoid(hidden)
            d_hidden = dense_back(f"{name}.ff2", hidden * gate, d) * gate * (1 + hidden * (1 - gate))
            d = norm_back(before_y, d + dense_back(f"{name}.ff1", norm(before_y), d_hidden))
            d_attended = dense_back(f"{name}.w0", attended, d).reshape(query.shape)
            d_probs = np.einsum("thk,tahk->tha", d_attended, values)
            d_scores = probs * (d_probs - (d_probs * probs).sum(-1, keepdims=True))
            gradients[f"{name}.age_bias"] = d_scores.sum(0)
            d_qkv = np.zeros((rows + 1, 3, shape.heads, shape.key_size))
            d_qkv[:rows, 0] = np.einsum("tha,tahk->thk", d_scores, keys) * scale
            np.add.at(d_qkv[:, 1], seen, np.einsum("tha,thk->tahk", d_scores, query) * scale)
            np.add.at(d_qkv[:, 2], seen, np.einsum("tha,thk->tahk", probs, d_attended))
            d = d + dense_back(f"{name}.qkv", entered, d_qkv[:rows].reshape(rows, -1))
        if shape.inputs:
            dense_back("input", given, d)
        return gradients

    return dense(weights, "output", x) if shape.outputs else x, back
