"""PyTorch's own samples for its reductions give PyTorch's answers and gradients through ours."""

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


COUNTERPARTS = {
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
    assert len(samples) >= 3
    for sample in samples:
        arguments = sample.input, *sample.args
        leaves = [each for each in arguments if isinstance(each, torch.Tensor)]
        assert_same(COUNTERPARTS[name](*arguments, **sample.kwargs), info.op(*arguments, **sample.kwargs), leaves)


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


def test_the_gradient_of_a_mean_of_more_halves_than_they_can_count():
    x = torch.ones(1 << 17, dtype=torch.float16, requires_grad=True)
    (ow.mean(x) * 1024).backward()
    assert (x.grad == 2**-7).all()
