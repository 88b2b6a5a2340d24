"""Sorts and quantiles of long rows by all threads, as `rows.py` describes.

A splitter is a key and a chunk. Equal keys go before it in earlier chunks, and after it in the others. So a key that
is very common still fills several buckets, and keeps its order.

Each chunk has a line of *cuts*: where each bucket begins in it, its length, and the number of its missing values.
"""

from collections.abc import Callable, Iterator
from functools import partial

from opwright.backends.cpu.jit.control import bisected, chosen, in_vectors
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    bit_length,
    counting,
    divide,
    least,
    load,
    most,
    prefetch,
    reduced,
    splat,
    store,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, stack_array
from opwright.backends.cpu.machine import MEMORY_RUN_BYTES
from opwright.backends.cpu.sorting.keys_kernel import Packing, extremes, in_steps, read_keys, to_keys, write_elements
from opwright.backends.cpu.sorting.quicksort import key_dtype
from opwright.backends.cpu.sorting.quicksort_kernel import lanes_of, partition, sort_keys, sorts_as_one_run
from opwright.backends.cpu.sorting.ranks_kernel import Picks, count_missing, holds_a_rank
from opwright.backends.cpu.sorting.rows import SAMPLES_PER_BUCKET, BucketSizes, Goal, Rows, works_in_result
from opwright.core.dtypes import DType, int32, int64

# Its multiples scatter the samples within their stretches, so that no period in the data meets them.
_GOLDEN = 0x9E37_79B1
_PIECES_AHEAD = 4


def _key_at(source: Pointer, rows: Rows, place: Word, ties: bool) -> Word:
    element = load(read(source, rows.layout, place, 1, stack_array(source.dtype, 1)), 1)
    return reduced("add", to_keys(element, rows.key_map, ties=ties))


@staged
def draw_samples(samples: Pointer, count: Word, source: Pointer, rows: Rows, row: Word, *, ties: bool) -> None:
    """A key from each of so many equal stretches of the row."""
    stretch, extra = divide(rows.length, count)
    for each in range(count):
        place = each * stretch + least(each, extra) + ((each * _GOLDEN >> 16 & 0xFFFF) * stretch >> 16)
        samples[each] = _key_at(source, rows, row * rows.length + place, ties)


def sample(bits: DType, ties: bool) -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, samples = sizes(call, BucketSizes), scratch(call, worker, key_dtype(bits))
        rows, count = size.rows, SAMPLES_PER_BUCKET * size.buckets
        for row in range(first, last):
            draw_samples(samples, count, tensor(call, 0, bits), rows, row, ties=ties)
            sort_keys(size.key_sorter, samples, count)
            for bucket in range(size.buckets):
                _put_splitter(tensor(call, 1, int64) + 2 * (row * size.buckets + bucket), samples, bucket, size)

    return kernel


def _put_splitter(splitter: Pointer, samples: Pointer, bucket: Word, size: BucketSizes) -> None:
    place = SAMPLES_PER_BUCKET * bucket
    key = samples[place]
    equal_from = bisected(0, place, lambda each: samples[each] < key)
    equal_to = _first_above(samples, place, SAMPLES_PER_BUCKET * size.buckets, key)
    splitter[0], splitter[1] = key, divide((place - equal_from) * size.chunks, equal_to - equal_from)[0]


def _first_above(keys: Pointer, start: Word, stop: Word, bound: Word) -> Word:
    return bisected(start, stop, lambda each: keys[each] <= bound)


def split(bits: DType, goal: Goal) -> Callable[..., None]:
    key = key_dtype(bits)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size = sizes(call, BucketSizes)
        rows, buckets = size.rows, size.buckets
        for block in range(first, last):
            row, chunk = divide(block, size.chunks)
            start, count = row * rows.length + chunk * size.chunk, least(size.chunk, rows.length - chunk * size.chunk)
            splitters, cuts = tensor(call, 1, int64) + 2 * row * buckets, tensor(call, 2, int32) + block * (buckets + 2)
            keys, places = tensor(call, 3, key) + start, tensor(call, 4, key) + start
            read_keys(keys, tensor(call, 0, bits), rows.layout, start, count, rows.key_map, ties=goal == "places")
            if goal == "places":
                for done, lanes in in_vectors(count, lanes_of(key)):
                    store(places + done, counting(lanes, key) + splat(done, key, lanes))
            arrays = (keys, places) if goal == "places" else (keys,)
            is_sorted = sorts_as_one_run(arrays, count)
            low, high = (keys[0], keys[count - 1]) if is_sorted else extremes(keys, count)
            cuts[0], cuts[buckets] = 0, count
            cuts[buckets + 1] = count_missing(keys, count, rows.key_map) if goal == "ranks" else 0
            for level in range(bit_length(buckets - 1) - 1, -1, -1):
                for bucket in range(1 << level, buckets, 2 << level):
                    begin, end = cuts[bucket - (1 << level)], cuts[least(bucket + (1 << level), buckets)]
                    splitter, takes_equal = splitters[2 * bucket], chunk < splitters[2 * bucket + 1]
                    bound = splitter - chosen(takes_equal, 0, 1)
                    # The bounds spare nearly sorted rows most of the passes.
                    if splitter < low or (splitter == low and not takes_equal):
                        cuts[bucket] = begin
                    elif bound >= high:
                        cuts[bucket] = end
                    elif is_sorted:
                        cuts[bucket] = _first_above(keys, begin, end, bound)
                    else:
                        cuts[bucket] = begin + partition(tuple(each + begin for each in arrays), end - begin, bound)

    return kernel


def _descends(size: BucketSizes, keys: Pointer) -> Word:
    """A guess, which decides speed alone."""
    return keys[0] > keys[(size.chunks - 1) * size.chunk]


@staged
def _pieces(size: BucketSizes, cuts: Pointer, keys: Pointer) -> Iterator[tuple[Word, Word, Word, Word]]:
    """For each chunk: its start in the row, and its piece's start there, length and place in the bucket.

    They come last first if the row seems to descend, so that a row in either order gives sorted buckets.
    """
    done, last = 0, size.chunks - 1
    first, step = (last, -1) if _descends(size, keys) else (0, 1)
    for number in range(size.chunks):
        chunk, ahead = first + step * number, first + step * least(number + _PIECES_AHEAD, last)
        own = cuts + chunk * (size.buckets + 2)
        prefetch(keys + (ahead * size.chunk + cuts[ahead * (size.buckets + 2)]), size=MEMORY_RUN_BYTES)
        origin, count = chunk * size.chunk, own[1] - own[0]
        yield origin, origin + own[0], count, done
        done += count


@staged
def _gather(target: Pointer, size: BucketSizes, cuts: Pointer, keys: Pointer) -> None:
    whole = lanes_of(keys.dtype)
    for _, start, count, at in _pieces(size, cuts, keys):
        for done, lanes in in_steps(count, whole):
            store(target + (at + done), load(keys + (start + done), lanes))


@staged
def _gather_packed(words: Pointer, size: BucketSizes, cuts: Pointer, keys: Pointer, places: Pointer) -> Packing:
    high, low = keys.dtype.limits
    for _, start, count, _ in _pieces(size, cuts, keys):
        prefetch(places + start, size=MEMORY_RUN_BYTES)
        if count:
            own_low, own_high = extremes(keys + start, count)
            low, high = least(low, own_low), most(high, own_high)
    packing = Packing.of(low, high, size.rows.length)
    for origin, start, count, at in _pieces(size, cuts, keys):
        for done, lanes in in_steps(count, lanes_of(int64)):
            packed = packing.packed(load(keys + (start + done), lanes), load(places + (start + done), lanes), origin)
            store(words + (at + done), packed)
    return packing


def finish(bits: DType, goal: Goal) -> Callable[..., None]:
    key = key_dtype(bits)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size = sizes(call, BucketSizes)
        rows, pitch = size.rows, size.buckets + 2
        for block in range(first, last):
            row, number = divide(block, size.buckets)
            origin = row * rows.length
            keys, spare = tensor(call, 2, key) + origin, tensor(call, 3, key) + origin
            # In the order of the chunks, a bucket tends to go to the thread whose cache holds its keys.
            bucket = chosen(_descends(size, keys), size.buckets - 1 - number, number)
            cuts = tensor(call, 1, int32) + (row * size.chunks * pitch + bucket)
            start, stop, missing = 0, 0, 0
            for line in range(0, size.chunks * pitch, pitch):
                start, stop = start + cuts[line], stop + cuts[line + 1]
                missing += cuts[line + pitch - 1 - bucket]
            count = stop - start
            if goal == "places":
                if start < rows.kept:
                    words = tensor(call, 4, int64) + (origin + start)
                    key_at = partial(_key_in_row, tensor(call, 0, bits), rows, origin)
                    packing = _gather_packed(words, size, cuts, keys, spare)
                    packing.sort(rows.sorter, words, count, least(rows.kept - start, count), key_at)
            elif goal == "elements":
                own = tensor(call, 4, key) + (origin + start) if works_in_result(bits, goal) else spare + start
                _gather(own, size, cuts, keys)
                sort_keys(rows.sorter, own, count)
                write_elements(tensor(call, 4, bits) + (origin + start), own, count, rows.key_map)
            elif holds_a_rank(rows, size.levels, missing, start, count):
                _gather(spare + start, size, cuts, keys)
                Picks(call, 4, bits, rows, size.levels).take(row, missing, spare + start, start, count)

    return kernel


def _key_in_row(source: Pointer, rows: Rows, origin: Word, place: Word) -> Word:
    return _key_at(source, rows, origin + place, ties=True)
