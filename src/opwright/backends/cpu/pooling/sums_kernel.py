"""Ways to sum windows of rows that need no padding. The "sum" of integers is their maximum: see `merged`.

A method is `method(target, source, run, finish)`. It overlaps its last vector with the one before, so it
writes past a run only if that is shorter than a vector. It may read `SLACK` elements past the source.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.convert import widen
from opwright.backends.cpu.jit.flow import Word, chosen, each, either, when
from opwright.backends.cpu.jit.simd import (
    address_of,
    counting,
    divide,
    join,
    least,
    load,
    load_bits,
    prefetch,
    splat,
    store,
    stream,
)
from opwright.backends.cpu.jit.values import Pointer, Vector, repeat_while, select, stack_array, word
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.backends.cpu.pooling.terms_kernel import folded, merged, neutral_at
from opwright.backends.cpu.pooling.window import LANES
from opwright.core.dtypes import bfloat16, int32

_SHARED = 64


class Run(NamedTuple):
    windows: int
    columns: int
    taps: int
    stride: int
    source_pitch: int
    target_pitch: int
    dilation: int


Finish = tuple[Vector | None, int] | None
"""For a result: the divisor, if any, and whether to stream. None for sums in the scratch."""


def put(target: Pointer, total: Vector, finish: Finish) -> None:
    if finish is None:
        store(target, total)
    else:
        divisor, streaming = finish
        stream(target, total if divisor is None else total / splat(divisor, total.dtype, total.lanes), streaming)


def following(target: Pointer, done: int, length: int, lanes: int) -> Any:
    """Where the next vector starts: on a cache line if it can, and never so as to overrun. `length` if none."""
    ahead = done + lanes
    aligned = ahead - (
        address_of(target + ahead) >> target.dtype.size.bit_length() - 1
        & min(lanes, CACHE_LINE // target.dtype.size) - 1
    )
    return chosen(word(ahead) < length, least(aligned, length - lanes), word(length))


def _words(run: Any) -> list[Word]:
    return list(map(word, run))


def _prefetch_taps(source: Pointer, count: int, finish: Finish) -> None:
    if finish is not None:  # Otherwise the source is in the scratch too.
        prefetch(source, 2048, count * source.dtype.size)


def by_rows(target: Pointer, source: Pointer, run: Any, finish: Finish) -> None:
    """Vectors run along the columns, and at stride 1 on through the following windows."""
    windows, columns, taps, stride, source_pitch, target_pitch, dilation = _words(run)
    pitch, flat = source_pitch * dilation, (stride < 2) & (source_pitch <= columns) & (target_pitch <= columns)
    length = chosen(flat, windows * columns, columns)

    def pool(sums: Pointer, rows: Pointer, lanes: int, done: Word) -> tuple[Vector]:
        _prefetch_taps(rows + (done + (taps - 1) * pitch), lanes * (lanes == LANES), finish)
        total = folded(load(rows + done, lanes), 1, taps, lambda tap: load(rows + (done + tap * pitch), lanes))
        put(sums + done, total, finish)
        if lanes == LANES:
            return (following(sums, done, length, LANES),)
        return (chosen(done + 8 >= length, length, least(done + 8, length - 8)),)

    with each(0, chosen(flat, 1, windows)) as span:
        places = target + span * target_pitch, source + span * stride * source_pitch
        with either(length >= LANES) as branches:
            for branch, lanes in zip(branches, (LANES, 8), strict=True):
                with branch:
                    repeat_while(lambda done: done < length, partial(pool, *places, lanes), word(0))


def _every(mixed: Vector, first: int, step: int) -> Vector:
    return mixed.shuffle(range(first, mixed.lanes, step))


def sum_of_each(mixed: Vector) -> Vector:
    """The sums of 8 equal groups of adjacent lanes. Adding neighbours in pairs takes the fewest shuffles."""
    while mixed.lanes % 16 == 0:
        mixed = merged(widen(_every(mixed, 0, 2)), widen(_every(mixed, 1, 2)))
    return reduce(merged, (widen(_every(mixed, phase, mixed.lanes // 8)) for phase in range(mixed.lanes // 8)))


def by_shuffles(stride: int) -> Callable[..., None]:
    """For one column and a small stride: each lane is a window."""

    def groups(source: Pointer, reduced: Callable[[Vector], Vector]) -> Vector:
        # bfloat16 widens by moving bits, which merges with the shuffles that come before.
        read = load_bits if source.dtype == bfloat16 else load
        return join([reduced(read(source + lane * stride, 8 * stride)) for lane in range(0, LANES, 8)])

    def method(target: Pointer, source: Pointer, run: Any, finish: Finish) -> None:
        windows, _, taps, *_, dilation = _words(run)
        whole = chosen(dilation > 1, 0, word(divide(taps, stride)[0]))

        def pool(done: Word) -> tuple[Vector]:
            first = source + done * stride
            _prefetch_taps(first, LANES * stride, finish)
            total = folded(neutral_at(source, LANES), 0, whole, lambda nth: groups(first + nth * stride, sum_of_each))
            picked = lambda tap: groups(first + tap * dilation, lambda mixed: widen(_every(mixed, 0, stride)))  # noqa: E731
            put(target + done, folded(total, whole * stride, taps, picked), finish)
            return (following(target, done, windows, LANES),)

        repeat_while(lambda done: done < windows, pool, word(0))

    return method


def load_first(source: Pointer, count: Word, otherwise: Vector) -> Vector:
    """Eight lanes, of which those past `count` come from `otherwise`."""
    return select(counting(8, int32) < splat(count, int32, 8), load(source, 8), otherwise)


def _sum_in_lanes(source: Pointer, count: Word) -> Vector:
    total = folded(neutral_at(source, LANES), 0, count & -LANES, lambda done: load(source + done, LANES), LANES)
    while total.lanes > 8:
        half = total.lanes // 2
        total = merged(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
    total = folded(total, count & -LANES, count & -8, lambda done: load(source + done, 8), 8)
    return folded(
        total, count & -8, count, lambda done: load_first(source + done, count - done, neutral_at(source, 8)), 8
    )


def by_dots(target: Pointer, source: Pointer, run: Any, finish: Finish) -> None:
    """For one column and a large stride, with no dilation: vectors run along the window.

    A window is some whole strides, whose sums it shares with its neighbours, and the head of one more.
    """
    windows, _, taps, stride, *_ = _words(run)
    whole = divide(taps, stride)[0]
    whole = chosen((stride < 2 * LANES) | (whole >= _SHARED), 0, whole)
    head, kind = taps - whole * stride, source.dtype.compute
    shared, totals = stack_array(kind, 8 * _SHARED), stack_array(kind, 64)
    store(totals, neutral_at(source, 64))
    with each(0, windows + whole) as step:
        row, window = source + step * stride, step - whole
        total = _sum_in_lanes(row, head)
        with when((whole > 0) & (window + 1 < windows)):
            store(shared + 8 * (step & _SHARED - 1), merged(total, _sum_in_lanes(row + head, stride - head)))
        with when(window >= 0):
            total = folded(total, window, step, lambda earlier: load(shared + 8 * (earlier & _SHARED - 1), 8))
            store(totals + 8 * (window & 7), total)
            with when(window & 7 > 6):
                put(target + (window - 7), sum_of_each(load(totals, 64)), finish)
    store(totals, sum_of_each(load(totals, 64)))
    with each(windows & -8, windows) as window:
        put(target + window, load(totals + (window & 7), 1), finish)


def method_named(method: str, stride: int) -> Callable[..., None]:
    return by_shuffles(stride) if method == "shuffles" else by_rows if method.endswith("rows") else by_dots
