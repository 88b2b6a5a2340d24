"""PyTorch's own samples for its row-wise operators give PyTorch's answers and gradients through ours."""

import math

import pytest
import torch
from torch.nn import functional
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


def assert_same(ours, theirs, arguments):
    torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-12, equal_nan=True)
    leaves, seed = [x for x in arguments if getattr(x, "requires_grad", False)], torch.rand_like(theirs)
    got, expected = (torch.autograd.grad(y, leaves, seed) for y in (ours, theirs))
    torch.testing.assert_close(got, expected, rtol=1e-11, atol=1e-11, equal_nan=True)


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
        assert_same(ours, theirs, arguments)


def turned(x, angles):
    """As complex numbers."""
    z = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([z.real, z.imag], -1)


def weight_from(y):
    return y.flatten()[: y.shape[-1]].repeat(2)


COMPOSED = {
    "add_rms_norm": (
        lambda x, y: torch.stack(ow.add_rms_norm(x, x * x, weight_from(y))),
        lambda x, y: torch.stack([functional.rms_norm(x + x * x, x.shape[-1:], weight_from(y), 1e-6), x + x * x]),
    ),
    "swiglu": (
        lambda x, y: ow.swiglu(x) * y,
        lambda x, y: functional.glu(x.roll(y.shape[-1], -1)) * x.chunk(2, -1)[0] * y,
    ),
    "rotary_embedding": (lambda x, y: ow.rotary_embedding(x, y.cos(), y.sin()), turned),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_those_that_pytorch_lacks_on_the_samples_of_glu(name):
    (info,) = (each for each in op_db if each.name == "nn.functional.glu")
    torch.manual_seed(0)
    samples = info.reference_inputs("cpu", torch.float64, requires_grad=True)
    rows = [each.input.movedim(each.args[0], -1) for each in samples if each.input.numel()]
    assert len(rows) >= 5
    for x in rows:
        y = torch.randn_like(x.chunk(2, -1)[0]).requires_grad_()
        assert_same(*(function(x, y) for function in COMPOSED[name]), (x, y))
