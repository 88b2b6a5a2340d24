"""How many launches a call takes, and that each family compiles for AMD's cards too."""

import re

import gpu_bits
import pytest
import test_layout
import test_pooling
from gpu_scenarios import LARGE, Scenario, _scatter
from group_scenarios import Grouped, edges, reducing

FOLD = ["_fold_segments", "_merge_pieces"]
LAUNCHES = [
    (_scatter("float32", (100_000,), 1_000_000), ["_check_indices", "sort", "_find_offsets", *FOLD]),
    (_scatter("float32", (1500, 128), 3300, in_place=False), ["_rank", *FOLD]),
    (reducing("mean", "float32", (1_000_000, 2), "Groups", 100_000), FOLD),
    (reducing("max", "float32", (90, 128), "Groups"), FOLD[:1]),
    (Scenario("top_k", "float32", ((100, 64),), {"k": 8}), ["_keys"]),
    (Scenario("top_k", "float32", ((4, 128_000),), {"k": 50}), ["_keys"] * 3),
    (Scenario("hamming_topk", "uint8", ((3, 32), (10_000, 32)), {"k": 10}), ["_distances", "_keys", "_distances"]),
    (Scenario("softmax", "float32", ((4, 16_384),)), ["each_row"]),
    (Scenario("softmax", "bfloat16", ((4, 1_000_000),)), ["each_row", "_fold", "each_row", "_fold", "each_row"]),
]


@pytest.mark.parametrize(("scenario", "kernels"), LAUNCHES, ids=[str(each) for each, _ in LAUNCHES])
def test_launches(compiler, scenario, kernels):
    assert compiler("launches", scenario) == kernels


def test_a_running_sum_takes_few_shuffles(compiler):
    ((_, ptx, _),) = compiler("compiled", Scenario("cumsum", "float32", ((64, 8192),), {"axis": 1}))
    assert ptx.count("shfl.") < 50


def test_new_sizes_compile_nothing(compiler):
    """Triton would make a variant for each size that is a multiple of 16."""
    sizes = [(1500, 3300), (1504, 3301), (1501, 3312), (1600, 3200)]
    for make in (
        lambda size, count: edges("sum", "float32", (size, 128), (count,), "random", size),
        lambda size, count: Grouped("group_softmax", "float32", ((count, 8), (count,)), {"size": size}),
        lambda size, count: Grouped("gather_dot", "float32", ((size, 64), (count,)) * 2),
        lambda size, count: Scenario("gather", "float32", ((size, 128), (count,))),
    ):
        assert len({compiler("variants", make(*each)) for each in sizes}) == 1


EACH_FAMILY = [
    *LARGE,
    *{each.operator: each for each in gpu_bits.scenarios()}.values(),
    *test_layout.STRATEGIES[::3],
    *test_pooling.SCENARIOS[::4],
    _scatter("float64", (50, 3), 400),
    edges("var", "float16", (500, 8, 16), (400, 8), "Groups", 500),
    Grouped("group_softmax", "float32", ((16, 8), (16,)), {"size": 5}, "Groups"),
    Grouped("gather_dot", "float16", ((500, 8, 16), (4096,)) * 2, {"keep": 1}, "Groups"),
    *(Scenario(name, "float32", ((64, 1024),)) for name in ("sum", "argmax", "cumsum", "log_softmax", "tan", "floor")),
    Scenario("index_copy", "float32", ((50, 8), (9,), (9, 8))),
    Scenario("matmul_absorbing", "float16", ((40, 5), (5, 33))),
    Scenario("prod", "float32", ((64, 1024),)),
    Scenario("remainder", "float64", ((4096,), 3)),
    Scenario("popcount", "uint64", ((4096,),)),
]


@pytest.mark.parametrize("scenario", EACH_FAMILY, ids=str)
def test_compiles_for_gfx942(compiler, scenario):
    kernels = compiler("for_gfx942", scenario)
    assert kernels
    for name, assembly in kernels:
        assert "gfx942" in assembly
        assert re.search(r"amdhsa_float_denorm_mode_32 3", assembly), f"{name} flushes subnormal numbers"
        assert not re.search(r"atomic_\w*f(16|32|64)", assembly), name
