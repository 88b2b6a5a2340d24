"""Seeded calls of the group operators, with plain ids or with the tensors of a Groups."""

from dataclasses import dataclass

import numpy as np
from gpu_scenarios import Scenario

import opwright as ow
from opwright.core.cases import Case
from opwright.core.dtypes import as_dtype
from opwright.core.groups import extra_names, sortable_inputs, twin_of
from opwright.core.operator import apply_rule
from opwright.core.registry import FUNCTIONS
from opwright.testing.data import call_for, draw_input


@dataclass
class Grouped(Scenario):
    """With "Groups" among the words of `ids`, the call is the one that a Groups makes."""

    def _plain_call(self):
        operator = ow.declaration(getattr(ow, self.operator, None) or FUNCTIONS[self.operator])
        dtypes = {name: as_dtype("int32" if each.draw else self.dtype) for name, each in operator.inputs.items()}
        return call_for(operator, Case(self.shapes, self.attributes), dtypes)

    def _sizes(self, call):
        rules = sortable_inputs(call.operator) if "Groups" in self.ids else {}
        return {name: apply_rule(rule, call.arguments) for name, rule in rules.items()}

    def call(self):
        call, extras = self._plain_call(), {}
        for name, size in self._sizes(call).items():
            order = None if "sorted" in self.ids and name == "ids" else call.arguments[name]
            extras |= dict(zip(extra_names(name), (order, ow.Spec((size + 1,), "int32")), strict=True))
        return twin_of(call.operator).check(call.arguments | extras) if extras else call

    def draw(self):
        call, rng = self._plain_call(), np.random.default_rng(1)
        inputs = {name: draw_input(rng, call, name) for name in call.operator.inputs}
        if "hot" in self.ids:
            inputs["ids"][rng.random(len(inputs["ids"])) < 0.8] = 2
        if "sorted" in self.ids:
            inputs["ids"].sort()
        if "NaN" in self.ids:
            inputs["values"].flat[rng.integers(inputs["values"].size, size=9)] = [np.nan, np.inf, -np.inf] * 3
        for name, size in self._sizes(call).items():
            ids = inputs[name]
            order = None if "sorted" in self.ids and name == "ids" else ids.argsort(kind="stable").astype(np.int32)
            offsets = np.searchsorted(np.sort(ids), np.arange(size + 1)).astype(np.int32)
            inputs |= dict(zip(extra_names(name), (order, offsets), strict=True))
        return self.call(), list(inputs.values())


def reducing(reduce, dtype, shape, ids, size=9, axis=0, **attributes):
    return Grouped(
        "group_reduce",
        dtype,
        (shape, (shape[axis],)),
        {"size": size, "reduce": reduce, "axis": axis, **attributes},
        ids,
    )


def edges(reduce, dtype, shape, weights, ids, size=9):
    return Grouped(
        "gather_reduce", dtype, (shape, weights[:1], weights[:1], weights), {"size": size, "reduce": reduce}, ids
    )


SCENARIOS = [
    Grouped("_group_statistics", "float32", ((30, 2), (30,)), {"size": 4, "names": "std count"}, ""),
    reducing("last", "float32", (300, 2), "hot NaN", skip_nan=True),
    reducing("all", "float16", (20,), "NaN", size=30),
    reducing("mean", "complex64", (20, 2), ""),
    reducing("sum", "float16", (300, 2), "hot Groups NaN", skip_nan=True, fill=3),
    reducing("mean", "int16", (2, 70), "sorted Groups", axis=1),
    reducing("min", "float32", (70,), "hot NaN", size=30),
    reducing("prod", "int64", (70, 3), "hot"),
    reducing("var", "float64", (150, 16), "hot", ddof=1),
    reducing("count", "bfloat16", (70, 2), "NaN", skip_nan=True),
    reducing("argmax", "int8", (300,), "hot Groups"),
    reducing("argmin", "float32", (70, 2), "hot NaN"),
    reducing("logsumexp", "float32", (70, 2), "hot NaN", size=30),
    # Segments in pieces.
    reducing("var", "float32", (700, 16), "hot", size=200),
    reducing("argmin", "int16", (400,), "hot Groups", size=200),
    reducing("logsumexp", "float16", (2, 400), "hot sorted NaN", size=200, axis=1),
    edges("mean", "float32", (7, 32), (400,), "hot", size=200),
    Grouped("group_softmax", "float32", ((400, 3), (400,)), {"size": 200}, "hot"),
    edges("sum", "bfloat16", (7, 3, 5), (70, 3), "hot Groups"),
    Grouped("group_softmax", "float16", ((2, 70, 3), (70,)), {"size": 9, "axis": 1}, "hot Groups NaN"),
    Grouped("gather_dot", "float32", ((4, 2, 600), (3,), (5, 2, 600), (3,)), {"keep": 1}, "Groups"),
    Grouped("index_add", "float32", ((9, 3), (70,), (70, 3)), {}, "Groups"),
]

LARGE = [
    reducing("var", "float32", (4096, 128), "Groups", 500),
    edges("max", "bfloat16", (500, 8, 16), (64, 8), "sorted Groups", 500),
    Grouped("group_softmax", "float32", ((16, 8), (16,)), {"size": 5}, "Groups"),
    Grouped("gather_dot", "float16", ((500, 8, 16), (4096,), (500, 8, 16), (4096,)), {"keep": 1}, "Groups"),
]

WITH_GROUPS = [
    reducing("argmax", "float32", (40, 2), "Groups"),
    edges("sum", "float32", (7, 3), (40,), "Groups"),
    Grouped("group_softmax", "float32", ((40, 2), (40,)), {"size": 9}, "Groups"),
    Grouped("gather_dot", "float32", ((4, 3), (40,), (5, 3), (40,)), {}, "Groups"),
    Grouped("index_add", "float32", ((9, 3), (40,), (40, 3)), {}, "Groups"),
    Grouped("gather", "float32", ((9, 3), (40,)), {}, "Groups"),
]
