"""The kernels that work through the blocks of matrix products. They see only addresses and bytes."""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends.cpu.jit.control import bisected, chosen, require
from opwright.backends.cpu.jit.frame import call_function, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import address_of, divide, least, most
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.backends.cpu.products import group_matmul, matmul
from opwright.backends.cpu.products.batch_kernel import located
from opwright.backends.cpu.products.blocks import FEW_ROWS, PACKED_ROWS, TILE_ROWS, Blocks
from opwright.backends.cpu.sum_order import PRODUCT_CHAIN
from opwright.core.dtypes import DType, bfloat16, float32, uint8

_PACKED_TOGETHER = 16
"""Rows of the right factor. So many runs of memory can be read side by side."""
_WORDS_AHEAD = 8
_LEAST_EXPONENT_SUM = 2 * (bfloat16.bias + bfloat16.precision - 1) + 1 - float32.bias
"""Of two biased exponents. From here on, products and so their sums are multiples of the least normal float32."""


class _Shape(NamedTuple):
    """Of an `Arithmetic`. `item` is the bytes in a lane."""

    item: int
    group: int
    lanes: int
    panel: int
    flushes: int

    def words(self, terms: Word) -> Word:
        return terms + (self.group - 1) >> self.group.bit_length() - 1


class _Block(NamedTuple):
    left: Word
    right: Word
    result: Word
    rows: Word
    terms: Word
    columns: Word


@staged
def _share(length: Word, unit: int, number: Word, count: Word) -> tuple[Word, Word]:
    """The start and the length of one of `count` even parts, in whole units."""
    if count == 1:
        return 0, length
    units = divide(length + (unit - 1), unit)[0]
    start, stop = [divide(units * each, count)[0] * unit for each in (number, number + 1)]
    return start, least(stop, length) - start


def _part(size: Blocks, block: _Block, rows: tuple[Word, Word], columns: tuple[Word, Word]) -> _Block:
    left, right = block.left + rows[0] * size.left.line_stride, block.right + columns[0] * size.right.line_stride
    result = block.result + rows[0] * size.result.row_stride + columns[0] * size.result.column_stride
    return _Block(left, right, result, rows[1], block.terms, columns[1])


@staged
def _pack_panels(shape: _Shape, size: Blocks, step: _Block, first: Word, panels: Word) -> Word:
    """It returns the least of what the packer does."""
    right, words, line, exponent = size.right, shape.words(step.terms), shape.panel * shape.item, float32.bias
    together = chosen(size.is_by_columns != 0, most(step.terms, 1), _PACKED_TOGETHER)
    ahead = chosen(size.is_by_columns != 0, step.terms, _PACKED_TOGETHER) * right.term_stride
    for term in range(0, step.terms, together):
        for column in range(first, step.columns, shape.panel):
            target = panels + column * words * shape.item + shape.words(term) * line
            source = step.right + term * right.term_stride + column * right.line_stride
            counts = least(step.terms - term, together), least(step.columns - column, shape.panel)
            strides = right.term_stride, right.line_stride
            exponent = least(exponent, call_function(right.pack, target, line, source, *counts, *strides, ahead))
    return exponent


@staged
def _unpack(
    size: Blocks, target: Word, row: Word, totals: Word, pitch: Word, rows: Word, columns: Word, order: Pointer | None
) -> None:
    result = size.result
    if order is None:
        start = target + row * result.row_stride
        call_function(result.convert, start, result.row_stride, result.column_stride, totals, pitch, rows, columns)
    else:
        for each in range(rows):
            start = target + order[row + each] * result.row_stride
            call_function(result.convert, start, 0, result.column_stride, totals + each * pitch, 0, 1, columns)


@staged
def _multiply_strip(shape: _Shape, size: Blocks, block: _Block, space: Word, order: Pointer | None) -> None:
    item, panel, long_step, is_few = shape.item, shape.panel, PRODUCT_CHAIN * shape.group, block.rows <= FEW_ROWS
    chain, left_exponent, right_exponent = PRODUCT_CHAIN if shape.flushes else long_step, float32.bias, float32.bias
    depth, line, width = chosen(is_few, size.short_step, long_step), panel * item, block.columns + (panel - 1) & -panel
    # A tile touches whole vectors, so a panel that ends within one is never in place.
    plain = chosen(block.columns & shape.lanes - 1 == 0, width, width - panel)
    unpacked, direct = chosen(is_few, plain * size.right.in_place, 0), plain * size.result.in_place
    per_row = 0
    if size.is_packed:
        unpacked, per_row = width, divide(line + block.rows - 1, block.rows)[0]
    totals_pitch, sweep = (width - direct) * item, chosen(is_few, panel, width)
    for term in range(0, most(block.terms, 1), depth):
        terms = least(block.terms - term, depth)
        words, is_last = shape.words(terms), term + depth >= block.terms
        goes_on, ends_chain = term & chain - 1 != 0, is_last | (term + depth & chain - 1 == 0)
        right = block.right + term * size.right.term_stride
        if unpacked < width:
            step = block._replace(right=right, terms=terms)
            right_exponent = least(right_exponent, _pack_panels(shape, size, step, unpacked, space))
        for top in range(0, block.rows, PACKED_ROWS):
            rows, left_pitch = least(block.rows - top, PACKED_ROWS), size.left.line_stride
            left = block.left + top * left_pitch + term * size.left.term_stride
            if not size.left.in_place:
                packed, pitch = space + size.scratch.left, words * item + (CACHE_LINE - 1) & -CACHE_LINE
                strides, ahead = (left_pitch, size.left.term_stride), PACKED_ROWS * left_pitch
                exponent = call_function(size.left.pack, packed, pitch, left, rows, terms, *strides, ahead)
                left, left_pitch, left_exponent = packed, pitch, least(left_exponent, exponent)
            if shape.flushes:
                require(least(left_exponent, right_exponent) > 0)
                require(left_exponent + right_exponent >= _LEAST_EXPONENT_SUM)
            totals = space + size.scratch.totals + chosen(block.terms > long_step, top, 0) * totals_pitch
            for start in range(0, width, sweep):
                for row in range(0, rows, TILE_ROWS):
                    for column in range(start, start + sweep, panel):
                        b, b_pitch = space + column * words * item, line
                        ahead, ahead_pitch = b + _WORDS_AHEAD * line, line
                        if size.is_packed:
                            # Each tile fetches its share of what the next step needs.
                            b = right + column * size.right.line_stride
                            ahead, ahead_pitch = b + words * (line + (top + row) * per_row), TILE_ROWS * per_row
                        elif column < unpacked:
                            b, b_pitch = right + column * item, size.right.term_stride
                            ahead, ahead_pitch = b + depth * b_pitch, b_pitch
                        chains = space + size.scratch.chains + (column * block.rows + row * panel) * item
                        target, pitch = totals + row * totals_pitch + (column - direct) * item, totals_pitch
                        if not ends_chain:
                            target, pitch = chains, line
                        elif column < direct:
                            pitch = size.result.row_stride
                            target = block.result + (top + row) * pitch + column * item
                        vectors = divide(least(block.columns - column, panel) + (shape.lanes - 1), shape.lanes)[0]
                        has_nan = call_function(
                            size.tile,
                            *(least(rows - row, TILE_ROWS), vectors, words, left + row * left_pitch, left_pitch),
                            *(b, b_pitch, ahead, ahead_pitch, chosen(goes_on, chains, 0), target, pitch),
                            chosen(ends_chain & (term >= chain), 1, 0),
                        )
                        require(has_nan & size.stops_at_nan == 0)
            if is_last and direct < width:
                target = block.result + direct * size.result.column_stride
                _unpack(size, target, top, totals, totals_pitch, rows, block.columns - direct, order)


@staged
def _multiply(shape: _Shape, size: Blocks, block: _Block, space: Word, order: Pointer | None = None) -> None:
    """With an `order`, the result's rows go to those places."""
    by_panels = (block.rows <= FEW_ROWS) & (size.is_by_columns != 0) | (size.is_packed != 0)
    strip = chosen(by_panels, shape.panel, block.columns)
    for column in range(0, block.columns, strip):
        part = _part(size, block, (0, block.rows), (column, least(block.columns - column, strip)))
        _multiply_strip(shape, size, part, space, order)


def batches(*constants: int) -> Callable[..., None]:
    shape = _Shape(*constants)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, space = sizes(call, matmul.Sizes), address_of(scratch(call, worker, uint8))
        blocks, result = size.blocks, address_of(tensor(call, 2, uint8))
        for number in range(first, last):
            rest, across = divide(number, blocks.column_blocks)
            matrix, down = divide(rest, blocks.row_blocks)
            left, right, terms = located(call, size.batch, matrix)
            whole = _Block(left, right, result + matrix * size.matrix_bytes, size.rows, terms, size.columns)
            rows = _share(size.rows, TILE_ROWS, down, blocks.row_blocks)
            columns = _share(size.columns, shape.panel, across, blocks.column_blocks)
            _multiply(shape, blocks, _part(blocks, whole, rows, columns), space)

    return kernel


def _span(offsets: Pointer, group: Word, entries: Word) -> tuple[Word, Word]:
    """A group's first entry and the one after its last. Offsets that have been overwritten lead nowhere else."""
    start = least(most(offsets[group], 0), entries)
    return start, least(most(offsets[group + 1], start), entries)


def rows_by_group(offset: DType, position: DType | None, *constants: int) -> Callable[..., None]:
    shape = _Shape(*constants)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, space = sizes(call, group_matmul.Sizes), address_of(scratch(call, worker, uint8))
        left, right, result = [address_of(tensor(call, place, uint8)) for place in (0, 1, 4)]
        blocks, offsets, length = size.blocks, tensor(call, 3, offset), size.block_entries
        for number in range(first, last):
            down, across = divide(number, blocks.column_blocks)
            columns = _share(size.columns, shape.panel, across, blocks.column_blocks)
            low, high = down * length, least((down + 1) * length, size.entries)
            for group in range(_first_group(offsets, size.groups, low), size.groups):
                start, stop = _span(offsets, group, size.entries)
                if start >= high:
                    break
                start += divide(most(low - start, 0) + length - 1, length)[0] * length
                if start < least(stop, high):
                    whole = _Block(left, right + group * size.matrix_stride, result, 0, size.side, 0)
                    block = _part(blocks, whole, (start, least(stop - start, length)), columns)
                    if position is None:
                        _multiply(shape, blocks, block, space)
                    else:
                        block = block._replace(result=block.result - start * blocks.result.row_stride)
                        _multiply(shape, blocks, block, space, tensor(call, 2, position) + start)

    return kernel


def _first_group(offsets: Pointer, groups: Word, entry: Word) -> Word:
    """That ends after this entry."""
    return bisected(0, groups, lambda group: offsets[group + 1] <= entry)


def outer_products(offset: DType, *constants: int) -> Callable[..., None]:
    shape = _Shape(*constants)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, space = sizes(call, group_matmul.Sizes), address_of(scratch(call, worker, uint8))
        left, right, result = [address_of(tensor(call, place, uint8)) for place in (0, 1, 4)]
        blocks = size.blocks
        for number in range(first, last):
            rest, across = divide(number, blocks.column_blocks)
            group, down = divide(rest, blocks.row_blocks)
            start, stop = _span(tensor(call, 3, offset), group, size.entries)
            factors = left + start * blocks.left.term_stride, right + start * blocks.right.term_stride
            whole = _Block(*factors, result + group * size.matrix_stride, size.side, stop - start, size.columns)
            rows = _share(size.side, TILE_ROWS, down, blocks.row_blocks)
            columns = _share(size.columns, shape.panel, across, blocks.column_blocks)
            _multiply(shape, blocks, _part(blocks, whole, rows, columns), space)

    return kernel
