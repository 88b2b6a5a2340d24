"""Every chunking gives the oracle's answer."""

import numpy as np
import pytest
from support.declared import cases, drawn, each_array

import opwright as ow
from opwright.arrays.ndarray import spec_of
from opwright.core.registry import FUNCTIONS
from opwright.loops import Map
from opwright.scalar import cast, element, position
from opwright.testing.judge import flatten, judge

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture(autouse=True)
def tight_bounds(monkeypatch):
    """So that arrays of a few elements take the paths of those that do not fit in memory."""
    monkeypatch.setattr("opwright.arrays.dask.graph.SMALL_BYTES", 16)
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(rng, array, most_cuts):
    """Cuts may coincide or lie at an end, which makes empty chunks."""
    cuts = [np.sort(rng.integers(0, size + 1, rng.integers(most_cuts + 1))) for size in array.shape]
    sizes = tuple(tuple(np.diff([0, *each, size]).tolist()) for each, size in zip(cuts, array.shape, strict=True))
    return da.from_array(array, sizes)


def check(rng, function, inputs, attributes, most_cuts=3):
    operator = ow.declaration(function)
    call = operator.check(dict(zip(operator.inputs, map(spec_of, inputs), strict=True)) | attributes)
    arrays = each_array(lambda array: chunked(rng, array, most_cuts), inputs)
    if len(inputs) > 1 and isinstance(inputs[1], np.ndarray) and rng.random() < 0.3:
        place = rng.integers(len(inputs))
        arrays[place] = inputs[place]
    result = function(*arrays, **attributes)
    outputs = flatten(result)
    keys = [key for y in outputs for key in dask.core.flatten(y.__dask_keys__())]
    blocks = dict(zip(keys, dask.get({k: v for y in outputs for k, v in y.dask.items()}, keys), strict=True))
    label = attributes, each_array(lambda x: x.chunks, arrays, da.Array)

    def joined(y):
        sizes = [list(each) for each in y.chunks]
        for index in np.ndindex(y.numblocks):
            for axis, number in enumerate(index):
                if np.isnan(sizes[axis][number]):  # Only the data can tell this one.
                    sizes[axis][number] = blocks[(y.name, *index)].shape[axis]
        whole = np.empty(tuple(map(sum, sizes)), y.dtype)
        for index, place in zip(np.ndindex(y.numblocks), da.core.slices_from_chunks(sizes), strict=True):
            block = blocks[(y.name, *index)]
            assert (block.shape, block.dtype) == (whole[place].shape, y.dtype), label
            assert not any(np.shares_memory(block, x) for x in flatten(tuple(inputs)) if isinstance(x, np.ndarray))
            whole[place] = block
        return whole

    assert judge(call, inputs, each_array(joined, result, da.Array)) is None, label


@pytest.mark.samples_elementwise
@pytest.mark.parametrize(("function", "case"), cases())
def test_declared_case(function, case):
    for seed in range(4):
        _, inputs, attributes = drawn(function, case, seed=seed)
        check(np.random.default_rng(seed), function, inputs, attributes, 1 if isinstance(inputs[0], tuple) else 3)


def test_runs_cross_the_borders_of_every_axis():
    rng = np.random.default_rng(0)
    for _ in range(60):
        x = rng.integers(0, 2, rng.integers(1, 6, rng.integers(1, 4))).astype(np.float32)
        check(rng, ow.adjacent_difference, [x], {})


def test_windows_of_every_form(exhaustive):
    rng, tried = np.random.default_rng(1), 0
    while tried < (200 if exhaustive else 60):
        width, size = int(rng.integers(0, 60)), int(rng.integers(1, rng.choice([5, 50])))
        attributes = {
            "ksize": size,
            "strides": int(rng.integers(1, rng.choice([3, 25]))),
            "pads": tuple(rng.integers(0, rng.choice([1, size, 3 * size]), 2).tolist()),
            "ceil_mode": bool(rng.integers(2)),
            "count_include_pad": bool(rng.integers(2)),
        }
        try:
            pooled = ow.declaration(ow.avg_pool1d).infer(ow.Spec((width,), "float32"), **attributes)
        except ow.ShapeError:
            continue
        x, dy = (rng.uniform(-4, 4, length).astype(np.float32) for length in (width, pooled.size))
        for values in (x, dy):
            values[rng.random(values.size) < 0.01] = np.inf
        check(rng, ow.avg_pool1d, [x], attributes, most_cuts=25)
        check(rng, ow.avg_pool1d_backward, [dy, x], attributes, most_cuts=25)
        tried += 1


@pytest.mark.parametrize("axis", [0, 1])
def test_a_window_of_many_chunks_in_two_dimensions(axis):
    rng, attributes = np.random.default_rng(2), {"ksize": 30, "strides": 2, "pads": (3, 1), "axis": axis}
    x = rng.uniform(-4, 4, (40, 2)).astype(np.float16).swapaxes(0, axis)
    small = da.from_array(x, 2)
    y = ow.avg_pool1d(small, **attributes)
    dx = ow.avg_pool1d_backward(y, small, **attributes)
    for function, inputs, result in ((ow.avg_pool1d, [x], y), (ow.avg_pool1d_backward, [y.compute(), x], dx)):
        operator = ow.declaration(function)
        call = operator.check(dict(zip(operator.inputs, map(spec_of, inputs), strict=True)) | attributes)
        assert judge(call, inputs, result.compute()) is None


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_indices_from_every_chunk_to_every_chunk(dtype):
    rng = np.random.default_rng(3)
    for trial in range(18):
        slots, count = rng.integers(1, 150, 2)
        indices = rng.integers(slots, size=count, dtype=np.int32)
        if trial % 3 == 1:
            indices.sort()
        elif trial % 3 == 2:
            indices[rng.random(count) < 0.8] = indices[0]
        x, updates = (rng.uniform(-99, 99, length).astype(dtype) for length in (slots, count))
        check(rng, ow.index_add, [x, indices, updates], {"alpha": 1 + trial % 2}, most_cuts=60)
        check(rng, ow.gather, [x, indices], {}, most_cuts=60)


def test_rows_take_several_rounds_to_reach_their_chunks():
    rng = np.random.default_rng(4)
    x, updates = (rng.integers(-9, 9, (3, length)).astype(np.float32) for length in (40, 90))
    indices = np.minimum(rng.integers(80, size=90), 39).astype(np.uint8)
    lazy = da.from_array(x, 2), da.from_array(indices, 7), da.from_array(updates, (2, 5))
    np.testing.assert_array_equal(ow.index_add(*lazy, axis=1), ow.index_add(x, indices, updates, axis=1))
    np.testing.assert_array_equal(ow.gather(lazy[0], lazy[1], axis=1), x[:, indices])


def test_a_users_map_with_lags_positions_and_another_shape(monkeypatch):
    monkeypatch.setattr("opwright.core.registry.FUNCTIONS", dict(FUNCTIONS))
    floats = ow.DTypeVar("float32")

    def lower(x, z, offset, y):
        return Map(element(x, lag=5) + element(z, lag=2) * cast(position(), "float32") + element(offset), y)

    def oracle(x, z, offset):
        y = np.roll(x.ravel(), 5) + np.roll(z.ravel(), 2) * np.arange(x.size) + offset
        y[:5] = 0
        return y.reshape(x.shape)

    tensors = {"inputs": dict.fromkeys(["x", "z", "offset"], floats), "outputs": {"y": floats}}

    @ow.operator(**tensors, shape=lambda x: x.shape, lower=lower, oracle=oracle, cases=[])
    def echo(x, z, offset): ...

    rng = np.random.default_rng(5)
    for _ in range(25):
        shape = rng.integers(2, 6, rng.integers(1, 4))
        x, z, offset = (rng.integers(9, size=each).astype(np.float32) for each in (shape, shape[::-1], (1,)))
        check(rng, echo, [x, z, offset], {}, most_cuts=2)
