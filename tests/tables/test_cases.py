import math

import pytest
from typer.testing import CliRunner

import opwright as ow
from opwright.cli.main import app
from opwright.ops import builtin_functions
from opwright.tables.atb import OPERATIONS
from opwright.tables.reader import read_table
from opwright.tables.row import parse_row

NAMES = [*(operation.name for operation in OPERATIONS), *(function.__name__ for function in builtin_functions())]


def rows_of(path):
    return [parse_row(record) for record in read_table(path)]


@pytest.mark.parametrize("name", NAMES)
def test_a_generated_table_passes(name, cases, run):
    ran = run(cases(name, "--count", 64 if name.endswith("Operation") else 16), "--shrink", 0)
    assert ran.code == 0, ran.stdout
    assert any(not row["message"] for row in ran.rows)


@pytest.mark.parametrize("name", ["adjacent_difference", "index_add", "astype"])
def test_by_default_every_dtype_combination_computes_something(name, cases):
    operator = ow.declaration(getattr(ow, name))
    declared = {tuple(each[tensor] for tensor in operator.tensors) for each in operator.dtype_combinations()}
    rows = [row for row in rows_of(cases(name)) if not row.expected_error and all(spec.size for spec in row.specs)]
    assert {(*(spec.dtype for spec in row.specs), *row.outputs.dtypes) for row in rows} == declared


def test_a_table_has_edge_sizes_varied_attributes_and_every_kind_of_refusal(cases):
    rows = rows_of(cases("index_add", "--count", 400))
    valid = [row for row in rows if not row.expected_error]
    assert [row.number for row in rows] == list(range(1, 401))
    assert {size for row in valid for spec in row.specs for size in spec.sizes} >= {0, 1, 15, 16, 17, 64, 65}
    assert {len(row.specs[0].sizes) for row in valid} >= {1, 2, 3}
    assert {row.parameters.get("axis") for row in valid} >= {-2, -1, 0, 1}
    assert {row.inputs[0].generator for row in valid} == {"random", "special"}
    assert {row.expected_error for row in rows} == {
        *(None, "C:ERROR_INVALID_PARAM", "S:ERROR_CANN_ERROR", "I:ERROR_INVALID_IN_TENSOR_NUM"),
        *(f"I:ERROR_INVALID_TENSOR_{name}" for name in ("INI_MATCH", "DIM", "DIM_NUM")),
    }


def test_by_default_each_axis_crosses_tiles_and_cores(cases):
    shapes = [row.specs[0].sizes for row in rows_of(cases("softmax", large=None)) if not row.expected_error]
    large = [shape for shape in shapes if math.prod(shape) > 1 << 14]
    assert 8 <= len(large) <= 12 and 1 << 20 < max(map(math.prod, large)) <= 1_100_000
    assert max(shape[0] for shape in large) > 1 << 16 and max(shape[-1] for shape in large) > 1 << 16
    assert any(sorted(shape)[-1] > 8192 and sorted(shape)[-2] > 96 for shape in large if len(shape) > 1)


@pytest.mark.parametrize("name", ["IndexAddOperation", "matmul", "compare_and_bitpack", "avg_pool1d_backward"])
def test_large_rows_keep_their_shapes_linked_and_pass(name, cases, run):
    path = cases(name, "--count", 2, large=2)
    assert max(size for row in rows_of(path) for spec in row.specs for size in spec.sizes) > 1 << 16
    assert run(path).statuses == ["passed"] * 2


def test_a_tensor_whose_shape_follows_from_another_s_is_resized_with_it(cases):
    rows = rows_of(cases("avg_pool1d_backward", "--count", 80))
    assert len({row.specs[0].shape for row in rows if not row.expected_error}) > 30


def test_operands_that_promote_get_mixed_dtypes(cases):
    assert any(len({spec.dtype for spec in row.specs}) > 1 and not row.expected_error for row in rows_of(cases("add")))


def test_a_table_for_atb_has_no_empty_tensor_and_no_rank_0(cases):
    path = cases("ReduceOperation", "--no-special")
    assert all(spec.sizes and spec.size for row in rows_of(path) for spec in row.specs)
    assert "special" not in path.read_text()


def test_the_seed_decides_the_table_and_without_out_it_is_printed(cases):
    text = cases("Unpack", "--count", 30).read_text()
    assert CliRunner().invoke(app, ["cases", "Unpack", "--count", "30", "--large", "0"]).stdout == text
    assert cases("Unpack", "--count", 30, "--seed", 1).read_text() != text


def test_too_few_rows_for_every_dtype_get_a_note():
    result = CliRunner().invoke(app, ["cases", "index_add", "--count", "3"])
    assert (result.exit_code, result.stdout.count("\n")) == (0, 4)
    assert f"{len(list(ow.declaration(ow.index_add).dtype_combinations()))} dtype combinations" in result.stderr


@pytest.mark.parametrize("arguments", [["nothing"], ["sum", "--count", "0"], ["sum", "--out", "."]])
def test_bad_arguments_exit_with_2(arguments):
    assert CliRunner().invoke(app, ["cases", *arguments]).exit_code == 2
