"""Calls that machine code serves from their scripts."""

import contextlib
import gc
import itertools
import re
import signal
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow
from opwright.arrays import numbers
from opwright.backends.cpu.runtime import cpython, jobs, rehearsal, replay
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.handlers import forget_plans
from opwright.ops import builtin_functions

pytestmark = pytest.mark.skipif(not replay.IS_ON, reason="nothing is replayed")

X = np.arange(24, dtype=np.float32).reshape(4, 6)
ROWS = np.array([3, 0, 3, 1], np.int32)


def learned(call):
    """After many others, a float goes in as an array when it is first met."""
    call(), call()
    return call


def python_functions_run_by(call):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return [name for name in names[1:] if not name.startswith("_as_")]


def in_place():
    total = np.zeros_like(X)
    return lambda: ow.index_add(total, ROWS, X, out=total)


CALLS = {
    "add": lambda: ow.add(2.0, X),
    "gather": lambda: ow.gather(X, ROWS),
    "index_add": in_place(),
    "unpack": lambda: ow.unpack(X, axis=1),
    "pack": lambda: ow.pack([X, X]),
    "compress": lambda: ow.compress(X[0], X[0] > 2),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_repeated_call_runs_no_python_but_its_own_function(name):
    assert python_functions_run_by(learned(CALLS[name])) == [name]


@pytest.mark.parametrize("size", [7, np.int64(7), np.array(7)])
def test_a_new_size_needs_no_check_or_plan(size):
    for count in (2, 3):
        ow.group_reduce(X[:count], ROWS[:count], size=count + 3)
    assert "planned" not in python_functions_run_by(lambda: ow.group_reduce(X, ROWS, size=size))
    np.testing.assert_array_equal(ow.group_reduce(X, ROWS, size=size)[[3, 6]], [X[0] + X[2], 0 * X[0]])


def test_equal_strings_and_dtypes_share_a_script():
    def call():
        return ow.pad(np.zeros(3, "M8[s]"), pads=(1, 1), mode="".join(["ed", "ge"]))

    assert "handle" not in python_functions_run_by(learned(call))


def test_a_fault_in_a_rehearsal_is_not_swallowed():
    with pytest.raises(ZeroDivisionError):
        replay.Replayer().run(lambda _, x: 1 // (type(x) is np.ndarray), None, X)


def test_a_scatter_in_place_is_done_once_whichever_way_its_data_goes():
    rng, updates = np.random.default_rng(0), np.ones((4000, 8), np.float32)
    total, expected = np.zeros((1000, 8), np.float32), np.zeros(1000)
    forget_plans()
    for slots in (1, 1000, 1, 2, 1000, 1000):  # A long group is summed in float64.
        ids = rng.integers(0, slots, len(updates))
        ow.index_add(total, ids, updates, out=total)
        expected += np.bincount(ids, minlength=len(total))
        np.testing.assert_array_equal(total[:, 0], expected)


def test_a_factor_that_changes_reaches_a_step_that_runs_in_python():
    for alpha in (2, 3, 4):
        x = np.zeros((40, 6, 8), np.float32)[:, ::2, ::3]
        ow.index_add(x, np.array([1, 2]), np.ones((2, 3, 3), np.float32), alpha=alpha, out=x)
        assert x.sum() == 18 * alpha


def test_a_huge_integer_is_replayed():
    x = np.arange(5, dtype=np.uint64)
    for text in ("0x9E3779B97F4A7C15", "0xFFFFFFFFFFFFFFFF"):
        call = learned(lambda text=text: ow.multiply(x, int(text, 16)))
        assert python_functions_run_by(call) == ["multiply"]
        np.testing.assert_array_equal(call(), x * np.uint64(int(text, 16)))


def test_a_full_tree_keeps_serving_its_sizes(monkeypatch):
    def fixing(_, size):
        rehearsed.append(type(size) is not int)
        return len(range(size))

    monkeypatch.setattr(replay, "_MOST_TREE_BYTES", 0)
    replayer, rehearsed = replay.Replayer(), []
    for size in [*range(100)] * 3:
        assert replayer.run(fixing, None, size) == size
    assert sum(rehearsed) == replay._FEWEST_SCRIPTS + 1
    assert replayer.replay(None, 50) == 50


def test_among_many_signatures_one_is_rehearsed_only_if_it_comes_again():
    replayer = replay.Replayer()
    for number in range(replay._MANY_SIGNATURES + 1):
        assert replayer.run(lambda _, x: -x, None, number + 0.5) == -number - 0.5
    assert replayer.replay(None, 0.5) == -0.5
    assert replayer.replay(None, number + 0.5) is None
    replayer.run(lambda _, x: -x, None, number + 0.5)
    assert replayer.replay(None, number + 0.5) == -number - 0.5


def test_the_off_switch():
    source = """
        import numpy as np, opwright as ow
        from opwright.backends.cpu.runtime import rehearsal
        rehearsal.Rehearsal.script = None
        print(ow.add(np.ones(2), 1))
    """
    assert run_python(source, OPWRIGHT_REPLAY=0) == "[2. 2.]"


def test_every_difference_between_calls_is_seen():
    square = X[:, :4].copy()
    calls = [
        *[(x, 2) for x in (X, X.reshape(6, 4), X.ravel(), X.view(np.int32), X.view(">f4"), square, square.T)],
        *[(X, number) for number in (0.0, -0.0, 3, 2**70, True, np.float64(0.1), np.float64(0.2))],
    ]
    for x, number in calls * 3:
        with np.errstate(all="ignore"):
            expected = np.multiply(x, number)
        found = ow.multiply(x, number)
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("kind", [list, np.array, type("Sizes", (list,), {})])
def test_an_attribute_that_changes_in_place_is_read_again(kind):
    shape = kind([2, 12])
    call = learned(lambda: ow.reshape(X, shape=shape))
    shape[:] = 3, 8
    assert call().shape == (3, 8)


def test_a_dtype_that_is_freed_is_not_taken_for_another_at_its_address():
    for width in (2, 4, 8) * 5:
        x = np.arange(48, dtype=np.uint8).view(f"V{width}")[:3]
        assert learned(lambda x=x: ow.flip(x, axis=0))().tobytes() == x[::-1].tobytes()
        del x


def test_out_is_checked_each_time():
    memory = np.arange(200, dtype=np.float32)
    apart, frozen = np.empty(100, np.float32), np.empty(100, np.float32)
    frozen.flags.writeable = False
    learned(lambda: ow.flip(memory[:100], axis=0, out=apart))
    with pytest.raises(ow.ShapeError, match="read-only"):
        ow.flip(memory[:100], axis=0, out=frozen)
    for start in (99, 1, 0) * 2:
        source, expected = memory[:100], memory[99::-1].copy()
        out = memory[start : start + 100] if start else source
        assert ow.flip(source, axis=0, out=out) is out
        np.testing.assert_array_equal(out, expected)


def test_bad_data_raises_before_any_write_and_costs_later_calls_nothing():
    total, rows = np.zeros_like(X), ROWS.copy()
    call = learned(lambda: ow.index_add(total, rows, X, out=total))
    before, rows[-1] = total.copy(), 4
    with pytest.raises(ow.IndexRangeError, match="index_add"):
        call()
    np.testing.assert_array_equal(total, before)
    rows[-1] = 1
    assert python_functions_run_by(call) == ["index_add"]


def test_each_count_gives_its_own_size_and_a_total_that_differs_is_refused():
    values = np.arange(5000, dtype=np.float32)
    for kept in (3, 3, 0, 17, 5000, 4):
        np.testing.assert_array_equal(ow.compress(values, values < kept), values[:kept])
    lengths = np.array([1, 2, 3], np.int32)
    call = learned(lambda: ow.run_length_decode(values[:3], lengths, size=6))
    lengths[0] = 2
    with pytest.raises(ow.OpError):
        call()


def test_references_and_memory_stay_level():
    def counts_after_many():
        for _ in range(500):
            for call in CALLS.values():
                call()
            with contextlib.suppress(ow.IndexRangeError):
                ow.gather(X, ROWS + 9)
        return np.array([*map(sys.getrefcount, (X, ROWS, X.dtype, None, 0)), tracemalloc.get_traced_memory()[0] // 64])

    gc.disable()
    tracemalloc.start()
    try:
        assert abs(counts_after_many() - counts_after_many()).max() < 250
    finally:
        tracemalloc.stop()
        gc.enable()


def test_plans_may_be_forgotten_while_other_threads_replay():
    x, wrong = np.arange(1 << 14, dtype=np.float32), []
    threads = [
        threading.Thread(target=lambda: wrong.extend(1 for _ in range(300) if ow.add(x, x)[-1] != 2 * x[-1]))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        forget_plans()
        threads[0].join(1e-4)
    assert not wrong


def test_a_call_that_interrupts_a_rehearsal_is_a_real_one():
    def interrupted(_, x):
        found.append((ow.add(X, X), allocator_for((2,), X.dtype)()))
        return x

    found = []
    assert replay.Replayer().run(interrupted, None, X) is X
    np.testing.assert_array_equal(found[0][0], 2 * X)
    assert type(found[0][1]) is np.ndarray


@pytest.fixture
def left(monkeypatch):
    """Makes every job of 1 MiB a long one. The signal comes after as many launches as the list that it gives holds."""

    def count_down():
        left[0] -= 1
        if left[0] == 0:
            signal.raise_signal(signal.SIGINT)

    def interrupting(rehearsed, words, arrays, job=rehearsal.Rehearsal.job):
        status = job(rehearsed, words, arrays)
        rehearsed.call(count_down, ())
        return status

    left = [0]
    monkeypatch.setattr(jobs, "BYTES_PER_LAUNCH", 1 << 20)
    monkeypatch.setattr(rehearsal.Rehearsal, "job", interrupting)
    forget_plans()
    yield left
    forget_plans()


@pytest.mark.parametrize("threads", [1, 3])
def test_a_signal_ends_a_long_job_unless_it_works_in_place(left, threads):
    ow.set_num_threads(threads)
    x, out = np.ones(1 << 19, np.float32), np.zeros(1 << 19, np.float32)
    assert (ow.add(x, x) == 2).all()
    for target in (out, out, out, x):
        left[0] = 1
        with pytest.raises(KeyboardInterrupt):
            ow.add(x, x, out=target)
    assert (out[0], out[-1]) == (2, 0)
    assert (x == 2).all()


@pytest.mark.parametrize(
    ("shape", "axis", "count", "order", "sorts"),
    [
        pytest.param((1, 128, 4096), 1, 128, "C", False, id="sorted"),
        pytest.param((1100, 2100), 0, 100, "C", False, id="sparse"),
        pytest.param((32, 1000, 8), 1, 1000, "C", True, id="tables"),
        pytest.param((30000, 4), 0, 400000, "C", False, id="partial tables"),
        pytest.param((512, 512), 0, 512, "F", False, id="through a copy"),
    ],
)
def test_a_signal_leaves_a_scatter_in_place_whole_or_not_begun(left, shape, axis, count, order, sorts):
    ids = np.random.default_rng(0).integers(0, shape[axis], count)
    indices = ow.Groups(ids, size=shape[axis]) if sorts else ids
    updates = np.ones((*shape[:axis], count, *shape[axis + 1 :]), np.float32)
    counts = np.bincount(ids, minlength=shape[axis])[:, None]
    for launches in itertools.count(1):
        x, left[0] = np.zeros(shape, np.float32, order), launches
        with contextlib.suppress(KeyboardInterrupt):
            ow.index_add(x, indices, updates, axis=axis, out=x)
            break
        assert not x.any() or (x == counts).all()
    assert launches > 1
    assert (x == counts).all()


def test_a_signal_ends_a_long_reduction_by_groups(left):
    groups = ow.Groups(np.arange(512), size=512)
    values, out, left[0] = np.ones((512, 1024), np.float32), np.zeros((512, 1024), np.float32), 1
    with pytest.raises(KeyboardInterrupt):
        ow.group_reduce(values, groups, out=out)
    assert (out[0, 0], out[-1, -1]) == (1, 0)


def test_numpys_headers_say_what_the_kernels_assume():
    def header(name):
        return re.sub(r"/\*.*?\*/", "", Path(np.get_include(), "numpy", name).read_text(), flags=re.DOTALL)

    def fields(struct):
        return re.findall(r"(\w+);", header("ndarraytypes.h").partition(f"struct {struct} {{")[2])

    assert int(re.search(r"NPY_ABI_VERSION (\w+)", header("_numpyconfig.h"))[1], 16) == cpython._NUMPY_ABI
    table = dict(re.findall(r"#define (\w+) \\\n.*\n\s*PyArray_API\[(\d+)\]", header("__multiarray_api.h")))
    assert int(table["PyArray_NewFromDescr"]) == cpython._NEW_FROM_DESCR
    assert int(table["PyArray_GetNDArrayCVersion"]) == cpython._ABI_OF_NUMPY
    assert fields("tagPyArrayObject_fields")[:7] == ["data", "nd", "dimensions", "strides", "base", "descr", "flags"]
    assert " ".join(fields("_PyArray_Descr")[:8]) == "typeobj kind type byteorder _former_flags type_num flags elsize"
    assert {np.dtype(code).num for code in np.typecodes["All"] if np.dtype(code).kind in "biufc"} == {*range(17), 23}
    assert re.search(r"NPY_ARRAY_WRITEABLE\s+0x0400", header("ndarraytypes.h"))


def with_changing_numbers():
    usual = ("multiply", "x2", "float16"), ("less", "x1", "int8"), ("logical_and", "x2", "float16")
    for function in builtin_functions():
        inputs = ow.declaration(function).inputs
        for name in (name for name, each in inputs.items() if each.as_tensor):
            for dtype in inputs[name].dtype.choices:
                marks = () if (function.__name__, name, dtype.name) in usual else pytest.mark.exhaustive
                if dtype.name in ("float16", "bfloat16", "float64", "int8", "uint64"):
                    yield pytest.param(function, name, dtype, id=f"{function.__name__}-{name}-{dtype}", marks=marks)


@pytest.mark.parametrize(("function", "name", "dtype"), list(with_changing_numbers()))
def test_changing_numbers_share_a_plan_and_give_the_same_bits(function, name, dtype, monkeypatch):
    x = np.arange(-20, 20).astype(dtype.numpy)
    given = {each: x > 3 if each == "condition" else x for each in ow.declaration(function).inputs}

    def results():
        forget_plans()
        numbers._met.clear()
        for number in (0, 1, 3, 100, -7, 2049, 2**64 - 1, 0.1, -0.0, 1e-7, 1e-50, 7e4, -np.inf, np.nan):
            with contextlib.suppress(ow.OpError):
                y = function(**given | {name: number})
                yield number, y.dtype, y.tobytes()

    planned = list(results())
    monkeypatch.setattr(numbers, "_FEW", 0)
    assert list(results()) == planned
    function(**given | {name: 53}), function(**given | {name: 54})
    assert "planned" not in python_functions_run_by(
        lambda: function(**given | {name: 55.0 if dtype.kind == "float" else 55})
    )
