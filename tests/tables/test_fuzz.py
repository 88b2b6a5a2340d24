"""Seeded fuzzing of tables, their rows' parameters, and the files that they name."""

import io
import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import numpy as np
from support.mangling import INTEGERS, VALUES, mangled_bytes, mangled_text, mangled_value, seeds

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

EXAMPLE = (Path(__file__).parents[2] / "examples" / "operators.csv").read_text().splitlines(keepends=True)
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
