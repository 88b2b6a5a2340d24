"""The row-wise loop's strategies, on the card or in the interpreter, and its code for the cards."""

import re

import pytest
from gpu_rows import Rows
from test_machine_code import check

HELD = [
    Rows("softmax", "float16", (70, 3, 1)),
    Rows("norm", "float32", (5, 300, 1)),
    Rows("norm", "bfloat16", (2, 9, 21)),
    Rows("backward", "float32", (1100, 2, 1)),
    Rows("flags", "int8", (3, 40, 2)),
    Rows("statistics", "float64", (3, 20, 1)),
]
IN_PIECES = [
    Rows("softmax", "float32", (2, 600, 20)),
    Rows("norm", "float64", (1, 8200, 1)),
    Rows("backward", "float32", (2, 8200, 1)),
    Rows("flags", "int16", (2, 530, 17)),
    Rows("statistics", "float32", (1, 140, 17)),
]


@pytest.mark.parametrize("rows", HELD + IN_PIECES, ids=str)
def test_strategy(device, rows):
    device("gpu_rows.agrees_with_the_reference", rows)


def test_a_fused_function(device):
    device("gpu_rows.a_fused_function_serves_new_sizes")


def test_a_program_adds_up_several_tiles_of_rows(device):
    device("gpu_rows.with_few_programs", Rows("backward", "float64", (45, 100, 1)))


@pytest.mark.parametrize(
    ("rows", "launches"),
    [
        (Rows("softmax", "float32", (64, 16_384, 1)), ["each_row"]),
        (Rows("norm", "bfloat16", (4096, 768, 1)), ["each_row"]),
        (Rows("standardised", "float32", (4096, 2048, 1)), ["each_row"]),
        (Rows("backward", "float32", (1024, 4096, 1)), ["each_row", "_fold", "_fold"]),
        (Rows("softmax", "float16", (4, 1 << 20, 1)), ["each_row", "_fold", "each_row", "_fold", "each_row"]),
    ],
    ids=str,
)
def test_machine_code(compiler, rows, launches):
    kernels = compiler("gpu_rows.compiled", rows)
    check(kernels, has_formula=rows.formula in ("softmax", "standardised"))
    assert [name for name, _, _ in kernels] == launches
    assert not any(resources["STACK"] for name, _, resources in kernels if name == "each_row"), "registers spill"
    assert re.search(r"ld\.global\.v[24]\.b(32|64)", kernels[0][1])


@pytest.mark.parametrize("rows", [Rows("flags", "uint8", (1, 5, 3)), Rows("backward", "float64", (1, 2, 1))], ids=str)
def test_sizes_that_are_compiled_in(compiler, rows):
    check(compiler("gpu_rows.compiled", rows), has_formula=True)


def test_compiles_for_gfx942(compiler):
    (_, assembly), *_ = compiler("gpu_rows.compiled", Rows("backward", "float16", (4096, 512, 1)), "hip")
    assert "gfx942" in assembly
    assert not re.search(r"atomic_\w*f(16|32|64)", assembly)
