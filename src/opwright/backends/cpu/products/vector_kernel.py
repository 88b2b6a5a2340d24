"""The products of a matrix and a vector. Term k goes to lane k % lanes, and the lanes are then added by halves.

Each kernel keeps that order, so the matrix's layout changes no bit.
"""

from collections.abc import Callable, Iterator, Sequence

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.masked import load_some, store_some
from opwright.backends.cpu.jit.simd import as_stored, counting, divide, least, load, pointer, prefetch, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, literal, select
from opwright.backends.cpu.machine import CACHE_LINE, MEMORY_RUN_BYTES
from opwright.backends.cpu.products.batch_kernel import located
from opwright.backends.cpu.products.tile_kernel import with_product
from opwright.backends.cpu.products.vector import STREAMS, Sizes
from opwright.backends.cpu.sum_order import PRODUCT_LANE_BYTES
from opwright.core.dtypes import DType, int32


@staged
def _blocks(call: Word, first: Word, last: Word, stored: DType) -> Iterator[tuple[Word, Word, Word, Word, Pointer]]:
    """The addresses of each one's lines and vector, its terms and lines, and its results."""
    size = sizes(call, Sizes)
    for number in range(first, last):
        matrix, block = divide(number, size.blocks)
        (left, right, terms), line = located(call, size.batch, matrix), block * size.block_lines
        results = tensor(call, 2, stored) + (matrix * size.lines + line)
        yield left + line * size.line_stride, right, terms, least(size.lines - line, size.block_lines), results


@staged
def _in_vectors(count: Word, lanes: int) -> Iterator[tuple[Word, Word]]:
    """Each vector's start, and how many of its lanes count, or None for all."""
    whole = count & -lanes
    for done in range(0, whole, lanes):
        yield done, None
    if lanes > 1 and whole < count:
        yield whole, count - whole


def _lanes_added(sums: Vector) -> Vector:
    while half := sums.lanes // 2:
        sums = sums.shuffle(range(half)) + sums.shuffle(range(half, 2 * half))
    return sums


def _added_by_halves(sums: Sequence[Vector]) -> Vector:
    while half := len(sums) // 2:
        sums = [low + high for low, high in zip(sums[:half], sums[half:], strict=True)]
    return sums[0]


def along_terms(matrix: DType, vector: DType, total: DType, stored: DType, absorbing: bool) -> Callable[..., None]:
    lanes = PRODUCT_LANE_BYTES // total.size

    def with_terms(sums: Vector, place: Pointer, factors: Vector, count: Word) -> Vector:
        prefetch(place, MEMORY_RUN_BYTES)
        found = with_product(sums, convert(load_some(place, lanes, count), total), factors, absorbing)
        return found if count is None else select(counting(lanes, int32) < splat(count, int32, lanes), found, sums)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        stride = sizes(call, Sizes).line_stride
        for left, right, terms, lines, results in _blocks(call, first, last, stored):
            # Lines that are far apart go together, so that each stream runs on from one line into the next.
            apart = divide(lines + (STREAMS - 1), STREAMS)[0]
            for line in range(apart):
                numbers = [least(line + each * apart, lines - 1) for each in range(STREAMS)]
                starts = [pointer(left + each * stride, matrix) for each in numbers]
                sums = [literal(0, total, lanes)] * STREAMS
                for term, count in _in_vectors(terms, lanes):
                    factors = convert(load_some(pointer(right, vector) + term, lanes, count), total)
                    sums = [with_terms(x, at + term, factors, count) for x, at in zip(sums, starts, strict=True)]
                for number, each in zip(numbers, sums, strict=True):
                    store(results + number, _lanes_added(each))

    return kernel


def in_registers(matrix: DType, vector: DType, total: DType, stored: DType, absorbing: bool) -> Callable[..., None]:
    """Each lane of `along_terms` is a vector of sums, for neighbouring lines. It goes down all the terms at once."""
    lanes = PRODUCT_LANE_BYTES // total.size

    @staged
    def lane_sums(size: Sizes, left: Word, right: Word, first: int, terms: Word, count: Word) -> Vector:
        strides, sums = size.batch.segment, literal(0, total, lanes)
        # A small matrix is read out of order, so it fetches the one after it.
        ahead = chosen(strides.left < MEMORY_RUN_BYTES, terms * strides.left, 4 * CACHE_LINE)
        for term in range(first, terms, lanes):
            place = pointer(left + term * strides.left, matrix)
            prefetch(place, ahead)
            factor = splat(load(pointer(right + term * strides.right, vector), 1), total, lanes)
            sums = with_product(sums, convert(load_some(place, lanes, count), total), factor, absorbing)
        return sums

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, Sizes)
        for left, right, terms, lines, results in _blocks(call, first, last, stored):
            for line, count in _in_vectors(lines, lanes):
                sums = [lane_sums(size, left + line * matrix.size, right, each, terms, count) for each in range(lanes)]
                store_some(results + line, as_stored(_added_by_halves(sums), stored), count)

    return kernel


def along_lines(
    matrix: DType, vector: DType, total: DType, stored: DType, absorbing: bool, is_dense: bool
) -> Callable[..., None]:
    """Each lane of `along_terms` is a row of sums here."""
    slots = PRODUCT_LANE_BYTES // total.size
    lanes = slots if is_dense else 1

    @staged
    def add_terms(size: Sizes, sums: Pointer, lines: Word, left: Word, right: Word, terms: Sequence[Word]) -> None:
        strides = size.batch.segment
        starts = [left + term * strides.left for term in terms]
        factors = [splat(load(pointer(right + term * strides.right, vector), 1), total, lanes) for term in terms]
        for line, count in _in_vectors(lines, lanes):
            found = load(sums + line, lanes)
            for start, factor in zip(starts, factors, strict=True):
                place = pointer(start + line * (matrix.size if is_dense else size.line_stride), matrix)
                prefetch(place, MEMORY_RUN_BYTES)
                found = with_product(found, convert(load_some(place, lanes, count), total), factor, absorbing)
            store(sums + line, found)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, sums = sizes(call, Sizes), scratch(call, worker, total)
        for left, right, terms, lines, results in _blocks(call, first, last, stored):
            for place in range(0, slots * size.block_lines, slots):
                store(sums + place, literal(0, total, slots))
            for start in range(0, terms, size.depth):
                stop = least(start + size.depth, terms)
                for slot in range(slots):
                    term = start + slot
                    for streams in STREAMS, 1:
                        while term + (streams - 1) * slots < stop:
                            taken = [term + each * slots for each in range(streams)]
                            add_terms(size, sums + slot * size.block_lines, lines, left, right, taken)
                            term += streams * slots
            for line, count in _in_vectors(lines, slots):
                found = _added_by_halves([load(sums + (x * size.block_lines + line), slots) for x in range(slots)])
                store_some(results + line, as_stored(found, stored), count)

    return kernel
