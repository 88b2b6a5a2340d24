"""JAX's idioms."""

from collections.abc import Callable

import jax.numpy as jnp

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_jax import jitted
from opwright.bench.suites.layout.steps import cast_with, cuts_of, key_of, steps_of, widths_of
from opwright.bench.workloads import Problem


def transpose(problem: Problem) -> Idioms:
    yield "transpose", jitted(lambda x: x.transpose(problem.attributes["axes"]), *problem.inputs)


def concat(problem: Problem) -> Idioms:
    yield "concatenate", jitted(lambda *parts: jnp.concatenate(parts, problem.attributes["axis"]), *problem.inputs[0])


def split(problem: Problem) -> Idioms:
    yield "split", jitted(lambda x: tuple(jnp.split(x, cuts_of(problem), problem.attributes["axis"])), *problem.inputs)


def format_cast(problem: Problem) -> Idioms:
    yield "transpose", jitted(lambda x: cast_with(jnp, x, steps_of(problem)), *problem.inputs)


def pad(problem: Problem) -> Idioms:
    yield "pad", jitted(lambda x: jnp.pad(x, widths_of(problem), problem.attributes["mode"]), *problem.inputs)


def slice(problem: Problem) -> Idioms:
    yield "slice", jitted(lambda x: x[key_of(problem)], *problem.inputs)


def _by_name(name: str) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        yield name, jitted(lambda x: getattr(jnp, name)(x, *problem.attributes.values()), *problem.inputs)

    return idioms


flip, roll, tile, broadcast_to, reshape = map(_by_name, ("flip", "roll", "tile", "broadcast_to", "reshape"))
