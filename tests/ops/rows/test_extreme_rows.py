"""The row-wise operators neither overflow nor cancel on the way."""

import numpy as np
import pytest

import opwright as ow

RNG = np.random.default_rng(0)
X, SEED = RNG.normal(size=(2, 3, 50)).astype(np.float32)


def with_slope(function, x, seed):
    graph = ow.Graph()
    y = function(value := graph.input("x", x.shape, x.dtype))
    return graph.run({"x": x}, [y, graph.gradients(y, value, grad=seed)]).values()


@pytest.mark.parametrize("norm", [ow.rms_norm, ow.layer_norm])
@pytest.mark.parametrize("exponent", [-120, -70, -31, 29, 70, 120])
def test_a_norm_and_its_gradient_do_not_depend_on_the_unit(norm, exponent):
    plain, scaled = (with_slope(lambda x: norm(x, eps=0.0), np.ldexp(X, each), SEED) for each in (0, exponent))
    for expected, got, back in zip(plain, scaled, (0, exponent), strict=True):
        np.testing.assert_allclose(np.ldexp(got, back), expected, atol=2e-6)


def test_layer_norm_of_rows_far_from_zero():
    steps = RNG.integers(0, 9, (3, 50)).astype(np.float32)
    np.testing.assert_allclose(ow.layer_norm(steps + 2**23), ow.layer_norm(steps), atol=1e-6)
    assert not ow.layer_norm(np.full((3, 50), 3e38, np.float32)).any()
    np.testing.assert_allclose(ow.layer_norm(np.float32([3e38, -3e38])), [1, -1], rtol=1e-6)


@pytest.mark.parametrize(("usual", "odd"), [(1e9, 1e9 + 64), (3e38, -3e38), (0.1, 1e4), (1e-30, 0)])
@pytest.mark.parametrize("place", [0, 1])
def test_layer_norm_of_a_long_row_with_one_odd_element(usual, odd, place):
    x, expected = np.full(10_001, usual, np.float32), np.full(10_001, 0.01)
    x[place], expected[place] = odd, -100
    spread = np.ptp(expected)  # The error is promised in proportion to it.
    np.testing.assert_allclose(ow.layer_norm(x, eps=0.0), expected * np.sign(usual - odd), rtol=0, atol=1e-6 * spread)


@pytest.mark.parametrize("norm", [ow.rms_norm, ow.layer_norm])
def test_a_norm_shares_a_kernel_with_what_feeds_it(norm):
    graph = ow.Graph()
    x = graph.input("x", (40, 50))
    y = norm(x + x * x)
    assert [len(graph.explain([each]).splitlines()) for each in (y, graph.gradients(y, x, grad=x))] == [1, 1]


def test_a_small_loss_and_its_gradient_keep_their_digits():
    loss, slope = with_slope(lambda x: ow.cross_entropy(x, [0]), np.float32([[40, 0]]), [1])
    np.testing.assert_allclose([*loss, *slope[0]], np.exp(-40) * np.array([1, -1, 1]), rtol=1e-6)


def test_an_ignored_row_may_hold_anything():
    logits = np.float32([[np.nan, np.inf], [0, 0]])
    loss, slope = with_slope(lambda x: ow.cross_entropy(x, [-1, 0], ignore_index=-1), logits, [1, 1])
    assert loss[0] == 0 and slope.tolist() == [[0, 0], [-0.5, 0.5]]


def test_quantizing_rows_with_no_usable_scale():
    q, scale = ow.quantize(np.float32([[0, 0], [np.inf, 1], [np.nan, 1], [1e-45, 0]]))
    assert not q.any()
    np.testing.assert_array_equal(scale, [0, np.inf, np.nan, 0])


@pytest.mark.parametrize("function", [ow.rms_norm, ow.layer_norm, ow.swiglu, lambda x: ow.dequantize(*ow.quantize(x))])
@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_empty_inputs(function, shape):
    assert function(np.zeros(shape, np.float32)).size == 0
