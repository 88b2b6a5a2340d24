"""Whatever the state of the kernel cache, a call gives the right answer."""

import os
import shutil
from pathlib import Path

import pytest
from support.processes import output_of, run_python, start_python

import opwright
from opwright.backends.cpu.jit import cache as disk

CALL = """
import sys, opwright as ow
result = ow.adjacent_difference([1.0, 1.0, 2.0]).tolist()
print(result, "compiled" if "opwright.backends.cpu.jit.compiler" in sys.modules else "loaded")
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert run_python(CALL, OPWRIGHT_CACHE_DIR=folder) == "[0, 0, 1] compiled"
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def test_a_warm_cache_needs_no_compiler(cache):
    assert run_python(CALL, OPWRIGHT_CACHE_DIR=cache) == "[0, 0, 1] loaded"


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[: len(own) // 2],
        lambda own, other: own[:-200] + bytes([own[-200] ^ 1]) + own[-199:],
        lambda own, other: other,
    ],
    ids=["empty", "truncated", "one bit", "another variant's"],
)
def test_a_damaged_entry_is_replaced(cache, damage):
    entry, other, *_ = sorted(cache.iterdir())
    entry.write_bytes(damage(entry.read_bytes(), other.read_bytes()))
    assert run_python(CALL, OPWRIGHT_CACHE_DIR=cache) == "[0, 0, 1] compiled"
    assert run_python(CALL, OPWRIGHT_CACHE_DIR=cache) == "[0, 0, 1] loaded"


def test_a_change_to_a_helper_is_never_served_stale(cache, tmp_path):
    package = shutil.copytree(Path(opwright.__file__).parent, tmp_path / "edited" / "opwright")
    table = package / "scalar" / "primitives.py"
    table.write_text(table.read_text() + 'PRIMITIVES["not_equal"].llvm["float"] = "fcmp_ordered =="')
    assert run_python(CALL, OPWRIGHT_CACHE_DIR=cache, PYTHONPATH=package.parent) == "[0, 1, 0] compiled"


@pytest.mark.parametrize(
    "other",
    [
        "os.environ['OPWRIGHT_CPU_FEATURES'] = '+other'",
        "llvm.get_host_cpu_name = lambda: 'other'",
        "features = llvm.get_host_cpu_features(); features.popitem(); llvm.get_host_cpu_features = lambda: features",
        "llvm.get_process_triple = lambda: 'riscv64-unknown-linux-gnu'",
        "llvmlite.__version__ += '.1'",
        "os.environ['OPWRIGHT_CHECK_BOUNDS'] = str(1 - int(os.environ.get('OPWRIGHT_CHECK_BOUNDS') or 0))",
    ],
    ids=["chosen features", "host's name", "host's features", "architecture", "LLVM", "bounds checks"],
)
def test_code_for_one_target_is_not_served_to_another(filled, other):
    if other.startswith(("llvm.get_host", "features")) and {"OPWRIGHT_CPU_NAME", "OPWRIGHT_CPU_FEATURES"} & set(
        os.environ
    ):
        pytest.skip("the host is not the target")
    source = f"""
        import os, llvmlite, llvmlite.binding as llvm
        {other}
        from opwright.backends.cpu.jit.variants import Variant
        print(Variant("elementwise.map_kernel.by_spans").is_cached())
    """
    assert list(filled.glob("elementwise.map_kernel.by_spans-*"))
    assert run_python(source, OPWRIGHT_CACHE_DIR=filled) == "False"


def test_a_full_disk_leaves_nothing_behind(tmp_path):
    """The limit fails a write partway, as a full disk does."""
    pytest.importorskip("resource")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_python(limit + CALL, OPWRIGHT_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1) == "[0, 0, 1] compiled"
    assert not list(tmp_path.iterdir())


def test_the_entries_used_least_lately_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk, "MOST_BYTES", 250)
    keys = [f"map.each_vector-{number:032x}" for number in (1, 2, 3, 256)]
    # Each name, with when it was last read and written.
    files = {keys[0]: (9, 1), keys[1]: (2, 2), keys[2]: (1, 8), f"{keys[1]}.{0:016x}": (3, 3), "notes.txt": (1, 1)}
    for name, times in files.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, times)
    disk.write(keys[3], b"code")
    assert {path.name for path in tmp_path.iterdir()} == {keys[0], keys[2], keys[3], "notes.txt"}


def test_a_cache_that_cannot_be_written(cache, tmp_path):
    (tmp_path / "file").touch()
    assert run_python(CALL, OPWRIGHT_CACHE_DIR=tmp_path / "file" / "below") == "[0, 0, 1] compiled"
    entries = list(cache.iterdir())
    for entry in entries:
        entry.unlink()
        entry.mkdir()
    assert run_python(CALL, OPWRIGHT_CACHE_DIR=cache) == "[0, 0, 1] compiled"
    assert sorted(cache.iterdir()) == sorted(entries)


def test_processes_fill_the_cache_at_once(tmp_path):
    processes = [start_python(CALL, OPWRIGHT_CACHE_DIR=tmp_path) for _ in range(4)]
    assert {output_of(process)[:9] for process in processes} == {"[0, 0, 1]"}
    assert run_python(CALL, OPWRIGHT_CACHE_DIR=tmp_path) == "[0, 0, 1] loaded"


def test_the_default_is_the_users_cache_folder(tmp_path):
    run_python(CALL, OPWRIGHT_CACHE_DIR="", HOME=tmp_path, XDG_CACHE_HOME="")
    assert list(tmp_path.glob("**/opwright/elementwise.*"))


def test_a_process_whose_source_changed_under_it_caches_nothing(tmp_path):
    package = shutil.copytree(Path(opwright.__file__).parent, tmp_path / "edited" / "opwright")
    source = f"""
        import opwright as ow
        function = ow.adjacent_difference
        open({str(package / "scalar" / "primitives.py")!r}, "a").write("# edited")
        try:
            function([1])
        except RuntimeError as error:
            print(error)
    """
    assert "restart" in run_python(source, OPWRIGHT_CACHE_DIR=tmp_path / "cache", PYTHONPATH=package.parent)
    assert not (tmp_path / "cache").exists()
