"""The reductions family in plain NumPy."""

import numpy as np

from opwright.backends.reference import folds
from opwright.core.parameters import Array
from opwright.loops.reductions import Reduce, Scan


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


LOOPS = {Reduce: _reduce, Scan: _scan}
