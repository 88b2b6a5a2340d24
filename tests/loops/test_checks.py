"""A loop that does not fit its operator's declaration is refused before anything runs."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest

import opwright as ow
from opwright import loops
from opwright.backends import reference
from opwright.core.dtypes import int32
from opwright.core.errors import DeclarationError
from opwright.core.operator import check_loop
from opwright.core.registry import FUNCTIONS
from opwright.loops import (
    NOWHERE,
    Box,
    Copy,
    Line,
    Map,
    Track,
    Windows,
    elementwise,
    groups,
    layout,
    ordered_groups,
    products,
    search,
    selection,
    sorting,
)
from opwright.loops.box_checks import check_boxes
from opwright.loops.loop import _implementations
from opwright.loops.pooling import WindowArgmax, WindowPut, WindowTake
from opwright.scalar import element

X, M, IDS = np.ones(8, np.float32), np.ones((4, 2), np.float32), np.zeros(8, np.int64)
CODES, PAIRS = np.ones((4, 2), np.uint8), Windows.fitted(8, 2, 2, (0, 0))


@pytest.fixture
def declare():
    def own_operator(lower, *outputs, groups=None):
        """Of x and an optional z. Each output is a shape and a dtype."""
        shapes = [shape for shape, _ in outputs]

        @ow.operator(
            inputs={"x": ow.DTypeVar("all"), "z": ow.Input(ow.DTypeVar("all"), presence="optional", groups=groups)},
            outputs={name: ow.DTypeVar(dtype) for name, (_, dtype) in zip("yw", outputs, strict=False)},
            shape=lambda: shapes if shapes[1:] else shapes[0],
            lower=lower,
            oracle=lambda x: x,
            cases=[],
        )
        def faulty(x, z=None): ...

        return faulty

    yield own_operator
    for name in ("faulty", "faulty_by_groups", "halved"):
        FUNCTIONS.pop(name, None)


def f4(*shape):
    return shape, "float32"


def i8(*shape):
    return shape, "int64"


def line(size, start=0, step=1, to=0):
    return Box((Track(size, Line(0, start, step), Line(0, to)),))


def resized(x, *shape):
    return ow.Spec(shape, x.dtype, x.name)


FAULTS = {
    "a result that the input does not fit": (lambda x, y: Map(element(x), y), [f4(4)], X),
    "a longer result": (lambda x: Map(element(x), x), [f4(4)], X),
    "a shorter result": (lambda x: Map(element(x), x), [f4(16)], X),
    "a wider result": (lambda x: Map(element(x), x), [((8,), "int8")], X),
    "an output left unwritten": (lambda x, y: Map(element(x), y), [f4(8), f4(8)], X),
    "a forged input": (lambda x, y: Map(element(resized(x, 16)), y), [f4(16)], X),
    "a forged input beside the real": (lambda x, y: Map(element(resized(x, 1)) + element(x), y), [f4(8)], X),
    "a retyped input": (lambda y: Map(element(ow.Spec((8,), "float64", "x")), y), [f4(8)], X),
    "an output that is read": (lambda y: Map(element(y), y), [f4(8)], X),
    "an input that was left out": (lambda x, z: loops.Gather(x, z, 0), [f4(8)], X),
    "a repeat that does not divide": (lambda x, y: Map(element(x), y, repeat=(3, 1)), [f4(25)], X),
    "no loop": (lambda x: element(x), [f4(8)], X),
    "a shape for a spec": (lambda x: loops.Scan(x, x.shape, 0), [f4(8)], X),
    "a fractional size": (lambda x: Map(element(x), x), [f4(8.0)], X),
    "a bare size": (lambda x, y: Map(element(x), y), [(8, "float32")], X),
    "a rule that names a stranger": (lambda x, other: Map(element(x), x), [f4(8)], X),
    "a box past its source": (lambda x, y: Copy((x,), (y,), (line(8, 1),)), [f4(8)], X),
    "a box before its source": (lambda x, y: Copy((x,), (y,), (line(8, 6, -1),)), [f4(8)], X),
    "a box past its result": (lambda x, y: Copy((x,), (y,), (line(8),)), [f4(4)], X),
    "boxes with a gap": (lambda x, y: Copy((x,), (y,), (line(4),)), [f4(8)], X),
    "boxes that overlap": (lambda x, y: Copy((x,), (y,), (line(4), line(4, to=3))), [f4(8)], X),
    "a box from an empty source": (
        lambda x, y: Copy((x,), (y,), (Box((Track(8, NOWHERE, Line(0)),)),)),
        [f4(8)],
        X[:0],
    ),
    "a short fill": (lambda x, y: Copy((x,), (y,), (line(8)._replace(source=None),), b"0"), [f4(8)], X),
    "a copy that widens": (lambda x, y: Copy((x,), (y,), (line(8),)), [i8(8)], X),
    "reshape": (lambda x, y: layout.Reshape(x, y), [f4(3, 3)], X),
    "concat": (lambda x, y: layout.Concat((x, x), y, 0), [f4(12)], X),
    "split": (lambda x, y, w: layout.Split((y, w), x, 0), [f4(4), f4(5)], X),
    "stack": (lambda x, y: loops.Stack((x, x), y, 0), [f4(2, 4)], X),
    "unstack": (lambda x: loops.Unstack(x, 0), [f4(2), f4(2)], M),
    "gather": (lambda x, z: loops.Gather(x, z, 0), [f4(4, 2)], M, IDS),
    "float indices": (lambda x, z: loops.Gather(x, z, 0), [f4(8)], X, X),
    "a missing axis": (lambda x, z: loops.Gather(x, z, 1), [f4(8)], X, IDS),
    "take along": (lambda x, z, y: loops.TakeAlong(x, z, y, 0), [f4(16)], X, IDS),
    "put along": (lambda x, z: loops.PutAlong(x, z, x, 0), [f4(4)], X[:4], IDS),
    "scatter": (lambda x, z: loops.Scatter(x, z, x, 0), [f4(4)], X[:4], IDS),
    "too few groups": (lambda x, z: loops.GroupReduce(x, z, 9, 0, "sum"), [f4(2)], X, IDS),
    "too many ids": (lambda x, z: loops.GroupReduce(x, z, 2, 0, "sum"), [f4(2)], X[:4], IDS),
    "places for values": (lambda x, z: loops.GroupReduce(x, z, 2, 0, "argmax"), [f4(2)], X, IDS),
    "an integer mean": (lambda x, z, y: loops.GroupReduce(x, z, 2, 0, "mean", dtype=y.dtype), [i8(2)], X, IDS),
    "floats scanned as integers": (lambda x, y: loops.Scan(x, y, 0), [i8(8)], X),
    "group softmax": (lambda x, z: groups.GroupSoftmax(x, z, 2, 0), [f4(4)], X[:4], IDS),
    "group sort": (lambda x, z, y: ordered_groups.GroupSort(x, z, 2, 0, y.dtype, statistic="ranks"), [f4(8)], X, IDS),
    "group scan": (lambda x, z, y: ordered_groups.GroupScan(x, z, 2, 0, y.dtype), [i8(8)], X, IDS),
    "group order": (lambda x: groups.GroupOrder(x, 2, int32), [((8,), "int32"), ((2,), "int32")], IDS),
    "gather dot": (lambda x, z: groups.GatherDot(x, z, x, z, 1), [f4(8)], M, IDS),
    "reduce": (lambda x, y: loops.Reduce(x, y, (1,), "add"), [f4(2)], M),
    "a negative axis": (lambda x, y: loops.Reduce(x, y, (-1,), "add"), [f4(4)], M),
    "a narrower extreme": (lambda x, y: loops.Reduce(x, y, (1,), "maximum"), [((4,), "int8")], M),
    "an extreme of nothing": (lambda x, y: loops.Reduce(x, y, (0,), "maximum"), [f4()], X[:0]),
    "floats added as integers": (lambda x, y: loops.Reduce(x, y, (0,), "add"), [i8()], X),
    "a complex sum": (lambda x, y: loops.Reduce(x, y, (0,), "add"), [f4()], X.astype(np.complex64)),
    "locate": (lambda x, y: loops.Reduce(x, y, (1,), "argmax"), [((4,), "int32")], M),
    "scan": (lambda x, y: loops.Scan(x, y, 0), [f4(4)], X),
    "product": (lambda x, y: products.MatrixProduct(x, x, y), [f4(4, 2)], M),
    "too few windows": (lambda x: loops.WindowReduce(x, 0, (PAIRS,), "mean"), [f4(2)], X),
    "windows of another width": (lambda x: loops.WindowReduce(x, 0, (PAIRS,), "maximum"), [f4(4)], X[:4]),
    "windows past the data": (lambda x: loops.WindowReduce(x, 0, (replace(PAIRS, count=6),), "maximum"), [f4(6)], X),
    "spread": (lambda x: loops.WindowSpread(x, 0, (PAIRS,)), [f4(8)], X[:2]),
    "window places": (lambda x: WindowArgmax(x, 0, (PAIRS,)), [f4(4)], X),
    "window take": (lambda x, z: WindowTake(x, 0, (PAIRS,), z), [f4(4)], X, X[:4]),
    "window put": (lambda x, z: WindowPut(x, 0, (PAIRS,), z), [f4(8)], X, X[:2]),
    "nearest codes": (lambda x: search.NearestCodes(x, x, 5), [((4, 5), "int32"), i8(4, 5)], CODES),
    "unpack bits": (lambda x, y: elementwise.UnpackBits(x, y), [f4(4, 8)], CODES),
    "top k": (lambda x: search.TopK(x, 9, 0, True), [f4(9), i8(9)], X),
    "sort": (lambda x: sorting.Sort(x, 1, descending=False, gives_places=False), [f4(8)], X),
    "quantile": (lambda x, y: sorting.Quantile(x, y, (0,), (0.5, 1), skip_nan=False), [f4(1)], X),
    "edges": (lambda x: sorting.SearchSorted(x, x, right=False), [i8(*M.shape)], M),
    "runs": (lambda x: selection.FindRuns(x), [f4(8), i8(8)], X),
    "repeat": (lambda x, z: selection.Repeat(x, z, 0, 8), [f4(4)], X, IDS + 1),
    "compress": (lambda x, z: selection.Compress(x, z, 0), [f4(None)], X[:4], IDS == 0),
    "coordinates": (lambda x: selection.Coordinates(x), [i8(None, 1)], M),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_loop_that_does_not_fit_is_refused(declare, fault, backend):
    lower, outputs, *inputs = FAULTS[fault]
    with pytest.raises(DeclarationError, match=r"^faulty: "):
        ow.with_backend(declare(lower, *outputs), backend)(*inputs)


def test_a_sort_into_other_groups_than_the_loops_is_refused(declare):
    faulty = declare(lambda x, z: loops.GroupReduce(x, z, 9, 0, "sum"), f4(9), groups=lambda: 2)
    with pytest.raises(DeclarationError, match="one more than there are groups"):
        faulty(X, ow.Groups(IDS, size=2))


@pytest.fixture
def halved(declare):
    T = ow.DTypeVar("floats")

    @ow.operator(
        inputs={"x": T},
        outputs={"y": T},
        shape=lambda x: (x.shape[0] // 2,),
        lower=lambda x: Map(element(x), x),
        oracle=lambda x: x,
        cases=[],
    )
    def halved(x, *, out=None): ...

    return halved


def test_nothing_is_written_past_out(halved):
    memory = np.zeros(8, np.float32)
    with pytest.raises(ow.OpError, match=r"the result is float32 \(8,\); expected float32 \(4,\), as y is declared"):
        halved(X, out=memory[:4])
    assert not memory.any()


@pytest.mark.parametrize("way", ["fuse", "graph", "torch", "jax", "dask.array"])
def test_every_way_to_a_kernel_passes_the_check(halved, way):
    def in_a_graph(x):
        graph = ow.Graph()
        graph.output(halved(graph.input("x", (8,))) + 1, "y")
        return graph.run({"x": x})

    function, x = {"fuse": ow.fuse(lambda x: halved(x * 2)), "graph": in_a_graph}.get(way, halved), X
    if function is halved:
        package = pytest.importorskip(way)
        x = (package.numpy if way == "jax" else package).asarray(X)
    with pytest.raises(DeclarationError, match="halved: in the Map"):
        function(x)


@pytest.mark.parametrize(("combine", "source", "result"), [("add", "bool", "int32"), ("multiply", "int8", "int8")])
def test_a_reduction_into_integers_that_no_operator_of_ours_gives(declare, combine, source, result):
    x = np.random.default_rng(0).choice([-1, 0] if source == "bool" else [-1, 1], (5, 6)).astype(source)
    narrow = declare(lambda x, y: loops.Reduce(x, y, (0,), combine), ((6,), result))
    np.testing.assert_array_equal(narrow(x), getattr(np, combine).reduce(x, 0, result), strict=True)


def test_every_loop_that_a_backend_runs_has_a_check():
    assert set(_implementations(reference.__name__)) <= set(check_loop.registry)


def test_boxes_pass_just_if_a_count_of_each_position_finds_it_once():
    rng, x, passed = random.Random(0), ow.Spec((1,), "uint8", "x"), 0
    for _ in range(3000):
        y = ow.Spec(rng.choice([(4,), (6,), (2, 2), (2, 3)]), "uint8", "y")
        counts, boxes = np.zeros(y.sizes, int), []
        while sum(math.prod(track.size for track in box.tracks) for box in boxes) < y.size:
            lines = [Line(axis, rng.randrange(size), rng.randint(1, 3)) for axis, size in enumerate(y.sizes)]
            spots = [range(each.start, size, each.step)[: rng.randint(1, 6)] for each, size in zip(lines, y.sizes)]  # noqa: B905
            counts[np.ix_(*spots)] += 1
            boxes.append(Box(tuple(map(Track, map(len, spots), itertools.repeat(NOWHERE), lines))))
        if (counts == 1).all():
            check_boxes(Copy((x,), (y,), tuple(boxes)))
            passed += 1
        else:
            with pytest.raises(ow.ShapeError):
                check_boxes(Copy((x,), (y,), tuple(boxes)))
    assert passed > 100


def test_all_windows_that_pooling_takes_pass():
    passed = 0
    for width, ksize, strides, left, right, flag in itertools.product(*[(0, 1, 2, 5)] * 5, (False, True)):
        x, common = ow.Spec((width,), "float32"), {"ksize": ksize, "strides": strides, "pads": (left, right)}
        for function, own in (ow.avg_pool1d, {"count_include_pad": True}), (ow.max_pool1d, {"dilations": 3}):
            try:
                call = ow.declaration(function).check({"x": x, "ceil_mode": flag, **common, **own})
            except ow.ShapeError:
                continue
            passed += bool(call.lower())
    assert passed > 500
