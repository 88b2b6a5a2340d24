from typing import Any

from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops.selection import Repeat
from opwright.ops.gradients import Zeros
from opwright.ops.groups.index_add import index_add
from opwright.ops.selection.run_ids import draw_lengths, ids_of_runs, run_ids

T = DTypeVar("all")


def _shape(values: Spec, lengths: Spec, axis: int, size: int | None) -> Shape:
    lengths.matching((values.length(axis),), f"one for each of values along axis {axis}")
    return values.replacing(axis, size)


def _lower(values: Spec, lengths: Spec, axis: int, size: int | None) -> Repeat:
    return Repeat(values, lengths, axis, size)


def _oracle(values: Array, lengths: Array, axis: int) -> Array:
    return values.take(ids_of_runs(lengths), axis)


def _gradient(grad: Any, lengths: Any, axis: int, call: Call, zeros: Zeros) -> Any:
    ids = run_ids(lengths, size=call.outputs[0].length(axis))
    return index_add(zeros(call.arguments["values"]), ids, grad, axis=axis)


@operator(
    inputs={"values": T, "lengths": Input(DTypeVar("integers bool"), draw=draw_lengths)},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"values": _gradient},
    batched=["values"],
    cases=[
        example([7, 5, 2], [2, 0, 3], gives=[7, 7, 2, 2, 2]),
        example([[1, 2], [3, 4]], [1, 2], axis=1, size=3, gives=[[1, 2, 2], [3, 4, 4]]),
        case((0,), (0,)),
        case((3, 0), (3,)),
        case((40,), (40,)),
        case((2, 12, 3), (12,), axis=1, size=11),
        refused([1, 2], [1, -1], raises=ShapeError),
        refused([1, 2], [1], raises=ShapeError),
        refused([1, 2], [2**62, 2**62], raises=ShapeError),
        refused([1, 2], [1.0, 1.0], raises=DTypeError),
    ],
)
def run_length_decode(
    values: ArrayLike, lengths: ArrayLike, *, axis: int = 0, size: NonNegative | None = None
) -> Array:
    """Repeat slice j of `values` along `axis` `lengths[j]` times. It undoes `run_length_encode`.

    `lengths` is 1-D, and none is negative. Only bits are moved. The size of the result depends on the data,
    unless `size` gives it; the lengths must then add up to `size`. That suits `jit` and `vmap`, and spares a GPU
    call its wait for the card. Bad lengths then fail an assertion on the card, as they do in PyTorch.
    """
