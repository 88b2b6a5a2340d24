"""Products whose rows fit in one vector. The left factor is read in place, and sums go straight to the result."""

from collections.abc import Callable, Sequence

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import call_function, scratch, sizes, tensor
from opwright.backends.cpu.jit.masked import load_some, store_some
from opwright.backends.cpu.jit.simd import address_of, as_stored, divide, least, load, pointer, splat
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Vector, Word, literal
from opwright.backends.cpu.products.batch_kernel import located
from opwright.backends.cpu.products.narrow import Sizes
from opwright.backends.cpu.products.tile_kernel import with_product
from opwright.backends.cpu.sum_order import PRODUCT_CHAIN
from opwright.core.dtypes import DType, uint8


def rows(left: DType, total: DType, stored: DType, height: int, lanes: int, absorbing: bool) -> Callable[..., None]:
    def factor(address: Word) -> Vector:
        return splat(convert(load(pointer(address, left), 1), total), total, lanes)

    @staged
    def chain(
        starts: Sequence[Word], step: Word, right: Word, pitch: Word, count: Word, first: Word, terms: Word
    ) -> list[Vector]:
        sums = [literal(0, total, lanes)] * height
        for term in range(first, least(first + PRODUCT_CHAIN, terms)):
            b = load_some(pointer(right + term * pitch, total), lanes, count)
            factors = [factor(start + term * step) for start in starts]
            sums = [with_product(each, a, b, absorbing) for each, a in zip(sums, factors, strict=True)]
        return sums

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, Sizes)
        count, step = size.columns if lanes > 1 else None, size.batch.segment.left
        matrix, block = divide(first, size.blocks)
        for _ in range(first, last):
            (a, b, terms), pitch = located(call, size.batch, matrix), size.right.term_stride
            if not size.right.in_place:
                packed = address_of(scratch(call, worker, uint8))
                counts, strides = (terms, size.columns), (pitch, size.right.line_stride)
                call_function(size.right.pack, packed, register_bytes(), b, *counts, *strides, 0)
                b, pitch = packed, register_bytes()
            start = block * size.block_rows
            stop = least(start + size.block_rows, size.rows)
            # The last rows overlap those before them. If there are too few for that, the last is repeated.
            numbers = [least(row, stop - start - 1) for row in range(height)]
            for each_top in range(start, stop, height):
                top = least(each_top, stop - 1 - numbers[-1])
                results = tensor(call, 2, stored) + (matrix * size.rows + top) * size.columns
                factors = [a + top * size.row_stride + row * size.row_stride for row in numbers], step, b, pitch, count
                sums = chain(*factors, 0, terms)
                for term in range(PRODUCT_CHAIN, terms, PRODUCT_CHAIN):
                    more = chain(*factors, term, terms)
                    sums = [x + y for x, y in zip(sums, more, strict=True)]
                for row, each in zip(numbers, sums, strict=True):
                    store_some(results + row * size.columns, as_stored(each, stored), count)
            block += 1
            if block == size.blocks:
                matrix, block = matrix + 1, 0

    return kernel
