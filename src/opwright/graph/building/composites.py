"""The bodies of composites as nodes, and the shapes, gradients and batching that follow from them.

A composite stays one node in a user's graph, so it is saved by name and keeps its own gradient rules. It is expanded
just before the kernels are chosen, and so fuses with its neighbours.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from opwright.core.errors import DeclarationError, OpError, ShapeError
from opwright.core.open_sizes import is_open
from opwright.core.operator import Call, Operator, specs_in
from opwright.core.spec import Spec
from opwright.core.transforms import BROADCASTING, batched_attributes
from opwright.graph.building.builder import Builder
from opwright.graph.building.gradients import pull_back
from opwright.graph.building.node import STOP, Argument, Macro, Node, ancestry, arguments_of, leaves
from opwright.graph.building.rewrites import replayed, rewritten
from opwright.graph.building.value import Value


def each_tensor(function: Callable[[Any], Any], given: Any, kind: type) -> Any:
    """For an argument or a result, which may be a sequence of tensors, None or a number."""
    if isinstance(given, tuple | list):
        return tuple(each_tensor(function, item, kind) for item in given)
    return function(given) if isinstance(given, kind) else given


def new_input(graph: Builder, spec: Spec) -> Value:
    """Unlike `graph.input` it takes the sizes that `torch.compile` leaves open."""
    return graph.append(Node(None, label=spec.name), [spec]).outputs[0]


def with_inputs(operator: Operator, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], list[Value]]:
    """The arguments with inputs of a new graph in place of their specs, and those inputs."""
    graph = Builder()
    tensors = {name: each_tensor(lambda x: new_input(graph, x), arguments[name], Spec) for name in operator.inputs}
    return {**arguments, **tensors}, [node.outputs[0] for node in graph.nodes]


def with_closed_sizes(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """It narrows a compiled program to the present value of each size that was open."""

    def closed(value: Any) -> Any:
        if isinstance(value, Spec):
            return Spec(closed(value.shape), value.dtype, value.name)
        return tuple(map(closed, value)) if isinstance(value, tuple) else int(value) if is_open(value) else value

    return {name: closed(value) for name, value in arguments.items()}


def _widened(x: Value) -> Value:
    return x.astype(x.dtype.compute) if x.dtype.kind == "float" and x.dtype != x.dtype.compute else x


def _unrounded(operator: Operator, arguments: Mapping[str, Any], passed_on: Mapping[str, Argument] = {}) -> list[Any]:
    """What the body returns, as an item for each declared output."""
    assert operator.body
    tensors = ((x, name) for name in operator.inputs for x in leaves(arguments[name]) if isinstance(x, Value))
    passed = {x: passed_on.get(name, (operator.name, name)) for x, name in tensors}
    with next(iter(passed)).graph.passing(passed) if passed else nullcontext():
        inputs = [each_tensor(_widened, arguments[name], Value) for name in operator.inputs]
        found = operator.body(*inputs, **{name: arguments[name] for name in operator.attributes})
    results = list(found) if len(operator.outputs) > 1 and isinstance(found, tuple | list) else [found]
    are_sequences = [each.presence == "dynamic" for each in operator.outputs.values()]
    if [isinstance(y, tuple | list) for y in results] != are_sequences or not all(
        isinstance(y, Value) for y in leaves(results)
    ):
        raise DeclarationError("the body", f"returns {found!r}", f"{', '.join(operator.outputs)}, made by operators")
    return results


def shapes(operator: Operator, arguments: Mapping[str, Any]) -> Any:
    """The shape rule. A body that needs a size which is not known yet tells nothing."""
    values, inputs = with_inputs(operator, arguments)
    try:
        found: Sequence[Any] = each_tensor(lambda y: y.shape, _unrounded(operator, values), Value)
    except Exception as error:
        if any(is_open(size) for x in inputs for size in x.shape or ()):  # A graph takes none as a number.
            return shapes(operator, with_closed_sizes(arguments))
        is_counted = all(each.presence != "dynamic" for each in operator.outputs.values())
        if all(x.has_sizes for x in inputs) or type(error) is ShapeError or not is_counted:
            raise
        found = [None] * len(operator.outputs)
    return found[0] if len(operator.outputs) == 1 else found


def body_outputs(call: Call, arguments: Mapping[str, Any], passed_on: Mapping[str, Argument] = {}) -> list[Value]:
    """The body on the values of a call whose sizes are all known, checked against the declared outputs."""
    try:
        found = list(leaves(_unrounded(call.operator, arguments, passed_on)))
        if len(found) != len(call.outputs):
            raise DeclarationError("the body", f"gives {len(found)} tensors", f"{len(call.outputs)}, as declared")
        given = {x for x in leaves([arguments[name] for name in call.operator.inputs]) if isinstance(x, Value)}
        if any(map(_waits_for_data, ancestry(found, given.__contains__))):
            raise DeclarationError("the body", "has a size that depends on the data", "sizes that follow from shapes")
        return list(map(_rounded, found, call.outputs))
    except OpError as error:
        error.operator = call.operator.name
        raise


def _waits_for_data(node: Node) -> bool:
    return (isinstance(node.op, Macro) and node.op is not STOP) or not all(y.has_sizes for y in node.outputs)


def _rounded(y: Value, spec: Spec) -> Value:
    if y.shape != spec.shape or (y.dtype != spec.dtype and not y.dtype.kind == spec.dtype.kind == "float"):
        got = f"gives {spec.name} as {y.dtype} {y.shape}"
        raise DeclarationError("the body", got, f"{spec.dtype} {spec.shape}, as declared")
    return y if y.dtype == spec.dtype else y.astype(spec.dtype)


def traced(call: Call) -> tuple[list[Value], list[Value]]:
    """The inputs and outputs of the body, in a graph of its own."""
    values, inputs = with_inputs(call.operator, call.arguments)
    return inputs, body_outputs(call, values)


def _is_composite(node: Node) -> bool:
    return isinstance(node.op, Operator) and node.op.body is not None


def expanded(outputs: Sequence[Value], known: Collection[Value] = ()) -> dict[Value, Value]:
    """For each value on the way to these, an equal one, `rewritten` and with no composite. All sizes must be known.

    It adds to their graph, which must be a run's own copy. Nothing behind the `known` values is looked at.
    """
    equal = {each: each for each in outputs}
    for node in ancestry(outputs, lambda each: each.node.is_folded or each in known):
        graph, inputs = node.outputs[0].graph, [equal.get(each, each) for each in node.inputs]
        results: Sequence[Value] = node.outputs
        if _is_composite(node):
            assert node.call
            with graph.labelled(node.label):
                arguments = arguments_of(node.call.operator, inputs, node.counts, node.attributes)
                body = body_outputs(node.call, arguments, node.passed_on)
            inner = expanded(body, set(inputs))
            results = [inner[each] for each in body]
        elif all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
            results = rewritten(node)
        elif (results := replayed(node, inputs))[0].node.op is node.op:
            results = rewritten(results[0].node)
        equal.update(zip(node.outputs, results, strict=True))
    return equal


def without_composites(outputs: Sequence[Value]) -> list[Value]:
    equal = expanded(outputs)
    return [equal[each] for each in outputs]


def smooth_places(call: Call) -> list[int]:
    """Of the outputs that have a gradient."""
    return [place for place, spec in enumerate(call.outputs) if spec.dtype.part.kind == "float"]


def backward_graph(call: Call, wanted: Sequence[str]) -> tuple[list[Value], list[Value]]:
    """In a graph of its own, the inputs and then the outputs' gradients; and the gradients of the `wanted` inputs."""
    values, inputs = with_inputs(call.operator, call.arguments)
    outputs = body_outputs(call, values)
    targets = [outputs[place] for place in smooth_places(call)]
    seeds = [new_input(inputs[0].graph, y.spec) for y in targets]
    return [*inputs, *seeds], pull_back(targets, seeds, list(leaves([values[name] for name in wanted])))


def grafted(inputs: Sequence[Value], outputs: Sequence[Value], onto: Sequence[Value]) -> list[Value]:
    """The outputs, with values of another graph in place of the inputs."""
    graph, copies = onto[0].graph, dict(zip(inputs, onto, strict=True))
    for node in ancestry(outputs, copies.__contains__):
        if node.op is None and node.maker is None:
            copies[node.outputs[0]] = graph.shared_constant(node.outputs[0].known())
        else:
            results = graph.replay(node, [copies[x] for x in node.inputs], lambda symbol: symbol)
            copies.update(zip(node.outputs, results, strict=True))
    return [copies[each] for each in outputs]


def takes_batch(call: Call, attributes: Mapping[str, Any], mapped: Collection[str], size: int) -> bool:
    """Whether the body, on inputs with a leading axis and with these attributes, does for each item what `call` does.

    That is so if it then makes the same nodes, and each of those is the batched form of its counterpart.
    """
    batch = {
        name: each_tensor(lambda x: Spec((size, *x.sizes), x.dtype), call.arguments[name], Spec) for name in mapped
    }
    try:
        inputs, outputs = traced(call)
        _, batch_outputs = traced(call.operator.check({**call.arguments, **attributes, **batch}))
    except (OpError, ValueError, AssertionError):  # It takes only certain ranks, or no open sizes.
        return False
    owners = [name for name in call.operator.inputs for _ in specs_in(call.arguments[name])]
    varied = {x for x, name in zip(inputs, owners, strict=True) if name in mapped}
    nodes, batch_nodes = inputs[0].graph.nodes, batch_outputs[0].graph.nodes
    if len(nodes) != len(batch_nodes) or [y.place for y in outputs] != [y.place for y in batch_outputs]:
        return False
    for one, whole in zip(nodes[len(inputs) :], batch_nodes[len(inputs) :], strict=True):
        if one.op is not whole.op or [x.place for x in one.inputs] != [x.place for x in whole.inputs]:
            return False
        if varied.isdisjoint(one.inputs):
            if one.attributes != whole.attributes or (one.op is None and not _same_contents(one, whole)):
                return False
        elif _is_batched_form(one, whole, varied, size):
            varied.update(one.outputs)
        else:
            return False
    return varied.issuperset(outputs)


def _same_contents(one: Node, other: Node) -> bool:
    a, b = (np.asarray(node.outputs[0].known()) for node in (one, other))
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()


def _is_batched_form(one: Node, whole: Node, varied: Collection[Value], size: int) -> bool:
    if [y.shape for y in whole.outputs] != [(size, *y.sizes) for y in one.outputs]:
        return False
    if one.call is None or one.call.operator.name == "reshape":
        return True
    operator = one.call.operator
    owners = [name for name, count in zip(operator.inputs, one.counts, strict=True) for _ in range(count)]
    names = {name for name, x in zip(owners, one.inputs, strict=True) if x in varied}
    if operator.batched == BROADCASTING:
        lined_up = all(x.ndim == one.outputs[0].ndim for x in one.inputs if x in varied)
    else:
        gaining = operator.batched or names
        lined_up = all(x in varied for name, x in zip(owners, one.inputs, strict=True) if name in gaining)
    attributes = batched_attributes(one.call, names, size)
    return lined_up and attributes is not None and whole.attributes == one.attributes | attributes
