"""A replayer's code: from a call's arguments to their signature, and from that signature's script to the result."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.frame import call_function, record
from opwright.backends.cpu.jit.simd import address_of, least, most, pointer
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, stack_array
from opwright.backends.cpu.runtime import cpython_kernel
from opwright.backends.cpu.runtime.cpython import Api
from opwright.backends.cpu.runtime.dlpack import Reading
from opwright.backends.cpu.runtime.dlpack_kernel import MOST_AXES, sign_tensor
from opwright.backends.cpu.runtime.rehearsal import COUNTED, Kind
from opwright.backends.cpu.runtime.replay import MOST_VALUES, SIGNATURE_WORDS, Script, Step
from opwright.core.dtypes import int32, int64

NEW, CALL, JOB, ITEM, DROP, CONSTANT, COUNT, NEW_STRIDED = map(int, Kind)

# A sequence's words, and those of one array of NumPy's highest rank.
_LONGEST_ITEM = 2 + 3 + 2 * MOST_AXES
_IS_OUT = 1 << 8


@staged
def _bounds(array: int) -> tuple[Any, Any]:
    low = cpython_kernel.data_of(array)
    high = low + cpython_kernel.item_size(array)
    for axis in range(cpython_kernel.rank_of(array)):
        reach = (cpython_kernel.shape_of(array)[axis] - 1) * cpython_kernel.strides_of(array)[axis]
        low, high = low + least(reach, 0), high + most(reach, 0)
    return low, high


@staged
def _items(api: Api, sequence: int) -> Pointer:
    return (
        cpython_kernel.list_items(sequence)
        if cpython_kernel.type_of(sequence) == api.list_type
        else cpython_kernel.tuple_items(sequence)
    )


@staged
def _sign(api: Api, reading: Reading, arguments: Pointer, count: int, words: Pointer) -> Any:
    """Write a call's signature and return its length; or 0 if it is too long, or `out` is not simply writeable.

    The first word for a value is the address of its type, or for an array of its dtype, and says what follows.
    With an exception set, the length is -1.
    """
    out, low, high, end, overflow = arguments[0], 0, 0, 0, stack_array(int32, 1)
    if cpython_kernel.type_of(out) == api.ndarray:
        if not cpython_kernel.is_writeable(out):
            return 0
        low, high = _bounds(out)
    for place in range(count):
        items, length, kind = arguments + place, 1, cpython_kernel.type_of(arguments[place])
        if end + _LONGEST_ITEM > SIGNATURE_WORDS:
            return 0
        if kind == api.list_type or kind == api.tuple_type:
            items, length = _items(api, arguments[place]), cpython_kernel.length_of(arguments[place])
            words[end], words[end + 1], end = kind | 1, length, end + 2
        for number in range(length):
            item = items[number]
            kind, detail, rank = cpython_kernel.type_of(item), item, 0
            if end + _LONGEST_ITEM > SIGNATURE_WORDS:
                return 0
            if kind == reading.tensor_type or kind == reading.other_type:
                added = sign_tensor(api, reading, item, words + end)
                if added <= 0:
                    return added
                end += added
                continue
            if kind == api.ndarray:
                kind, rank = cpython_kernel.dtype_of(item), cpython_kernel.rank_of(item)
                detail = rank | _IS_OUT if item == out else rank
                if high and item != out:
                    start, stop = _bounds(item)
                    if start < high and low < stop:
                        return 0
            elif kind == api.float_type:
                detail = cpython_kernel.float_bits(item)
            elif kind == api.int_type:
                detail = call_function(api.PyLong_AsLongLongAndOverflow, item, overflow)
                if overflow[0]:
                    return 0
            words[end], words[end + 1], end = kind, detail, end + 2
            for axis in range(rank):
                words[end], words[end + 1], end = (
                    cpython_kernel.shape_of(item)[axis],
                    cpython_kernel.strides_of(item)[axis],
                    end + 2,
                )
    return end


@staged
def _made(api: Api, step: Step, numbers: Pointer, values: Pointer, counted: int) -> Any:
    """A new reference to the value that an action makes; or 0, with an exception set."""
    given = stack_array(int64, MOST_VALUES)
    if step.kind == CALL or step.kind == JOB:
        for place in range(step.numbers):
            given[place] = values[numbers[place]]
        return call_function(api.PyObject_Vectorcall, step.subject, given, step.numbers, 0)
    held = _items(api, values[numbers[0]])[numbers[1]] if step.kind == ITEM else step.subject
    call_function(api.Py_IncRef, held)
    if step.kind != NEW and step.kind != NEW_STRIDED:
        return held
    for axis in range(step.numbers):
        given[axis] = counted if numbers[axis] == COUNTED else numbers[axis]
    rank = step.numbers if step.kind == NEW else step.numbers >> 1
    strides = 0 if step.kind == NEW else address_of(given + rank)
    # The array takes over the reference to its dtype.
    return call_function(api.PyArray_NewFromDescr, api.ndarray, held, rank, given, strides, 0, 0, 0)


@staged
def _act(api: Api, script: Script, at: Pointer, values: Pointer) -> Any:
    """The result; or 0, with an exception set; or None, if the data has taken another way than the rehearsal's."""
    counted, launched = 0, False
    for _ in range(script.actions):
        step, numbers = record(address_of(at), Step), at + len(Step._fields)
        at = numbers + step.numbers
        if step.kind == DROP:
            call_function(api.Py_DecRef, values[step.target])
            values[step.target] = 0
        elif step.kind == COUNT:
            counted = pointer(cpython_kernel.data_of(values[numbers[0]]), int64)[0]
            if not numbers[1] <= counted <= numbers[2]:
                return api.none
        else:
            if launched and step.kind == JOB and call_function(api.PyErr_CheckSignals) & 1:
                return 0
            values[step.target] = made = _made(api, step, numbers, values, counted)
            if not made or (step.kind == JOB and made != api.zero):
                return api.none if made else 0
            launched = launched or step.kind == JOB
    return values[script.result]


@staged
def _follow(api: Api, words: Pointer, arguments: Pointer) -> Any:
    """A new reference to what `_act` gives."""
    script, values = record(address_of(words), Script), stack_array(int64, MOST_VALUES)
    for number in range(script.values):
        values[number] = arguments[number] if number < script.arguments else 0
    result = _act(api, script, words + len(Script._fields), values)
    call_function(api.Py_IncRef, result)
    for number in range(script.arguments, script.values):
        if values[number]:
            call_function(api.Py_DecRef, values[number])
    return result


def replay() -> Callable[..., int]:
    @staged
    def kernel(subject: int, arguments: int, count: int) -> Any:
        table, scripts = (
            cpython_kernel.data_of(cpython_kernel.tuple_items(subject)[0]),
            cpython_kernel.tuple_items(subject)[1],
        )
        api, reading = record(table, Api), record(table + 8 * len(Api._fields), Reading)
        words, entry = stack_array(int64, SIGNATURE_WORDS), 0
        length = _sign(api, reading, pointer(arguments, int64), count, words)
        if length < 0:
            return 0
        if length:
            signature = call_function(api.PyBytes_FromStringAndSize, words, 8 * length)
            if not signature or scripts == api.none:
                return signature
            entry = call_function(api.PyDict_GetItemWithError, scripts, signature)
            call_function(api.Py_DecRef, signature)
        if not entry:
            call_function(api.Py_IncRef, api.none)
            return api.none
        # Once a job lets go of the GIL, another thread may forget the script.
        call_function(api.Py_IncRef, entry)
        words = pointer(cpython_kernel.data_of(cpython_kernel.tuple_items(entry)[0]), int64)
        script = record(address_of(words), Script)
        result = _follow(api, words, pointer(arguments, int64)) if script.actions else 0
        if result == api.none or not script.actions:
            call_function(api.Py_DecRef, result)
            result = call_function(api.PyObject_Vectorcall, script.plan, arguments, script.arguments, 0)
            if result:  # The data was not bad: this plan has more than one way, and must choose for itself.
                words[Script._fields.index("actions")] = 0
        call_function(api.Py_DecRef, entry)
        return result

    return kernel
