"""Elementwise and pooled results lie in memory as their inputs do, like PyTorch's own."""

import tracemalloc
from itertools import permutations

import numpy as np
import pytest

import opwright as ow
from opwright.backends.cpu.runtime.memory import forget_blocks

# The third call with one signature is a replay.
CALLS = 4
ORDERS = list(permutations(range(3)))


def in_order(order, shape=(5, 6, 7), seed=0):
    values = np.random.default_rng(seed).integers(-9, 9, shape).astype(np.float32)
    return np.ascontiguousarray(values.transpose(order)).transpose(np.argsort(order))


@pytest.mark.parametrize("shape", [(5, 6, 7), (40, 3, 700)])
@pytest.mark.parametrize("order", ORDERS)
def test_results_follow_the_operands(order, shape):
    a, b = in_order(order, shape), in_order(order, shape, 1)
    fused = ow.fuse(lambda x, y: ow.abs(x - y))
    for x, y in [(a, b), (a, 2), (a, b[:1, :, :1]), (b[0, 0], a), (a[1:, :, ::2], b[1:, :, ::2]), (a[::-1], b)]:
        for _ in range(CALLS):
            for got, expected in [(ow.subtract(x, y), x - y), (ow.less(x, y), x < y), (fused(x, y), abs(x - y))]:
                np.testing.assert_array_equal(got, expected, strict=True)
                assert got.transpose(order).flags.c_contiguous


def test_operands_that_disagree_and_other_operators_give_c_order():
    a, b = in_order((2, 0, 1), (5, 6, 8)), in_order((1, 0, 2), (5, 6, 8))
    results = ow.add(a, b), ow.add(a, b.copy()), ow.adjacent_difference(a), ow.compare_and_bitpack(a, 0), ow.flip(a)
    assert all(each.flags.c_contiguous for each in results)
    np.testing.assert_array_equal(results[0], a + b)


@pytest.mark.parametrize("order", ORDERS)
def test_out_in_any_order(order):
    for own in ORDERS:
        x, y = in_order(own, (6, 6, 6)), in_order(order, (6, 6, 6), 1)
        for _ in range(CALLS):
            for a, b, out in [(x, 1, y), (y, x, y), (y.T, x, y), (y[0], y, y), (x[:3], y[:3], y[::2])]:
                expected = a - b
                assert ow.subtract(a, b, out=out) is out
                np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("shape", [(2, 9, 12, 10), (1, 40, 30, 30), (32, 8, 9, 9), (3, 5, 1, 9), (2, 3, 3, 3)])
@pytest.mark.parametrize("pool", [ow.max_pool2d, ow.avg_pool2d])
def test_pooling_a_channels_last_batch(pool, shape):
    x, window = in_order((0, 2, 3, 1), shape) / 7, {"ksize": 3, "strides": 2, "pads": (2, 2, 1, 0)}
    expected = pool(x.copy(), **window)
    last = np.moveaxis(np.zeros_like(np.moveaxis(expected, 1, -1), order="C"), -1, 1)
    for _ in range(CALLS):
        y = pool(x, **window)
        assert np.moveaxis(y, 1, -1).flags.c_contiguous or (pool is ow.avg_pool2d and shape[-1] < 30)
        outs = [pool(x, **window, out=np.zeros_like(expected))]
        outs += [pool(each, **window, out=np.zeros_like(last)) for each in (x, x.copy(), np.asfortranarray(x))]
        for got in (y, ow.fuse(lambda x: pool(x, **window))(x), *outs):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_in_place_on_a_transposed_array_takes_no_temporary():
    x = in_order((2, 0, 1), (50, 60, 70))
    ow.negative(x, out=x)
    expected = -x
    tracemalloc.start()
    forget_blocks()
    ow.negative(x, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    np.testing.assert_array_equal(x, expected)


def test_a_graph_reads_its_own_results_rightly():
    fused, x = ow.fuse(lambda x: (y := -x, ow.reshape(y, shape=(-1,)), ow.cumsum(y, axis=1))), in_order((2, 0, 1))
    for _ in range(CALLS):
        for got, expected in zip(fused(x), (-x, -x.ravel(), -x.cumsum(1)), strict=True):
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_channels_last_tensors_stay_so(dtype):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(in_order((0, 2, 3, 1), (2, 3, 4, 5))).to(getattr(torch, dtype)).requires_grad_()
    for _ in range(CALLS):
        for function in (ow.relu, ow.fuse(ow.relu)):
            y, plain = function(x), function(x.detach())
            assert y.stride() == plain.stride() == x.stride()
            assert torch.equal(y, x.relu()) and torch.equal(plain, y)
            assert torch.equal(*(torch.autograd.grad(each, x, x.detach())[0] for each in (y, x.relu())))
    assert set(torch.library.opcheck(torch.ops.opwright.relu.default, (x,)).values()) == {"SUCCESS"}
