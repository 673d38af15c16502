import gc

import numpy as np
import psutil
import pytest

from barcast.kernels.device import DeviceError, open_device
from barcast.kernels.launch import Queue
from barcast.kernels.step import CPU_PIECE, Stepper
from barcast.kernels.weights import fit_in_halves, random_weights, rounded_to_halves
from tests.kernels import reference
from tests.kernels.support import ROUNDED, SHAPES, Case, assert_close, cache_of, device_of


def stepper_of(case, capacity):
    return Stepper(case.queue(live=True), case.shape, case.weights, capacity, exact=False)


@pytest.mark.parametrize("which", ["pocl-own-awkward", "intel-own-default", "intel-gpu-awkward", "gpu-own-awkward"])
def test_exact_caches_round_nothing(which):
    runtime, form, shape = which.split("-")
    case = Case(device_of(runtime, form), SHAPES[shape])
    stepper = Stepper(case.queue(live=True), case.shape, case.weights, capacity=2)
    caches = case.normal(*case.shape.kv_cache)
    stepper.put(0, caches)
    assert_close(cache_of(stepper, 0), caches, 0)
    inputs = case.normal(case.shape.units + 9, case.taken)
    outputs = [stepper.step(np.array([[1, count]]), row[None])[0] for count, row in enumerate(inputs, 1)]
    expected, caches = reference.run(case.shape, case.weights, inputs)
    assert_close(outputs, expected, 5e-6)
    assert_close(cache_of(stepper, 1), caches, 5e-6)
    case.queues[0].check()


def test_one_stream_matches_the_reference_past_wrap_around(case):
    stepper = stepper_of(case, 1)
    inputs = case.normal(case.shape.units + 9, case.taken)
    outputs = [stepper.step(np.array([[0, count]]), row[None])[0] for count, row in enumerate(inputs, 1)]
    expected, caches = reference.run(case.shape, case.weights, inputs)
    assert_close(outputs, expected, ROUNDED)
    assert_close(cache_of(stepper, 0), caches, ROUNDED)


def test_each_of_many_streams_has_its_own_caches_and_position(case):
    capacity = 7 if case.shape == SHAPES["large"] else 203
    stepper = stepper_of(case, capacity)
    caches = case.normal(capacity, *case.shape.kv_cache).astype(float)
    counts = case.random.integers(1, 2**31 - 10, capacity)
    for slot in range(capacity):
        stepper.put(slot, caches[slot])
    for streams in (capacity, 0, 2, 4, 5, min(9, capacity), capacity // 2):
        slots, inputs = case.random.permutation(capacity)[:streams], case.normal(streams, case.taken)
        counts[slots] += 1
        outputs = stepper.step(np.stack([slots, counts[slots]], axis=1), inputs)
        pairs = zip(slots, inputs, strict=True)
        expected = [reference.step(case.shape, case.weights, caches[slot], counts[slot], row) for slot, row in pairs]
        assert_close(outputs, np.reshape(expected, (streams, case.delivered)), ROUNDED)
    assert_close([cache_of(stepper, slot) for slot in range(capacity)], caches, ROUNDED)


def test_each_stream_takes_its_own_model_in_any_order(case):
    streams = 7 if case.shape == SHAPES["large"] else 150
    stepper = Stepper(case.queue(live=True), case.shape, case.weights, streams, exact=False, most_models=3)
    models = [{name: weight * scale for name, weight in case.weights.items()} for scale in (1, 0.5, -1)]
    assert [stepper.add_model(weights) for weights in models[1:]] == [1, 2]
    chosen, inputs = case.random.choice(3, streams, p=[0.2, 0.75, 0.05]), case.normal(2, streams, case.taken)
    for count in (1, 2):
        rows = case.random.permutation(streams)
        outputs = stepper.step(np.stack([rows, np.full(streams, count)], axis=1), inputs[count - 1, rows], chosen[rows])
    expected = [reference.run(case.shape, models[chosen[row]], inputs[:, row])[0][1] for row in rows]
    assert_close(outputs, expected, ROUNDED)
    alone = stepper.step(np.array([[0, 1]]), inputs[0, :1], 2)
    assert_close(alone, reference.run(case.shape, models[2], inputs[0, :1])[0], ROUNDED)


@pytest.mark.parametrize("runtime", ["pocl", "intel"])
def test_streams_that_go_to_whichever_core_is_free_are_all_stepped_in_every_launch(runtime):
    case = Case(device_of(runtime, "own"), SHAPES["default"])
    streams = 9 * CPU_PIECE * min(case.device.target.max_compute_units, 16) + 29
    whole, parts = (Stepper(case.queue(live=True), case.shape, case.weights, streams, most_models=2) for _ in range(2))
    for stepper in (whole, parts):
        stepper.add_model({name: -weight for name, weight in case.weights.items()})
    models = case.random.integers(2, size=streams)
    for count in (1, 2, 3):
        places = np.stack([case.random.permutation(streams), np.full(streams, count)], axis=1)
        given = places, case.normal(streams, case.taken), models[places[:, 0]]
        expected = [parts.step(*(each[first : first + 50] for each in given)) for first in range(0, streams, 50)]
        assert_close(whole.step(*given), np.concatenate(expected), 5e-6)
    case.queues[0].check()


def test_a_gpu_takes_many_streams_in_short_launches(monkeypatch):
    case = Case(device_of("intel", "gpu"), SHAPES["awkward"])
    places, inputs = np.array([[slot, 1] for slot in range(11)]), case.normal(11, case.taken)
    whole = stepper_of(case, 11).step(places, inputs)
    monkeypatch.setattr("barcast.kernels.step.LAUNCH_WORK", 1)
    stepper = stepper_of(case, 11)
    assert stepper._most_streams == case.device.target.max_compute_units
    assert_close(stepper.step(places, inputs), whole, 0)


def test_a_removed_model_is_refused_and_makes_room(usual):
    stepper = Stepper(usual.queue(live=True), usual.shape, usual.weights, 2, exact=False, most_models=2)
    places, inputs = np.array([[0, 1], [1, 1]]), usual.normal(2, usual.taken)
    before = stepper.step(places, inputs, stepper.add_model(usual.weights))
    with pytest.raises(ValueError, match="room for 2 models"):
        stepper.add_model(usual.weights)
    stepper.remove_model(1)
    for models in (1, 2, -1, np.array([0, 1]), np.array([-2, 0])):
        with pytest.raises(IndexError, match="no model"):
            stepper.step(places, inputs, models)
    assert stepper.add_model(random_weights(usual.shape, 1)) == 1
    after = stepper.step(places, inputs, np.array([1, 0]))
    assert_close(after[1], before[1], 0)
    assert_close(after[:1], reference.run(usual.shape, random_weights(usual.shape, 1), inputs[:1])[0], ROUNDED)


def test_each_row_of_a_cache_keeps_15_bits_whatever_its_size(case):
    stepper = stepper_of(case, 1)
    sizes = 10 ** case.random.uniform(-8, 30, (*case.shape.kv_cache[:-1], 1))
    caches = (case.normal(*case.shape.kv_cache) * sizes).astype(np.float32)
    caches[0, :, 0] = 0
    stepper.put(0, caches)
    assert (abs(cache_of(stepper, 0) - caches) <= 0.51 / 32767 * abs(caches).max(axis=-1, keepdims=True)).all()


def test_a_count_of_one_empties_the_slot(case):
    stepper = stepper_of(case, 2)
    stepper.put(1, np.full(case.shape.kv_cache, np.nan))
    outputs = stepper.step(np.array([[0, 1], [1, 1]]), case.normal(1, case.taken).repeat(2, axis=0))
    assert_close(outputs[1], outputs[0], 0)
    assert_close(cache_of(stepper, 1), cache_of(stepper, 0), 0)


@pytest.mark.parametrize("runtime", ["pocl", "intel"])
def test_weights_read_as_halves_give_the_same_outputs(runtime):
    case = Case(device_of(runtime), SHAPES["awkward"])
    case.weights["input.weight"][0, 0] = 0
    halved = rounded_to_halves(case.weights)
    whole = halved | {"input.weight": halved["input.weight"].copy()}
    whole["input.weight"][0, 0] = 1e-30  # too small for a half, and to change a sum
    assert (fit_in_halves(halved), fit_in_halves(whole)) == (True, False)
    places, inputs = np.array([[slot, 1] for slot in range(7)]), case.normal(7, case.taken)
    outputs = [
        Stepper(case.queue(live=True), case.shape, each, 7, exact=False).step(places, inputs)
        for each in (halved, whole)
    ]
    assert_close(outputs[0], outputs[1], 0)
    assert_close(outputs[0][6:], reference.run(case.shape, halved, inputs[6:])[0], ROUNDED)
    case.queues[0].check()


def test_the_same_count_again_revises_the_bar(usual):
    stepper = stepper_of(usual, 1)
    inputs = usual.normal(20, usual.taken)
    for count, row in enumerate(inputs, 1):
        stepper.step(np.array([[0, count]]), usual.normal(1, usual.taken))
        output = stepper.step(np.array([[0, count]]), row[None])
    assert_close(output[0], reference.run(usual.shape, usual.weights, inputs)[0][-1], ROUNDED)


def test_a_stream_that_holds_nan_spoils_no_other(usual):
    stepper = stepper_of(usual, 13)
    inputs = usual.normal(13, usual.taken)
    places = np.stack([np.arange(13), np.ones(13, int)], axis=1)
    clean = stepper.step(places, inputs)
    inputs[3, 0] = np.nan
    outputs = stepper.step(places, inputs)
    assert np.isnan(outputs[3]).all()
    assert_close(np.delete(outputs, 3, axis=0), np.delete(clean, 3, axis=0), 0)


def test_bound_buffers_and_clearing(usual):
    queue = usual.queue(live=True)
    stepper = Stepper(queue, usual.shape, usual.weights, capacity=3, exact=False)
    stepper.put(2, usual.normal(*usual.shape.kv_cache))
    stepper.put(2, np.zeros(usual.shape.kv_cache, np.float32))
    inputs, outputs = usual.normal(1, usual.taken), queue.buffer(4 * usual.delivered)
    stepper.bind(queue.upload(np.array([[2, 5]], np.int32)), queue.upload(inputs), outputs)
    stepper.launch(1)
    expected, _ = reference.run(usual.shape, usual.weights, inputs, first_count=5)
    assert_close(queue.read(outputs, expected.shape, np.float32), expected, ROUNDED)


@pytest.mark.parametrize("slot", [-1, 3, 2**31])
def test_a_slot_out_of_range_is_refused(usual, slot):
    stepper = stepper_of(usual, 3)
    with pytest.raises(IndexError, match="0 to 2"):
        stepper.step(np.array([[slot, 1]]), usual.normal(1, usual.taken))
    with pytest.raises(IndexError, match="0 to 2"):
        stepper.put(slot, usual.normal(*usual.shape.kv_cache))


def test_wrong_weights_and_too_many_slots_are_refused(usual):
    with pytest.raises(ValueError, match=r"layers\.1\.w0\.bias"):
        Stepper(usual.queue(), usual.shape, usual.weights | {"layers.1.w0.bias": usual.normal(1)}, capacity=1)
    with pytest.raises(DeviceError, match="MiB in one buffer"):
        Stepper(usual.queue(), usual.shape, usual.weights, capacity=10**10)


def test_slots_take_memory_only_from_first_use_until_close():
    device, shape = open_device("cpu"), SHAPES["default"]
    weights, process = random_weights(shape, 0), psutil.Process()
    Stepper(Queue(device), shape, weights, capacity=1, exact=False)
    gc.collect()
    before = process.memory_info().rss
    stepper = Stepper(Queue(device), shape, weights, capacity=5000, exact=False)
    assert process.memory_info().rss - before < 30e6
    stepper.step(np.stack([np.arange(1000), np.ones(1000, int)], axis=1), np.zeros((1000, 32), np.float32))
    assert process.memory_info().rss - before > 0.9 * 1000 * Stepper.bytes_each(shape, False)
    stepper.close()
    assert process.memory_info().rss - before < 30e6
