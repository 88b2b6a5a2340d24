"""Describing keys of any dtypes as fields, from which kernels make one 64-bit word for each key.

A *field* is up to 8 bytes of a key: a number, half of a complex one, or a piece of a string. Its *code* is an int64
that compares as the field does. The *packing* says how the codes make a word. It is a `Packing`, then the least
code and the span of each field, then the least and greatest code of each field that each thread has found.
"""

import secrets
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import ceil_div, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int64, uint8, uint32
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser

BATCH = 512
"""The most keys whose words are made at once."""
LANES = 8
MOST_PACKED_FIELDS = 16
RANGE_WORDS = 2 * MOST_PACKED_FIELDS
MOST_SLOTS = 1 << 20
"""Of the table for a share of the entries."""

# No result depends on it. Were it known, keys could be made to collide.
_SEED = secrets.randbits(59)
# A batch is read once for each field, so it should stay in the first cache.
_BATCH_BYTES = 16 << 10


class Form(IntEnum):
    DIRECT = 0
    """Words are so small that each can have its own slot."""
    PACKED = 1
    HASHED = 2
    """Keys that differ may have the same word."""


class Packing(NamedTuple):
    form: int
    greatest: int
    """No word is greater, as an unsigned number."""


class Column(NamedTuple):
    codes: Address
    pitch: int
    """In bytes, as are `unit` and `size`."""
    fields: int
    unit: int
    size: int
    """Of one key's part. If that is no multiple of the unit, the last field overlaps the one before it."""


class Keys(NamedTuple):
    """The first words of each job that reads keys. The columns are its last arrays, and the packing is its first."""

    entries: int
    fields: int
    columns: Address
    batch: int
    words: Address
    seed: int
    size: int
    """The bytes of one key."""


class RangeSizes(NamedTuple):
    keys: Keys
    shares: int
    share_entries: int
    slots: int


def column(dtype: DType, width: int, pitch: int) -> Column:
    """For `width` elements of each key, which follow each other."""
    size, field, reading = width * dtype.size, dtype.part, "number"
    if dtype.is_time:
        field, reading = int64, "time"
    elif dtype.is_string and dtype.numpy.kind == "U":
        field, reading = (int64, "text") if size >= 8 else (uint32, "number")
    elif dtype.is_string or (dtype == uint8 and size > MOST_PACKED_FIELDS):
        field, reading = next((UNSIGNED_BY_SIZE[unit] for unit in (8, 4, 2) if size >= unit), uint8), "bytes"
    codes = Variant("keys.fields_kernel.codes", (field, reading))
    return Column(codes=codes, pitch=pitch, fields=ceil_div(size, field.size), unit=field.size, size=size)


def keys_of(entries: int, columns: Sequence[Column], attempt: int = 0) -> Keys:
    """Each attempt has another hash."""
    widest = greater(1, *(each.size for each in columns))
    return Keys(
        entries=entries,
        fields=sum(each.fields for each in columns),
        columns=Words(list(columns)),
        batch=lesser(BATCH, greater(1, _BATCH_BYTES // LANES // widest) * LANES),
        words=Variant("keys.fields_kernel.words"),
        seed=_SEED + attempt,
        size=sum(each.size for each in columns),
    )


def packer(keys: Keys, slots: int) -> Callable[..., tuple[Array, bool]]:
    """A function of the columns that gives their packing, for a table of so many slots, and whether it hashes."""
    work = keys.entries * keys.size
    shares = threads_for(work)
    sizes = RangeSizes(keys=keys, shares=shares, share_entries=ceil_div(keys.entries, shares), slots=slots)
    measure = job(Variant("keys.fields_kernel.ranges"), sizes, blocks=shares, work=work, result=0)
    choose = job(Variant("keys.fields_kernel.packing"), sizes, blocks=1, work=0)
    new_packing = allocator_for((len(Packing._fields) + (1 + shares) * RANGE_WORDS,), int64.numpy)

    def packed(*columns: Array) -> tuple[Array, bool]:
        measure(packing := new_packing(), *columns)
        return packing, bool(choose(packing))

    return packed
