"""The row-wise formulas under `jax.jit`."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_jax import jitted
from opwright.bench.workloads import Problem

_FUNCTIONS = SimpleNamespace(
    **{name: getattr(jnp, name) for name in ("exp", "log", "sum", "mean", "max", "min")},
    sigmoid=jax.nn.sigmoid,
    rsqrt=jax.lax.rsqrt,
    astype=lambda x, dtype: x.astype(dtype),
)


def fuse_rows(problem: Problem) -> Idioms:
    yield "jit", jitted(partial(problem.attributes["formula"], _FUNCTIONS), *problem.inputs)
