"""Row-wise functions against the same calls unfused, bit for bit, between guard pages and on any threads."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from support.fences import LAYOUTS, fenced
from support.kernels import EXAMPLES, pick, randoms, same_bits, seeded, size_up_to, values
from support.replays import rehearsals

import opwright as ow
from opwright.backends import cpu
from opwright.backends.cpu.reductions import rowwise
from opwright.backends.cpu.runtime import jobs
from opwright.bench.suites import rowwise as suite
from opwright.bench.suites.fused import fused_for

ALONG = {"axis": -1, "keepdims": True}
pytestmark = pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")


def layer_norm(x, other, weight):
    centred = x + other - ow.mean(x + other, **ALONG)
    return (centred / ow.sqrt(ow.mean(centred * centred, **ALONG) + 1e-5) * (1 + weight),)


def softmax_and_sums(x, other, weight):
    powers = ow.exp(x - ow.max(x, **ALONG))
    shares = powers / ow.sum(powers, **ALONG)
    leading = tuple(range(x.ndim - 1))
    return (
        powers,
        shares * weight,
        ow.sum(shares * other, axis=leading),
        ow.sum(x, axis=leading),
        ow.sum(powers, axis=-1),
    )


def mixed_types(x, other, weight):
    above, wide = x > weight, ow.astype(other, dtype="float64")
    counts, scales = ow.sum(above, **ALONG), ow.mean(wide * wide, **ALONG)
    codes = ow.astype(ow.where(ow.any(above, **ALONG), wide / scales, 0), dtype="int8")
    return codes, counts, above & (x > ow.min(other, **ALONG)), ow.sum(other * x, axis=-1)


def statistics(x, other, weight):
    scores = (x - ow.mean(x, skip_nan=True, **ALONG)) / ow.std(x, ddof=1, **ALONG)
    return scores - ow.logsumexp(other * weight, **ALONG), ow.norm(scores, axis=-1)


def one_kernel(function, *inputs):
    return len(function.graph(*inputs).explain().splitlines()) == 1


def assert_same(found, expected):
    assert [(a.shape, a.dtype) for a in found] == [(b.shape, b.dtype) for b in expected]
    assert [same_bits(a, b) for a, b in zip(found, expected, strict=True)] == [True] * len(expected)


def inputs_of(rng, shape, dtype):
    return [rng.standard_normal(each).astype(ow.Spec((), dtype).dtype.numpy) for each in (shape, shape, shape[-1:])]


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        (layer_norm, "float32"),
        (layer_norm, "bfloat16"),
        (softmax_and_sums, "float32"),
        (softmax_and_sums, "float16"),
        (softmax_and_sums, "float64"),
        (mixed_types, "float32"),
        (statistics, "float32"),
    ],
)
@settings(seeded, max_examples=EXAMPLES // 6)
@given(randoms)
def test_any_shape_and_layout(formula, dtype, rng):
    length = size_up_to(rng, pick(rng, [20, 300, 20_000]), 2)
    shape = (*[size_up_to(rng, 4)] * rng.integers(2), size_up_to(rng, 60_000 // length), length)
    inputs = inputs_of(rng, shape, dtype)
    if rng.random() < 0.3:
        inputs[0] = values(rng, shape, dtype)
    expected = formula(*inputs)
    ow.set_num_threads(pick(rng, [1, 2, 7]))
    with fenced() as fences, mock.patch.object(jobs, "STREAMING_BYTES", pick(rng, [0, jobs.STREAMING_BYTES])):
        layouts = pick(rng, [["dense"], LAYOUTS])
        assert_same(ow.fuse(formula)(*[LAYOUTS[pick(rng, layouts)](x, fences) for x in inputs]), expected)


@pytest.mark.parametrize(
    "shape", [(3, 70_001), (17, 40), (255, 33), (256, 33), (2100, 40), (70_000, 3), (3, 1000, 30), (1000, 3, 30)]
)
def test_each_order_of_summing(shape):
    """In float64 no rounding of the totals hides a change of order."""
    for dtype in ("float64", "float32"):
        inputs = inputs_of(np.random.default_rng(0), shape, dtype)
        assert_same(ow.fuse(softmax_and_sums)(*inputs), softmax_and_sums(*inputs))


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_share_a_few_chains_of_rows(threads):
    inputs = inputs_of(np.random.default_rng(0), (2100, 260), "float32")
    ow.set_num_threads(threads)
    assert_same(ow.fuse(softmax_and_sums)(*inputs), softmax_and_sums(*inputs))


@pytest.mark.parametrize("formula", [layer_norm, softmax_and_sums, mixed_types, statistics])
def test_it_is_one_job(formula):
    inputs, function = inputs_of(np.random.default_rng(0), (40, 50), "float32"), ow.fuse(formula)
    assert one_kernel(function, *inputs)
    with mock.patch.object(rowwise, "_in_turn", side_effect=AssertionError):
        function(*inputs)


@pytest.mark.parametrize("formula", suite.MATRICES_AND_ROWS)
def test_each_formula_of_the_benchmark_is_one_kernel(formula):
    matrices, rows = suite.MATRICES_AND_ROWS[formula]
    inputs = [np.ones(shape, np.float16) for shape in [(40, 50)] * matrices + [(50,)] * rows]
    assert one_kernel(fused_for(formula), *inputs)


@pytest.mark.parametrize("shape", [(7, 21), (6, 32), (7, 301), (3, 4099)])
def test_results_that_are_written_past_the_caches(shape):
    inputs = inputs_of(np.random.default_rng(0), shape, "float32")
    with fenced() as fences, mock.patch.object(jobs, "STREAMING_BYTES", 0):
        found = ow.fuse(lambda *inputs: softmax_and_sums(*inputs))(*map(fences.copy, inputs))
    assert_same(found, softmax_and_sums(*inputs))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extremes_of_special_values(dtype):
    def extremes(x):
        return ow.max(x, axis=-1), ow.min(x, axis=-1)

    numbers = np.array([np.nan, np.inf, 1, np.finfo(dtype).smallest_subnormal, 0, 0], dtype)
    numbers.view(f"i{numbers.itemsize}")[-1] = -1
    x = np.stack(np.meshgrid(*[np.concatenate([numbers, -numbers])] * 2), -1).reshape(-1, 2)
    assert one_kernel(ow.fuse(extremes), x)
    assert_same(ow.fuse(extremes)(x), extremes(x))


def test_a_nan_keeps_through_a_rounding_to_bfloat16():
    x, scale = np.ones((5, 40), ow.Spec((), "bfloat16").dtype.numpy), np.full((5, 1), -1, np.int32).view(np.float32)

    def scaled(x, scale):
        wide = ow.astype(x, dtype="float32")
        return ow.astype(wide * (ow.sum(wide, **ALONG) * scale), dtype="bfloat16")

    assert np.isnan(ow.fuse(scaled)(x, scale).astype(np.float32)).all()


def test_a_mean_whose_sum_overflows():
    x, centre = np.full((3, 40), 3e38, np.float32), ow.fuse(lambda x: x - ow.mean(x, **ALONG))
    assert one_kernel(centre, x)
    np.testing.assert_array_equal(centre(x), x - ow.mean(x, **ALONG))
    assert np.isfinite(centre(x)).all()


@pytest.mark.parametrize("length", [2, 3, 4, 5, 8, 9])
def test_many_tiny_rows(length):
    dtype = ["float32", "float16", "float64"][length % 3]
    inputs = inputs_of(np.random.default_rng(length), (1101, length), dtype)
    with fenced() as fences:
        assert_same(ow.fuse(softmax_and_sums)(*map(fences.copy, inputs)), softmax_and_sums(*inputs))


def channel_norm(x, weight, scale):
    along = {"axis": 1, "keepdims": True}
    powers = ow.exp(x - ow.max(x, **along))
    return powers / ow.sum(powers, **along) * weight * scale, ow.mean(x * weight, axis=1), ow.var(x, axis=1)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((3, 16, 1500), "float32", "dense"),
        ((1, 2, 32), "float32", "reversed"),
        ((2, 17, 70), "bfloat16", "padded rows"),
        ((2, 255, 33), "bfloat16", "dense"),
        ((2, 256, 200), "float64", "fortran"),
        ((1, 512, 130), "float64", "dense"),
    ],
)
def test_strided_rows(shape, dtype, layout):
    rng, (outer, length, inner) = np.random.default_rng(0), shape
    inputs = [inputs_of(rng, each, dtype)[0] for each in (shape, (length, 1), (outer, 1, inner))]
    function = ow.fuse(channel_norm)
    assert one_kernel(function, *inputs)
    with fenced() as fences, mock.patch.object(rowwise, "_in_turn", side_effect=AssertionError):
        assert_same(function(*[LAYOUTS[layout](x, fences) for x in inputs]), channel_norm(*inputs))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_softmax_joins_in(dtype):
    def entropy(x, other, _):
        terms = ow.softmax(x * 3) * ow.log_softmax(other)
        return terms, ow.sum(terms, axis=-1)

    for shape in (9, 30), (5, 17_000):
        inputs = inputs_of(np.random.default_rng(0), shape, dtype)
        for x in inputs[:2]:
            x[0], x[1, 1:], x[2, 3], x[3, :2] = -np.inf, -np.inf, np.nan, 9
        assert one_kernel(ow.fuse(entropy), *inputs)
        assert_same(ow.fuse(entropy)(*inputs), entropy(*inputs))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_narrow_slabs_give_the_bits_of_their_stages(dtype):
    rng = np.random.default_rng(0)
    for outer, inner in zip([700, 300, 1, 90, 30, 11, 9], [2, 3, 4, 7, 15, 16, 31], strict=True):
        x = inputs_of(rng, (outer, 5, inner), dtype)[0]
        powers = ow.exp(x.astype(np.float32) - ow.max(x, axis=1, keepdims=True))
        with fenced() as fences:
            found = ow.softmax(LAYOUTS[pick(rng, ["dense", "reversed"])](x, fences), axis=1)
        assert_same([found], [(powers * (1 / ow.sum(powers, axis=1, keepdims=True))).astype(dtype)])


@pytest.mark.parametrize(("shape", "axis"), [((1, 1 << 20), 1), ((1 << 18, 4), 0)])
def test_stages_in_turn_store_no_temporary_of_the_inputs_size(shape, axis):
    x = np.ones(shape, np.float32)
    ow.set_num_threads(2)
    with mock.patch.object(rowwise, "_in_turn", wraps=rowwise._in_turn) as in_turn:
        cpu.prepare(ow.declaration(ow.softmax).lower(ow.Spec(shape, "float32", "x"), axis), [x], None)
    assert sum(result.size == x.size for _, (result,) in in_turn.call_args.args[0]) == 1


def test_zeros_still_absorb():
    def products(x, y, z):
        inner = ow.multiply_absorbing(x, y)
        outer = ow.multiply_absorbing(inner + z, z)
        return inner, outer, inner > z, ow.sum(ow.where(outer < 1, inner, z), axis=-1)

    specials = np.array([0, -0.0, np.nan, np.inf, -1e-30, 1e-30, 2], np.float32)
    inputs = [each.reshape(-1, 7) for each in np.meshgrid(specials, specials, specials)]
    assert one_kernel(ow.fuse(products), *inputs)
    assert_same(ow.fuse(products)(*inputs), products(*inputs))


@pytest.mark.parametrize("length", [19, 301])
def test_only_a_product_that_may_absorb_takes_the_careful_kernel(length):
    def gradient(x, y, _):
        terms = ow.multiply_absorbing(x, y)
        return ow.multiply_absorbing(y, terms - ow.sum(x, **ALONG)), ow.sum(terms, axis=0)

    x, y, _ = inputs = inputs_of(np.random.default_rng(0), (21, length), "float32")
    with mock.patch.object(rowwise, "prepare", side_effect=AssertionError):
        assert_same(ow.fuse(gradient)(*inputs), gradient(*inputs))
    for place in (0, 0), (7, 17), (20, length - 1):
        x[place], y[place] = 0, np.inf
        assert_same(ow.fuse(gradient)(*inputs), gradient(*inputs))
        y[place] = 1


def test_operands_of_every_extent():
    def attend(scores, mask, scale, temperature):
        powers = ow.exp(scores * scale / temperature + mask)
        return powers / ow.sum(powers, **ALONG)

    rng = np.random.default_rng(0)
    inputs = [rng.random(shape, np.float32) + 1 for shape in ((2, 3, 19, 19), (2, 1, 1, 19), (2, 3, 19, 1), (1,))]
    assert one_kernel(ow.fuse(attend), *inputs)
    assert_same([ow.fuse(attend)(*inputs)], [attend(*inputs)])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x - ow.sum(x, axis=1),
        lambda x: ow.softmax(x, axis=0) / ow.sum(x, **ALONG),
        lambda x: x / ow.sum(x, **ALONG) - ow.sum(x, axis=0),
        lambda x: ow.flip(y := x - ow.max(x, **ALONG), axis=0) * ow.sum(y, **ALONG),
        lambda x: (y := x - ow.max(x, **ALONG)).reshape(2, -1) / ow.sum(y.reshape(2, -1), **ALONG),
    ],
)
def test_what_needs_other_rows_waits_for_them(formula):
    x = np.random.default_rng(0).random((20, 20), np.float32)
    assert not one_kernel(ow.fuse(formula), x)
    assert_same([ow.fuse(formula)(x)], [formula(x)])


def test_a_backward_pass_is_one_kernel():
    torch = pytest.importorskip("torch")
    inputs = [torch.from_numpy(x).requires_grad_() for x in inputs_of(np.random.default_rng(0), (40, 50), "float32")]
    (y,), upstream = ow.fuse(layer_norm)(*inputs), torch.linspace(-1, 1, 2000).reshape(40, 50)
    with mock.patch.object(rowwise, "_swept", wraps=rowwise._swept) as swept:
        found = torch.autograd.grad(y, inputs, upstream)
    assert {len(call.args[0].outputs) for call in swept.call_args_list} <= {2, 3}
    assert swept.called
    expected = torch.nn.functional.layer_norm(inputs[0] + inputs[1], (50,), 1 + inputs[2])
    torch.testing.assert_close(found, torch.autograd.grad(expected, inputs, upstream))


def test_few_scripts_serve_all_sizes():
    rng, function = np.random.default_rng(0), ow.fuse(softmax_and_sums)
    with rehearsals() as found:
        for _ in range(60):
            function(*inputs_of(rng, (rng.integers(30, 60), rng.integers(300, 500)), "float32"))
    assert len(found) <= 12
