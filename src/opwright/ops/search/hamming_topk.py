import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.pairing import leading, unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.results import TopKResult
from opwright.core.spec import Shape, Spec
from opwright.loops.search import NO_DISTANCE, NearestCodes

T = DTypeVar("integers")

# Distances must fit int32 with room to spare.
_MOST_BITS = 1 << 30


def _shape(queries: Spec, codes: Spec, mask: Spec | None, k: int) -> tuple[Shape, Shape]:
    count, width = codes.with_rank(2)
    queries.matching(queries.replacing(-1, width), "rows as long as those of codes")
    if mask is not None and mask.shape is not None:
        whole = queries.replacing(-1, count) or (*mask.shape[:-1], count)
        mask.matching(whole[-max(1, len(mask.shape)) :], "a flag for each code, for all the queries or for each")
    if count is not None and k > count:
        raise ShapeError("k", f"is {k}", f"at most the number of codes, {count}")
    if width is not None and 8 * width * codes.dtype.size > _MOST_BITS:
        raise ShapeError("codes", f"has shape {codes.shape}", "rows of at most 2**30 bits")
    return queries.replacing(-1, k), queries.replacing(-1, k)


def _lower(queries: Spec, codes: Spec, mask: Spec | None, k: int, radius: int | None) -> NearestCodes:
    return NearestCodes(queries, codes, k, mask, radius)


def _oracle(queries: Array, codes: Array, mask: Array | None, k: int, radius: int | None) -> tuple[Array, Array]:
    bits = 8 * codes.shape[1] * codes.itemsize
    signs: Array = np.array([-1, 1], np.float32 if bits < 1 << 24 else np.float64)
    asked, held = (signs[np.unpackbits(each.copy().view(np.uint8), axis=-1)] for each in (queries, codes))
    distances = ((bits - asked @ held.T) / 2).astype(np.min_scalar_type(bits))
    found = (distances <= (bits if radius is None else min(bits, radius))) & (True if mask is None else mask)
    order = np.lexsort([distances, ~found])[..., :k]
    distances, found = (np.take_along_axis(each, order, -1) for each in (distances, found))
    return np.where(found, distances, np.int64(2**31 - 1)), np.where(found, order, -1)


_CODES = [[0], [7], [3], [1]]


@operator(
    inputs={
        "queries": Input(T, pairing=unpaired),
        "codes": Input(T, pairing=leading),
        "mask": Input(DTypeVar("bool"), presence="optional", pairing=lambda rank: [*[None] * (rank - 1), 0]),
    },
    outputs={"distances": DTypeVar("int32"), "indices": DTypeVar("int64")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    batched=["queries"],
    cases=[
        example([[3]], _CODES, None, k=3, gives=([[0, 1, 1]], [[2, 1, 3]])),
        example([3], _CODES, [True, True, False, False], k=2, radius=1, gives=([1, NO_DISTANCE], [1, -1])),
        case((3,), (5, 3), None, k=5),
        case((2, 0), (4, 0), (4,), k=2),
        case((0, 3), (4, 3), None, k=0),
        case((2, 3, 5), (70, 5), None, k=4),
        case((2, 3, 5), (70, 5), (3, 70), k=4, radius=16).only("uint8"),
        refused([[1]], [[1], [2]], None, k=3, raises=ShapeError),
        refused([[1, 2]], [[1]], None, k=1, raises=ShapeError),
        refused([[1]], [1], None, k=1, raises=ShapeError),
        refused([[1]], _CODES, [True], k=1, raises=ShapeError),
        refused([[1.0]], [[1.0]], None, k=1, raises=DTypeError),
    ],
)
def hamming_topk(
    queries: ArrayLike,
    codes: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    k: NonNegative,
    radius: NonNegative | None = None,
) -> TopKResult:
    """Find the `k` rows of `codes` that differ from each query in the fewest bits. Returns (values, indices).

    The values are the distances. The nearest comes first, and ties go to the lower index. `codes` is 2-D, with at least
    `k` rows of packed bits. The last axis of `queries` is such a row, and has length `k` in the results. The search is
    exact, and makes no matrix of all the distances.

    Only rows that `mask` flags, and that differ in at most `radius` bits, are found. `mask` has the shape
    `(len(codes),)`, or `(*queries.shape[:-1], len(codes))` for a mask of each query's own, and is repeated along any
    leading axes that it lacks. Where fewer than `k` rows are found, the rest have index -1 and distance 2**31 - 1.
    """
