"""Adding ONNX nodes to a graph: by a table's entry, or by inlining a function or a branch."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from opwright.core.dtypes import bool_
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.graph.building.memo import Memo
from opwright.graph.building.node import Macro
from opwright.graph.building.value import Value
from opwright.models import own_domain
from opwright.models.assembly import UNKNOWN, Assembly, foreign_dtype, on_dtypes
from opwright.models.compose.shapes import cast, ow, scalar
from opwright.models.errors import ModelError, UnsupportedError
from opwright.models.from_onnx import definitions, protos, schemas, tensors
from opwright.models.from_onnx.specs import dtype_of
from opwright.models.from_onnx.storage import Storage
from opwright.models.from_onnx.table import BY_DEFINITION, MACROS, STRUCTURAL, TRANSLATIONS
from opwright.models.ordering import in_order
from opwright.models.translation import malformed_nodes_refused

Scope = ChainMap[str, Value]
Opsets = Mapping[str, int]
Inputs = Sequence[Value | None]


def found_in(scope: Scope, name: str, reader: str) -> Value:
    if name not in scope:
        raise ModelError(reader, f"is {name!r}, which nothing gives", "an input, an initializer or a node's result")
    return scope[name]


def require_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ModelError(f"the name {name!r}", "is given twice", "one value for each name")
        seen.add(name)


class Importer:
    def __init__(
        self, assembly: Assembly, functions: Mapping[Any, Any], source: Storage | None, is_saved_graph: bool = False
    ) -> None:
        self.assembly, self.graph, self.functions, self.source = assembly, assembly.graph, functions, source
        self.is_saved_graph, self._inferred = is_saved_graph, Memo()

    def add_initializers(self, graph: Any, scope: Scope) -> None:
        names = [each.name for each in (*graph.initializer, *(each.values for each in graph.sparse_initializer))]
        require_distinct(names)
        for tensor in graph.initializer:
            scope[tensor.name] = self._tensor(tensor, tensor, tensors.array_of, f"initializer {tensor.name!r}")
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            scope[name] = self._tensor(sparse, sparse.values, tensors.dense_array_of, f"initializer {name!r}")

    def add_nodes(self, nodes: Sequence[Any], scope: Scope, opsets: Opsets, caller: str = "") -> None:
        """Those of a definition go by the label of the node that they define."""
        require_distinct([*scope.maps[0], *(name for node in nodes for name in node.output if name)])
        givers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
        labels = [caller or protos.label_of(node) for node in nodes]
        needs = [[givers[name] for name in protos.names_read(node) if name in givers] for node in nodes]
        for place in in_order(needs, labels):
            node, label = nodes[place], labels[place]
            with self.graph.labelled(label), malformed_nodes_refused():
                require_distinct(each.name for each in node.attribute)
                inputs = [found_in(scope, name, "an input") if name else None for name in node.input]
                start = len(self.graph.nodes)
                results = self._results(node, inputs, scope, opsets, label)
                # In a saved graph, an Identity only gives a value another name.
                if not caller and not (self.is_saved_graph and node.op_type == "Identity"):
                    results = self.assembly.own_values(results, start)
                if any(node.output[len(results) :]):
                    raise ModelError("the node", f"has {len(node.output)} outputs", f"at most {len(results)}")
            scope.maps[0].update((name, value) for name, value in zip(node.output, results, strict=False) if name)

    def _results(self, node: Any, inputs: Inputs, scope: Scope, opsets: Opsets, label: str) -> Sequence[Any]:
        if function := self.functions.get(protos.function_key(node)):
            return self._inline(function, {each.name: each for each in function.attribute_proto}, node, inputs, opsets)
        domain, given = protos.domain_of(node), [each for each in inputs if each is not None]
        name = f"{domain}.{node.op_type}" if domain else node.op_type
        if domain not in opsets:
            raise ModelError("the node", f"is of domain {domain!r}", "one that the model imports")
        if domain == own_domain.NAME:
            return own_domain.read_node(self.assembly, node, given, opsets[domain], label)
        schema = schemas.schema_of(node.op_type, domain, opsets[domain])
        refused = self._refused(name, node, schema, opsets[domain])
        self.assembly.refuse(refused, label)
        if name == "If" and not refused:
            return self._conditional(node, scope, opsets, label)
        if name == "Constant" and not refused:
            return [self._constant(node, label)]
        if refused or any(each.dtype.kind == "opaque" for each in given):
            self._survey(node, scope, opsets)
            return self._stand_in(name, node, schema, inputs, opsets, label)
        specs = schemas.inferred(schema, node, inputs, opsets, self._inferred)
        if name == "Clip" and self.is_saved_graph:
            return [ow.clip(*inputs)]  # Version 1 left out a bound that limits nothing, not even an infinity.
        try:
            if name not in TRANSLATIONS:
                return self._by_definition(node, schema, inputs, specs, opsets, label)
            if not TRANSLATIONS[name].moves and any(each.dtype.kind == "complex" for each in given):
                raise UnsupportedError(on_dtypes(name, given))
        except UnsupportedError as error:
            self.assembly.refuse(error.found, label)
            return self.assembly.stand_in(name, given, specs)
        return self._translate(node, schema, inputs, specs, label)

    def _refused(self, name: str, node: Any, schema: Any, opset: int) -> list[str]:
        if name not in TRANSLATIONS and name not in BY_DEFINITION and name not in STRUCTURAL:
            return [f"operator {name}"]
        if refused := schemas.unsupported_version(node.op_type, protos.domain_of(node), opset):
            return refused
        attributes = {each.name: each for each in node.attribute if not each.name.startswith("__")}
        refused = [f"attribute {each} of {name}" for each in attributes if each not in schema.attributes]
        if name in TRANSLATIONS:
            defaults = schemas.plain_defaults_of(schema)
            values = {key: protos.plain(each) for key, each in attributes.items()}
            refused += TRANSLATIONS[name].refused(name, {k: v for k, v in values.items() if v != defaults.get(k)})
        return refused

    def _by_definition(
        self, node: Any, schema: Any, inputs: Inputs, specs: list[Spec], opsets: Opsets, label: str
    ) -> list[Value | None]:
        node, inputs = definitions.prepared(node, inputs)
        body = schemas.definition(schema, node, inputs, opsets[protos.domain_of(node)])
        results = self._inline(body, schemas.defaults_of(schema), node, inputs, opsets, label)
        pairs = zip(results, specs, strict=False)
        return [
            y if y is None or y.dtype.kind != "float" or spec is UNKNOWN else cast(y, spec.dtype) for y, spec in pairs
        ]

    def _translate(self, node: Any, schema: Any, inputs: Inputs, specs: list[Spec], label: str) -> Sequence[Value]:
        given = [each for each in inputs if each is not None]
        specs = specs[: max(place + 1 for place, name in enumerate(node.output) if name)]
        if not self.assembly.admits((each.dtype for each in specs), label):
            self.assembly.refuse([f"{node.op_type} with these outputs"] * (UNKNOWN in specs), label)
            return self.assembly.stand_in(node.op_type, given, specs)
        for each in node.attribute:
            tensors.bring_inside(each.t, self.source)
        attributes = schemas.plain_defaults_of(schema) | {each.name: protos.plain(each) for each in node.attribute}
        attributes = {name: each for name, each in attributes.items() if name in TRANSLATIONS[node.op_type].attributes}
        attributes["version"] = schema.since_version
        if absent := [place for place, name in enumerate(node.input) if not name and any(node.input[place:])]:
            attributes["absent"] = tuple(absent)
        if len(specs) > 1:
            attributes["outputs"] = len(specs)
        return self.assembly.add(MACROS[node.op_type], given, attributes, specs, label)

    def _stand_in(
        self, name: str, node: Any, schema: Any, inputs: Inputs, opsets: Opsets, label: str
    ) -> Sequence[Value]:
        """Its outputs' dtypes are inferred if they can be, so that the nodes after it are checked in full."""
        given, specs = [each for each in inputs if each is not None], [UNKNOWN] * len(node.output)
        try:
            if schema and not protos.subgraphs(node) and all(each.dtype.kind != "opaque" for each in given):
                specs = schemas.inferred(schema, node, inputs, opsets, self._inferred)
        except ModelError:
            pass  # It is refused already.
        self.assembly.admits((each.dtype for each in specs), label)
        return self.assembly.stand_in(name, given, specs)

    def _inline(
        self, function: Any, defaults: Mapping[str, Any], node: Any, inputs: Inputs, opsets: Opsets, caller: str = ""
    ) -> list[Value | None]:
        scope = Scope({name: each for name, each in zip(function.input, inputs, strict=False) if each is not None})
        nodes = protos.with_attributes(function.node, {**defaults, **{each.name: each for each in node.attribute}})
        left_out = set(function.input) - set(scope)
        for inner in protos.all_nodes(nodes):
            inner.input[:] = ["" if name in left_out else name for name in inner.input]
        self.add_nodes(nodes, scope, {**opsets, **protos.opsets_of(function)}, caller)
        pairs = zip(function.output, node.output, strict=False)
        return [found_in(scope, name, "a function's output") if wanted else None for name, wanted in pairs]

    def _tensor(self, proto: Any, values: Any, read: Callable[[Any, Storage | None], Array], label: str) -> Value:
        if self.assembly.admits([dtype := dtype_of(values.data_type)], label):
            return self.graph.shared_constant(read(proto, self.source))
        return self.assembly.stand_in("Constant", [], [Spec(None, dtype)])[0]

    def _constant(self, node: Any, label: str) -> Value:
        if len(node.attribute) != 1:
            raise ModelError("the node", f"has {len(node.attribute)} attributes", "one, its value")
        (attribute,) = node.attribute
        if attribute.name == "value":
            return self._tensor(attribute.t, attribute.t, tensors.array_of, label)
        if attribute.name == "sparse_value":
            return self._tensor(attribute.sparse_tensor, attribute.sparse_tensor.values, tensors.dense_array_of, label)
        if "string" in attribute.name:
            self.assembly.admits([text := foreign_dtype("string")], label)
            return self.assembly.stand_in("Constant", [], [Spec(None, text)])[0]
        return self.graph.constant(protos.plain(attribute), np.int64 if "int" in attribute.name else np.float32)

    def branch(self, graph: Any, outer: Scope, opsets: Opsets) -> list[Value]:
        scope = outer.new_child()
        self.add_initializers(graph, scope)
        self.add_nodes(graph.node, scope, opsets)
        return [found_in(scope, each.name, "a branch's output") for each in graph.output]

    def _survey(self, node: Any, scope: Scope, opsets: Opsets) -> list[list[Spec]]:
        """Note what is unsupported in a node's subgraphs, and give their outputs' specs. Nothing joins the graph."""
        found = []
        for graph in protos.subgraphs(node):
            scratch = Assembly()
            scratch.unsupported = self.assembly.unsupported
            # Without shapes: a branch that will never be taken need not fit them.
            specs = {name: Spec(None, found_in(scope, name, "an input").dtype) for name in protos.names_read(node)}
            specs |= {each.name: UNKNOWN for each in graph.input}
            inner = Scope({name: scratch.graph.input(name, None, spec.dtype) for name, spec in specs.items()})
            found.append(
                [each.spec for each in Importer(scratch, self.functions, self.source).branch(graph, inner, opsets)]
            )
        return found

    def _conditional(self, node: Any, scope: Scope, opsets: Opsets, label: str) -> Sequence[Value]:
        if len(node.input) != 1 or len(protos.subgraphs(node)) != 2:
            raise ModelError("the node", "lacks its condition or a branch", "one input and two branches")
        condition = scope[node.input[0]]
        if condition.node.is_constant:
            return self.branch(_taken(node, condition), scope, opsets)
        first, second = self._survey(node, scope, opsets)
        specs = [Spec(a.shape if a.shape == b.shape else None, a.dtype) for a, b in zip(first, second, strict=True)]
        names = protos.names_read(node)
        inputs = [scope[name] for name in names]
        if self.assembly.unsupported:
            return self.assembly.stand_in("If", inputs, specs)
        if condition.dtype is not bool_ or [each.dtype for each in first] != [each.dtype for each in second]:
            raise ModelError("the node", "has dtypes that do not fit", "a bool condition, and branches that agree")
        # All that the node needs goes with it, since it may be saved, or expanded when the file is long gone.
        alone = ModelProto(opset_import=[helper.make_opsetid(*each) for each in opsets.items()])
        alone.functions.extend(self.functions.values())
        alone.graph.node.append(node)
        for inner in protos.all_nodes([*alone.graph.node, *(each for f in alone.functions for each in f.node)]):
            for tensor in tensors.held_by(inner):
                tensors.bring_inside(tensor, self.source)
        return self.assembly.add(_IF, inputs, {"model": alone.SerializeToString()}, specs, label)


def _taken(node: Any, condition: Value) -> Any:
    return {each.name: each.g for each in node.attribute}["then_branch" if scalar(condition) else "else_branch"]


def _expand_conditional(*inputs: Value, model: bytes) -> list[Value]:
    scalar(inputs[0])
    with malformed_nodes_refused():
        alone, assembly = ModelProto.FromString(model), Assembly(inputs[0].graph)
        (node,) = alone.graph.node
        scope = Scope(dict(zip(protos.names_read(node), inputs, strict=True)))
        importer = Importer(assembly, protos.local_functions(alone), None)
        results = importer.branch(_taken(node, inputs[0]), scope, protos.opsets_of(alone))
    assembly.finished()
    return results


_IF = Macro("onnx.If", _expand_conditional)
