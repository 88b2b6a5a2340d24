"""Graphs on JAX arrays, node by node, so that every transformation sees through them."""

from collections.abc import Sequence
from typing import Any

import jax

from opwright.arrays.jax import as_jax_types
from opwright.arrays.jax.primitive import concrete
from opwright.graph.running.engines import Engine, NodeByNode

_ENGINE = NodeByNode(
    lambda array: jax.numpy.asarray(as_jax_types("a constant", array)),
    lambda array: concrete(array, "a feed"),
    jax.lax.stop_gradient,
)


def engine_for(arrays: Sequence[Any]) -> Engine:
    return _ENGINE
