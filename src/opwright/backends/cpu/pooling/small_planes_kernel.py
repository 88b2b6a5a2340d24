"""The kernel for windows over small planes, as `small_planes.py` describes it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import finish_streams, least, load, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select, stack_array
from opwright.backends.cpu.layout.shuffles_kernel import transposed
from opwright.backends.cpu.pooling.planes import Axis, signed_like
from opwright.backends.cpu.pooling.small_planes import GROUP, MOST_TAPS_ON_AN_AXIS, PLANES, Input, Sizes, Tiling
from opwright.backends.cpu.pooling.terms_kernel import (
    copy,
    divisor_of,
    load_keys,
    load_ranks,
    merged,
    padding,
    reordered,
    taps_on,
)
from opwright.core.dtypes import DType, int32, int64, uint8

Loader = Callable[[Pointer, int], Vector]


@staged
def _readable(x: Pointer, given: Input, tile: Tiling, plane: Word, buffer: Pointer) -> Pointer:
    """A block's planes, somewhere that whole vectors of all the lanes can be read."""
    count = least(tile.block_planes, tile.planes - plane) * given.length
    source = read(x, given.layout, plane * given.length, count, buffer)
    if not given.layout and (tile.planes - plane - tile.block_planes) * given.length < PLANES:
        copy(buffer, source, count)
        return buffer
    return source


@staged
def _transpose_in(group: Pointer, source: Pointer, length: Word, loader: Loader) -> None:
    side = 16 // group.dtype.size
    for lane in range(0, GROUP, PLANES):
        planes = source + lane * length
        for place in range(0, length, side):
            prefetch(planes + (2 * length + place) * PLANES, 512, side * PLANES * source.dtype.size)
            rows = [convert(loader(planes + (plane * length + place), side), group.dtype) for plane in range(PLANES)]
            for nth, vector in enumerate(transposed(rows)):
                store(group + ((place + nth) * GROUP + lane), vector)


@staged
def _transpose_out(target: Pointer, group: Pointer, length: Word, put: Callable[[Pointer, Vector], None]) -> None:
    """Each plane goes from its end, so that what runs on into the next one is written over."""
    side = 16 // group.dtype.size
    for lane in range(0, GROUP, PLANES):
        for place in range(length - 1 & -PLANES, -1, -PLANES):
            for first in tuple(range(0, PLANES, side)):
                rows = [load(group + ((place + nth) * GROUP + lane + first), side) for nth in range(PLANES)]
                for plane, vector in enumerate(transposed(rows), first):
                    put(target + ((lane + plane) * length + place), vector)


def _at(group: Pointer, place: Word) -> Vector:
    return load(group + place * GROUP, GROUP)


class _Clipped:
    """For each window of an axis, the places of its first tap and past its last, and its divisor."""

    def __init__(self, axis: Axis, counted: Axis, unit: Word, dtype: DType) -> None:
        self.firsts, self.lengths = (stack_array(int32, MOST_TAPS_ON_AN_AXIS) for _ in range(2))
        self.divisors, self.step = stack_array(dtype, MOST_TAPS_ON_AN_AXIS), least(axis.dilation, axis.width) * unit
        self._fill(axis, counted, unit)

    @staged
    def _fill(self, axis: Axis, counted: Axis, unit: Word) -> None:
        for window in range(axis.windows):
            first, taps = taps_on(axis, window)
            self.firsts[window], self.lengths[window] = chosen(taps > 0, first * unit, 0), taps * self.step
            store(self.divisors + window, divisor_of(counted, window, self.divisors.dtype, 1))


class _Window(NamedTuple):
    number: Word
    first: Word
    """The place of its first tap in the plane."""
    divisor: Vector
    height: Word
    width: Word


class _Windows:
    def __init__(self, size: Sizes, dtype: DType) -> None:
        self.size, self.down = size, _Clipped(size.down, size.counted.down, size.across.width, dtype)
        self.across = _Clipped(size.across, size.counted.across, 1, dtype)

    @staged
    def each(self) -> Iterator[_Window]:
        down, across, columns = self.down, self.across, self.size.across.windows
        for row in range(self.size.down.windows):
            top, height, row_divisor = down.firsts[row], down.lengths[row], load(down.divisors + row, 1)
            for column in range(columns):
                divisor = splat(row_divisor * load(across.divisors + column, 1), row_divisor.dtype, GROUP)
                yield _Window(
                    row * columns + column, top + across.firsts[column], divisor, height, across.lengths[column]
                )

    @staged
    def taps(self, window: _Window) -> Iterator[Word]:
        for start in range(window.first, window.first + window.height, self.down.step):
            for place in range(start, start + window.width, self.across.step):  # noqa: UP028
                yield place


@staged
def _pool(results: Pointer, source: Pointer, windows: _Windows, nothing: Vector) -> None:
    for window in windows.each():
        total = nothing
        for place in windows.taps(window):
            total = merged(total, _at(source, place))
        store(results + window.number * GROUP, total / window.divisor if total.dtype.kind == "float" else total)


@staged
def _spread(results: Pointer, source: Pointer, windows: _Windows) -> None:
    for window in windows.each():
        share = _at(source, window.number) / window.divisor
        for place in windows.taps(window):
            store(results + place * GROUP, _at(results, place) + share)


@staged
def _choose(results: Pointer, ranks: Pointer, values: Pointer, windows: _Windows, task: str) -> None:
    def offered(place: Word) -> Vector:
        return _at(values, place) if task == "take" else splat(place, ranks.dtype, GROUP)

    for window in windows.each():
        best, found = _at(ranks, window.first), offered(window.first)
        for place in windows.taps(window):
            rank = _at(ranks, place)
            best, found = merged(best, rank), select(rank > best, offered(place), found)
        if task == "put":
            value = _at(values, window.number)
            for place in windows.taps(window):
                share = select(found == offered(place), value, value.like(0))
                store(results + place * GROUP, _at(results, place) + share)
        else:
            store(results + window.number * GROUP, found)


def pool(task: str, dtype: DType) -> Callable[..., int]:
    bits, key = signed_like(dtype), int64 if dtype.size == 8 else int32
    sums, has_values = task in ("mean", "spread"), task in ("take", "put")
    value_type = bits if task == "take" else dtype
    total_type = dtype.compute if sums or task == "put" else key
    result_type = {"locate": int64, "take": bits, "max": bits}.get(task, dtype)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> int:
        size, space = sizes(call, Sizes), scratch(call, worker, uint8)
        tile, windows = size.tile, _Windows(size, total_type)
        kinds = total_type if sums else key, total_type, total_type, result_type, dtype, value_type
        terms, totals, values, collected, x_copy, values_copy = [
            view(space + place * tile.buffer, kind) for place, kind in enumerate(kinds)
        ]

        def load_terms(place: Pointer, lanes: int) -> Vector:
            return load(place, lanes) if sums else (load_keys if task == "max" else load_ranks)(place, lanes, size.code)

        def put(place: Pointer, found: Vector) -> None:
            results = convert(found, result_type.compute)
            store(place, reordered(results, dtype, size.code) if task == "max" else results)

        for block in range(first, last):
            plane = block * tile.block_planes
            planes = least(tile.block_planes, tile.planes - plane)
            x = _readable(tensor(call, 0, dtype), size.source, tile, plane, x_copy)
            if has_values:
                given = _readable(tensor(call, 1, value_type), size.values, tile, plane, values_copy)
            for done in range(0, planes, GROUP):
                _transpose_in(terms, x + done * size.source.length, size.source.length, load_terms)
                if has_values:
                    _transpose_in(values, given + done * size.values.length, size.values.length, load)
                if task in ("spread", "put"):
                    for place in range(tile.result_length):
                        store(totals + place * GROUP, splat(0, total_type, GROUP))
                if task in ("mean", "max"):
                    _pool(totals, terms, windows, convert(padding(total_type if sums else bits, GROUP), total_type))
                elif task == "spread":
                    _spread(totals, terms, windows)
                else:
                    _choose(totals, terms, values, windows, task)
                _transpose_out(collected + done * tile.result_length, totals, tile.result_length, put)
            results = tensor(call, 1 + has_values, result_type) + plane * tile.result_length
            copy(results, collected, planes * tile.result_length, tile.streaming)
        finish_streams(tile.streaming)
        return 0

    return kernel
