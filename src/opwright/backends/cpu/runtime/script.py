"""Scripts: the instructions that a rehearsal leaves, and that `replay_kernel.py` interprets.

An instruction reads operands and writes one register of a frame. An operand is a register's number shifted left by one,
or an integer or an address shifted left by one with the low bit set. The first registers hold the call's arguments.
"""

import weakref
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.words import Words
from opwright.core.parameters import Array
from opwright.core.symbols import LIMIT, FloatBits, Guard, Symbol, varies


class Kind(IntEnum):
    # A symbol's operations, which miss if the result is past its limit.
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    FLOOR_DIVIDE = 3
    REMAINDER = 4
    MINIMUM = 5
    MAXIMUM = 6
    BITWISE_AND = 7
    BITWISE_OR = 8
    LEFT_SHIFT = 9
    RIGHT_SHIFT = 10
    BIT_LENGTH = 11
    FLOAT_BITS = 12
    """Its operands are those of `FloatBits`, and it has no limit."""
    # Guards. One that fails goes on at its link, or else misses. Opposites differ in the lowest bit.
    LESS = 14
    AT_LEAST = 15
    EQUAL = 16
    NOT_EQUAL = 17

    TABLE = 18
    """Copy words to the registers after the target. The operands are their address and count, then (place, value)s."""
    JOB = 19
    """Launch a job, given its words and its arrays. It gives the status."""
    FIRST_WORD = 20
    DROP = 21
    RETURN = 22
    # These make a Python object, which the frame holds until it is dropped.
    INTEGER = 23
    TUPLE = 24
    ARRAY = 25
    """The operands are the dtype, the rank, the shape and any strides."""
    CALL = 26


class Instruction(NamedTuple):
    """Its operands follow it."""

    kind: int
    link: int
    target: int
    operands: int


class Address(NamedTuple):
    """Of something that the script keeps alive. Two rehearsals that do the same may differ in it."""

    value: int


Operand = int | Address


def immediate(value: int) -> int:
    return max(-LIMIT, min(value, LIMIT)) << 1 | 1


class Script(NamedTuple):
    code: Array
    outline: bytes
    """The code without its addresses, by which two scripts are found to start alike."""
    registers: int
    """No instruction has more operands than this, either."""
    outcomes: list[tuple[int, int]]
    """For each status or count that a job gives: the place after its instruction, and its register."""
    kept: list[object]


class Assembler:
    """Arithmetic is written out when something first needs its result, so that what is never used costs nothing."""

    def __init__(self, arguments: int) -> None:
        self.registers = arguments
        self.outcomes: list[tuple[int, int]] = []
        self._code: list[Operand] = []
        self._most_operands = 1
        self._alive: dict[int, tuple[object, int]] = {}
        self._dead: list[object] = []
        self._kept: list[object] = []
        self._known: dict[int, tuple[object, Operand]] = {}

    def finished(self) -> Script:
        code = [word.value << 1 | 1 if type(word) is Address else word for word in self._code]
        outline = [0 if type(word) is Address else word for word in self._code]
        registers = max(self.registers, self._most_operands)
        return Script(
            np.array(code, np.int64), np.array(outline, np.int64).tobytes(), registers, self.outcomes, self._kept
        )

    def add(self, kind: Kind, *operands: Operand, room: int = 0) -> int:
        """The operand for its result. `room` more registers follow that."""
        target = self.registers
        self.registers += 1 + room
        self.add_to(target << 1, kind, *operands)
        return target << 1

    def add_to(self, register: int, kind: Kind, *operands: Operand) -> None:
        while self._dead:
            self._code += Kind.DROP, 0, self._alive.pop(id(self._dead.pop(0)))[1] >> 1, 0
        self._most_operands = max(self._most_operands, len(operands))
        self._code += (kind, 0, register >> 1, len(operands), *operands)

    def drop_with(self, owner: object, register: int) -> None:
        """The callback is a built-in, since Ctrl-C would be lost in a Python one."""
        watch = weakref.ref(owner, self._dead.append)
        self._alive[id(watch)] = watch, register

    def add_outcome(self, kind: Kind, *operands: Operand) -> int:
        register = self.add(kind, *operands)
        self.outcomes.append((len(self._code), register >> 1))
        return register

    def guard(self, guard: Guard) -> None:
        self.add_to(0, Kind[guard.relation.upper()], self.integer(guard.left), self.integer(guard.right))

    def bind(self, value: object, operand: Operand) -> Operand:
        self._known[id(value)] = value, operand
        return operand

    def constant(self, value: object) -> Address:
        self._kept.append(value)
        return Address(id(value))

    def integer(self, value: Any) -> Operand:
        pending = [value]
        while pending and self._is_pending(value):
            if unwritten := [each for each in pending[-1].operands if self._is_pending(each)]:
                pending += unwritten
            elif self._is_pending(symbol := pending.pop()):
                self.bind(symbol, self._computed(symbol))
        return self._known[id(value)][1] if varies(value) else immediate(int(value))

    def _is_pending(self, value: Any) -> bool:
        return varies(value) and id(value) not in self._known

    def _computed(self, symbol: Symbol) -> Operand:
        kind, (left, right) = Kind[symbol.operation.upper()], symbol.operands
        if kind in (Kind.FLOOR_DIVIDE, Kind.REMAINDER) and type(right) is int and right.bit_count() == 1:
            by_bits = (Kind.BITWISE_AND, right - 1), (Kind.RIGHT_SHIFT, right.bit_length() - 1)
            kind, right = by_bits[kind == Kind.FLOOR_DIVIDE]
        return self.add(kind, self.integer(left), self.integer(right))

    def table(self, words: Words) -> Operand:
        """The address of the words: in the frame if any of them varies."""
        if id(words) in self._known:
            return self._known[id(words)][1]
        constants, varying = [self._table_word(item) for item in words.items], list[Operand]()
        for place, word in enumerate(constants):
            if isinstance(word, Sequence):
                constants[place] = 0
                varying += immediate(place), word[0]
        address = self._data_of(np.array(constants, np.int64))
        if not varying:
            return self.bind(words, address)
        return self.bind(words, self.add(Kind.TABLE, address, immediate(len(constants)), *varying, room=len(constants)))

    def _table_word(self, item: Any) -> int | list[Operand]:
        """A constant, or else a register in a list."""
        if isinstance(item, Variant):
            return item.address()
        if isinstance(item, Words | np.ndarray):
            address = self.table(item) if isinstance(item, Words) else self._data_of(item)
            return address.value if isinstance(address, Address) else [address]
        if type(item) is FloatBits and varies(item.symbol):
            return [self.add(Kind.FLOAT_BITS, self.integer(item.symbol), immediate(item.size))]
        return [self.integer(item)] if varies(item) else int(item)

    def _data_of(self, array: Array) -> Address:
        self._kept.append(array)
        return Address(array.ctypes.data)
