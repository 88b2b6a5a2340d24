"""Planning windows over planes that lie side by side in memory, as those of a channels-last batch do.

The kernels take a plane at a time, and would use one element of each cache line. So the work goes in parts, through a
buffer that stays in the cache. Where no bit changes by it, a part is pooled as it lies, and its smaller result is then
transposed, unless it may keep that order. Otherwise the part itself is transposed first.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import grain_of, memory_order, memory_strides
from opwright.backends.cpu.planner import Planner, Reordering
from opwright.backends.cpu.pooling.small_planes import PLANES
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.layout import Reshape
from opwright.loops.pooling import WindowLoop

Cut = tuple[int | slice, ...]

_BUFFER_BYTES, _MOST_BUFFER_BYTES = 768 << 10, 4 << 20
_LEAST_BYTES = 32 << 10
_CACHE_LINE = 64


def _is_turned(loop: WindowLoop, x: Array) -> bool:
    grain = grain_of(x)
    return grain is not None and grain.pitch * loop.outer == x.size and grain.lines >= PLANES


def _spans(length: int, step: int) -> list[slice]:
    """The last one takes what is left over."""
    starts = range(0, max(1, length - step + 1), step)
    return list(map(slice, starts, [*starts[1:], length]))


def _cuts(loop: WindowLoop) -> list[Cut]:
    """Each has at least `PLANES` planes, and so gets the kernel, and the order of sums, that the whole would."""
    *batch, channels = sizes = loop.source.sizes[: loop.axis]
    plane_bytes = max(each.nbytes for each in loop.inputs) // loop.outer
    least = max(PLANES, _CACHE_LINE // loop.source.dtype.size)
    if channels < PLANES or least * plane_bytes > _MOST_BUFFER_BYTES:
        return []
    axis, step = len(batch), max(least, _BUFFER_BYTES // plane_bytes // least * least)
    if batch and step >= channels:
        axis, step = axis - 1, step // channels
    return [(*index, span) for index in np.ndindex(sizes[:axis]) for span in _spans(sizes[axis], step)]


def _transposing(x: Array) -> tuple[Step, Callable[[], Array]]:
    """The step that copies arrays with this layout, and a function that makes a buffer of their size."""
    spec = Spec(x.shape, x.dtype)
    return copy.prepare(Reshape(spec, spec), [x], None), allocator_for(spec.sizes, spec.dtype.numpy)


def _turning_first(planner: Planner, loop: WindowLoop, turned: Sequence[bool], parts: Sequence[Array]) -> Step:
    moves = {place: _transposing(x) for place, x in enumerate(parts) if turned[place]}
    models = [moves[place][1]() if place in moves else x for place, x in enumerate(parts)]
    specs: dict[str, Any] = dict(zip(("source", "values"), (Spec(x.shape, x.dtype) for x in parts), strict=False))
    axis = loop.axis + parts[0].ndim - len(loop.source.sizes)
    pool = planner.prepare(replace(loop, axis=axis, **specs), models, None)

    def step(*arrays: Array) -> None:
        dense = list(arrays)
        for place, (move, new) in moves.items():
            dense[place] = new()
            move(arrays[place], dense[place])
        pool(*dense)

    return step


def _as_it_lies(loop: WindowLoop, images: int) -> WindowLoop:
    _, channels, *rest = loop.source.sizes
    return replace(loop, source=Spec((images, *rest, channels), loop.source.dtype), axis=1)


def _turning_last(planner: Planner, loop: WindowLoop, parts: Sequence[Array]) -> Step:
    (x,), counts = parts, [each.count for each in loop.windows]
    pool = planner.prepare(_as_it_lies(loop, len(x)), [np.moveaxis(x, 1, -1)], None)
    move, new = _transposing(np.moveaxis(np.empty((len(x), *counts, x.shape[1]), loop.source.dtype.numpy), -1, 1))

    def step(part: Array, result: Array) -> None:
        pool(part, buffer := new())
        move(buffer, result)

    return step


def _in_parts(loop: WindowLoop, inputs: Sequence[Array], cuts: Sequence[Cut], plan: Callable[..., Step]) -> Step:
    usual, final = (plan([x[cut] for x in inputs]) for cut in (cuts[0], cuts[-1]))
    final_length = len(inputs[0][cuts[-1]])

    def step(*arrays: Array) -> None:
        tensors = *arrays[:-1], arrays[-1].reshape(*loop.source.sizes[: loop.axis], -1)
        for cut in cuts:
            parts = [x[cut] for x in tensors]
            (final if len(parts[0]) == final_length else usual)(*parts)

    return step


def by_planes(planner: Planner, order_is_fixed: Callable[[WindowLoop], bool] = lambda loop: False) -> Planner:
    """Loops for which `order_is_fixed` holds give the same bits, wherever they have their channels."""

    def may_turn_last(loop: WindowLoop) -> bool:
        is_batch = loop.axis == 2 and len(loop.source.sizes) == 2 + len(loop.windows)
        return is_batch and order_is_fixed(loop) and order_is_fixed(_as_it_lies(loop, 1))

    def prepare(loop: WindowLoop, inputs: Sequence[Array], out: Array | None) -> Step:
        worthwhile = loop.axis and loop.source.nbytes >= _LEAST_BYTES and all(map(memory_strides, inputs))
        turned = [_is_turned(loop, x) for x in inputs] if worthwhile else []
        if any(turned) and may_turn_last(loop):
            image_bytes = loop.source.sizes[1] * math.prod(each.count for each in loop.windows) * inputs[0].itemsize
            if 0 < image_bytes <= _MOST_BUFFER_BYTES:
                spans = _spans(len(inputs[0]), max(1, _BUFFER_BYTES // image_bytes))
                return _in_parts(loop, inputs, [(span,) for span in spans], partial(_turning_last, planner, loop))
        if any(turned) and (cuts := _cuts(loop)):
            return _in_parts(loop, inputs, cuts, partial(_turning_first, planner, loop, turned))
        step: Step = planner.prepare(loop, inputs, out)
        return step

    def variants(loop: WindowLoop) -> list[Variant]:
        turned = planner.variants(_as_it_lies(loop, 1)) if may_turn_last(loop) else ()
        return [*planner.variants(loop), *turned]

    def reorder(loop: WindowLoop, inputs: Sequence[Array], models: Sequence[Array]) -> Reordering | None:
        x, plain = inputs[0], tuple(range(len(loop.source.sizes)))
        if not (may_turn_last(loop) and x.size and x.shape == loop.source.sizes):
            return None
        order = 0, *plain[2:], 1
        # Any other input might go in parts, whose step needs more of its arrays than their addresses.
        if all(all(a.strides) and memory_order(a.transpose(order)) == plain != memory_order(a) for a in (x, *models)):
            return Reordering(_as_it_lies(loop, len(x)), [x.transpose(order)], order)
        return None

    return Planner(prepare, variants, reorder)
