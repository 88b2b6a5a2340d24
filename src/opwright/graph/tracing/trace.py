"""One run of a function on tracers, which leaves a graph and the guards under which that stands for the function."""

import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opwright.arrays.coercion import plain_array
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.core import handlers
from opwright.core.errors import DTypeError, OpError
from opwright.core.operator import Operator
from opwright.core.registry import FUNCTIONS
from opwright.graph.building.value import Value
from opwright.graph.graph import Graph
from opwright.graph.running.feeds import spec_of
from opwright.graph.running.runner import Runner
from opwright.graph.tracing.effects import Effects
from opwright.graph.tracing.guards import Check, contents
from opwright.graph.tracing.kinds import is_a, is_array, is_tensor, may_share, random_states
from opwright.graph.tracing.numpy_rules import ArrayTracer
from opwright.graph.tracing.sizes import Admission, Sizes
from opwright.graph.tracing.tracer import Memory, Tracer, UntraceableError
from opwright.graph.tracing.trees import filled, form_of
from opwright.graph.tracing.watcher import Watcher


class Traced(NamedTuple):
    runner: Runner
    """It takes the arguments' arrays, and then the outside ones."""
    admission: Admission
    """Takes the integer arguments and the arguments' sizes. It gives the runner's sizes, and then the results'."""
    form: Any
    conversions: list[tuple[int, Callable[[Any], Any]]]
    """For the results that the plain function gives as another kind than the run does."""

    def results(self, run: Callable[..., list[Any]], arrays: Sequence[Any], sizes: Sequence[int]) -> Any:
        count = len(self.runner.symbols)
        found = run(self.runner, arrays, sizes[:count])
        for place, convert in self.conversions:
            found[place] = in_python(convert, found[place])
        return filled(self.form, iter(found), None, iter(sizes[count:]))


class Arguments(NamedTuple):
    form: Any
    arrays: list[Any]
    objects: list[Any]
    integers: list[int]

    @classmethod
    def of(cls, args: Any, kwargs: Any) -> "Arguments":
        arrays, objects, integers = list[Any](), list[Any](), list[int]()
        return cls(form_of((args, kwargs), arrays, objects, integers), arrays, objects, integers)


class Trace:
    effects = Effects

    def __init__(self, arguments: Arguments, *, by_reference: bool, on_symbols: bool) -> None:
        form, arrays, objects, integers = arguments
        self.graph, self.reads, self.sizes = Graph(), self.effects(objects), Sizes(are_symbols=on_symbols)
        self.is_over = False
        self.outside: list[Any] = []
        """The arrays that the graph reads where they lie."""
        self._by_reference, self._arrays = by_reference, arrays
        self._watcher = Watcher(self.reads)
        self._inputs: dict[str, Value] = {}
        """For the outside arrays, by their names in the guards."""
        self._copied: list[weakref.ref[Any]] = []
        self.device = next((each.device for each in arrays if is_tensor(each)), None)
        self.torch_rules: Any = self.device and import_module("opwright.graph.tracing.torch_rules")
        self.torch_settings: Any = self.torch_rules and self.torch_rules.settings()
        self.sizes.were_read = bool(integers)
        numbers = [self.sizes.given(each, signed=True) for each in integers]
        self._arguments = filled(form, map(self._argument, arrays), iter(objects), iter(numbers))

    def _argument(self, array: Any) -> Tracer:
        spec, kind = spec_of(array), self.torch_rules.TensorTracer if is_tensor(array) else ArrayTracer
        shape = [size if size is None else self.sizes.given(size) for size in spec.sizes]
        value = self.graph.input(f"x{len(self.graph.inputs)}", shape, spec.dtype)
        tracer: Tracer = kind.over(self, Memory(value, "an argument", array.dtype))
        vars(tracer)["is_scalar"] = is_a(array, np.generic)
        return tracer

    def run(self, function: Callable[..., Any]) -> Traced | None:
        """None, with its writes undone, if the function may need plain integers in place of symbols."""
        has_symbols = self.sizes.are_symbols
        try:
            traced = self._run(function)
            if not (has_symbols and self.reads.tells_symbols_apart):
                return traced
        except Exception:
            if not (has_symbols and self.sizes.were_read):
                raise
        finally:
            self.sizes.close()
            self.reads.replace_symbols()
        self.reads.undo_writes()
        return None

    def _run(self, function: Callable[..., Any]) -> Traced:
        states, found, sizes, (args, kwargs) = random_states(), list[Any](), list[Any](), self._arguments
        containers = _containers_in(self._arguments)
        try:
            form = form_of(self._watcher.run(function, args, kwargs), found, None, sizes)
            outputs = [self.value_of(each) for each in found]
        except ValueError as error:
            # NumPy words the refusal in `array[0] = tracer` as its own error.
            if isinstance(error.__cause__, UntraceableError):
                raise error.__cause__ from None
            raise
        finally:
            self.is_over, leaks = True, self.reads.undo_leaks()
        if self._watcher.refusal:
            raise self._watcher.refusal
        if leaks:
            raise UntraceableError(f"is stored in {leaks[0]}", "a result, which the caller may store")
        if any(_items(each) != items for each, items in containers):
            raise DTypeError("an argument", "is a list or a dict that the function changes", "a new one, as a result")
        if random_states()[: len(states)] != states:
            self.reads.give_up("draws random numbers")
        conversions = [(place, each) for place, each in enumerate(map(self._conversion, found)) if each]
        del found
        self._guard_unseen()
        self._check_unchanged()
        self.reads.finish()
        for place, value in enumerate(outputs):
            self.graph.output(value, f"y{place}")
        runner = Runner(list(self.graph.inputs.values()), outputs)
        return Traced(runner, self.sizes.admission([*runner.symbols, *sizes]), form, conversions)

    def check(self) -> Check:
        return self.reads.guards.compiled([] if self.reads.unrepeatable else list(self._inputs))

    def close(self) -> None:
        """Tracers and their trace form cycles, which must not keep the user's objects until the next collection."""
        vars(self).clear()
        self.is_over = True

    def refuse(self, error: OpError) -> NoReturn:
        """Raise an error that stands even if it is caught."""
        self._watcher.refusal = self._watcher.refusal or error
        raise error

    def call(self, operator: Operator, arguments: dict[str, Any], tracers: Sequence[Tracer]) -> Any:
        """An operator's results for arguments with these tracers among them."""
        model = next(filter(is_tensor, tracers), tracers[0])

        def operands(name: str) -> Any:
            if type(given := arguments[name]) not in (list, tuple):
                return self.operand(given)
            if operator.inputs[name].presence == "dynamic":
                return [self.operand(each) for each in given]
            self.reads.escape(given)
            return given

        def tracers_for(result: Any) -> Any:
            if isinstance(result, Value):
                return model.fresh(result)
            return getattr(type(result), "_make", type(result))(map(tracers_for, result))

        if is_tensor(model):
            concrete = import_module("opwright.arrays.torch.library").concrete
            arguments = arguments | {name: concrete(arguments[name]) for name in operator.attributes}
        self.reads.escape(*[arguments[name] for name in operator.attributes])  # The graph keeps them as numbers.
        inputs = map(operands, operator.inputs)
        return tracers_for(FUNCTIONS[operator.name](*inputs, **{name: arguments[name] for name in operator.attributes}))

    def array_of(self, items: Any, dtype: Any = None) -> Any:
        """An array of the numbers in a list. Any outside array among them is copied, so its contents need a guard."""
        self.reads.escape(items)
        return np.array(items, dtype)

    def operand(self, given: Any) -> Any:
        """A graph value for an array. Numbers and lists stay as they are."""
        return self.value_of(given) if is_a(given, Tracer) or is_array(given) else given

    def value_of(self, given: Any) -> Value:
        if is_a(given, Tracer):
            value: Value = given.graph_value
            self.graph._check_own("an operand", [value])
            return value
        if handlers.is_foreign(given) and not (is_tensor(given) and self.torch_rules):
            raise DTypeError("an array from outside", f"is a {type(given).__name__}", "one of the arguments' kind")
        if is_a(given, np.matrix):
            raise DTypeError("an array from outside", "is a numpy.matrix", "a plain array")
        variable = self.reads.guards.variable(given)
        if is_tensor(given) and given.requires_grad and self.torch_settings[0]:
            if not variable and self._by_reference:
                self.reads.give_up("computes a tensor that needs a gradient from outside tensors alone")
                variable = f"tensor {len(self._inputs)}"
        elif id(given) in self.reads.escaped:
            variable = None  # Its contents are guarded already, and the function may yet change them.
        array = plain_array("an array from outside", given, "") if is_a(given, np.ndarray) else given
        if is_tensor(given) and not given.ndim and given.device != self.device and not given.requires_grad:
            self.reads.escape(given)  # PyTorch lets it stand beside tensors on any device.
            variable = None
        if variable is None or not self._by_reference:
            return self._copy_of(array)
        if variable not in self._inputs:
            spec = spec_of(array)
            self._inputs[variable] = self.graph.input(f"x{len(self.graph.inputs)}", spec.shape, spec.dtype)
            self.outside.append(given)
        return self._inputs[variable]

    def _copy_of(self, array: Any) -> Value:
        if is_tensor(array):
            value = self.graph.constant(np.frombuffer(contents(array), spec_of(array).dtype.numpy).reshape(array.shape))
        else:
            value = self.graph.constant(array)
        if is_array(array) and self.reads.guards.variable(array) is None:
            self._copied.append(weakref.ref(_base_of(array)))
        return value

    def _guard_unseen(self) -> None:
        """An array that outlives the call may change. If no guard leads to it, as in a cache, guard it directly."""
        for reference in self._copied:
            if (array := reference()) is not None and not self.reads.guards.variable(array):
                self.reads.guards.read(f"{self.reads.guards.constant(reference)}()", array, "an array")
                self.reads.escape(array)

    def _check_unchanged(self) -> None:
        """The graph reads its inputs only after the function has returned."""
        inputs = [each for each in (*self._arrays, *self.outside) if is_array(each)]
        for array in self.reads.guards.changed_arrays():
            if any(may_share(array, each) for each in inputs):
                got = f"writes to {self.reads.guards.label(array)}, which it has read"
                raise DTypeError("the function", got, "a new array, as a result")

    def _conversion(self, result: Any) -> Callable[[Any], Any] | None:
        is_scalar = result.is_scalar if is_a(result, Tracer) else is_a(result, np.generic)
        if self.torch_rules and not is_tensor(result):
            on_host = import_module("opwright.graph.running.on_torch").on_host
            return (lambda tensor: on_host(tensor)[()]) if is_scalar else on_host
        return itemgetter(()) if is_scalar else None


def _base_of(array: Any) -> Any:
    while is_array(base := array._base if is_tensor(array) else array.base):
        array = base
    return array


def _items(container: Any) -> list[int]:
    return [*map(id, container), *map(id, container.values() if is_a(container, dict) else ())]


def _containers_in(tree: Any) -> list[tuple[Any, list[int]]]:
    if not is_a(tree, tuple | list | dict):
        return []
    items = tree.values() if is_a(tree, dict) else tree
    return [(tree, _items(tree)), *(found for item in items for found in _containers_in(item))]
