"""The steps of a watched function that may do more than read: writes, operators and calls."""

import builtins
import gc
from collections import deque
from collections.abc import Sequence
from functools import partial
from logging import Logger
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from opwright.core.symbols import fixed, symbols_in
from opwright.graph.tracing.guards import BOUND, MISSING, Guards
from opwright.graph.tracing.kinds import (
    impurity,
    is_a,
    is_array,
    is_fixed,
    is_immutable,
    is_library,
    is_native,
    is_operator,
    is_watched,
    same,
)
from opwright.graph.tracing.reads import (
    CONTAINERS,
    INNER_FUNCTION,
    TRACED,
    Gathering,
    Reads,
    Returned,
    Unknown,
    Wrapper,
    class_attribute,
    has_tracer,
    is_key,
    returned_by,
)
from opwright.graph.tracing.sizes import as_integers
from opwright.graph.tracing.tracer import Tracer, UntraceableError

_ITERATING = enumerate, zip, reversed, iter, list, tuple
_READING_METHODS = {"items", "values", "keys", "copy"}
_SEARCHING_METHODS = {"get", "index", "count", "__getitem__", "__contains__", "__len__", "__iter__"}
_VIEW_METHODS = {"reshape", "ravel", "squeeze", "transpose", "swapaxes", "view", "t", "unsqueeze", "permute", "detach"}
_SIZE_METHODS = {"size", "dim", "numel"}


class Effects(Reads):
    def __init__(self, objects: Sequence[Any]) -> None:
        super().__init__(objects)
        self.written: dict[int, tuple[Any, str, Any]] = {}
        """The outside containers that the function changes, with their labels and what they held before."""
        self.in_doubt: Sequence[Any] = ()
        """The operands of the call under way, if only its result can show that a tracer was among them."""
        self.tells_symbols_apart = False
        """Whether it has done something that a plain integer would answer in another way."""

    # Writes

    def store_attribute(self, owner: Any, name: str, value: Any) -> None:
        if self._special(owner, "__setattr__") or type(class_attribute(type(owner), name)) is property:
            return
        self.set_attribute(owner, name, value)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if self.guards.variable(owner):
            earlier = self.attribute(owner, name)
            self.changes(getattr(owner, "__dict__", None), f"{self.guards.label(owner)}.{name}", earlier, value)
        elif type(owner) is Unknown:
            self._written_unseen(owner, value)

    def store_item(self, owner: Any, key: Any, value: Any) -> None:
        if self._special(owner, "__setitem__"):
            return
        if is_a(owner, Tracer):
            self._handed_to_graph([key, value])
        elif type(owner) is Unknown:
            self._written_unseen(owner, key, value)
        elif self.guards.variable(owner):
            earlier = self.escape(owner, key, value) if is_array(owner) else self.item(owner, key)
            self.changes(owner, self.guards.label(owner), earlier, value)
        else:
            self.escape(key, *([] if is_a(owner, CONTAINERS) else [owner, value]))

    def _written_unseen(self, owner: Unknown, *operands: Any) -> None:
        self.escape(owner, *operands)
        if any(map(self.guards.variable, owner.sources)):
            self.give_up("changes an object outside it")

    def changes(self, holder: Any, label: str, earlier: Any = MISSING, value: Any = MISSING) -> None:
        """A write can be left out of later calls only if it leaves all as it was."""
        if value is MISSING or not (value is earlier or (is_immutable(earlier) and same(fixed(value), earlier))):
            self.give_up(f"changes {label}")
        self._keep_earlier(holder, label)

    def _keep_earlier(self, holder: Any, label: str) -> None:
        if id(holder) not in self.written and is_a(holder, list | dict | deque | set | CellType):
            self.written[id(holder)] = holder, label, dict(holder) if is_a(holder, dict) else _held_by(holder)

    def undo_leaks(self) -> list[str]:
        """Put back the outside values that tracers have taken the place of, and say which they are."""
        leaks = [each for each in self.written.values() if _holds_tracer(each[0], each[2], self.guards)]
        for holder, _, earlier in leaks:
            _refill(holder, earlier)
        return [label for _, label, _ in leaks]

    def undo_writes(self) -> None:
        for holder, _, earlier in self.written.values():
            _refill(holder, earlier)

    def replace_symbols(self) -> None:
        """Those that the function has stored outside."""
        for holder, _, earlier in self.written.values():
            old = {*map(id, _parts_of(earlier))}
            parts = _parts_of(holder if is_a(holder, dict) else _held_by(holder))
            if symbols_in([each for each in parts if id(each) not in old]):
                parts = [each if id(each) in old else as_integers(each) for each in parts]
                _refill(holder, dict(zip(parts[::2], parts[1::2], strict=True)) if is_a(holder, dict) else parts)

    # Operators and calls

    def operation(self, operands: Sequence[Any], *, in_place: bool = False) -> Any:
        if any(is_a(each, Tracer) for each in operands):
            return self._handed_to_graph(operands)
        self.escape(*operands)
        if in_place and self.guards.variable(operands[0]) and not is_a(operands[0], tuple):
            self.changes(operands[0], self.guards.label(operands[0]))
        return Unknown()

    def call(self, function: Any, arguments: Sequence[Any], *, positional: bool) -> Any:
        """With `positional`, there are no other arguments than these, and none has a keyword."""
        kind = type(function)
        if function is INNER_FUNCTION:
            return Returned(None)
        if is_watched(function):
            return returned_by(function)
        if kind is FunctionType and not is_operator(function) and is_watched(vars(function).get("__wrapped__")):
            return self.call(self.attribute(function, "__wrapped__"), arguments, positional=positional)
        if kind is MethodType:
            if is_a(function.__self__, Tracer):
                self.escape(*arguments)  # An array among them gives a shape or an axis.
                return returned_by(function.__func__)
            if is_a(function.__self__, Logger) and function.__name__ in ("isEnabledFor", "getEffectiveLevel"):
                return self._unwatched(function, arguments, positional=positional)
            return self.call(function.__func__, [function.__self__, *arguments], positional=positional)
        if issubclass(kind, Wrapper):
            return self.call(self.attribute(function, "_function"), arguments, positional=positional)
        if kind is partial:
            inner, first, keywords = (self.attribute(function, part) for part in ("func", "args", "keywords"))
            self.look_inside(first)
            self.look_inside(keywords)
            return self.call(inner, [*first, *arguments, *keywords.values()], positional=positional and not keywords)
        if result := self._special(function, "__call__"):
            return result
        if (is_operator(function) or kind is np.ufunc) and has_tracer(arguments):
            if not any(is_a(each, Tracer) for each in arguments) and Unknown in map(type, arguments):
                self.in_doubt = arguments
            return self._handed_to_graph(arguments)
        owner = function.__self__ if kind in BOUND else None
        if function is print:
            result = None
        elif (owner is builtins or kind is type) and function in _ITERATING:
            elements = [x for each in arguments if not self._special(each, "__iter__") for x in self.elements(each)]
            result = Gathering(Unknown([elements] if function in (zip, enumerate) else elements), elements)
        elif owner is builtins or kind is type:
            result = self._builtin(function, arguments) if positional else MISSING
        elif is_a(owner, CONTAINERS):
            result = self._container_method(owner, function.__name__, arguments)
        elif is_array(owner) and self.guards.variable(owner) and positional:
            result = self._array_method(function, arguments)
        elif getattr(function, "__name__", "") == "__setattr__" and len(operands := _after(owner, arguments)) == 3:
            self.set_attribute(*operands) if type(operands[1]) is str else self.give_up("sets an attribute")
            result = None
        else:
            result = MISSING
        return self._unwatched(function, arguments, positional=positional) if result is MISSING else result

    def _unwatched(self, function: Any, arguments: Sequence[Any], *, positional: bool) -> Any:
        if type(function) is Unknown:
            return self.escape(function, *arguments)
        name, module = getattr(function, "__name__", ""), getattr(function, "__module__", "")
        is_cached = type(function).__name__ == "_lru_cache_wrapper"
        is_getter = not arguments and name.startswith(("is_", "are_", "get")) and is_library(module)
        is_setting = is_getter or name == "isEnabledFor"
        variable = self.guards.variable(function)
        if (is_cached or is_setting) and variable and positional and is_immutable(given := tuple(arguments)):
            # Calling it is the way to read it, as with `torch.get_default_dtype()`.
            self.guards.read(f"{variable}(*{self.guards.constant(given)})", value := function(*given), f"{name}()")
            return value
        if is_a(function, type) and not is_native(function) and module != "random":
            if function.__new__ is object.__new__ and is_watched(self._class_member(function, "__init__")):
                return Unknown(function, *arguments)
            self.escape(function)
        else:
            self.escape(None if is_fixed(function) else function)
            self.give_up(impurity(function, seeded=any(each is not None for each in arguments)))
        self.escape(*arguments)
        return TRACED if function is sum or function is abs or is_library(module) else Unknown()

    def _builtin(self, function: Any, arguments: Sequence[Any]) -> Any:
        first: Any = arguments[0] if arguments else MISSING
        rest = arguments[1:]
        maps_type = function is map and first is type and self.escape(*rest).may_be_tracer
        if maps_type or (function is type and not rest and _may_be_tracer(first)):
            raise UntraceableError("is passed to type()", "isinstance")
        if not arguments or Unknown in map(type, arguments[:2]):
            return MISSING
        if function is id:
            self.guards.pin(first)
            return Unknown()
        if function is len:
            return self.length(first)
        if function is type and not rest:
            self.tells_symbols_apart |= type(first) not in (tuple, list) and bool(symbols_in(first))
            return type(first)
        if function is isinstance or function is callable:
            self.look_through(rest)
            if is_a(first, Tracer) and function(first, *rest) and not function(first._sample(), *rest):
                raise UntraceableError(f"is tested for {rest[-1]}", "a test for an array's own class")
            return Unknown()
        if function is super and rest:
            return super(first, *rest)
        if function is vars:
            return self.attribute(first, "__dict__")
        if function in (getattr, hasattr, setattr, delattr) and rest and type(rest[0]) is str:
            if function is setattr or function is delattr:
                return self.store_attribute(first, rest[0], rest[1] if rest[1:] else MISSING)
            value = self.attribute(first, *rest)
            if type(value) is Returned:
                self.escape(*rest[1:])  # The default, in case it raises.
            return value if function is getattr else Unknown()
        return MISSING

    def _container_method(self, container: Any, name: str, arguments: Sequence[Any]) -> Any:
        if name in ("get", "setdefault") and arguments and is_key(arguments[0]):
            if (value := self._entry(container, arguments[0])) is not MISSING:
                return value
            if name == "get":
                return arguments[1] if arguments[1:] else None
        if name in _READING_METHODS:
            entries = self.entries(container)
            return Unknown([entries] if name == "items" else entries)
        label, is_outside = self.guards.label(container), self.guards.variable(container)
        if name == "append" and is_a(container, list):
            if is_outside:
                self._logs.add(id(container))
                self.give_up(f"changes {label}" if id(container) in self._consulted else "")
                self._keep_earlier(container, label)
            return None
        if is_outside and name not in _SEARCHING_METHODS and not is_a(container, tuple | frozenset):
            self.changes(container, label)
        return self.escape(container, *arguments)

    def _array_method(self, method: Any, arguments: Sequence[Any]) -> Any:
        array, name = method.__self__, method.__name__
        if name in _SIZE_METHODS:
            return Unknown()
        if name in _VIEW_METHODS and is_immutable(given := tuple(arguments)):
            return self._view(array, f".{name}(*{self.guards.constant(given)})", method(*given))
        return MISSING


def _held_by(holder: Any) -> list[Any]:
    return gc.get_referents(holder) if type(holder) is CellType else list(holder)


def _parts_of(items: Any) -> list[Any]:
    """Of a dict, its keys and values in turn."""
    return [part for item in items.items() for part in item] if is_a(items, dict) else [*items]


def _refill(holder: Any, items: Any) -> None:
    if type(holder) is CellType:
        holder.cell_contents = items[0] if items else None
    elif is_a(holder, dict):
        for key in [key for key in holder if key not in items or symbols_in(key)]:
            del holder[key]
        holder.update(items)
    else:
        holder.clear()
        (holder.update if is_a(holder, set) else holder.extend)(items)


def _may_be_tracer(value: Any) -> bool:
    if type(value) is Unknown:
        return value.may_be_tracer or any(map(_may_be_tracer, value.sources))
    return is_a(value, Tracer)


def _after(owner: Any, arguments: Sequence[Any]) -> list[Any]:
    return [*arguments] if owner is None else [owner, *arguments]


def _holds_tracer(holder: Any, earlier: Any, guards: Guards) -> bool:
    """Whether there is one among the items that the container has gained, or inside them."""
    seen = {*map(id, earlier), *map(id, earlier.values() if is_a(earlier, dict) else ())}
    pending = gc.get_referents(holder)
    while pending:
        if is_a(value := pending.pop(), Tracer):
            return True
        if id(value) not in seen and not is_fixed(value) and not guards.variable(value):
            seen.add(id(value))
            pending += gc.get_referents(value)
    return False
