"""Packing a graph's constant right factor once, for all its runs."""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.backends.cpu.machine import CACHE_LINE
from opwright.backends.cpu.products.blocks import Arithmetic, Matrix, arithmetic_for
from opwright.backends.cpu.runtime.jobs import ceil_div
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.products import MatrixProduct

# The panels are a second copy, which saves about a fifth of a short product's time.
_MOST_BYTES = 8 << 20

_packed: dict[tuple[Any, ...], Array] = {}
"""Each entry lasts as long as its constant."""


@dataclass(frozen=True)
class PackedProduct:
    """Its right factor comes as whole panels, one after another."""

    product: MatrixProduct

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.product.inputs

    @property
    def strides(self) -> Matrix:
        """They hold for the first column of each panel, and the first term of each group."""
        how, terms = _arithmetic(self.product), self.product.right.sizes[self.product.transposed[1]]
        return Matrix(how.right, ceil_div(terms, how.group) * how.total.size, how.panel * how.right.size)


def _arithmetic(loop: MatrixProduct) -> Arithmetic:
    return arithmetic_for(loop.left.dtype, loop.right.dtype, loop.result.dtype)


def panels_of(constant: Array, loop: MatrixProduct) -> Array | None:
    """None where they would not repay their memory."""
    if constant.ndim != 2 or not 0 < constant.nbytes <= _MOST_BYTES:
        return None
    how, matrix = _arithmetic(loop), constant.T if loop.transposed[1] else constant
    if matrix.shape[1] < how.panel or how.flushes or (how.right.size > constant.itemsize and how.group == 1):
        return None
    if (panels := _packed.get(key := (id(constant), loop.transposed[1], how))) is None:
        panels = _packed[key] = _as_panels(matrix, how)
        weakref.finalize(constant, _packed.pop, key, None)
    return panels


def _as_panels(matrix: Array, how: Arithmetic) -> Array:
    words, count = ceil_div(len(matrix), how.group), ceil_div(matrix.shape[1], how.panel)
    if any(missing := (words * how.group - len(matrix), count * how.panel - matrix.shape[1])):
        matrix = np.pad(matrix, [(0, each) for each in missing])
    memory = np.empty(matrix.size * how.right.size + CACHE_LINE, np.uint8)
    panels: Array = np.ndarray(matrix.size, how.right.numpy, memory, -memory.ctypes.data % CACHE_LINE)
    by_term = panels.reshape(count, words, how.panel, how.group).transpose(3, 1, 0, 2)
    for first, target in enumerate(by_term):
        target[...] = matrix[first :: how.group].reshape(target.shape)
    panels.flags.writeable = False
    return panels
