import errno
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

from opwright.cli.main import app

ROOT = Path(__file__).parents[2]
X = np.array([[1, 2, 3], [4, 5, 6.5]], np.float32)
NEGATIVE = {"OpName": "negative", "OpParam": "", "InDType": "float", "InShape": "2,3"}
ATB_HEADER = b"$Version=1.0\n$Object.Count=1\nformat=2\ndtype=0\ndims=2,3\n$Object.data=0,24\n$End=1\n"


def dump(*arguments):
    return CliRunner().invoke(app, ["test", *map(str, arguments)], catch_exceptions=False)


def answered(path, root, *options):
    """Dump a table, and answer each row rightly. Gives the rows' folders."""
    assert dump(path, "--dump", root, *options).exit_code == 0
    rows = json.loads((root / "manifest.json").read_text())["rows"]
    for row in rows:
        if row["expected_error"]:
            (root / row["folder"] / "refused.txt").touch()
        for output in row["outputs"]:
            shutil.copy(root / output["expected"], root / output["file"])
    return [root / row["folder"] for row in rows]


def test_the_commands_of_the_conformance_page_run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    sessions = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", (ROOT / "docs" / "conformance.md").read_text()))
    steps = re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", sessions)
    assert any("--results" in command for command, _ in steps)
    for command, output in steps:
        words = command.replace("opwright", "python -m opwright", 1).split()
        done = subprocess.run([sys.executable, *words[1:]], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, output), done.stderr


def test_a_dump_holds_raw_inputs_and_answers(table, tmp_path):
    (folder,) = answered(table(NEGATIVE | {"CaseName": "first row"}), tmp_path / "dump")
    assert folder == tmp_path / "dump" / "table" / "000002_first_row"
    x, y = (np.fromfile(folder / name, "<f4") for name in ("input0.bin", "expected0.bin"))
    assert x.size == 6 and x.all() and np.array_equal(y, -x)


@pytest.mark.parametrize("name", ["../../escaped", "/tmp/escaped", "..", "a\\..\\b", "\x00", "x" * 1000])
def test_a_case_name_cannot_lead_outside_the_dump(name, table, tmp_path):
    root = tmp_path / "deep" / "down" / "dump"
    folders = answered(table(NEGATIVE | {"CaseName": name}, NEGATIVE | {"CaseName": name}), root)
    assert [folder.parent for folder in set(folders)] == [root / "table"] * 2
    assert {path for path in tmp_path.rglob("*") if path.is_file() and root not in path.parents} == {
        tmp_path / "table.csv"
    }


def test_a_dump_needs_a_new_folder_and_distinct_tables_and_judges_nothing(table, tmp_path):
    path = table({})
    assert dump(path, "--dump", tmp_path).exit_code == 2
    assert dump(path, table({}, name="table.tsv"), "--dump", tmp_path / "new").exit_code == 2
    assert dump(path, "--dump", tmp_path / "new", "--junit", tmp_path / "junit.xml").exit_code == 2
    assert not (tmp_path / "new").exists()


def test_a_dump_that_cannot_be_written_stops_with_2(table, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    result = dump(table({}, {}), "--dump", tmp_path / "dump")
    assert (result.exit_code, result.stderr.count("No space left")) == (2, 1)


def test_results_are_judged_with_the_dump_s_seed_whatever_became_of_its_other_files(run, table, tmp_path):
    sized_by_data = NEGATIVE | {"OpName": "run_length_encode", "InShape": "40"}
    path = table({}, sized_by_data, {"InShape": "8;5;4;1", "ExpectedError": "I:ERROR_INVALID_TENSOR_DIM"})
    for folder in answered(path, tmp_path / "dump", "--seed", 7):
        for name in ("input0.bin", "expected0.bin"):
            (folder / name).write_bytes(b"spoilt")
    assert run(path, "--results", tmp_path / "dump").statuses == ["passed"] * 3
    assert "dumped from another row, seed" in run(path, "--results", tmp_path / "dump", "--seed", 0).stdout


def replaced(name, content):
    return lambda folder: (folder / name).write_bytes(content)


def linked_outside(folder):
    (folder / "output0.bin").rename(folder.parents[2] / "outside.bin")
    (folder / "output0.bin").symlink_to(folder.parents[2] / "outside.bin")


def made_a_pipe(folder):
    (folder / "output0.bin").unlink()
    os.mkfifo(folder / "output0.bin")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "no result"),
        (made_a_pipe, "no result"),
        (linked_outside, "leads outside"),
        (replaced("output0.bin", bytes(24)), "6 of 6 elements are wrong"),
        (replaced("output0.bin", bytes(28)), "holds 28 bytes of data; expected 24"),
        (replaced("output1.bin", bytes(24)), "one output too many"),
        (replaced("refused.txt", b"\xff"), "has both"),
        (replaced("case.json", b"[" * 100_000), "is not as it was dumped"),
        (replaced("seconds.txt", b"fast"), "does not hold a time"),
    ],
)
def test_a_bad_result_costs_its_row(spoil, message, run, table, tmp_path):
    path = table(*[NEGATIVE | {"TestType": "Performance"}] * 2)
    first, second = answered(path, tmp_path / "dump")
    spoil(first)
    (second / "seconds.txt").write_text("4.8e-8\r\n")
    bad, good = run(path, "--results", tmp_path / "dump").rows
    assert bad["status"] != "passed"
    assert message in bad["message"]
    assert good["performance"]["gigabytes_per_second"] == pytest.approx(1)


def test_a_row_that_must_be_refused_does_not_pass_for_want_of_a_result(run, table, tmp_path):
    assert run(table({"ExpectedError": "C:ERROR_INVALID_PARAM"}), "--results", tmp_path).rows[0]["cause"] == "absent"


SAVERS = {
    "x.bin": X.tofile,
    "dump.bin": lambda path: path.write_bytes(ATB_HEADER + X.tobytes()),
    "x.npy": lambda path: np.save(path, X),
    "swapped.npy": lambda path: np.save(path, np.asfortranarray(X.astype(">f4"))),
}


@pytest.mark.parametrize("name", SAVERS)
def test_inputs_and_answers_come_from_files(name, run, table, tmp_path):
    SAVERS[name](tmp_path / name)
    (-X).tofile(tmp_path / "right.bin")
    row = NEGATIVE | {"InTensorFile": name}
    ran = run(table(row, row | {"OutTensorFile": "right.bin"}, row | {"OutTensorFile": str(tmp_path / name)}))
    assert ran.statuses == ["passed", "passed", "failed"]
    assert "got -6.5, expected 6.5" in ran.stdout


def test_some_inputs_may_come_from_files_in_another_folder(run, table, tmp_path):
    (tmp_path / "data" / "sub").mkdir(parents=True)
    np.save(tmp_path / "data" / "sub" / "x.npy", np.zeros(4, ml_dtypes.bfloat16))
    row = NEGATIVE | {"OpName": "multiply", "InDType": "bf16;bf16", "InShape": "4;4", "InTensorFile": ";sub\\x.npy"}
    assert run(table(row | {"OutTensorFile": "sub/x.npy"}), "--files", tmp_path / "data").statuses == ["passed"]


def test_a_last_blank_leaves_an_output_to_the_oracle(run, table, tmp_path):
    X.tofile(tmp_path / "x.bin")
    X[0].tofile(tmp_path / "first.bin")
    row = NEGATIVE | {"OpName": "unpack", "InTensorFile": "x.bin"}
    ran = run(table(*(row | {"OutTensorFile": files} for files in ("first.bin;", ";first.bin", "first.bin", "a;b;c;"))))
    assert [row["cause"] for row in ran.rows] == [None, "wrong", "refused", "refused"]


def test_a_row_with_no_valid_data_has_no_answer_to_dump(table, tmp_path):
    row = {"OpName": "group_reduce", "OpParam": '{"size": 0}', "InDType": "float;int32", "InShape": "3;3"}
    assert "the call has no right answer" in dump(table(row), "--dump", tmp_path / "dump").stdout


def test_a_stored_sum_may_be_one_rounding_off_but_no_more(run, table, tmp_path):
    np.array([1024, 0.5], np.float16).tofile(tmp_path / "x.bin")
    row = NEGATIVE | {"OpName": "sum", "InDType": "float16", "InShape": "2", "InTensorFile": "x.bin"}
    for value in (1025, 1026):
        np.float16(value).tofile(tmp_path / f"{value}.bin")
    assert run(table(*(row | {"OutTensorFile": f"{value}.bin"} for value in (1025, 1026)))).statuses == [
        "passed",
        "failed",
    ]


def test_files_alone_can_judge_an_operator_that_is_unknown_here(run, table, tmp_path):
    X.tofile(tmp_path / "x.bin")
    row = NEGATIVE | {"OpName": "AllReduceOperation", "InTensorFile": "x.bin", "OutTensorFile": "x.bin"}
    path = table(row | {"OutDType": "float", "OutShape": "3,2"})
    (folder,) = answered(path, tmp_path / "dump")
    np.nextafter(X, np.float32(9)).tofile(folder / "output0.bin")
    assert [run(path, "--results", tmp_path / "dump", "--ulps", ulps).code for ulps in (0, 1)] == [1, 0]
    assert run(path).statuses == ["unsupported"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_file_is_unpickled_misread_or_taken_from_outside(run, table, tmp_path):
    inside, trap = tmp_path / "inside", Trap(tmp_path / "sprung")
    inside.mkdir()
    X.tofile(tmp_path / "outside.bin")
    (inside / "link.bin").symlink_to(tmp_path / "outside.bin")
    (inside / "loop.bin").symlink_to(inside / "loop.bin")
    np.save(inside / "objects.npy", np.full((2, 3), trap))
    np.save(inside / "integers.npy", X.astype(np.int32))
    np.save(inside / "transposed.npy", X.T)
    (inside / "integers.bin").write_bytes(ATB_HEADER.replace(b"dtype=0", b"dtype=3") + X.tobytes())
    for name in ("pickle.npy", "pickle.bin", "pickle.pt"):
        (inside / name).write_bytes(pickle.dumps(trap))
    names = [*(path.name for path in inside.iterdir()), "../outside.bin", str(tmp_path / "outside.bin"), ".", "a\0b"]
    rows = [NEGATIVE | {column: name} for name in names for column in ("InTensorFile", "OutTensorFile")]
    assert set(run(table(*rows, name="inside/table.csv")).statuses) == {"malformed", "unsupported"}
    assert not trap.path.exists()
