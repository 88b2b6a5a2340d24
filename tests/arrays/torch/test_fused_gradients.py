"""A large call's gradient rules run as one graph. They must give what they give one by one."""

import numpy as np
import pytest
import torch
from support.declared import cases, drawn, each_array

import opwright as ow
from opwright.arrays.torch import backward
from opwright.arrays.torch.calls import tensors_in
from opwright.arrays.torch_dtypes import from_numpy
from opwright.core.handlers import forget_plans

USUAL = ("tanh", "index_add", "pack", "transpose", "floor")


@pytest.fixture(autouse=True)
def _fusing_everything(monkeypatch):
    monkeypatch.setattr(backward, "_FEWEST_FUSED", 0)
    forget_plans()
    yield
    forget_plans()


def with_gradients():
    for each in cases():
        function, _ = each.values
        if ow.declaration(function).gradients:
            marks = () if function.__name__ in USUAL else pytest.mark.exhaustive
            yield pytest.param(*each.values, id=each.id, marks=marks)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(("function", "case"), list(with_gradients()))
def test_fused_gradients_equal_the_rules(function, case, dtype):
    operator, (_, arrays, attributes) = ow.declaration(function), drawn(function, case, dtype)
    inputs = each_array(lambda array: from_numpy(np.array(array)), arrays)
    ruled = tensors_in(x for name, x in zip(operator.inputs, inputs, strict=True) if name in operator.gradients)
    leaves = [each.requires_grad_() for each in ruled if each.is_floating_point()]
    outputs = [y for y in tensors_in([function(*inputs, **attributes)]) if y.requires_grad]
    torch.manual_seed(0)
    dense = [torch.rand(y.shape).to(y.dtype) for y in outputs]
    stepped = [torch.stack([each, each], -1)[..., 1] for each in dense]
    expanded = [torch.rand((), dtype=y.dtype).expand(y.shape) for y in outputs]
    for grads in (dense, dense, dense, stepped, expanded) if outputs else ():
        fused = torch.autograd.grad(outputs, leaves, grads, retain_graph=True, allow_unused=True)
        by_rules = torch.autograd.grad(outputs, leaves, grads, create_graph=True, allow_unused=True)
        torch.testing.assert_close(fused, by_rules, rtol=0, atol=0, equal_nan=True)


def test_a_gradient_that_only_rearranges_is_a_view_and_leaves_get_their_own():
    parts, grad = [torch.rand(5, 4, requires_grad=True) for _ in range(2)], torch.rand(5, 2, 4)
    first, second = torch.autograd.grad(ow.pack(parts, axis=1), parts, grad)
    assert (first.data_ptr(), second.data_ptr()) == (grad.data_ptr(), grad[0, 1].data_ptr())
    for _ in range(2):
        ow.sum(ow.add(*parts)).backward()
    assert [each.grad.tolist() for each in parts] == [[[2.0] * 4] * 5] * 2


@pytest.mark.parametrize(
    ("function", "attributes"),
    [(ow.roll, {"shift": 0, "axis": 1}), (ow.flip, {"axis": 0}), (ow.sum_to, {"shape": (1, 4)})],
)
def test_leaves_behind_copies_that_move_nothing_accumulate_apart(function, attributes):
    a, b = (torch.rand(1, 4, requires_grad=True) for _ in range(2))
    for _ in range(2):
        ((function(a, **attributes) + function(b, **attributes)) * torch.arange(4.0)).sum().backward()
    assert a.grad.tolist() == b.grad.tolist() == [[0, 2, 4, 6]]


@pytest.mark.parametrize("size", [8, 40_000])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: ow.concat([a, b]),
        lambda a, b: ow.pack([ow.add(a, 1), b]),
        lambda a, b: ow.add(ow.transpose(a), ow.reshape(b, shape=(-1, 1))),
        lambda a, b: ow.sum(a, axis=0) + ow.sum(b, axis=0),
    ],
)
def test_leaves_never_share_a_gradients_memory(function, size):
    leaves = [torch.rand(1, size, requires_grad=True) for _ in range(4)]
    for _ in range(3):
        y = function(*leaves[:2]) + function(*leaves[2:])
        (y * torch.full_like(y, 3)).sum().backward()
    assert all(each.grad.unique().tolist() == [9] for each in leaves)


@pytest.mark.parametrize("other", [lambda y, u: u, lambda y, u: y, lambda y, u: y[0]])
def test_out_may_be_an_input_that_the_gradient_needs(other):
    x, u = (torch.rand(3, 4, dtype=torch.float64, requires_grad=True) for _ in range(2))

    def overwriting(x, u):
        y = x * u
        return ow.multiply(y, other(y, u), out=y)

    assert torch.autograd.gradcheck(overwriting, (x, u))


def test_a_rule_that_needs_real_tensors_runs_by_itself(monkeypatch):
    monkeypatch.setitem(ow.declaration(ow.square).gradients, "x", lambda grad, x: grad.mul(x).mul_(2))
    x = torch.arange(3.0, requires_grad=True)
    assert torch.autograd.grad(ow.square(x), x, torch.ones(3))[0].tolist() == [0, 2, 4]
