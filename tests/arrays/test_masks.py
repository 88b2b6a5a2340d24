"""No way of passing an array drops its mask, and no advice does."""

from collections import deque

import numpy as np
import pytest

import opwright as ow

PLAIN = np.float32([1, -999, 3, 4])
MASKED = np.ma.masked_equal(PLAIN, -999)


def as_constant(x):
    return ow.Graph().constant(x)


def fed(x):
    graph = ow.Graph()
    graph.output(ow.sum(graph.input("x", (4,))), "y")
    return [graph.run({"x": each})["y"] for each in (PLAIN, PLAIN, PLAIN, x)][-1]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ow.add(PLAIN, x),
        lambda x: ow.add(PLAIN, PLAIN, out=x.copy()),
        lambda x: ow.concat([PLAIN, x]),
        lambda x: ow.sum([[PLAIN], [x]]),
        lambda x: ow.sum([deque([x])]),
        lambda x: ow.sum(list(x)),
        lambda x: ow.Groups(np.abs(x).astype(int), size=1000),
        ow.fuse(lambda x: x * 2),
        as_constant,
        fed,
    ],
)
def test_a_masked_array_is_refused_even_where_a_plain_one_has_a_plan(call):
    for _ in range(3):
        call(PLAIN)
    with pytest.raises(ow.DTypeError, match="masked"):
        call(MASKED)


def test_a_masked_class_of_another_library_is_refused():
    class Masked(np.ndarray):
        mask = property(lambda self: self == -999)

    with pytest.raises(ow.DTypeError, match="masked"):
        ow.sum(PLAIN.view(Masked))
    assert ow.flip(np.rec.fromarrays([[1, 2]], names="mask")).tolist() == [(2,), (1,)]


def secretly_masked(array):
    """As file loaders make them: the meta is plain, and only the chunks with a gap are masked."""
    chunks = pytest.importorskip("dask.array").from_array(array, 2)
    return chunks.map_blocks(lambda b: np.ma.masked_equal(b, -999) if -999 in b else b, meta=array[:0])


@pytest.mark.parametrize(
    "call",
    [
        ow.sum,
        ow.exp,
        ow.cumsum,
        ow.softmax,
        ow.run_length_encode,
        lambda x: ow.reshape(x, shape=(1, 4)),
        lambda x: ow.add(x, np.ones((3, 4), np.float32)),
        lambda x: ow.concat([PLAIN, x]),
        lambda x: ow.matmul(x, PLAIN),
        lambda x: ow.gather(x, [1]),
        lambda x: ow.index_add(PLAIN, [0, 1, 2, 3], x),
        lambda x: ow.group_reduce(x, [0, 0, 1, 1], size=2),
        lambda x: ow.max_pool1d(x, ksize=2),
        lambda x: ow.top_k(x, k=1),
        ow.fuse(lambda x: ow.exp(x)),
        as_constant,
        fed,
    ],
)
def test_masked_chunks_under_a_plain_meta_are_refused(call):
    dask = pytest.importorskip("dask")
    with pytest.raises(ow.DTypeError, match="masked"):
        dask.compute(call(secretly_masked(PLAIN)), scheduler="sync")


@pytest.mark.parametrize("call", [lambda x: ow.Groups(x, size=9), ow.Groups.from_offsets, lambda x: ow.sum([[x]])])
def test_what_would_compute_a_dask_array_at_once_keeps_its_mask(call):
    with pytest.raises(ow.DTypeError, match=r"masked|list of tensors"):
        call(secretly_masked(np.array([0, -999, 3, 4])))


@pytest.mark.filterwarnings("ignore:.*MaskedTensors is in prototype stage")
def test_masks_beside_and_among_tensors():
    torch = pytest.importorskip("torch")
    plain = torch.tensor(PLAIN)
    masked = torch.masked.masked_tensor(plain, plain > 0)
    for call in ow.sum, lambda x: ow.add(plain, x), lambda x: ow.exp(plain, out=x), as_constant, fed:
        with pytest.raises(ow.DTypeError, match=r"masked array.*to_tensor\(value\)"):
            call(masked)
    with pytest.raises(ow.DTypeError, match=r"x2\.filled"):
        ow.add(plain, MASKED)


class NullableColumn:
    """As much of a pandas Series of dtype Int64 as is looked at."""

    class dtype:
        numpy_dtype = np.dtype(np.int64)

    def __array__(self, dtype=None, copy=None):
        return np.array([2**60 + 1, np.nan])


@pytest.mark.parametrize("call", [ow.sum, lambda x: ow.sum([x]), as_constant, fed])
def test_the_advice_for_a_nullable_column_keeps_its_digits(call):
    with pytest.raises(ow.DTypeError, match=r"to_numpy\('int64'\), adding na_value") as caught:
        call(NullableColumn())
    assert "asarray" not in str(caught.value)
