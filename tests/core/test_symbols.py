"""A script gives what Python gives, for any integers: those that pass its guards, and those that grow its tree."""

import json
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opwright as ow
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.symbols import Trace, greater, lesser
from opwright.loops import Map
from opwright.scalar import element

FUNCTIONS = [
    *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor, lesser, greater, min, max),
    *(operator.lt, operator.le, operator.eq, operator.ne),
    lambda a, b: a // b if b else -a,
    lambda a, b: a % b if b else ~a,
    lambda a, b: a << b % 70,
    lambda a, b: a >> b % 70,
    lambda a, b: a.bit_length() - abs(b),
    lambda a, b: a if b in {1, 2, 4} else int(b / 2),
]
NUMBERS = st.integers(-9, 9) | st.integers(-70, 70) | st.integers(-(2**62), 2**62)
STEPS = st.lists(st.tuples(st.sampled_from(FUNCTIONS), st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=8)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(STEPS, NUMBERS, st.lists(st.tuples(NUMBERS, NUMBERS), min_size=3, max_size=20))
def test_random_programs(steps, constant, calls):
    def program(_, *values):
        values = [*values, constant]
        for function, first, second in steps:
            values.append(function(values[first % len(values)], values[second % len(values)]) + 0)
        return tuple(values[-3:])

    replayer = Replayer()
    for call in calls * 2:
        found = replayer.run(program, None, *call)
        assert found == program(None, *call)
        assert {type(each) for each in found} == {int}


def test_bounds_that_were_found_before_a_guard_decide_nothing_after_it():
    replayer = Replayer()
    for k in (*range(2, 9), -3, -100):
        assert replayer.run(lambda _, k: (-k, k.bit_length()), None, k) == (-k, k.bit_length())


def test_a_users_rule_that_needs_plain_integers_gets_them(monkeypatch):
    monkeypatch.setattr("opwright.core.registry.FUNCTIONS", {})
    logged, floats = [], ow.DTypeVar("float64")

    def shape(x):
        logged.append(x.shape)
        return tuple(json.loads(json.dumps(x.shape)))

    @ow.operator(
        inputs={"x": floats},
        outputs={"y": floats},
        shape=shape,
        lower=lambda x, y: Map(element(x) * 2, y),
        oracle=lambda x: 2 * x,
        cases=[],
    )
    def doubled(x): ...

    for size in (2, 3, 4):
        assert doubled(np.ones(size)).tolist() == [2] * size
    assert str(logged).endswith("(4,)]")


def test_a_comparison_that_earlier_guards_decide_leaves_none():
    guards = []
    size = Trace(guards.append).unknown(900)
    assert size >= 0
    assert size > 100
    assert (size * 4 > 50, bool(size), size == 7, size > 100) == (True, True, False, True)
    assert [guard.relation for guard in guards] == ["less"]


def test_a_symbol_that_outlives_its_call_is_refused():
    trace = Trace(lambda guard: None)
    size = trace.unknown(900)
    trace.close()
    with pytest.raises(RuntimeError, match="after the call"):
        int(size)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint32", "int64"])
def test_an_integer_operand_that_changes_is_rounded_as_a_constant_is(dtype):
    x = ow.astype(np.zeros(3), dtype=dtype)
    edges = [
        sign * ((1 << bits) + step) for bits in (8, 9, 11, 12, 24, 25, 53, 54) for step in range(7) for sign in (1, -1)
    ]
    for number in [*range(-3, 4), 100, 65519, 65520, *edges]:
        if x.dtype.kind not in "iu" or np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            expected = ow.with_backend(ow.add, "reference")(x, number)
            assert ow.add(x, number).tobytes() == expected.tobytes(), number
