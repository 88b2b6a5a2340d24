import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops.selection import Repeat


def _total(packed: Spec | None, size: int | None) -> int | None:
    if packed is not None and size is not None:
        raise ShapeError("size", f"is {size}", "None, since packed gives the size")
    return size if packed is None else packed.length(0)


def _shape(lengths: Spec, packed: Spec | None, size: int | None) -> Shape:
    lengths.with_rank(1)
    return (_total(packed, size),)


def _lower(lengths: Spec, packed: Spec | None, size: int | None) -> Repeat:
    return Repeat(None, lengths, size=_total(packed, size))


def ids_of_runs(lengths: Array) -> Array:
    """The oracle: how many runs have ended at each position."""
    ends = lengths.astype(np.int64).cumsum()
    return ends.searchsorted(np.arange(ends[-1] if ends.size else 0), "right")


def draw_lengths(rng: np.random.Generator, lengths: Spec, size: int | None) -> Array:
    if lengths.dtype.kind == "bool":
        return rng.permutation(lengths.size) < (lengths.size // 2 if size is None else size)
    runs = rng.integers(max(lengths.size, 1), size=2 * lengths.size if size is None else size)
    return np.bincount(runs, minlength=lengths.size).astype(lengths.dtype.numpy)


def _draw_lengths(rng: np.random.Generator, lengths: Spec, packed: Spec | None, size: int | None) -> Array:
    return draw_lengths(rng, lengths, _total(packed, size))


@operator(
    inputs={
        "lengths": Input(DTypeVar("integers bool"), draw=_draw_lengths),
        "packed": Input(DTypeVar("all"), presence="optional", pairing=unpaired),
    },
    outputs={"ids": DTypeVar("int64")},
    shape=_shape,
    lower=_lower,
    oracle=ids_of_runs,
    cases=[
        example([2, 0, 3], gives=[0, 0, 2, 2, 2]),
        example([1, 2], gives=[0, 1, 1], size=3),
        case((9,), None),
        case((9,), (30, 2)).only("integers"),
        case((9,), (4, 2)).only("bool"),
        refused([1], [0], size=1, raises=ShapeError),
        refused([1, -1], raises=ShapeError),
        refused([1.0], raises=DTypeError),
    ],
)
def run_ids(lengths: ArrayLike, packed: ArrayLike | None = None, *, size: NonNegative | None = None) -> Array:
    """Repeat each j `lengths[j]` times, which turns the lengths of packed sequences into group ids.

    `lengths` and `size` are as in `run_length_decode`. In place of `size`, the tensor of the `packed` sequences can
    give it, as the length of its first axis. Only its shape is read.
    """
