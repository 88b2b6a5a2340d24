import json
import subprocess
import sys

import pytest
from support.processes import run_python
from typer.testing import CliRunner

from opwright import adjacent_difference
from opwright.backends.cpu import SHARED_VARIANTS
from opwright.cann import variants_to_compile
from opwright.cli.main import app
from opwright.core.function import declaration
from opwright.ops import builtin_functions
from opwright.testing.coverage import variants_of

HEAVY = "{'numba', 'llvmlite', 'numpy', 'ml_dtypes', 'torch', 'jax', 'triton'}"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_import_and_help_load_nothing_heavy():
    source = f"""
        import sys
        from opwright.cli.main import app
        app(["--help"], standalone_mode=False)
        print(sorted({HEAVY} & set(sys.modules)))
    """
    assert run_python(source).endswith("[]")


def test_ops_lists_every_operator_and_shows_one():
    listing = run("ops").stdout
    assert all(f"{function.__name__}(" in listing for function in builtin_functions())
    shown = run("ops", "IndexAdd").stdout
    assert "index_add(x, indices, updates, *, axis=0, alpha=1, out=None)" in shown
    assert "bfloat16" in shown
    assert "groups.tables_kernel.tables" in shown


@pytest.mark.parametrize("command", ["ops", "compile", "bench"])
def test_a_misspelt_operator_gets_a_suggestion(command):
    result = run(command, "unpak")
    assert result.exit_code == 2
    assert "unpack?" in result.output


def test_bad_settings_get_a_message(monkeypatch):
    assert run("--import", ".x", "ops").exit_code == 2
    assert run("compile", "add", "--dtype", "float33").exit_code == 2
    monkeypatch.setenv("OPWRIGHT_NUM_THREADS", "many")
    assert [run(command).exit_code for command in ("compile", "bench")] == [2, 2]


def test_after_compile_no_call_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWRIGHT_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-m", "opwright", "compile", "compare_and_bitpack", "--dtype", "float16"]
    assert "0 already" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.startswith("0 variants compiled")
    source = """
        import sys, numpy as np, opwright as ow
        x = np.ones(1 << 22, ">f2")[::2]
        by_number, by_array = (ow.compare_and_bitpack(x, threshold) for threshold in (0.7, np.ones((), "f2")))
        print(by_number.all(), by_array.any(), "opwright.backends.cpu.jit.compiler" in sys.modules)
    """
    assert run_python(source) == "True False False"


def test_compile_takes_exactly_the_variants_of_a_config(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    assert run("cann", "export", "AdjacentDifference", "--out", tmp_path).exit_code == 0
    path = tmp_path / "adjacent_difference_binary.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"op_list": config["op_list"][:2]}))
    assert run("compile", path).exit_code == 0
    combinations = [each for _, listed in variants_to_compile(path) for each in listed]
    wanted = {*variants_of(declaration(adjacent_difference), combinations), *SHARED_VARIANTS}
    assert len(combinations) == 2 and all(variant.is_cached() for variant in wanted)
    assert len(list((tmp_path / "cache").glob("*_kernel.*"))) == len(wanted)
    assert run("compile", tmp_path / "absent.json").exit_code == 2


def test_compile_says_when_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPWRIGHT_CACHE_DIR", str(tmp_path / "file"))
    result = run("compile", "adjacent_difference", "--dtype", "int8")
    assert result.exit_code == 1
    assert "cannot write" in result.output
