"""The arithmetic of chunk borders."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product
from typing import TypeVar

Item = TypeVar("Item")

Borders = tuple[int, ...]
"""Where an axis is cut, from 0 to its length. Only an empty axis repeats a border."""
Grid = tuple[Borders, ...]
Span = tuple[int, int]
Box = tuple[Span, ...]


def borders(cuts: Iterable[int], length: int) -> Borders:
    return (0, *sorted({int(cut) for cut in cuts if 0 < cut < length}), length)


def common(*grids: Grid) -> Grid:
    """The grid with all their cuts, whose blocks therefore each lie in one block of every grid."""
    return tuple(borders({cut for each in axis for cut in each}, axis[0][-1]) for axis in zip(*grids, strict=True))


def whole(shape: Sequence[int]) -> Grid:
    return tuple((0, length) for length in shape)


def aligned(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    """The shape of an operand, with the leading axes that broadcasting would add."""
    return (*[1] * rank, *shape)[-rank:]


def broadcast(grid: Grid, shape: Sequence[int]) -> Grid:
    """The cuts that an operand with this grid makes in the shape that it broadcasts to."""
    return tuple(axis if axis[-1] == size else (0, size) for axis, size in zip(grid, shape, strict=True))


def within(box: Box, shape: Sequence[int]) -> Box:
    """The box of an operand that broadcasts to this one."""
    return tuple((0, 1) if size == 1 else span for span, size in zip(box, shape, strict=True))


def sizes_in(grid: Grid) -> tuple[tuple[int, ...], ...]:
    """The grid as Dask gives chunks."""
    return tuple(tuple(high - low for low, high in pairwise(axis)) for axis in grid)


def longest(axis: Borders) -> int:
    return max(1, *(high - low for low, high in pairwise(axis)))


def block_size(grid: Grid) -> int:
    return math.prod(map(longest, grid))


def limited(grid: Grid, elements: int) -> Grid:
    """The grid with enough cuts added, along its first axes by choice, that no block has more elements."""
    axes: list[Borders] = []
    for axis in reversed(grid):
        step = max(1, elements // block_size(tuple(axes)))
        axes.append(borders((cut for low, high in pairwise(axis) for cut in range(low, high, step)), axis[-1]))
    return tuple(reversed(axes))


def boxes(grid: Grid) -> Iterator[Box]:
    """The blocks, in C order."""
    return product(*map(pairwise, grid))


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(high - low for low, high in box)


def slices_in(outer: Box, inner: Box) -> tuple[slice, ...]:
    return tuple(slice(low - start, high - start) for (start, _), (low, high) in zip(outer, inner, strict=True))


def overlaps(axis: Sequence[int], span: Span) -> Iterator[tuple[int, Span]]:
    """The number of each chunk that holds part of the span, and that part."""
    low, high = span
    for number in range(bisect_right(axis, low) - 1, bisect_left(axis, high)):
        part = max(low, axis[number]), min(high, axis[number + 1])
        if part[0] < part[1]:
            yield number, part


def spliced(items: tuple[Item, ...], axis: int, *replacements: Item) -> tuple[Item, ...]:
    """A grid, box or shape with `axis` replaced by these axes, or removed if there are none."""
    return (*items[:axis], *replacements, *items[axis + 1 :])


def inserted(items: tuple[Item, ...], axis: int, *more: Item) -> tuple[Item, ...]:
    return (*items[:axis], *more, *items[axis:])
