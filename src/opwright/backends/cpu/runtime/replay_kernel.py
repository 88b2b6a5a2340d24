"""A replayer's code: it finds the tree for a call's signature, and interprets its scripts."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from opwright.backends.cpu.jit.control import chosen, rarely
from opwright.backends.cpu.jit.frame import call_function, record, words_in
from opwright.backends.cpu.jit.simd import address_of, bit_length, least, most, pointer
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import WORD, Pointer, Vector, Word, builder, stack_array
from opwright.backends.cpu.runtime import cpython_kernel as objects
from opwright.backends.cpu.runtime.cpython import Api
from opwright.backends.cpu.runtime.dlpack import Reading
from opwright.backends.cpu.runtime.pool_kernel import launched
from opwright.backends.cpu.runtime.replay import Miss, Root
from opwright.backends.cpu.runtime.script import Instruction, Kind
from opwright.backends.cpu.runtime.signature_kernel import (
    MOST_REGISTERS,
    SIGNED_WORDS,
    are_equal,
    is_sequence,
    is_within_limit,
    sign,
)
from opwright.core.dtypes import bool_, int64
from opwright.core.symbols import LIMIT

_MIXERS = 0x1E37_79B9_7F4A_7C15, 0x3F58_476D_1CE4_E5B9, 0x14D0_49BB_1331_11EB
_STACK_WORDS = 4096
_USUAL_REGISTERS = 16
"""For each argument. A call with many arrays of a higher rank has no signature."""


def _value(frame: Pointer, operand: Word) -> Word:
    is_immediate = operand & 1 > 0
    return chosen(is_immediate, operand >> 1, frame[chosen(is_immediate, 0, operand >> 1)])


def _product(a: Word, b: Word) -> Word:
    """The limit, if it overflows."""
    both = builder().smul_with_overflow(a.ir, b.ir)
    return chosen(Vector(bool_, 0, builder().extract_value(both, 1)), LIMIT, a.having(builder().extract_value(both, 0)))


def _floor_divmod(a: Word, b: Word) -> tuple[Word, Word]:
    """For a positive divisor."""
    quotient, left = a.having(builder().sdiv(a.ir, b.ir)), a.having(builder().srem(a.ir, b.ir))
    return quotient + (left >> 63), left + (b & left >> 63)


@staged
def _computed(kind: Word, a: Word, b: Word) -> Word:
    if kind == Kind.ADD:
        return a + b
    if kind == Kind.SUBTRACT:
        return a - b
    if kind == Kind.MULTIPLY:
        return _product(a, b)
    if kind == Kind.FLOOR_DIVIDE:
        return _floor_divmod(a, b)[0]
    if kind == Kind.REMAINDER:
        return _floor_divmod(a, b)[1]
    if kind == Kind.MINIMUM:
        return least(a, b)
    if kind == Kind.MAXIMUM:
        return most(a, b)
    if kind == Kind.BITWISE_AND:
        return a & b
    if kind == Kind.BITWISE_OR:
        return a | b
    if kind == Kind.LEFT_SHIFT:
        return _product(a, 1 << b)
    if kind == Kind.RIGHT_SHIFT:
        return a >> b
    return bit_length(a)


def _float_bits(integer: Word, size: Word) -> Word:
    emit = builder()
    narrow = emit.zext(emit.bitcast(emit.sitofp(integer.ir, ir.FloatType()), ir.IntType(32)), WORD)
    wide = emit.bitcast(emit.sitofp(integer.ir, ir.DoubleType()), WORD)
    return chosen(size == 4, integer.having(narrow), integer.having(wide))


def _holds(kind: Word, a: Word, b: Word) -> Any:
    return chosen(kind < Kind.EQUAL, chosen(a < b, 0, 1), chosen(a == b, 0, 1)) == kind & 1


@staged
def _made(api: Api, kind: Word, given: Pointer, count: Word) -> Word:
    """A new reference; or 0, with an exception set."""
    if kind == Kind.CALL:
        return call_function(api.PyObject_Vectorcall, given[0], given + 1, count - 1, 0)
    if kind == Kind.INTEGER:
        return call_function(api.PyLong_FromSsize_t, given[0])
    if kind == Kind.TUPLE:
        made = call_function(api.PyTuple_New, count)
        for place in range(count if made else 0):
            call_function(api.Py_IncRef, given[place])
            objects.tuple_items(made)[place] = given[place]
        return made
    dtype, rank, shape = given[0], given[1], given + 2
    call_function(api.Py_IncRef, dtype)  # The array takes over this reference.
    strides = address_of(shape + rank) if count > 2 + rank else 0
    return call_function(api.PyArray_NewFromDescr, api.ndarray, dtype, rank, shape, strides, 0, 0, 0)


@staged
def _interpret(api: Api, root: Pointer, frame: Pointer, owned: Pointer, given: Pointer) -> tuple[Word, Word, Word]:
    """The result, or the instruction that missed, or with an exception set neither; and the number of `owned`.

    Those are the registers in which it has made objects.
    """
    start = record(address_of(root), Root)
    at, held, has_launched = pointer(start.code, int64), 0, False
    while True:
        here, step, operands = address_of(at), record(address_of(at), Instruction), at + words_in(Instruction)
        if step.kind <= Kind.NOT_EQUAL:
            a, b, at = _value(frame, operands[0]), _value(frame, operands[1]), operands + 2
            if step.kind < Kind.FLOAT_BITS:
                frame[step.target] = result = _computed(step.kind, a, b)
                if rarely(~is_within_limit(result)):
                    return 0, here, held
            elif step.kind == Kind.FLOAT_BITS:
                frame[step.target] = _float_bits(a, b)
            elif not _holds(step.kind, a, b):
                # While a job ran, another thread may have added a script that needs a longer frame.
                if not step.link or record(address_of(root), Root).registers > start.registers:
                    return 0, here, held
                at = pointer(step.link, int64)
            continue
        at = operands + step.operands
        for place in range(step.operands):
            given[place] = _value(frame, operands[place])
        if step.kind == Kind.TABLE:
            table = frame + (step.target + 1)
            for place in range(given[1]):
                table[place] = pointer(given[0], int64)[place]
            for place in range(2, step.operands, 2):
                table[given[place]] = given[place + 1]
            frame[step.target] = address_of(table)
        elif step.kind == Kind.JOB:
            if has_launched and call_function(api.PyErr_CheckSignals) & 1:
                return 0, 0, held
            frame[step.target], has_launched = launched(given[0], address_of(given + 1), step.operands - 1), True
        elif step.kind == Kind.FIRST_WORD:
            frame[step.target] = count = pointer(objects.data_of(given[0]), int64)[0]
            if not is_within_limit(count):
                return 0, here, held
        elif step.kind == Kind.DROP:
            call_function(api.Py_DecRef, frame[step.target])
            frame[step.target] = 0
        elif step.kind == Kind.RETURN:
            call_function(api.Py_IncRef, given[0])
            return given[0], 0, held
        else:
            frame[step.target] = made = _made(api, step.kind, given, step.operands)
            if not made:
                return 0, 0, held
            owned[held], held = step.target, held + 1


@staged
def _copy(target: Pointer, source: Pointer, count: Word) -> None:
    for place in range(count):
        target[place] = source[place]


@staged
def _report(api: Api, miss: Miss, words: Pointer, frame: Pointer, registers: Word) -> Word:
    made = call_function(api.PyBytes_FromStringAndSize, 0, 8 * (len(miss) + miss.signature_words + registers))
    if made:
        report = pointer(call_function(api.PyBytes_AsString, made), int64)
        for place, value in enumerate(miss):
            report[place] = value
        _copy(report + len(miss), words, miss.signature_words)
        _copy(report + (len(miss) + miss.signature_words), frame, registers)
    return made


@staged
def _space(api: Api, stack: Pointer, words: Word) -> Pointer:
    return stack if words <= _STACK_WORDS else pointer(call_function(api.PyMem_RawMalloc, 8 * words), int64)


@staged
def _release(api: Api, space: Pointer, words: Word) -> None:
    if words > _STACK_WORDS:
        call_function(api.PyMem_RawFree, space)


@staged
def _follow(api: Api, entry: Word, miss: Miss, words: Pointer, arguments: Pointer, explains: Any) -> Word:
    """A new reference to the result, or to a report, or to None; or 0, with an exception set."""
    root = pointer(objects.data_of(objects.tuple_items(entry)[0]), int64)
    registers = record(address_of(root), Root).registers
    frame = _space(api, stack_array(int64, _STACK_WORDS), 3 * registers)
    if not address_of(frame):
        return call_function(api.PyErr_NoMemory)
    _copy(frame, arguments, miss.arguments)
    result, stop, held = _interpret(api, root, frame, frame + registers, frame + 2 * registers)
    if stop:
        result = _report(api, miss._replace(stop=stop), words, frame, registers) if explains else _none(api)
    for number in range(held):
        call_function(api.Py_DecRef, frame[frame[registers + number]])
    _release(api, frame, 3 * registers)
    return result


def _none(api: Api) -> Word:
    call_function(api.Py_IncRef, api.none)
    return api.none


@staged
def _hash(words: Pointer, count: Word) -> Word:
    """Python's own hash of these bytes would take a fifth of a small call's time."""
    mixed = 0
    for place in range(0, count, SIGNED_WORDS):
        mixed = (
            (mixed ^ mixed >> 29) * _MIXERS[0]
            + words[place]
            + words[place + 1] * _MIXERS[1]
            + words[place + 2] * _MIXERS[2]
        )
    return (mixed ^ mixed >> 29) & (1 << 60) - 1


@staged
def _has_signature(entry: Word, words: Pointer, count: Word) -> Any:
    signature = objects.tuple_items(entry)[1]
    return objects.shape_of(signature)[0] == count and are_equal(
        pointer(objects.data_of(signature), int64), words, count
    )


@staged
def _looked_up(api: Api, trees: Word, miss: Miss, words: Pointer, arguments: Pointer, explains: Any) -> Word:
    key = call_function(api.PyLong_FromSsize_t, miss.key)
    if not key:
        return 0
    entry = call_function(api.PyDict_GetItemWithError, trees, key)
    call_function(api.Py_DecRef, key)
    if not entry or not _has_signature(entry, words, miss.signature_words):
        return _report(api, miss, words, arguments, miss.arguments) if explains else _none(api)
    # Once a job lets go of the GIL, another thread may forget the tree.
    call_function(api.Py_IncRef, entry)
    result = _follow(api, entry, miss, words, arguments, explains)
    call_function(api.Py_DecRef, entry)
    return result


def replay() -> Callable[..., int]:
    @staged
    def kernel(subject: Word, given: Word, count: Word) -> Word:
        own, arguments, items, lists = objects.tuple_items(subject), pointer(given, int64), count, 0
        table, trees, canonical = objects.data_of(own[0]), own[1], own[2]
        api, reading = record(table, Api), record(table + 8 * words_in(Api), Reading)
        for place in range(count):
            if is_sequence(api, arguments[place]):
                items += objects.length_of(arguments[place])
                lists += 1 if objects.type_of(arguments[place]) == api.list_type else 0
        room = 8 * MOST_REGISTERS + _USUAL_REGISTERS * items
        length = room + (SIGNED_WORDS + 1) * items + count
        frame = _space(api, stack_array(int64, _STACK_WORDS), length)
        if not address_of(frame):
            return call_function(api.PyErr_NoMemory)
        # Another thread could empty a list while a job runs, so a tuple keeps its items alive.
        words, frozen = frame + room, frame + (length - count)
        written, registers = sign(api, reading, canonical, arguments, count, words, frame, room)
        for place in range(count if lists else 0):
            is_list = written > 0 and objects.type_of(arguments[place]) == api.list_type
            frozen[place] = call_function(api.PyList_AsTuple, arguments[place]) if is_list else 0
            written = -1 if is_list and not frozen[place] else written
        result = 0
        if written > 0:
            result = _looked_up(
                api, trees, Miss(_hash(words, written), 0, written, registers), words, frame, own[3] != api.none
            )
        elif not written:
            result = _none(api)
        for place in range(count if lists else 0):
            if frozen[place]:
                call_function(api.Py_DecRef, frozen[place])
        _release(api, frame, length)
        return result

    return kernel
