"""The reductions family in plain NumPy."""

from typing import Any

import numpy as np

from opwright.core.parameters import Array
from opwright.loops.reductions import Locate, Reduce, Scan, Softmax

_MOST_SIGNIFICANDS = 1000
"""Each is at least a half, so their product is a normal number."""


def _wide(out: Array) -> Any:
    return out.dtype if out.dtype.kind in "biu" else np.float64


def scaled_product(factors: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Significands in float64 and their powers of 2, so that no partial product leaves the range. Axes are kept."""
    significands, powers = np.frexp(factors.astype(np.float64))
    exponents = np.asarray(np.sum(powers, axes, np.int64, keepdims=True))
    for axis in axes:
        while (length := significands.shape[axis]) > _MOST_SIGNIFICANDS:
            significands, more = np.frexp(
                np.multiply.reduceat(significands, range(0, length, _MOST_SIGNIFICANDS), axis)
            )
            exponents = exponents + more.sum(axis=axes, dtype=np.int64, keepdims=True)
        significands, more = np.frexp(significands.prod(axis, keepdims=True))
        exponents = exponents + more.sum(axis=axes, dtype=np.int64, keepdims=True)
    return significands, exponents


def _reduce(loop: Reduce, source: Array, out: Array) -> None:
    if loop.combine == "multiply" and loop.result.dtype.kind == "float":
        out[...] = np.reshape(np.ldexp(*scaled_product(source, loop.axes)), out.shape)
        return
    on_flags = {"maximum": np.logical_or, "minimum": np.logical_and}
    combine = on_flags[loop.combine] if out.dtype == bool else getattr(np, loop.combine)
    totals = combine.reduce(source.astype(_wide(out), order="C"), loop.axes)
    out[...] = np.reshape(totals if loop.divisor == 1 else totals / loop.divisor, out.shape)


def _locate(loop: Locate, source: Array, out: Array) -> None:
    if out.size:
        outer = np.prod(source.shape[: min(loop.axes, default=0)], dtype=int)
        lines = source.astype(loop.source.dtype.compute.numpy).reshape(outer, -1, out.size // outer)
        extreme = getattr(np, loop.combine).reduce(lines, 1, keepdims=True)
        out[...] = ((lines == extreme) | (lines != lines)).argmax(1).reshape(out.shape)


def _scan(loop: Scan, source: Array, out: Array) -> None:
    lines, sums = (each.reshape(loop.around)[:, :: -1 if loop.reverse else 1] for each in (source, out))
    sums[...] = np.add.accumulate(lines.astype(_wide(out)), 1)
    if loop.exclusive:
        sums[:, 1:], sums[:, :1] = sums[:, :-1], 0


def _softmax(loop: Softmax, source: Array, out: Array) -> None:
    lines = source.astype(np.float64, order="C")
    lines -= lines.max(loop.axis, keepdims=True, initial=-np.inf)
    powers, tops = np.exp(lines), lines == 0
    rest = powers.sum(loop.axis, keepdims=True, where=~tops) + (tops.sum(loop.axis, keepdims=True) - 1)
    out[...] = lines - np.log1p(rest) if loop.log else powers / (1 + rest)


LOOPS = {Reduce: _reduce, Locate: _locate, Scan: _scan, Softmax: _softmax}
