"""The keys family in plain NumPy."""

import numpy as np

from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.keys import Factorize


def _fields(loop: Factorize, x: Array) -> list[Array]:
    """The parts of the keys, each in a dtype whose NaNs NumPy can sort."""
    rows = (x if loop.axis is None else np.moveaxis(x, loop.axis, 0)).reshape(
        loop.ids.size, loop.width(Spec(x.shape, x.dtype))
    )
    kind = as_dtype(x.dtype).kind
    with np.errstate(invalid="ignore"):
        wide = rows.astype({"float": np.float64, "complex": np.complex128}.get(kind, rows.dtype), order="C")
    return list((wide.view(np.float64) if kind == "complex" else wide != 0 if kind == "bool" else wide).T)


def _factorize(loop: Factorize, *columns: Array) -> tuple[Array, ...]:
    ids = np.zeros(loop.ids.size, np.int64)
    for field in (each for x in columns for each in _fields(loop, x)):
        values, ranks = np.unique(field, return_inverse=True)
        ids = np.unique(ids * len(values) + ranks, return_inverse=True)[1]
    firsts = np.unique(ids, return_index=True)[1]
    if not loop.sort:
        firsts, ids = np.sort(firsts), firsts.argsort().argsort()[ids]
    uniques = [x.take(firsts, loop.axis).astype(as_dtype(x.dtype).numpy) for x in columns]
    return loop.arranged(ids.reshape(loop.ids.sizes), uniques, np.bincount(ids))


LOOPS = {Factorize: _factorize}
