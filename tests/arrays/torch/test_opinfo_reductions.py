"""PyTorch's own samples for its reductions give PyTorch's answers and gradients through ours."""

import math
from functools import partial

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwright as ow


def reduction(function, empty_means_all=True):
    def counterpart(x, dim=None, keepdim=False):
        if x.dim() == 0:  # PyTorch lets a 0-d tensor have an axis of length 1.
            return function(x)
        return function(x, axis=None if dim in ((), []) and empty_means_all else dim, keepdims=keepdim)

    return counterpart


def along(function):
    return lambda x, dim: function(x.reshape(x.shape or 1), axis=dim).reshape(x.shape)


def spread(function):
    def counterpart(x, dim=None, unbiased=True, keepdim=False, *, correction=None):
        return reduction(partial(function, ddof=int(unbiased) if correction is None else correction))(x, dim, keepdim)

    return counterpart


def vector_norm(x, ord=2, dim=None, keepdim=False):
    return reduction(partial(ow.norm, ord=ord))(x, dim, keepdim)


COUNTERPARTS = {
    **{name: spread(getattr(ow, name)) for name in ("var", "std")},
    **{f"nan{name}": reduction(partial(getattr(ow, name), skip_nan=True)) for name in ("sum", "mean")},
    **{name: along(getattr(ow, name)) for name in ("cumprod", "cummin", "cummax")},
    "logsumexp": reduction(ow.logsumexp),
    "linalg.vector_norm": vector_norm,
    **{name: reduction(getattr(ow, name)) for name in ("sum", "mean", "prod", "argmin", "argmax")},
    **{name: reduction(getattr(ow, name), empty_means_all=False) for name in ("any", "all")},
    **{name: along(getattr(ow, name)) for name in ("cumsum", "softmax", "log_softmax")},
    "amin": reduction(ow.min),
    "amax": reduction(ow.max),
    "matmul": ow.matmul,
}


def assert_same(ours, theirs, x):
    """In value, and in the gradient of each tensor that needs one."""
    torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-12, equal_nan=True)
    if theirs.requires_grad:
        seed = torch.rand_like(theirs)
        got, expected = (torch.autograd.grad(y, x, seed) for y in (ours, theirs))
        torch.testing.assert_close(got, expected, rtol=1e-11, atol=1e-11, equal_nan=True)


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_samples(name):
    (info,) = (each for each in op_db if each.name == name and not each.variant_test_name)
    samples = info.reference_inputs("cpu", torch.float64, requires_grad=True)
    samples = [each for each in samples if not {"dtype", "out"} & set(each.kwargs)]
    samples = [each for each in samples if each.kwargs.get("ord", 2) in (1, 2, math.inf)]
    assert len(samples) >= 3
    for sample in samples:
        arguments = sample.input, *sample.args
        leaves = [each for each in arguments if isinstance(each, torch.Tensor)]
        theirs = info.op(*arguments, **sample.kwargs)
        theirs = theirs.values if name in ("cummin", "cummax") else theirs
        assert_same(COUNTERPARTS[name](*arguments, **sample.kwargs), theirs, leaves)


def test_ties_share_the_gradient():
    x = torch.tensor([[1.0, 3, 3, 3], [2, 0, 0, 1]], dtype=torch.float64, requires_grad=True)
    assert_same(ow.max(x, axis=1), x.amax(1), x)
    assert_same(ow.min(x, axis=1), x.amin(1), x)


def test_two_derivatives_of_a_product_with_zeros():
    x = torch.tensor(
        [[2.0, 3, 5, 7], [2, 0, 5, 7], [0, 3, 0, 7], [0, 0, 0, 7]], dtype=torch.float64, requires_grad=True
    )
    assert torch.autograd.gradcheck(lambda x: ow.prod(x, axis=1), x)
    assert torch.autograd.gradgradcheck(lambda x: ow.prod(x, axis=1), x)


@pytest.mark.parametrize("backward", [False, True])
def test_two_derivatives_of_running_products_with_zeros(backward):
    x = torch.tensor([[2.0, 0, 5, 7], [0, 3, 0, 7], [3, 0, 0, 0]], dtype=torch.float64, requires_grad=True)
    running = partial(ow.cumprod, axis=1, exclusive=backward, reverse=backward)
    assert torch.autograd.gradcheck(running, x)
    assert torch.autograd.gradgradcheck(running, x)


def test_the_latest_tie_of_a_running_extreme_takes_the_gradient():
    x = torch.tensor([[1.0, 3, 3, 2, 3], [2, math.nan, 5, math.nan, 0]], dtype=torch.float64, requires_grad=True)
    assert_same(ow.cummax(x, axis=1), x.cummax(1).values, x)
    assert_same(ow.cummin(x, axis=1, reverse=True), x.flip(1).cummin(1).values.flip(1), x)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "min", "max", "var", "std", "norm", "logsumexp"])
def test_skipped_nans_might_as_well_not_be_there(name):
    x = torch.tensor([math.nan, 3, -1, math.nan, 3, 0.5], dtype=torch.float64, requires_grad=True)
    assert_same(getattr(ow, name)(x, skip_nan=True), getattr(ow, name)(x[~x.isnan()]), x)


@pytest.mark.parametrize("name", ["var", "std", "logsumexp"])
def test_an_offset_costs_a_gradient_no_precision(name):
    steps = torch.tensor([0.0, 1, 1, 4, 2, 0, 3], requires_grad=True)
    shifted, plain = (torch.autograd.grad(getattr(ow, name)(steps + offset), steps) for offset in (1e6, 0))
    torch.testing.assert_close(shifted, plain, rtol=1e-5, atol=0)


def test_the_gradient_of_a_mean_of_more_halves_than_they_can_count():
    x = torch.ones(1 << 17, dtype=torch.float16, requires_grad=True)
    (ow.mean(x) * 1024).backward()
    assert (x.grad == 2**-7).all()
