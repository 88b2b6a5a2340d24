"""JAX's idioms, compiled."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_jax import jitted
from opwright.bench.workloads import Problem


def _function(name: str) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        function = getattr(jax.nn if name.endswith("softmax") else jnp, name)
        yield name, jitted(partial(function, **problem.attributes), *problem.inputs)

    return idioms


sum, mean, prod, min, max, any, all = map(_function, ("sum", "mean", "prod", "min", "max", "any", "all"))
argmin, argmax, softmax, log_softmax, matmul = map(_function, ("argmin", "argmax", "softmax", "log_softmax", "matmul"))


def sum_to(problem: Problem) -> Idioms:
    yield "sum", jitted(lambda x: x.sum(problem.attributes["shape"].index(1), keepdims=True), *problem.inputs)


def cumsum(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["axis"]
    dtype = {"i": jnp.int64, "u": jnp.uint64}.get(x.dtype.kind, x.dtype)
    yield "cumsum", jitted(lambda x: jnp.cumsum(x, axis, dtype), x)
