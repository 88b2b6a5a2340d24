"""Graphs on JAX arrays. The nodes of one kernel are one primitive, whose backward pass is a fused graph too."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from opwright.arrays.jax import as_jax_types
from opwright.arrays.jax.fused import Group, Mask
from opwright.arrays.jax.primitive import concrete
from opwright.graph.building.node import Node
from opwright.graph.building.value import Value
from opwright.graph.running import engines
from opwright.graph.running.backward import Backward
from opwright.graph.running.engines import Engine, KernelByKernel, Run
from opwright.graph.running.kernel import Kernel
from opwright.graph.running.runner import Runner
from opwright.loops import Scatter

HOLDS_NUMPY = False


class _OnJax(KernelByKernel):
    streams = True

    def call(self, node: Node, arrays: Sequence[Any]) -> list[Any]:
        """XLA reshapes with no copy."""
        if node.op and node.op.name == "reshape" and jax.typeof(arrays[0]).sharding.mesh.empty:
            return [arrays[0].reshape(node.outputs[0].sizes)]
        return super().call(node, arrays)

    def as_one(self, kernel: Kernel, operands: Sequence[Value], calls: Run) -> Run:
        if isinstance(getattr(kernel.loop, "loop", None), Scatter):  # By itself it can update a donated array.
            return calls
        backward = cache(lambda: Backward(Runner(operands, kernel.writes)))

        def reached(varied: Mask) -> Mask:
            fixed = backward().fixed_outputs(varied)
            return tuple(place not in fixed for place in range(len(kernel.writes)))

        assert kernel.loop is not None
        places = {value: place for place, value in enumerate(operands)}
        group = Group(
            kernel.name,
            kernel.loop,
            len(operands),
            [places[each] for each in kernel.reads],
            [each.spec for each in kernel.writes],
            calls=calls,
            reached=reached,
            pull_back=lambda arrays, grads, varied: backward()(
                arrays, (), grads, varied, partial(engines.engine_for, backend="cpu")
            ),
        )
        # Without 64 bits, each call narrows its own results.
        dtypes = {each.dtype.numpy for node in kernel.nodes for each in (*node.inputs, *node.outputs)}
        return lambda arrays: (group if all(map(is_enabled, dtypes)) else calls)(arrays)


def can_fuse(array: Any) -> bool:
    """Whether JAX's own arithmetic on it would stay on one CPU device, in its dtype."""
    if not isinstance(array, jax.Array) or not isinstance(array.dtype, np.dtype) or jax.default_backend() != "cpu":
        return False
    is_whole = isinstance(array, jax.core.Tracer) or len(array.devices()) == 1
    return is_whole and jax.typeof(array).sharding.mesh.empty and not array.weak_type


def is_enabled(dtype: Any) -> bool:
    return bool(jax.dtypes.canonicalize_dtype(dtype) == dtype)


_ENGINE = _OnJax(
    lambda array: jax.numpy.asarray(as_jax_types("a constant", array)),
    lambda array: concrete(array, "a feed"),
    jax.lax.stop_gradient,
)


def engine_for(arrays: Sequence[Any]) -> Engine:
    return _ENGINE
