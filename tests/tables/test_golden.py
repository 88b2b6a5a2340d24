"""Tables for an operator that is known only by its definition file and a golden function."""

import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import opwright as ow
from opwright.cli.main import app
from opwright.core.registry import FUNCTIONS
from opwright.tables import mapping
from opwright.tables.golden.loading import load_golden
from opwright.tables.reader import read_table
from opwright.tables.row import parse_row
from opwright.tables.runner import verdict, with_trial
from opwright.tables.trial import Answer, Settings

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "rms_norm"
PROTO, CASES = HERE / "fixtures" / "golden_proto.h", HERE / "fixtures" / "rms_norm_case.json"
RMS_NORM = EXAMPLE / "rms_norm_proto.h", f"{EXAMPLE}/rms_norm.py:golden"
GOLDENS = runpy.run_path(HERE / "goldens.py")
ROTATE = "--shape", "3,5,8;5,4", "--attr", "mode=halves", "--attr", 'mode="pairs"'


def source_of(op):
    function = re.sub(r"\B([A-Z])", r"_\1", op).lower()
    return RMS_NORM if op == "RmsNorm" else (PROTO, f"{HERE}/goldens.py:{function}")


def options(definition, golden):
    return "--definition", str(definition), "--golden", golden


def invoke(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def valid_rows(path):
    return [row for row in map(parse_row, read_table(path)) if not row.expected_error]


def failures(path, op, flaws):
    """By flaw, the rows that a kernel with it fails. None is the right kernel."""
    found = {flaw: [] for flaw in (None, *flaws)}

    def judge(trial):
        for flaw, rows in found.items():
            outcome = verdict(trial, Answer(GOLDENS["answer"](op, flaw, trial.row.parameters, trial.inputs)))
            rows += [] if outcome.passed else [(trial.row, outcome.message)]
        return outcome

    for record in read_table(path):
        if "_case_" in record.cells["CaseName"]:
            outcome = with_trial(record, Settings(subject=judge), judge)
            assert outcome.cause != "raised" and outcome.status in ("passed", "failed"), outcome.message
    return found


def golden_failures(path, op, flaws):
    definition, golden = source_of(op)
    with mapping.knowing(load_golden(op, [definition], golden).golden):
        return failures(path, op, flaws)


FLAWS = {
    "SwiGlu": ["overflow", "halves", "slope"],
    "Gelu": ["other formula"],
    "LayerNorm": ["unbiased", "epsilon"],
    "Dense": ["first tile"],
    "Total": ["lost input"],
    "Lookup": ["even rows"],
    "Positives": ["zeros too"],
    "Rotate": ["ignored mode"],
}


@pytest.mark.parametrize("op", FLAWS)
def test_a_float32_kernel_passes_and_each_flawed_one_fails(op, cases):
    path = cases(op, *options(*source_of(op)), "--count", 100, *ROTATE * (op == "Rotate"))
    found = golden_failures(path, op, FLAWS[op])
    assert found.pop(None) == []
    assert [flaw for flaw, rows in found.items() if not rows] == []
    assert len({tuple(spec.shape for spec in row.specs) for row in valid_rows(path)}) > 40


def test_an_rms_norm_that_is_wrong_past_column_8192_is_caught(cases):
    path = cases("RmsNorm", *options(*RMS_NORM), "--count", 48, large=None)
    found = golden_failures(path, "RmsNorm", ["first tile's mean", "first tile's gamma"])
    assert found.pop(None) == []
    assert all(rows and all(row.specs[1].size > 8192 for row, _ in rows) for rows in found.values())
    # NumPy would take any gamma that broadcasts.
    assert all(row.specs[1].shape == row.specs[0].shape[-1:] for row in valid_rows(path))


@pytest.fixture
def declared_swi_glu():
    T = ow.DTypeVar("float32")

    def shape(x, dim):
        if x.length(dim) % 2:
            raise ow.ShapeError("x", x.shape, "an even size")
        return x.replacing(dim, x.length(dim) // 2)

    def oracle(x, dim):
        return GOLDENS["swi_glu"](x, dim=dim)

    @ow.operator(inputs={"x": T}, outputs={"y": T}, shape=shape, oracle=oracle, cases=[ow.case((6, 64), dim=-1)])
    def own_swi_glu(x, *, dim: int): ...

    yield "own_swi_glu"
    del FUNCTIONS["own_swi_glu"]
    mapping._find_function.cache_clear()


def test_an_operator_that_is_declared_by_its_oracle_is_judged_alike(declared_swi_glu, cases):
    found = failures(cases(declared_swi_glu, "--count", 100), "SwiGlu", FLAWS["SwiGlu"])
    assert found.pop(None) == [] and all(found.values())


def test_the_commands_take_both_options_and_a_failure_says_how_to_rerun(cases, run, tmp_path):
    path = cases("rms_norm", *options(*RMS_NORM), "--count", 16)
    assert run(path, *options(*RMS_NORM), "--impl", f"{EXAMPLE}/rms_norm.py:kernel").statuses == ["passed"] * 16
    assert invoke("test", path, *options(*RMS_NORM), "--dump", tmp_path / "work").exit_code == 0
    for expected in (tmp_path / "work").glob("*/*/expected*.bin"):
        expected.rename(expected.with_name(expected.name.replace("expected", "output")))
    assert run(path, *options(*RMS_NORM), "--results", tmp_path / "work", "--name", "*_case_*").code == 0

    (wrong := tmp_path / "wrong.py").write_text((EXAMPLE / "rms_norm.py").read_text().replace("(wide * rstd", "(wide"))
    (row,) = run(path, *options(*RMS_NORM), "--impl", f"{wrong}:kernel", "--case", 1).rows
    assert "_smallest" in json.dumps(row["smallest"])
    assert invoke(*shlex.split(row["rerun"])[1:], "--shrink", 0).stdout.endswith("0 passed, 1 failed\n")
    assert mapping.find_golden("RmsNorm") is None


@pytest.mark.parametrize("name", ["scale.json", "scale_proto.h", "scale_def.cpp", "scale.ini", "scale_binary.json"])
def test_every_format_of_definition_gives_a_table(name, cases, tmp_path):
    (definition,) = (HERE.parent / "cann" / "fixtures" / "scale").rglob(name)
    (tmp_path / "first.py").write_text("def f(x, *rest, **attributes):\n    print('noise')\n    return x\n")
    result = invoke("cases", "Scale", *options(definition, f"{tmp_path}/first.py:f"), "--count", 16)
    assert (result.exit_code, result.stdout.count("\n")) == (0, 17), result.stderr
    assert "|float16;" in result.stdout and "|float;" in result.stdout


def test_optional_inputs_dtype_attributes_and_ranges_are_varied_or_kept(cases):
    rows = valid_rows(cases("LayerNorm", *options(*source_of("LayerNorm")), "--range", "gamma=2,3"))
    assert {(len(row.inputs), "gamma" in row.parameters) for row in rows} == {(3, 0), (2, 0), (2, 1), (1, 0)}
    assert {row.inputs[1].bounds for row in rows if len(row.inputs) == 3} == {(2, 3)}
    rows = valid_rows(cases("Positives", *options(*source_of("Positives")), "--count", 8))
    assert {(row.parameters["dtype"], *map(str, row.outputs.dtypes)) for row in rows} == {
        ("int32",) * 2,
        ("int64",) * 2,
    }


def test_sizes_in_a_ratio_change_together(cases):
    rows = valid_rows(cases("Rotate", *options(*source_of("Rotate")), *ROTATE, "--count", 1, large=1))
    assert rows[0].specs[0].sizes[-1] == 2 * rows[0].specs[1].sizes[-1] > 1 << 16


@pytest.mark.parametrize("definitions", [[CASES], [CASES, RMS_NORM[0]]])
def test_a_table_starts_with_the_cases_for_msopst(definitions, tmp_path):
    words = [word for each in definitions for word in ("--definition", each)]
    result = invoke("cases", "RmsNorm", *words, "--golden", RMS_NORM[1], "--count", 32, "--large", 0)
    (path := tmp_path / "table.csv").write_text(result.stdout)
    rows = valid_rows(path)
    assert [(row.specs[0].shape, row.specs[0].dtype.name, row.parameters["epsilon"]) for row in rows[:5]] == [
        *((shape, dtype, 1e-5) for shape in ((8, 64), (2, 3, 128)) for dtype in ("float16", "float32")),
        ((5, 32), "float32", 0.001),
    ]
    assert [tensor.bounds for tensor in rows[0].inputs] == [(-2, 2), (0.1, 1)]
    assert "is to fail" in result.stderr
    # Cases do not say that other dtypes are refused.
    assert ("bf16;bf16" in result.stdout) == ("bad_dtype" in result.stdout) == (len(definitions) == 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"shape": [[8, 64], [2, 3, 128]]', '"shape": [8, "64"]', ':7: error: RmsNorm: "shape" must be an array of'),
        ('"float16", "float"', '"flaot16", "float"', "did you mean float16?"),
        ('"value_range"', '"value_rnage"', "did you mean value_range?"),
        ("[[-2, 2]]", "[[2, -2]]", "in rising order"),
        ("[[64], [128]]", "[[64], [128], [3]]", "differ in length"),
        ("[[64], [128]]", "[[64], [127]]", "cannot call it with the shapes 2,3,128;127"),
        ("1e-5", '"small"', "the value of epsilon is not of type float"),
        ('"op": "RmsNorm",', '"op": "RmsNorm"', "not valid JSON"),
        ("[", "// RmsNorm\n[", ":1: error: not valid JSON"),
    ],
)
def test_a_bad_case_is_named(old, new, message, tmp_path):
    (path := tmp_path / "case.json").write_text(CASES.read_text().replace(old, new, 1))
    result = invoke("cases", "RmsNorm", *options(path, RMS_NORM[1]))
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["RmsNorm", "--golden", RMS_NORM[1]], "give both"),
        (["sum", "--shape", "3"], "--definition and --golden"),
        (["RmsNrom", *options(*RMS_NORM)], "did you mean RmsNorm?"),
        (["RmsNorm", *options("none.h", RMS_NORM[1])], "No such file"),
        (["RmsNorm", *options(RMS_NORM[0], "none.py:f")], "cannot load none.py:f"),
        (["RmsNorm", *options(RMS_NORM[0], source_of("Gelu")[1])], "RmsNorm(x, gamma, *, epsilon)"),
        (["Lookup", *options(PROTO, "numpy:divmod")], "gives 2 arrays; expected y"),
        (["RmsNorm", *options(*RMS_NORM), "--shape", "4,8"], "expected those of x;gamma"),
        (["RmsNorm", *options(*RMS_NORM), "--shape", "4x8;8"], "--shape: has '4x8'"),
        (["RmsNorm", *options(*RMS_NORM), "--shape", "4,8;7"], "raised ValueError: operands could not be broadcast"),
        (["RmsNorm", *options(*RMS_NORM), "--attr", "eps=1"], "among: epsilon"),
        (["RmsNorm", *options(*RMS_NORM), "--attr", "epsilon=small"], "a value of type float"),
        (["RmsNorm", *options(*RMS_NORM), "--range", "x=1"], "low,high"),
        (["Rotate", *options(*source_of("Rotate"))], "give --attr mode=VALUE"),
        (["Rotate", *options(*source_of("Rotate")), "--attr", "mode=halves"], "found no shapes"),
    ],
)
def test_bad_arguments_are_named(words, message):
    result = invoke("cases", *words)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def test_a_golden_function_is_not_judged_against_itself(table, run):
    ran = run(table({}), *options(*RMS_NORM))
    assert ran.code == 2 and "--impl" in ran.stderr


@pytest.mark.parametrize(("dtype", "step"), [("float32", 0.25), ("int8", 2), ("int64", 2)])
def test_atol_allows_an_absolute_error(dtype, step, table, run, tmp_path):
    path = table({"OpName": "negative", "OpParam": "{}", "InDType": dtype, "InShape": "40", "DataGenRange": "-9,9"})
    assert invoke("test", path, "--dump", tmp_path / "work").exit_code == 0
    (expected,) = (tmp_path / "work").glob("*/*/expected0.bin")
    (np.fromfile(expected, dtype) + np.array([step, -step] * 20, dtype)).tofile(expected.with_name("output0.bin"))
    codes = [run(path, "--results", tmp_path / "work", "--atol", atol).code for atol in (step * 1.01, step * 0.9, -1)]
    assert codes == [0, 1, 2]


def test_msopst_cases_need_no_names(tmp_path):
    nameless = tmp_path / CASES.name
    nameless.write_text(re.sub(r'"case_name": *"[^"]*",', "", CASES.read_text()))
    assert "case_name" not in nameless.read_text()
    small = "--count", 32, "--large", 0
    named, found = (invoke("cases", "RmsNorm", *options(each, RMS_NORM[1]), *small) for each in (CASES, nameless))
    assert (found.exit_code, found.stdout) == (0, named.stdout)
