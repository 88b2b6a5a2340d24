"""What the pooling operators share: their windows, and the oracles' own account of them."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from opwright.core.parameters import Array
from opwright.loops import Windows


def windows_over(width: int, arguments: dict[str, Any]) -> Windows:
    size = arguments["ksize"]
    flags = arguments["ceil_mode"], arguments["count_include_pad"]
    return Windows(width, size, arguments["strides"] or size, arguments["pads"], *flags)


def count_windows(width: int | None, arguments: dict[str, Any]) -> int | None:
    return None if width is None else windows_over(width, arguments).count


def oracle_windows(width: int, arguments: dict[str, Any]) -> tuple[Array, Array]:
    """Where each window starts in the unpadded axis, and its divisor."""
    size, (left, right) = arguments["ksize"], arguments["pads"]
    stride = arguments["strides"] or size
    steps = Fraction(width + left + right - size, stride)
    starts = np.arange(1 + (math.ceil if arguments["ceil_mode"] else math.floor)(steps)) * stride - left
    if starts[-1] >= width:
        starts = starts[:-1]
    if arguments["count_include_pad"]:
        return starts, np.minimum(size, width + right - starts)
    return starts, (starts + size).clip(0, width) - starts.clip(0, width)


def sums_between(rows: Array, edges: Array) -> Array:
    """The sum along the last axis for each (start, end) in `edges`."""
    # By the binary digits of each length, from sums of 1, 2, 4 and so on elements. Nothing is subtracted.
    starts, lengths = edges[:, 0], edges[:, 1] - edges[:, 0]
    sums = np.zeros((*rows.shape[:-1], len(edges)))
    for digit in range(int(lengths.max(initial=0)).bit_length()):
        span = 1 << digit
        (chosen,) = np.nonzero(lengths & span)
        sums[..., chosen] += rows[..., starts[chosen] + (lengths[chosen] & span - 1)]
        rows = rows[..., :-span] + rows[..., span:]
    return sums
