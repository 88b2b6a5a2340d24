"""Launching a kernel: what is the same for every family."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime import driver

INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))

THREADS = 128
VECTOR_BYTES = 16

# Half the range of int32, so that kernels may add two offsets, or a tile to one.
MOST_NARROW = 1 << 30

# Triton knows of an argument only whether it is 1 or a multiple of 16. Smaller strides and row lengths are compiled
# in, so that rows of 2, 4 or 8 still load as vectors and rows of 3 divide by a constant.
_MOST_COMPILED_IN = 8

# A fused multiply-add rounds once where the other backends round twice. By default, NVIDIA's floor, ceil and
# libdevice functions take a subnormal float32 for zero.
_OPTIONS: dict[str, dict[str, Any]] = {
    "cuda": {"enable_fp_fusion": False, "enable_reflect_ftz": False},
    "hip": {"enable_fp_fusion": False},
}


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


def _addressed(arguments: tuple[Any, ...], traits: list[Any]) -> list[Any]:
    """The arguments with addresses for tensors. `traits` gains all that Triton could compile differently for."""
    passed = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            passed.append(address := argument.data_ptr())
            traits += argument.dtype, not address % VECTOR_BYTES
        elif type(argument) is tuple:
            passed.append(tuple(_addressed(argument, traits)))
        else:
            passed.append(argument)
            traits.append(argument)
    return passed


class Launch:
    """A kernel with every argument but the leading ones, which are tensors and scalars' bits. It serves one device.

    Its `INDEX` type is int64 if any of `arguments` needs that, or `reach`, the largest offset that it computes.
    The grid has one axis, since the other two end at 65,535.
    """

    def __init__(
        self, kernel: Any, programs: int, *arguments: Any, reach: int, threads: int = THREADS, **constants: Any
    ) -> None:
        self.kernel, self.grid, self.arguments, self.threads = kernel, (programs, 1, 1), arguments, threads
        index = tl.int32 if max([reach, *_integers(arguments)]) <= MOST_NARROW else tl.int64
        self.constants = constants | {"INDEX": index}
        self._variants: dict[tuple[Any, ...], Any] = {}

    def compiled(self, *leading: Any) -> Any:
        target = _target(driver.active, driver.active.get_current_device())
        options = _OPTIONS[target.backend] | {"num_warps": max(1, self.threads // target.warp_size)}
        return self.kernel.warmup(*leading, *self.arguments, grid=self.grid, **self.constants, **options)

    def __call__(self, *leading: Any) -> None:
        if INTERPRETED.value:
            with np.errstate(all="ignore"):  # The interpreter computes with NumPy, in masked lanes too.
                self.kernel[self.grid](*leading, *self.arguments, **self.constants)
            return
        # Triton would look at every argument again to find the variant, which takes longer than a small kernel.
        traits: list[Any] = []
        addresses = _addressed(leading, traits)
        if (variant := self._variants.get(key := tuple(traits))) is None:
            variant = self._variants[key] = self._loaded(leading)
        run, device, settings, rest = variant
        run(*self.grid, torch._C._cuda_getCurrentRawStream(device), *settings, *addresses, *rest)

    def _loaded(self, leading: tuple[Any, ...]) -> tuple[Any, ...]:
        kernel, names = self.compiled(*leading), self.kernel.arg_names[len(leading) + len(self.arguments) :]
        run, rest = kernel.run, (*self.arguments, *map(self.constants.__getitem__, names))
        # The three Nones are a profiler's metadata and hooks.
        settings = kernel.function, kernel.packed_metadata, None, None, None
        return run, driver.active.get_current_device(), settings, rest


@cache
def _target(active_driver: Any, device: int) -> Any:
    return active_driver.get_current_target()


@triton.jit
def tiles_in(count: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """For a count of 1 or more. An argument below 2**31 is an int32 whatever INDEX is, so `tl.cdiv` could overflow."""
    return (count - 1) // SIDE + 1


def row_tiles(rows: int, columns: int, elements: int) -> tuple[int, dict[str, Any]]:
    """The number of programs and the constants for `rows_and_columns`."""
    width = fitted(columns, elements)
    # Narrower tiles leave fewer lanes idle at the end of a row such as 768 or 300.
    while width > 64 and ceil_div(columns, width) * width > 1.15 * columns:
        width //= 2
    height = elements // width
    return ceil_div(rows, height) * ceil_div(columns, width), {"ROWS": height, "COLUMNS": width}


@triton.jit
def rows_and_columns(
    rows: tl.tensor, columns: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr
) -> tl.tuple:
    """This program's tile of a matrix, and which of its elements are inside."""
    program, tiles = tl.program_id(0).to(INDEX), tiles_in(columns, COLUMNS)
    row = (program // tiles * ROWS + tl.arange(0, ROWS))[:, None]
    column = (program % tiles * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    return row, column, (row < rows) & (column < columns)


@triton.jit
def within(places: tl.tensor, end: tl.tensor, WHOLE: tl.constexpr) -> tl.tensor:
    """`places < end`, left out for a whole tile: a mask that may end anywhere rules out vector loads."""
    return tl.full(places.shape, True, tl.int1) if WHOLE else places < end
