"""Reverse-mode gradients, from the rules that operators declare."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opwright.core.errors import DTypeError
from opwright.core.operator import Operator, specs_in
from opwright.core.registry import FUNCTIONS
from opwright.core.spec import Spec
from opwright.core.transforms import input_gradients
from opwright.graph.building.node import DEFAULT, MACROS, STOP, Macro, Node, ancestry, arguments_of, leaves
from opwright.graph.building.shifts import idle_shifts
from opwright.graph.building.value import Value


def filled(model: Value, spec: Spec, number: int) -> Value:
    return model.graph.filled(spec.sizes, np.array(number, spec.dtype.numpy))


_FILLED_LIKE = Macro("filled_like", lambda model, number: [filled(model, Spec(model.sizes, model.dtype), number)])


def filled_like(model: Value, number: int) -> Value:
    return model.graph.add_macro(_FILLED_LIKE, [model], {"number": number}, [model.spec])[0]


def _expand_seed(seed: Value, model: Value) -> Sequence[Value]:
    Spec(seed.shape, seed.dtype, "grad").matching(model.shape, "the shape of what is differentiated")
    _ = seed.sizes, model.sizes
    return [seed]


_SEED = Macro("seed", _expand_seed)


def checked_seed(seed: Value, target: Value) -> Value:
    """The seed, once it is known to have the target's shape."""
    return seed.graph.add_macro(_SEED, [seed, filled_like(target, 0)], {}, [target.spec])[0]


def _is_smooth(value: Value) -> bool:
    return value.dtype.part.kind == "float"


def varying(nodes: Sequence[Node], sources: Sequence[Value]) -> set[Value]:
    """The sources, and the outputs of these nodes from which a gradient flows to them."""
    varied = set(sources)
    for node in nodes:
        if node.op not in (STOP, _FILLED_LIKE) and not varied.isdisjoint(node.inputs):
            varied.update(filter(_is_smooth, node.outputs))
    return varied


def pull_back(
    targets: Sequence[Value], seeds: Sequence[Value], sources: Sequence[Value], fence: Sequence[Value] = ()
) -> list[Value]:
    """The gradient for each source. Nothing behind the values of `fence` is looked at."""
    fenced = set(fence)
    nodes = ancestry(targets, fenced.__contains__)
    idle = idle_shifts(nodes, [*targets, *sources])
    varied = varying([node for node in nodes if node not in idle], sources)
    totals: dict[Value, Value] = {}

    def add(value: Value, grad: Value) -> None:
        totals[value] = totals[value] + grad if value in totals else grad

    for target, seed in zip(targets, seeds, strict=True):
        add(target, seed)
    for node in reversed(nodes):
        wanted = tuple(place for place, each in enumerate(node.inputs) if each in varied)
        flowing = {each for each in node.outputs if each in totals and each not in fenced}
        if wanted and flowing and node.op not in (STOP, _FILLED_LIKE):
            grads = [totals[each] if each in flowing else filled_like(each, 0) for each in node.outputs]
            for place, grad in zip(wanted, _node_gradients(node, grads, wanted), strict=True):
                add(node.inputs[place], grad)
    return [totals[each] if each in totals else filled_like(each, 0) for each in sources]


def _node_gradients(node: Node, grads: Sequence[Value], wanted: tuple[int, ...]) -> Sequence[Value]:
    assert node.op is not None
    if node.op is DEFAULT:
        return grads
    graph = grads[0].graph
    attributes = {"of": node.op.name, "counts": node.counts, "wanted": wanted, "grads": len(grads)}
    attributes |= {f"of.{name}": value for name, value in node.attributes.items()}
    with graph.labelled(node.label):
        return graph.add_macro(_GRADIENT, [*node.inputs, *grads], attributes, [node.inputs[p].spec for p in wanted])


def _expand_gradient(
    *values: Value, of: str, counts: Sequence[int], wanted: Sequence[int], grads: int, **theirs: Any
) -> Sequence[Value]:
    """Rules look at sizes, so with any of those unknown, a node's gradients wait for the run."""
    inputs, seeds = values[:-grads], values[-grads:]
    attributes = {name.removeprefix("of."): value for name, value in theirs.items()}
    for value in values:
        _ = value.sizes
    if counts:
        return _by_rules(vars(FUNCTIONS[of])["operator"], inputs, counts, attributes, seeds, wanted)
    outputs = MACROS[of].expand(*inputs, **attributes)
    smooth = [place for place, each in enumerate(outputs) if _is_smooth(each)]
    sources = [inputs[place] for place in wanted]
    found = pull_back([outputs[p] for p in smooth], [seeds[p] for p in smooth], sources, inputs)
    # A value that is given twice has its whole gradient in the first place.
    first = {value: place for place, value in reversed(list(enumerate(sources)))}
    return [grad if first[sources[place]] == place else filled_like(grad, 0) for place, grad in enumerate(found)]


_GRADIENT = Macro("gradient", _expand_gradient)


def _by_rules(
    operator: Operator,
    inputs: Sequence[Value],
    counts: Sequence[int],
    attributes: Mapping[str, Any],
    grads: Sequence[Value],
    wanted: Sequence[int],
) -> list[Value]:
    graph, arguments = grads[0].graph, arguments_of(operator, inputs, counts, attributes)
    outputs = list(leaves(graph.add_call(operator, arguments)))
    assert outputs[0].node.call is not None
    call = outputs[0].node.call.with_sizes([grad.spec for grad in grads])
    owners = [(name, item) for name in operator.inputs for item, _ in enumerate(specs_in(call.arguments[name]))]
    names = {owners[place][0] for place in wanted}
    if unruled := names - set(operator.gradients):
        # One that is read only for its shape has a gradient of zero. For any other, a zero would mislead.
        for name in unruled & {spec.name.partition("[")[0] for spec in call.lower().inputs}:
            error = DTypeError(name, "has no declared gradient", "it to pass through graph.stop_gradient")
            error.operator = operator.name
            raise error
    results = call.structured(outputs)
    kept = arguments | dict(zip(operator.outputs, results if len(operator.outputs) > 1 else [results], strict=True))
    found = input_gradients(call, kept, call.structured(grads), names, lambda spec: filled(grads[0], spec, 0))
    by_item = {name: list(leaves(each)) for name, each in found.items()}

    def gradient(place: int) -> Value:
        name, item = owners[place]
        if name not in found:
            return filled_like(inputs[place], 0)
        grad: Value = by_item[name][item]
        return grad if grad.dtype == inputs[place].dtype else grad.astype(inputs[place].dtype)

    return list(map(gradient, wanted))
