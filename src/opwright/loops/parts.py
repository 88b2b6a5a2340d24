"""Complex tensors in a loop that is linear, and so can take their real and imaginary parts as one more axis."""

from dataclasses import replace

from opwright.core.spec import Spec
from opwright.loops.groups import GroupReduce, Scatter
from opwright.loops.loop import Loop


def in_parts(loop: Loop) -> Loop | None:
    """The loop on real tensors that does the work of one on complex tensors. None if the loop serves as it is."""
    if isinstance(loop, Scatter) and loop.target.dtype.kind == "complex":
        axis = loop.axis % len(loop.target.sizes)
        return replace(loop, target=_paired(loop.target), updates=_paired(loop.updates), axis=axis)
    if isinstance(loop, GroupReduce) and loop.values.dtype.kind == "complex":
        axis = loop.axis % len(loop.values.sizes)
        return replace(loop, values=_paired(loop.values), axis=axis, dtype=loop.finished_dtype.part)
    return None


def _paired(tensor: Spec) -> Spec:
    return Spec((*tensor.sizes, 2), tensor.dtype.part, tensor.name)
