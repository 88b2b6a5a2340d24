"""ONNX Runtime's idioms."""

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_onnxruntime import single_node
from opwright.bench.suites.pooling import pooled
from opwright.bench.suites.pooling.with_numpy import is_global
from opwright.bench.workloads import Problem


def _pool(problem: Problem, node: str) -> Idioms:
    given = pooled(problem)
    if given.x.dtype.name not in ("float32", "float16"):
        return
    # Channels last is one channel with one more axis, along which windows hold one element.
    last = given.channels_last
    window = {
        "kernel_shape": given.each("size") + [1] * last,
        "strides": given.each("stride") + [1] * last,
        "dilations": given.each("dilation") + [1] * last,
        "pads": (given.each("left") + [0] * last) * 2,
    }
    if is_global(given) and not last:
        node, window = f"Global{node}", {}
    run = single_node(node, [given.x[:, None] if last else given.x], 1, **window)
    yield node, lambda: run()[0][(slice(None), 0) if last else ...]


def max_pool2d(problem: Problem) -> Idioms:
    return _pool(problem, "MaxPool")


def avg_pool2d(problem: Problem) -> Idioms:
    return _pool(problem, "AveragePool")


max_pool1d = max_pool2d
