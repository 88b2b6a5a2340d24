import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.results import TopKResult
from opwright.core.spec import Shape, Spec
from opwright.loops.search import NearestCodes

T = DTypeVar("integers")

# Distances must fit int32 with room to spare.
_MOST_BITS = 1 << 30


def _shape(queries: Spec, codes: Spec, k: int) -> tuple[Shape, Shape]:
    count, width = codes.with_rank(2)
    queries.matching(queries.replacing(-1, width), "rows as long as those of codes")
    if count is not None and k > count:
        raise ShapeError("k", f"is {k}", f"at most the number of codes, {count}")
    if width is not None and 8 * width * codes.dtype.size > _MOST_BITS:
        raise ShapeError("codes", f"has shape {codes.shape}", "rows of at most 2**30 bits")
    return queries.replacing(-1, k), queries.replacing(-1, k)


def _lower(queries: Spec, codes: Spec, k: int) -> NearestCodes:
    return NearestCodes(queries, codes, k)


def _oracle(queries: Array, codes: Array, k: int) -> tuple[Array, Array]:
    bits = 8 * codes.shape[1] * codes.itemsize
    signs: Array = np.array([-1, 1], np.float32 if bits < 1 << 24 else np.float64)
    asked, held = (signs[np.unpackbits(each.copy().view(np.uint8), axis=-1)] for each in (queries, codes))
    distances = ((bits - asked @ held.T) / 2).astype(np.min_scalar_type(bits))
    order = distances.argsort(axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(distances, order, -1), order


@operator(
    inputs={"queries": Input(T, pairing=unpaired), "codes": T},
    outputs={"distances": DTypeVar("int32"), "indices": DTypeVar("int64")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    batched=["queries"],
    cases=[
        example([[3]], [[0], [7], [3], [1]], k=3, gives=([[0, 1, 1]], [[2, 1, 3]])),
        case((3,), (5, 3), k=5),
        case((2, 0), (4, 0), k=2),
        case((0, 3), (4, 3), k=0),
        case((2, 3, 5), (70, 5), k=4),
        refused([[1]], [[1], [2]], k=3, raises=ShapeError),
        refused([[1, 2]], [[1]], k=1, raises=ShapeError),
        refused([[1]], [1], k=1, raises=ShapeError),
        refused([[1.0]], [[1.0]], k=1, raises=DTypeError),
    ],
)
def hamming_topk(queries: ArrayLike, codes: ArrayLike, *, k: NonNegative) -> TopKResult:
    """Find the `k` rows of `codes` that differ from each query in the fewest bits. Returns (values, indices).

    The values are the distances. The nearest comes first, and ties go to the lower index. `codes` is 2-D, with at least
    `k` rows of packed bits. The last axis of `queries` is such a row, and has length `k` in the results. The search is
    exact, and makes no matrix of all the distances.
    """
