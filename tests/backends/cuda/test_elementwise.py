"""Elementwise operators on the CUDA backend: broadcasts, each formula's special values, and their machine code."""

import re

import pytest
from gpu_scenarios import Scenario
from test_machine_code import check

SCENARIOS = [
    Scenario("add", "float16", ((3, 40, 48), (48,))),
    Scenario("divide", "float32", ((700, 1), (3,))),
    Scenario("clip", "int16", ((2, 3, 50), (3, 1), ())),
]
FLOAT_FUNCTIONS = """exp expm1 sinh tanh silu softplus log log2 acosh atanh power sin tan acos atan2 erf erfc gelu rsqrt
remainder floor_divide round trunc negative maximum"""


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_broadcast(device, scenario):
    device("scenario", scenario)


@pytest.mark.parametrize("name", FLOAT_FUNCTIONS.split())
def test_a_formula_gives_the_cpus_bits(device, name):
    for dtype in ("float32", "float64"):
        device("gpu_map.agrees_with_the_cpu", name, dtype)


@pytest.mark.parametrize("name", ["floor_divide", "fmod", "right_shift", "left_shift", "power"])
def test_integer_edges(device, name):
    for dtype in ("int8", "uint32", "int64", "uint64"):
        device("gpu_map.integer_edges", name, dtype)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_float64_becomes_a_half_with_one_rounding(device, half):
    device("gpu_map.rounds_once", half)


@pytest.mark.parametrize("float8", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_converts_as_ml_dtypes_does(device, float8):
    device("gpu_map.converts_float8", float8)


def test_rows_are_quantized_to_float8(device, compiler):
    scenario = Scenario("quantize", "bfloat16", ((5, 40),), {"dtype": "float8_e4m3fn"})
    device("scenario", scenario)
    assert compiler("compiled", scenario)


def test_float8_is_padded_with_a_number(device):
    device("scenario", Scenario("pad", "float8_e5m2", ((40,),), {"pads": (1, 2), "value": 0.3}))


PLAIN = [
    SCENARIOS[0],
    Scenario("round", "float32", ((4096,),)),
    Scenario("floor", "float32", ((4096,),)),
    Scenario("power", "int8", ((4096,), (4096,))),
    Scenario("popcount", "int16", ((4096,),)),
    Scenario("logical_not", "bool", ((4096,),)),
    Scenario("astype", "float64", ((4096,),), {"dtype": "bfloat16"}),
    Scenario("astype", "float8_e4m3fn", ((4096,),), {"dtype": "float8_e5m2"}),
    Scenario("astype", "float64", ((4096,),), {"dtype": "float8_e4m3fn"}),
]
FORMULAS = [
    Scenario("gelu", "bfloat16", ((4096,),)),
    Scenario("tan", "float32", ((4096,),)),
    Scenario("acos", "float64", ((4096,),)),
    Scenario("remainder", "float32", ((4096,), 3)),
    Scenario("floor_divide", "int64", ((4096,), 3)),
]


@pytest.mark.parametrize("scenario", PLAIN, ids=str)
def test_compiles_for_sm_90(compiler, scenario):
    check(compiler("compiled", scenario))


@pytest.mark.parametrize("scenario", FORMULAS, ids=str)
def test_a_formula_compiles_for_sm_90(compiler, scenario):
    """Its fused multiply-adds are its own. Anything approximate is the library's, for rare arguments."""
    ((_, ptx, _),) = compiler("compiled", scenario)
    assert ".target sm_90" in ptx
    assert "fma.rn" in ptx
    assert scenario.operator in ("tan", "remainder") or not re.search(r"\.(approx|full)\b", ptx)
    assert not re.search(r"(?<!approx)\.ftz\b", ptx)
