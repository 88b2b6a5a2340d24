"""The reductions family in plain NumPy."""

import numpy as np

from opwright.backends.reference import folds
from opwright.core.parameters import Array
from opwright.loops.reductions import Reduce, Scan, Softmax


def _reduce(loop: Reduce, source: Array, out: Array) -> None:
    fold = loop.fold.carried
    terms = np.moveaxis(source, loop.axes, range(len(loop.axes))).reshape(loop.terms, out.size)
    states = folds.single(fold, terms.astype(bool) if loop.is_truth else terms, np.arange(loop.terms)[:, None])
    result = folds.result(fold, folds.total(fold, states), loop.divisor, loop.ddof)
    out[...] = np.reshape(result > 0 if loop.is_truth else result, out.shape)


def _scan(loop: Scan, source: Array, out: Array) -> None:
    fold = loop.fold.carried
    lines, totals = (each.reshape(loop.around).swapaxes(0, 1)[:: -1 if loop.reverse else 1] for each in (source, out))
    totals[...] = folds.result(fold, folds.running(fold, folds.single(fold, lines), exclusive=loop.exclusive))


def _softmax(loop: Softmax, source: Array, out: Array) -> None:
    lines = source.astype(np.float64, order="C")
    lines -= lines.max(loop.axis, keepdims=True, initial=-np.inf)
    powers, tops = np.exp(lines), lines == 0
    rest = powers.sum(loop.axis, keepdims=True, where=~tops) + (tops.sum(loop.axis, keepdims=True) - 1)
    out[...] = lines - np.log1p(rest) if loop.log else powers / (1 + rest)


LOOPS = {Reduce: _reduce, Scan: _scan, Softmax: _softmax}
