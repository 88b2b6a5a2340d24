from collections import Counter
from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar, Input, Output
from opwright.core.spec import Shape, Spec
from opwright.loops.keys import Factorize
from opwright.ops.elementwise.adjacent_difference import draw_runs

_KEYS = "integers floats float8 complex bool times strings"
T, EACH, IDS = DTypeVar(_KEYS), DTypeVar(_KEYS, mixed=True), DTypeVar("int64")


def _listed(x: Array) -> Any:
    """Times become integers, and NaT None."""
    return (x.view("timedelta64[ns]") if x.dtype.kind in "Mm" else x).tolist()


def _comparable(value: Any) -> Any:
    """A key as something that Python compares in the same way."""
    if isinstance(value, list | tuple):
        return tuple(map(_comparable, value))
    if isinstance(value, complex):
        return _comparable((value.real, value.imag))
    return (True, 0) if value is None or value != value else (False, value)


def _numbered(rows: Sequence[Any], sort: bool) -> tuple[Array, Array]:
    """Each row's id, and each id's first row."""
    keys, firsts = _comparable(rows), dict[Any, int]()
    for place, key in enumerate(keys):
        firsts.setdefault(key, place)
    ids = {key: number for number, key in enumerate(sorted(firsts) if sort else firsts)}
    return np.array([ids[key] for key in keys], np.int64), np.array([firsts[key] for key in ids], np.int64)


def _columns_oracle(keys: tuple[Array, ...], sort: bool) -> tuple[Array, tuple[Array, ...]]:
    ids, firsts = _numbered(list(zip(*(_listed(x.ravel()) for x in keys), strict=True)), sort)
    return ids.reshape(keys[0].shape), tuple(x.ravel()[firsts] for x in keys)


def _oracle(keys: Array, sort: bool) -> tuple[Array, Array]:
    ids, (uniques,) = _columns_oracle((keys,), sort)
    return ids, uniques


def _draw_columns(rng: np.random.Generator, keys: tuple[Spec, ...]) -> list[Array]:
    return [draw_runs(rng, x) for x in keys]


def _columns_shape(keys: tuple[Spec, ...]) -> tuple[Shape, list[Shape]]:
    shape = keys[0].shape
    for column in keys[1:]:
        shape = column.matching(shape, "that of the columns before it")
    return shape, [(None,)] * len(keys)


@operator(
    inputs={"keys": Input(EACH, presence="dynamic", draw=_draw_columns, categorical=True)},
    outputs={"ids": IDS, "uniques": Output(EACH, presence="dynamic")},
    shape=_columns_shape,
    lower=lambda keys, sort: Factorize(keys, sort=sort),
    oracle=_columns_oracle,
    cases=[
        example([[7, 7, 2, 7], [0.5, nan, 0.5, nan]], gives=([0, 1, 2, 1], ([7, 7, 2], [0.5, nan, 0.5]))),
        case([(0,), (0,)], sort=True).only("int32"),
        case([(3, 20)] * 3),
        refused([[1, 2], [1]], raises=ShapeError),
        refused([], raises=ShapeError),
    ],
)
def factorize_columns(keys: Sequence[ArrayLike], *, sort: bool = False) -> tuple[Array, tuple[Array, ...]]:
    """`factorize`, for keys that have a part in each of several columns. `factorize` calls it when given a tuple.

    The columns have one shape, and each keeps its own dtype. `uniques` has a 1-D array for each. With `sort`, the
    first column matters most.
    """


@operator(
    inputs={
        "keys": Input(T, draw=lambda rng, keys: draw_runs(rng, keys), categorical=True, for_tuple=factorize_columns)
    },
    outputs={"ids": IDS, "uniques": T},
    shape=lambda keys: (keys.shape, (None,)),
    lower=lambda keys, sort: Factorize((keys,), sort=sort),
    oracle=_oracle,
    cases=[
        example([7, 2, 7, 5], gives=([0, 1, 0, 2], [7, 2, 5])),
        example([[nan, 0.0], [-0.0, nan]], sort=True, gives=([[1, 0], [0, 1]], [0.0, nan])),
        case(()).only("int32"),
        case((3, 67)),
        refused([2**70], raises=DTypeError),
    ],
)
def factorize(keys: ArrayLike | tuple[ArrayLike, ...], *, sort: bool = False) -> tuple[Array, Any]:
    """Number the distinct keys from 0. Returns (ids, uniques), where `uniques[ids]` equals `keys`.

    `ids` has the keys' shape. The 1-D `uniques` come in order of first appearance, in C order, or rising with `sort`.
    For a tuple of columns, a key has an element of each, and `uniques` is a tuple too. All NaNs are one key, which
    sorts last, and so are NaTs. 0.0 equals -0.0. The size of `uniques` depends on the data. There is no gradient, since
    the least change to an element makes a new key.
    """


def _unique_shape(x: Spec, axis: int | None) -> tuple[Shape, Shape, Shape]:
    if axis is None:
        return (None,), x.shape, (None,)
    return x.replacing(axis, None), (x.length(axis),), (None,)


def _unique_oracle(x: Array, axis: int | None) -> tuple[Array, Array, Array]:
    ids, firsts = _numbered(_listed(x.ravel() if axis is None else np.moveaxis(x, axis, 0)), sort=True)
    counts = np.array([count for _, count in sorted(Counter(ids.tolist()).items())], np.int64)
    return x.take(firsts, axis), ids.reshape(x.shape if axis is None else -1), counts


@operator(
    inputs={"x": Input(T, draw=draw_runs, categorical=True)},
    outputs={"values": T, "inverse": IDS, "counts": IDS},
    shape=_unique_shape,
    lower=lambda x, axis: Factorize((x,), axis, sort=True, counts=True),
    oracle=_unique_oracle,
    cases=[
        example([7, 2, 7, 5], gives=([2, 5, 7], [2, 0, 2, 1], [1, 1, 2])),
        example([[1, 2], [0, 9], [1, 2]], axis=0, gives=([[0, 9], [1, 2]], [1, 0, 1], [1, 2])),
        case((4, 0), axis=0).only("int32"),
        case((3, 67)),
        case((2, 30, 2), axis=-2),
        refused([1, 2], axis=1, raises=ShapeError),
    ],
)
def unique(x: ArrayLike, *, axis: int | None = None) -> tuple[Array, Array, Array]:
    """The distinct elements, rising, with the place of each element among them and how often each occurs.

    Returns (values, inverse, counts), where `inverse` has x's shape. With `axis`, the slices along it are compared,
    element by element in C order, and `inverse` is 1-D. Keys are equal as in `factorize`, so NaNs are one value, the
    last. The size of `values` and `counts` depends on the data. There is no gradient.
    """
