"""Sorts and quantiles give PyTorch's values and gradients."""

from random import Random

import numpy as np
import pytest
import torch
from support.mangling import seeds

import opwright as ow
from opwright.arrays.torch.library import _parsed, positional


def drawn(nans):
    x = torch.randn(5, 12, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return x.masked_fill(nans & (x > 1), torch.nan).requires_grad_()


def assert_same_with_gradients(x, ours, theirs):
    torch.testing.assert_close(ours, theirs, equal_nan=True)
    grad = torch.arange(1.0, ours.numel() + 1, dtype=ours.dtype).reshape(ours.shape)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, grad)[0] for each in (ours, theirs)))


@pytest.mark.parametrize("descending", [False, True])
def test_sort_with_ties(descending):
    x = drawn(nans=True).detach().round().requires_grad_()
    theirs = x.sort(dim=1, descending=descending, stable=True)
    assert torch.equal(ow.argsort(x, axis=1, descending=descending), theirs.indices)
    assert_same_with_gradients(x, ow.sort(x, axis=1, descending=descending), theirs.values)


@pytest.mark.parametrize("skip_nan", [False, True])
@pytest.mark.parametrize("q", [0.4, (0.5,), (1, 0, 0.33, 0.34)], ids=str)
def test_quantile(q, skip_nan):
    x = drawn(nans=skip_nan)
    theirs = (torch.nanquantile if skip_nan else torch.quantile)(x, torch.tensor(q, dtype=x.dtype), 1)
    assert_same_with_gradients(x, ow.quantile(x, q=q, axis=1, skip_nan=skip_nan), theirs)


def test_a_nan_takes_the_gradient_unless_it_is_skipped():
    x = torch.tensor([[1, torch.nan, 2], [torch.nan] * 3], requires_grad=True)
    for skip_nan, expected in (False, [[0, 1, 0], [1, 0, 0]]), (True, [[0.5, 0, 0.5], [0, 0, 0]]):
        assert torch.autograd.grad(ow.median(x, axis=1, skip_nan=skip_nan).sum(), x)[0].tolist() == expected


def test_levels_pass_through_a_compiled_function():
    def function(x):
        return ow.quantile(x, q=1e-5), ow.quantile(x, q=[0.25])

    x = drawn(nans=False).detach()
    torch.testing.assert_close(torch.compile(function, backend="eager", fullgraph=True)(x), function(x))


@seeds
def test_levels_keep_their_bits_as_an_entrys_text(seed):
    operator, x = ow.declaration(ow.quantile), torch.zeros(3)
    for random in (Random(f"{seed} {turn}") for turn in range(100)):
        kinds = random.choices([float, np.float32, np.float64, round], k=random.randint(1, 4))
        levels = [kind(random.random() ** random.choice([1, 30, 1000])) for kind in kinds]
        q, exact = random.choice([(levels, tuple(map(float, levels))), (levels[0], float(levels[0]))])
        given = {name: each.default for name, each in operator.attributes.items()}
        given["q"] = operator.attributes["q"].normalise(q)
        assert _parsed(operator, positional(operator, [x], given))[1]["q"] == exact
