"""The map kernel."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.kernels.convert import convert
from opwright.backends.cpu.kernels.frame import own_words, read, scratch, sizes, tensor
from opwright.backends.cpu.kernels.macros import macro, subroutine
from opwright.backends.cpu.kernels.simd import (
    counting,
    finish_streams,
    from_bits,
    least,
    load,
    most,
    prefetch,
    splat,
    store,
    stream,
    view,
)
from opwright.backends.cpu.kernels.values import Pointer, Vector, apply_primitive, builder, llvm_type, select
from opwright.backends.cpu.plans.map import BLOCK, Sizes
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, bool_, int64, uint8
from opwright.scalar import Expr

_PREFETCH_BYTES = 2048


def _leaves(expression: Expr) -> list[Expr]:
    return list(dict.fromkeys(node for node in expression.walk() if not node.operands))


@macro
def _bind(expression: Expr, inputs: int, call: int, buffers: Pointer, start: int, count: int) -> tuple[Any, ...]:
    """For a block, each leaf's first position, its single value, or where its elements begin."""
    extras = own_words(call) + len(Sizes._fields)
    buffer_bytes = sizes(call, Sizes).buffer_bytes
    reads = [leaf.payload for leaf in _leaves(expression) if leaf.kind == "element"]
    spans = {}
    for place, dtype, _, single in reads:
        if place not in spans:
            lag = 0 if single else max(each.lag for each in reads if each.place == place)
            span = (0, 1) if single else (start - lag, count + lag)
            buffer = buffers + (place + 1) * buffer_bytes
            spans[place] = read(tensor(call, place, dtype), extras[place], *span, buffer) + lag

    def bind(leaf: Expr) -> Any:
        if leaf.kind == "constant":
            return from_bits(extras[inputs + leaf.payload], leaf.dtype, 1)
        if leaf.kind == "position":
            return start
        place, _, lag, single = leaf.payload
        return load(spans[place], 1) if single else spans[place] + -lag

    return tuple(map(bind, _leaves(expression)))


@macro
def _evaluate(expression: Expr, bound: tuple[Any, ...], offset: int, lanes: int) -> Vector:
    values: dict[Expr, Vector] = {}
    for leaf, source in zip(_leaves(expression), bound, strict=True):
        if isinstance(source, Pointer):
            if lanes > 8 and not leaf.payload.lag:
                prefetch(source + offset, _PREFETCH_BYTES, lanes * source.dtype.size)
            values[leaf] = load(source + offset, lanes)
        elif leaf.kind == "position":
            values[leaf] = splat(source + offset, int64, lanes) + counting(lanes, int64)
        else:
            values[leaf] = splat(source, leaf.dtype, lanes)
    for node in expression.walk():
        if node not in values:
            operands = [values[operand] for operand in node.operands]
            if node.kind == "cast":
                values[node] = convert(operands[0], node.dtype)
            else:
                values[node] = select(*operands) if node.kind == "where" else apply_primitive(node.kind, *operands)
    return values[expression]


@macro
def _put(target: Pointer, offset: int, value: Vector, packed: bool, streaming: int) -> None:
    if packed:
        flags = convert(value, bool_).shuffle([lane ^ 7 for lane in range(value.lanes)])
        size = value.lanes // 8
        store(target + (offset >> 3), Vector(uint8, size, builder().bitcast(flags.ir, llvm_type(uint8, size))))
    else:
        stream(target + offset, value, streaming)


@subroutine
def _repeat(target: Pointer, values: Pointer, count: int, positions: int, outer: int, inner: int, bits: DType) -> None:
    for copy in range(outer):
        row = target + copy * positions * inner
        done = 0
        while inner == 1 and done + 16 <= count:
            store(row + done, load(values + done, 16))
            done += 16
        while done < count:
            value, column = load(values + done, 1), 0
            while column + 16 <= inner:
                store(row + (done * inner + column), splat(value, bits, 16))
                column += 16
            while column < inner:
                store(row + (done * inner + column), value)
                column += 1
            done += 1


def each_position(expression: Expr, inputs: int, lag: int, dtype: DType, mode: str) -> Callable[..., int]:
    packed, repeated = mode == "packed", mode == "repeated"
    widest = max(node.dtype.size for node in expression.walk())
    lanes = (64 if widest <= 2 else 32) if packed else 32 if max(widest, dtype.size) < 8 else 16
    last_lanes = 8 if packed else 1
    bits = UNSIGNED_BY_SIZE[dtype.size]

    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, result, buffers = sizes(call, Sizes), tensor(call, inputs, dtype), scratch(call, worker, uint8)
        for block in range(first, last):
            end = least((block + 1) * BLOCK, size.positions)
            start = least(most(block * BLOCK, lag), end)
            for early in range(block * BLOCK, start):
                store(view(result, bits) + early, splat(0, bits, 1))
            count = end - start
            if count:
                bound = _bind(expression, inputs, call, buffers, start, count)
                target = view(buffers, dtype) if repeated else result + (start >> 3 if packed else start)
                done = 0
                while done + lanes <= count:
                    _put(target, done, _evaluate(expression, bound, done, lanes), packed, size.streaming)
                    done += lanes
                while done < count:
                    _put(target, done, _evaluate(expression, bound, done, last_lanes), packed, 0)
                    done += last_lanes
                if repeated:
                    place = view(result, bits) + start * size.inner
                    _repeat(place, view(buffers, bits), count, size.positions, size.outer, size.inner, bits)
        finish_streams(size.streaming)
        return 0

    return kernel
