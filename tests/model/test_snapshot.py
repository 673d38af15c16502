import json
import pickle
import zipfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from barcast.kernels.shape import Shape
from barcast.model.bars.series import NO_BARS, Series
from barcast.model.bars.settings import Settings
from barcast.model.bars.simulate import simulate
from barcast.model.errors import BarcastError
from barcast.model.features import features
from barcast.model.features.checkpoint import (
    STATE_BYTES,
    checkpoint_of,
    state_of,
)
from barcast.model.forecast import head
from barcast.model.snapshots import archive
from barcast.model.snapshots.limits import MAX_SNAPSHOT_BYTES
from barcast.model.snapshots.seen import Seen
from barcast.model.snapshots.snapshot import Captured, Snapshot, check_shape, load, save

SHAPE = Shape(layers=1, window=4, key_size=2, heads=1, units=3, inputs=2, outputs=head.OUTPUTS)
RANDOM = np.random.default_rng(0)
MODEL = Snapshot(
    SHAPE,
    {name: RANDOM.normal(size=size).astype(np.float32) for name, size in SHAPE.tensors().items()},
    features.NAMES[:2],
    head.UNCALIBRATED,
    warmup_bars=10,
    recommended_bars=20,
    lineage={"kind": "scratch", "series": ["贵州茅台/1d"], "recipe": {"learning_rate": 4e-4}},
    seen=Seen().adding(simulate(300)),
)


def origin(count):
    state = state_of(b"")
    state[:8].view("<i8")[0] = count
    return checkpoint_of(state)


def stream(symbol="BTC/USDT", bars=None, before=0, **changes):
    bars = simulate(7) if bars is None else bars
    series = Series(f"{symbol}/1h", 3600, bars, origin(before) if before else b"")
    stacks = RANDOM.normal(size=SHAPE.kv_cache).astype(np.float32)
    return replace(Captured(symbol, series, Settings(), False, (before + len(bars)) % 3, stacks), **changes)


BROKER = Settings(timezone="America/New_York+7", cost_bps=1.5, horizon=16, long_only=True)
CAPTURE = replace(MODEL, streams=[stream(), stream("贵州茅台", settings=BROKER, unfinished=True, position=0)])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("snapshots") / "model.safetensors"


def reseal(path, tensors=(), **changes):
    """Writes the capture with changes and a digest that matches them."""
    save(CAPTURE, path)
    held, description, _ = archive.read(path)
    held = {name: tensor for name, tensor in (held | dict(tensors)).items() if tensor is not None}
    archive.write(path, held, json.dumps(json.loads(description) | changes))


def refusal(path):
    with pytest.raises(BarcastError) as caught:
        load(path)
    assert 400 <= caught.value.status < 500
    return caught.value.message


def test_a_capture_comes_back_whole(path):
    capture = replace(CAPTURE, streams=[*CAPTURE.streams, stream("A", before=1000), stream("B", NO_BARS)])
    save(capture, path)
    loaded = load(path)
    assert loaded.details() == capture.details() and replace(loaded).id == loaded.id
    assert (loaded.seen.anchors == MODEL.seen.anchors).all() and loaded.calibration == MODEL.calibration
    assert all((loaded.weights[name] == weight).all() for name, weight in MODEL.weights.items())
    for got, sent in zip(loaded.streams, capture.streams, strict=True):
        for name in ("symbol", "settings", "unfinished", "position"):
            assert getattr(got, name) == getattr(sent, name)
        assert (got.series.name, got.series.origin) == (sent.series.name, sent.series.origin)
        assert got.series.bars.tobytes() == sent.series.bars.tobytes()
        assert abs(got.kv_cache * got.kv_scale - sent.kv_cache).max() <= abs(sent.kv_cache).max() / 253

    light = load(path, streams=False)
    assert not light.streams and light.details() == loaded.details()


@pytest.mark.parametrize("value", [0, 1e-9, -70_001, 1e20])
def test_stacks_of_any_size_are_kept(path, value):
    save(replace(MODEL, streams=[stream(kv_cache=np.full(SHAPE.kv_cache, value, np.float32))]), path)
    (kept,) = load(path).streams
    np.testing.assert_allclose(kept.kv_cache * kept.kv_scale, value, rtol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_stacks_that_are_not_finite_are_not_saved(path, value):
    save(MODEL, path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="stacks_scale"):
        save(replace(MODEL, streams=[stream(kv_cache=np.full(SHAPE.kv_cache, value, np.float32))]), path)
    assert path.read_bytes() == before


def test_the_id_covers_everything_and_the_weights_id_only_the_model():
    renamed = replace(MODEL, lineage={"kind": "other"})
    nudged = replace(MODEL, weights=MODEL.weights | {"output.bias": MODEL.weights["output.bias"] + 1})
    recalibrated = replace(MODEL, calibration={name: [0.0] * len(each) for name, each in MODEL.calibration.items()})
    snapshots = [MODEL, CAPTURE, renamed, replace(MODEL, seen=Seen()), nudged, recalibrated]
    assert len({each.id for each in snapshots}) == 6
    assert len({each.weights_id for each in snapshots}) == 3
    assert replace(MODEL, weights=dict(reversed(MODEL.weights.items()))).id == MODEL.id


def test_many_streams_take_no_more_tensors_than_two(path):
    save(CAPTURE, path)
    names = set(load_file(path))
    bars = simulate(200)
    save(replace(MODEL, streams=[stream(f"S{number}", bars) for number in range(500)]), path)
    assert set(load_file(path)) == names
    assert load(path).streams[-1].series.bars.tobytes() == bars.tobytes()


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model"
    save(MODEL, path)
    with pytest.raises(BarcastError, match="NaN"):
        save(replace(MODEL, weights=MODEL.weights | {"input.bias": np.full(4, np.nan, np.float32)}), path)
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="folder"):
        save(MODEL, tmp_path / "folder")
    assert load(path).id == MODEL.id and sorted(each.name for each in tmp_path.iterdir()) == ["folder", "model"]


@pytest.mark.parametrize("streams", [True, False])
def test_a_flipped_bit_is_noticed_in_any_byte(path, streams):
    save(CAPTURE, path)
    with path.open("r+b", buffering=0) as file:
        for at, byte in enumerate(file.read()):
            file.seek(at)
            file.write(bytes([byte ^ 1 << (at + streams) % 8]))
            with pytest.raises(BarcastError):
                load(path, streams=streams)
            file.seek(at)
            file.write(bytes([byte]))
    assert load(path).id == CAPTURE.id


def test_files_that_are_not_whole_snapshots_are_named(path):
    save(CAPTURE, path)
    whole, tensors = path.read_bytes(), load_file(path)
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    for content in (b"", whole[:5], whole[:200], whole[:-1], whole + b"\0"):
        path.write_bytes(content)
        assert "truncated" in refusal(path)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        path.write_bytes(pickle.dumps(MODEL.weights, protocol))
        assert "pickle" in refusal(path)
    with zipfile.ZipFile(path, "w") as zipped:
        zipped.writestr("data.pkl", "")
    assert "pickle" in refusal(path)
    path.write_text("time,open,high,low,close")
    assert "neither" in refusal(path)
    save_file(tensors, path)
    assert "barcast did not write" in refusal(path)
    save_file(tensors, path, metadata | {"format_version": "3"})
    assert "version '3'" in refusal(path)
    save_file(tensors | {"input.bias": tensors["input.bias"] + 1}, path, metadata)
    assert "digest" in refusal(path)
    save_file(tensors | {"input.bias": tensors["input.bias"] * np.nan}, path, metadata)
    assert "NaN" in refusal(path)
    with path.open("wb") as file:
        file.truncate(MAX_SNAPSHOT_BYTES + 1)
    assert "too large" in refusal(path)


@pytest.mark.parametrize(
    ("cause", "tensors", "changes"),
    [
        ("NaN", {"input.bias": np.full(4, np.inf, np.float32)}, {}),
        ("values past", {"input.bias": np.full(4, 1e30, np.float32)}, {}),
        ("of size", {"input.bias": np.ones(5, np.float32)}, {}),
        ("should be floats", {"input.bias": np.ones(4, np.uint8)}, {}),
        ("missing", {"input.bias": None}, {}),
        ("unknown", {"extra": np.ones(4, np.float32)}, {}),
        ("trained on", {"seen": np.full(24, 255, np.uint8)}, {}),
        ("sizes", {"streams.bars": np.ones(47, np.uint8)}, {}),
        ("sizes", {"streams.stacks": None}, {}),
        ("'moon_phase'", {}, {"features": ["size", "moon_phase"]}),
        ("out of order", {}, {"features": features.NAMES[1::-1]}),
        ("bare block", {}, {"features": []}),
        ("calibration", {}, {"calibration": {}}),
        ("calibration", {}, {"calibration": {name: [np.nan] * len(each) for name, each in MODEL.calibration.items()}}),
        ("lineage", {}, {"lineage": {"loss": np.nan}}),
        ("lineage", {}, {"lineage": []}),
        ("warmup_bars", {}, {"warmup_bars": -1}),
        ("position", {}, {"position": 3}),
        ("3 streams", {}, {"stream_count": 3}),
        ("units", {}, {"shape": vars(SHAPE) | {"units": 10**12}}),
    ],
)
def test_a_valid_digest_does_not_excuse_nonsense(path, cause, tensors, changes):
    reseal(path, tensors, **changes)
    assert cause in refusal(path)


def spoiled(field, value):
    bars = simulate(7)
    bars[field][3] = value
    return stream(bars=bars)


def with_origin(content):
    return stream(series=Series("", 3600, simulate(7), content))


@pytest.mark.parametrize(
    ("cause", "streams"),
    [
        ("close is -1", [spoiled("close", -1)]),
        ("out of order", [spoiled("time", 0)]),
        ("future", [stream(bars=simulate(7, start=2**40))]),
        ("printable", [stream("A\nB")]),
        ("twice", [stream(), stream()]),
        ("position 2", [stream(position=2)]),
        ("unfinished", [stream(bars=NO_BARS, unfinished=True)]),
        ("checkpoint", [with_origin(origin(3)[:-1] + b"\1")]),
        ("checkpoint", [with_origin(origin(-3))]),
        ("checkpoint", [with_origin(checkpoint_of(np.full(STATE_BYTES, 255, np.uint8)))]),
        ("cost_bps", [stream(settings=Settings.model_construct(cost_bps=-1.0))]),
        ("timezone", [stream(settings=Settings.model_construct(timezone="Mars/Olympus"))]),
    ],
)
def test_captured_streams_are_checked_like_posted_ones(path, cause, streams):
    save(replace(MODEL, streams=streams), path)
    assert cause in refusal(path)


@pytest.mark.parametrize("shape", [Shape(), Shape(4, 20, 4, 8, 40), Shape(6, 256, 32, 8, 256), Shape(1, 1, 1, 1, 2048)])
def test_shapes_in_use_are_allowed_and_longer_reaches_are_not(shape):
    check_shape(shape)
    with pytest.raises(BarcastError, match="reach"):
        check_shape(replace(shape, layers=shape.layers + 1, units=2048))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
DESCRIBED = ["shape", "features", "calibration", "warmup_bars", "position", "lineage", "stream_count"]
LISTED = ["symbol", "timeframe", "settings", "unfinished", "position", "bars", "origin_bytes"]


@settings(max_examples=200)
@given(st.sampled_from([*DESCRIBED, *vars(SHAPE)]) | st.sampled_from(LISTED).map(lambda name: (name,)), JSON)
def test_any_sealed_description_gives_a_usable_snapshot_or_a_refusal(path, name, value):
    if isinstance(name, tuple):
        save(CAPTURE, path)
        first, second = load_file(path)["streams.table"].tobytes().splitlines()
        table = json.dumps(json.loads(first) | {name[0]: value}).encode() + b"\n" + second
        reseal(path, {"streams.table": np.frombuffer(table, np.uint8)})
    else:
        reseal(path, **({name: value} if name in DESCRIBED else {"shape": vars(SHAPE) | {name: value}}))
    with suppress(BarcastError):
        loaded = load(path)
        assert json.dumps(loaded.details(), allow_nan=False)
        assert (loaded.shape, loaded.weights_id, len(loaded.streams)) == (SHAPE, MODEL.weights_id, 2)
