"""An ONNX model's inputs, outputs and names."""

from pathlib import Path
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from opwright.graph.building.value import Value
from opwright.models.assembly import UNKNOWN, Assembly
from opwright.models.errors import ModelError
from opwright.models.from_onnx.importer import Importer, Scope, found_in, require_distinct
from opwright.models.from_onnx.protos import local_functions, opsets_of
from opwright.models.from_onnx.specs import spec_of
from opwright.models.from_onnx.storage import Storage
from opwright.models.own_domain import UNNAMED
from opwright.models.translation import malformed_nodes_refused

# Before it, every initializer had to be listed among the inputs.
_FIRST_WITH_DEFAULTS = 4


def read_model(file: BinaryIO, path: Path, *, maps: bool) -> Assembly:
    source = Storage(path, maps=maps)
    try:
        model = source.model_in(file)
    except DecodeError:
        raise ModelError("the file", "is cut short, damaged or nested too deeply", "an ONNX model") from None
    if not model.graph.output or not model.opset_import:
        raise ModelError("the file", "has no outputs or no opset, and may be cut short", "an ONNX model")
    assembly = Assembly()
    try:
        with malformed_nodes_refused(), assembly.unmerged():
            is_saved_graph = model.producer_name == "opwright"
            _build(assembly, model, Importer(assembly, local_functions(model), source, is_saved_graph))
    except RecursionError:
        raise ModelError("the model's functions and subgraphs", "nest too deeply", "fewer levels") from None
    return assembly


def _build(assembly: Assembly, model: Any, importer: Importer) -> None:
    graph, scope = assembly.graph, Scope()
    importer.add_initializers(model.graph, scope)
    require_distinct(each.name for each in model.graph.input)
    for declared in model.graph.input:
        if declared.name not in scope:
            scope[declared.name] = _input(assembly, declared)
        elif model.ir_version >= _FIRST_WITH_DEFAULTS:
            value, shape = scope[declared.name], spec_of(declared.type).shape
            is_open = shape is None or None in shape
            scope[declared.name] = assembly.default(declared.name, value, shape if is_open else value.shape)
    importer.add_nodes(model.graph.node, scope, opsets_of(model))
    for name, value in scope.items():
        if not name.startswith(UNNAMED):
            graph.name(value, name)
    for declared in model.graph.output:
        graph.output(found_in(scope, declared.name, "the graph's output"), declared.name)


def _input(assembly: Assembly, declared: Any) -> Value:
    spec = spec_of(declared.type)
    if spec is UNKNOWN:
        raise ModelError(f"input {declared.name!r}", "has no type", "a tensor's")
    assembly.admits([spec.dtype], f"input {declared.name!r}")
    return assembly.graph.input(declared.name, spec.shape, spec.dtype)
