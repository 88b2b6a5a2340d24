"""The layout family in plain NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright.core.parameters import Array
from opwright.loops import Stack, Unstack
from opwright.loops.layout import Box, Concat, Copy, CopyLoop, Line, Reshape, Split


def _unstack(loop: Unstack, source: Array, *outputs: Array) -> None:
    parts = np.moveaxis(source, loop.axis, 0)
    for place, out in enumerate(outputs):
        out[...] = parts[place, ...]


def _stack(loop: Stack, *arrays: Array) -> None:
    *sources, out = arrays
    for place, source in enumerate(sources):
        np.moveaxis(out, loop.axis, 0)[place, ...] = source


def _positions(box: Box, lines: Sequence[Line], rank: int) -> tuple[Any, ...]:
    counts = iter(np.indices([track.size for track in box.tracks if track.size > 1], sparse=True))
    along = [
        line.start + line.step * (next(counts) if t.size > 1 else 0) for t, line in zip(box.tracks, lines, strict=True)
    ]
    return tuple(
        sum(each for each, line in zip(along, lines, strict=True) if line.axis == axis) for axis in range(rank)
    )


def _copy(loop: CopyLoop, *arrays: Array) -> None:
    copy = loop.as_copy()
    for box in copy.filled_boxes():
        target = arrays[len(copy.sources) + box.target].reshape(copy.results[box.target].sizes)
        source = np.ndarray((), target.dtype, copy.fill) if box.source is None else arrays[box.source]
        values = source[(*_positions(box, [track.source for track in box.tracks], source.ndim), ...)]
        target[(*_positions(box, [track.target for track in box.tracks], target.ndim), ...)] = values


LOOPS = {Stack: _stack, Unstack: _unstack, **dict.fromkeys((Concat, Copy, Reshape, Split), _copy)}
