"""JAX's idioms, compiled."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_jax import jitted
from opwright.bench.suites.groups import Statistic, in_order
from opwright.bench.workloads import Problem


def _spread(results: Any, ids: Any) -> Any:
    return results.at[ids].get(mode="promise_in_bounds")


def _reducer(problem: Problem, ordered: bool) -> Callable[[Any, Any, str], Any]:
    def reduce(values: Any, ids: Any, name: str) -> Any:
        if name == "mean":
            counts = reduce(jnp.ones(len(ids), np.int32), ids, "sum").reshape(-1, *[1] * (values.ndim - 1))
            return reduce(values, ids, "sum") / counts.astype(values.dtype)
        if name == "var":
            return reduce((values - _spread(reduce(values, ids, "mean"), ids)) ** 2, ids, "mean")
        if name == "logsumexp":
            peaks = reduce(values, ids, "max")
            return peaks + jnp.log(reduce(jnp.exp(values - _spread(peaks, ids)), ids, "sum"))
        if name == "argmax":
            places = jnp.where(
                values == _spread(reduce(values, ids, "max"), ids), jnp.arange(len(ids), dtype=np.int32), len(ids)
            )
            return reduce(places, ids, "min").astype(np.int64)
        segment = getattr(jax.ops, f"segment_{name}")
        return segment(values, ids, problem.attributes["size"], indices_are_sorted=ordered, mode="promise_in_bounds")

    return reduce


def _along(problem: Problem, function: Callable[[Any, Any], Any]) -> Any:
    return jax.vmap(function, (0, None)) if problem.attributes.get("axis") else function


def group_reduce(problem: Problem) -> Idioms:
    if isinstance(problem, Statistic):
        return
    (values, ids), name = problem.inputs, problem.attributes["reduce"]
    reduce = _reducer(problem, in_order(ids))
    yield "segments", jitted(_along(problem, lambda v, i: reduce(v, i, name)), values, ids.astype(np.int32))


def group_softmax(problem: Problem) -> Idioms:
    values, ids = problem.inputs
    reduce = _reducer(problem, in_order(ids))

    def softmax(values: Any, ids: Any) -> Any:
        powers = jnp.exp(values - _spread(reduce(values, ids, "max"), ids))
        return powers / _spread(reduce(powers, ids, "sum"), ids)

    yield "segments", jitted(_along(problem, softmax), values, ids.astype(np.int32))


def gather_reduce(problem: Problem) -> Idioms:
    x, sources, ids, weights = problem.inputs
    reduce = _reducer(problem, in_order(ids))

    def passed(x: Any, sources: Any, ids: Any, *weights: Any) -> Any:
        rows = _spread(x, sources)
        return reduce((rows.T * weights[0].T).T if weights else rows, ids, problem.attributes["reduce"])

    yield (
        "segments",
        jitted(passed, x, sources.astype(np.int32), ids.astype(np.int32), *() if weights is None else [weights]),
    )
