"""Products by group, on lengths that take each way through the kernel."""

import ml_dtypes
import numpy as np
import pytest

import opwright as ow
from opwright.ops.products.group_matmul import _group_outer


def problem(lengths, terms=3, columns=4, dtype="float32"):
    """Whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.arange(len(lengths)).repeat(lengths))
    shapes = (len(ids), terms), (len(lengths), terms, columns), (len(ids), columns)
    return *(rng.integers(-3, 4, shape).astype(dtype) for shape in shapes), ids


def exact(x, weights, grad, ids):
    x, weights, grad = (each.astype(float) for each in (x, weights, grad))
    outer = np.einsum("jg,ji,jo->gio", ids[:, None] == np.arange(len(weights)), x, grad, optimize=True)
    return np.einsum("ji,jio->jo", x, weights[ids]), outer


MIXED = [0, 1, 2, 1500, 1, 0, 2, 2, 1, 7, 0, 2, 1, 0]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    "sizes",
    [(MIXED,), ([0, 40, 3], 100, 90), ([0, 0],), ([2] * 5, 0), ([2] * 5, 3, 0), ([0, 0, 0, 2], 3, 4, "float16")],
)
def test_ids_in_every_form(backend, sizes):
    x, weights, grad, ids = problem(*sizes)
    product, outer = (ow.with_backend(each, backend) for each in (ow.group_matmul, _group_outer))
    for rows in slice(None), ids.argsort():
        y, sums = exact(x[rows], weights, grad[rows], ids[rows])
        for given in ids[rows], ow.Groups(ids[rows], size=len(weights)):
            np.testing.assert_array_equal(product(x[rows], weights, given), y)
            np.testing.assert_array_equal(product(x[rows], weights.mT.copy(), given, transpose=True), y)
            np.testing.assert_array_equal(outer(x[rows], grad[rows], given, size=len(weights)), sums)


def test_halves_are_rounded_once():
    x, weights = np.ones((1000, 1000), ml_dtypes.bfloat16), np.ones((1, 1000, 1), ml_dtypes.bfloat16)
    assert (ow.group_matmul(x, weights, np.zeros(1000, int)) == 1000).all()
    assert (_group_outer(x, x[:, :1], np.zeros(1000, int), size=1) == 1000).all()


def test_subnormal_bfloat16s_count():
    x, weights, grad, ids = problem([5, 0, 70], 21, 20, ml_dtypes.bfloat16)
    for scale in 1, 2.0**-130, 1:
        scaled = (x.astype(float) * scale).astype(x.dtype)
        y, sums = (each.astype(x.dtype) for each in exact(scaled, weights, grad, ids))
        assert ow.group_matmul(scaled, weights, ids).tobytes() == y.tobytes()
        assert _group_outer(scaled, grad, ids, size=3).tobytes() == sums.tobytes()


@pytest.mark.parametrize("sizes", [(np.arange(2000) % 4,), ([900, 0, 1, 50, 1700, 3], 270, 70), ([3, 60], 40, 600)])
def test_each_group_has_the_bits_of_matmul(sizes):
    x, weights, grad, ids = problem(*sizes)
    x /= 7
    y, sums = ow.group_matmul(x, weights, ids), _group_outer(x, grad, ids, size=len(weights))
    for group, matrix in enumerate(weights):
        rows = ids == group
        np.testing.assert_array_equal(y[rows], ow.matmul(x, matrix)[rows])
        np.testing.assert_array_equal(sums[group], ow.matmul(x[rows].T, grad[rows]))


def test_a_zero_absorbs_in_any_row_and_column():
    x, weights, _, ids = problem(MIXED)
    x[:, 1], weights[:, 2] = 0, 0
    expected = ow.group_matmul(x, weights, ids)
    for factor, place in (x, (5, 2)), (weights, (9, 1, 3)):
        factor[place] = np.inf
        np.testing.assert_array_equal(ow.group_matmul(x, weights, ids, absorbing=True), expected)
        factor[place] = 1
    odd = np.where(np.arange(3) == 2, np.nan, x)
    for factors in (odd, x * 0), (x * 0, odd):
        assert not _group_outer(*factors, ids, size=len(weights)).any()


def test_a_groups_must_have_a_group_for_each_matrix():
    x, weights, _, ids = problem([1, 2])
    with pytest.raises(ow.ShapeError, match="group_matmul: ids is a Groups of size 3; expected size 2"):
        ow.group_matmul(x, weights, ow.Groups(ids, size=3))


def test_on_dask():
    da = pytest.importorskip("dask.array")
    x, weights, grad, ids = problem(MIXED)
    y, sums = exact(x, weights, grad, ids)
    x, weights, grad = da.from_array(x, (700, 2)), da.from_array(weights, (5, 2, 3)), da.from_array(grad, 900)
    for given in da.from_array(ids, 400), ow.Groups(ids, size=len(weights)):
        np.testing.assert_array_equal(ow.group_matmul(x, weights, given), y)
        np.testing.assert_array_equal(_group_outer(x, grad, given, size=len(weights)), sums)


def test_gradients_through_a_groups():
    torch = pytest.importorskip("torch")
    x, weights, _, ids = map(torch.from_numpy, problem([2, 0, 3], dtype="float64"))
    groups, leaves = ow.Groups(ids, size=3), (x.requires_grad_(), weights.requires_grad_())
    for check in torch.autograd.gradcheck, torch.autograd.gradgradcheck:
        assert check(lambda x, weights: ow.group_matmul(x, weights, groups), leaves, fast_mode=True)
    with torch.autocast("cpu"):
        assert all(ow.group_matmul(x.float(), weights.float(), each).dtype == torch.bfloat16 for each in (ids, groups))


@pytest.mark.parametrize("transpose", [False, True])
def test_large_groups_of_tensors(transpose):
    torch = pytest.importorskip("torch")
    x, weights, grad, ids = map(torch.from_numpy, problem([3, 401], 300, 290))
    leaves = x.requires_grad_(), weights.requires_grad_()
    y = ow.group_matmul(x, weights.mT.contiguous() if transpose else weights, ids, transpose=transpose)
    expected = torch.where(ids[:, None] == 0, x @ weights[0], x @ weights[1])
    found, expected = ((each, *torch.autograd.grad(each, leaves, grad)) for each in (y, expected))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
