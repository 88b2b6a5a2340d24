"""Adding nodes to a graph, with their dtypes and shapes inferred."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from opwright.arrays.coercion import fetched_array, plain_array
from opwright.arrays.ndarray import with_backend
from opwright.backends.cpu.runtime.rehearsal import within
from opwright.core import forks
from opwright.core.attributes import INTEGER_LIMIT, is_integer
from opwright.core.dtypes import DType, as_dtype
from opwright.core.errors import DTypeError, OpError, ShapeError
from opwright.core.operator import Operator
from opwright.core.parameters import Array
from opwright.core.registry import FUNCTIONS
from opwright.core.spec import Spec
from opwright.core.symbols import Symbol, fixed, substituted, symbols_in, varies
from opwright.core.transforms import BROADCASTING
from opwright.graph.building.constants import interned
from opwright.graph.building.memo import Memo, key_of
from opwright.graph.building.node import (
    DEFAULT,
    STOP,
    Argument,
    Macro,
    Node,
    NotYetKnownError,
    ancestry,
    arguments_of,
    leaves,
    without_repeats,
)
from opwright.graph.building.value import Value


class Builder:
    def __init__(self, backend: str = "cpu") -> None:
        self.lock = forks.lock
        """For nodes that a run adds."""
        self._backend = backend
        self.nodes: list[Node] = []
        self.inputs: dict[str, Value] = {}
        self.names: dict[str, Value] = {}
        """The values that a run can be asked for by name, the inputs among them."""
        self.merges = True
        """Whether a call on values that vary gives the node of an equal one. Calls on constants always do."""
        self._label = ""
        self._passed: dict[Value, Argument] = {}
        self._by_identity: dict[tuple[Any, ...], Node] = {}
        self.memo = Memo()

    def input(self, name: str, shape: Sequence[int | None] | None = None, dtype: Any = "float32") -> Value:
        """A tensor that each run is fed. A size may be None, and so may the shape if even the rank is unknown."""
        if not isinstance(shape, tuple | list | None) or not all(map(_is_size, shape or ())):
            raise ShapeError("shape", f"is {shape!r}", "None, or a tuple of sizes that are each None, or 0 to 2**56")
        try:
            spec = Spec(shape and tuple(int(x) if isinstance(x, np.integer) else x for x in shape), dtype)  # type: ignore[arg-type]
        except (SyntaxError, TypeError, ValueError):
            raise DTypeError("dtype", f"is {dtype!r}", "a dtype or its name") from None
        self._check_unused(name)
        (value,) = self.append(Node(None, label=name), [spec]).outputs
        self.inputs[name] = self.names[name] = value
        return value

    def constant(self, value: Any, dtype: Any = None) -> Value:
        """A copy of an array, a list or a number."""
        given = plain_array("value", value, "") if isinstance(value, np.ndarray) else value
        try:
            array = fetched_array("value", given)
            array = array if dtype is None else _converted(array, as_dtype(dtype))
        except (OverflowError, SyntaxError, TypeError, ValueError) as error:
            raise DTypeError("value", f"makes no array ({error})", "numbers in equal rows that fit the dtype") from None
        if array.dtype.hasobject:
            raise DTypeError("value", "holds Python objects", "an array, a list of numbers or a number")
        copy = np.array(without_repeats(array), as_dtype(array.dtype).numpy, order="C")
        return self.shared_constant(np.broadcast_to(interned(copy), array.shape))

    def shared_constant(self, array: Array) -> Value:
        """An array that nobody will change."""
        if array.flags.writeable:
            array = np.broadcast_to(array, array.shape)  # A read-only view.
        node = Node(None, contents=[array], is_constant=True, label=self._label)
        return self.append(node, [Spec(array.shape, array.dtype)]).outputs[0]

    def from_sizes(self, maker: Callable[..., Array], shape: Sequence[int], dtype: DType, sizes: Any) -> Value:
        """The constant `maker(sizes, dtype)`, which is dense and has this shape. The sizes may be symbols."""
        if not any(map(varies, symbols_in(sizes))):
            return self.shared_constant(interned(maker(fixed(sizes), dtype.numpy)))
        node = Node(None, attributes={"shape": tuple(shape), "sizes": sizes}, label=self._label, maker=maker)
        node.is_constant = node.varies_with_sizes = True
        return self.append(node, [Spec(tuple(shape), dtype)]).outputs[0]

    def filled(self, shape: Sequence[int], element: Array) -> Value:
        """A constant that repeats the one element of a 0-d array."""
        if not any(map(varies, shape)):
            return self.constant(np.broadcast_to(element, fixed(shape)))
        result: Value = FUNCTIONS["broadcast_to"](self.constant(element), shape=tuple(shape))
        return result

    def stop_gradient(self, value: Value) -> Value:
        """The same value, through which no gradient flows."""
        self._check_own("value", [value])
        return self.add_macro(STOP, [value], {}, [value.spec])[0]

    def name(self, value: Value, name: str) -> Value:
        """Let a run ask for the value by this name."""
        self._check_own("value", [value])
        if self.names.get(name) is not value:
            self._check_unused(name)
        self.names[name] = value
        return value

    def name_of(self, value: Value) -> str:
        """Its first name, or else one made of its node's number."""
        return next((name for name, each in self.names.items() if each is value), None) or numbered(value)

    @contextmanager
    def labelled(self, label: str) -> Iterator[None]:
        """Errors from the nodes added meanwhile, now or in a run, say that they come from `label`."""
        outer, self._label = self._label, label or self._label
        try:
            yield
        except OpError as error:
            error.where = error.where or label
            raise
        finally:
            self._label = outer

    @contextmanager
    def passing(self, arguments: Mapping[Value, Argument]) -> Iterator[None]:
        """The calls added meanwhile name these arguments in their errors, now or in a run."""
        outer, self._passed = self._passed, dict(arguments)
        try:
            yield
        finally:
            self._passed = outer

    def _pass_on(self, node: Node) -> None:
        """What is made of one argument, element by element, still stands for it."""
        assert isinstance(node.op, Operator)
        if node.op.batched == BROADCASTING or node.op.name in ("astype", "reshape"):
            result = node.outputs[0]
            alike = (x for x in node.inputs if x.dtype.kind == result.dtype.kind and not x.node.is_constant)
            if len(found := set(map(self._passed.get, alike))) == 1 and (argument := found.pop()):
                self._passed.setdefault(result, argument)

    def add_call(self, operator: Operator, arguments: Mapping[str, Any]) -> Any:
        """The results of a call whose tensors are values of this graph."""
        specs, inputs, counts, passed_on = dict(arguments), [], [], {}
        for name in operator.inputs:
            given = arguments.get(name)
            values = [given] if type(given) is Value else [each for each in leaves(given) if isinstance(each, Value)]
            self._check_own(name, values)
            if values:
                specs[name] = tuple(each.spec for each in values) if isinstance(given, tuple) else values[0].spec
            if isinstance(given, Value) and given in self._passed:
                passed_on[name] = self._passed[given]
            inputs += values
            counts.append(len(values))
        try:
            # Nodes that differ only in their inputs' contents share a call, and so are lowered once too.
            call = self.memo.find((operator, *specs, key_of((*specs.values(),))), operator.check, specs)
        except OpError as error:
            if error.argument in passed_on:
                error.rename(*passed_on[error.argument])
            raise
        attributes = {name: each for name, each in call.arguments.items() if not isinstance(each, Spec | tuple)}
        attributes |= {name: call.arguments[name] for name in operator.attributes}
        node = Node(operator, tuple(inputs), tuple(counts), attributes, self._label, call=call, passed_on=passed_on)
        node.is_constant = all(each.node.is_constant for each in inputs)
        node.varies_with_sizes = node.is_constant and (
            any(each.node.varies_with_sizes for each in inputs) or any(map(varies, symbols_in([*attributes.values()])))
        )
        node = self.append(node, call.outputs)
        if passed_on:
            self._pass_on(node)
        if node.is_constant and not all(each.has_sizes for each in node.outputs):
            self.fold(node.outputs[0])
        return call.structured(node.outputs)

    def add_macro(
        self, macro: Macro, inputs: Sequence[Value], attributes: Mapping[str, Any], outputs: Sequence[Spec]
    ) -> Sequence[Value]:
        """The macro's expansion; or, if that must wait for the run, the outputs of a node that stands for it."""
        self._check_own("inputs", inputs)
        start = len(self.nodes)
        try:
            results = macro.expand(*inputs, **attributes)
        except NotYetKnownError as unknown:
            asked = [unknown.value] if unknown.what == "contents" else []
            given = set(inputs)
            behind = {each for node in ancestry(asked, given.__contains__) for each in node.inputs} | {*asked}
            awaits = tuple(each for each in inputs if each in behind and not each.node.is_constant)
            self._forget_after(start)
            node = Node(macro, tuple(inputs), (), dict(attributes), self._label, awaits=awaits)
            return self.append(node, outputs).outputs
        if (got := [each.dtype for each in results]) != (expected := [spec.dtype for spec in outputs]):
            raise DTypeError("the outputs", f"have dtypes {got}", f"{expected}, as declared")
        return results

    def replay(self, node: Node, inputs: Sequence[Value], size_for: Callable[[Any], int]) -> Sequence[Value]:
        """The outputs of a node like that one, which may be of another graph, on other inputs and with other sizes."""
        attributes = {name: substituted(each, size_for) for name, each in node.attributes.items()}
        with self.labelled(node.label):
            if node.maker is not None:
                return [self.from_sizes(node.maker, dtype=node.outputs[0].dtype, **attributes)]
            if node.op is DEFAULT or _casts_nothing(node):
                return inputs
            if node.op is STOP:
                return [inputs[0] if inputs[0].node.is_constant else self.stop_gradient(inputs[0])]
            if isinstance(node.op, Macro):
                specs = [Spec(substituted(each.shape, lambda _: None), each.dtype) for each in node.outputs]
                return self.add_macro(node.op, inputs, attributes, specs)
            assert node.op is not None
            results = list(leaves(self.add_call(node.op, arguments_of(node.op, inputs, node.counts, attributes))))
            if node.passed_on and results:
                results[0].node.passed_on = node.passed_on
            return results

    def fold(self, value: Value, backend: str | None = None) -> Array:
        """Compute a constant value, which fixes the symbols that it depends on. The nodes on the way keep nothing."""
        if value.node.contents is not None:
            return value.node.contents[value.index]
        if not value.node.is_constant:
            raise NotYetKnownError(value, "contents")
        nodes = ancestry([value], lambda each: each.node.contents is not None)
        last_use = {each.node: node for node in nodes for each in node.inputs}
        computed: dict[Node, Sequence[Array]] = {}
        for node in nodes:
            arrays = [(each.node.contents or computed[each.node])[each.index] for each in node.inputs]
            chosen = "reference" if is_shape_arithmetic(node) else backend or self._backend
            with within(None):
                computed[node] = evaluate(node, arrays, chosen)
            for each in node.inputs:
                if last_use[each.node] is node:
                    computed.pop(each.node, None)
        value.node.contents, value.node.varies_with_sizes = [*map(interned, computed[value.node])], False
        for each, array in zip(value.node.outputs, value.node.contents, strict=True):
            each.spec = Spec(array.shape, each.dtype)
        return value.node.contents[value.index]

    def append(self, node: Node, outputs: Sequence[Spec]) -> Node:
        """The node, or else an equal call that the graph has already."""
        if node.op is not None:
            # Attributes go by their text, since 0.0 equals -0.0, and 1 equals 1.0.
            attributes = node.attributes and substituted([*node.attributes.items()], lambda x: f"symbol {id(x)}")
            identity = node.op, tuple(map(id, node.inputs)), node.counts, repr(attributes)
            earlier = self._by_identity.setdefault(identity, node)
            if earlier is not node and (self.merges or node.is_constant):
                return earlier
        node.number = len(self.nodes)
        node.outputs = tuple(Value(cast(Any, self), node, place, spec) for place, spec in enumerate(outputs))
        self.nodes.append(node)
        return node

    def value_at(self, place: tuple[int, int]) -> Value:
        return self.nodes[place[0]].outputs[place[1]]

    def _forget_after(self, count: int) -> None:
        del self.nodes[count:]
        while self._by_identity and next(reversed(self._by_identity.values())).number >= count:
            self._by_identity.popitem()

    def _check_own(self, argument: str, values: Sequence[Any]) -> None:
        for value in values:
            if not isinstance(value, Value):
                raise DTypeError(argument, f"is a {type(value).__name__}", "a value of this graph")
            if value.graph is not cast(Any, self):
                raise ShapeError(argument, "is a value of another graph", "values of one graph")

    def _check_unused(self, name: str) -> None:
        if not isinstance(name, str) or not name or name in self.names:
            raise ShapeError("name", f"is {name!r}", "text that names nothing else in the graph")


def evaluate(node: Node, arrays: Sequence[Any], backend: str = "cpu") -> list[Any]:
    """The outputs of an operator's node, by an ordinary call on arrays of any framework."""
    attributes = {name: fixed(each) for name, each in node.attributes.items()}
    if node.maker is not None:
        return [node.maker(attributes["sizes"], node.outputs[0].dtype.numpy)]
    assert isinstance(node.op, Operator)
    function = FUNCTIONS[node.op.name] if backend == "cpu" else with_backend(FUNCTIONS[node.op.name], backend)
    try:
        return list(leaves(function(**arguments_of(node.op, arrays, node.counts, attributes))))
    except OpError as error:
        error.where = node.label
        if error.argument in node.passed_on:
            error.rename(*node.passed_on[error.argument])
        raise


def _converted(array: Array, dtype: DType) -> Array:
    """NumPy's cast would wrap integers, make one of a NaN, and drop imaginary parts."""
    distinct = without_repeats(array)
    if array.dtype.kind == "c" and dtype.kind != "complex":
        raise TypeError("it is complex")
    if dtype.is_integer and array.size:
        low, high = dtype.limits
        if not low <= int(distinct.min()) <= int(distinct.max()) <= high:
            raise OverflowError(f"it is outside the range of {dtype}")
    return np.broadcast_to(distinct.astype(dtype.numpy, copy=False), array.shape)


def _casts_nothing(node: Node) -> bool:
    return (
        node.op is not None and node.op.name == "astype" and [x.dtype for x in node.inputs] == [node.outputs[0].dtype]
    )


def is_shape_arithmetic(node: Node) -> bool:
    """On a few integers every backend gives the same bits, and the reference compiles nothing."""
    return all(x.has_sizes and x.dtype.part.kind != "float" and x.size <= 64 for x in (*node.inputs, *node.outputs))


def numbered(value: Value) -> str:
    return f"%{value.node.number}" + (f".{value.index}" if len(value.node.outputs) > 1 else "")


def _is_size(size: Any) -> bool:
    return size is None or type(size) is Symbol or (is_integer(size) and 0 <= size <= INTEGER_LIMIT)
