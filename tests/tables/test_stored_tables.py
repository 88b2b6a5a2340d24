"""Tables that an earlier release generated still run."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from opwright.cli.main import app

# Rows of `opwright cases group_reduce` from release 1ff413c, whose sums kept their dtype and which refused bools.
STORED = Path(__file__).parent / "fixtures" / "group_reduce_1ff413c.csv"


def test_a_stored_table_passes(run):
    ran = run(STORED)
    assert (ran.code, set(ran.statuses)) == (0, {"passed"}), ran.stdout


def test_rows_generated_under_a_name_of_atbs_are_ours(table, run):
    pad = {"OpName": "PadOperation", "OpParam": '{"pads": [1, 1]}', "InDType": "float", "InShape": "3"}
    matmul = {"OpName": "matmuloperation_0", "OpParam": "{}", "InDType": "float;float", "InShape": "2,3;3,2"}
    rows = pad | {"CaseName": "PadOperation_case_1"}, matmul | {"CaseName": "matmuloperation_0_case_2"}
    assert run(table(*rows, pad | {"CaseName": "PadOperation3"})).statuses == ["passed", "passed", "unsupported"]


def dump(path, folder):
    assert CliRunner().invoke(app, ["test", str(path), "--dump", str(folder)]).exit_code == 0


GROUPS = {"OpName": "group_reduce", "OpParam": '{"size": 2}', "InShape": "4;4", "DataGenRange": "1,1;"}
BOOLS = GROUPS | {"InDType": "bool;int32", "ExpectedError": "I:ERROR_INVALID_TENSOR_INI_MATCH"}


def test_only_a_generated_row_may_be_accepted_for_its_bools(table, run):
    assert run(table(BOOLS | {"CaseName": "group_reduce_bad_dtype_1"}, BOOLS)).statuses == ["passed", "failed"]


def test_a_generated_row_may_be_accepted_for_gather_dots_integers(table, run, use_kernels):
    use_kernels()
    row = BOOLS | {"OpName": "gather_dot", "OpParam": "", "InDType": "int8;int16;int8;int8", "DataGenRange": ""}
    row |= {"InShape": "5,11;9;4,11;9"}
    assert run(table(row | {"CaseName": "gather_dot_bad_dtype_286"}, row)).statuses == ["passed", "failed"]


@pytest.mark.parametrize(("answer", "status"), [([4, 0], "passed"), ([1, 0], "failed")])
def test_such_a_row_keeps_its_data_and_its_answer_is_judged(table, run, tmp_path, answer, status):
    path, work = table(BOOLS | {"CaseName": "group_reduce_bad_dtype_1"}), tmp_path / "work"
    dump(path, work)
    (ids,) = work.glob("*/*/input1.bin")
    assert not any(ids.read_bytes())
    np.array(answer, np.int64).tofile(ids.with_name("output0.bin"))
    assert run(path, "--results", work).statuses == [status]


def test_only_a_sum_or_a_product_takes_its_dtype_from_the_row(table, run):
    row = GROUPS | {"InDType": "int8;int32", "OutDType": "int8", "DataGenRange": "100,100;"}
    count = row | {"OpParam": '{"size": 2, "reduce": "count"}'}
    assert run(table(row, count)).statuses == ["passed", "failed"]


def test_a_group_with_no_value_is_zero_only_in_a_dump_of_the_first_revision(table, run, tmp_path):
    parameters = json.dumps({"size": 2, "reduce": "max", "skip_nan": True})
    path = table(GROUPS | {"OpParam": parameters, "InDType": "float;int32", "InShape": "0;0"})
    dump(path, work := tmp_path / "work")
    (case,) = work.glob("*/*/case.json")
    np.zeros(2, np.float32).tofile(case.with_name("output0.bin"))
    assert run(path, "--results", work).statuses == ["failed"]
    case.write_text(re.sub(r'"revision": \d+, ', "", case.read_text()))
    assert run(path, "--results", work).statuses == ["passed"]
