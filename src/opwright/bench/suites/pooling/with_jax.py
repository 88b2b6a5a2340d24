"""JAX's idioms."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_jax import jitted
from opwright.bench.suites.pooling import Pooled, pooled
from opwright.bench.suites.pooling.with_numpy import by_slices, divisors_of, is_global, least_of
from opwright.bench.workloads import Problem


def _ways(given: Pooled, combine: Any, neutral: float, whole: Any) -> Iterator[tuple[str, Callable[[Any], Any]]]:
    def reduce_window(x: Any, axes: list[int]) -> Any:
        layouts = [(1, 1, (0, 0), 1)] * x.ndim
        for axis in axes:
            windows = given.windows[axis]
            layouts[axis] = windows.size, windows.stride, (given.pad, given.pad), windows.dilation
        sizes, strides, pads, gaps = zip(*layouts, strict=True)
        return jax.lax.reduce_window(x, np.array(neutral, x.dtype), combine, sizes, strides, pads, None, gaps)

    *first, last = axes = list(given.windows)
    if is_global(given):
        yield whole.__name__, lambda x: whole(x, axes, keepdims=True)
    elif first and max(given.each("size")) > 5:
        yield "reduce_window twice", lambda x: reduce_window(reduce_window(x, first), [last])
    else:
        yield "reduce_window", lambda x: reduce_window(x, axes)
    if max(given.each("size")) <= 5:
        yield "slices", lambda x: by_slices(given, jnp, combine, neutral, x)


def max_pool2d(problem: Problem) -> Idioms:
    given = pooled(problem)
    for name, way in _ways(given, jax.lax.max, least_of(given), jnp.max):
        yield name, jitted(way, given.x)


def avg_pool2d(problem: Problem) -> Idioms:
    given = pooled(problem)
    divisors = divisors_of(given)
    for name, way in _ways(given, jax.lax.add, 0, jnp.sum):
        yield name, jitted(lambda x, way=way: way(x) / divisors, given.x)


max_pool1d = max_pool2d


def _backward(problem: Problem, forward: Callable[[Any], Any]) -> Idioms:
    yield "vjp", jitted(lambda dy, x: jax.vjp(forward, x)[1](dy)[0], *problem.inputs)


def avg_pool2d_backward(problem: Problem) -> Idioms:
    given = pooled(problem)
    (_, way), divisors = next(_ways(given, jax.lax.add, 0, jnp.sum)), divisors_of(given)
    return _backward(problem, lambda x: way(x) / divisors)


def max_pool_backward(problem: Problem) -> Idioms:
    return _backward(problem, next(_ways(pooled(problem), jax.lax.max, -np.inf, jnp.max))[1])


avg_pool1d_backward = avg_pool2d_backward
