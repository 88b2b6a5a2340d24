"""The operator contract, statement by statement. The declarations hold further literal examples."""

import pickle
from fractions import Fraction
from math import inf, nan

import ml_dtypes
import numpy as np
import psutil
import pytest
from support.fences import Fences

import opwright as ow
from opwright.arrays.ndarray import BACKENDS
from opwright.backends.cpu import SHARED_VARIANTS
from opwright.backends.cpu.jit.variants import Variant
from opwright.core.dtypes import BY_NAME
from opwright.core.handlers import forget_plans

bfloat16 = ml_dtypes.bfloat16
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


class OnBackend:
    def __init__(self, backend):
        self.backend = backend

    def __getattr__(self, name):
        return ow.with_backend(getattr(ow, name), self.backend)


@pytest.fixture(params=BACKENDS)
def op(request):
    return OnBackend(request.param)


def accepted(function, name):
    return {dtypes[name].name for dtypes in ow.declaration(function).dtype_combinations()}


def test_the_dtypes_of_each_operator():
    """Those that the contract promises. An operator may gain more."""
    assert accepted(ow.adjacent_difference, "x") >= {*INTEGERS, *FLOATS, "bool"}
    assert accepted(ow.adjacent_difference, "y") >= {"int32", "int64"}
    assert accepted(ow.unpack, "x") >= {*INTEGERS, *FLOATS, "bool", "complex32", "complex64", "complex128"}
    assert accepted(ow.index_add, "x") >= {*INTEGERS, *FLOATS}
    assert accepted(ow.index_add, "indices") >= {*INTEGERS}
    assert accepted(ow.compare_and_bitpack, "x") >= {*INTEGERS, *FLOATS, "bool"}
    assert accepted(ow.avg_pool1d, "x") >= {*FLOATS}
    assert accepted(ow.avg_pool1d_avg_matrix, "x") >= {*INTEGERS[:5], "float16", "float32", "float64"}


class TestErrors:
    @pytest.mark.parametrize(
        ("call", "kind", "words"),
        [
            (lambda: ow.avg_pool1d([1, 2], ksize=2), TypeError, "avg_pool1d: x has dtype int64; expected float16"),
            (lambda: ow.unpack([1], axis=3), ValueError, "unpack: axis is 3; expected -1 to 0"),
            (lambda: ow.unpack([1], axis=0.0), ValueError, "unpack: axis is 0.0; expected an integer"),
            (lambda: ow.unpack([[1], []]), ValueError, "unpack: x is a ragged list"),
            (lambda: ow.pack([np.ones((1,) * 64)]), ValueError, "pack: the result would have rank 65"),
            (lambda: ow.astype([1], dtype="(,"), TypeError, "astype: dtype is"),
            (lambda: ow.astype([1], dtype=None), TypeError, "astype: dtype is None"),
            (lambda: ow.unpack({1}), TypeError, "unpack: x is a set; expected a NumPy array or a list"),
            (lambda: ow.avg_pool1d([1.0], ksize=1, pads=0.5), ValueError, "pads is 0.5; expected"),
            (lambda: ow.avg_pool1d([1.0], ksize=2**70), ValueError, "ksize is too large"),
            (
                lambda: ow.index_add([1], [0, 7], [1, 1]),
                IndexError,
                "index_add: indices holds 7 at position 1; expected",
            ),
            (
                lambda: ow.index_add(np.ones(1, "f4"), [0], np.ones(1)),
                TypeError,
                "updates has dtype float64; expected x's",
            ),
        ],
    )
    def test_the_message_names_operator_argument_and_remedy(self, call, kind, words):
        with pytest.raises(kind, match=words) as caught:
            call()
        assert isinstance(caught.value, ow.OpError)
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)

    def test_a_cached_plan_lets_no_bad_call_through(self):
        x, indices = np.ones(4), np.zeros(4, np.int64)
        ow.avg_pool1d(x, ksize=1, pads=(0, 0))
        ow.index_add(x, indices, x)
        for attributes in ({"ksize": True}, {"ksize": 1.0}, {"ksize": 1, "pads": (0.0, 0)}):
            with pytest.raises(ow.ArgumentTypeError):
                ow.avg_pool1d(x, **attributes)
        with pytest.raises(ow.DTypeError, match="masked"):
            ow.avg_pool1d(np.ma.array(x), ksize=1, pads=(0, 0))
        with pytest.raises(IndexError, match=r"^index_add: "):
            ow.index_add(x, indices - 1, x)

    def test_attributes_are_keyword_only(self):
        with pytest.raises(TypeError, match=r"by position; expected a keyword, as in unpack\(x, axis=0\)"):
            ow.unpack([1], 0)


class TestAdjacentDifference:
    @pytest.mark.parametrize("dtype", FLOATS)
    def test_values_are_compared(self, op, dtype):
        y = op.adjacent_difference(np.array([2, nan, nan, 0.0, -0.0, inf, inf] * 20, dtype))
        assert y.dtype == np.int32
        assert y.tolist() == [0, 1, 1, 1, 0, 1, 0] + [1, 1, 1, 1, 0, 1, 0] * 19

    def test_the_first_element_is_zero_even_for_nan(self, op):
        assert op.adjacent_difference([nan]).tolist() == [0]

    def test_the_running_sum_numbers_the_runs(self, op):
        assert op.adjacent_difference([5, 5, 2, 2, 2, 5, 9], y_dtype=np.int64).cumsum().tolist() == [
            0,
            0,
            1,
            1,
            1,
            2,
            3,
        ]

    def test_large_integers_stay_exact(self, op):
        assert op.adjacent_difference([1, 2**64 - 2, 2**64 - 1, 2**64 - 1]).tolist() == [0, 1, 1, 0]

    def test_every_true_byte_is_true(self, op):
        assert op.adjacent_difference(np.array([1, 2, 0], np.uint8).view(bool)).tolist() == [0, 0, 1]


class TestUnpack:
    def test_rank_one_gives_arrays_of_rank_zero(self, op):
        assert [(type(y), y.shape) for y in op.unpack([1, 2])] == [(np.ndarray, ())] * 2

    @pytest.mark.parametrize("dtype", [*FLOATS, "complex32", "complex64"])
    def test_every_bit_survives(self, op, dtype):
        bits = np.random.default_rng(0).integers(0, 256, (500, 3, BY_NAME[dtype].size), np.uint8)
        bits[::2, :, -1] = 0x7F  # Many NaNs with payloads, signalling ones among them.
        parts = op.unpack(bits.view(BY_NAME[dtype].numpy)[..., 0], axis=1)
        assert isinstance(parts, tuple)
        assert all(part.flags.c_contiguous for part in parts)
        assert [part.tobytes() for part in parts] == [bits[:, place].tobytes() for place in range(3)]

    @pytest.mark.parametrize("dtype", ["S3", ">U2", "datetime64[s]", "longdouble", "i1,>f4", ml_dtypes.float8_e5m2])
    def test_any_fixed_width_dtype(self, op, dtype):
        x = np.arange(600).reshape(100, 6).astype(dtype)[:, ::2]
        assert all(np.array_equal(y, x[:, place]) for place, y in enumerate(op.unpack(x, axis=1)))

    def test_one_variant_serves_every_dtype_of_a_width(self, monkeypatch):
        used, address = {}, Variant.address
        monkeypatch.setattr(Variant, "address", lambda variant: used[name].add(variant) or address(variant))
        forget_plans()
        for name in ("int32", "uint32", "float32", "complex32"):
            used[name] = set(SHARED_VARIANTS)
            for shape in ((500, 3), (40, 30), (50, 3, 40)):
                ow.unpack(np.zeros(shape, BY_NAME[name].numpy), axis=1)
        assert all(variants == used["int32"] != set(SHARED_VARIANTS) for variants in used.values())


class TestIndexAdd:
    @pytest.mark.parametrize(("dtype", "total"), [("float16", 3000), ("bfloat16", 3008)])
    @pytest.mark.parametrize("width", [1, 40, 3000])
    def test_halves_round_once(self, op, dtype, total, width):
        y = op.index_add(np.zeros((1, width), dtype), np.zeros(3000, np.int32), np.ones((3000, width), dtype))
        assert y.astype(float).tolist() == [[total] * width]

    def test_x_added_into_itself(self, op):
        x = np.array([1, 2, 3])
        assert op.index_add(x, [1, 2, 0], x, out=x) is x
        assert x.tolist() == [4, 3, 5]

    def test_x_as_its_own_indices(self, op):
        x = np.array([1, 2, 0])
        assert op.index_add(x, x, [5, 6, 7], out=x).tolist() == [8, 7, 6]

    @pytest.mark.parametrize("dtype", ["float32", "float16"])
    @pytest.mark.parametrize(
        ("slots", "width", "count"),
        [(3, 1, 2), (3, 1, 400_000), (200_000, 1, 200_000), (9000, 70, 9000), (9000, 70, 9)],
    )
    @pytest.mark.parametrize("bad", [-1, "length"])
    def test_a_bad_index_leaves_x_and_out_unchanged(self, op, dtype, slots, width, count, bad):
        x, out, indices = np.ones((slots, width), dtype), np.ones((slots, width), dtype), np.arange(count) % slots
        indices[-1] = slots if bad == "length" else bad
        for target in (x, out, None):
            with pytest.raises(IndexError, match=f"position {count - 1}"):
                op.index_add(x, indices, np.ones((count, width), dtype), out=target)
        assert (x == 1).all()
        assert (out == 1).all()

    @pytest.mark.parametrize("shape", [(0,), (3, 0)])
    def test_indices_are_checked_even_with_nothing_to_add(self, op, shape):
        with pytest.raises(IndexError):
            op.index_add(np.ones(shape), [3], np.ones((1, *shape[1:])))

    def test_a_huge_unsigned_index_does_not_wrap(self, op):
        with pytest.raises(IndexError, match=str(2**64 - 1)):
            op.index_add([1], np.array([2**64 - 1], np.uint64), [1])

    @pytest.mark.parametrize("dtype", ["float32", "float16"])
    @pytest.mark.parametrize(("width", "count"), [(1, 3000), (1, 500_000), (64, 50), (4096, 50)])
    @pytest.mark.parametrize("step", [1, 2])
    def test_in_place_touches_only_the_slices_named(self, op, dtype, width, count, step):
        slots = 4 * 4096 // width * 4
        x = Fences().empty((slots, width * step), dtype)[:, ::step]
        x[:] = 1
        Fences.write_protect(x[slots // 2 :])  # A write there, even of the same value, ends the process.
        op.index_add(x, np.arange(count) % 2, np.full((count, width), 2.0**-12, dtype), out=x)
        assert (x[:2] == np.array(1 + count / 2**13, dtype)).all()
        assert (x[2:] == 1).all()

    def test_integers_wrap(self, op):
        assert op.index_add(np.array([120], np.int8), [0, 0], [5, 5]).tolist() == [-126]
        assert op.index_add(np.array([1], np.uint8), [0], [1], alpha=-2).tolist() == [255]
        assert op.index_add([0], [0], [2**53 + 1], alpha=3).tolist() == [3 * 2**53 + 3]

    def test_alpha_is_not_rounded_to_a_half(self, op):
        assert op.index_add(np.zeros(1, bfloat16), [0, 0, 0], [1, 1, 1], alpha=85.2).tolist() == [256]


class TestCompareAndBitpack:
    @pytest.mark.parametrize(
        ("dtype", "value", "threshold", "exceeds"),
        [
            ("int8", 0, -0.5, True),
            ("uint8", 255, 300, False),
            ("uint8", 0, -1, True),
            ("int8", -128, -128, False),
            ("int8", -128, -128.5, True),
            ("int8", 5, nan, False),
            ("int8", -128, -inf, True),
            ("int64", 2**53 + 1, float(2**53), True),
            ("uint64", 2**64 - 1, 2**64 - 2, True),
            ("uint64", 2**64 - 1, 10**400, False),
            ("float32", 0.1, 0.1, False),
            ("float16", 0.3, 0.3, False),
            ("bfloat16", 0.1, 0.1, False),
            ("float16", inf, 70000, False),
            ("float64", inf, 10**400, False),
            ("float32", nan, -inf, False),
            ("float32", 1, nan, False),
            ("float32", 1, np.float32(0.5), True),
            ("bool", True, 1, True),
            ("bool", False, -1, False),
        ],
    )
    def test_a_number_as_threshold(self, op, dtype, value, threshold, exceeds):
        assert op.compare_and_bitpack(np.full(136, value, dtype), threshold).tolist() == [255 * exceeds] * 17

    def test_an_array_threshold_is_read_on_each_call(self, op):
        x, threshold = np.arange(1, 9), np.array(6)
        assert op.compare_and_bitpack(x, threshold).tolist() == [3]
        threshold[()] = 4
        assert op.compare_and_bitpack(x, threshold).tolist() == [15]

    def test_an_empty_shape(self, op):
        y = op.compare_and_bitpack(np.zeros((2, 0, 3, 16)), 0)
        assert (y.shape, y.dtype) == ((2, 0, 3, 2), np.uint8)


@pytest.mark.parametrize(
    ("width", "ksize", "strides", "pads", "ceil_mode", "count_include_pad", "divisors"),
    [
        (6, 3, 2, (1, 1), False, False, [2, 3, 3]),
        (6, 3, 2, (1, 1), True, False, [2, 3, 3, 1]),
        (6, 3, 2, (1, 1), True, True, [3, 3, 3, 2]),
        (5, 2, 2, (1, 1), True, False, [1, 2, 2]),
        (5, 3, 2, (0, 2), False, False, [3, 3, 1]),
        (4, 1, 2, (0, 0), True, False, [1, 1]),
        (1, 1, 2, (1, 2), False, True, [1]),
    ],
)
def test_pooling_windows(op, width, ksize, strides, pads, ceil_mode, count_include_pad, divisors):
    given = {
        "ksize": ksize,
        "strides": strides,
        "pads": pads,
        "ceil_mode": ceil_mode,
        "count_include_pad": count_include_pad,
    }
    count, weights = len(divisors), 1 / np.array(divisors)
    for layout, source, expected in [
        ("NCHW", (2, 3, 4, width), np.broadcast_to(weights, (1, 16, 1, count))),
        ("NHWC", (2, 3, width, 4), np.broadcast_to(weights[:, None], (1, 1, count, 16))),
        ("NC1HWC0", (2, 3, 4, width, 16), np.broadcast_to(weights[:, None], (1, 1, 1, count, 16))),
    ]:
        for dtype in ("float64", "float16", "int8"):
            matrix = op.avg_pool1d_avg_matrix(np.empty(source, dtype), format=layout, **given)
            np.testing.assert_array_equal(matrix, expected.astype(dtype), strict=True)
    padded = [0] * pads[0] + [2**place for place in range(width)]
    means = [float(Fraction(sum(padded[j * strides : j * strides + ksize]), d)) for j, d in enumerate(divisors)]
    assert op.avg_pool1d(2.0 ** np.arange(width), **given).tolist() == means


class TestAvgPool1d:
    @pytest.mark.parametrize("intruder", [nan, inf, 1e30])
    @pytest.mark.parametrize("ksize", [3, 25, 200, 20_000])
    @pytest.mark.parametrize("channels", [1, 40])
    def test_a_value_affects_only_the_windows_that_hold_it(self, intruder, ksize, channels):
        x = np.ones((3 * ksize + 50, channels), np.float32)
        x[ksize + 20] = intruder
        y = ow.avg_pool1d(x, ksize=ksize, strides=1, axis=0)
        assert (np.concatenate([y[:21], y[ksize + 21 :]]) == 1).all()
        np.testing.assert_allclose(y[21 : ksize + 21], intruder / ksize, rtol=1e-6)

    def test_a_long_window_at_stride_one_is_not_summed_afresh(self):
        # Summed afresh, these windows would take 4e12 additions, and the test would not end.
        y = ow.avg_pool1d(np.arange(4_000_000.0), ksize=2_000_001, strides=1)
        assert np.array_equal(y, np.arange(1_000_000, 3_000_000))

    def test_huge_padding_is_not_visited(self):
        assert ow.avg_pool1d([2.0, 4.0], ksize=10**15, strides=1, pads=(10**15 - 1, 0)).tolist() == [2, 3]

    def test_an_empty_axis(self, op):
        assert op.avg_pool1d(np.empty((9, 0)), ksize=2, pads=(1, 1), count_include_pad=True).tolist() == [[0]] * 9
        with pytest.raises(ValueError, match="no element"):
            op.avg_pool1d(np.empty(0), ksize=2, pads=(1, 1))


class TestPast2To31Elements:
    """Untouched zeros take no memory, so only the results do."""

    SIZE = 2**31 + 64

    def marked(self, dtype):
        x = np.zeros(self.SIZE, dtype)
        x[-1] = 1
        return x

    def test_compare_and_bitpack(self):
        y = ow.compare_and_bitpack(self.marked(np.int8), 0)
        assert (len(y), y[-1], np.count_nonzero(y)) == (self.SIZE // 8, 1, 1)

    def test_index_add(self):
        x = self.marked(np.float16)
        assert ow.index_add(x, [self.SIZE - 1] * 2, [2, 3], out=x)[-2:].tolist() == [0, 6]

    def test_avg_pool1d(self):
        y = ow.avg_pool1d(self.marked(np.float16), ksize=64)
        assert (len(y), y[-1], np.count_nonzero(y)) == (self.SIZE // 64, 1 / 64, 1)

    @pytest.mark.skipif(psutil.virtual_memory().available < 16 << 30, reason="the results take 11 GB")
    def test_unpack_and_adjacent_difference(self):
        x = self.marked(np.int8)
        assert [(part[-1], np.count_nonzero(part)) for part in ow.unpack(x.reshape(-1, 2), axis=1)] == [(0, 0), (1, 1)]
        y = ow.adjacent_difference(x)
        assert (y[-1], np.count_nonzero(y)) == (1, 1)
