"""Planning windows over planes that lie side by side in memory, as those of a channels-last batch do.

The kernels take a plane at a time, and would use one element of each cache line. Where no bit changes by it, the batch
is pooled as it lies, and the smaller result is transposed unless it may keep that order. Otherwise the batch is first
transposed, in parts if it is large. Other transposed inputs, and slices with short rows, are copied in the same way.
"""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import grain_of, is_computed, memory_order
from opwright.backends.cpu.machine import CACHE_LINE, L2_BYTES
from opwright.backends.cpu.planner import Planner, Reordering
from opwright.backends.cpu.pooling.planes import planes_of
from opwright.backends.cpu.pooling.small_planes import PLANES
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater
from opwright.loops.layout import Reshape
from opwright.loops.pooling import WindowLoop, WindowReduce, Windows

Prepare = Callable[[WindowLoop, Sequence[Meta]], Step]
Cut = tuple[int | slice, ...]

_LEAST_BYTES = 32 << 10
_LEAST_GATHERED_BYTES = 4096
_MOST_BUFFER_BYTES = 8 << 20
_PART_BYTES = 3 * L2_BYTES // 4


def _is_slow_to_gather(loop: WindowLoop, x: Meta) -> bool:
    """A row at a time."""
    if x.is_dense or not all(x.strides):
        return False
    _, _, across, inner = planes_of(loop)
    return grain_of(x) is not None or across.width * inner * x.itemsize < _LEAST_GATHERED_BYTES


def _has_channels_last(loop: WindowLoop, x: Meta) -> bool:
    grain = grain_of(x)
    return grain is not None and grain.pitch * loop.outer == x.size and grain.lines >= PLANES


def _maker_of(loop: WindowLoop) -> Callable[..., WindowLoop]:
    """From tensors, an axis and windows, to a loop that does the same."""
    if isinstance(loop, WindowReduce):
        return partial(WindowReduce, combine=loop.combine, skip_nan=loop.skip_nan)
    return type(loop)


def _transposing_first(prepare: Prepare, loop: WindowLoop, inputs: Sequence[Meta], marked: Sequence[bool]) -> Step:
    """The step that makes dense copies of the marked inputs, and pools those."""
    specs = [Spec(x.shape, loop.source.dtype) for x in inputs]
    copies = {
        place: (copy.prepare(Reshape(spec, spec), [inputs[place]], None), allocator_for(spec.sizes, spec.dtype.numpy))
        for place, spec in enumerate(specs)
        if marked[place]
    }
    models = [Meta(x.shape, loop.source.dtype.numpy) if place in copies else x for place, x in enumerate(inputs)]
    axis = loop.axis + inputs[0].ndim - len(loop.source.sizes)
    pool = prepare(_maker_of(loop)(specs[0], axis, loop.windows, *specs[1:]), models)

    def step(*arrays: Array) -> None:
        dense = list(arrays)
        for place, (transpose, new) in copies.items():
            dense[place] = new()
            transpose(arrays[place], dense[place])
        pool(*dense)

    return step


def _fewest_planes(loop: WindowLoop) -> int:
    """So many use whole cache lines, and get the kernel, and so the order of sums, that the whole batch would."""
    return max(PLANES, CACHE_LINE // loop.source.dtype.size)


def _can_be_cut(loop: WindowLoop, inputs: Sequence[Meta]) -> bool:
    """Not if `reorder` may have made the loop, since the parts need more of the arrays than their addresses."""
    if not loop.axis or (loop.axis == 1 and not any(map(grain_of, inputs))):
        return False
    least_bytes = _fewest_planes(loop) * (greater(*(x.nbytes for x in inputs)) // loop.outer)
    return loop.source.sizes[loop.axis - 1] >= PLANES and 2 * least_bytes <= _MOST_BUFFER_BYTES


def _cuts(loop: WindowLoop) -> list[Cut]:
    *batch, channels = sizes = loop.source.sizes[: loop.axis]
    least, plane_bytes = _fewest_planes(loop), max(each.nbytes for each in loop.inputs) // loop.outer
    axis, step = len(batch), max(least, _PART_BYTES // plane_bytes // least * least)
    if batch and step >= channels:
        axis, step = axis - 1, step // channels
    starts = range(0, max(1, sizes[axis] - step + 1), step)
    spans = list(map(slice, starts, [*starts[1:], sizes[axis]]))  # The last takes what is left over.
    return [(*index, span) for index in np.ndindex(sizes[:axis]) for span in spans]


def _in_parts(prepare: Prepare, loop: WindowLoop, marked: Sequence[bool]) -> Step:
    """The parts are many and long, so Python cuts and plans them in each call."""
    kind, axis, dtype, context = _maker_of(loop), loop.axis, loop.source.dtype, copy_context()

    def run(windows: Sequence[Any], *arrays: Array) -> None:
        source, *values = (Spec(x.shape, dtype) for x in arrays[:-1])
        whole = kind(source, axis, tuple(Windows(*each) for each in windows), *values)
        tensors, steps = (*arrays[:-1], arrays[-1].reshape(*source.sizes[:axis], -1)), {}
        for cut in _cuts(whole):
            parts = [x[cut] for x in tensors]
            if (length := len(parts[0])) not in steps:
                models = list(map(Meta.of, parts[:-1]))
                # The context says whose threads the jobs use.
                steps[length] = context.copy().run(_transposing_first, prepare, whole, models, marked)
            steps[length](*parts)

    return partial(in_python, run, tuple(tuple(vars(each).values()) for each in loop.windows))


def _channels_last(x: Meta) -> tuple[int, ...]:
    return 0, *range(2, x.ndim), 1


def _as_it_lies(loop: WindowLoop) -> WindowLoop:
    images, channels, *rest = loop.source.sizes
    return replace(loop, source=Spec((images, *rest, channels), loop.source.dtype), axis=1)


def _transposing_last(prepare: Prepare, loop: WindowLoop, x: Meta, result: Spec) -> Step:
    pool = prepare(_as_it_lies(loop), [x.transpose(_channels_last(x))])
    images, channels, *counts = result.sizes
    pooled = Meta((images, *counts, channels), result.dtype.numpy)
    as_result = pooled.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))
    transpose, new = copy.prepare(Reshape(result, result), [as_result], None), allocator_for(pooled.shape, pooled.dtype)

    def step(batch: Array, y: Array) -> None:
        pool(batch, buffer := new())
        transpose(buffer, y)

    return step


def with_channels_last(prepare: Prepare, order_is_fixed: Callable[[WindowLoop], bool]) -> Planner:
    """Loops for which `order_is_fixed` holds give the same bits, wherever they have their channels."""

    def may_stay(loop: WindowLoop, x: Meta) -> bool:
        is_batch = loop.axis == 2 and x.ndim == 2 + len(loop.windows) and x.shape == loop.source.sizes
        return is_batch and x.size > 0 and order_is_fixed(loop) and order_is_fixed(_as_it_lies(loop))

    def prepare_any(loop: WindowLoop, inputs: Sequence[Meta], out: Meta | None) -> Step:
        if all(x.is_dense for x in inputs) or any(map(is_computed, inputs)) or loop.source.nbytes < _LEAST_BYTES:
            return prepare(loop, inputs)
        marked = [_is_slow_to_gather(loop, x) for x in inputs]
        if not any(marked):
            return prepare(loop, inputs)
        if _has_channels_last(loop, inputs[0]) and may_stay(loop, inputs[0]):
            result = Spec((*loop.source.sizes[:2], *(each.count for each in loop.windows)), loop.source.dtype)
            if result.nbytes <= _MOST_BUFFER_BYTES:
                return _transposing_last(prepare, loop, inputs[0], result)
        if sum(x.nbytes for x in inputs) <= _MOST_BUFFER_BYTES:
            return _transposing_first(prepare, loop, inputs, marked)
        return _in_parts(prepare, loop, marked) if _can_be_cut(loop, inputs) else prepare(loop, inputs)

    def reorder(loop: WindowLoop, inputs: Sequence[Meta], models: Sequence[Meta]) -> Reordering | None:
        if not may_stay(loop, x := inputs[0]):
            return None
        order, plain = _channels_last(x), tuple(range(x.ndim))
        # Any other input would still be transposed, and might go in parts.
        if all(all(a.strides) and memory_order(a.transpose(order)) == plain != memory_order(a) for a in (x, *models)):
            return Reordering(_as_it_lies(loop), [x.transpose(order)], order)
        return None

    return Planner(prepare_any, reorder=reorder)
