"""What every operator promises about its inputs, its result and `out`."""

import numpy as np
import pytest

import opwright as ow
from opwright.testing.judge import flatten

INDICES = np.array([2, 0, 2, 5, 1, 1])
CALLS = {
    "adjacent_difference": lambda x, **out: ow.adjacent_difference(x, **out),
    "compare_and_bitpack": lambda x, **out: ow.compare_and_bitpack(x, 0.5, **out),
    "index_add": lambda x, **out: ow.index_add(x, INDICES, x, **out),
    "avg_pool1d": lambda x, **out: ow.avg_pool1d(x, ksize=3, strides=1, pads=(1, 1), **out),
    "unpack": lambda x: ow.unpack(x),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
each_call_with_out = pytest.mark.parametrize("call", list(CALLS.values())[:-1], ids=list(CALLS)[:-1])


@pytest.fixture
def x():
    return np.random.default_rng(0).integers(0, 3, (6, 64)).astype(np.float64)


def assert_same(got, expected):
    for a, b in zip(flatten(got), flatten(expected), strict=True):
        assert type(a) is np.ndarray
        np.testing.assert_array_equal(a, b, strict=True)


@each_call
def test_the_result_shares_no_memory_with_the_input(call, x):
    assert not any(np.shares_memory(y, x) for y in flatten(call(x)))


@each_call
def test_lists_broadcasts_and_memory_maps(call, x, tmp_path):
    assert_same(call(x.tolist()), call(x))
    for source in (x[:1], x[:, :1], x[0, 0]):
        broadcast = np.broadcast_to(source, x.shape)
        assert_same(call(broadcast), call(broadcast.copy()))
    np.save(tmp_path / "x.npy", x)
    assert_same(call(np.load(tmp_path / "x.npy", mmap_mode="r")), call(x))


@each_call
def test_masks_are_refused(call, x):
    for masked in (np.ma.array(x), list(np.ma.array(x))):
        with pytest.raises(ow.DTypeError, match="masked"):
            call(masked)


def test_a_list_of_integers_takes_a_narrower_dtype_that_holds_it():
    assert ow.unpack_bits([131]).tolist() == [1, 0, 0, 0, 0, 0, 1, 1]
    with pytest.raises(ow.DTypeError):
        ow.unpack_bits([256])


def test_an_attribute_may_be_a_long_array():
    assert [part.tolist() for part in ow.split(range(100), sizes=np.ones(100, int))] == [[n] for n in range(100)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ow.group_reduce(np.ones((1, 1000)), [0], size=2**56),
        lambda: ow.run_length_decode(np.ones((1, 2**16)), [2**47]),
        lambda: ow.run_length_decode(np.ones((1, 0, 2**16)), [2**47]),
        lambda: ow.avg_pool2d([[1.0]], ksize=1, pads=2**40, count_include_pad=True),
        lambda: ow.concat([np.broadcast_to(np.uint8(1), 2**62)] * 4),
    ],
)
def test_a_result_that_no_memory_could_hold_is_refused(make):
    with pytest.raises(ow.ShapeError, match=r"\w: the result would have shape"):
        make()


def test_a_list_takes_the_dtype_of_the_arrays_beside_it():
    assert ow.index_add(np.zeros(2, np.float32), [1], [3]).dtype == np.float32
    assert ow.index_add([1, 2], [1], [0.5]).tolist() == [1, 2.5]
    assert ow.index_add([1, 2], [], []).tolist() == [1, 2]
    for updates in ([0.5], [300]):
        with pytest.raises(ow.DTypeError):
            ow.index_add(np.zeros(2, np.int8), [1], updates)


@each_call_with_out
def test_out_is_filled_and_returned(call, x, tmp_path):
    expected = call(x)
    for out in (np.empty_like(expected), np.memmap(tmp_path / "y", expected.dtype, "w+", shape=expected.shape)):
        assert call(x, out=out) is out
        assert_same(np.asarray(out), expected)


@each_call_with_out
@pytest.mark.parametrize("offset", [0, 8, 400])
def test_out_that_overlaps_an_input(call, x, offset):
    expected = call(x)
    call(x, out=np.empty_like(expected))  # The plan is now cached for arrays that do not overlap.
    memory = np.zeros(2 * x.size)
    memory[: x.size] = x.ravel()
    out = np.ndarray(expected.shape, expected.dtype, memory, offset)
    assert_same(call(memory[: x.size].reshape(x.shape), out=out), expected)


def test_in_place_with_strided_updates_from_the_same_memory():
    memory = np.arange(12.0)
    ow.index_add(memory, [9, 6, 3, 0], memory[9::-3], alpha=2, out=memory[:])
    assert memory.tolist() == [0, 1, 2, 9, 4, 5, 18, 7, 8, 27, 10, 11]


@each_call_with_out
def test_a_bad_out_is_refused(call, x):
    good = np.zeros_like(call(x))
    call(x, out=good)
    read_only = good.copy()
    read_only.flags.writeable = False
    colliding = np.lib.stride_tricks.as_strided(good, strides=(good.itemsize, good.itemsize))
    for out, error in [
        (good[1:], ow.ShapeError),
        (good.astype(np.complex64), ow.DTypeError),
        (good.tolist(), ow.DTypeError),
        (np.ma.array(good), ow.DTypeError),
        (read_only, ow.ShapeError),
        (colliding, ow.ShapeError),
    ]:
        with pytest.raises(error, match=": out "):
            call(x, out=out)
