"""The backward pass of one call on CPU tensors, traced into a graph so that its gradient rules are replayed and fused.

Like PyTorch's own, a gradient that only rearranges or repeats another tensor is a view of it.
"""

from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import torch

from opwright.arrays.torch_dtypes import spec_of
from opwright.backends.cpu.runtime.rehearsal import StandIn, in_python
from opwright.core.operator import Operator
from opwright.core.spec import Spec
from opwright.graph.building.builder import Builder
from opwright.graph.building.gradients import filled
from opwright.graph.building.node import Node, ancestry
from opwright.graph.building.value import Value
from opwright.graph.running.on_torch import on_cpu, upload
from opwright.loops import Unstack
from opwright.loops.layout import Copy, Line, Reshape, Split

View = tuple[Any, ...]
"""A function of a tensor, and its further arguments. For a node with several outputs it gives a tuple."""


def gradients(
    rules: Callable[..., Sequence[Any]], tensors: Sequence[Any], specs: Sequence[Spec], fuse: bool
) -> list[Any] | None:
    """`rules(tensors, zeros)`, a gradient or None for each of `specs`. The tensors may be stand-ins.

    It is None if the rules cannot be traced, or if data decides a size.
    """
    graph = Builder()
    given = [each if type(each) is StandIn else spec_of(each) for each in tensors]
    inputs = [graph.input(f"x{place}", x.shape, x.dtype) for place, x in enumerate(given)]
    try:
        found = [
            grad if grad is None or grad.dtype == spec.dtype else grad.astype(spec.dtype)
            for grad, spec in zip(rules(inputs, lambda spec: filled(inputs[0], spec, 0)), specs, strict=True)
        ]
    except (AttributeError, TypeError):  # A rule asks of a tensor what a graph's value cannot do.
        return None
    if not all(each.has_sizes for node in graph.nodes for each in node.outputs):
        return None
    known = _computed([grad for grad in found if grad is not None], dict(zip(inputs, tensors, strict=True)), fuse)
    return [None if grad is None else known[grad] for grad in found]


def _computed(wanted: Sequence[Value], inputs: dict[Value, Any], fuse: bool) -> dict[Value, Any]:
    view_for = cache(_view_for)
    viewing = ancestry(wanted, lambda each: view_for(each.node) is None)
    bases = dict.fromkeys([*wanted, *(node.inputs[0] for node in viewing)])
    known = inputs | {each: in_python(upload, "cpu", each.known()) for each in bases if each.node.is_folded}
    if stored := [each for each in bases if each not in known and view_for(each.node) is None]:
        known.update(zip(stored, on_cpu([*inputs], stored, fuse)([*inputs.values()]), strict=True))
    for node in viewing:
        (function, *arguments), source = view_for(node), known[node.inputs[0]]  # type: ignore[misc]
        result = source if function is None else in_python(function, source, *arguments)
        if function in (torch.unbind, torch.split_with_sizes):
            known |= {each: in_python(itemgetter(each.index), result) for each in node.outputs}
        else:
            known[node.outputs[0]] = result
    return known


_ITSELF: View = (None,)
"""Autograd copies a gradient that two leaves get, but would let them keep two views of one."""


def _view_for(node: Node) -> View | None:
    """How to get a node's outputs from its one input, if they can all be views."""
    if not isinstance(node.op, Operator) or node.call is None or node.is_folded or len(node.inputs) != 1:
        return None
    x = node.inputs[0]
    match loop := node.call.lower():
        case Unstack():
            return torch.unbind, loop.axis
        case Split():
            return torch.split_with_sizes, tuple(y.sizes[loop.axis] for y in loop.parts), loop.axis
        case Reshape():
            return _ITSELF if _has_shape(x, loop.result.sizes) else (torch.reshape, loop.result.sizes)
        case Copy(sources=(source,), results=(result,), boxes=(box,)) if box.source == 0 and result.size:
            tracks = sorted(box.tracks, key=lambda track: track.target)
            whole = [(size, Line(axis)) for axis, size in enumerate(result.sizes)]
            plain = _has_shape(x, source.sizes) and _has_shape(node.outputs[0], result.sizes)
            if plain and [(y.size, y.target) for y in tracks] == whole and all(y.source.step >= 0 for y in tracks):
                moves = any(y.source != y.target and y.size > 1 for y in tracks)
                if not moves and _has_shape(x, result.sizes):
                    return _ITSELF
                return _strided, result.sizes, tuple(tuple(y.source) for y in tracks)
    return None


def _has_shape(value: Value, shape: tuple[int, ...]) -> bool:
    """Ranks come first, since to compare sizes leaves guards."""
    return len(value.sizes) == len(shape) and value.sizes == shape


def _strided(tensor: Any, shape: Sequence[int], lines: Sequence[tuple[int, int, int]]) -> Any:
    own, offset, strides = tensor.stride() or (0,), tensor.storage_offset(), []
    for axis, start, step in lines:
        offset += own[axis] * start
        strides.append(own[axis] * step)
    return tensor.as_strided(shape, strides, offset)
