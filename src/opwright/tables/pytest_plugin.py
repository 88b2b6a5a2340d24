"""A pytest plugin that collects a test table as one test for each row.

Every pytest run loads this module, so it imports the rest only once it is pointed at a table.
"""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opwright", "test tables")
    group.addoption("--opwright-impl", metavar="MODULE:FUNCTION", help="Judge this function, not Opwright's kernels.")
    group.addoption("--opwright-results", metavar="DIR", type=Path, help="Judge the outputs in this folder.")
    group.addoption("--opwright-seed", metavar="N", type=int, help="The seed of the generated data.")
    group.addoption("--opwright-timeout", metavar="SECONDS", type=float, default=60, help="The longest call of --impl.")
    group.addoption("--opwright-ulps", metavar="N", type=float, default=0, help="Allow floats this much more error.")
    group.addoption("--opwright-atol", metavar="X", type=float, default=0, help="Allow this much absolute error too.")
    group.addoption("--opwright-files", metavar="DIR", type=Path, help="The folder of the tables' tensor files.")
    group.addoption(
        "--opwright-definition",
        dest="opwright_definitions",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="The definition of the tables' operator.",
    )
    group.addoption("--opwright-golden", metavar="FILE.py:FUNCTION", help="The NumPy function that gives its answers.")
    parser.addini("opwright_tables", "Globs of the test tables to collect, from the root folder", type="args")
    parser.addini("opwright_imports", "Modules that declare operators of your own", type="args")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    patterns = parent.config.getini("opwright_tables")
    named = file_path.suffix.lower() in (".csv", ".tsv") and parent.session.isinitpath(file_path)
    if not patterns and not named:
        return None
    listed = any(
        file_path in parent.config.rootpath.glob(each) for each in patterns if file_path.match(Path(each).name)
    )
    if not listed and not (named and _has_header(file_path)):
        return None
    from opwright.tables.pytest_items import TableFile

    return TableFile.from_parent(parent, path=file_path)


def _has_header(path: Path) -> bool:
    """A CSV file on the command line may be meant for another plugin."""
    with path.open("rb") as file:
        start = file.read(1 << 16).lower().translate(None, b" _-")
    return b"opname" in start and b"inshape" in start
