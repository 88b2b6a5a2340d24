"""Launching a kernel: what is the same for every family."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import triton
import triton.language as tl

INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))

THREADS = 128
VECTOR_BYTES = 16

# Half the range of int32, so that kernels may add two offsets, or a tile to one.
MOST_NARROW = 1 << 30

# Triton knows of an argument only whether it is 1 or a multiple of 16. Smaller strides and row lengths are compiled
# in, so that rows of 2, 4 or 8 still load as vectors and rows of 3 divide by a constant.
_MOST_COMPILED_IN = 8

# A fused multiply-add rounds once where the other backends round twice. By default, floor, ceil and libdevice's
# functions take a subnormal float32 for zero.
_OPTIONS = {"num_warps": THREADS // 32, "enable_fp_fusion": False, "enable_reflect_ftz": False}


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def fitted(size: int, most: int) -> int:
    """The side of a tile: the least power of two that holds `size`, up to `most`."""
    return min(most, 1 << max(size - 1, 0).bit_length())


def compiled_in(number: int) -> Any:
    return tl.constexpr(number) if 1 < number <= _MOST_COMPILED_IN else number


def do_nothing(*tensors: object) -> None:
    """The step for an empty result."""


def _integers(arguments: tuple[Any, ...]) -> Iterator[int]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _integers(argument)
        elif isinstance(argument, int):
            yield abs(argument)


class Launch:
    """A kernel with every argument but the leading ones, which are tensors and scalars' bits.

    Its `INDEX` type is int64 if any of `arguments` needs that, or `reach`, the largest offset that it computes.
    The grid has one axis, since the other two end at 65,535.
    """

    def __init__(self, kernel: Any, programs: int, *arguments: Any, reach: int, **constants: Any) -> None:
        self.kernel, self.grid, self.arguments = kernel, (programs,), arguments
        index = tl.int32 if max([reach, *_integers(arguments)]) <= MOST_NARROW else tl.int64
        self.options = constants | _OPTIONS | {"INDEX": index}

    def __call__(self, *leading: Any) -> None:
        if INTERPRETED:
            with np.errstate(all="ignore"):  # The interpreter computes with NumPy, in masked lanes too.
                self.kernel[self.grid](*leading, *self.arguments, **self.options)
        else:
            self.kernel[self.grid](*leading, *self.arguments, **self.options)


@triton.jit
def tiles_in(count: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """For a count of 1 or more. An argument below 2**31 is an int32 whatever INDEX is, so `tl.cdiv` could overflow."""
    return (count - 1) // SIDE + 1


@triton.jit
def within(places: tl.tensor, end: tl.tensor, WHOLE: tl.constexpr) -> tl.tensor:
    """`places < end`, left out for a whole tile: a mask that may end anywhere rules out vector loads."""
    return tl.full(places.shape, True, tl.int1) if WHOLE else places < end
