"""Planning a copy of boxes, as a table with a row for each. `tiles.py` plans a single box."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from operator import mul
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.movers import movers, nearest, shuffle_for
from opwright.backends.cpu.layout.patterns import COPIED_BLOCK, COPY_PATTERN
from opwright.backends.cpu.layout.strided import shuffled
from opwright.backends.cpu.layout.tiles import TILE_BYTES, Layout, tiling
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, should_stream
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.loops.layout import Box, Copy, CopyLoop, Reshape, Stride, dense_strides, in_memory

_WALK = Variant("layout.boxes_kernel.walk")
# Boxes that take turns at runs shorter than this share too many cache lines to be copied one after another.
_INTERLEAVED_BYTES = 4096
# The bytes of a box in a band, on average, that repay finding its tile.
_LEAST_SHARE = 4096
_WIDEST_PADDED = 64
SHARE_BITS = 24

Places = tuple[int, int, int, int]
"""The first words of an `Entry`."""


class Sizes(NamedTuple):
    table: int
    fill: int
    boxes: int
    row_bytes: int
    bands: int
    """If this is not 0, a block is a band: the same fraction of every box. Otherwise it is one tile."""
    streaming: int


class Entry(NamedTuple):
    """A row of the table. After it come the tiling's two `Plane`s and each `Digit`."""

    source: int
    """A place among the job's arrays, or -1 for the fill."""
    source_start: int
    target: int
    target_start: int
    mover: int
    first_block: int
    tiles: int
    share: int
    """Tiles for each band, in fixed point."""
    digits: int
    plane_source: int
    plane_target: int
    staged_rows: int


def _swapped_unit(array: Meta, dtype: DType) -> int:
    """A dtype with no row keeps its byte order in the result."""
    if array.dtype.isnative or dtype.opaque is not None or dtype.size == 1:
        return 0
    return dtype.size // 2 if dtype.kind == "complex" else dtype.size


def _row_ends(box: Box, last: int) -> tuple[object, object]:
    """Keys for where the box's rows along the target's last axis begin, and where they end."""
    along = [track for track in box.tracks if track.target.axis == last]
    across = box.target, *[(track.size, track.target) for track in box.tracks if track.target.axis != last]
    if len(along) != 1:
        return None, ()
    return (along[0].target.start, across), (along[0].target.start + along[0].size, across)


def _placed(copy: Copy, inputs: Sequence[Meta]) -> Iterator[tuple[Places, Layout]]:
    """The boxes in memory. One that transposes takes in a few zeros after its rows, to write whole vectors."""
    dtype, boxes, last = copy.results[0].dtype, copy.filled_boxes(), len(copy.results[0].sizes) - 1
    dense = [dense_strides(result.sizes, dtype.size) for result in copy.results]
    zeros = {_row_ends(box, last)[0]: box for box in boxes if box.source is None and not any(copy.fill)}
    absorbed: set[Box] = set()
    for box in sorted(boxes, key=lambda box: box.source is None):
        if absorbed and box in absorbed:
            continue
        source = None if box.source is None else inputs[box.source]
        start, target_start, axes = in_memory(box.tracks, () if source is None else source.strides, dense[box.target])
        if axes and (near := nearest(axes)) and axes[near].source < 0:
            # The movers transpose a source that runs forward, into rows in either direction.
            size, backward, forward = axes[near]
            start, target_start = start + (size - 1) * backward, target_start + (size - 1) * forward
            axes[near] = Stride(size, -backward, -forward)
        layout = Layout(tuple(axes), dtype.size, source is None, 0 if source is None else _swapped_unit(source, dtype))
        if zeros and axes and not layout.swapped_unit and (after := zeros.get(_row_ends(box, last)[1])):
            more = next(track.size for track in after.tracks if track.target.axis == last)
            wider = axes[0]._replace(size=axes[0].size + more), *axes[1:]
            if wider[0].size <= _WIDEST_PADDED and shuffle_for(dtype.size, wider, padded=True):
                layout = layout._replace(axes=wider, live=axes[0].size)
                absorbed.add(after)
        yield (-1 if box.source is None else box.source, start, len(inputs) + box.target, target_start), layout


def _has_short_runs(box: Layout) -> bool:
    if box.axes and box.axes[0].source == box.axes[0].target == box.width:
        return len(box.axes) > 1 and box.axes[0].size * box.width < _INTERLEAVED_BYTES
    return len(box.axes) > box.fills


def _by_shuffles(places: Places, box: Layout, total: int) -> Step | None:
    """For a box that is the whole result."""
    dense = [*accumulate((axis.size for axis in box.axes), mul, initial=box.width)]
    if box.fills or box.swapped_unit or box.live or [*(axis.target for axis in box.axes), total] != dense:
        return None
    if (layout := shuffled(box.axes, box.width)) is None:
        return None
    return job(COPY_PATTERN, [layout, places[1], total], blocks=ceil_div(total, COPIED_BLOCK), work=2 * total)


def prepare(loop: CopyLoop, inputs: Sequence[Meta | Array], out: Meta | Array | None) -> Step:
    copy = loop.as_copy()
    width, total = copy.results[0].dtype.size, sum(result.nbytes for result in copy.results)
    if not total:
        return lambda *arrays: None
    boxes, streaming = list(_placed(copy, [*map(Meta.of, inputs)])), should_stream(total)
    if len(boxes) == len(inputs) == len(copy.results) == 1 and (step := _by_shuffles(*boxes[0], total)):
        return step
    interleaved = len(boxes) > 1 and any(_has_short_runs(layout) for _, layout in boxes)
    bands = ceil_div(total, max(TILE_BYTES, len(boxes) * _LEAST_SHARE)) if interleaved else 0
    rows, blocks, scratch, fill_bytes = [], 0, 0, 0
    for places, layout in boxes:
        share = width * math.prod(axis.size for axis in layout.axes) // bands if bands else TILE_BYTES
        plan = tiling(layout, min(share, TILE_BYTES), streaming)
        tiles = math.prod(digit.tiles for digit in plan.digits)
        counts = blocks, tiles, ceil_div(tiles << SHARE_BITS, bands or 1), len(plan.digits)
        entry = Entry(*places, plan.mover.address(), *counts, *plan.planes[1:], plan.staged_rows)
        rows.append([*entry, *plan.plane, *plan.flush, *chain.from_iterable(plan.digits)])
        blocks, scratch = blocks + tiles, max(scratch, plan.scratch)
        fill_bytes = max(fill_bytes, layout.fills * plan.digits[0].longest)
    row_words = max(map(len, rows))
    table = np.array([row + [0] * (row_words - len(row)) for row in rows], np.int64)
    fill = np.frombuffer(copy.fill * (fill_bytes // width), np.uint8) if fill_bytes else None
    words: list[int | Array | None] = [table, fill, len(rows), table.strides[0], bands, streaming]
    return job(_WALK, words, blocks=bands or blocks, work=2 * total, scratch=scratch)


def variants_for(dtype: DType) -> list[Variant]:
    return [_WALK, COPY_PATTERN, *movers(dtype.size)]


def variants(loop: CopyLoop) -> list[Variant]:
    return variants_for(loop.inputs[0].dtype)


LOOPS = dict.fromkeys((Copy, Reshape), Planner(prepare, variants))
