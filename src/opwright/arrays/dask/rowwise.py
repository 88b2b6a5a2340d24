"""Maps and reductions over the same rows: one task for each block, where no row is cut."""

import math
from dataclasses import replace
from operator import getitem

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.graph import Graph, Node
from opwright.core.dtypes import DType, float64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Map, Reduce
from opwright.loops.rowwise import Extent, Operand, RowWise, Stage
from opwright.scalar import element, substitute

Shape = tuple[int, ...]


def _shape_of(extent: Extent, positions: Shape, axes: tuple[int, ...]) -> Shape:
    """In the rank of the positions, whose rows lie along `axes`."""
    spans = {"each": (False, True), "row": (False,), "column": (True,), "single": ()}[extent]
    return tuple(size if (axis in axes) in spans else 1 for axis, size in enumerate(positions))


def build(graph: Graph, loop: RowWise) -> list[da.Array] | None:
    """None if a row is cut, or if the stages see the positions in unlike shapes."""
    folds = (stage.loop for stage in loop.stages if isinstance(stage.loop, Reduce) and stage.extent == "row")
    if (fold := next(folds, None)) is None:
        return None
    shape, axes = fold.source.sizes, fold.axes
    if any(operand.spread not in (None, shape) for operand in loop.operands):
        return None
    sources = [
        graph.source(spec, chunks.aligned(spec.sizes, len(shape)) if spread else _shape_of(extent, shape, axes))
        for spec, extent, spread in loop.operands
    ]
    grid = chunks.common(chunks.whole(shape), *(chunks.broadcast(source.grid, shape) for source in sources))
    if any(len(grid[axis]) > 2 for axis in axes):
        return None
    tasks = []
    for box in chunks.boxes(grid):
        parts = [source.read(chunks.within(box, source.array.shape)) for source in sources]
        tasks.append(graph.task(_rows, loop, chunks.shape_of(box), axes, *parts))
    grids, outputs = [], list[list[Node]]()
    for place, spec in enumerate(loop.outputs):
        own = _shape_of(loop.extents[spec.name], shape, axes)
        grids.append(tuple(cuts if cuts[-1] == size else (0, 1) for cuts, size in zip(grid, own, strict=True)))
        nodes = [graph.task(getitem, task, place) for task in tasks] if loop.outputs[1:] else tasks
        total = next(stage.loop for stage in loop.stages if stage.result.name == spec.name)
        if isinstance(total, Reduce) and loop.extents[spec.name] == "column":
            nodes = [graph.task(_finish, total.divisor, spec.dtype, graph.total(nodes))]
        outputs.append(nodes)
    return graph.results_on(grids, outputs)


def _rows(loop: RowWise, shape: Shape, axes: tuple[int, ...], *arrays: Array) -> Array | list[Array]:
    """The one output, or a list of them."""
    local = _localised(loop, shape, axes, arrays)
    results = [np.empty(spec.sizes, spec.dtype.numpy) for spec in local.outputs]
    blocks.step_for(local, *arrays)(*arrays, *results)
    return results if results[1:] else results[0]


def _localised(loop: RowWise, shape: Shape, axes: tuple[int, ...], arrays: tuple[Array, ...]) -> RowWise:
    """For one block. Its sums across rows are neither rounded nor divided yet."""
    specs = {spec.name: blocks.spec(array, spec.name) for spec, array in zip(loop.inputs, arrays, strict=True)}
    operands = [Operand(specs[spec.name], extent, spread and shape) for spec, extent, spread in loop.operands]
    stages = []
    for own, extent in loop.stages:
        name, dtype = own.result.name, own.result.dtype
        is_partial = extent == "column" and dtype.kind == "float"
        specs[name] = result = Spec(_shape_of(extent, shape, axes), float64 if is_partial else dtype, name)
        if isinstance(own, Map):
            value = substitute(own.value, {spec.name: element(specs[spec.name]) for spec in own.inputs})
            own = replace(own, value=value, result=result)
        elif extent == "row":
            own = replace(own, source=specs[own.source.name], result=result, axes=axes)
        else:
            others = tuple(axis for axis in range(len(shape)) if axis not in axes)
            own = replace(own, source=specs[own.source.name], result=result, axes=others, divisor=1)
        stages.append(Stage(own, extent))
    last = max(axis for axis in axes if shape[axis] != 1)
    around = math.prod(_shape_of("row", shape, axes)[:last]), loop.around[1], math.prod(shape[last + 1 :])
    return RowWise(around, tuple(operands), tuple(stages), tuple(specs[y.name] for y in loop.outputs))


@np.errstate(all="ignore")
def _finish(divisor: int, dtype: DType, totals: Array) -> Array:
    return blocks.converted(totals if divisor == 1 else totals / divisor, dtype)


LOOPS = {RowWise: build}
