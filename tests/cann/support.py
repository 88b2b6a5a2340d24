"""What the CANN tests share."""

from pathlib import Path

import pytest
from typer.testing import CliRunner, Result

from opwright import cann
from opwright.cli.main import app

FIXTURES = Path(__file__).parent / "fixtures"
FIXTURE_FILES = sorted(path for path in FIXTURES.rglob("*") if path.is_file())
SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
FORMATS = ("proto", "opdef", "binary", "ini", "msopgen")

PROTO = "op_graph/scale_proto.h"
OPDEF = "op_host/scale_def.cpp"
BINARY = "op_host/config/ascend910b/scale_binary.json"
INI = "op_info_cfg/ai_core/ascend910b/scale.ini"
MSOPGEN = "scale.json"

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is absent")


def run(*arguments: object) -> Result:
    return CliRunner().invoke(app, ["cann", *map(str, arguments)], catch_exceptions=False)


def only(text: str) -> cann.Definition:
    (definition,) = cann.read_text(text).definitions
    return definition


def awkward(op: str) -> cann.Definition:
    (definition,) = cann.read(FIXTURES / "awkward").usable(op)
    return definition


def prototype(clauses: str, op: str = "A") -> str:
    return f"REG_OP({op})\n{clauses}\n.OP_END_FACTORY_REG({op})\n"


def op_class(body: str, op: str = "A") -> str:
    return f"class {op} : public OpDef {{ public: {op}(const char* n) : OpDef(n) {{\n{body}\n}} }};\nOP_ADD({op});\n"


def rewrite(path: Path, old: str, new: str, count: int = 1) -> None:
    data = path.read_bytes()
    assert old.encode() in data
    path.write_bytes(data.replace(old.encode(), new.encode(), count))


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
