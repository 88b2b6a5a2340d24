"""The libraries that we are timed against.

Each module has a function for each operator that its library can do, named like ours. Given a problem, it
yields (idiom, call) pairs. A call works on the library's own arrays, made beforehand, and returns when the
result is ready. `to_numpy` converts that result.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

Idioms = Iterator[tuple[str, Callable[[], Any]]]

_PEERS = {
    "NumPy": ("with_numpy", "numpy"),
    "PyTorch": ("with_torch", "torch"),
    "JAX": ("with_jax", "jax"),
    "ONNX Runtime": ("with_onnxruntime", "onnxruntime", "onnx"),
}


def installed_peers() -> dict[str, ModuleType]:
    return {
        name: import_module(f"{__name__}.{module}")
        for name, (module, *needs) in _PEERS.items()
        if all(find_spec(package) for package in needs)
    }
