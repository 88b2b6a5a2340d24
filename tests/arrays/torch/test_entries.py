"""Derivatives through direct calls of `torch.ops.opwright`, as exported models make them."""

from importlib import import_module

import pytest
import torch
from torch.autograd import forward_ad

import opwright as ow


def ours(x):
    rows = ow.unpack(ow.multiply(ow.exp(x), x))
    return ow.concat([ow.top_k(rows[0], k=2)[0], ow.gather(rows[1], [2, 0])])


def theirs(x):
    rows = x.exp() * x
    return torch.cat([rows[0].topk(2)[0], rows[1][[2, 0]]])


class Model(torch.nn.Module):
    def forward(self, x):
        return ours(x)


def dual(function):
    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x + 1))).tangent

    return tangent


def pushed(function):
    return lambda x: torch.func.jvp(function, (x,), (x + 1,))[1]


def backward_over_forward(function):
    return lambda x: torch.autograd.grad(pushed(function)(x.requires_grad_()).sum(), x)


@pytest.mark.parametrize(
    "transform",
    [
        pushed,
        dual,
        backward_over_forward,
        torch.func.jacfwd,
        torch.func.jacrev,
        lambda f: pushed(pushed(f)),
        lambda f: torch.no_grad()(pushed(f)),
        lambda f: torch.func.jacfwd(torch.func.jacrev(f)),
        lambda f: torch.func.jacrev(torch.func.jacrev(f)),
        lambda f: lambda x: pushed(torch.vmap(f))(torch.stack([x, -x])),
        lambda f: lambda x: torch.func.linearize(f, x)[1](x + 1),
    ],
)
def test_an_exported_model_has_the_derivatives_of_pytorchs_own_operators(transform):
    x = torch.linspace(0, 1, 6, dtype=torch.float64).reshape(2, 3)
    exported = torch.export.export(Model(), (x,)).module()
    torch.testing.assert_close(transform(exported)(x.clone()), transform(theirs)(x.clone()))


@pytest.mark.parametrize("transform", [pushed, dual])
def test_a_tangent_in_compiled_code(transform):
    x = torch.linspace(0, 1, 6)
    for function in (ow.exp, torch.ops.opwright.exp):
        torch.compiler.reset()
        compiled = torch.compile(transform(function), backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(compiled(x), x.exp() * (x + 1))


def test_an_entry_needs_no_last_attributes_that_are_off():
    """Models that were exported before such an attribute was added call it so."""
    x, ids = torch.tensor([[1.0], [3.0]], requires_grad=True), torch.tensor([0, 0])
    import_module("opwright.arrays.torch")
    entries = torch.ops.opwright
    assert entries.gather_dot(x, ids, x, ids + 1, 0).tolist() == [3, 3]
    assert entries.gather_reduce(x, ids, ids, None, 1, "sum", None).tolist() == [[2]]

    def mean(x):
        return entries.group_reduce(x, ids, 1, "mean", 0, None, False, 0)

    assert torch.vmap(mean)(torch.stack([x, -x])).flatten().tolist() == [2, -2]
    assert torch.autograd.grad(mean(x), x)[0].tolist() == [[0.5], [0.5]]
