"""`padding_idx` outside PyTorch."""

import numpy as np
import pytest

import opwright as ow

X, SOURCES, IDS = np.float32([[1, 10, 100], [2, 20, 200]]), np.array([0, 1, 1, 0, 1]), np.array([0, 0, 1, 0, 2])


def means(x, sources=SOURCES, ids=IDS, padding_idx=1):
    return ow.gather_reduce(x, sources, ids, size=3, reduce="mean", padding_idx=padding_idx)


def test_padding_is_left_out_of_a_mean():
    expected = [[1, 10, 100], [0, 0, 0], [0, 0, 0]]
    assert means(X).tolist() == ow.fuse(means)(X, SOURCES, IDS).tolist() == expected
    assert means(X.tolist(), SOURCES.tolist(), ow.Groups(IDS), -1).tolist() == expected
    assert ow.gather_reduce(X, SOURCES, IDS, padding_idx=1, out=(out := X[[0, 0, 0]])) is out and out[0, 0] == 2


def test_gradients_in_jax():
    jax = pytest.importorskip("jax")

    def total(x):
        return (
            means(x, SOURCES.tolist(), IDS.tolist()).sum()
            + 10 * ow.gather(x, [[2, 0], [0, 1]], axis=1, padding_idx=-1).sum()
        )

    assert jax.jit(jax.grad(total))(jax.numpy.asarray(X)).tolist() == [[21, 11, 1], [20, 10, 0]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: means(X, padding_idx=2), "gather_reduce: padding_idx is 2; expected -2 to 1"),
        (lambda: ow.gather(X, SOURCES, padding_idx=-3), "gather: padding_idx is -3; expected -2 to 1"),
        (lambda: ow.gather(X, SOURCES, padding_idx=0.5), "padding_idx is 0.5"),
        (lambda: means(X, ids=IDS + 3), r"ids holds 3 at position 0; expected values in \[0, 3\)"),
        (lambda: means(X, ids=IDS[:1]), "an id for each source"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ow.OpError, match=words):
        call()
