"""Finding the work for one of a model's layers again for the next."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from opwright.core.dtypes import DType
from opwright.core.spec import Spec
from opwright.core.symbols import Symbol

Result = TypeVar("Result")

_PLAIN = frozenset({int, str, DType, type(None)})


def key_of(value: Any) -> Hashable:
    """Of specs, sizes and attributes. It leaves no guard, and holds only while the symbols in them are alive."""
    kind = type(value)
    if kind in _PLAIN:
        return value  # type: ignore[no-any-return]
    if kind is tuple:
        return tuple([each if type(each) in _PLAIN else key_of(each) for each in value])
    if kind is Spec:
        return Spec, value.dtype, key_of(value.shape)
    if kind is Symbol:
        return Symbol, id(value)
    # 0.0 equals -0.0, and True equals 1. Anything else may change, so it matches nothing.
    return (kind, repr(value)) if kind in (bool, float) and value == value else object()


class Memo:
    """It keeps the arguments alive, so a key may have their `id`s. To compare loops instead would leave guards."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, object]] = {}

    def find(self, key: Hashable, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(*arguments)`, or what an earlier call with this key gave."""
        if (found := self._kept.get(key)) is None:
            found = self._kept[key] = function(*arguments), arguments
        return found[0]


def per_object(function: Callable[..., Result]) -> Callable[..., Result]:
    """With its results kept by the identity of its arguments."""
    find = Memo().find
    return lambda *arguments: find((*map(id, arguments),), function, *arguments)
