"""JAX's idioms, compiled. That needs the size of a result beforehand."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_jax import jitted
from opwright.bench.workloads import Problem

# Past this many elements its prefix sums take seconds a call, far behind NumPy.
_MOST_SCANNED = 1 << 23


def unpack_bits(problem: Problem) -> Idioms:
    dtype = problem.attributes["dtype"]
    yield "unpackbits", jitted(lambda x: jnp.unpackbits(x, axis=-1).astype(dtype), *problem.inputs)


def popcount(problem: Problem) -> Idioms:
    yield "bitwise_count", jitted(jnp.bitwise_count, *problem.inputs)


def run_length_decode(problem: Problem) -> Idioms:
    total = problem.attributes.get("size", 0)

    def repeat(values: Any, lengths: Any) -> Any:
        return jnp.repeat(values, lengths, problem.attributes.get("axis", 0), total_repeat_length=total)

    if 0 < total <= _MOST_SCANNED:
        yield "repeat", jitted(repeat, *problem.inputs)


def top_k(problem: Problem) -> Idioms:
    def with_wide_indices(x: Any) -> Any:
        values, indices = lax.top_k(x, problem.attributes["k"], axis=problem.attributes.get("axis", -1))
        return values, indices.astype(jnp.int64)

    # It sorts all but float32 rows, which takes seconds on many.
    if not problem.drawn or problem.inputs[0].size < 1 << 21:
        yield "top_k", jitted(with_wide_indices, *problem.inputs)
