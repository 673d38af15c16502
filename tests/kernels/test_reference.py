"""The reference is checked too: against itself, and against the definition of a gradient."""

import pytest

from barcast.kernels.shape import Shape
from tests.kernels import reference
from tests.kernels.support import Case, assert_close

SHAPE = Shape(layers=2, window=5, key_size=3, heads=2, units=4, inputs=3, outputs=2)


def test_the_sequence_form_equals_the_books_steps():
    case = Case(None, SHAPE)
    inputs = case.normal(11, 3)
    outputs, _ = reference.forward_and_back(SHAPE, case.weights, inputs)
    assert_close(outputs, reference.run(SHAPE, case.weights, inputs)[0], 1e-12)


@pytest.mark.parametrize("name", SHAPE.tensors())
def test_gradients_equal_finite_differences(name):
    case = Case(None, SHAPE)
    batch = [(0, 0.1, 1.0), (0, 0.8, 2.0)], case.normal(2, 9, 3), case.normal(2, 9, 1)
    direction = case.normal(*case.weights[name].shape).astype(float)
    up, down = (
        reference.loss_and_gradients(SHAPE, case.weights | {name: case.weights[name] + nudge * direction}, *batch)[0]
        for nudge in (1e-6, -1e-6)
    )
    gradient = reference.loss_and_gradients(SHAPE, case.weights, *batch)[1][name]
    assert_close((gradient * direction).sum(), (up - down) / 2e-6, 1e-6)
