"""ONNX Runtime as a peer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.core.parameters import Array

VERSION = onnxruntime.__version__
to_numpy = np.asarray


def session_for(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_num_threads()
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def single_node(op_type: str, inputs: Sequence[Array], outputs: int = 1, **attributes: Any) -> Callable[[], Any]:
    """A call that returns the list of one node's outputs."""
    feeds, names = {f"x{place}": x for place, x in enumerate(inputs)}, [f"y{place}" for place in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, list(feeds), names, **attributes)],
        op_type,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    session = session_for(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9))
    return lambda: session.run(None, feeds)
