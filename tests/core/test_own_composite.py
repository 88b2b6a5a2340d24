"""One short file, and the commands in the docs, give a new composite all that a kernel's author needs."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from opwright import cann

ROOT = Path(__file__).parents[2]
SLOPE = """
import numpy as np, opwright as ow
from my_composite import abs_norm
graph = ow.Graph()
x = graph.input("x", (None,))
y = abs_norm(x)
print(abs_norm(np.float32([2, 0])), *graph.run({"x": [1]}, [graph.gradients(y, x)]).values())
"""


def test_its_function_gradient_cann_files_table_and_a_wrong_kernel(tmp_path):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)

    source = Path(shutil.copy(ROOT / "examples/my_composite.py", tmp_path))
    assert len(source.read_text().splitlines()) < 30
    assert run("-c", SLOPE).stdout.strip() == "[1. 0.] [0.25]"
    commands = re.findall("^opwright --import my_composite .*", (ROOT / "docs/adding-an-operator.md").read_text(), re.M)
    export, cases, wrong = (run("-m", *shlex.split(command)) for command in commands)
    assert (export.returncode, cases.returncode, wrong.returncode) == (0, 0, 1), (export, cases, wrong)
    assert cann.check(cann.read(tmp_path / "cann")) == []
    assert re.search(r"[1-9]\d* passed, [1-9]\d* failed", wrong.stdout)
    lengths = re.findall(r"^ +row: .*?\|nd\|(?:\d+,)*(\d+)\|", wrong.stdout, re.M)
    assert lengths and min(map(int, lengths)) > 8192, wrong.stdout
