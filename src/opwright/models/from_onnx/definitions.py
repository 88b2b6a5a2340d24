"""Readying a node for the function that defines it. Those round every step to their inputs' dtype."""

import math
from collections.abc import Sequence
from typing import Any

from onnx import NodeProto, TensorProto, helper

from opwright.core.dtypes import float32, float64
from opwright.graph.building.node import Macro
from opwright.graph.building.value import Value
from opwright.models.compose.indexing import positions
from opwright.models.compose.shapes import along, cast, length, ow
from opwright.models.from_onnx import protos

_HALVES = TensorProto.FLOAT16, TensorProto.BFLOAT16
_KEYS, _VALUES, _MASK, _VALID_LENGTHS = 1, 2, 3, 6


def prepared(node: Any, inputs: Sequence[Value | None]) -> tuple[Any, list[Value | None]]:
    """A node and inputs that mean the same, with all floats in one dtype of at least 32 bits."""
    dtype = float64 if any(each is not None and each.dtype is float64 for each in inputs) else float32
    wide = [cast(each, dtype) if each is not None and each.dtype.kind == "float" else each for each in inputs]
    return _attention(node, wide) if node.op_type in ("Attention", "FlexAttention") else (node, wide)


def _attention(node: Any, inputs: list[Value | None]) -> tuple[Any, list[Value | None]]:
    given = {each.name: each for each in node.attribute}
    # The definitions take the scale's root in float32, which is NaN for a negative one and too coarse for float64.
    queries = inputs[0]
    assert queries is not None
    if "scale" in given:
        inputs[0] = queries * given["scale"].f
    else:
        heads = given["q_num_heads"].i if "q_num_heads" in given else 1
        (inputs[0],) = queries.graph.add_macro(_SCALED_QUERIES, [queries], {"heads": heads}, [queries.spec])
    given["scale"] = helper.make_attribute("scale", 1.0)
    # A subgraph's types follow this attribute.
    if "softmax_precision" in given and given["softmax_precision"].i in _HALVES and not protos.subgraphs(node):
        del given["softmax_precision"]
    if len(inputs) > _MASK and (mask := inputs[_MASK]) is not None and mask.dtype.is_integer:
        inputs[_MASK] = cast(mask, queries.dtype)  # The definition puts -inf in it.
    if len(inputs) > _VALID_LENGTHS and (lengths := inputs[_VALID_LENGTHS]) is not None:
        for place in (_KEYS, _VALUES):
            cache = inputs[place]
            assert cache is not None
            (inputs[place],) = cache.graph.add_macro(_FINITE_PADDING, [cache, lengths], {}, [cache.spec])
    changed = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
    changed.attribute.extend(given.values())
    return changed, inputs


def _scaled_queries(queries: Value, *, heads: int) -> list[Value]:
    head_size = length(queries, -1) // (max(heads, 1) if queries.ndim == 3 else 1)
    return [queries / math.sqrt(max(head_size, 1))]


def _finite_padding(cache: Value, lengths: Value) -> list[Value]:
    """What a cache holds past its valid length has a weight of 0, and may never have been written."""
    return [ow.where((positions(cache, -2) < along(lengths, 0, cache.ndim)) | ow.isfinite(cache), cache, 0)]


_SCALED_QUERIES = Macro("onnx.scaled_queries", _scaled_queries)
_FINITE_PADDING = Macro("onnx.finite_padding", _finite_padding)
