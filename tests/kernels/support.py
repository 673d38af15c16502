"""The devices and shapes that the kernels are tested on, and the checks that every test shares."""

import dataclasses
import functools

import numpy as np
import pytest

from barcast.kernels.device import candidates, open_device
from barcast.kernels.launch import Queue
from barcast.kernels.layout import LINE, round_up
from barcast.kernels.shape import Shape
from barcast.kernels.step import cache_layout
from barcast.kernels.weights import random_weights

SHAPES = {
    "default": Shape(inputs=32, outputs=27),
    "book": Shape(layers=2, window=20, key_size=4, heads=8, units=40),
    "awkward": Shape(layers=2, window=93, key_size=7, heads=3, units=7, inputs=7, outputs=5),
    "long": Shape(layers=1, window=7, key_size=16, heads=1, units=150, outputs=3),
    "least": Shape(layers=1, window=3, key_size=1, heads=1, units=1, inputs=1, outputs=1),
    "large": Shape(layers=6, window=256, key_size=32, heads=8, units=256, inputs=32, outputs=27),
}
# Any CPU runtime can run the kernels in the form that another kind of device would get.
FORMS = {
    "own": {},
    "gpu": {"is_cpu": False, "shares_memory": False},
    "avx512": {"vector_floats": 16, "vector_registers": 32},
    "arm": {"vector_floats": 4, "vector_registers": 32},
}
# Each case compiles its own kernels, so the list is a selection. PoCL takes minutes over the GPU's form.
CASES = [
    *(f"pocl-own-{shape}" for shape in ("default", "awkward")),
    "intel-gpu-long",
    *(f"intel-own-{shape}" for shape in ("default", "book", "large")),
    *(f"intel-gpu-{shape}" for shape in ("awkward", "least")),
    "intel-avx512-long",
    "intel-arm-least",
    *(f"gpu-own-{shape}" for shape in SHAPES),
]
ROUNDED = 1e-4  # the tolerance of a step, whose caches hold 16-bit numbers
CANARY = np.full(1024, 0xFF, np.uint8)  # NaN, so that reading it shows too


@functools.cache
def device_of(runtime, form="own"):
    if not any(candidate.matches(runtime) for candidate in candidates()):
        pytest.skip(f"there is no {runtime} OpenCL device")
    return dataclasses.replace(open_device(runtime), **FORMS[form])


class GuardedQueue(Queue):
    """Puts a canary after every buffer."""

    def __init__(self, device, *, live=False):
        super().__init__(device, live=live)
        self.guarded = []

    def buffer(self, size):
        buffer = super().buffer(size + CANARY.size)
        self.write(buffer, CANARY, size)
        self.guarded.append((buffer, size))
        return buffer

    def lend(self, array):
        return self.upload(array)

    def check(self):
        for buffer, size in self.guarded:
            assert (self.read(buffer, CANARY.shape, np.uint8, size) == CANARY).all(), f"written past {size} bytes"


class Case:
    """A device, a shape, and weights in which no bias is zero."""

    def __init__(self, device, shape):
        self.device, self.shape = device, shape
        self.random = np.random.default_rng(0)
        self.taken, self.delivered = shape.inputs or shape.window, shape.outputs or shape.window
        self.weights = {
            name: 2 * weight if name.endswith("weight") else self.normal(*weight.shape) / 2
            for name, weight in random_weights(shape, seed=0).items()
        }
        self.queues = []

    def queue(self, **options):
        self.queues.append(GuardedQueue(self.device, **options))
        return self.queues[-1]

    def normal(self, *size):
        return self.random.standard_normal(size, np.float32)


def cache_of(stepper, slot):
    """A slot's keys and values, as `Shape.kv_cache`, decoded from the layout that step.cl describes."""
    shape, inner = stepper._shape, stepper._layout.inner
    parts = cache_layout(shape, stepper._exact)
    size, rows, pairs = parts.pop("CACHE_SIZE"), round_up(shape.units, LINE), -(-shape.units // 2)
    stored = stepper._queue.read(stepper._caches, (shape.layers, size), np.float32, 4 * slot * shape.layers * size)
    _, key_scales, value_scales, keys, values, odd = np.split(stored, list(parts.values()), axis=1)
    words = np.hstack([keys, values])
    low = words.view(np.int32) << 16 >> 16
    planes = [words / 65536, odd / 65536] if stepper._exact else [low, words.view(np.int32) - low >> 16]
    keys, values = np.split(np.stack(planes, axis=-1, dtype=np.float32), [keys.shape[1]], axis=1)
    keys = keys.reshape(shape.layers, -1, rows, 2).swapaxes(1, 2).reshape(shape.layers, rows, inner)
    values = values[:, : pairs * inner].reshape(shape.layers, pairs, inner, 2).swapaxes(2, 3)
    values = values.reshape(shape.layers, -1, inner) * value_scales[:, : 2 * pairs, None]
    both = np.stack([(keys * key_scales[..., None])[:, : shape.units], values[:, : shape.units]], axis=1)
    return both.reshape(*both.shape[:3], shape.heads, -1)[:, :, ::-1, :, : shape.key_size].reshape(shape.kv_cache)


def assert_close(actual, expected, tolerance=2e-5, what=""):
    """Within `tolerance` of the largest expected number, or of 1e-3. NaN never passes."""
    assert np.shape(actual) == np.shape(expected), what
    error, scale = np.abs(np.asarray(actual) - expected).max(initial=0), np.abs(expected).max(initial=1e-3)
    assert error <= tolerance * scale, f"{what} is off by {error / scale:.1e}"
