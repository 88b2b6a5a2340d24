"""Inputs with a few short inner axes, which are read by shuffles, between guard pages."""

from unittest import mock

import numpy as np
import pytest
from support.fences import fenced
from support.kernels import pick

import opwright as ow
from opwright.backends.cpu.layout import strided

CUTS = [np.s_[:], np.s_[:], np.s_[::-1], np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[::-2], np.s_[:1]]


def short_cells(rng, fences, dtype):
    """A view with planes of cells, any axis of which may be cut, reversed or repeated."""
    cell = [pick(rng, [2, 3, 3, 4, 5, 7, 13]) for _ in range(rng.integers(1, 3))]
    shape = pick(rng, [1, 3]), int(rng.integers(50, 9000)), *cell
    whole = fences.copy(rng.integers(1, 100, shape).astype(dtype))
    view = whole[:, pick(rng, CUTS[:4]), *(pick(rng, CUTS) for _ in cell)]
    if rng.random() < 0.2:
        view = view.swapaxes(-1, 2)
    lines = view.shape[1]
    view = view[:, pick(rng, [np.s_[:], np.s_[:], np.s_[-1:]])]
    return np.broadcast_to(view, [len(view), lines, *(size if size > 1 else 3 for size in view.shape[2:])])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
def test_short_cells(dtype):
    rng, lanes, period_of = np.random.default_rng(5), [], strided._period

    def noted(*arguments):
        if period := period_of(*arguments):
            lanes.append(period.picks.itemsize)
        return period

    for _ in range(50):
        ow.set_num_threads(int(rng.integers(1, 4)))
        with fenced() as fences, mock.patch.object(strided, "_period", noted):
            x = short_cells(rng, fences, dtype)
            dense, rows = fences.copy(x), rng.integers(x.shape[1], size=40)
            part = fences.copy(dense[..., *(pick(rng, [np.s_[:], np.s_[:1]]) for _ in range(2))])
            assert np.array_equal(ow.reshape(x, shape=x.shape), x)
            assert np.array_equal(ow.flip(dense, axis=-1), x[..., ::-1])
            assert np.array_equal(ow.subtract(x, part), x - part)
            assert np.array_equal(ow.adjacent_difference(x).ravel()[1:], np.diff(x.ravel()) != 0)
            assert np.array_equal(ow.max(x, axis=1), x.max(1))
            assert np.array_equal(ow.gather(x, rows, axis=1), x[:, rows])
    assert lanes.count(4 if np.dtype(dtype).itemsize >= 4 else 1) > 20


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_cells_whose_parts_lie_gigabytes_apart(dtype):
    """Pages that are never touched take no memory."""
    halves = np.zeros((2, 2**31 + 64), np.uint8).view(dtype)[:, :4000].reshape(2, 1000, 4)
    halves[...] = np.random.default_rng(6).integers(100, size=halves.shape)
    x = halves.swapaxes(0, 1)[..., ::-1]
    assert np.array_equal(ow.reshape(x, shape=x.shape), x)
