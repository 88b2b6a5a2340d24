"""What each step of a watched function reads from outside, and so which guards it needs.

A step that is understood gets a guard for just what it read. An object that goes where nothing is watched *escapes*,
and then all that it holds is guarded. What cannot be guarded makes the trace unrepeatable.
"""

import builtins
import gc
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import partial
from inspect import CO_GENERATOR
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from opwright.core.groups import SortedIds
from opwright.core.symbols import Symbol
from opwright.graph.tracing.guards import BOUND, MISSING, Guards
from opwright.graph.tracing.kinds import (
    impurity,
    is_a,
    is_array,
    is_fixed,
    is_immutable,
    is_library,
    is_native,
    is_tensor,
    is_watched,
    may_share,
    records_gradients,
)
from opwright.graph.tracing.tracer import Tracer, UntraceableError


class Unknown:
    """A value that was not seen. It may be one of the `sources`, or else holds nothing that lacks a guard.

    A list among them may also stand for any new container or iterator, whose elements are among that list's.
    """

    def __init__(self, *sources: Any) -> None:
        self.sources = list(sources)
        self.may_be_tracer = False


class Returned(NamedTuple):
    """The value that a call of this code is about to return. None stands for any function that is watched."""

    code: CodeType | None


class Gathering(NamedTuple):
    """The `result` of a step in which watched `__iter__` methods may run. Their elements go into its list."""

    result: Unknown
    elements: list[Any]


class Wrapper:
    """A callable that only calls its `_function` while a trace is under way."""

    _function: Any


TRACED = object()
"""The value that a step on tracers is about to give, which is known if it is a tracer."""
INNER_FUNCTION = object()
"""A function that the watched code has just made."""

MAPPINGS = dict, MappingProxyType, getattr(builtins, "frozendict", dict)
CONTAINERS = *MAPPINGS, list, tuple, set, frozenset, deque
_TRANSPARENT = *CONTAINERS, OrderedDict, defaultdict, SimpleNamespace, partial, object
_VIEW_ATTRIBUTES = {"T", "mT"}
_FUNCTION_OF: dict[type, str] = {property: "fget", staticmethod: "__func__", classmethod: "__func__"}
_MOST_GUARDS = 20_000


def _classes(kind: type, after: type | None) -> tuple[type, ...]:
    return kind.__mro__[kind.__mro__.index(after) + 1 if after else 0 :]


def class_attribute(kind: type, name: str, after: type | None = None) -> Any:
    return next((vars(each)[name] for each in _classes(kind, after) if name in vars(each)), MISSING)


def has_tracer(values: Iterable[Any]) -> bool:
    return any(
        has_tracer(each.sources if type(each) is Unknown else each)
        if type(each) in (list, tuple, Unknown)
        else is_a(each, Tracer)
        for each in values
    )


def is_key(key: Any) -> bool:
    """Whether the guards can look it up too."""
    return is_immutable(key) or is_a(key, type)


def _is_basic_index(key: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    return is_immutable(key) and all(
        type(each) in (int, Symbol, slice) or is_a(each, np.integer) or each is None or each is ... for each in items
    )


def returned_by(function: Any) -> Any:
    return Unknown() if function.__code__.co_flags & CO_GENERATOR else Returned(function.__code__)


class Reads:
    def __init__(self, objects: Sequence[Any]) -> None:
        self.guards = Guards(objects)
        self.unrepeatable = ""
        """Why the trace can serve for no other call."""
        self._decisive = 0
        """How many guards there were by then. While those hold, it would be so again."""
        self.escaped: dict[int, Any] = {}
        self._logs: set[int] = set()
        """The outside lists that it appends to, which cannot change its result unless it reads them too."""
        self._consulted: set[int] = set()
        self._identified: set[int] = set()
        self._inner_code: set[CodeType] = set()
        self._gathered: dict[int, list[Any]] = {}
        """For each iterable of a generator expression, the elements that its watched `__iter__` gave."""
        self._recorded_at_first = records_gradients()

    def give_up(self, reason: str) -> None:
        if reason and not self.unrepeatable:
            self.unrepeatable, self._decisive = reason, len(self.guards)

    def finish(self) -> None:
        if self.unrepeatable:
            self.guards.keep_first(self._decisive)
        if changed := self.guards.drop_broken():
            self.give_up(f"changes {changed[0]}")

    def _consult(self, container: Any) -> None:
        self._consulted.add(id(container))
        if id(container) in self._logs:
            self.give_up(f"changes {self.guards.label(container)}")

    # Names

    def entered(self, frame: FrameType) -> list[FunctionType]:
        """Guard the code and defaults of the outside functions that may be running in a new frame, and return them."""
        code, names = frame.f_code, frame.f_locals
        self._inner_code.update(each for each in code.co_consts if type(each) is CodeType)
        found = [each for each in self.guards.functions if each.__code__ is code]
        if not found and code not in self._inner_code:
            # Python has called it by itself, as for an operator, or a library has.
            first = names.get(code.co_varnames[0]) if code.co_argcount else None
            found = [class_attribute(type(first), code.co_name)]
            if getattr(found[0], "__code__", None) is not code:
                found = gc.get_referrers(code) if set(code.co_freevars) - {"__class__"} else []
            found = [each for each in found if type(each) is FunctionType]
            for each in found:
                self.guards.read(self.guards.constant(each), each, code.co_name)
        for function in found:
            name = self.guards.variable(function)
            self.guards.require(f"{name}.__code__ is {self.guards.constant(code)}", code.co_name)
            for part in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(function, part):
                    self.guards.read(f"{name}.{part}", defaults, f"the defaults of {code.co_name}")
                    self.look_inside(defaults)
        return found

    def global_name(self, frame: FrameType, name: str) -> Any:
        scope = self.guards.constant(frame.f_globals)
        if name in frame.f_globals:
            self.guards.read(f"{scope}[{name!r}]", frame.f_globals[name], name)
            return frame.f_globals[name]
        self.guards.require(f"{name!r} not in {scope}", name)
        if (value := frame.f_builtins.get(name, MISSING)) is not MISSING:
            source = f"{self.guards.constant(frame.f_builtins)}[{name!r}]"
            if is_a(value, type | BuiltinFunctionType):
                self.guards.require(f"{source} is {self.guards.constant(value)}", name)
            else:
                self.guards.read(source, value, name)
        return _seen(value)

    def cells(self, functions: Sequence[FunctionType], name: str) -> list[CellType]:
        """Guard a free variable of these functions."""
        found = []
        for function in functions:
            place = function.__code__.co_freevars.index(name)
            found.append(cell := (function.__closure__ or ())[place])
            source = f"{self.guards.variable(function)}.__closure__[{place}].cell_contents"
            self.guards.read(source, cell.cell_contents if gc.get_referents(cell) else MISSING, name)
        return found

    # Attributes and items

    def attribute(self, owner: Any, name: str, default: Any = MISSING) -> Any:
        kind = type(owner)
        if kind is Unknown or not name.isidentifier():
            return self.escape(owner)
        if issubclass(kind, Tracer):
            method = class_attribute(kind, name)
            if (method is not MISSING or name in vars(owner)) != hasattr(type(owner._sample()), name):
                owner._refuse_attribute(name)
            if type(method) is property:
                return returned_by(method.fget)
            return MethodType(method, owner) if type(method) is FunctionType else Unknown()
        if kind is super:
            return self._inherited(owner.__thisclass__, owner.__self__, name)
        if name in _VIEW_ATTRIBUTES and is_array(owner) and self.guards.variable(owner):
            return self._view(owner, f".{name}", getattr(owner, name))
        getter = class_attribute(kind, "__getattribute__")
        if type(getter) is FunctionType:
            return self._computed(getter, owner)
        declared = class_attribute(kind, name)
        own = vars(owner) if kind.__dictoffset__ or kind is ModuleType else {}
        getter = declared.fget if type(declared) is property else class_attribute(type(declared), "__get__")
        variable, label = self.guards.variable(owner), f"{self.guards.label(owner)}.{name}"
        if issubclass(kind, Enum):  # A member is a constant, but what it holds may change.
            variable = self.guards.constant(owner)
        if type(getter) is FunctionType and (name not in own or hasattr(type(declared), "__set__")):
            self._class_member(kind, name)
            if variable and name not in own and kind.__dictoffset__:
                self.guards.require(f"{name!r} not in {variable}.__dict__", label)
            return self._computed(getter, owner)
        is_absent = declared is MISSING and name not in own and not issubclass(kind, type)
        if is_absent and type(getter := class_attribute(kind, "__getattr__")) is FunctionType:
            self._class_member(kind, name)
            if variable and kind.__dictoffset__:
                self.guards.require(f"{name!r} not in {variable}.__dict__", label)
            return self._computed(getter, owner)
        value = getattr(owner, name, MISSING)
        if is_array(owner) and not (is_immutable(value) or type(value) in BOUND or name == "grad"):
            return self.escape(owner)
        if variable and not (type(value) in BOUND and is_a(owner, (*CONTAINERS, np.ndarray)) and is_native(kind)):
            absent = f"getattr({variable}, {name!r}, {self.guards.constant(MISSING)})"
            self.guards.read(absent if value is MISSING else f"{variable}.{name}", value, label)
        elif not variable and name not in own and not is_native(kind):
            self._class_member(kind, name)
        return value if value is not MISSING else Unknown() if default is MISSING else default

    def super_attribute(self, kind: Any, owner: Any, name: str) -> Any:
        return self.escape(kind, owner) if Unknown in (type(kind), type(owner)) else self._inherited(kind, owner, name)

    def _inherited(self, after: type, owner: Any, name: str) -> Any:
        member = self._class_member(owner if is_a(owner, type) else type(owner), name, after)
        if type(member) is property:
            return self._computed(member.fget, owner)
        return getattr(super(after, owner), name, Unknown())

    def _class_member(self, kind: type, name: str, after: type | None = None) -> Any:
        member = class_attribute(kind, name, after)
        label = f"{kind.__name__}.{name}"
        for each in _classes(kind, after):
            if not is_native(each):
                names = f"{self.guards.constant(each)}.__dict__"
                if name not in vars(each):
                    self.guards.require(f"{name!r} not in {names}", label)
                else:
                    self.guards.read(f"{names}[{name!r}]", member, label)
                    if part := _FUNCTION_OF.get(type(member)):
                        self.guards.read(f"{names}[{name!r}].{part}", getattr(member, part), label)
            if name in vars(each):
                break
        return member

    def _computed(self, getter: Any, *operands: Any) -> Any:
        return returned_by(getter) if is_watched(getter) else self.escape(*operands)

    def _special(self, owner: Any, name: str) -> Any:
        """What a special method is about to return, if it is watched."""
        if is_watched(class_attribute(type(owner), name)):
            return returned_by(self._class_member(type(owner), name))
        return None

    def item(self, owner: Any, key: Any) -> Any:
        if is_a(owner, Tracer):
            return self._handed_to_graph([key])
        if result := self._special(owner, "__getitem__"):
            return result
        variable = self.guards.variable(owner)
        if variable and is_array(owner) and _is_basic_index(key):
            # With `...`, a single element is a view too, and only it need be guarded.
            whole = key if is_a(found := owner[key], np.ndarray) or is_tensor(found) else (*np.index_exp[key], ...)
            view = self._view(owner, f"[{self.guards.constant(whole)}]", owner[whole])
            return view if whole is key else self.escape(view)
        if is_a(owner, MAPPINGS) and is_key(key):
            value = self._entry(owner, key)
            return self.escape(owner) if value is MISSING and hasattr(type(owner), "__missing__") else _seen(value)
        if is_a(owner, list | tuple | deque) and type(key) in (int, Symbol) and -len(owner) <= key < len(owner):
            self._consult(owner)
            if variable:
                self.guards.read(f"{variable}[{key}]", owner[key], f"{self.guards.label(owner)}[{key}]")
            return owner[key]
        if is_a(owner, CONTAINERS) and not hasattr(type(owner), "__missing__"):
            self.escape(key)
            entries = self.entries(owner)
            return Unknown(entries) if type(key) is slice else Unknown(entries, *entries)
        return self.escape(owner, key)

    def _entry(self, mapping: Any, key: Any) -> Any:
        value = mapping.get(key, MISSING) if is_native(type(mapping)) else dict.get(mapping, key, MISSING)
        if variable := self.guards.variable(mapping):
            name, label = self.guards.constant(key), f"{self.guards.label(mapping)}[{key!r}]"
            if value is MISSING:
                self.guards.require(f"{name} not in {variable}", label)
            elif hasattr(type(mapping), "__missing__"):
                self.guards.read(f"{variable}.get({name}, {self.guards.constant(MISSING)})", value, label)
            else:
                self.guards.read(f"{variable}[{name}]", value, label)
        return value

    def contains(self, container: Any, key: Any) -> Any:
        if type(container) in (dict, OrderedDict, defaultdict, set) and is_key(key):
            if variable := self.guards.variable(container):
                source = f"({self.guards.constant(key)} in {variable})"
                self.guards.read(source, key in container, self.guards.label(container))
        elif not self._special(container, "__contains__"):
            self.escape(container, key)
        return Unknown()

    def _view(self, array: Any, how: str, view: Any) -> Any:
        variable = self.guards.variable(array) or ""
        # The guards take it in the caller's mode, so one taken under `torch.no_grad` would get gradients.
        can_repeat = may_share(view, array) and records_gradients() == self._recorded_at_first
        if view is not array and not (can_repeat and self.guards.read_view(variable, how, view)):
            self.escape(array, view)
        return view

    # Whole objects

    def length(self, value: Any) -> Any:
        if is_a(value, Tracer):
            return returned_by(Tracer.__len__)
        if is_array(value):
            return len(value)
        if result := self._special(value, "__len__"):
            return result
        if not is_a(value, CONTAINERS):
            return self.escape(value)
        self._consult(value)
        if variable := self.guards.variable(value):
            self.guards.require(f"len({variable}) == {len(value)}", self.guards.label(value))
        return len(value)

    def truth(self, value: Any) -> None:
        if class_attribute(type(value), "__bool__") is not MISSING or type(value) is Unknown:
            if not self._special(value, "__bool__"):
                self.escape(value)
        elif class_attribute(type(value), "__len__") is not MISSING:
            self.length(value)

    def identical(self, a: Any, b: Any) -> Any:
        if a is None or b is None:
            return Unknown()
        given = [each for each in (a, b) if (each.memory.owner if is_a(each, Tracer) else self.guards.variable(each))]
        if a is not b and len(given) == 2 and has_tracer(given) and all(is_a(x, Tracer) or is_array(x) for x in given):
            raise UntraceableError("is compared with `is`", "a flag, since one trace serves for any arrays")
        for each in (a, b):
            self.escape(each) if type(each) is Unknown else self.guards.pin(each)
        return Unknown()

    def identified(self, tracer: Tracer) -> None:
        """Its `id` is taken. That of another argument differs here, though both may be one array."""
        if tracer.memory.owner:
            self._identified.add(id(tracer))
        if len(self._identified) > 1:
            raise UntraceableError("is compared by its id", "a flag, since one trace serves for any arrays")

    def iterated(self, value: Any) -> Any:
        return self._special(value, "__iter__") or Unknown(self.elements(value))

    def generator_over(self, iterable: Any) -> Any:
        """From Python 3.15, a generator expression takes its iterator as it is made, and reports no step for that."""
        if type(self.iterated(iterable)) is Returned:
            return Gathering(Unknown(), self._gathered.setdefault(id(iterable), []))
        return Unknown()

    def iterator_in_generator(self, iterable: Any) -> Any:
        iterator = self.iterated(iterable)
        return Unknown(self._gathered.get(id(iterable), [])) if type(iterator) is Returned else iterator

    def elements(self, value: Any) -> list[Any]:
        """What a loop over it may give, short of immutable values. Once in a variable, each is seen for what it is."""
        kind = type(value)
        if kind is Unknown:
            return [each for source in value.sources for each in self.elements(source)]
        if issubclass(kind, Tracer):
            return [value]
        if issubclass(kind, CONTAINERS) and not self._special(value, "__iter__"):
            self.look_inside(value)
            return [each for each in value if not is_immutable(each)]
        if self.guards.variable(value) is None and is_native(kind):
            # Those that the function has made with `iter` and its kin, from containers that were looked at then.
            if kind is zip or kind is enumerate:
                return [self.elements(Unknown(*value.__reduce__()[1]))]
            if kind.__name__.startswith(("dict_", "odict_")) and not hasattr(kind, "__next__"):
                return self.elements(list(value))
            if kind is reversed or kind.__name__.endswith("iterator"):
                return self.elements(value.__reduce__()[1][0])
        self.escape(value)
        return []

    def entries(self, container: Any) -> list[Any]:
        """The elements, and a mapping's values too."""
        if type(container) is Unknown:
            return [each for source in container.sources for each in self.entries(source)]
        return self.elements(container) + (self.elements([*container.values()]) if is_a(container, MAPPINGS) else [])

    def look_inside(self, container: Any) -> None:
        """Guard which items an outside container has."""
        if (variable := self.guards.variable(container)) is None:
            return
        self._consult(container)
        label, parts = self.guards.label(container), [(variable, tuple(container))]
        if is_a(container, MAPPINGS):
            parts.append((f"{variable}.values()", tuple(container.values())))
        for source, items in parts:
            if is_immutable(items):
                self.guards.require(f"same_items({source}, {self.guards.constant(items)})", label)
            elif len(self.guards) + len(items) > _MOST_GUARDS:
                self.give_up(f"reads more values than can be checked, in {label}")
            else:
                self.guards.read(f"tuple({source})", items, label)
                copy = self.guards.variable(items)
                if copy:  # Or they were guarded at an earlier look.
                    self.guards.require(f"len({copy}) == {len(items)}", label)
                    for place, item in enumerate(items):
                        self.guards.read(f"{copy}[{place}]", item, f"an item of {label.removeprefix('an item of ')}")

    def look_through(self, result: Any) -> None:
        """Guard the items of nested containers."""
        if is_a(result, CONTAINERS):
            self.look_inside(result)
            for item in result.values() if is_a(result, MAPPINGS) else result:
                self.look_through(item)

    def escape(self, *values: Any) -> Unknown:
        pending, seen, result = list(values), set[int](), Unknown()
        while pending:
            value = pending.pop()
            result.may_be_tracer |= is_a(value, Tracer) or (type(value) is Unknown and value.may_be_tracer)
            if id(value) in seen or id(value) in self.escaped or is_a(value, Tracer) or is_immutable(value):
                continue
            seen.add(id(value))
            if type(value) is Unknown:
                pending += value.sources
            elif variable := self.guards.variable(value):
                self.escaped[id(value)] = value
                pending += self._guard_all(variable, value)
            elif type(value) in BOUND:
                pending += _owner_of(value)
            elif not is_fixed(value) and not is_array(value) and type(value) not in (GeneratorType, FrameType):
                pending += gc.get_referents(value)
        return result

    def _guard_all(self, variable: str, value: Any) -> list[Any]:
        """Gives the objects that it holds."""
        kind, label = type(value), self.guards.label(value)
        if is_array(value):
            if is_tensor(value):
                self.guards.read(f"{variable}.requires_grad", value.requires_grad, label)
            elif value.dtype.hasobject or kind not in (np.ndarray, np.memmap, np.matrix):
                self.give_up(f"reads {label}, a {kind.__name__} of {value.dtype}")
            self.guards.read_contents(variable, value)
            return []
        if callable(value) and not is_watched(value) and (kind in BOUND or is_fixed(value)):
            self.give_up(impurity(value) if not is_a(value, type) or is_native(value) else "")
        if kind in BOUND:
            return _owner_of(value)
        if is_a(value, type) and not is_native(value) and not is_library(value.__module__):
            names = {name for each in value.__mro__ if not is_native(each) for name in vars(each) if name[0] != "_"}
            data = [name for name in sorted(names) if not hasattr(type(class_attribute(value, name)), "__get__")]
            return [self.attribute(value, name) for name in data]
        if kind is ModuleType and not is_library(value.__name__) and hasattr(value, "__file__"):
            self.give_up(f"passes on the module {label}")
        if is_a(value, SortedIds):  # Its arrays never change, so the graph need only be led to them.
            self.look_inside(self.attribute(value, "_tensors"))
        if is_fixed(value):
            return []
        if is_a(value, Wrapper):
            return [self.attribute(value, "_function")]
        if any(is_native(each) and each not in _TRANSPARENT for each in kind.__mro__):
            draws = "random" in kind.__module__ or kind.__name__ == "Generator"
            self.give_up(f"draws random numbers from {label}" if draws else f"uses {label}, a {kind.__name__}")
            return []
        held: list[Any] = []
        if is_a(value, CONTAINERS):
            self.look_inside(value)
            held += [*value, *value.values()] if is_a(value, MAPPINGS) else value
        else:
            self.guards.pin(value)
        names = {
            name for each in kind.__mro__ for name, x in vars(each).items() if type(x).__name__ == "member_descriptor"
        }
        names |= {"__dict__"} if kind.__dictoffset__ else set()
        held += [self.attribute(value, name) for name in sorted(names) if name == "__dict__" or name[:2] != "__"]
        if not is_native(kind):
            self.guards.read(self.guards.constant(kind), kind, kind.__name__)
            held.append(kind)
        return held

    def _handed_to_graph(self, operands: Iterable[Any]) -> Any:
        """The graph reads arrays where they lie, so their contents need no guard."""
        for each in operands:
            if type(each) is Unknown:
                self._handed_to_graph(each.sources)
            elif type(each) in (list, tuple) and all(is_array(x) or is_a(x, Tracer | Unknown) for x in each):
                self.look_inside(each)
                self._handed_to_graph(each)
            elif not is_array(each):
                self.escape(each)
        return TRACED


def _owner_of(method: Any) -> list[Any]:
    """A function that is written in C has its module in that place."""
    return [] if is_a(method.__self__, ModuleType) else [method.__self__]


def _seen(value: Any) -> Any:
    return Unknown() if value is MISSING else value
