"""The kernels for windows over planes against the oracles, at sizes that reach every path, between guard pages."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from support.kernels import EXAMPLES, check, has_windows, names, pick, randoms, same_bits, seeded, size_up_to, values

import opwright as ow
from opwright.arrays.ndarray import plan_for, spec_of
from opwright.backends.cpu.pooling import channels_last, separable, short_rows
from opwright.core.handlers import forget_plans

# Most examples compile a kernel.
fewer = settings(seeded, max_examples=max(1, EXAMPLES // 3))


def along_an_axis(rng, width):
    size = size_up_to(rng, pick(rng, [3, 3, 20, width, width]))
    dilation = pick(rng, [1, 1, 1, 2, 3, size_up_to(rng, width)])
    size = pick(rng, [size, size, size, max(1, width // dilation)])
    span = (size - 1) * dilation + 1
    stride = pick(rng, [1, 1, 1, 2, 2, size_up_to(rng, 2 * span + 100, 5)])  # Each of 3 and 4 is one more variant.
    return size, stride, dilation, *(pick(rng, [0, span // 2, int(rng.integers(span + 1))]) for _ in range(2))


def problem(rng, axes, dtype):
    """An input, and the attributes that all the operators share."""
    inner = pick(rng, [1, 1, 1, 3, size_up_to(rng, 40), size_up_to(rng, 1200, 60)])
    widths, room = [], 60_000 // inner
    for _ in range(axes):
        widths.append(size_up_to(rng, room if axes == 1 else min(room, 2000), pick(rng, [1, 8, min(room, 100)])))
        room = max(9, room // widths[-1])
    rng.shuffle(widths)
    x = values(rng, (size_up_to(rng, min(room, 300)), *widths, inner), dtype)
    if rng.random() < 0.4:
        x = rng.choice(x.ravel()[:4], x.shape)  # Many ties.
    sizes, strides, dilations, *pads = zip(*(along_an_axis(rng, width) for width in widths), strict=True)
    attributes = {"ksize": sizes, "strides": strides, "dilations": dilations}
    attributes = {name: value if axes == 2 else value[0] for name, value in attributes.items()}
    return x, attributes | {"pads": tuple(np.ravel(pads, "F").tolist()), "ceil_mode": pick(rng, [False, True])}


def where(axes):
    return {"axis": 1} if axes == 1 else {"format": "NHWC"}


@pytest.mark.parametrize("axes", [1, 2])
@fewer
@given(randoms)
def test_maxima(axes, rng):
    x, attributes = problem(rng, axes, "float16")
    function = ow.max_pool1d if axes == 1 else ow.max_pool2d
    assume(has_windows(function, x, **attributes, **where(axes)))
    check(rng, function, x, **attributes, **where(axes))


@pytest.mark.parametrize(("name", "dtype"), [("avg_pool1d", "float32"), ("max_pool1d", "float16")])
@fewer
@given(randoms)
def test_windows_that_skip_nans(name, dtype, rng):
    x, attributes = problem(rng, 1, dtype)
    x = np.where(rng.random(x.shape) < pick(rng, [0.1, 0.9]), pick(rng, [np.nan, -np.nan]), x).astype(dtype)
    assume(has_windows(getattr(ow, name), x, **attributes, axis=1))
    check(rng, getattr(ow, name), x, **attributes, axis=1, skip_nan=True)


@pytest.mark.parametrize("name", ["avg_pool1d", "max_pool1d"])
def test_minus_infinity_is_not_skipped(name):
    x = np.float32([np.nan, -np.inf, np.nan, np.nan])
    np.testing.assert_array_equal(getattr(ow, name)(x, ksize=2, strides=1, skip_nan=True), [-np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("axes", [1, 2])
@fewer
@given(randoms)
def test_means_and_their_transposes(axes, rng):
    x, attributes = problem(rng, axes, "float32")
    attributes |= where(axes) | {"count_include_pad": pick(rng, [False, True])}
    forward, backward = (getattr(ow, f"avg_pool{axes}d{ending}") for ending in ("", "_backward"))
    pooled = has_windows(forward, x, **attributes)
    assume(pooled)
    check(rng, forward, x, **attributes)
    check(rng, backward, values(rng, pooled.sizes, x.dtype.name), x, **attributes)


@pytest.mark.parametrize("axes", [1, 2])
@fewer
@given(randoms)
def test_first_maxima(axes, rng):
    x, attributes = problem(rng, axes, "bfloat16")
    pooled = has_windows(ow.max_pool_indices, x, **attributes, axis=axes)
    assume(pooled)
    with mock.patch.object(separable, "_NARROW_POSITIONS", 0 if rng.random() < 0.3 else separable._NARROW_POSITIONS):
        check(rng, ow.max_pool_backward, values(rng, pooled.sizes, x.dtype.name), x, **attributes, axis=axes)
        function, *inputs = pick(rng, [(ow.max_pool_indices,), (ow.max_pool_take, values(rng, x.shape, x.dtype.name))])
        check(rng, function, *inputs, x, **attributes, axis=axes)


@pytest.mark.parametrize("dtype", names("floats int8 uint16 int32 uint64"))
@settings(seeded, max_examples=max(1, EXAMPLES // 20))
@given(randoms)
def test_small_windows(dtype, rng):
    """Each of these has a kernel of its own."""
    inner, size = pick(rng, [1, 1, 3, size_up_to(rng, 200)]), (size_up_to(rng, 4), size_up_to(rng, 5))
    x = values(rng, (size_up_to(rng, 4), size_up_to(rng, 20, 8), size_up_to(rng, 9000 // inner, 9), inner), dtype)
    attributes = {"ksize": size, "strides": (size_up_to(rng, 3), pick(rng, [1, 2, 2, size_up_to(rng, 9)]))}
    attributes |= {"pads": tuple(int(rng.integers(each)) for each in np.repeat(size, 2)), "format": "NHWC"}
    function = pick(rng, [ow.max_pool2d, ow.avg_pool2d]) if "float" in dtype else ow.max_pool2d
    check(rng, function, x, **attributes, dilations=pick(rng, [1, 1, 2]))


@pytest.mark.exhaustive(dtype=["bfloat16", "float16", "float64", "int64"])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "bfloat16", "float16", "float64", "int64"])
@fewer
@given(randoms)
def test_short_rows_give_the_bits_of_long_ones(dtype, rng):
    inner, height, width = pick(rng, [1, 1, 2]), size_up_to(rng, 40, 10), size_up_to(rng, 15, 12)
    x = values(rng, (size_up_to(rng, 200, 32), height, width, inner), dtype)
    pads = pick(rng, [(0, 0, 0, 0), (1, 0, 1, 1), (0, 1, 2, 0), (0, 0, 0, 1)])
    attributes = {"ksize": (2, 3), "strides": 1, "pads": pads, "dilations": pick(rng, [1, 1, 2]), "format": "NHWC"}
    function = ow.max_pool2d
    if "float" in dtype and rng.random() < 0.7:
        function, attributes = ow.avg_pool2d, attributes | {"count_include_pad": pick(rng, [False, True])}
    check(rng, function, x, **attributes)
    call = ow.declaration(function).check({"x": spec_of(x)} | attributes)
    with mock.patch.object(short_rows, "prepare", wraps=short_rows.prepare) as prepare:
        found = plan_for(call, [x], None)(None, x)
    assert prepare.called
    with mock.patch.object(short_rows, "suits", return_value=False):
        assert same_bits(found, plan_for(call, [x], None)(None, x))


@pytest.mark.exhaustive(dtype=["float16", "float64", "uint8", "int64"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64", "uint8", "int64"])
@fewer
@given(randoms)
def test_small_planes(dtype, rng):
    x = values(rng, (size_up_to(rng, 700, 8), 1, size_up_to(rng, 12), size_up_to(rng, 9)), dtype)
    x = pick(rng, [x, rng.choice(x.ravel()[:4], x.shape)])
    size = size_up_to(rng, 4), size_up_to(rng, 4)
    attributes = {"ksize": size, "strides": (size_up_to(rng, 3), 2), "dilations": pick(rng, [1, 1, 2])}
    attributes |= {"pads": tuple(int(rng.integers(each)) for each in np.repeat(size, 2))}
    pooled = has_windows(ow.max_pool2d, x, **attributes)
    assume(pooled and pooled.sizes[-1] <= 5)
    calls, dy = [(ow.max_pool2d,), (ow.max_pool_indices,)], values(rng, pooled.sizes, dtype)
    if "float" in dtype:
        calls += [(ow.avg_pool2d,), (ow.avg_pool2d_backward, dy), (ow.max_pool_backward, dy)]
        calls += [(ow.max_pool_take, values(rng, x.shape, dtype))]
    function, *inputs = pick(rng, calls)
    check(rng, function, *inputs, x, **attributes)


@fewer
@given(randoms)
def test_the_order_of_the_axes_in_memory_changes_no_bit(rng):
    def turned(x):
        return np.moveaxis(np.moveaxis(x, innermost, -1).copy(), -1, innermost)

    innermost = pick(rng, [1, 1, 0, 2])
    x = rng.standard_normal((size_up_to(rng, 9), size_up_to(rng, 150, 20), size_up_to(rng, 30, 9), 28), np.float32)
    attributes = pick(rng, [{"ksize": (3, 3)}, {"ksize": (3, 3), "strides": 2, "pads": 1}, {"ksize": x.shape[2:]}])
    dy = values(rng, ow.avg_pool2d(x, **attributes).shape, "float32")
    calls = [(ow.avg_pool2d, x), (ow.max_pool2d, x), (ow.avg_pool2d_backward, dy, x), (ow.max_pool_backward, dy, x)]
    function, *inputs = pick(rng, calls)
    limits = {"_PART_BYTES": pick(rng, [0, 200_000]), "_MOST_BUFFER_BYTES": pick(rng, [120_000, 1 << 23])}
    with mock.patch.multiple(channels_last, **limits):
        result = function(*[pick(rng, [turned, turned, np.array])(each) for each in inputs], **attributes)
    assert same_bits(result, function(*inputs, **attributes))


@pytest.mark.parametrize("function", [ow.max_pool2d, ow.avg_pool2d])
@pytest.mark.parametrize("most_bytes", [120_000, 1 << 23])
def test_channels_last_into_a_result_in_c_order(function, most_bytes, monkeypatch):
    monkeypatch.setattr(channels_last, "_MOST_BUFFER_BYTES", most_bytes)
    attributes = {"ksize": 3, "strides": 2, "pads": 1}
    for images in (5, 6, 7):
        x = np.moveaxis(np.random.default_rng(images).standard_normal((images, 21, 28, 48), np.float32), -1, 1)
        expected = function(x.copy(), **attributes)
        assert same_bits(function(x, **attributes, out=np.empty_like(expected)), expected)


@pytest.mark.parametrize("most_bytes", [120_000, 1 << 23])
@pytest.mark.parametrize("channels_last_in_memory", [False, True])
def test_a_cropped_batch(channels_last_in_memory, most_bytes, monkeypatch):
    monkeypatch.setattr(channels_last, "_MOST_BUFFER_BYTES", most_bytes)
    forget_plans()

    def pool(x):
        return ow.max_pool2d(x, ksize=3, strides=2, pads=1)

    fused = ow.fuse(lambda x: pool(x[:, 2:, 1:-1, 1:-1]))
    for images in (17, 18, 19):
        x = np.random.default_rng(images).standard_normal((images, 16, 16, 16), np.float32)
        x = np.moveaxis(x, -1, 1) if channels_last_in_memory else x
        expected = pool(x[:, 2:, 1:-1, 1:-1].copy())
        assert same_bits(pool(x[:, 2:, 1:-1, 1:-1]), expected)
        assert same_bits(fused(x), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@fewer
@given(randoms)
def test_windows_that_abut(dtype, rng):
    inner, size = pick(rng, [1, 1, 3, size_up_to(rng, 100)]), (size_up_to(rng, 5), pick(rng, [2, size_up_to(rng, 20)]))
    x = values(rng, (size_up_to(rng, 4), size_up_to(rng, 12, 5), size_up_to(rng, 9000 // inner, 20), inner), dtype)
    pads = tuple(pick(rng, [0, int(rng.integers(each))]) for each in np.repeat(size, 2))
    attributes = {"ksize": size, "pads": pads, "format": "NHWC", "ceil_mode": pick(rng, [False, True])}
    check(rng, ow.avg_pool2d_backward, values(rng, ow.avg_pool2d(x, **attributes).shape, dtype), x, **attributes)


@pytest.mark.parametrize("function", [ow.max_pool2d, ow.avg_pool2d])
@pytest.mark.parametrize("plane", [(7, 7), (16, 16)])
def test_whole_planes(function, plane):
    rng = np.random.default_rng(0)
    check(rng, function, values(rng, (5, 61, *plane), "bfloat16"), ksize=plane)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_is_in_order(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(ow.Spec((), dtype).dtype.numpy)
    pairs = np.stack([halves, np.random.default_rng(0).permutation(halves)], 1)
    with np.errstate(invalid="ignore"):
        wide = pairs.astype(np.float32)
        np.testing.assert_array_equal(ow.max_pool1d(pairs, ksize=2).astype(np.float32), wide.max(1, keepdims=True))
    np.testing.assert_array_equal(ow.max_pool_indices(pairs, ksize=2, strides=1), wide.argmax(1, keepdims=True))


def test_halves_round_once():
    """Rounding either axis's sums or means to float16 would give 512, or overflow."""
    assert ow.avg_pool2d(np.float16([[2048, 1], [1, 0]]), ksize=2) == 512.5
    assert ow.avg_pool2d(np.full((9, 10), 60000, np.float16), ksize=9, strides=1).tolist() == [[60000, 60000]]


def test_a_window_may_be_far_larger_than_the_data():
    x, far = np.float32([[1, 5], [3, 2]]), 1 << 40
    attributes = {"ksize": far, "strides": far // 2, "pads": far - 1}
    assert ow.max_pool2d(x, **attributes).tolist() == [[1, 5, 5], [3, 5, 5], [3, 3, 2]]
    assert ow.avg_pool2d(x, **attributes).tolist() == [[1, 3, 5], [2, 2.75, 3.5], [3, 2.5, 2]]
    assert ow.avg_pool2d_backward(np.full((3, 3), 4, np.float32), x, **attributes).tolist() == [[9, 9], [9, 9]]
    spaced = {"ksize": 2, "strides": far, "pads": far, "dilations": far}
    assert ow.max_pool2d(x, **spaced).tolist() == [[1, 1], [1, 1]]


def pooling(rng, width):
    size = size_up_to(rng, pick(rng, [4, 40, width, width]))
    return {
        "ksize": size,
        "strides": pick(rng, [1, 1, 1, 2, 3, size, size_up_to(rng, 2 * size + 200)]),
        "pads": tuple(pick(rng, [0, 0, size // 2, int(rng.integers(size + 3))]) for _ in range(2)),
        "ceil_mode": pick(rng, [False, True]),
        "count_include_pad": pick(rng, [False, True]),
    }


@pytest.mark.parametrize("dtype", names("floats"))
@pytest.mark.exhaustive(dtype=["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("channels_last", [False, True])
@seeded
@given(randoms)
def test_avg_pool1d(dtype, channels_last, rng):
    inner = size_up_to(rng, 700, 2) if channels_last else 1
    width = size_up_to(rng, 40_000 // inner + 150, pick(rng, [1, 100]))
    x = values(rng, (size_up_to(rng, 100_000 // (width * inner)), width, inner), dtype)
    attributes = pooling(rng, width) | {"axis": 1}
    assume(has_windows(ow.avg_pool1d, x, **attributes))
    check(rng, ow.avg_pool1d, x, **attributes)
    check(rng, ow.avg_pool1d_backward, values(rng, ow.avg_pool1d(x, **attributes).shape, dtype), x, **attributes)


@seeded
@given(randoms)
def test_avg_pool1d_avg_matrix(rng):
    width = size_up_to(rng, 20_000)
    layout, shape = pick(
        rng, [("NCHW", (1, 1, 1, width)), ("NHWC", (1, 1, width, 1)), ("NC1HWC0", (1, 1, 1, width, 1))]
    )
    x = np.zeros(shape, pick(rng, ["float32", "float16", "float64", "int8", "int64"]))
    attributes = pooling(rng, width) | {"format": layout}
    assume(has_windows(ow.avg_pool1d_avg_matrix, x, **attributes))
    check(rng, ow.avg_pool1d_avg_matrix, x, **attributes)
