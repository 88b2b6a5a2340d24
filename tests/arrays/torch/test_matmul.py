"""Products of CPU tensors."""

import numpy as np
import pytest

import opwright as ow

torch = pytest.importorskip("torch")

SHAPES = [
    ((40, 30), (30, 20)),
    ((9000,), (9000,)),
    ((300, 40), (40,)),
    ((40,), (3, 40, 90)),
    ((2, 1, 30, 20), (3, 20, 9)),
]


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("shapes", SHAPES)
def test_products_of_transposed_tensors(shapes, dtype):
    rng, dtype = np.random.default_rng(0), getattr(torch, dtype)
    a, b = (rng.integers(-2, 3, shape[::-1]).T for shape in shapes)
    expected = torch.tensor(a @ b).to(dtype)
    with torch.autocast("cpu"):
        for _ in range(4):
            assert torch.equal(ow.matmul(torch.tensor(a).to(dtype), torch.tensor(b).to(dtype)), expected)


def test_a_constant_that_is_reversed_or_read_only():
    weights = np.arange(600.0).reshape(30, 20)[::-1]
    weights.flags.writeable = False
    x = torch.ones(40, 30, dtype=torch.float64)
    np.testing.assert_array_equal(ow.fuse(lambda x: ow.matmul(x, weights))(x), x.numpy() @ weights)
