"""A call's bits do not depend on the calls before it, and a size that is new needs no new script."""

import gc
import hashlib
import json
import sys
import traceback
import tracemalloc
import zlib

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow
from opwright.backends.cpu.runtime import replay
from opwright.backends.cpu.runtime.memory import forget_blocks
from opwright.bench.drawn import LAYOUTS, POSITIONS, RandomDraw, laid_out
from opwright.bench.workloads import suite_by_operator, swept_by
from opwright.core.symbols import Symbol
from opwright.ops import builtin_functions
from opwright.testing.judge import flatten

pytestmark = pytest.mark.skipif(not replay.IS_ON, reason="nothing is replayed")

FUNCTIONS = [
    pytest.param(function, id=function.__name__, marks=pytest.mark.samples_elementwise)
    for function in builtin_functions()
    if function.__name__ in suite_by_operator()
    and function.__name__ in swept_by(suite_by_operator()[function.__name__])
]


class SeriesDraw(RandomDraw):
    """The calls of a series make the same choices, and so share a signature. Only their sizes differ."""

    def __init__(self, series, call, dtype, position, elements):
        super().__init__("mid", call, str(series), dtype, position)
        self.choices, self.range = np.random.default_rng(series), elements

    def one_of(self, *choices):
        return choices[self.choices.integers(len(choices))]

    def few(self, most):
        return int(self.choices.integers(2, min(most, 9) + 1))

    def elements(self, bytes_each=0):
        return self.between(*self.range)


def series_of(name, series, calls, elements):
    maker, dtypes, *arguments = swept_by(suite_by_operator()[name])[name]
    rng = np.random.default_rng([series, zlib.crc32(name.encode())])
    every = [each for width in dtypes for each in width]
    dtype = "float32" if "float32" in every and not series else str(rng.choice(every))
    position, layout = str(rng.choice(POSITIONS)), str(rng.choice(LAYOUTS))
    for call in range(1, calls + 1):
        yield laid_out(maker(SeriesDraw(series, call, dtype, position, elements), *arguments), layout)


def result_of(name, problem):
    inputs = problem.ours(list(problem.inputs))
    return getattr(ow, name)(*inputs, **problem.attributes, **({"out": inputs[0]} if problem.in_place else {}))


def digests(name, exhaustive):
    """From a few elements to past the sizes at which threads, tiles and tables come in."""
    found = []
    for series in range(6 if exhaustive else 1):
        for problem in series_of(name, series, 60 if exhaustive else 30, (8, 600_000)):
            results = flatten(result_of(name, problem))
            found.append([f"{y.dtype} {y.shape} {hashlib.sha256(y.tobytes()).hexdigest()}" for y in results])
    return found


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_series_of_sizes_gives_the_bits_of_a_process_with_no_replays(function, exhaustive):
    found = digests(function.__name__, exhaustive)
    source = f"""
        import json
        from backends.cpu.runtime.test_changing_sizes import digests
        print(json.dumps(digests({function.__name__!r}, {exhaustive})))
    """
    assert found == json.loads(run_python(source, OPWRIGHT_REPLAY=0))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its caches")
def test_the_smallest_caches_change_no_bit(exhaustive):
    names = ["group_reduce", "index_add", "sum", "avg_pool1d", *["softmax", "cumsum", "transpose", "add"] * exhaustive]
    source = f"""
        import json, pathlib
        read_text = pathlib.Path.read_text
        pathlib.Path.read_text = lambda path, *a, **k: "1K" if path.name == "size" else read_text(path, *a, **k)
        from backends.cpu.runtime.test_changing_sizes import digests
        print(json.dumps([digests(name, {exhaustive}) for name in {names}]))
    """
    assert [digests(name, exhaustive) for name in names] == json.loads(run_python(source))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_long_axis_is_fixed(function, monkeypatch):
    """Each of its lengths would need a script of its own. A guard may bound a size, which a variant then fixes."""

    def fixing(symbol, index=Symbol.__index__):
        if symbol.example > 300 and symbol.high - symbol.low > 1024:
            fixed_at.append(traceback.format_stack(limit=12))
        return index(symbol)

    fixed_at = []
    monkeypatch.setattr(Symbol, "__index__", fixing)
    monkeypatch.setattr(Symbol, "__int__", fixing)
    for problem in series_of(function.__name__, 0, 12, (20_000, 100_000)):
        # An axis whose length is the number of arrays cannot but be fixed.
        if len(problem.arrays) + len(problem.call(function).outputs) < 100:
            result_of(function.__name__, problem)
    assert not fixed_at, "".join(fixed_at[0])


def test_scripts_and_memory_stay_level_over_many_sizes():
    rng, values = np.random.default_rng(0), np.ones((20_000, 4), np.float32)
    ids = rng.integers(0, 500, len(values))

    def memory_after_many():
        for count, size in rng.integers(500, len(values), (1000, 2)).tolist():
            ow.gather(ow.group_reduce(values[:count], ids[:count], size=size, reduce="mean"), ids[:count])
            ow.avg_pool1d(values[:count], ksize=4, axis=0)
        forget_blocks()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    memory_after_many()
    tracemalloc.start()
    try:
        assert memory_after_many() < 100_000
    finally:
        tracemalloc.stop()
