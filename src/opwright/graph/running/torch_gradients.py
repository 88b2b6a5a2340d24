"""The backward pass of one call on CPU tensors, traced into a graph so that its gradient rules run fused.

Like PyTorch's own, a gradient that only rearranges or repeats another tensor is a view of it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from opwright.arrays.torch_dtypes import spec_of
from opwright.core.operator import Operator
from opwright.core.spec import Spec
from opwright.graph.building.builder import Builder
from opwright.graph.building.gradients import filled
from opwright.graph.building.node import Node, ancestry
from opwright.graph.building.value import Value
from opwright.graph.running.engines import Run
from opwright.graph.running.on_torch import on_cpu, upload
from opwright.loops import Unstack
from opwright.loops.layout import Copy, Line, Reshape, Split, Track

Views = Callable[[Any], Sequence[Any]]


def fused(rules: Callable[..., Sequence[Any]], tensors: Sequence[Any], specs: Sequence[Spec]) -> Run | None:
    """A function that gives `rules(tensors, zeros)` for tensors laid out like these, or None if data decides a size.

    The rules give a gradient or None for each of `specs`.
    """
    graph = Builder()
    inputs = [graph.input(f"x{place}", x.shape, x.dtype) for place, x in enumerate(map(spec_of, tensors))]
    found = [
        grad if grad is None or grad.dtype == spec.dtype else grad.astype(spec.dtype)
        for grad, spec in zip(rules(inputs, lambda spec: filled(inputs[0], spec, 0)), specs, strict=True)
    ]
    if not all(each.has_sizes for node in graph.nodes for each in node.outputs):
        return None
    wanted = [grad for grad in found if grad is not None]
    views = {node: made for node in graph.nodes if not node.is_constant and (made := _views_for(node))}
    viewing = [(node, views[node]) for node in ancestry(wanted, lambda each: each.node not in views)]
    bases = dict.fromkeys(each for each in (*wanted, *(node.inputs[0] for node, _ in viewing)))
    constants = [(each, partial(upload, "cpu", each.known())) for each in bases if each.node.is_constant]
    computed = [each for each in bases if each.node.op and not each.node.is_constant and each.node not in views]
    compute = on_cpu(inputs, computed, True) if computed else lambda _: []
    order: list[Value | None] = [None, *inputs, *computed, *(each for each, _ in constants)]
    places = {id(each): place for place, each in enumerate([*order, *(y for node, _ in viewing for y in node.outputs)])}
    makers = [make for _, make in constants]
    steps = [(places[id(node.inputs[0])], made) for node, made in viewing]
    results = [places[id(grad)] for grad in found]

    def run(tensors: Sequence[Any]) -> list[Any]:
        known = [None, *tensors, *compute(tensors)]
        for make in makers:
            known.append(make())
        for source, made in steps:
            known += made(known[source])
        return [known[place] for place in results]

    return compute if results == [places[id(each)] for each in computed] else run


def _views_for(node: Node) -> Views | None:
    """A function from a node's one input to its outputs, if those can all be views."""
    if not isinstance(node.op, Operator) or node.call is None or len(node.inputs) != 1:
        return None
    same_shape = node.inputs[0].shape == node.outputs[0].shape if node.outputs else False
    match loop := node.call.lower():
        case Unstack():
            return partial(torch.unbind, dim=loop.axis)
        case Split():
            return partial(torch.split_with_sizes, split_sizes=[y.sizes[loop.axis] for y in loop.parts], dim=loop.axis)
        case Reshape():
            return _itself if same_shape else lambda tensor: (tensor.reshape(loop.result.sizes),)
        case Copy(sources=(source,), results=(result,), boxes=(box,)) if box.source == 0 and result.size:
            tracks = sorted(box.tracks, key=lambda track: track.target)
            whole = [(size, Line(axis)) for axis, size in enumerate(result.sizes)]
            plain = (source.sizes, result.sizes) == (node.inputs[0].sizes, node.outputs[0].sizes)
            if plain and [(x.size, x.target) for x in tracks] == whole and all(x.source.step >= 0 for x in tracks):
                moves = any(x.source != x.target for x in tracks if x.size > 1)
                return _itself if same_shape and not moves else partial(_strided, tracks)
    return None


def _itself(tensor: Any) -> tuple[Any]:
    """Autograd copies a gradient that two leaves get, but would let them keep two views of one."""
    return (tensor,)


def _strided(tracks: Sequence[Track], tensor: Any) -> tuple[Any]:
    own, start = tensor.stride() or (0,), tensor.storage_offset()
    start += sum(own[source.axis] * source.start for _, source, _ in tracks)
    strides = [own[source.axis] * source.step for _, source, _ in tracks]
    return (tensor.as_strided([track.size for track in tracks], strides, start),)
