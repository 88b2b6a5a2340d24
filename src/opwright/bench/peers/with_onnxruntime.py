"""ONNX Runtime's idioms."""

import numpy as np
import onnxruntime
from onnx import helper

from opwright.backends.cpu.threads import get_num_threads
from opwright.bench.peers import Idioms
from opwright.bench.workloads import Problem

VERSION = onnxruntime.__version__
to_numpy = np.asarray


def avg_pool1d(problem: Problem) -> Idioms:
    (x,), given = problem.inputs, problem.attributes
    if x.dtype.name not in ("float32", "float16"):
        return
    size, stride, (left, right) = given["ksize"], given["strides"], given["pads"]
    if given["axis"] == 1:
        # Channels last is a one-channel image, pooled down its columns.
        source, window = x[:, None], {"kernel_shape": [size, 1], "strides": [stride, 1], "pads": [left, 0, right, 0]}
    else:
        source, window = x, {"kernel_shape": [size], "strides": [stride], "pads": [left, right]}
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node("AveragePool", ["x"], ["y"], **window)],
        "pool",
        [helper.make_tensor_value_info("x", kind, source.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    feeds, place = {"x": source}, (slice(None), 0) if given["axis"] == 1 else ...
    yield "AveragePool", lambda: session.run(None, feeds)[0][place]
