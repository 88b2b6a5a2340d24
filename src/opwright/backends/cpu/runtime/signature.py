"""A call's arguments, as `signature_kernel.py` reports them: a signature, and the first registers of a frame.

Each argument, or item of a list or a tuple, has a register for its address. An integer's value comes next, or an
array's shape and, unless it is dense, its strides in bytes.
"""

from collections.abc import Sequence
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.runtime.dlpack import Tensors
from opwright.backends.cpu.runtime.rehearsal import Rehearsal, StandIn
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.symbols import LIMIT, Guard


class Signed(NamedTuple):
    """One argument's part of a signature. A list or a tuple has its own, and then those of its items."""

    kind: int
    """The address of its type, or what stands for an array's dtype."""
    detail: int
    """A length, a rank, a float's bits or an address. For a tensor, DLPack's rank and dtype."""
    flags: int
    """`Flag`s. Above them a tensor has its device, and its answers to `Tensors.questions`."""


class Flag(IntFlag):
    STRIDED = 1
    OVERLAPS_OUT = 2
    IS_OUT = 4
    """It is `out`, or the same view of the same memory."""


def is_size(value: object) -> bool:
    """A larger integer, such as a hash's multiplier, is part of the signature."""
    return type(value) is int and abs(value) < LIMIT


class _Leaf(NamedTuple):
    value: Any
    dtype: np.dtype[Any] | None
    flags: int
    register: int
    sizes: range
    """The registers of its integers."""


class Arguments:
    def __init__(self, arguments: Sequence[Any], signature: Array, frame: list[int], tensors: Tensors | None) -> None:
        self._arguments, self._leaves = arguments, list[_Leaf]()
        flags, register = iter(signature[Signed._fields.index("flags") :: len(Signed._fields)].tolist()), 0
        for argument in arguments:
            if is_sequence := type(argument) in (list, tuple):
                next(flags)
            for value in argument if is_sequence else (argument,):
                dtype = value.dtype if type(value) is np.ndarray else tensors and tensors.dtype_of(value)
                own = next(flags)
                count = is_size(value) if dtype is None else value.ndim * (1 + (own & Flag.STRIDED))
                self._leaves.append(_Leaf(value, dtype, own, register, range(register + 1, register + 1 + count)))
                register += 1 + count
        self.sizes = {register: frame[register] for leaf in self._leaves for register in leaf.sizes}
        """Each integer, by its register."""

    def stand_ins(self, rehearsal: Rehearsal, constant: dict[int, int]) -> list[Any]:
        """The arguments for a rehearsal, with a symbol for each size that is not `constant`."""

        def size_in(register: int, *, signed: bool) -> Any:
            symbol = rehearsal.unknown(register << 1, self.sizes[register], signed=signed)
            if register not in constant:
                return symbol
            rehearsal.assembler.guard(Guard("equal", symbol, constant[register]))
            return constant[register]

        found: list[Any] = []
        rehearsal.is_in_place = any(leaf.flags & Flag.OVERLAPS_OUT for leaf in self._leaves[1:])
        for leaf in self._leaves:
            if leaf.dtype is None:
                found.append(size_in(leaf.sizes[0], signed=True) if leaf.sizes else leaf.value)
            elif leaf.flags & Flag.IS_OUT and found:
                found.append(found[0])
            else:
                rank = leaf.value.ndim
                sizes = [size_in(register, signed=place >= rank) for place, register in enumerate(leaf.sizes)]
                meta = Meta(sizes[:rank], leaf.dtype, sizes[rank:] or None)
                meta.is_dense = not leaf.flags & Flag.STRIDED
                found.append(StandIn(rehearsal, leaf.register << 1, meta, bool(leaf.flags & Flag.OVERLAPS_OUT)))
        rest = iter(found)
        return [
            type(each)([next(rest) for _ in each]) if type(each) in (list, tuple) else next(rest)
            for each in self._arguments
        ]
