"""The row-wise formulas that ONNX Runtime has a kernel for."""

from typing import Any

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_onnxruntime import single_node
from opwright.bench.workloads import Problem

_NODES: dict[str, tuple[str, dict[str, Any]]] = {
    "layer_norm": ("LayerNormalization", {"epsilon": 1e-5}),
    "rms_norm": ("SimplifiedLayerNormalization", {"epsilon": 1e-6}),
    "softmax": ("Softmax", {}),
}


def fuse_rows(problem: Problem) -> Idioms:
    node = _NODES.get(problem.attributes["formula"].__name__)
    if node and problem.arrays[0].dtype.name != "bfloat16":
        run = single_node(node[0], problem.inputs, **node[1])
        yield node[0], lambda: run()[0]
