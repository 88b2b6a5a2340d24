"""Triton chooses between its interpreter and its compiler on import, so each runs in a process of its own."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

sys.path[:0] = str(Path(__file__).parent), str(Path(__file__).parents[2] / "support" / "cuda")


def _process(setup, *arguments):
    """Yields a function that runs a function of `gpu_worker` there, by name."""
    if not (find_spec("torch") and find_spec("triton")):
        pytest.skip("needs PyTorch and Triton")
    from gpu_worker import dispatch

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def run(name, *arguments):
            return pool.submit(dispatch, name, *arguments).result()

        run(setup, *arguments)
        yield run


@pytest.fixture(scope="session")
def device():
    """The card if there is one, and otherwise the interpreter."""
    yield from _process("use_device")


@pytest.fixture
def card(device):
    if not device("has_card"):
        pytest.skip("needs a card")
    return device


@pytest.fixture(scope="session")
def compiler(tmp_path_factory):
    yield from _process("use_compiler", tmp_path_factory.mktemp("triton"))


def pytest_itemcollected(item):
    if "compiler" in getattr(item, "fixturenames", ()):
        item.add_marker("compiles")
