"""PyTorch's own samples for its row-wise operators give PyTorch's answers and gradients through ours."""

import math

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwright as ow


def over_last_axes(function, default_eps):
    def counterpart(x, shape, *affine, eps=None):
        length = math.prod(shape)
        rows = x.reshape(*x.shape[: x.dim() - len(shape)], length)
        affine = [each if each is None else each.reshape(length) for each in affine]
        return function(rows, *affine, eps=default_eps if eps is None else eps).reshape(x.shape)

    return counterpart


def cross_entropy(x, labels, weight=None, ignore_index=-100, reduction="mean"):
    losses = ow.cross_entropy(x.movedim(1, -1) if x.dim() > 1 else x, labels, ignore_index=ignore_index)
    counted = labels != ignore_index
    shares = counted if weight is None else counted * weight[labels * counted]
    losses = losses * shares
    return losses if reduction == "none" else losses.sum() / (shares.sum() if reduction == "mean" else 1)


COUNTERPARTS = {
    "rms_norm": over_last_axes(ow.rms_norm, torch.finfo(torch.float64).eps),
    "layer_norm": over_last_axes(ow.layer_norm, 1e-5),
    "cross_entropy": cross_entropy,
}


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_samples(name):
    (info,) = (each for each in op_db if each.name == f"nn.functional.{name}")
    torch.manual_seed(0)
    samples = list(info.reference_inputs("cpu", torch.float64, requires_grad=True))
    if name == "cross_entropy":  # Ours takes classes, not probabilities.
        samples = [each for each in samples if not each.args[0].is_floating_point()]
    assert len(samples) >= 5
    for sample in samples:
        arguments = sample.input, *sample.args
        ours, theirs = (function(*arguments, **sample.kwargs) for function in (COUNTERPARTS[name], info.op))
        torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-12, equal_nan=True)
        leaves, seed = [x for x in arguments if getattr(x, "requires_grad", False)], torch.rand_like(theirs)
        got, expected = (torch.autograd.grad(y, leaves, seed) for y in (ours, theirs))
        torch.testing.assert_close(got, expected, rtol=1e-11, atol=1e-11, equal_nan=True)
