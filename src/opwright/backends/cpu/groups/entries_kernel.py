"""The arrays of a group kernel's job."""

from functools import cached_property
from typing import Any

from opwright.backends.cpu.groups.folding_kernel import absorbed, from_word
from opwright.backends.cpu.groups.forms import (
    IDS,
    OFFSETS,
    ORDER,
    RESULT,
    SOURCES,
    STACK_BYTES,
    TARGET,
    VALUES,
    WEIGHTS,
    Entries,
)
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.expressions import unless
from opwright.backends.cpu.jit.flow import Word, chosen, require, same
from opwright.backends.cpu.jit.frame import header, scratch, tensor
from opwright.backends.cpu.jit.simd import address_of, pointer, within
from opwright.backends.cpu.jit.values import Pointer, Vector, builder, stack_array
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import DType, uint8


def scratch_or_stack(call: Word, worker: Word, dtype: DType) -> Pointer:
    on_stack = address_of(stack_array(uint8, STACK_BYTES + CACHE_LINE)) + CACHE_LINE - 1 & -CACHE_LINE
    return pointer(
        chosen(header(call).scratch_per_worker > 0, address_of(scratch(call, worker, dtype)), on_stack), dtype
    )


class Arrays:
    """Made once, at the start, since after any store the compiler would have to look each one up again.

    Those that a variant does not use are never looked up, so a job need not be given them.
    """

    def __init__(self, call: Word, form: Entries, index: DType, size: Any) -> None:
        self.call, self.form, self.index, self.size = call, form, index, size
        self.target, self.values = tensor(call, TARGET, form.dtype), tensor(call, VALUES, form.dtype)
        self.ids, self.result = tensor(call, IDS, index), tensor(call, RESULT, form.result)
        self.in_place = same(address_of(self.result), address_of(self.target))

    def _at_the_start(self, place: int, dtype: DType) -> Pointer:
        with builder().goto_entry_block():
            return tensor(self.call, place, dtype)

    @cached_property
    def order(self) -> Pointer:
        return self._at_the_start(ORDER, self.index)

    @cached_property
    def offsets(self) -> Pointer:
        return self._at_the_start(OFFSETS, self.index)

    @cached_property
    def sources(self) -> Pointer:
        return self._at_the_start(SOURCES, self.form.sources or self.index)

    @cached_property
    def weights(self) -> Pointer:
        return self._at_the_start(WEIGHTS, self.form.dtype)

    def row_of(self, position: Word) -> Word:
        if not self.form.sources:
            return position
        require(within(row := self.sources[position], self.size.rows))
        return row

    def factors(self, value: Vector, weight: Vector) -> tuple[Vector, Vector]:
        return absorbed(value, weight) if self.form.absorbing else (value, weight)

    def term(self, value: Vector, weight: Vector | None, dtype: DType) -> Vector:
        """An entry's strip in a fold's dtype. A scatter rounds each product, as it would if they came to it stored."""
        if weight is not None:
            value = value if self.form.adds else convert(value, dtype)
            value, weight = self.factors(value, convert(weight, value.dtype))
            return convert(value * weight, dtype)
        value = convert(value, dtype)
        if not self.form.adds:
            return value
        scale = from_word(self.size.scale, dtype, value.lanes)
        # Most CPUs take many steps to multiply integer lanes.
        return unless(~same(self.size.scale, 1), value, lambda: value * scale) if dtype.is_integer else value * scale
