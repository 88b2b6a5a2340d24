"""The copy kernels: each strategy's answers, and its code for sm_90."""

import re

import pytest
from gpu_scenarios import Scenario

STRATEGIES = [
    Scenario("transpose", "float16", ((2, 70, 67),), {"axes": (0, 2, 1)}),
    Scenario("transpose", "complex128", ((5, 3, 4),)),
    Scenario("concat", "uint8", ([(50, 2)] * 3,), {"axis": 1}),
    Scenario("concat", "complex128", ([(5, 2), (5, 0), (5, 7)],), {"axis": 1}),
    Scenario("split", "float32", ((9, 6, 2),), {"num": 3, "axis": 1}),
    Scenario("pad", "complex128", ((3, 4),), {"pads": (1, 0, -1, 2), "value": -1.5}),
    Scenario("pad", "float32", ((3, 4),), {"pads": (1, 0, 9, 2), "mode": "symmetric"}),
    Scenario("pad", "float16", ((2, 11, 70),), {"pads": (0, 0, 1, 1, 1, 1)}),
    Scenario("format_cast", "int8", ((19, 40),), {"source": "ND", "target": "FRACTAL_NZ"}),
    Scenario("take_along_axis", "complex128", ((1, 4, 5), (2, 3, 1)), {"axis": 1}),
    Scenario("put_along_axis", "float16", ((3, 5, 2), (3, 400, 1), (3, 400, 2)), {"axis": 1}),
    Scenario("index_copy", "complex128", ((2, 5, 3), (9,), (2, 9, 3)), {"axis": 1}),
]

ALIGNED = [
    Scenario("transpose", "float16", ((512, 1024),)),
    Scenario("transpose", "bfloat16", ((2, 512, 16, 64),), {"axes": (0, 2, 1, 3)}),
    Scenario("pad", "float32", ((64, 256),), {"pads": (0, 0, 0, 16), "value": 1}),
]


@pytest.mark.parametrize("scenario", STRATEGIES, ids=str)
def test_strategy(device, scenario):
    device("scenario", scenario)


@pytest.mark.parametrize("scenario", ALIGNED, ids=str)
def test_aligned_rows_move_as_vectors(compiler, scenario):
    for name, ptx, resources in compiler("compiled", scenario):
        assert not resources["STACK"], name
        assert re.search(r"st\.global\.(v4\.b32|v2\.b64)", ptx), name
        assert "ld.global" not in ptx or re.search(r"ld\.global\.(v4\.b32|v2\.b64)", ptx), name


def test_the_only_atomic_is_a_maximum_of_integers(compiler):
    kernels = compiler("compiled", STRATEGIES[-1], True)
    assert {"_find_last", "_take_along"} <= {name for name, _, _ in kernels}
    atomics = [each for _, ptx, _ in kernels for each in re.findall(r"\b(?:atom|red)\.\S*", ptx)]
    assert atomics
    assert all(each.endswith(".max.s32") for each in atomics)
