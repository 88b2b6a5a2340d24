"""Results that lie in memory as their inputs do, for the loops that can run over their axes in another order.

A job reads only the addresses of its arrays, so the job for the reordered loop takes the arrays as they were.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.meta import Meta, metas_of
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Loop
from opwright.loops.layout import dense_strides
from opwright.loops.loop import implementation


class Reordered(NamedTuple):
    """What to plan for, and a function that makes a result of the original shape for it."""

    loop: Loop
    inputs: list[Meta]
    out: Meta | None
    allocate: Callable[[], Array]


def in_memory_order(loop: Loop, inputs: Sequence[Any], out: Any, results: Sequence[Spec]) -> Reordered | None:
    """The loop in the order of `out`, or else of its inputs. None if the result is to be in C order."""
    inputs, out = metas_of(inputs, out)
    if all(x.is_dense for x in (inputs if out is None else [out])):
        return None
    planner = implementation("opwright.backends.cpu", loop)
    if planner.reorder is None or (found := planner.reorder(loop, inputs, inputs if out is None else [out])) is None:
        return None
    (loop, arrays, order), (result,) = found, results
    if out is not None:
        out = next((new for new, old in zip(arrays, inputs, strict=True) if old is out), out.transpose(order))
    strides = strides_in_order(result, order)
    return Reordered(loop, arrays, out, allocator_for(result.sizes, result.dtype.numpy, strides))


def strides_in_order(spec: Spec, order: Sequence[int]) -> tuple[int, ...]:
    """Those of an array that is dense with its axes in this order."""
    dense = dict(zip(order, dense_strides([spec.sizes[axis] for axis in order], spec.dtype.size), strict=True))
    return tuple(dense[axis] for axis in range(len(order)))
