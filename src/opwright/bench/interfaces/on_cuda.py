"""PyTorch's CUDA tensors, beside PyTorch (eager, deterministic and compiled) and JAX on the same card.

Every call waits for the card. Under Triton's interpreter the tensors stay on the CPU, which only rehearses the code.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opwright.arrays.torch_dtypes import from_numpy
from opwright.backends.cuda.launch import INTERPRETED
from opwright.bench.interfaces import Contender, Race, as_typed
from opwright.bench.peers import Idioms, idioms_for, with_torch
from opwright.bench.workloads import Problem

DETERMINISTIC = "PyTorch deterministic"
"""How the names of the rivals begin whose scatters give the same bits on every run."""

_DEVICE = "cpu" if INTERPRETED else "cuda"
_MOST_COMPILED_PARTS = 32


@cache
def _jax_peer() -> ModuleType | None:
    """JAX's idioms, if it can use the card."""
    if not find_spec("jax"):
        return None
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # It would take most of the card.
    import jax

    from opwright.bench.peers import with_jax

    jax.config.update("jax_platforms", None)
    return with_jax if INTERPRETED or jax.default_backend() == "gpu" else None


def versions() -> dict[str, str]:
    if not INTERPRETED and not torch.cuda.is_available():
        raise ImportError("PyTorch finds no CUDA device")
    return {"PyTorch": torch.__version__} | ({"JAX": peer.VERSION} if (peer := _jax_peer()) else {})


def _on_device(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_on_device, value))
    return from_numpy(value).to(_DEVICE, copy=True) if isinstance(value, np.ndarray) else value


def _waiting(call: Callable[[], Any]) -> Callable[[], Any]:
    wait = getattr(torch, _DEVICE).synchronize

    def finished() -> Any:
        result = call()
        wait()
        return result

    return finished


def _deterministically(call: Callable[[], Any]) -> Any:
    torch.use_deterministic_algorithms(True)
    try:
        return call()
    finally:
        torch.use_deterministic_algorithms(False)


def _copies(moved: int) -> dict[str, Callable[[], Any]]:
    source = torch.randint(256, (moved // 2,), dtype=torch.uint8, device=_DEVICE)
    return {"copy on the card": _waiting(partial(torch.empty_like(source).copy_, source))}


def _adjacent_difference(problem: Problem) -> Idioms:
    """The CPU's idiom sets an element from the host, which would stall a card."""
    (x,), dtype = problem.inputs, getattr(torch, problem.attributes["y_dtype"])
    yield "ne", lambda: functional.pad(x[1:] != x[:-1], (1, 0)).to(dtype)


def _index_add(problem: Problem) -> Idioms:
    """For `torch.compile`, which cannot trace the bound methods of the eager idioms."""
    (x, indices, updates), axis = problem.inputs, problem.attributes["axis"]
    yield "index_add", lambda: (x.index_add_ if problem.in_place else x.index_add)(axis, indices, updates)


def _worth_compiling(name: str, problem: Problem) -> bool:
    """Inductor generates no code for complex numbers, and code of its own for each of hundreds of parts."""
    first = problem.inputs[0]
    if name == "unpack":
        return first.shape[1] <= _MOST_COMPILED_PARTS and not first.dtype.name.startswith("complex")
    return name != "pack" or len(first) <= _MOST_COMPILED_PARTS


def _contender(call: Callable[[], Any]) -> Contender:
    return Contender(_waiting(call), lambda tensor: with_torch.to_numpy(tensor.cpu()))


def race(function: Callable[..., Any], problem: Problem) -> Race | None:
    name = function.__name__
    idioms = _adjacent_difference if name == "adjacent_difference" else partial(idioms_for, "torch", name)
    first, *rest = _on_device(problem.inputs)

    def inputs() -> list[Any]:
        return [first.clone() if problem.in_place else first, *rest]

    def calls(source: Callable[[Problem], Idioms] = idioms) -> Idioms:
        return source(replace(problem, inputs=tuple(inputs())))

    ours = _contender(as_typed(function, inputs(), problem))
    rivals = {f"PyTorch {idiom}": _contender(call) for idiom, call in calls()}
    if not rivals:
        return None
    if name == "index_add":
        torch.utils.deterministic.fill_uninitialized_memory = False
        rivals |= {f"{DETERMINISTIC} {idiom}": _contender(partial(_deterministically, c)) for idiom, c in calls()}
    if _worth_compiling(name, problem) and not problem.call(function).sized_by_data:
        torch.compiler.reset()  # After a few shapes it would stop compiling a function.
        idiom, call = next(calls(_index_add if name == "index_add" else idioms))
        rivals[f"PyTorch compiled {idiom}"] = _contender(torch.compile(call, dynamic=False, fullgraph=True))
    if peer := _jax_peer():
        theirs = idioms_for("jax", name, problem)
        rivals |= {f"JAX {idiom}": Contender(call, peer.to_numpy) for idiom, call in theirs}
    return Race(ours, rivals, copies=_copies)
