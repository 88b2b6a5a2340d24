"""Each family compiles for sm_90, into code that keeps the contract and moves memory in wide pieces."""

import re

import pytest
from gpu_scenarios import LARGE, SCENARIOS

# Atomics, fused multiply-adds, approximate division, and flushing tiny values to zero.
FORBIDDEN = re.compile(r"\b(?:atom|red|fma)\.\S*|\S*\.(?:approx|full|ftz)\b")

# With the large ones, these take each branch that a kernel decides while it compiles.
WIDE = [
    each
    for each in SCENARIOS
    if each.dtype in ("float64", "bool", "int8", "complex128") or 1300 in each.attributes.values()
]


def check(kernels):
    assert kernels
    for name, ptx, _ in kernels:
        assert ".target sm_90" in ptx
        assert FORBIDDEN.findall(ptx) == [], name


@pytest.mark.parametrize("scenario", LARGE, ids=str)
def test_aligned_rows_move_as_vectors(compiler, scenario):
    kernels = compiler("compiled", scenario)
    check(kernels)
    assert [name for name, _, resources in kernels if resources["STACK"]] == [], "registers spill"
    if scenario.shapes[0] != (64,):  # Rows of one element have nothing to move together.
        ptx = next(ptx for name, ptx, _ in kernels if name != "_survey")
        assert re.search(r"(ld|st)\.global\.(v4\.b32|v2\.b64)", ptx)


@pytest.mark.parametrize("scenario", WIDE, ids=str)
def test_with_64_bit_offsets(compiler, scenario):
    check(compiler("compiled", scenario, True))
