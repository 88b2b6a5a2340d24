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

from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.core.symbols import FloatBits, fixed, greater, lesser, varies
from opwright.scalar import Expr
from opwright.scalar.expression import constant_word

INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))

THREADS = 128
VECTOR_BYTES = 16

# Half the range of int32, so that kernels may add two offsets, or a tile to one.
MOST_NARROW = 1 << 30
_PAST_INT32 = 1 << 31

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
    return int(lesser(most, 1 << greater(size - 1, 0).bit_length()))


def compiled_in(number: int) -> Any:
    return tl.constexpr(int(number)) if 1 < number <= _MOST_COMPILED_IN else number


def do_nothing(*tensors: object) -> None:
    """The step for an empty result."""


def word_of(number: Expr) -> Any:
    """A constant's bits, as a leading argument."""
    word = constant_word(number)
    return in_python(_float_bits, word.symbol, word.size) if type(word) is FloatBits else word


def _float_bits(integer: Any, size: int) -> int:
    return int(FloatBits(integer, size))


def _integers(arguments: tuple[Any, ...]) -> Iterator[int]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _integers(argument)
        elif isinstance(argument, int):
            yield argument


def _divisibility(integers: list[int]) -> int:
    """A bit for each symbol, which says whether it is a multiple of 16. Guards on that would fail all the time.

    Triton also compiles differently for a 1, and for 64 bits. Those are rare, so comparisons leave guards on them.
    """
    bits = 0
    for number in {id(each): each for each in integers if varies(each)}.values():
        _ = number == 1, -_PAST_INT32 <= number < _PAST_INT32
        bits = 2 * bits + lesser(number & 15, 1)
    return bits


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
            traits.append(-_PAST_INT32 <= argument < _PAST_INT32 if type(argument) is int else argument)
    return passed


def _device_among(arguments: tuple[Any, ...]) -> int:
    """A fault record lies on the host, and may come first."""
    return int(max(each.get_device() for each in arguments if isinstance(each, Tensor)))


class Launcher:
    """A kernel with its constants, and the code that Triton has compiled for it. It serves one device."""

    def __init__(self, kernel: Any, threads: int, constants: dict[str, Any]) -> None:
        self.kernel, self.threads, self.constants = kernel, threads, constants
        self._variants: dict[tuple[Any, ...], Any] = {}

    def compiled(self, programs: int, arguments: tuple[Any, ...], *leading: Any) -> Any:
        target = _target(driver.active, driver.active.get_current_device())
        options = _OPTIONS[target.backend] | {"num_warps": max(1, self.threads // target.warp_size)}
        return self.kernel.warmup(*leading, *arguments, grid=(programs, 1, 1), **self.constants, **options)

    def __call__(self, divisibility: int, programs: int, arguments: tuple[Any, ...], *leading: Any) -> None:
        if INTERPRETED.value:
            with np.errstate(all="ignore"):  # The interpreter computes with NumPy, in masked lanes too.
                self.kernel[programs, 1, 1](*leading, *arguments, **self.constants)
            return
        # Triton would look at every argument again to find the variant, which takes longer than a small kernel.
        traits: list[Any] = [divisibility]
        addresses = _addressed(leading, traits)
        if (variant := self._variants.get(key := tuple(traits))) is None:
            variant = self._variants[key] = self._loaded(programs, arguments, leading)
        run, device, settings, constants = variant
        if torch._C._cuda_getDevice() == device:
            stream = torch._C._cuda_getCurrentRawStream(device)
            run(programs, 1, 1, stream, *settings, *addresses, *arguments, *constants)
        else:
            with torch.cuda.device(device):
                self(divisibility, programs, arguments, *leading)

    def _loaded(self, programs: int, arguments: tuple[Any, ...], leading: tuple[Any, ...]) -> tuple[Any, ...]:
        with torch.cuda.device(device := _device_among(leading)):
            kernel = self.compiled(programs, arguments, *leading)
            run = kernel.run  # This loads it.
        names = self.kernel.arg_names[len(leading) + len(arguments) :]
        # The three Nones are a profiler's metadata and hooks.
        settings = kernel.function, kernel.packed_metadata, None, None, None
        return run, device, settings, tuple(map(self.constants.__getitem__, names))


class Launch:
    """A kernel with every argument but the leading ones: tensors, and integers that it lists in `do_not_specialize`.

    The programs and the arguments may be symbols, and guards fix the constants. `INDEX` is int64 if any of `arguments`
    needs that, or `reach`, the largest offset that it computes. The grid has one axis, as the others end at 65,535.
    """

    def __init__(
        self, kernel: Any, programs: int, *arguments: Any, reach: int, threads: int = THREADS, **constants: Any
    ) -> None:
        integers = [*_integers(arguments)]
        constants = {name: fixed(value) for name, value in constants.items()}
        index = tl.int32 if greater(reach, *map(abs, integers)) <= MOST_NARROW else tl.int64
        launcher = Launcher(kernel, int(threads), constants | {"INDEX": index})
        self.call = launcher, _divisibility(integers), programs, arguments
        """The function that launches it, and what that takes before the leading arguments."""

    def __call__(self, *leading: Any) -> None:
        in_python(*self.call, *leading)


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
    while width > 64 and 100 * ceil_div(columns, width) * width > 115 * columns:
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
