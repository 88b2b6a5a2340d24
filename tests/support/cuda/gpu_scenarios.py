"""Seeded calls that reach every strategy of the CUDA backend."""

from dataclasses import dataclass, field

import numpy as np

import opwright as ow
from opwright.core.cases import Case
from opwright.core.dtypes import as_dtype
from opwright.core.registry import FUNCTIONS
from opwright.loops import Map
from opwright.scalar import apply, cast, element, position, where
from opwright.scalar.primitives import PRIMITIVES
from opwright.testing.data import call_for, draw_input


@dataclass
class Scenario:
    operator: str
    dtype: str
    shapes: tuple
    attributes: dict = field(default_factory=dict)
    ids: str = "random"
    in_place: bool = False

    def __str__(self):
        shapes = [f"{len(each)}x{each[0]}" if isinstance(each, list) else each for each in self.shapes]
        words = [self.operator, self.dtype, *shapes, *self.attributes.values(), self.ids * (self.ids != "random")]
        return "-".join(str(word).replace(" ", "") for word in words if word != "")

    def call(self):
        operator = ow.declaration(getattr(ow, self.operator, None) or FUNCTIONS[self.operator])
        dtype = as_dtype(self.dtype)
        dtypes = next(each for each in operator.dtype_combinations() if next(iter(each.values())) == dtype)
        return call_for(operator, Case(self.shapes, self.attributes), dtypes | {"indices": as_dtype("int64")})

    def draw(self):
        call, rng = self.call(), np.random.default_rng(1)
        inputs = [draw_input(rng, call, name) for name in call.operator.inputs]
        if self.ids == "hot":
            inputs[1][rng.random(len(inputs[1])) < 0.8] = 2
        elif self.ids == "sorted":
            inputs[1].sort()
        elif self.operator in ("avg_pool1d", "avg_pool1d_backward"):
            inputs[0].flat[rng.integers(inputs[0].size, size=2)] = np.nan, np.inf
        return call, inputs


def _scatter(dtype, shape, count, axis=0, ids="random", in_place=True, **attributes):
    updates = (*shape[:axis], count, *shape[axis + 1 :])
    return Scenario("index_add", dtype, (shape, (count,), updates), {"axis": axis, **attributes}, ids, in_place)


def _pool(dtype, shape, axis, ksize, strides, pads=(0, 0), **flags):
    """A pooling and its transpose."""
    attributes = {"axis": axis, "ksize": ksize, "strides": strides, "pads": pads, **flags}
    forward = Scenario("avg_pool1d", dtype, (shape,), attributes)
    return forward, Scenario("avg_pool1d_backward", dtype, (forward.call().outputs[0].sizes, shape), attributes)


def _parts(dtype, shape, axis):
    parts = [shape[:axis] + shape[axis + 1 :]] * shape[axis]
    return Scenario("unpack", dtype, (shape,), {"axis": axis}), Scenario("pack", dtype, (parts,), {"axis": axis})


_MATRIX = {"ksize": 3, "strides": 2, "pads": (1, 1)}

SCENARIOS = [
    Scenario("adjacent_difference", "float32", ((3, 7, 101),)),
    Scenario("adjacent_difference", "bool", ((2500,),), {"y_dtype": "int64"}),
    Scenario("compare_and_bitpack", "bfloat16", ((37, 120), 0.3)),
    Scenario("compare_and_bitpack", "uint64", ((5, 216), ())),
    Scenario("avg_pool1d_avg_matrix", "float16", ((1, 1, 1, 2501),), _MATRIX),
    Scenario("avg_pool1d_avg_matrix", "int8", ((1, 1, 601, 1),), _MATRIX | {"format": "NHWC"}),
    *_parts("uint8", (1100, 3), 1),
    *_parts("float32", (70, 37), 1),
    *_parts("float16", (9, 3, 256), 1),
    *_parts("complex128", (3, 2, 100), 0),
    Scenario("gather", "float32", ((30, 64), (5, 7))),
    Scenario("gather", "complex128", ((4, 50, 3), (40,)), {"axis": 1}),
    Scenario("gather", "int8", ((300,), (2500,))),
    _scatter("float32", (40, 128), 500, ids="hot", alpha=0.3),  # Wide rows, with a segment in pieces.
    _scatter("bfloat16", (5, 300), 20, in_place=False),  # Several tiles of columns.
    _scatter("float16", (300,), 1100, ids="hot"),  # 16-bit keys.
    _scatter("float64", (3, 64), 900, ids="sorted"),  # No sort, and only pieces.
    _scatter("int8", (70000,), 400, ids="hot", alpha=-77),  # 32-bit keys, and a segment for each run.
    _scatter("float32", (900, 2), 70, in_place=False),
    _scatter("int16", (200,), 150),
    _scatter("uint64", (70, 9), 50, axis=1, alpha=3),
    _scatter("float32", (3, 128, 2), 150, axis=1, ids="hot", in_place=False),
    *_pool("bfloat16", (3, 900), 1, 3, 2, (1, 1), ceil_mode=True),  # Unrolled taps.
    *_pool("float32", (2, 40, 16), 1, 25, 1, (12, 12)),  # Groups, with their cores in a loop.
    *_pool("float16", (2, 77), 1, 8, 1, (7, 3), count_include_pad=True),
    *_pool("float32", (1, 1500), 1, 700, 1, (30, 650)),  # Three levels of groups.
    *_pool("float64", (400, 2), 0, 100, 3, (50, 7), ceil_mode=True),  # Block totals, with a remainder.
    *_pool("float32", (2, 3000), 1, 400, 160),  # A block of taps at a time.
    *_pool("float32", (2, 2900), 1, 1300, 1400, (100, 0)),  # Pieces.
    *_pool("float32", (9,), 0, 3 << 32, 1 << 32, (2 << 32, 3 << 32), count_include_pad=True),
    Scenario("every_primitive", "float32", ((1100,), (1100,))),
    Scenario("every_primitive", "float64", ((40,), (40,))),
    Scenario("every_primitive", "uint8", ((40,), (1,))),
    Scenario("every_primitive", "int64", ((40,), (40,))),
    Scenario("every_primitive", "bool", ((40,), (40,))),
]

# Shapes like the benchmark's, whose rows are aligned, and which fill a card.
LARGE = [
    Scenario("compare_and_bitpack", "float16", ((4001, 1024), 0)),
    Scenario("adjacent_difference", "int64", ((4_000_001,),)),
    _parts("uint8", (1_000_001, 4), 1)[0],
    _parts("float16", (2001, 3, 768), 1)[0],
    Scenario("gather", "float32", ((5001, 128), (30_001,))),
    _scatter("bfloat16", (5001, 128), 30_001, ids="hot"),
    _scatter("float32", (64,), 2_000_001),
    _pool("float16", (60, 720, 64), 1, 25, 1, (12, 12))[0],
    _pool("float32", (60, 720, 64), 1, 3, 2, (1, 1))[1],
]


def _every_primitive(a, b, y):
    """A hash of all that the table and the casts can make of two elements."""
    left, right = element(a), element(b, lag=2 * (b.size > 1))
    rows = {name: row for name, row in PRIMITIVES.items() if row.total and a.dtype.kind in row.llvm}
    rows.pop("fma", None)  # So that one in the machine code can only be a contraction. The formulas test it.
    values = [apply(name, *(left, right, left)[: row.arity]) for name, row in rows.items()]
    values += [cast(left, dtype) for dtype in ("bool", "int8", "uint32", "int64", "uint64", "float32", "float64")]
    total = position()
    for value in [*values, where(left, left, right)]:
        total = total * 31 + cast(value * 1e6 if value.dtype.kind == "float" else value, "int64")
    return Map(total, y)


def _by_reference(a, b, call):
    dtype = call.arguments["a"].dtype.numpy
    return ow.with_backend(every_primitive, "reference")(a.astype(dtype), b.astype(dtype))


def _draw_extremes(rng, a):
    if a.dtype.kind != "float":
        return rng.integers(-3, 4, a.sizes).astype(a.dtype.numpy)
    extremes = [np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, 127.5, -128.5, 2.0**31, 2.0**32, 2.0**63, -(2.0**63), 1e30]
    return np.resize([*extremes, *rng.normal(size=18)], a.sizes).astype(a.dtype.numpy)


_T = ow.DTypeVar("floats integers bool")


@ow.operator(
    inputs={"a": ow.Input(_T, draw=_draw_extremes), "b": _T},
    outputs={"y": ow.DTypeVar("int64")},
    shape=lambda a: a.shape,
    lower=_every_primitive,
    oracle=_by_reference,
    cases=[ow.case((3,), (3,))],
)
def every_primitive(a, b, *, out=None):
    """An operator of the tests' own, which uses what no built-in one does."""
