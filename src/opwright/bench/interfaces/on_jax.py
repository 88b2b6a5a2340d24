"""JAX arrays under `jit`, beside JAX's own formulation. Both get the target donated where the job is in place."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opwright.bench.interfaces import Contender, Race
from opwright.bench.peers import idioms_for, with_jax
from opwright.bench.workloads import Problem
from opwright.core.function import declaration

_INDICES = ("indices", "ids", "sources", "rows1", "rows2")


def versions() -> dict[str, str]:
    return {"JAX": with_jax.VERSION}


def race(function: Callable[..., Any], problem: Problem) -> Race | None:
    idioms = idioms_for("jax", function.__name__, problem)
    rivals = {f"JAX {idiom}": Contender(call, np.asarray) for idiom, call in idioms}
    if not rivals or problem.call(function).sized_by_data:
        return None
    arrays = [jax.tree.map(jnp.array, x) for x in problem.inputs if isinstance(x, np.ndarray | tuple)]
    for place, name in enumerate(list(declaration(function).inputs)[: len(arrays)]):
        if name in _INDICES:
            arrays[place] = arrays[place].astype(np.int32)  # As the rival's are.
    numbers = problem.inputs[len(arrays) :]
    compiled = jax.jit(
        lambda *arrays: function(*arrays, *numbers, **problem.attributes), donate_argnums=0 if problem.in_place else ()
    )

    def ours() -> Any:
        result = compiled(*arrays)
        (result[-1] if isinstance(result, tuple) else result).block_until_ready()
        if problem.in_place:
            arrays[0] = result
        return result

    return Race(Contender(ours, np.asarray), rivals)
