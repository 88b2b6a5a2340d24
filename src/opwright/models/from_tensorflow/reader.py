"""A GraphDef's nodes, names and control dependencies."""

import re
from collections.abc import Sequence
from typing import Any

from google.protobuf import message, text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef

from opwright.core.dtypes import DType, as_dtype
from opwright.core.spec import Spec
from opwright.core.text import printable
from opwright.graph.building.value import Value
from opwright.models.assembly import UNKNOWN, Assembly
from opwright.models.compose.checks import checked
from opwright.models.compose.shapes import ow
from opwright.models.errors import ModelError
from opwright.models.from_tensorflow.table import MACROS, STRUCTURAL, TRANSLATIONS
from opwright.models.from_tensorflow.tensors import array_of, dtype_of, shape_of
from opwright.models.limits import MOST_RESULTS
from opwright.models.ordering import in_order
from opwright.models.translation import Translation, malformed_nodes_refused

_TENSOR_NAME = re.compile(r"(?s)(.*?)(?::([0-9]{1,6}))?")
# These repeat what the inputs tell, or are hints to TensorFlow's own kernels.
_IGNORED = re.compile(r"_.*|T[a-z_]*|TI|U|N|SrcT|Index|index_type|grad_[abxy]|sparse_gradient|use_cudnn_on_gpu")
# Up to this producer, a placeholder's empty shape meant an unknown one. Most frozen graphs record no producer at all.
_LAST_WITHOUT_SCALARS = 21


def read_graph(content: bytes, as_text: bool) -> Assembly:
    try:
        proto = text_format.Parse(content.decode("utf-8-sig"), GraphDef()) if as_text else GraphDef.FromString(content)
    except (message.DecodeError, RecursionError):
        expected = "a binary GraphDef, a text one named *.pbtxt, or an ONNX model"
        raise ModelError("the file", "is cut short, damaged or nested too deeply", expected) from None
    except (text_format.ParseError, ValueError) as error:
        raise ModelError("the file", f"cannot be read ({printable(str(error)[:200])})", "a GraphDef in UTF-8") from None
    if not proto.node:
        raise ModelError("the file", "has no nodes", "a TensorFlow GraphDef")
    reader = _Reader(proto)
    with reader.assembly.unmerged():
        return reader.read()


def _source(name: str) -> tuple[str, int]:
    node, index = _TENSOR_NAME.fullmatch(name).groups()  # type: ignore[union-attr]
    return node, int(index or 0)


def _plain(attribute: Any) -> Any:
    match form := attribute.WhichOneof("value"):
        case "i" | "f" | "b":
            return getattr(attribute, form)
        case "s":
            return attribute.s.decode(errors="replace")
        case "type":
            return dtype_of(attribute.type)
        case "shape":
            shape = shape_of(attribute.shape)
            return shape and tuple(-1 if size is None else size for size in shape)
        case "list":
            return (*attribute.list.i, *attribute.list.f, *map(dtype_of, attribute.list.type))
    return None


class _Reader:
    def __init__(self, proto: Any) -> None:
        self.nodes, self.producer = list(proto.node), proto.versions.producer
        self.assembly = Assembly()
        self.graph = self.assembly.graph
        self.results: dict[str, Sequence[Value]] = {}
        self.assertions: dict[str, dict[str, Value]] = {}
        """For each node that has no results, the conditions that it stands for, by the name of their Assert."""
        self.used: dict[str, int] = {}
        """How many results of each node the others read."""
        self.only_reported: set[str] = set()
        """The nodes that are read only for the message of an Assert."""

    def read(self) -> Assembly:
        labels = [printable(f"{node.op} node {node.name!r}") for node in self.nodes]
        for place in in_order(self._needs(labels), labels):
            node = self.nodes[place]
            with self.graph.labelled(labels[place]), malformed_nodes_refused():
                start = len(self.graph.nodes)
                self.results[node.name] = self.assembly.own_values(self._add(node, labels[place]), start)
                for index, value in enumerate(self.results[node.name]):
                    for name in [node.name] * (index == 0) + [f"{node.name}:{index}"]:
                        self.graph.name(value, name)
        for node in self.nodes:
            if node.name not in self.used and node.op != "Placeholder":
                for index, value in enumerate(self.results[node.name]):
                    self.graph.output(value, f"{node.name}:{index}" if index else node.name)
        return self.assembly

    def _needs(self, labels: Sequence[str]) -> list[list[int]]:
        places = {node.name: place for place, node in enumerate(self.nodes)}
        needs, computed_with = [], set[str]()
        for place, (node, label) in enumerate(zip(self.nodes, labels, strict=True)):
            if not node.name or places[node.name] != place:
                raise ModelError(label, "has no name of its own", "one name for each node")
            sources = [_source(name.removeprefix("^")) for name in node.input]
            for position, (given, (source, index)) in enumerate(zip(node.input, sources, strict=True)):
                if source not in places:
                    raise ModelError(label, f"reads {given!r}, which nothing gives", "a node's name; is the file cut?")
                if not given.startswith("^"):
                    self.used[source] = max(self.used.get(source, 0), index + 1)
                    (self.only_reported if node.op == "Assert" and position else computed_with).add(source)
            # A loop is a cycle by design. It is unsupported, not damaged.
            needs.append([places[name] for name, _ in sources if self.nodes[places[name]].op != "NextIteration"])
        self.only_reported -= computed_with
        return needs

    def _input(self, name: str) -> Value:
        node, index = _source(name)
        if node not in self.results:
            return self.assembly.stand_in("NextIteration", [], [UNKNOWN])[0]
        if index >= len(self.results[node]):
            raise ModelError("an input", f"is {name!r}", f"one of the {len(self.results[node])} results of that node")
        return self.results[node][index]

    def _add(self, node: Any, label: str) -> Sequence[Value]:
        if (
            node.op == "Const"
            and node.name in self.only_reported
            and dtype_of(node.attr["dtype"].type).name == "string"
        ):
            return []
        names = [name for name in node.input if not name.startswith("^")]
        inputs = list(map(self._input, names[:1] if node.op == "Assert" else names))
        controls = [name[1:] for name in node.input if name.startswith("^")]
        assertions = {key: each for name in controls for key, each in self.assertions.get(name, {}).items()}
        if node.op in ("NoOp", "Assert"):
            self.assertions[node.name] = assertions | ({node.name: inputs[0]} if node.op == "Assert" else {})
            return []
        results = self._computed(node, inputs, label)
        for name, condition in assertions.items():
            if not self.assembly.unsupported and node.op != "Placeholder":
                results = [checked(each, ow.all(condition), f"assertion {name!r} holds") for each in results]
        return results

    def _computed(self, node: Any, inputs: list[Value], label: str) -> Sequence[Value]:
        attributes = {name: _plain(each) for name, each in sorted(node.attr.items()) if not name.startswith("_")}
        dtypes = [each for value in attributes.values() for each in _dtypes_in(value)]
        admitted = self.assembly.admits(dtypes, label)
        if node.op in STRUCTURAL:
            return [self._leaf(node, inputs, attributes["dtype"], label)]
        if (translation := TRANSLATIONS.get(node.op)) is None:
            self.assembly.refuse([f"operator {node.op}"], label)
            return self.assembly.stand_in(node.op, inputs, [UNKNOWN] * self.used.get(node.name, 1))
        own = {k: v for k, v in attributes.items() if k in translation.attributes or not _IGNORED.fullmatch(k)}
        refused = translation.refused(node.op, own)
        if not translation.moves and (found := [each for each in dtypes if each.kind == "complex"]):
            refused.append(f"{node.op} on dtype {found[0]}")
        self.assembly.refuse(refused, label)
        specs = _result_specs(translation, inputs, attributes)
        if refused or not admitted or any(each.dtype.kind == "opaque" for each in inputs):
            return self.assembly.stand_in(node.op, inputs, specs)
        own |= {"outputs": len(specs)} if len(specs) != 1 else {}
        return self.assembly.add(MACROS[node.op], inputs, own, specs, label)

    def _leaf(self, node: Any, inputs: list[Value], dtype: DType, label: str) -> Value:
        shape = shape_of(node.attr["shape"].shape) if "shape" in node.attr else None
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            if self.assembly.admits([dtype := dtype_of(tensor.dtype)], label):
                return self.graph.shared_constant(array_of(tensor))
            return self.assembly.stand_in(node.op, [], [Spec(None, dtype)])[0]
        if node.op == "PlaceholderWithDefault":
            return self.assembly.default(node.name, inputs[0], shape)
        unknown = shape == () and self.producer <= _LAST_WITHOUT_SCALARS and node.op == "Placeholder"
        return self.graph.input(node.name, None if unknown else shape, dtype)


def _dtypes_in(value: Any) -> list[DType]:
    return [each for each in (value if isinstance(value, tuple) else [value]) if isinstance(each, DType)]


def _result_specs(translation: Translation, inputs: Sequence[Value], attributes: dict[str, Any]) -> list[Spec]:
    def dtype(source: int | str) -> DType:
        if isinstance(source, int):
            return inputs[source].dtype
        parameter = translation.attributes.get(source)
        return as_dtype(attributes.get(source, parameter.default) if parameter else source)

    count = attributes[translation.repeats] if translation.repeats else 1
    if not 0 <= count <= MOST_RESULTS:
        raise ModelError(str(translation.repeats), f"is {count}", f"0 to {MOST_RESULTS}")
    return [Spec(None, dtype(source)) for source in translation.gives or range(len(inputs))] * count
