"""JAX's idioms, compiled."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_jax import jitted
from opwright.bench.workloads import Problem

_TRUSTED = "promise_in_bounds"


def _narrowed(problem: Problem, *places: int) -> list[Any]:
    """int32 is JAX's own type for indices."""
    return [x.astype(np.int32) if place in places else x for place, x in enumerate(problem.inputs)]


def index_copy(problem: Problem) -> Idioms:
    lead = (slice(None),) * problem.attributes["axis"]
    yield "at.set", jitted(lambda x, i, updates: x.at[(*lead, i)].set(updates, mode=_TRUSTED), *_narrowed(problem, 1))


def take_along_axis(problem: Problem) -> Idioms:
    axis = problem.attributes["axis"]
    yield "take_along_axis", jitted(lambda x, i: jnp.take_along_axis(x, i, axis, mode=_TRUSTED), *_narrowed(problem, 1))


def put_along_axis(problem: Problem) -> Idioms:
    def put(x: Any, indices: Any, updates: Any) -> Any:
        return jnp.put_along_axis(x, indices, updates, problem.attributes["axis"], inplace=False, mode=_TRUSTED)

    yield "put_along_axis", jitted(put, *_narrowed(problem, 1))


def group_order(problem: Problem) -> Idioms:
    def argsort(ids: Any) -> Any:
        offsets = jnp.pad(jnp.bincount(ids, length=problem.attributes["size"]), (1, 0)).cumsum(dtype=np.int32)
        return jnp.argsort(ids).astype(np.int32), offsets

    # Its sort takes seconds on more, far behind the others.
    if len(problem.inputs[0]) < 1 << 21:
        yield "argsort", jitted(argsort, *problem.inputs)


def gather_dot(problem: Problem) -> Idioms:
    def dots(x1: Any, rows1: Any, x2: Any, rows2: Any) -> Any:
        return (x1.at[rows1].get(mode=_TRUSTED) * x2.at[rows2].get(mode=_TRUSTED)).sum(1)

    yield "multiply, sum", jitted(dots, *_narrowed(problem, 1, 3))
