"""Planning the conversion, the range check and the stable sort of indices."""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.elementwise import map as maps
from opwright.backends.cpu.indexing.slices import copier
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import CACHE_LINE, L2_BYTES
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, int64, uint16
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops import Gather, Map, Scatter
from opwright.loops.indexing import changed
from opwright.scalar import element

CHECK_BLOCK = 8192
CHUNK = 4096
"""Indices that a kernel lists on its stack at a time, at most."""
MOST_AHEAD = 64
"""How many indices ahead a kernel may look to prefetch."""
COUNT, OFFSETS, PLACE = 1, 2, 4
"""The phases of a counting sort, as flags."""
MOST_DIGIT_BITS = 11

_LONG_GROUP, _FEWEST_TRIED_AS_SORTED = 32, 4096
_BUCKET_BITS, _MOST_LOW_BITS = 7, 16


class CheckSizes(NamedTuple):
    indices: int
    slots: int


class Pass(NamedTuple):
    """A variant of the counting sort. It takes one pass, or one to buckets of slots and then one within each bucket."""

    indices: DType
    position: DType
    orders: bool
    """Whether it gives the positions."""
    carried: DType | None
    to_buckets: bool = False
    within_buckets: bool = False


class PassArrays(NamedTuple):
    """The indices stand in for any that a pass does not use."""

    indices: Array
    given_order: Array
    given_values: Array
    bucket_offsets: Array
    counts: Array
    low_bits: Array
    order: Array
    values: Array
    offsets: Array


class PassSizes(NamedTuple):
    indices: int
    slots: int
    low_bits: int
    """Of an index. Its others are its bucket."""
    buckets: int
    phases: int
    share_indices: int
    counts_pitch: int
    prefetches: int
    """Whether the results are too large for the cache."""


class RadixSizes(NamedTuple):
    """A key is an index shifted up, plus its position."""

    indices: int
    slots: int
    position_bits: int
    key_bits: int
    digit_bits: int


def index_dtype(indices: Spec) -> DType:
    return int32 if indices.dtype == int32 or indices.dtype.size < 4 else int64


def position_dtype(count: int) -> DType:
    return int32 if count < 1 << 31 else int64


def densifier(model: Meta, dtype: DType) -> Callable[[Array], Array]:
    """What makes arrays like this one dense and of this dtype. A uint64 past int64 turns negative, so out of range."""
    spec = Spec(model.shape, dtype)
    if model.dtype == dtype.numpy:
        return (lambda array: array) if model.is_dense else copier(model, spec)
    convert = maps.prepare(Map(element(Spec(model.shape, model.dtype)), spec), [model], None)
    new_dense = allocator_for(spec.sizes, dtype.numpy)

    def converted(array: Array) -> Array:
        convert(array, dense := new_dense())
        return dense

    return converted


def with_native_indices(loop: Gather | Scatter, indices: Meta, run: Callable[..., int]) -> Step:
    """The step for `run`, whose second array is the indices, dense, and which returns 1 if one is out of range."""
    dense = densifier(indices, index_dtype(loop.indices))

    def step(indexed: Array, indices: Array, *rest: Array) -> None:
        if run(indexed, dense(indices), *rest):
            loop.check_indices(indices)
            raise changed(loop.indices)

    return step


def range_check(index: DType, count: int, slots: int) -> Job:
    variant, blocks = Variant("indexing.sort_kernel.check_range", (index,)), ceil_div(count, CHECK_BLOCK)
    return job(variant, CheckSizes(indices=count, slots=slots), blocks=blocks, work=count * index.size)


def _pass(form: Pass, sizes: PassSizes, digits: int, threads: int) -> Callable[[PassArrays], int]:
    """`digits` is how many counts a share keeps."""
    count, variant = sizes.indices, Variant("indexing.sort_kernel.by_counting", (form,))
    shares = greater(1, lesser(threads, count // greater(digits, 1)))
    # Threads' rows of counts must not share a cache line.
    sizes = sizes._replace(share_indices=ceil_div(count, shares), counts_pitch=digits + 32)
    if shares == 1:
        whole = job(variant, sizes, blocks=1, work=64 * count)
        return lambda arrays: whole(*arrays)
    jobs = [
        job(variant, sizes._replace(phases=each), blocks=shares, work=64 * count) for each in (COUNT, OFFSETS, PLACE)
    ]
    new_counts = allocator_for((shares - 1, sizes.counts_pitch), form.position.numpy)

    def run(arrays: PassArrays) -> int:
        arrays = arrays._replace(counts=new_counts())
        return any(each(*arrays) for each in jobs)

    return run


def _wants_buckets(count: int, slots: int, entry_bytes: int, threads: int) -> bool:
    # One pass keeps a cache line open for each slot.
    if lesser(CACHE_LINE * slots, count * entry_bytes) > L2_BYTES:
        return True
    # Its shares would write to the same lines, unless a slot's entries fill several. Two passes take twice the work.
    return threads > 2 and count < _LONG_GROUP * slots


def sorter(
    index: DType, count: int, slots: int, position: DType, *, carried: DType | None = None, orders: bool = True
) -> Job:
    """A function that takes indices, and fills their order and the slots' offsets. It returns 1 for a bad index.

    With `carried`, it then takes a value of that width for each index, and an array to fill with them in that order.
    Without `orders`, it leaves the order alone.
    """
    form = Pass(index, position, orders, carried and UNSIGNED_BY_SIZE[carried.size])
    entry_bytes, threads = orders * position.size + (carried.size if carried else 0), threads_for(16 * count)
    sizes = PassSizes(
        indices=count,
        slots=slots,
        low_bits=0,
        buckets=1,
        phases=COUNT,
        share_indices=count,
        counts_pitch=0,
        prefetches=count * entry_bytes > L2_BYTES,
    )
    if _wants_buckets(count, slots, entry_bytes, threads):
        fill = _in_two_passes(form, sizes, threads)
    else:
        fill = _pass(form, sizes, slots, threads if count >= _LONG_GROUP * slots else 1)
    if count >= _FEWEST_TRIED_AS_SORTED:
        fill = _unless_sorted(form, sizes, fill)

    def run(indices: Array, order: Array, offsets: Array, *values: Array) -> int:
        given, moved = values or (indices, indices)
        arrays = PassArrays(*[indices] * len(PassArrays._fields))
        return fill(arrays._replace(given_values=given, order=order, values=moved, offsets=offsets))

    return run


def _unless_sorted(form: Pass, sizes: PassSizes, sort: Callable[[PassArrays], int]) -> Callable[[PassArrays], int]:
    """Among indices that are in order, each count would wait for the last."""
    work = 8 * sizes.indices
    each = ceil_div(sizes.indices, threads_for(work))
    variant, blocks = Variant("indexing.sort_kernel.as_sorted", (form,)), ceil_div(sizes.indices, each)
    attempt = job(variant, sizes._replace(share_indices=each), blocks=blocks, work=work)
    return lambda arrays: attempt(*arrays) and sort(arrays)


def _in_two_passes(form: Pass, sizes: PassSizes, threads: int) -> Callable[[PassArrays], int]:
    low_bits = lesser(greater(greater(sizes.slots - 1, 1).bit_length() - _BUCKET_BITS, 0), _MOST_LOW_BITS)
    buckets = ceil_div(sizes.slots, 1 << low_bits)
    sizes = sizes._replace(low_bits=low_bits, buckets=buckets)
    to_buckets = _pass(form._replace(to_buckets=True), sizes, buckets, threads)
    within_buckets = _pass(form._replace(indices=uint16, within_buckets=True), sizes, 1 << low_bits, threads)
    kept = {"low_bits": uint16, "order": form.position if form.orders else None, "values": form.carried}
    allocators = {name: allocator_for((sizes.indices,), dtype.numpy) for name, dtype in kept.items() if dtype}
    allocators["offsets"] = allocator_for((buckets + 1,), form.position.numpy)

    def run(arrays: PassArrays) -> int:
        half = arrays._replace(**{name: new() for name, new in allocators.items()})
        return to_buckets(half) or within_buckets(
            arrays._replace(
                indices=half.low_bits, given_order=half.order, given_values=half.values, bucket_offsets=half.offsets
            )
        )

    return run


def sparse_sorter(index: DType, count: int, slots: int, position: DType) -> Callable[..., Array | None]:
    """Like `sorter`, for few indices into many slots. It gives the slots named, whose offsets alone it fills.

    Empty groups pad them out to as many as there are indices. A bad index gives None.
    """
    position_bits, slot_bits = count.bit_length(), greater(slots - 1, 1).bit_length()
    if position_bits + slot_bits > 63:
        raise MemoryError(f"{count} indices into {slots} slots are too many to sort")
    # A digit with more values than there are keys would spend its time on empty counts.
    passes = ceil_div(slot_bits, lesser(greater(position_bits, 4), MOST_DIGIT_BITS))
    sizes = RadixSizes(
        indices=count,
        slots=slots,
        position_bits=position_bits,
        key_bits=position_bits + slot_bits,
        digit_bits=ceil_div(slot_bits, passes),
    )
    variant = Variant("indexing.sort_kernel.by_digits", (index, position))
    sort = job(variant, sizes, blocks=1, work=64 * count, scratch=8 * count + 8)
    new_slots = allocator_for((count,), int64.numpy)
    return lambda indices, order, offsets: None if sort(indices, order, offsets, named := new_slots()) else named
