"""Planning windows over many small planes, whose rows would leave most of a vector empty.

Each lane takes a plane. Eight planes are transposed into the scratch, a table lists the terms of each result, and the
results are transposed back.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.pooling.planes import code_of, most_holders, ordered_like
from opwright.backends.cpu.pooling.window import LONGEST_CHAIN
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.core.parameters import Array
from opwright.loops.pooling import (
    WindowArgmax,
    WindowLoop,
    WindowMax,
    WindowMean,
    WindowPut,
    Windows,
    WindowSpread,
    WindowTake,
)

PLANES = 8

_TASKS = {
    WindowMean: "mean",
    WindowMax: "max",
    WindowSpread: "spread",
    WindowArgmax: "locate",
    WindowTake: "take",
    WindowPut: "put",
}
_MOST_ELEMENTS = 1024
_MOST_TAPS_PER_ELEMENT = 9
_MOST_TAPS_ON_AN_AXIS = 256
_BLOCK_ELEMENTS = 2048


class Sizes(NamedTuple):
    layout: Any
    values_layout: Any
    outer: int
    tile_planes: int
    length: int
    values_length: int
    result_length: int
    """The elements in a plane of each tensor."""
    lists: int
    ends: Any
    terms: Any
    """List j ends at `ends[j]`, and holds places in a plane."""
    divisors: Any
    code: int
    buffer: int
    """The bytes in each part of the scratch."""
    streaming: int


def variant(loop: WindowLoop) -> Variant:
    task, dtype = _TASKS[type(loop)], loop.source.dtype
    return Variant(
        "pooling.small_planes_kernel.pool", (task, dtype if task in ("mean", "spread", "put") else ordered_like(dtype))
    )


def suits(loop: WindowLoop) -> bool:
    elements, taps = math.prod(each.width for each in loop.windows), [each.count * each.size for each in loop.windows]
    if loop.inner != 1 or loop.outer < PLANES or not 0 < elements <= _MOST_ELEMENTS:
        return False
    if max(taps) > _MOST_TAPS_ON_AN_AXIS or math.prod(taps) > _MOST_TAPS_PER_ELEMENT * elements:
        return False
    across, transposed = loop.windows[-1], isinstance(loop, WindowSpread | WindowPut)
    terms = math.prod(most_holders(each) if transposed else each.size for each in loop.windows)
    if terms > LONGEST_CHAIN and (transposed or isinstance(loop, WindowMean)):
        return False
    if isinstance(loop, WindowSpread):
        return across.width < 24
    # The other kernels run along rows of results, or along whole windows.
    if isinstance(loop, WindowMean | WindowMax) and (across.count > 5 or across.size >= 7):
        return False
    return bool(np.diff(_table(loop.windows, False)[0], prepend=0).all())


@lru_cache(64)
def _table(windows: tuple[Windows, ...], transposed: bool) -> tuple[Array, Array, Array]:
    """The ends of the lists, their terms, and each window's divisor."""
    places, inside, divisors = np.zeros((1, 1), np.int64), np.ones((1, 1), bool), np.ones(1)
    for each in windows:
        taps = [[each.start(j) + tap * each.dilation for tap in range(each.size)] for j in range(each.count)]
        along = np.array([[place if 0 <= place < each.width else -1 for place in row] for row in taps])
        shape = len(places) * each.count, -1
        places = (places[:, None, :, None] * each.width + along[:, None]).reshape(shape)
        inside = (inside[:, None, :, None] & (along[:, None] >= 0)).reshape(shape)
        divisors = np.outer(divisors, [max(1, each.divisor(j)) for j in range(each.count)]).ravel()
    lists, terms, count = inside.nonzero()[0], places[inside], len(places)
    if transposed:
        lists, terms, count = terms, lists[terms.argsort(kind="stable")], math.prod(each.width for each in windows)
    return np.bincount(lists, minlength=count).cumsum(dtype=np.int32), terms.astype(np.int32), divisors


def prepare(loop: WindowLoop, inputs: Sequence[Array]) -> Step:
    dtype, spreads = loop.source.dtype, isinstance(loop, WindowSpread)
    elements, results = math.prod(each.width for each in loop.windows), math.prod(each.count for each in loop.windows)
    length, values_length, result_length = {
        WindowSpread: (results, 0, elements),
        WindowTake: (elements, elements, results),
        WindowPut: (elements, results, elements),
    }.get(type(loop), (elements, 0, results))
    ends, terms, divisors = _table(loop.windows, spreads)
    longest = max(elements, results)
    tile_planes = PLANES * min(ceil_div(loop.outer, PLANES), ceil_div(_BLOCK_ELEMENTS, PLANES * longest))
    item = 8 if isinstance(loop, WindowArgmax) else max(4, dtype.size)
    buffer = round_up((tile_planes * longest + PLANES**2) * item, 64)
    result_bytes = loop.outer * result_length * (8 if isinstance(loop, WindowArgmax) else dtype.size)
    sizes = Sizes(
        *(layout_of(inputs[0]), layout_of(inputs[1]) if values_length else None, loop.outer, tile_planes),
        *(length, values_length, result_length, len(ends)),
        *(ends, terms),
        divisors.astype(dtype.compute.numpy) if isinstance(loop, WindowMean | WindowSpread) else None,
        *(code_of(dtype), buffer, should_stream(result_bytes)),
    )
    work = loop.outer * (elements + results + len(terms) // 2) * item * 2
    return job(variant(loop), sizes, blocks=ceil_div(loop.outer, tile_planes), work=work, scratch=6 * buffer)
