"""Complex sums, which run on the real and imaginary parts."""

import ml_dtypes
import numpy as np
import pytest

import opwright as ow
from opwright.testing.judge import judge

RNG = np.random.default_rng(0)
X, UPDATES = (RNG.integers(-9, 9, (rows, 6)).astype(np.float32).view(np.complex64) for rows in (4, 6))
IDS = np.array([3, 0, 3, 1, 3, 0])
SUMS = X + 2 * (np.arange(4)[:, None] == IDS) @ UPDATES


@pytest.mark.parametrize("laid_out", [np.array, np.asfortranarray, lambda x: x.astype(x.dtype.newbyteorder())])
def test_any_layout_and_in_place(laid_out):
    x, updates = laid_out(X.copy()), laid_out(UPDATES)
    assert np.array_equal(ow.index_add(x.T, ow.Groups(IDS, size=4), updates.T, axis=-1, alpha=2), SUMS.T)
    assert ow.index_add(x, IDS, updates, alpha=2, out=x) is x
    assert np.array_equal(x, SUMS)


def test_a_fused_gather():
    fused = ow.fuse(lambda x, updates: ow.index_add(x, IDS[::-1], ow.gather(updates, [5, 4, 3, 2, 1, 0]), alpha=2))
    assert np.array_equal(fused(X, UPDATES), SUMS)


def test_complex32_rounds_once_across_chunks():
    da = pytest.importorskip("dask.array")
    x, ones = np.zeros(1, ml_dtypes.complex32), np.full(3000, 1 - 1j, ml_dtypes.complex32)
    for updates in (ones, da.from_array(ones, 499)):
        assert np.asarray(ow.index_add(x, np.zeros(3000, np.int32), updates)).tolist() == [3000 - 3000j]


def test_gather_has_a_gradient():
    torch = pytest.importorskip("torch")
    x, grad = torch.tensor(X, requires_grad=True), torch.tensor(UPDATES)
    ours, theirs = (torch.autograd.grad(y, x, grad) for y in (ow.gather(x, IDS.tolist()), x[IDS]))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_the_judge_bounds_each_part():
    inputs = [np.array([complex(np.inf, 1)], np.complex64), np.array([0]), np.array([1 + 1j], np.complex64)]
    call = ow.declaration(ow.index_add).check(
        {name: ow.Spec(x.shape, x.dtype) for name, x in zip(("x", "indices", "updates"), inputs, strict=True)}
    )
    verdicts = [
        judge(call, inputs, np.array([complex(*y)], np.complex64)) for y in ((np.inf, 2), (np.inf, 2.00001), (2, 2))
    ]
    assert [verdict is None for verdict in verdicts] == [True, False, False]
