"""What the onnx package knows of a standard operator: its versions, its inference and its definition."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, checker, defs, helper, numpy_helper, shape_inference

from opwright.core.spec import Spec
from opwright.core.text import printable
from opwright.graph.building.memo import Memo, key_of
from opwright.graph.building.value import Value
from opwright.models.assembly import UNKNOWN
from opwright.models.errors import ModelError, UnsupportedError
from opwright.models.from_onnx.protos import plain
from opwright.models.from_onnx.specs import spec_of, type_of
from opwright.models.limits import MOST_AXES

_REFUSALS = checker.ValidationError, shape_inference.InferenceError, RuntimeError, ValueError, IndexError

OLDEST = 7
NEWEST = {"": 29, "ai.onnx.preview": 1}
"""By domain, the latest opset that the tables were checked against."""


@lru_cache(maxsize=1024)
def schema_of(name: str, domain: str, opset: int) -> Any:
    return defs.get_schema(name, opset, domain) if 0 < opset < 1 << 31 and defs.has(name, opset, domain) else None


@lru_cache(maxsize=1024)
def unsupported_version(name: str, domain: str, opset: int) -> list[str]:
    newest = min(NEWEST[domain], defs.onnx_opset_version())
    if opset > newest:
        return [f"opset {opset} of {domain or 'ai.onnx'}, which is later than {newest}"]
    schema, oldest = schema_of(name, domain, opset), schema_of(name, domain, OLDEST)
    # An old opset will do for the operators that had not changed by the oldest that we know.
    if not schema or schema.deprecated or (not domain and oldest and schema.since_version < oldest.since_version):
        return [f"operator {name} in opset {opset}"]
    return []


@lru_cache(maxsize=1024)
def defaults_of(schema: Any) -> dict[str, Any]:
    """As AttributeProtos."""
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}


@lru_cache(maxsize=1024)
def plain_defaults_of(schema: Any) -> dict[str, Any]:
    return {name: plain(each) for name, each in defaults_of(schema).items()}


def inferred(
    schema: Any, node: Any, inputs: Sequence[Value | None], opsets: Mapping[str, int], memo: Memo
) -> list[Spec]:
    """The spec of each output. This also checks the node, and its inputs' dtypes, against the schema."""
    key = (
        schema,
        *opsets.items(),
        tuple(map(bool, node.output)),
        *[each.SerializeToString() for each in node.attribute],
        *[None if x is None else (key_of(x.spec), _is_told(x) and x.known().tobytes()) for x in inputs],
    )
    return memo.find(key, _inferred, schema, node, inputs, opsets)


def _is_told(value: Value) -> bool:
    """Whether inference gets its contents, which may be sizes, axes or pads."""
    return bool(value.node.contents) and value.ndim <= 1 and value.size <= 2 * MOST_AXES and value.dtype.size >= 4


def _inferred(schema: Any, node: Any, inputs: Sequence[Value | None], opsets: Mapping[str, int]) -> list[Spec]:
    given = {name: value for name, value in zip(node.input, inputs, strict=True) if value is not None}
    contents = {name: numpy_helper.from_array(value.known()) for name, value in given.items() if _is_told(value)}
    imports = [helper.make_opsetid(*each) for each in opsets.items()]

    def attempt(specs: Mapping[str, Spec], data: Mapping[str, Any]) -> list[Spec]:
        types = {name: type_of(spec) for name, spec in specs.items()}
        found = shape_inference.infer_node_outputs(schema, node, types, dict(data), opset_imports=imports)
        return [spec_of(found[name]) if name in found else UNKNOWN for name in node.output]

    # Shapes are for the translation to judge: ONNX's own functions break rules such as that a scalar has rank 0.
    with suppress(*_REFUSALS):
        return attempt({name: value.spec for name, value in given.items()}, contents)
    try:
        return attempt({name: Spec(None, value.dtype) for name, value in given.items()}, {})
    except _REFUSALS as error:
        raise _invalid(error) from None


def _invalid(error: Exception) -> ModelError:
    return ModelError("the node", f"is invalid ({printable(str(error))})", "what ONNX defines")


def definition(schema: Any, node: Any, inputs: Sequence[Value | None], opset: int) -> Any:
    """The function by which ONNX defines this node in terms of other operators."""
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions, default=None))
    body = b""
    if schema.has_context_dependent_function:
        complete = NodeProto.FromString(node.SerializeToString())
        given = {each.name for each in node.attribute}
        complete.attribute.extend(each for name, each in defaults_of(schema).items() if name not in given)
        types = [(TypeProto() if each is None else type_of(each.spec)).SerializeToString() for each in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version, complete.SerializeToString(), types
            )
        except _REFUSALS as error:
            raise _invalid(error) from None
    elif schema.has_function:
        body = schema.get_function_with_opset_version(version)
    function = FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError(f"{node.op_type} in opset {opset}, on inputs of these dtypes and shapes")
    return function
