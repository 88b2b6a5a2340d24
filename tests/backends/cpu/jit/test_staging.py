"""A staged function computes what Python computes from the same source."""

import ctypes
import itertools
from typing import NamedTuple

import llvmlite.binding as llvm
import pytest

from opwright.backends.cpu.jit import compiler
from opwright.backends.cpu.jit.control import in_vectors
from opwright.backends.cpu.jit.simd import pointer, splat
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.target import machine
from opwright.core.dtypes import int8, int64

NUMBERS = (-9, -1, 0, 1, 2, 7, 30)


class Pair(NamedTuple):
    low: int
    high: int


def branches(a, b):
    if a < 0 <= b < 8:
        found = a >> 1
    elif not a or (a == b and b != 1):
        return 1 << (b & 7)
    else:
        found = 5 if a > 3 else 6 & b
    return found * 100 + (a and b) * 10 + (a > 5 or b)


def loops(a, b):
    total, pair = 0, Pair(a, b)
    for outer in range(a, b + 3, 2):
        if outer & 3 == 1:
            continue
        for inner in range(b, a, -3):
            total += inner * outer
            if total > 400:
                break
            inner = outer = 0  # The counters are their own.
        pair = Pair(pair.high, pair.low + outer)
    while True:
        total, last = total - 7, total
        if total < 0:
            break
    return last * 1000 + pair.low - 3 * pair.high


def early_returns(a, b):
    bounds = 1, b
    for step in range(*bounds):
        while a > step:
            a -= 3
            if a == 4:
                return step
    return -1


def unrolled(a, b):
    total, missing = 0, None
    for place, (kind, value) in enumerate([("skip", a), ("add", a), ("add", b), ("add", 4)]):
        if kind == "skip" or (missing is not None and missing.fails):
            continue
        if value == 7:
            break
        total += value << place
    return total + sum(each * a for each in (1, b))


def swapped_in_a_loop(a, b):
    seen, left = False, 5
    while left and not (seen and a > b):
        a, b, seen, left = b, a + 1, seen or a > 1, left - 1
    return a * 64 + b + (1000 if seen else 0)


def over_generators(a, b):
    def evens(stop):
        for each in range(0, stop, 2):
            if each == 12:
                return
            yield each, "even"
        yield stop, "last"

    def twice(stop):
        yield from evens(stop)
        if b > 1:
            yield from evens(b)

    total, latest = 0, [a, b]
    for value, kind in twice(a):
        if kind == "last" and value == 7:
            return -total
        if value == 4:
            continue
        for inner, _ in evens(value):
            total += inner
        if total > 150:
            break
        latest = [latest[1], value]
    return total * 10000 + latest[0] * 100 + latest[1]


def machine_code(function):
    # By its name, it is exempt from bounds checks, whose table this engine could not find.
    return compiler.object_file(staged(function), "jit.bounds_kernel.test", "test")


@pytest.mark.parametrize("function", [branches, loops, early_returns, unrolled, swapped_in_a_loop, over_generators])
def test_the_same_answers_as_python(function):
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code(function)))
    engine.finalize_object()
    native = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(engine.get_function_address("test"))
    pairs = list(itertools.product(NUMBERS, repeat=2))
    assert [native(*pair) for pair in pairs] == [function(*pair) for pair in pairs]


def unset_on_one_path(a):
    if a:
        NUMBERS = 1  # It must not be taken for the global.
    return NUMBERS


def two_types_after_a_branch(a):
    place = pointer(a, int8)
    if a:
        place = pointer(a, int64)
    return place[0]


def two_types_in_a_loop(a):
    while a:
        a = pointer(a, int8)


def constant_that_changes_in_a_loop(a):
    dtype = int8
    while pointer(a, dtype)[0]:
        dtype = int64


def branch_on_lanes(a):
    return 1 if splat(a, int8, 4) else 0


def generator_in_a_comprehension(a):
    return sum(done for done, _ in in_vectors(a, 4))


def two_types_over_a_generator(a):
    for done, _ in in_vectors(a, 4):
        a = pointer(done, int8)


def closure_over_a_name_that_changes(a):
    def doubled():
        return 2 * a

    a += 1
    return doubled()


def branch_in_a_comprehension(a):
    return sum(1 if a > each else 0 for each in (1, 2))


def list_that_changes_in_a_loop(a):
    totals = [0]
    for step in range(a):
        totals[0] += step


def list_that_grows_in_a_branch(a):
    found = []
    if a:
        found.append(1)


def assignment_in_an_expression(a):
    return (a := 1) + a


def fraction_of_a_word(a):
    return a * 0.5


def equal_pointers(a):
    return 1 if pointer(a, int8) == pointer(a, int8) else 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unset_on_one_path, "NUMBERS is unset"),
        (two_types_after_a_branch, "place is unset, or has another type"),
        (two_types_in_a_loop, "a changes its type"),
        (constant_that_changes_in_a_loop, "dtype changes its type"),
        (branch_on_lanes, "can be tested"),
        (generator_in_a_comprehension, "only a `for` statement"),
        (two_types_over_a_generator, "a changes its type"),
        (closure_over_a_name_that_changes, "reads a, which changes later"),
        (branch_in_a_comprehension, "only a staged function can branch"),
        (list_that_changes_in_a_loop, "cannot change a list"),
        (list_that_grows_in_a_branch, "cannot change a list"),
        (assignment_in_an_expression, "within an expression"),
        (fraction_of_a_word, "cannot meet a fraction"),
        (equal_pointers, "by address_of"),
    ],
)
def test_what_cannot_be_staged_is_refused_with_its_line(function, message):
    with pytest.raises(Exception, match=message) as caught:
        machine_code(function)
    assert next(note for note in caught.value.__notes__ if "control.py" not in note).startswith(f"staging {__file__}:")
