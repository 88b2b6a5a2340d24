"""NumPy's indexing on graph values."""

import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from opwright.core.attributes import INTEGER_LIMIT, is_integer
from opwright.core.errors import DTypeError, IndexRangeError, ShapeError
from opwright.core.function import declaration
from opwright.core.registry import FUNCTIONS
from opwright.core.spec import Spec
from opwright.core.symbols import Symbol
from opwright.graph.building.node import Macro
from opwright.graph.building.value import Value

# A macro's attributes are plain, so each item of a key is its kind, and a start, a stop and a step.
_INTEGER, _SLICE, _NEW_AXIS, _ELLIPSIS = range(4)
_WHOLE = slice(0, INTEGER_LIMIT, 1)


def indexed(x: Value, key: Any) -> Any:
    if isinstance(key, Value | np.ndarray | list):
        return FUNCTIONS["gather"](x, key)
    items = tuple(word for item in (key if isinstance(key, tuple) else (key,)) for word in _encoded(item))
    shape = None if x.shape is None else tuple(size for size, _ in _resolved(x.shape, items) if size != ())
    return x.graph.add_macro(_INDEX, [x], {"key": items}, [Spec(shape, x.dtype)])[0]


def _encoded(item: Any) -> tuple[int, int, int, int]:
    if item is None or item is ...:
        return _NEW_AXIS if item is None else _ELLIPSIS, 0, 0, 0
    if isinstance(item, slice) and all(x is None or is_integer(x) for x in (item.start, item.stop, item.step)):
        if (step := 1 if item.step is None else int(item.step)) == 0:
            raise ShapeError("the index", "has a step of 0", "any other step")
        ends = (0, INTEGER_LIMIT) if step > 0 else (-1, -INTEGER_LIMIT)
        start, stop = (
            end if given is None else given for given, end in zip((item.start, item.stop), ends, strict=True)
        )
        return _SLICE, _clamped(start), _clamped(stop), _clamped(step)
    if is_integer(item):
        return _INTEGER, _clamped(item), 0, 0
    raise DTypeError("the index", f"holds {item!r}", "integers, slices, None and ..., or one tensor; or use gather")


def _clamped(number: Any) -> int:
    if type(number) is Symbol and -INTEGER_LIMIT <= number <= INTEGER_LIMIT:
        return cast(int, number)
    return max(-INTEGER_LIMIT, min(operator.index(number), INTEGER_LIMIT))


def _resolved(shape: Sequence[int | None], key: Sequence[int]) -> list[tuple[Any, slice | None]]:
    """For each item, the size that it leaves, or () for none, and its slice of the next axis, if it takes one."""
    items = [tuple(key[place : place + 4]) for place in range(0, len(key), 4)]
    kinds = [item[0] for item in items]
    spare = len(shape) - kinds.count(_INTEGER) - kinds.count(_SLICE)
    if spare < 0 or kinds.count(_ELLIPSIS) > 1:
        raise IndexRangeError("the index", "has too many items", f"at most {len(shape)} axes, and one ...")
    place = kinds.index(_ELLIPSIS) if _ELLIPSIS in kinds else len(items)
    items[place : place + 1] = [(_SLICE, 0, INTEGER_LIMIT, 1)] * spare
    sizes, resolved = iter(shape), list[tuple[Any, slice | None]]()
    for kind, start, stop, step in items:
        size = 1 if kind == _NEW_AXIS else next(sizes)
        if kind == _INTEGER:
            if size is not None and not -size <= start < size:
                raise IndexRangeError("the index", f"holds {start}", f"{-size} to {size - 1}")
            resolved.append(((), slice(start, start + 1 or INTEGER_LIMIT, 1)))
        elif kind == _SLICE:
            resolved.append((_length(size, slice(start, stop, step)), slice(start, stop, step)))
        else:
            resolved.append((1, None))
    return resolved


def _length(size: int | None, part: slice) -> Any:
    if part == _WHOLE:
        return size
    cut = {"starts": (part.start,), "stops": (part.stop,), "steps": (part.step,)}
    return declaration(FUNCTIONS["slice"]).infer(Spec((size,), "uint8"), **cut).shape[0]


def _expand(x: Value, key: Sequence[int]) -> list[Value]:
    resolved = _resolved(x.sizes, key)
    parts = [part for _, part in resolved if part is not None]
    if any(
        _length(size, part) != size or (part.step < 0 and size > 1) for size, part in zip(x.sizes, parts, strict=True)
    ):
        starts, stops, steps = zip(*((part.start, part.stop, part.step) for part in parts), strict=True)
        x = FUNCTIONS["slice"](x, starts=starts, stops=stops, steps=steps)
    shape = tuple(size for size, _ in resolved if size != ())
    return [x if shape == x.shape else x.reshape(shape)]


_INDEX = Macro("index", _expand)
