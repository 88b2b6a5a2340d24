"""The examples for bits and runs do their jobs."""

import runpy
from pathlib import Path

import pytest


@pytest.fixture
def lines_of(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_binary_search_finds_what_the_floats_do(lines_of):
    lines = lines_of("binary_search.py", "--documents=3000", "--queries=8")
    assert lines[0].startswith("Opwright") and lines[-1].startswith("exact floats")
    assert all(" ms " in line and float(line.split()[-1]) > 0.95 for line in lines)


def test_mask_coding_agrees_with_numpy(lines_of):
    ours, theirs = (line.rsplit(" ms ", 1)[1] for line in lines_of("mask_coding.py", "--masks=20", "--side=64"))
    assert ours == theirs
    assert int(ours.split()[-1]) > 0
