"""The kernels that read keys, as `fields.py` describes them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.control import chosen, in_vectors, require
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import (
    call_function,
    held_array,
    objects_of,
    own_words,
    record,
    sizes,
    tensor,
    words_in,
)
from opwright.backends.cpu.jit.simd import (
    address_of,
    bit_length,
    least,
    load,
    most,
    pointer,
    prefetch,
    reduced,
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import (
    Pointer,
    Vector,
    Word,
    any_lane,
    apply_primitive,
    call_intrinsic,
    select,
    stack_array,
)
from opwright.backends.cpu.keys.factorize import CHECK_BLOCK, OrderSizes
from opwright.backends.cpu.keys.fields import (
    BATCH,
    LANES,
    MOST_PACKED_FIELDS,
    MOST_SLOTS,
    RANGE_WORDS,
    Column,
    Form,
    Keys,
    Packing,
    RangeSizes,
)
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.core.dtypes import BY_NAME, UNSIGNED_BY_SIZE, DType, int64, uint8, uint64

DIRECT, PACKED, HASHED = map(int, Form)
_LEAST, _GREATEST = int64.limits
# 2**64 over the golden ratio, as a signed number.
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_CHUNK = 16


def _code(bits: Vector, dtype: DType, reading: str) -> Vector:
    """From a field's bits in int64 lanes."""
    if reading == "time":
        return bits - 1  # NaT wraps round to the greatest.
    if reading == "text":
        return bits << 32 | bits >> 32
    if reading == "bytes":
        swapped = bits.having(call_intrinsic("llvm.bswap", bits.ir.type, bits.ir, overloads=[bits.ir.type]))
        bits = swapped >> 64 - 8 * dtype.size
    if dtype.kind == "float":
        nan = (1 << 8 * dtype.size - 1) - 1
        magnitude = bits & nan
        is_nan = magnitude > dtype.overflow_bits - (not dtype.has_infinity)
        return select(is_nan, bits.like(nan), select(bits < 0, -magnitude, magnitude))
    if dtype.kind == "bool":
        return convert(bits != 0, int64)
    return bits ^ _LEAST if dtype == uint64 else bits


def codes(dtype: DType, reading: str) -> Callable[..., None]:
    is_signed = dtype.kind in ("int", "float") or dtype.size == 8
    stored = BY_NAME[f"int{8 * dtype.size}"] if is_signed else UNSIGNED_BY_SIZE[dtype.size]

    @staged
    def kernel(data: int, pitch: int, picks: int, count: int, address: int) -> None:
        """Of `count` keys from `data` on, or of those that are picked."""
        target = pointer(address, int64)
        if pitch == stored.size and not picks:
            for done, lanes in in_vectors(count, LANES):
                prefetch(pointer(data, stored) + done, PREFETCH_BYTES)
                store(target + done, _code(convert(load(pointer(data, stored) + done, lanes), int64), dtype, reading))
            return
        if picks:
            for each in range(count):
                target[each] = pointer(data + pointer(picks, int64)[each] * pitch, stored)[0]
        else:
            for each in range(count):
                prefetch(pointer(data + (each + count) * pitch, uint8))
                target[each] = pointer(data + each * pitch, stored)[0]
        for done in range(0, count, LANES):
            store(target + done, _code(load(target + done, LANES), dtype, reading))

    return kernel


class Reader(NamedTuple):
    """It reads `count` keys from entry `start` on, or with a `start` of 0, the entries listed at the address `picks`.

    A target has room for whole vectors.
    """

    address: Word
    """Of the `Keys`."""
    columns: Word
    """The address of their Python objects."""
    packing: Pointer

    @property
    def keys(self) -> Keys:
        return record(self.address, Keys)

    def words(self, start: Word, picks: Word, count: Word, target: Pointer, mixes: Word) -> None:
        """Unless it `mixes` their bits, the words of keys that are not hashed rise as the keys do."""
        call_function(self.keys.words, *self, start, picks, count, target, mixes)

    @staged
    def codes(self, field: Word, start: Word, picks: Word, count: Word, target: Pointer) -> None:
        place, own = 0, field
        while own >= self.column(place).fields:
            place, own = place + 1, own - self.column(place).fields
        column = self.column(place)
        offset = start * column.pitch + least(own * column.unit, column.size - column.unit)
        call_function(column.codes, held_array(self.columns, place, uint8) + offset, column.pitch, picks, count, target)

    def column(self, place: Word) -> Column:
        return record(self.keys.columns + 8 * words_in(Column) * place, Column)


def reader_of(call: int, first_column: int) -> Reader:
    return Reader(address_of(own_words(call)), objects_of(call) + 8 * first_column, tensor(call, 0, int64))


@staged
def batches(keys: Keys, start: Word, stop: Word) -> Iterator[tuple[Word, Word]]:
    """The start and the length of each."""
    done = start
    while done < stop:
        yield done, least(keys.batch, stop - done)
        done += keys.batch


def _spread(value: Word) -> Vector:
    return splat(value, int64, LANES)


def _mixed(value: Vector, multiplier: Vector) -> Vector:
    """One to one, and each high bit depends on all the bits."""
    value = (value ^ value >> 32) * _GOLDEN
    return (value ^ value >> 29) * multiplier


def _ranges_of(packing: Pointer, share: Word) -> Pointer:
    return packing + (words_in(Packing) + (share + 1) * RANGE_WORDS)


def words() -> Callable[..., None]:
    @staged
    def kernel(
        address: int, columns: int, packed: int, start: int, picks: int, count: int, place: int, mixes: int
    ) -> None:
        reader, target = Reader(address, columns, pointer(packed, int64)), pointer(place, int64)
        keys, packing, buffer = reader.keys, record(packed, Packing), stack_array(int64, BATCH)
        seed, multiplier = _spread(keys.seed), _spread((keys.seed | 1 << 62) * _GOLDEN << 1 | 1)
        for done in range(0, count, LANES):
            store(target + done, _spread(0))
        for field in range(keys.fields):
            reader.codes(field, start, picks, count, buffer)
            if packing.form == HASHED:
                for done in range(0, count, LANES):
                    store(
                        target + done,
                        _mixed(load(target + done, LANES) + seed ^ load(buffer + done, LANES), multiplier),
                    )
            else:
                low, span = (_spread(_ranges_of(reader.packing, -1)[2 * field + each]) for each in (0, 1))
                for done in range(0, count, LANES):
                    store(target + done, load(target + done, LANES) * span + (load(buffer + done, LANES) - low))
        if mixes and packing.form != HASHED:
            for done in range(0, count, LANES):
                store(target + done, _mixed(load(target + done, LANES) ^ seed, multiplier))
        elif not mixes:
            # Another thread may have changed the keys since their range was found.
            greatest, unsigned = _spread(packing.greatest).bitcast(uint64), view(target, uint64)
            for done in range(0, count, LANES):
                store(unsigned + done, apply_primitive("minimum", load(unsigned + done, LANES), greatest))

    return kernel


@staged
def _widen(found: Pointer, codes: Pointer, count: Word) -> None:
    """Make the range that has been found so far cover these codes."""
    for each in range(count, count + LANES):
        codes[each] = codes[0]
    low, high = _spread(found[0]), _spread(found[1])
    for done in range(0, count, LANES):
        code = load(codes + done, LANES)
        low, high = apply_primitive("minimum", low, code), apply_primitive("maximum", high, code)
    found[0], found[1] = reduced("smin", low), reduced("smax", high)


def ranges() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, reader, buffer = sizes(call, RangeSizes), reader_of(call, 1), stack_array(int64, BATCH + LANES)
        keys = size.keys
        for share in range(first, last if keys.fields <= MOST_PACKED_FIELDS else 0):
            found, start = _ranges_of(reader.packing, share), share * size.share_entries
            for field in range(keys.fields):
                found[2 * field], found[2 * field + 1] = _GREATEST, _LEAST
            stop, is_wide = least(start + size.share_entries, keys.entries), False
            while start < stop and not is_wide:
                count, bits = least(keys.batch, stop - start), 0
                for field in range(keys.fields):
                    reader.codes(field, start, 0, count, buffer)
                    _widen(found + 2 * field, buffer, count)
                    bits += bit_length(found[2 * field + 1] - found[2 * field])
                start, is_wide = start + count, bits > 64
                # A lone field fits in a word whatever its range, which matters only if it is small.
                if keys.fields == 1 and bits >= MOST_SLOTS.bit_length():
                    found[0], found[1], is_wide = _LEAST, _GREATEST, True

    return kernel


def packing() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        """Gives 1 if the keys do not fit in a word."""
        size, packing = sizes(call, RangeSizes), tensor(call, 0, int64)
        packing[0], packing[1], bits, product = HASHED, -1, 0, 1
        require(size.keys.fields <= MOST_PACKED_FIELDS)
        for field in range(size.keys.fields):
            low, high = _GREATEST, _LEAST
            for share in range(size.shares):
                found = _ranges_of(packing, share) + 2 * field
                low, high = least(low, found[0]), most(high, found[1])
            decided = _ranges_of(packing, -1) + 2 * field
            decided[0], decided[1] = low, high - low + 1
            bits, product = bits + bit_length(high - low), product * (high - low + 1)
        require(bits <= 64)
        packing[0], packing[1] = chosen(within(product - 1, size.slots), DIRECT, PACKED), product - 1
        return 0

    return kernel


@staged
def _bytes_differ(column: Column, data: Pointer, start: Word, picks: Pointer, count: Word) -> Any:
    """Wide keys that are equal nearly always have the same bytes, which is quicker to see."""
    differs = splat(0, uint8, _CHUNK)
    for each in range(count):
        own, theirs = data + (start + each) * column.pitch, data + picks[each] * column.pitch
        prefetch(own, PREFETCH_BYTES)
        for done in range(0, column.size, _CHUNK):
            offset = least(done, column.size - _CHUNK)
            differs |= load(own + offset, _CHUNK) ^ load(theirs + offset, _CHUNK)
    return any_lane(differs != 0)


def check() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        """Gives 1 if a key differs from the first that has its id."""
        keys, reader, ids, firsts = sizes(call, Keys), reader_of(call, 3), *[tensor(call, n, int64) for n in (1, 2)]
        picks, own, theirs = (stack_array(int64, BATCH) for _ in range(3))
        for start, count in batches(keys, first * CHECK_BLOCK, least(last * CHECK_BLOCK, keys.entries)):
            for each in range(count):
                picks[each] = firsts[ids[start + each]]
            differs, place, done = 0, 0, 0
            while done < keys.fields:
                column, data = reader.column(place), held_array(reader.columns, place, uint8)
                if column.size < _CHUNK or _bytes_differ(column, data, start, picks, count):
                    for field in range(done, done + column.fields):
                        reader.codes(field, start, 0, count, own)
                        reader.codes(field, 0, address_of(picks), count, theirs)
                        for each in range(count):
                            differs |= own[each] ^ theirs[each]
                place, done = place + 1, done + column.fields
            require(differs == 0)
        return 0

    return kernel


def sort_keys() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        """For the listed entries, int64s that rise as one field does, or as the whole keys do."""
        size, reader, buffer = sizes(call, OrderSizes), reader_of(call, 3), stack_array(int64, BATCH)
        listed, target = tensor(call, 1, int64), tensor(call, 2, int64)
        for start, count in batches(size.keys, first * CHECK_BLOCK, least(last * CHECK_BLOCK, size.listed)):
            for row in range(size.fields):
                if size.field < 0:
                    reader.words(0, address_of(listed + start), count, buffer, 0)
                else:
                    reader.codes(size.field + row, 0, address_of(listed + start), count, buffer)
                for each in range(count):
                    target[row * size.listed + start + each] = buffer[each] ^ chosen(size.field < 0, _LEAST, 0)

    return kernel
