"""Tables for operators whose rules raise oddly, and for names that only look like ours."""

import pytest
from typer.testing import CliRunner

import opwright as ow
from opwright.cli.main import app
from opwright.core.registry import FUNCTIONS
from opwright.loops import Map
from opwright.scalar import element
from opwright.tables import mapping


@pytest.fixture
def declare():
    def matrix_operator(refusal, lower=lambda x, y: Map(element(x), y)):
        def shape(x):
            if len(x.shape) != 2:
                raise refusal(x)
            return x.shape

        T = ow.DTypeVar("float32")

        @ow.operator(
            inputs={"x": T}, outputs={"y": T}, shape=shape, lower=lower, oracle=lambda x: x, cases=[ow.case((2, 3))]
        )
        def of_matrix(x): ...

    mapping._find_function.cache_clear()
    yield matrix_operator
    del FUNCTIONS["of_matrix"]
    mapping._find_function.cache_clear()


@pytest.mark.parametrize(
    "refusal",
    [
        lambda x: ow.ShapeError("x", x.shape, "rank 2"),
        lambda x: ow.ShapeError(x, len(x.shape), 2),
        lambda x: ow.ShapeError("x must be a matrix"),
    ],
)
def test_a_refusal_of_any_parts_gives_a_whole_table(declare, cases, run, refusal):
    declare(refusal)
    path = cases("of_matrix", "--count", 64)
    assert run(path).statuses == ["passed"] * 64
    assert "ERROR_INVALID_TENSOR_DIM" in path.read_text() and "ERROR_INVALID_PARAM" not in path.read_text()


@pytest.mark.parametrize("to_file", [True, False])
def test_a_rule_that_crashes_is_named_and_leaves_no_table(declare, tmp_path, to_file):
    declare(lambda x: KeyError("rank"))
    (path := tmp_path / "table.csv").write_text("earlier")
    result = CliRunner().invoke(app, ["cases", "of_matrix", *["--out", str(path)] * to_file], catch_exceptions=False)
    assert (result.exit_code, result.stdout, path.read_text()) == (2, "", "earlier")
    assert f"KeyError('rank') at {__file__}:" in result.stderr


def test_a_faulty_loop_does_not_pass_for_a_refusal(declare, table, run):
    declare(ow.ShapeError, lambda x: Map(element(x), ow.Spec((6,), "float64")))
    row = {"OpName": "of_matrix", "OpParam": "{}", "InDType": "float", "InShape": "2,3"}
    assert run(table(row, row | {"ExpectedError": "I:ERROR_INVALID_TENSOR_DIM"})).statuses == ["failed"] * 2


def test_atbs_namesakes_of_our_operators_are_unsupported(table, run):
    pad = {"OpParam": '{"pads": [1, 1]}', "InDType": "float", "InShape": "3"}
    matmul = {"OpParam": "{}", "InDType": "float;float", "InShape": "3,3;3,3"}
    refusal = pad | {"ExpectedError": "C:ERROR_INVALID_PARAM"}
    rows = {"PadOperation": pad, "padoperation_0_1": refusal, "MatmulOperation": matmul, "Pad": pad, "Matmul": matmul}
    ran = run(table(*(row | {"OpName": name} for name, row in rows.items())))
    assert ran.statuses == ["unsupported"] * 3 + ["passed"] * 2
