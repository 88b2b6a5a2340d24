"""Softmax. Where the axis is cut, each block is measured, the measures meet in a tree, and each block is read again."""

from dataclasses import replace

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.graph import Graph
from opwright.arrays.dask.reduce import lines_of, merged, reduced
from opwright.core.dtypes import float64
from opwright.core.parameters import Array
from opwright.loops.reductions import Softmax

Measure = tuple[Array, Array]
"""Each line's top, and its sum of exp(x - top) less 1. That 1 would swamp the other terms."""


def build(graph: Graph, loop: Softmax) -> list[da.Array]:
    source, nodes = graph.source(loop.source), {}
    for line in lines_of(source.grid, [loop.axis]):
        if len(line) == 1:
            nodes[line[0]] = graph.task(_whole, loop, source.read(line[0]))
        else:
            measure = merged(graph, _joined, [graph.task(_measure, loop, source.read(box)) for box in line])
            nodes |= {box: graph.task(_apply, loop, source.read(box), measure) for box in line}
    return graph.results(source.grid, [nodes[box] for box in chunks.boxes(source.grid)])


def _whole(loop: Softmax, block: Array) -> Array:
    return blocks.run(replace(loop, source=blocks.spec(block)), [block], block.shape, block.dtype)


@np.errstate(all="ignore")
def _measure(loop: Softmax, block: Array) -> Measure:
    compute, axes = loop.source.dtype.compute, (loop.axis,)
    # A finite top lets a block with nothing but -inf sum to 0.
    tops = np.maximum(
        reduced(block := blocks.converted(block, compute), axes, "maximum", compute), np.finfo(compute.numpy).min
    )
    powers = np.exp(block - tops)
    ones = powers == 1
    powers[ones] = 0
    return tops, reduced(powers, axes, "add", float64) + (reduced(ones, axes, "add", float64) - 1)


def _joined(first: Measure, second: Measure) -> Measure:
    higher = first[0] >= second[0]
    high, low = np.where(higher, first[1], second[1]), np.where(higher, second[1], first[1])
    return np.maximum(first[0], second[0]), high + (1 + low) * np.exp(-abs(first[0] - second[0]))


@np.errstate(all="ignore")
def _apply(loop: Softmax, block: Array, measure: Measure) -> Array:
    (tops, rests), dtype = measure, loop.source.dtype
    values = blocks.converted(block, dtype.compute) - tops
    if loop.log:
        values -= np.log1p(rests).astype(values.dtype)
    else:
        np.divide(np.exp(values, out=values), (1 + rests).astype(values.dtype), out=values)
    return blocks.converted(values, dtype)


LOOPS = {Softmax: build}
