"""Each family compiles for sm_90, into code that keeps the contract and moves memory in wide pieces."""

import re

import pytest
from gpu_scenarios import LARGE, SCENARIOS, Scenario

from opwright.ops import builtin_functions

# Atomics, approximate division, and flushing tiny values to zero.
FORBIDDEN = re.compile(r"\b(?:atom|red)\.\S*|\S*\.(?:approx|full|ftz)\b")

# With the large ones, these take each branch that a kernel decides while it compiles.
WIDE = [
    each
    for each in SCENARIOS
    if each.dtype in ("float64", "bool", "int8", "complex128") or 1300 in each.attributes.values()
]


def check(kernels, has_formula=False):
    """Only a formula may hold a fused multiply-add, which is then its own."""
    assert kernels
    for name, ptx, _ in kernels:
        assert ".target sm_90" in ptx
        assert FORBIDDEN.findall(ptx) == [] and (has_formula or "fma." not in ptx), name


@pytest.mark.parametrize("scenario", LARGE, ids=str)
def test_aligned_rows_move_as_vectors(compiler, scenario):
    kernels = compiler("compiled", scenario)
    check(kernels)
    assert [name for name, _, resources in kernels if resources["STACK"]] == [], "registers spill"
    if scenario.shapes[0] != (64,):  # Rows of one element have nothing to move together.
        ptx = next(ptx for name, ptx, _ in kernels if name not in ("_check_indices", "_find_offsets"))
        assert re.search(r"(ld|st)\.global\.(v4\.b32|v2\.b64)", ptx)


@pytest.mark.parametrize("scenario", WIDE, ids=str)
def test_with_64_bit_offsets(compiler, scenario):
    check(compiler("compiled", scenario, True))


def test_two_printed_functions_with_arguments_of_one_shape_stay_two(compiler):
    """They are the start and the step of a maximum, and those of a sum."""
    assert compiler("printed_functions", Scenario("softmax", "float32", ((5, 2),))) == 4


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_strided_inputs_translate(compiler, scenario):
    assert compiler("translates_strided", scenario)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "name", [each.__name__ for each in builtin_functions() if not each.__name__.endswith("matmul")]
)
def test_declared_cases_translate_where_sizes_are_one(compiler, name):
    only_calls_pytorch = name in ("factorize", "factorize_columns", "unique", "sort", "argsort", "searchsorted")
    assert (compiler("translates_with_sizes_of_one", name) == 0) == only_calls_pytorch
