"""Fused functions among PyTorch's modules, modes and compiler."""

import copy
import pickle

import pytest
import torch

import opwright as ow

X = torch.tensor([1.0, -2.0, 3.0])


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([2.0, 3.0, 4.0]))

    @ow.fuse
    def forward(self, x):
        return ow.abs(x) * self.weight


@pytest.mark.parametrize(
    "convert",
    [
        lambda module: torch.compile(module, backend="eager", fullgraph=True),
        lambda module: torch.export.export(module, (torch.ones(3),)).module(),
        lambda module: pickle.loads(pickle.dumps(module)),
        copy.deepcopy,
    ],
    ids=["compile", "export", "pickle", "copy"],
)
def test_a_module_with_a_fused_forward_is_a_module_like_any_other(convert):
    assert convert(Scale())(X).tolist() == [2, 6, 12]


@pytest.mark.filterwarnings("ignore:.*runs unfused")
def test_a_view_taken_with_no_grad_never_gets_a_gradient():
    weight = torch.ones(3, requires_grad=True)

    @ow.fuse
    def scaled(x):
        with torch.no_grad():
            view = weight[:]
        return x * view

    for _ in range(4):
        scaled(X.clone().requires_grad_()).sum().backward()
    assert weight.grad is None


@pytest.mark.parametrize(
    "function", [lambda x: x * getattr(x, "scale", 1), lambda x: x * isinstance(x, torch.nn.Parameter)]
)
def test_what_only_some_tensors_have_is_refused(function):
    with pytest.raises(ow.DTypeError, match="is asked for"):
        ow.fuse(function)(X)
