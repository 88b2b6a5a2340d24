"""`opwright run` on a saved graph of one node, beside a script that loads the same files into NumPy."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from opwright.bench.interfaces import Contender, Race
from opwright.bench.interfaces.on_graph import one_node
from opwright.bench.peers import idioms_for
from opwright.bench.workloads import Problem
from opwright.testing.judge import flatten


def versions() -> dict[str, str]:
    return {"NumPy": np.__version__, "ONNX": onnx.__version__}


def race(function: Callable[..., Any], problem: Problem) -> Race:
    graph, feeds = one_node(function, problem)
    folder = TemporaryDirectory()  # It lasts as long as the contenders.

    def path(name: str) -> Path:
        return Path(folder.name, f"{name}.npy")

    graph.save(model := Path(folder.name, "model.onnx"))
    for name, x in feeds.items():
        np.save(path(name), x)
    inputs = [f"--input={name}={path(name)}" for name in feeds]

    def ours() -> Any:
        _python("-m", "opwright", "run", str(model), f"--out={folder.name}", *inputs)
        return tuple(np.load(path(name), "r").view(y.dtype.numpy) for name, y in graph.outputs.items())

    def script(call: Callable[[], Any]) -> Any:
        """Only its start is a process of its own, since the idiom is set up in this one."""
        _python("-c", "import numpy")
        for name in feeds:
            np.load(path(name))
        for place, y in enumerate(results := flatten(call())):
            np.save(path(f"theirs{place}"), y)
        return tuple(results)

    idioms = idioms_for("numpy", function.__name__, replace(problem, in_place=False))
    rivals = {f"NumPy script, {idiom}": Contender(partial(script, call), np.asarray) for idiom, call in idioms}
    return Race(Contender(ours, np.array), rivals)


def _python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
