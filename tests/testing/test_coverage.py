"""The variants that are found by planning are those that real calls use."""

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow
from opwright.backends.cpu import SHARED_VARIANTS
from opwright.backends.cpu.jit.variants import Variant
from opwright.bench import sweep
from opwright.core.handlers import forget_plans
from opwright.testing.coverage import variants_of

USUAL = ["add", "sum", "transpose", "gather", "top_k"]
OTHERS = ["cumsum", "softmax", "concat", "unpack", "pad", "compress", "run_length_decode", "avg_pool2d_backward"]


@pytest.fixture
def used(monkeypatch):
    variants, address = set(), Variant.address
    monkeypatch.setattr(Variant, "address", lambda variant: variants.add(variant) or address(variant))
    forget_plans()
    return variants


def found_for(function, dtype):
    operator = ow.declaration(function)
    first = next(iter(operator.inputs))
    combinations = (each for each in operator.dtype_combinations() if each[first].name == dtype)
    return {*variants_of(operator, combinations), *SHARED_VARIANTS}


@pytest.mark.exhaustive(name=OTHERS)
@pytest.mark.parametrize("name", USUAL + OTHERS)
def test_the_calls_of_the_sweep_use_only_variants_that_are_found(name, used):
    function = getattr(ow, name)
    for case in sweep.cases(name, "numpy", seed=3, draws=6):
        if case.size != "large":
            problem = case._replace(dtype="float32").problem()
            function(*problem.inputs, **problem.attributes)
    assert used.difference(SHARED_VARIANTS)
    assert used <= found_for(function, "float32")


def test_a_variant_that_only_a_retry_needs_is_found(used):
    x = np.full(1000, 3e38, np.float32)
    ow.mean(np.ones_like(x))
    at_first = set(used)
    assert np.isfinite(ow.mean(x))  # Its sum overflows in float32.
    assert at_first < used <= found_for(ow.mean, "float32")


def test_the_search_ends_though_each_small_window_has_a_variant():
    assert len(found_for(ow.max_pool1d, "uint8")) < 100


def test_the_search_compiles_nothing_and_starts_no_thread(tmp_path):
    source = """
        import psutil, opwright as ow
        from opwright.testing.coverage import variants_of
        operator, threads = ow.declaration(ow.softmax), psutil.Process().num_threads()
        print(bool(variants_of(operator, operator.dtype_combinations())), psutil.Process().num_threads() - threads)
    """
    assert run_python(source, OPWRIGHT_CACHE_DIR=tmp_path) == "True 0"
    assert not list(tmp_path.iterdir())
