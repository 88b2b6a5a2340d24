"""Small changes to a row, which know nothing of its operator. The operator's own checks say which are valid."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.errors import DeclarationError, OpError, ShapeError
from opwright.core.spec import Spec
from opwright.tables.binding import Binding
from opwright.tables.errors import RowError
from opwright.tables.inputs import draw_inputs
from opwright.tables.mapping import find_binder
from opwright.tables.row import Row
from opwright.testing.data import shape_asked_by

Sizes = tuple[int, ...]
_MOST_REPAIRS = 8


def shapes_of(row: Row) -> list[Sizes]:
    return [spec.sizes for spec in row.specs]


def with_shapes(row: Row, shapes: Sequence[Sizes]) -> Row:
    pairs = zip(row.inputs, shapes, strict=True)
    return replace(row, inputs=[replace(tensor, spec=Spec(shape, tensor.spec.dtype)) for tensor, shape in pairs])


def with_dtypes(row: Row, dtypes: Sequence[DType]) -> Row:
    pairs = zip(row.inputs, dtypes, strict=True)
    return replace(row, inputs=[replace(tensor, spec=Spec(tensor.spec.shape, dtype)) for tensor, dtype in pairs])


def with_parameter(row: Row, key: str, value: Any) -> Row:
    return replace(row, parameters=row.parameters | {key: value})


def resized(row: Row, old: int, new: int, in_parameters: bool = False) -> Row:
    """With one size changed wherever it occurs, which keeps equal sizes equal."""

    def changed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(changed, value))
        return new if type(value) is int and value == old else value

    row = with_shapes(row, changed(shapes_of(row)))
    return replace(row, parameters={k: changed(v) for k, v in row.parameters.items()}) if in_parameters else row


def linked(row: Row, old: int, new: int) -> Iterator[Row]:
    """Ways to change a size with what may be tied to it: equal sizes, then parameters, then multiples or factors."""
    yield resized(row, old, new)
    if old > 1:
        yield resized(row, old, new, in_parameters=True)
        shapes = shapes_of(row)
        sizes = {size for shape in shapes for size in shape if size > 1}
        for unit in sorted((size for size in sizes if old % size == 0 == new * size % old), reverse=True):
            scaled = {size: size * new // old for size in sizes if size % unit == 0}
            if len(scaled) > 1:
                yield with_shapes(row, [tuple(scaled.get(size, size) for size in shape) for shape in shapes])


def with_size(row: Row, position: int, axis: int, *sizes: int) -> Row:
    """With one axis of one tensor replaced by these."""
    shapes = shapes_of(row)
    shapes[position] = (*shapes[position][:axis], *sizes, *shapes[position][axis + 1 :])
    return with_shapes(row, shapes)


def with_longest_shapes(row: Row, change: Callable[[Sizes], Sizes]) -> Row:
    """With a change to each tensor of the highest rank."""
    shapes = shapes_of(row)
    rank = max(map(len, shapes), default=0)
    return with_shapes(row, [change(shape) if len(shape) == rank else shape for shape in shapes])


def checked(row: Row) -> Binding | OpError | None:
    """The row's binding, or why it is refused, or None if it makes no call at all."""
    try:
        return find_binder(row.operator)(row)
    except DeclarationError:
        raise
    except OpError as error:
        return error
    except RowError:
        return None


def data_fault(row: Row, binding: Binding, seed: int = 0) -> OpError | None:
    """Why the operator refuses the row's data, if it does."""
    try:
        with np.errstate(all="ignore"):
            binding.check_data(draw_inputs(row, binding.draws, seed))
    except DeclarationError:
        raise
    except OpError as error:
        return error
    return None


def repaired(row: Row) -> tuple[Row, Binding] | None:
    """The row and its binding, once any tensor whose shape follows from the others' has been given that shape."""
    for _ in range(_MOST_REPAIRS):
        result = checked(row)
        if isinstance(result, Binding):
            return row, result
        if not isinstance(result, ShapeError) or (mended := next(_mended(row, result), None)) is None:
            break
        row = mended
    return None


def _mended(row: Row, error: ShapeError) -> Iterator[Row]:
    if (wanted := shape_asked_by(error)) is not None:
        shapes = shapes_of(row)
        rows = [
            with_shapes(row, [*shapes[:position], wanted, *shapes[position + 1 :]])
            for position, shape in enumerate(shapes)
            if error.got == f"has shape {shape}"
        ]
        yield from sorted(rows, key=lambda each: not isinstance(checked(each), Binding)) if len(rows) > 1 else rows
