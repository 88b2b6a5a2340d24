"""Checking that a copy's boxes stay within their tensors, and cover each result once."""

import math
from typing import Any

from opwright.core.errors import ShapeError
from opwright.core.spec import Spec
from opwright.core.symbols import is_symbol
from opwright.loops.layout import NOWHERE, Box, Copy, Line, dense_strides, whole_tracks


def check_boxes(loop: Copy) -> None:
    counts, covered = [0] * len(loop.results), [(0, 0)] * len(loop.results)
    for box in loop.filled_boxes():
        _check_box(box, loop)
        counts[box.target] += math.prod(track.size for track in box.tracks)
        (first, second), more = covered[box.target], _moments(box, loop.results[box.target])
        covered[box.target] = first + more[0], second + more[1]
    # Listing the positions would take as long as the copy. A gap with an overlap to match still moves these sums.
    for result, count, found in zip(loop.results, counts, covered, strict=True):
        if count != result.size or found != _moments(Box(whole_tracks(result.sizes)), result):
            got = f"hold {count} elements" if count != result.size else "overlap and leave a gap"
            raise ShapeError("the boxes", got, f"each of the {result.size} elements of {result.name} once")


def _check_box(box: Box, loop: Copy) -> None:
    if box.target not in range(len(loop.results)) or not (box.source is None or box.source in range(len(loop.sources))):
        raise ShapeError("a box", f"goes from source {box.source} to result {box.target}", "tensors that the copy has")
    result = loop.results[box.target]
    for track in box.tracks:
        size, source, target = track
        if type(size + source.start + source.step + target.start + target.step) is float:
            raise ShapeError("a track", f"is {track}", "integers")
        if size < 0 or (size > 1 and target.step < 1) or not result.sizes:
            raise ShapeError("a track", f"is {track}", f"a size of 0 or more, and a positive step along {result.name}")
    _check_reach([(track.size, track.target) for track in box.tracks], result)
    if box.source is not None:
        _check_reach([(track.size, track.source) for track in box.tracks], loop.sources[box.source])
    elif len(loop.fill) != result.dtype.size:
        raise ShapeError("fill", f"has {len(loop.fill)} bytes", f"{result.dtype.size}, for {result.dtype}")


def _check_reach(lines: list[tuple[int, Line]], tensor: Spec) -> None:
    rank = len(tensor.sizes)
    lows, highs = [0] * rank, [0] * rank
    for size, line in lines:
        axis, start, step = line
        if 0 <= axis < rank:
            reach = (size - 1) * step
            lows[axis] += start + reach if step < 0 else start
            highs[axis] += start if step < 0 else start + reach
        elif line != NOWHERE:
            raise ShapeError("a track", f"runs along axis {axis}", f"one of the {rank} axes of {tensor.name}, from 0")
    for axis, size in enumerate(tensor.sizes):
        if lows[axis] < 0 or highs[axis] >= size:
            got = f"reaches from {lows[axis]} to {highs[axis]} along axis {axis} of {tensor.name}"
            raise ShapeError("a box", got, f"positions in [0, {size})")


def _at_hand(size: Any) -> int:
    """Unbounded, unlike NumPy's integers and symbols. Of a symbol, it is the value in this call alone."""
    return int(size.example if is_symbol(size) else size)


def _moments(box: Box, result: Spec) -> tuple[int, int]:
    """Of the box's positions in C order: twice their sum, and twelve times the sum of their squares.

    A position is a sum of independent, evenly spaced terms, so their means and variances add up.
    """
    strides = dense_strides([*map(_at_hand, result.sizes)], 1)
    count, twice_mean, twelve_variances = 1, 0, 0
    for track in box.tracks:
        size, axis, start, step = map(_at_hand, (track.size, *track.target))
        pitch = step * strides[axis]
        count *= size
        twice_mean += 2 * start * strides[axis] + (size - 1) * pitch
        twelve_variances += (size * size - 1) * pitch * pitch
    return count * twice_mean, count * (twelve_variances + 3 * twice_mean * twice_mean)
