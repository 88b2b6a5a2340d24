"""Running a loop on the real and imaginary parts of complex tensors, as `loops/parts.py` describes it."""

from collections.abc import Callable, Sequence
from typing import Any

from opwright.backends import Step
from opwright.backends.meta import Meta
from opwright.core.dtypes import as_dtype
from opwright.loops import Loop


def paired(array: Any) -> Any:
    """A view of a complex array with a last axis for the parts. Any other array stays as it is."""
    dtype = as_dtype(array.dtype)
    if dtype.kind != "complex":
        return array
    part = dtype.part.numpy.newbyteorder(array.dtype.byteorder)
    if isinstance(array, Meta):
        return Meta((*array.shape, 2), part, None if array.is_dense else (*array.strides, part.itemsize))
    if hasattr(type(array), "viewed"):  # A rehearsal's stand-in.
        return array.viewed(paired(array.meta), paired)
    return array[..., None].view(part)


def views_of(tensors: Sequence[Any], view: Callable[[Any], Any] = paired) -> list[Any]:
    """A tensor that is given twice has one view, since a step tells by identity whether it works in place."""
    views = {id(each): view(each) for each in tensors}
    return [views[id(each)] for each in tensors]


def on_views(step: Step, view: Callable[[Any], Any] = paired) -> Step:
    return lambda *tensors: step(*views_of(tensors, view))


def prepared_in_parts(prepare: Callable[..., Step], real: Loop, inputs: Sequence[Any], out: Any) -> Step:
    """For a backend on NumPy arrays."""
    arrays = views_of([*inputs, *([] if out is None else [out])])
    return on_views(prepare(real, arrays[: len(inputs)], None if out is None else arrays[-1]))
