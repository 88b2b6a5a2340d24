"""Running the bodies of composites, and their gradients. The folders below reach it as `registry.bodies()`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from operator import setitem
from typing import Any

from opwright.backends import Step
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.core.handlers import keep_plan, new_plan_cache
from opwright.core.open_sizes import is_open
from opwright.core.operator import Call, specs_in
from opwright.core.spec import Spec
from opwright.graph.building import composites
from opwright.graph.building.composites import shapes as shapes
from opwright.graph.building.composites import takes_batch as takes_batch
from opwright.graph.building.gradients import pull_back
from opwright.graph.building.node import leaves
from opwright.graph.building.value import Value
from opwright.graph.running.devices import Device, host
from opwright.graph.running.engines import engine_for
from opwright.graph.running.program import Program
from opwright.graph.running.runner import Runner

_backward_passes = new_plan_cache()


def host_step(call: Call, backend: str) -> Callable[..., tuple[Any, ...]]:
    """A function from the call's NumPy arrays, or their stand-ins, to a tuple of new outputs."""
    return _step(call, _with_dense_results(backend))


def filling_step(call: Call, backend: str = "cpu") -> Step:
    """On NumPy inputs, and then dense outputs. Where the last kernel gives all of those, it writes them itself."""
    inputs, outputs = composites.traced(call)
    targets = [composites.new_input(y.graph, y.spec) for y in outputs]
    device = _with_dense_results(backend)
    program = Program(device, [*inputs, *targets], outputs, fuse=True, fresh=False, targets=targets)

    def step(*given: Any) -> None:
        for target, result in zip(given[len(inputs) :], program(given), strict=False):
            in_python(setitem, target, ..., result)

    return step


def card_step(call: Call, device: Any) -> Callable[..., tuple[Any, ...]]:
    from opwright.graph.running.on_torch import card

    return _step(call, card(device))


@cache
def _with_dense_results(backend: str) -> Device:
    return replace(host(backend), keeps_order=False)


def _step(call: Call, device: Device) -> Callable[..., tuple[Any, ...]]:
    program = Program(device, *composites.traced(call), fuse=True, fresh=True)
    return lambda *arrays: tuple(program(arrays))


def run(call: Call, arrays: Sequence[Any]) -> list[Any]:
    """The body as a graph on the arrays of any framework."""
    inputs, outputs = composites.traced(call)
    return Runner(inputs, composites.without_composites(outputs))(arrays)


def gradients(call: Call, kept: Mapping[str, Any], grad: Any, wanted: tuple[str, ...]) -> dict[str, Any]:
    """What the body implies for the `wanted` inputs, on graph values or on the arrays of any framework."""
    names, grads = [name for name in call.operator.inputs if specs_in(call.arguments[name])], list(leaves(grad))
    given = [*leaves([kept[name] for name in names]), *(grads[place] for place in composites.smooth_places(call))]
    if isinstance(given[0], Value):
        found = composites.grafted(*composites.backward_graph(call, wanted), given)
    elif type(given[0]).__module__.startswith("torch") and (entry := _compiler_entry()).serves(given):
        found = entry.gradients(call, kept, grads, wanted)
    elif any(is_open(size) for each in given for size in each.shape):  # A runner's plans are for whole numbers.
        graph = composites.backward_graph(call.operator.check(composites.with_closed_sizes(call.arguments)), wanted)
        found = engine_for(given, "cpu").compile(*graph, fuse=True, fresh=True)(given)
    else:
        found = _backward_pass(call, wanted)(given)
    rest = iter(found)
    return {name: composites.each_tensor(lambda _: next(rest), call.arguments[name], Spec) for name in wanted}


def _compiler_entry() -> Any:
    from opwright.arrays.torch import body_gradients

    return body_gradients


def _backward_pass(call: Call, wanted: tuple[str, ...]) -> Runner:
    """For any sizes: the gradient of one node, which each run expands."""

    def sizeless(spec: Spec) -> Spec:
        return Spec(None, spec.dtype, spec.name)

    operator = call.operator
    arguments = dict(call.arguments)
    if all(each.presence != "dynamic" for each in operator.outputs.values()):  # Or their number rests on the sizes.
        arguments |= {name: composites.each_tensor(sizeless, arguments[name], Spec) for name in operator.inputs}
    if (runner := _backward_passes.get(key := (operator, repr(arguments), wanted))) is None:
        values, inputs = composites.with_inputs(operator, arguments)
        outputs = list(leaves(inputs[0].graph.add_call(operator, values)))
        targets = [outputs[place] for place in composites.smooth_places(call)]
        seeds = [composites.new_input(inputs[0].graph, y.spec) for y in targets]
        found = pull_back(targets, seeds, list(leaves([values[name] for name in wanted])))
        keep_plan(_backward_passes, key, runner := Runner([*inputs, *seeds], found))
    return runner
