"""Other nodes that give a node's very bits, and store less on the way. All sizes must be known."""

from collections.abc import Callable, Sequence

from opwright.core.registry import ow
from opwright.graph.building.node import Node
from opwright.graph.building.value import Value


def replayed(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """The outputs of a node like that one, in its graph."""
    return node.outputs[0].graph.replay(node, inputs, lambda symbol: symbol)


def rewritten(node: Node) -> Sequence[Value]:
    """Its own outputs, if there are no better."""
    if node.call is None or node.is_constant:
        return node.outputs
    with node.outputs[0].graph.labelled(node.label):
        found = (rule(node) for rule in _RULES.get(node.call.operator.name, ()))
        return next(filter(None, found), node.outputs)


def _is_from(value: Value, name: str) -> bool:
    return value.node.call is not None and value.node.call.operator.name == name


def _picked_before_widening(node: Node) -> Sequence[Value] | None:
    """The cast then fuses into the readers."""
    wide, *others = node.inputs
    cast = wide.node.inputs[0] if _is_from(wide, "reshape") else wide
    if not _is_from(cast, "astype") or (narrow := cast.node.inputs[0]).dtype.size > wide.dtype.size:
        return None
    picked = replayed(node, [narrow if cast is wide else narrow.reshape(wide.sizes), *others])
    return [each if each.dtype == wide.dtype else each.astype(wide.dtype) for each in picked]


def _flipped_before_multiplying(node: Node) -> Sequence[Value] | None:
    """A gradient's product then fuses into its reader."""
    (product,), named = node.inputs, node.attributes["axis"]
    if not _is_from(product, "multiply_absorbing") or named is None:
        return None
    axes = [axis % product.ndim - product.ndim for axis in named]
    flipped = [ow.flip(x, axis=tuple(axis for axis in axes if -axis <= x.ndim)) for x in product.node.inputs]
    return replayed(product.node, [rewritten(each.node)[0] for each in flipped])


def _narrowed_before_joining(node: Node) -> Sequence[Value] | None:
    """The cast then fuses into the writers."""
    (whole,), (result,) = node.inputs, node.outputs
    if not _is_from(whole, "concat") or result.dtype.size >= whole.dtype.size:
        return None
    return replayed(whole.node, [replayed(node, [part])[0] for part in whole.node.inputs])


def _joined(node: Node) -> Sequence[Value] | None:
    """The gradients of a tensor's two ends, each padded with zeros in the other's place."""
    if len(node.inputs) != 2 or not all(map(_is_padded_with_zeros, node.inputs)):
        return None
    for first, second in node.inputs, node.inputs[::-1]:
        parts = [each.node.inputs[0] for each in (first, second)]
        leading, pads = (0,) * (2 * first.ndim - 2), [each.node.attributes["pads"] for each in (first, second)]
        if pads == [(*leading, 0, parts[1].sizes[-1]), (*leading, parts[0].sizes[-1], 0)]:
            is_alike = first.sizes == second.sizes and first.dtype == second.dtype
            return [ow.concat([part + 0 for part in parts], axis=-1)] if is_alike else None  # As -0.0 + 0 is 0.0.
    return None


def _is_padded_with_zeros(value: Value) -> bool:
    if not _is_from(value, "pad") or value.dtype.kind != "float" or not value.ndim:
        return False
    attributes = value.node.attributes
    return (attributes["mode"], attributes["axes"]) == ("constant", None) and repr(attributes["value"]) in ("0", "0.0")


_RULES: dict[str, list[Callable[[Node], Sequence[Value] | None]]] = {
    **{name: [_picked_before_widening] for name in ("slice", "split", "take_along_axis")},
    "flip": [_picked_before_widening, _flipped_before_multiplying],
    "astype": [_narrowed_before_joining],
    "add": [_joined],
}
