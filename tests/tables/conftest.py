import json
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from opwright.backends import cpu, reference
from opwright.cli.main import app
from opwright.core.handlers import forget_plans
from opwright.graph.running import composites
from opwright.graph.running.devices import host
from opwright.tables.reader import COLUMNS

INDEX_ADD = {
    "OpName": "IndexAddOperation",
    "OpParam": '{"axis": 0, "indexType": 1}',
    "InDType": "float16;int32;float16;float16",
    "InShape": "8,14;5;5,14;1",
    "DataGenRange": "1, 10",
}


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str
    rows: list[dict]

    @property
    def statuses(self):
        return [row["status"] for row in self.rows]


@pytest.fixture
def use_kernels(monkeypatch):
    """Put other kernels behind the public functions. The reference's need no compiling."""

    def use(prepare=reference.prepare):
        monkeypatch.setattr(cpu, "prepare", prepare)
        # No other kernels compute an input as they load it.
        monkeypatch.setattr(composites, "_with_dense_results", lambda _: host("reference"))
        forget_plans()

    yield use
    forget_plans()


@pytest.fixture
def table(tmp_path):
    """Write a table whose rows are an IndexAdd row with these cells changed."""

    def write(*changes, name="table.csv"):
        rows = [{"CaseNum": str(number)} | INDEX_ADD | cells for number, cells in enumerate(changes, 1)]
        lines = [COLUMNS, *([row.get(column, "") for column in COLUMNS] for row in rows)]
        path = tmp_path / name
        path.write_text("".join("|".join(line) + "\n" for line in lines), encoding="utf-8")
        return path

    return write


@pytest.fixture
def run(tmp_path, use_kernels):
    use_kernels()

    def invoke(*arguments):
        report = tmp_path / "run.json"
        report.unlink(missing_ok=True)
        result = CliRunner().invoke(app, ["test", "--json", str(report), *map(str, arguments)], catch_exceptions=False)
        text = report.read_text() if report.exists() else ""
        return Ran(result.exit_code, result.stdout, result.stderr, json.loads(text)["rows"] if text else [])

    return invoke


@pytest.fixture
def cases(tmp_path):
    """Generate an operator's table. Large rows take long, so it has none unless asked. None leaves it open."""

    def write(name, *options, large=0):
        options += () if large is None else ("--large", large)
        path = tmp_path / f"{name}.csv"
        arguments = ["cases", name, "--out", str(path), *map(str, options)]
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
        return path

    return write
