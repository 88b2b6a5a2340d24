"""Guards: a generated function that reads again what a traced function read, and says whether it is the same.

Objects are reached by the way that the function took, from its globals, its closure and its arguments. So the guards
keep none alive, and an array that has been replaced by a similar one needs no new trace.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from opwright.graph.tracing.kinds import is_a, is_array, is_fixed, is_immutable, is_tensor, same

Check = Callable[[Sequence[Any]], tuple[Any, ...] | None]
"""Takes the objects among a call's arguments. It gives the outside arrays, or None if anything has changed."""

MISSING = object()
BOUND = MethodType, BuiltinFunctionType, MethodWrapperType


def contents(array: Any) -> bytes:
    if is_tensor(array):
        from opwright.arrays.torch_dtypes import to_numpy

        array = to_numpy(array.detach().cpu().resolve_conj().resolve_neg())
    found: bytes = np.ndarray.tobytes(array)
    return found


def same_items(items: Any, earlier: tuple[Any, ...]) -> bool:
    return len(items) == len(earlier) and (all(map(operator.is_, items, earlier)) or all(map(same, items, earlier)))


def _memory_of(array: Any) -> tuple[Any, ...]:
    if is_tensor(array):
        return array.data_ptr(), array.shape, array.stride(), array.dtype, array.requires_grad
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


class Guards:
    def __init__(self, objects: Sequence[Any]) -> None:
        self._objects = objects
        self._lines: dict[str, str] = {}
        """Each statement of the function, with what it reads in the user's words."""
        self._constants: dict[str, Any] = {}
        self._variables: dict[int, tuple[str, Any]] = {}
        """By an outside object's id. Holding the object keeps the id its own."""
        self._views: dict[tuple[Any, ...], Any] = {}
        self._roots: dict[str, str] = {}
        """For each view, the array that it was taken from."""
        self._contents: dict[str, tuple[Any, bytes]] = {}
        self._read: set[str] = set()
        self._constant_names: dict[int, str] = {}
        self.labels: dict[str, str] = {}
        self.functions: list[FunctionType] = []
        for place, each in enumerate(objects):
            self.read(f"objects[{place}]", each, f"a {type(each).__name__}")

    def __len__(self) -> int:
        return len(self._lines)

    def variable(self, value: Any) -> str | None:
        """The guards' name for an object, unless the function has made it."""
        if id(value) not in self._variables and self._views and is_array(value):
            value = self._views.get(_memory_of(value), value)
        return self._variables[id(value)][0] if id(value) in self._variables else None

    def label(self, value: Any) -> str:
        return self.labels.get(self.variable(value) or "", f"a {type(value).__name__}")

    def constant(self, value: Any) -> str:
        if type(value) is bool or value is None:
            return repr(value)
        name = self._constant_names.setdefault(id(value), f"c{len(self._constants)}")
        self._constants[name] = value
        return name

    def require(self, condition: str, label: str) -> None:
        self._lines.setdefault(f"if not ({condition}): return", label)

    def read(self, source: str, value: Any, label: str) -> None:
        """Require that the expression `source` goes on giving such a value."""
        if source in self._read:
            return
        self._read.add(source)
        if value is MISSING or value is None or type(value) is bool:
            self.require(f"{source} is {self.constant(value)}", label)
        elif is_immutable(value):
            self.require(f"(v := {source}) is {self.constant(value)} or same(v, {self.constant(value)})", label)
        elif id(value) in self._variables:
            self.require(f"{source} is {self._variables[id(value)][0]}", label)
        else:
            self._require_like(self._assign(source, value, label), value, label)

    def read_view(self, variable: str, how: str, view: Any) -> bool:
        """The function makes its own such view, which is known by its memory. False if another array's has that too."""
        root, label = self._roots.get(variable, variable), self.labels[variable]
        if (earlier := self._views.setdefault(_memory_of(view), view)) is not view:
            return self._roots[self._variables[id(earlier)][0]] == root
        name = self._assign(variable + how, view, label)
        self._roots[name] = root
        self._require_like(name, view, label)
        return True

    def read_contents(self, variable: str, array: Any) -> None:
        if variable not in self._contents:
            self._contents[variable] = array, (earlier := contents(array))
            self.require(f"contents({variable}) == {self.constant(earlier)}", self.labels[variable])

    def changed_arrays(self) -> list[Any]:
        return [array for array, earlier in self._contents.values() if contents(array) != earlier]

    def pin(self, value: Any) -> None:
        """Require the very same object."""
        if (name := self.variable(value)) is None:
            return
        if type(value) is object or is_a(value, type | ModuleType | np.ufunc):
            condition = f"{name} is {self.constant(value)}"
        else:
            try:
                condition = f"{name} is {self.constant(weakref.ref(value))}()"
            except TypeError:
                condition = f"id({name}) == {id(value)}"
        self.require(condition, self.labels[name])

    def _assign(self, source: str, value: Any, label: str) -> str:
        name = f"v{len(self._variables)}"
        self._variables[id(value)], self.labels[name] = (name, value), label
        self._lines[f"{name} = {source}"] = label
        return name

    def _require_like(self, name: str, value: Any, label: str) -> None:
        kind = type(value)
        if is_fixed(value):
            if kind is FunctionType:
                self.functions.append(value)
            return self.pin(value)
        self.require(f"type({name}) is {self.constant(kind)}", label)
        if is_array(value):
            shape, dtype = tuple(value.shape), self.constant(value.dtype)
            self.require(f"{name}.shape == {shape} and ({name}.dtype is {dtype} or {name}.dtype == {dtype})", label)
        elif kind in BOUND:
            self.read(f"{name}.__self__", value.__self__, label.rpartition(".")[0] or label)
            part = "__func__" if kind is MethodType else "__name__"
            self.read(f"{name}.{part}", getattr(value, part), label)
        return None

    def keep_first(self, count: int) -> None:
        self._lines = dict(list(self._lines.items())[:count])

    def drop_broken(self) -> list[str]:
        """Remove the guards that do not hold now, and say what they read."""
        if self.compiled([])(self._objects) is not None:
            return []
        scope, broken = {**self._scope(), "objects": self._objects}, []
        for line in list(self._lines):
            with suppress(Exception):
                exec(line.removesuffix("return") + "raise LookupError" if line.startswith("if ") else line, scope)
                continue
            broken.append(self._lines.pop(line))
        return broken

    def compiled(self, arrays: Sequence[str]) -> Check:
        """`arrays` are the variables to return."""
        body = "".join(f"        {line}\n" for line in self._lines)
        result = f"return ({''.join(f'{name}, ' for name in arrays)})"
        source = f"def guards(objects):\n    try:\n{body}        {result}\n    except Exception:\n        return\n"
        scope: dict[str, Any] = self._scope() | {"source": source}
        exec(compile(source, "<guards>", "exec"), scope)
        check: Check = scope.pop("guards")
        return check

    def _scope(self) -> dict[str, Any]:
        return {"__name__": __name__, "same": same, "same_items": same_items, "contents": contents, **self._constants}


def share_contents(check: Check, others: Sequence[Check]) -> None:
    """Have it compare arrays' contents with the copies that those hold already."""
    ours = check.__globals__
    for name in [name for name, each in ours.items() if type(each) is bytes]:
        theirs = (each for other in others for each in other.__globals__.values() if type(each) is bytes)
        ours[name] = next((each for each in theirs if each == ours[name]), ours[name])


def are_alike(a: Check, b: Check) -> bool:
    """Whether one can serve for both."""
    ours, theirs = a.__globals__, b.__globals__
    return bool(ours["source"] == theirs["source"]) and all(
        each is theirs[name] or (is_immutable(each) and same(theirs[name], each)) for name, each in ours.items()
    )
