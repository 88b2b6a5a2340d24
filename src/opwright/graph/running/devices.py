"""What a program needs of a backend, and how it launches one kernel there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from opwright.arrays import ndarray
from opwright.backends import Step, cpu
from opwright.backends.cpu.memory_order import in_memory_order
from opwright.backends.cpu.runtime.rehearsal import StandIn, made
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.backends.meta import Meta
from opwright.backends.parts import views_of
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Loop
from opwright.loops.layout import Line
from opwright.ops.layout.reshape import reshape

Launch = Callable[..., Sequence[Any]]
"""From a kernel's inputs to its results."""

_FEWEST_FOR_A_KERNEL = 1 << 14


@dataclass(frozen=True, eq=False)
class Device:
    prepare: Callable[[Loop, Sequence[Any]], Step]
    allocator: Callable[[Spec], Callable[[], Any]]
    upload: Callable[[Array], Any]
    copy: Callable[[Any], Any]
    reshape: Callable[[Any, tuple[int, ...]], Any]
    broadcast: Callable[[Any, tuple[int, ...]], Any]
    streams: bool
    """Whether its loops can compute an input as they load it, and so take `sliced` views too."""
    joins_rows: bool = False
    """Whether it has a kernel for `RowWise` loops."""
    joins_maps: bool = False
    """Whether maps with no reduction among them share one too. That suits only inputs in C order."""
    keeps_order: bool = False
    """Whether a result that no kernel reads may lie in memory as its inputs do."""
    is_card: bool = False
    """Whether its steps raise in the middle of a replay, and uploads wait."""
    new_replayer: Callable[[], Replayer] = Replayer
    with_constants: Callable[[Loop, Sequence[Any]], tuple[Loop, dict[int, Any]]] = lambda loop, _: (loop, {})
    """A loop for inputs of which those given are constant, and by place, what it takes instead of some of them."""


def launcher(device: Device, loop: Loop, results: Sequence[Spec], keeps_order: bool, inputs: Sequence[Any]) -> Launch:
    """For inputs with the layouts of these. Any after the loop's own are dense arrays for it to fill."""
    reordered = in_memory_order(loop, views_of(inputs, Meta.of), None, results) if keeps_order else None
    step: Any = (
        device.prepare(reordered.loop, reordered.inputs)
        if reordered
        else device.prepare(loop, inputs[: len(loop.inputs)])
    )
    if any(size is None for each in results for size in each.sizes):
        return step  # type: ignore[no-any-return]
    makers = [reordered.allocate] if reordered else [*map(device.allocator, results)]

    def launch(*inputs: Any) -> Sequence[Any]:
        results = [make() for make in makers]
        step(*inputs, *results)
        return results

    return launch


@cache
def host(name: str) -> Device:
    """A backend on NumPy arrays. The CPU's also takes their stand-ins."""
    backend = ndarray.backend_named(name)
    return Device(
        prepare=lambda loop, inputs: backend.prepare(loop, inputs, None),
        allocator=backend.allocator,
        upload=lambda array: array,
        copy=partial(_copied, partial(_dense_copy, ndarray.with_backend(reshape, name))),
        reshape=_reshaped,
        broadcast=_broadcast,
        streams=backend is cpu,
        joins_rows=backend is cpu,
        keeps_order=backend is cpu,
        with_constants=cpu.with_constants if backend is cpu else Device.with_constants,
    )


def _layout(array: Any) -> Meta | None:
    """None where only a replay will tell."""
    return array.meta if type(array) is StandIn else Meta.of(array)


def is_in_c_order(array: Any) -> bool:
    return bool((meta := _layout(array)) and meta.is_dense)


def _reshaped(array: Any, shape: tuple[int, ...]) -> Any:
    meta = _layout(array)
    return made(Meta(shape, meta.dtype) if meta and meta.is_dense else None, np.ndarray.reshape, array, shape)


def _broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    meta = _layout(array)
    view = meta and meta.broadcast_to(shape)
    if meta and view and meta.is_dense and meta.dtype.isbuiltin == 1:  # NumPy's function takes ten times as long.
        return made(view, np.ndarray, shape, meta.dtype, array, 0, view.strides)
    return made(view, np.broadcast_to, array, shape)


def sliced(lines: Sequence[Line], array: Any, shape: tuple[int, ...]) -> Any:
    """A view of a NumPy array, in which each axis follows its line."""
    order = tuple(line.axis for line in lines)
    if order != tuple(sorted(order)):
        array = made((meta := _layout(array)) and meta.transpose(order), np.ndarray.transpose, array, order)
        if meta and all(line == Line(line.axis) for line in lines) and array.shape == shape:
            return array
    if meta := _layout(array):
        meta = Meta(shape, meta.dtype, [stride * line.step for stride, line in zip(meta.strides, lines, strict=True)])
    return made(
        meta, _sliced, array, tuple((size, start, step) for size, (_, start, step) in zip(shape, lines, strict=True))
    )


def _sliced(array: Array, axes: Sequence[tuple[int, int, int]]) -> Array:
    return array[tuple([slice(at, end if (end := at + size * step) >= 0 else None, step) for size, at, step in axes])]


def _copied(copy: Callable[[Array], Array], array: Any) -> Any:
    meta = _layout(array)
    return made(meta and Meta(meta.shape, as_dtype(meta.dtype).numpy), copy, array)


def _dense_copy(reshape: Callable[..., Array], array: Array) -> Array:
    if array.size < _FEWEST_FOR_A_KERNEL:
        return np.array(array, as_dtype(array.dtype).numpy, order="C")
    return reshape(array, shape=array.shape)
