"""PyTorch's CUDA tensors, beside PyTorch (eager, deterministic and compiled) and JAX on the same card.

Calls are queued in batches, as a program queues them, with one wait for the card after each batch. Under Triton's
interpreter the tensors stay on the CPU, which only rehearses the code.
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
import torch._dynamo
from torch.nn import functional

from opwright.arrays.torch_dtypes import from_numpy
from opwright.backends.cuda.runtime.launch import INTERPRETED
from opwright.bench.interfaces import Contender, Race, as_typed
from opwright.bench.interfaces.on_torch import with_backward
from opwright.bench.peers import Idioms, idioms_for, with_torch
from opwright.bench.timing import Pace
from opwright.bench.workloads import Problem

DETERMINISTIC = "PyTorch deterministic"
"""How the names of the rivals begin whose scatters give the same bits on every run."""

SCATTERS = "index_add", "group_reduce", "group_softmax", "gather_reduce"
DEVICE = "cpu" if INTERPRETED else "cuda"
_MOST_COMPILED_PARTS = 32
_QUERIES_AT_ONCE = 128


@cache
def _jax_peer() -> ModuleType | None:
    """JAX's idioms, if it can use the card."""
    if not find_spec("jax"):
        return None
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # It would take most of the card.
    import jax

    from opwright.bench.peers import with_jax

    jax.config.update("jax_platforms", None)
    with_jax.queues = True
    return with_jax if INTERPRETED or jax.default_backend() == "gpu" else None


def versions() -> dict[str, str]:
    if not INTERPRETED and not torch.cuda.is_available():
        raise ImportError("PyTorch finds no CUDA device")
    return {"PyTorch": torch.__version__} | ({"JAX": peer.VERSION} if (peer := _jax_peer()) else {})


def _on_device(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_on_device, value))
    return from_numpy(value).to(DEVICE, copy=True) if isinstance(value, np.ndarray) else value


def wait(result: Any = None) -> None:
    if hasattr(last := result[-1] if isinstance(result, tuple) else result, "block_until_ready"):
        last.block_until_ready()
    getattr(torch, DEVICE).synchronize()


PACE = Pace(rounds=3, turn_seconds=0.006, longest_pause=0, wait=wait)


def deterministically(call: Callable[[], Any]) -> Any:
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch._C._set_deterministic_algorithms(True)  # The public function takes as long as a small kernel.
    try:
        return call()
    finally:
        torch._C._set_deterministic_algorithms(False)


def _copies(moved: int) -> dict[str, Callable[[], Any]]:
    source = torch.randint(256, (moved // 2,), dtype=torch.uint8, device=DEVICE)
    return {"copy on the card": partial(torch.empty_like(source).copy_, source)}


def _adjacent_difference(problem: Problem) -> Idioms:
    """The CPU's idiom sets an element from the host, which would stall a card."""
    (x,), dtype = problem.inputs, getattr(torch, problem.attributes["y_dtype"])
    yield "ne", lambda: functional.pad(x[1:] != x[:-1], (1, 0)).to(dtype)


def _index_add(problem: Problem) -> Idioms:
    """For `torch.compile`, which cannot trace the bound methods of the eager idioms."""
    (x, indices, updates), axis = problem.inputs, problem.attributes["axis"]
    yield "index_add", lambda: (x.index_add_ if problem.in_place else x.index_add)(axis, indices, updates)


def _hamming_topk(problem: Problem) -> Idioms:
    """PyTorch counts no bits, so the codes are kept as signs, whose products run on the matrix units."""
    shifts, k = torch.arange(8, dtype=torch.uint8, device=DEVICE), problem.attributes["k"]
    queries, codes = ((each[..., None] >> shifts & 1).flatten(1).half() * 2 - 1 for each in problem.inputs)
    count, bits = codes.shape
    places = torch.arange(count, dtype=torch.int32 if (bits + 1) * count < 1 << 31 else torch.int64, device=DEVICE)

    def nearest(batch: Any) -> Any:
        distances = torch.addmm(batch.new_full((), bits / 2), batch, codes.T, alpha=-0.5)
        return torch.add(places, distances.to(places.dtype), alpha=count).topk(k, largest=False).values

    def by_products() -> tuple[Any, Any]:
        keys = torch.cat([nearest(batch) for batch in queries.split(_QUERIES_AT_ONCE)])
        return (keys // count).int(), (keys % count).long()

    yield "matmul", by_products


_OWN_IDIOMS = {"adjacent_difference": _adjacent_difference, "hamming_topk": _hamming_topk}


def _worth_compiling(name: str, problem: Problem) -> bool:
    """Inductor generates no code for complex numbers, and code of its own for each of hundreds of parts."""
    first = problem.inputs[0]
    if name == "unpack":
        return first.shape[1] <= _MOST_COMPILED_PARTS and not first.dtype.name.startswith("complex")
    parts = first if name in ("pack", "concat") else problem.attributes.get("sizes", ())
    return len(parts) <= _MOST_COMPILED_PARTS


def _to_numpy(tensor: Any) -> Any:
    return with_torch.to_numpy(tensor.detach().cpu())


def race(
    function: Callable[..., Any], problem: Problem, *, backward: bool = False, compilers: bool = True
) -> Race | None:
    """With `backward`, both passes beside eager PyTorch. Without `compilers`, no rival needs compiling."""
    name, problem = function.__name__, replace(problem, in_place=False) if backward else problem
    idioms = _OWN_IDIOMS.get(name) or partial(idioms_for, "torch", name)
    first, *rest = _on_device(problem.inputs)

    def inputs() -> list[Any]:
        return [first.clone() if problem.in_place else first, *rest]

    def calls(source: Callable[[Problem], Idioms] = idioms) -> dict[str, Callable[[], Any]]:
        with torch.device(DEVICE):
            return dict(source(replace(problem, inputs=tuple(inputs()))))

    ours = as_typed(function, inputs(), problem)
    timed = with_backward(function, inputs(), ours) if backward else lambda call: call
    if not timed or not (rivals := {f"PyTorch {idiom}": timed(call) for idiom, call in calls().items()}):
        return None
    if name in SCATTERS:
        # cuSPARSE ignores the setting, and promises no order.
        repeatable = {idiom: timed(call) for idiom, call in calls().items() if "CSR" not in idiom}
        rivals |= {f"{DETERMINISTIC} {idiom}": partial(deterministically, call) for idiom, call in repeatable.items()}
    compilers &= not backward
    if compilers and _worth_compiling(name, problem) and not problem.call(function).sized_by_data:
        # Or it would stop compiling an idiom after a few shapes. A reset would drop those of cases not yet timed.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1 << 20
        idiom, call = next(iter(calls(_index_add if name == "index_add" else idioms).items()))
        rivals[f"PyTorch compiled {idiom}"] = torch.compile(call, dynamic=False)
    contenders = {idiom: Contender(call, _to_numpy) for idiom, call in rivals.items()}
    if compilers and (peer := _jax_peer()):
        theirs = idioms_for("jax", name, problem)
        contenders |= {f"JAX {idiom}": Contender(call, peer.to_numpy) for idiom, call in theirs}
    return Race(Contender(timed(ours), _to_numpy), contenders, backward, _copies, pace=PACE)
