import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barcast.kernels.launch import Queue
from barcast.kernels.sequences import Sequences
from barcast.kernels.step import Stepper
from tests.kernels import reference
from tests.kernels.support import ROUNDED, SHAPES, Case, assert_close, device_of


def check_against_the_reference(case, sequences, lengths, counts):
    inputs = case.normal(sum(lengths), case.taken)
    sequences.run(inputs * np.nan, lengths)  # what it leaves behind must not matter
    (ends, caches), outputs = sequences.ends(inputs, lengths, counts, 2), sequences.run(inputs, lengths)
    assert_close(ends, np.concatenate([each[-2:] for each in np.split(outputs, np.cumsum(lengths, dtype=int))]), 0)
    for index, (end, length, count) in enumerate(zip(np.cumsum(lengths), lengths, counts, strict=True)):
        expected = reference.run(case.shape, case.weights, inputs[end - length : end], count - length + 1)
        assert_close(outputs[end - length : end], expected[0], what=f"sequence {index}")
        assert_close(caches[index], expected[1], what=f"caches {index}")


def test_sequences_of_unequal_length_match_the_reference(case):
    lengths = [case.shape.units + 70, 1, 0, 7, 64, min(case.shape.reach + 130, 400)]
    sequences = Sequences(case.queue(), case.shape, case.weights)
    check_against_the_reference(case, sequences, lengths, [5000, 1, 0, 93, 64, 401])


def test_a_sequence_may_outlast_many_rounds(case):
    """Its end depends only on the last `reach` rows, and its start on none of them."""
    sequences = Sequences(case.queue(), case.shape, case.weights, gentle=True)
    inputs = case.normal(case.shape.reach + (200 if case.shape.layers > 3 else 9000), case.taken)
    outputs = sequences.run(inputs)
    assert_close(outputs[:100], sequences.run(inputs[:100]), 0)
    assert_close(outputs[case.shape.reach + 36 :], sequences.run(inputs[37:])[case.shape.reach - 1 :])


@pytest.mark.parametrize("form", ["own", "gpu"])
@settings(max_examples=25)
@given(lengths=st.lists(st.integers(0, 200), max_size=6), round_tiles=st.integers(1, 4), extra=st.integers(0, 10**9))
def test_any_lengths_and_any_round(usual, form, lengths, round_tiles, extra):
    case = usual if form == "own" else Case(device_of("intel", form), usual.shape)
    sequences = Sequences(case.queue(), case.shape, case.weights)
    sequences._round_tiles = round_tiles
    for some in (lengths, lengths[::-1]):
        check_against_the_reference(case, sequences, some, [length + extra for length in some])
    case.queues[-1].check()


def test_stepping_goes_on_from_the_final_cache(usual):
    inputs = usual.normal(101, usual.taken)
    sequences = Sequences(usual.queue(), usual.shape, usual.weights)
    stepper = Stepper(usual.queue(live=True), usual.shape, usual.weights, capacity=1, exact=False)
    stepper.put(0, sequences.ends(inputs[:100], [100], [100], 1)[1][0])
    assert_close(stepper.step(np.array([[0, 101]]), inputs[100:]), sequences.run(inputs)[100:], ROUNDED)


def test_later_rows_change_no_earlier_output(usual):
    sequences = Sequences(usual.queue(), usual.shape, usual.weights)
    inputs = usual.normal(150, usual.taken)
    before = sequences.run(inputs)
    inputs[75:] *= 1e4
    after = sequences.run(inputs)
    assert_close(after[:75], before[:75], 0)
    assert np.isfinite(after).all()


def test_nan_stays_in_its_own_sequence_and_call(usual):
    sequences = Sequences(usual.queue(), usual.shape, usual.weights)
    inputs = usual.normal(90, usual.taken)
    clean = sequences.run(inputs, [30] * 3)
    spoiled = sequences.run(np.where(np.arange(90)[:, None] // 30 == 1, np.nan, inputs), [30] * 3)
    assert np.isnan(spoiled[30:60]).all()
    assert_close(spoiled[np.r_[:30, 60:90]], clean[np.r_[:30, 60:90]], 0)
    assert_close(sequences.run(inputs, [30] * 3), clean, 0)


def test_working_memory_does_not_grow_with_the_input(usual):
    def working_bytes(rows):
        queue = usual.queue()
        sequences = Sequences(queue, usual.shape, usual.weights)
        sequences._round_tiles = 8
        sequences.run(usual.normal(rows, usual.taken))
        return sum(size for _, size in queue.guarded) - 4 * rows * (usual.taken + usual.delivered)

    assert working_bytes(50_000) < 1.01 * working_bytes(5000)


def test_a_gpus_outputs_outlive_later_calls():
    """Large ones lie in pinned memory, which is used again once they are dropped."""
    case = Case(device_of("intel", "gpu"), SHAPES["awkward"])
    sequences, inputs = Sequences(case.queue(), case.shape, case.weights), case.normal(7000, case.taken)
    kept = sequences.run(inputs)[-5:]
    expected = kept.copy()
    for _ in range(2):
        assert not np.array_equal(sequences.run(-inputs)[-5:], expected)
    assert_close(kept, expected, 0)


def test_work_in_flight_outlives_what_launched_it(usual):
    queue, numbers = Queue(usual.device), usual.normal(4_000_000)
    source = "kernel void copy(global float *to, global float *from) { to[get_global_id(0)] = from[get_global_id(0)]; }"
    copied = queue.buffer(numbers.nbytes)
    queue.kernel(source, "copy").bind(copied, queue.upload(numbers)).launch(len(numbers))
    assert_close(queue.read(copied, numbers.shape, np.float32), numbers, 0)


def test_new_weights_take_effect(usual):
    sequences = Sequences(usual.queue(), usual.shape, {name: 0 * w for name, w in usual.weights.items()})
    sequences.set_weights(usual.weights)
    check_against_the_reference(usual, sequences, [20], [20])


def test_sizes_that_disagree_are_refused(usual):
    queue = usual.queue()
    sequences = Sequences(queue, usual.shape, usual.weights)
    with pytest.raises(ValueError, match="must be 11 by 7"):
        sequences.run(usual.normal(10, 7), [11])
