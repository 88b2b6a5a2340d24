"""Seeded fuzzing of tables, their rows' parameters, the files that they name, and what their commands read."""

import io
import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import numpy as np
from support.mangling import INTEGERS, VALUES, mangled_bytes, mangled_json, mangled_text, mangled_value, seeds
from typer.testing import CliRunner

from opwright.cli.main import app
from opwright.ops import builtin_functions
from opwright.tables.atb import OPERATIONS
from opwright.tables.errors import TableError
from opwright.tables.generation.family import family_of
from opwright.tables.outcome import Outcome
from opwright.tables.reader import COLUMNS, Record, read_table
from opwright.tables.reports.as_html import HtmlReport
from opwright.tables.reports.as_json import JsonReport
from opwright.tables.reports.as_junit import JunitReport
from opwright.tables.reports.text import Run, describe
from opwright.tables.runner import run_record, with_trial
from opwright.tables.trial import Settings
from opwright.tables.writer import cells_of

EXAMPLES = Path(__file__).parents[2] / "examples"
PROTO, CASES = EXAMPLES / "rms_norm" / "rms_norm_proto.h", Path(__file__).parent / "fixtures" / "rms_norm_case.json"
EXAMPLE = (EXAMPLES / "operators.csv").read_text().splitlines(keepends=True)
NAMES = [*(each.name for each in OPERATIONS), *(each.__name__ for each in builtin_functions())]
SCRAPS = [*"|,;\"'\t\r\n\0 []{}<&\x1b\ufeff\u0663\uffff", "]]>", "<script>", "reserved", "bool", "complex64", "special"]
SCRAPS += ["bf16", "uint64", "int8", "fractal_nz", "1e308", "nan", *map(str, INTEGERS)]
SETTINGS = Settings(memory=1 << 23)
family = cache(family_of)


def check_verdict(outcome):
    """The reference kernels are right, and neither they nor the oracles meet anything that they cannot take."""
    is_sound = outcome.cause in ("", "refused", "accepted") and "ran out" not in outcome.message
    assert is_sound, f"{outcome.record.cells['OpName']}: {outcome.message}: {outcome.record.text}"


def only_expected(trial):
    """As `--dump` does."""
    return Outcome(trial.record, "passed", trial.row.expected_error or f"{len(trial.expected)} outputs")


def check_row(random, names=NAMES):
    chosen = family(random.choice(names))
    row = random.choice(random.choice(chosen.combinations))
    if keys := list(chosen.values):
        key = random.choice(keys)
        value = mangled_value(random, row.parameters.get(key)) if random.random() < 0.8 else random.choice(INTEGERS)
        row = replace(row, parameters=row.parameters | {key: value})
    cells = cells_of(row, "") | {"ExpectedError": random.choice(["", "", "C:ERROR_INVALID_PARAM"])}
    if not keys or random.random() < 0.3:
        column = random.choice(["InShape"] * 6 + ["InDType", "DataGenRange", "DataGenType", *COLUMNS[4:16]])
        cells[column] = mangled_text(random, cells[column], SCRAPS).strip()
    if random.random() < 0.1:
        cells |= {"OutNum": str(random.choice(INTEGERS)), "OutTensorFile": random.choice(["", ";", "reserved"])}
    record = Record(Path("table.csv"), 2, "|".join(cells.values()), cells)
    check_verdict(run_record(record, SETTINGS))
    check_verdict(with_trial(record, SETTINGS, only_expected))


def check_table(random, folder):
    text = "".join([EXAMPLE[0], *random.sample(EXAMPLE[1:], 3)])
    for _ in range(random.randint(1, 4)):
        text = mangled_text(random, text, SCRAPS)
    (path := folder / "table.csv").write_bytes(text.encode())
    try:
        outcomes = [run_record(record, SETTINGS) for record in read_table(path)]
    except TableError:
        return
    run, files = Run(), [io.StringIO() for _ in range(3)]
    run.statuses.update(each.status for each in outcomes)
    for kind, file in zip((JsonReport, JunitReport, HtmlReport), files, strict=True):
        report = kind(file, run)
        for outcome in outcomes:
            check_verdict(outcome)
            report.add(outcome)
        report.finish()
    data, junit, page = (file.getvalue() for file in files)
    assert len(json.loads(data)["rows"]) == len(ElementTree.fromstring(junit).findall(".//testcase")) == len(outcomes)
    assert "<script" not in page and all(describe(run, each).replace("\n", "").isprintable() for each in outcomes)


def check_tensor_file(random, folder):
    """Damage is either named, or leaves a tensor of the row's dtype and shape."""
    x, saved = np.arange(6, dtype=np.float32).reshape(2, 3), io.BytesIO()
    np.save(saved, x)
    name, content = random.choice(
        [("x.npy", saved.getvalue()), ("x.bin", b"dtype=0\ndims=2,3\n$End=1\n" + x.tobytes())]
    )
    if random.random() < 0.5:
        content = mangled_text(random, content.decode("latin-1"), [ascii(each) for each in VALUES]).encode(
            "latin-1", "replace"
        )
    else:
        content = mangled_bytes(random, content)
    (folder / name).write_bytes(content)
    given = {"OpName": "flip", "InDType": "float", "InShape": "2,3", "InTensorFile": name}
    outcome = run_record(Record(folder / "table.csv", 2, repr(content), dict.fromkeys(COLUMNS, "") | given), SETTINGS)
    assert outcome.passed or outcome.message.startswith("InTensorFile: "), f"{outcome.message}: {content}"


def invoke(*words):
    """No exception may escape, nor be blamed on a user's rule, and nothing from a file may steer the terminal."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert "a rule raises" not in result.output and "\x1b" not in result.output, ascii((words, result.output))
    return result


def check_golden(random, folder):
    """A damaged definition, msopst file or hint is refused, or gives a table whose rows can all be dumped."""
    source = random.choice([PROTO, CASES, CASES])
    text, hints = source.read_text(), []
    if random.random() < 0.3:
        option, hint = random.choice([("--shape", "4,8;8"), ("--attr", "epsilon=0.5"), ("--range", "x=-1,2.5")])
        hints = [option, mangled_text(random, hint, [*SCRAPS, *map(json.dumps, VALUES)])]
    elif source == CASES and random.random() < 0.8:
        text = mangled_json(random, text)
    else:
        text = mangled_text(random, text, [*SCRAPS, "DT_INT8", "DYNAMIC_INPUT", "OPTIONAL_INPUT", "ListInt", "Type"])
    folder.mkdir()
    (definition := folder / source.name).write_bytes(text.encode())
    operator = "--definition", definition, "--golden", f"{EXAMPLES}/rms_norm/rms_norm.py:golden"
    written = invoke("cases", "RmsNorm", *operator, *hints, "--count", 6, "--large", 0, "--out", folder / "t.csv")
    assert written.exit_code in (0, 2)
    if written.exit_code == 0:
        dumped = invoke("test", folder / "t.csv", *operator, "--dump", folder / "dump")
        assert dumped.exit_code == 0, f"{hints}\n{text}\n{dumped.output}"


def check_results(random, table, dump):
    """No damage to what a device sends back makes a wrong answer pass, or stops the run."""
    path = random.choice([each for name in ("case.json", "output0.bin", "seconds.txt") for each in dump.rglob(name)])
    content = path.read_bytes()
    if path.suffix == ".bin" or random.random() < 0.3:
        damaged = mangled_bytes(random, content)
    elif path.suffix == ".json":
        damaged = mangled_json(random, content.decode()).encode()
    else:
        damaged = mangled_text(random, content.decode(), SCRAPS).encode()
    path.write_bytes(damaged)
    result = invoke("test", table, "--results", dump, "--json", dump / "report.json")
    path.write_bytes(content)
    assert json.loads((dump / "report.json").read_text())["failed"] == result.exit_code
    assert path.suffix != ".bin" or result.exit_code == (damaged != content)


@seeds
def test_a_damaged_definition_or_hint_is_refused_or_gives_a_sound_table(seed, tmp_path):
    for turn in range(30):
        check_golden(Random(f"{seed} {turn}"), tmp_path / str(turn))


@seeds
def test_damaged_results_fail_only_their_row(seed, table, tmp_path):
    path = table({"OpName": "flip", "OpParam": "", "InDType": "int32", "InShape": "2,3", "TestType": "Performance"})
    assert invoke("test", path, "--dump", tmp_path / "dump").exit_code == 0
    (expected,) = tmp_path.rglob("expected0.bin")
    expected.rename(expected.with_name("output0.bin")).with_name("seconds.txt").write_text("1.5e-5\n")
    for turn in range(50):
        check_results(Random(f"{seed} {turn}"), path, tmp_path / "dump")


@seeds
def test_odd_options_are_obeyed_or_refused(seed, table, use_kernels):
    use_kernels()
    options = {"--case": "1,3-20", "--line": "2-3", "--name": "[a-z]*", "--op": "Index*", "--seed": "7"}
    options |= {"--ulps": "1.5", "--atol": "1e-3", "--timeout": "60", "--shrink": "3"}
    for random in (Random(f"{seed} {turn}") for turn in range(50)):
        option, value = random.choice(list(options.items()))
        value = mangled_text(random, value, [*SCRAPS, "inf"])
        assert invoke("test", table({}), f"{option}={value}").exit_code in (0, 2), f"{option}={value!r}"


@seeds
def test_odd_parameters_and_cells_get_a_right_answer_or_a_reason(seed, use_kernels):
    use_kernels()
    names = Random(seed).sample(NAMES, 20)
    for turn in range(300):
        check_row(Random(f"{seed} {turn}"), names)


@seeds
def test_a_damaged_table_is_refused_or_reported_in_well_formed_files(seed, use_kernels, tmp_path):
    use_kernels()
    for turn in range(20):
        check_table(Random(f"{seed} {turn}"), tmp_path)


@seeds
def test_a_damaged_tensor_file_is_named(seed, use_kernels, tmp_path):
    use_kernels()
    for turn in range(100):
        check_tensor_file(Random(f"{seed} {turn}"), tmp_path)
