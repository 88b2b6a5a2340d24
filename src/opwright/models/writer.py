"""A graph's nodes, names and constants as an ONNX model."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper

import opwright
from opwright.core import system
from opwright.core.dtypes import as_dtype
from opwright.core.errors import DTypeError
from opwright.core.function import declaration
from opwright.core.parameters import Array
from opwright.core.registry import FUNCTIONS
from opwright.graph.building.node import Node, ancestry, without_repeats
from opwright.graph.building.value import Value
from opwright.graph.graph import Graph
from opwright.models import own_domain, standard
from opwright.models.files import replacing
from opwright.models.from_onnx.specs import ANY_RANK, SAVED_AS_BITS, code_of, type_of

MOST_INSIDE = (1 << 31) - (1 << 24)
"""A protocol buffer holds under 2 GB. Past this many bytes, constants go in a file of their own."""
_LEAST_OUTSIDE = 1024
_PAGE = 4096


class Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.model = graph, ModelProto(ir_version=standard.IR_VERSION)
        self.model.producer_name, self.model.producer_version = "opwright", opwright.__version__
        self.model.graph.name = "graph"
        self.constants: list[tuple[Any, Array]] = []
        self.spare_names = (name for n in itertools.count() if (name := f"{own_domain.UNNAMED}{n}") not in graph.names)
        # A value goes by an input's name if it has one, then an output's, then its first.
        ranked = [*graph.inputs.items(), *graph.outputs.items(), *graph.names.items()]
        self.names = {value: name for name, value in reversed(ranked)}
        for node in ancestry(graph.names.values()):
            with graph.labelled(node.label):
                self._add(node)
        self._add_interface()

    def write(self, path: Path) -> None:
        with replacing(path) as file, ExitStack() as stack:
            large = self.model.ByteSize() + sum(array.nbytes + 16 for _, array in self.constants) > MOST_INSIDE
            beside = next(filter(system.can_replace, _names_for_data(path)))
            data = stack.enter_context(replacing(beside)) if large else None
            for tensor, array in self.constants:
                if data and array.nbytes >= _LEAST_OUTSIDE:
                    _write_outside(tensor, array, data, beside.name)
                else:
                    tensor.raw_data = array.tobytes()
            file.write(self.model.SerializeToString())
            file.flush()

    def _add(self, node: Node) -> None:
        for value in node.outputs:
            if value.dtype.kind == "opaque":
                raise DTypeError(repr(value), f"has dtype {value.dtype}", "a number type or bool, to be saved")
            if value not in self.names:
                self.names[value] = next(self.spare_names)
        outputs = [self.names[each] for each in node.outputs]
        if node.op is None:
            if node.contents:
                self._add_constant(node.contents[0], outputs[0])
        elif found := standard.standard_form(node):
            proto = helper.make_node(found.op_type, list(map(self._name_of, found.inputs)), outputs)
            proto.attribute.extend(
                each if isinstance(each, AttributeProto) else helper.make_attribute(name, each)
                for name, each in found.attributes.items()
            )
            self.model.graph.node.append(proto)
        else:
            self.model.graph.node.append(own_domain.write_node(node, list(map(self._name_of, node.inputs)), outputs))
            # Other tools cannot infer these.
            inner = [each for each in node.outputs if self.names[each] not in self.graph.outputs]
            self.model.graph.value_info.extend(helper.make_value_info(self.names[v], type_of(v.spec)) for v in inner)

    def _name_of(self, given: Value | Array | None) -> str:
        if given is None or isinstance(given, Value):
            return "" if given is None else self.names[given]
        self._add_constant(given, name := next(self.spare_names))
        return name

    def _add_constant(self, array: Array, name: str) -> None:
        """An axis that only repeats is stored once."""
        distinct, dtype = without_repeats(array), as_dtype(array.dtype)
        if distinct.size < array.size and array.nbytes > _LEAST_OUTSIDE:
            source = self._name_of(distinct)
            if dtype in SAVED_AS_BITS:
                node = Node(declaration(FUNCTIONS["broadcast_to"]), counts=(1,), attributes={"shape": array.shape})
                self.model.graph.node.append(own_domain.write_node(node, [source], [name]))
            else:
                shape = self._name_of(np.array(array.shape, np.int64))
                self.model.graph.node.append(helper.make_node("Expand", [source, shape], [name]))
            return
        tensor = self.model.graph.initializer.add(name=name, dims=array.shape, data_type=code_of(dtype))
        if dtype in SAVED_AS_BITS:
            tensor.doc_string = SAVED_AS_BITS[dtype]
        self.constants.append((tensor, array))

    def _add_interface(self) -> None:
        graph, proto = self.graph, self.model.graph
        for name, value in graph.names.items():
            if self.names[value] != name:
                proto.node.append(helper.make_node("Identity", [self.names[value]], [name]))
        for declared, values in ((proto.input, graph.inputs), (proto.output, graph.outputs)):
            for name, value in values.items():
                kind = type_of(value.spec)
                if value.shape is None:
                    kind.tensor_type.shape.dim.add(denotation=ANY_RANK)
                declared.append(helper.make_value_info(name, kind))
        self.model.opset_import.add(domain="", version=standard.OPSET)
        if any(node.domain == own_domain.NAME for node in proto.node):
            self.model.opset_import.add(domain=own_domain.NAME, version=own_domain.VERSION)


def _names_for_data(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}{f'.{n}' if n else ''}.data") for n in itertools.count())


def _write_outside(tensor: Any, array: Array, data: BinaryIO, location: str) -> None:
    offset = data.seek(-data.tell() % _PAGE, 1)
    data.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
