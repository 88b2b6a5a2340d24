"""A function's arguments and results, with the arrays taken out of their tuples, lists and dicts."""

import numbers
import types
from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.core import handlers
from opwright.core.dtypes import DType
from opwright.core.errors import DTypeError
from opwright.core.groups import SortedIds
from opwright.core.symbols import LIMIT, Symbol
from opwright.graph.tracing.kinds import is_a, is_immutable
from opwright.graph.tracing.tracer import AS_TEXT, Tracer, UntraceableError

# Any other result could hide graph values, and would be one object for all calls.
_PLAIN = types.NoneType, numbers.Number, str, bytes, range, Enum, type, DType, np.dtype


class _Array:
    """The place of an array."""


class _Object:
    """The place of an argument that may change, and is read through guards."""


class _Integer:
    """The place of an integer argument, or of a result that follows from sizes."""


def is_size(argument: Any) -> bool:
    """Whether one trace may serve for other values of it."""
    return type(argument) is int and -LIMIT < argument < LIMIT


def form_of(tree: Any, arrays: list[Any], objects: list[Any] | None, integers: list[int] | None) -> Any:
    """A hashable account of the tree, whose arrays, objects and sizes move to those lists. A result has no objects."""
    kind = type(tree)
    if issubclass(kind, np.ndarray | np.generic) and not issubclass(kind, str | bytes):
        arrays.append(tree)
        return _Array
    if kind in (tuple, list) or (issubclass(kind, tuple) and not hasattr(tree, "__dict__")):
        return kind, *[form_of(item, arrays, objects, integers) for item in tree]
    if issubclass(kind, SortedIds):
        return SortedIds, form_of((*tree._tensors, tree.size, tree._form), arrays, objects, integers)
    if kind in (dict, OrderedDict):
        inner = partial(form_of, arrays=arrays, objects=objects, integers=integers)
        return kind, *[
            (inner(key) if objects is None else inner(key, integers=None), inner(x)) for key, x in tree.items()
        ]
    if integers is not None and (kind is Symbol if objects is None else is_size(tree)):
        integers.append(tree)
        return _Integer
    if kind is float or kind is complex:
        return float, kind, repr(tree)  # 0.0 equals -0.0, and NaN does not equal itself.
    if kind is slice:
        return slice, form_of((tree.start, tree.stop, tree.step), arrays, objects, integers)
    if is_a(tree, Tracer) or (handlers.is_foreign(tree) and hasattr(tree, "dtype")):
        arrays.append(tree)
        return _Array
    if objects is not None and handlers.is_column(tree):
        arrays.append(tree)
        return _Array
    if objects is None and kind is str and AS_TEXT in tree:
        raise UntraceableError("is written into a text that is returned", "the array as a result")
    if is_immutable(tree) or (objects is None and is_a(tree, _PLAIN)):
        return None, kind, tree  # 1 equals True.
    if objects is None:
        raise DTypeError("a result", f"is a {kind.__name__}", "arrays, numbers or text, in tuples, lists or dicts")
    if kind.__hash__ is None and not hasattr(tree, "__dict__") and not hasattr(kind, "__slots__"):
        got = f"has unhashable type {kind.__name__!r}"
        raise DTypeError("an argument", got, "arrays, objects, hashable values, tuples, lists or dicts")
    objects.append(tree)
    return _Object


def filled(form: Any, arrays: Iterator[Any], objects: Any, integers: Iterator[int]) -> Any:
    """In a rehearsal, a script makes the tuples and lists by itself, and calls Python for the rest."""
    if type(form) is not tuple:
        return next(arrays if form is _Array else objects if form is _Object else integers)
    kind, *items = form
    if kind is None:
        return items[1]
    if kind is float:
        return items[0](items[1])
    if kind in (slice, SortedIds):
        return in_python(kind, *filled(items[0], arrays, objects, integers))
    if kind in (dict, OrderedDict):
        return in_python(kind, [filled((tuple, *pair), arrays, objects, integers) for pair in items])
    parts = [filled(item, arrays, objects, integers) for item in items]
    maker: Any = getattr(kind, "_make", kind)
    return maker(parts) if kind in (list, tuple) else in_python(maker, parts)
