"""What the pooling planners share. They see a tensor as (outer, height, width, inner), and one axis as a height of 1.

A *tap* is one element of a window, a *column* is an index of `inner`, and a *total* is a window's sum or maximum.
"""

from dataclasses import replace
from typing import NamedTuple

from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.runtime.jobs import ceil_div, round_up
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.sum_order import POOLING_CHAIN
from opwright.backends.meta import Meta
from opwright.core.dtypes import BY_NAME, DType, float16, float64
from opwright.core.symbols import greater, lesser
from opwright.loops.pooling import WindowArgmax, WindowLoop, WindowPut, Windows, WindowSpread, WindowTake

_TASKS = {WindowSpread: "spread", WindowArgmax: "locate", WindowTake: "take", WindowPut: "put"}
LANES = 32
"""The totals that a pass along a line holds at once."""
ROWS_AT_ONCE = 8
"""The rows that a vertical pass reads side by side."""


class Planes(NamedTuple):
    outer: int
    down: Windows
    across: Windows
    inner: int


class Axis(NamedTuple):
    """`Windows`, for a kernel."""

    width: int
    size: int
    stride: int
    dilation: int
    left: int
    windows: int


class Counted(NamedTuple):
    """Each axis cut to the part that counts toward a divisor. A divisor is then the number of taps on the axis."""

    down: Axis
    across: Axis


class Source(NamedTuple):
    """Lengths are in elements."""

    layout: Address
    elements: int
    planes: int
    plane_length: int
    row_length: int
    inner: int
    code: int
    """See `terms_kernel.py`."""


def axis_of(windows: Windows) -> Axis:
    return Axis(
        width=windows.width,
        size=windows.size,
        stride=windows.stride,
        dilation=windows.dilation,
        left=windows.left,
        windows=windows.count,
    )


def counted_of(down: Windows, across: Windows) -> Counted:
    def counted(windows: Windows) -> Axis:
        low, high = windows.counted
        return axis_of(windows)._replace(width=high - low, left=low)

    return Counted(down=counted(down), across=counted(across))


def source_of(x: Meta, dtype: DType, *, planes: int, height: int, width: int, inner: int) -> Source:
    return Source(
        layout=layout_of(x),
        elements=x.size,
        planes=planes,
        plane_length=height * (width * inner),
        row_length=width * inner,
        inner=inner,
        code=code_of(dtype),
    )


def signed_like(dtype: DType) -> DType:
    return BY_NAME[f"int{8 * dtype.size}"]


def code_of(dtype: DType) -> int:
    if dtype.kind != "float":
        return signed_like(dtype).limits[0] * (dtype.kind == "uint")
    return 2 * dtype.max_exponent + 1 << dtype.precision - 1


def task_of(loop: WindowLoop) -> str:
    return "mean" if loop.averages else "max" if loop.maximises else _TASKS[type(loop)]


def kernel_type(loop: WindowLoop) -> DType:
    """Loops that only order their elements share a kernel among the types that `code_of` tells apart."""
    dtype = loop.source.dtype
    if loop.averages or isinstance(loop, WindowSpread | WindowPut):
        return dtype
    return signed_like(dtype) if dtype.kind != "float" else float16 if dtype.size == 2 else dtype


def sums_type(dtype: DType, chain: int) -> DType:
    """For sums in which a term may pass through this many additions."""
    return float64 if dtype == float64 or chain > POOLING_CHAIN else dtype.compute


def most_holders(windows: Windows) -> int:
    """At least as many as the windows that share an element."""
    return lesser(windows.overlap + 1, windows.size, windows.count)


def evened(total: int, most: int, multiple: int = 1) -> int:
    """The size of equal parts that are about `most` at most."""
    part = ceil_div(total, ceil_div(total, most))
    return lesser(total, round_up(part, multiple)) if multiple > 1 and most > multiple else greater(part, 1)


def _is_whole(windows: Windows) -> bool:
    """Whether there is one window, which holds and counts the whole axis."""
    holds_all = windows.count == 1 and windows.left >= 0 and windows.span - windows.left >= windows.width > 0
    is_adjacent = windows.dilation == 1 or (windows.width == 1 and windows.left % windows.dilation == 0)
    return holds_all and is_adjacent and windows.divisor(0) == windows.width


def _spaced_out(windows: Windows) -> Windows:
    """For a single window any stride would do, and this one has no overlap."""
    return replace(windows, stride=windows.span) if windows.count == 1 else windows


def on_one_axis(loop: WindowLoop) -> Windows | None:
    """The windows over the pooled axes flattened, if they are windows there too."""
    down, across = loop.windows[0], loop.windows[-1]
    if len(loop.windows) == 1 or down == Windows.each_alone(1):
        return _spaced_out(across)
    if not _is_whole(across) or down.dilation > 1 or down.left + down.size + down.stride >= (1 << 56) // across.width:
        return None
    width, size, stride, left, low, high = (
        each * across.width for each in (down.width, down.size, down.stride, down.left, *down.counted)
    )
    return _spaced_out(Windows(width, size, stride, 1, left, down.count, (low, lesser(high, 1 << 60))))


def planes_of(loop: WindowLoop) -> Planes:
    outer, inner, windows = loop.outer, loop.inner, on_one_axis(loop)
    if windows is None:
        return Planes(outer, loop.windows[0], loop.windows[1], inner)
    # With many columns the vertical pass can do it all. A spread's has more to do for each line.
    many_columns = 16 * LANES if isinstance(loop, WindowSpread) else LANES
    if inner >= many_columns and windows.overlap <= ROWS_AT_ONCE:
        return Planes(outer, windows, Windows.each_alone(inner), 1)
    size, width = windows.size, windows.width
    if (windows.stride, windows.dilation, windows.left, windows.count * size) == (size, 1, 0, width):
        # The windows tile each row exactly, so the rows can run together.
        outer, windows = 1, Windows(outer * width, size, size, 1, 0, outer * windows.count, (0, outer * width))
    return Planes(outer, Windows.each_alone(1), windows, inner)
