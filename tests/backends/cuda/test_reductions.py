"""The reduce family's strategies, on the card or in the interpreter, and its code for sm_90."""

import re

import pytest
from gpu_scenarios import Scenario
from test_machine_code import check


def scenario(name, dtype, shape, **attributes):
    return Scenario(name, dtype, (shape,), attributes)


SCENARIOS = [
    scenario("sum", "float32", (33_000,)),
    scenario("mean", "bfloat16", (270, 70), axis=0),
    scenario("sum", "int8", (3, 40, 2, 5), axis=(0, 2)),
    scenario("prod", "int32", (5, 70), axis=1),
    scenario("all", "bool", (270, 70), axis=0),
    scenario("argmax", "int8", (270, 70), axis=0),
    scenario("argmin", "float16", (30, 1100)),
    scenario("cumsum", "float32", (3, 1500), exclusive=True, reverse=True),
    scenario("cumsum", "uint8", (2, 140, 70), axis=1),
    scenario("var", "float64", (270, 70), axis=0, ddof=1),
    scenario("logsumexp", "float32", (270, 70), axis=0, skip_nan=True),
    scenario("prod", "float32", (270, 70), axis=0),
    scenario("max", "float16", (270, 70), axis=0, skip_nan=True),
    scenario("cumprod", "float32", (2, 70), axis=1, exclusive=True),
    scenario("cummin", "int8", (140, 3), axis=0, reverse=True),
    scenario("softmax", "float16", (2, 4200)),
    scenario("softmax", "bfloat16", (2, 17_000)),
    scenario("log_softmax", "float64", (300, 32), axis=0),
    scenario("log_softmax", "float32", (300, 20), axis=0),
    scenario("log_softmax", "float64", (40, 33)),
]
COMPILED = [
    scenario("sum", "float32", (64, 1 << 16), axis=1),
    scenario("prod", "int8", (64, 64), axis=1),
    scenario("argmax", "bfloat16", (1024, 1024), axis=0),
    scenario("cumsum", "float32", (64, 8192), axis=1),
    scenario("std", "float32", (64, 4096), axis=1),
    scenario("cumprod", "float32", (4, 1 << 15), axis=1),
    scenario("cummax", "float16", (64, 1024), axis=1),
    scenario("log_softmax", "float16", (64, 1024)),
    scenario("softmax", "float32", (4, 8192)),
]


@pytest.mark.parametrize("chosen", SCENARIOS, ids=str)
def test_strategy(device, chosen):
    device("scenario", chosen)


def test_a_few_hundred_long_rows_get_a_tile_that_compiles(compiler):
    assert compiler("variants", scenario("sum", "float32", (150, 1 << 18), axis=0))


@pytest.mark.parametrize("chosen", COMPILED, ids=str)
def test_machine_code(compiler, chosen):
    kernels = compiler("compiled", chosen)
    check(kernels, has_formula=True)
    for name, _, resources in kernels:
        assert not resources["STACK"], f"{name} spills registers"
    assert re.search(r"ld\.global\.v[24]\.b(32|64)", kernels[0][1])
