"""The kernel that separates interleaved parts."""

from collections.abc import Callable

from opwright.backends.cpu.kernels.copy import copy_bytes
from opwright.backends.cpu.kernels.frame import read_rows, scratch, sizes, tensor
from opwright.backends.cpu.kernels.macros import macro
from opwright.backends.cpu.kernels.simd import CACHE_LINE, divide, finish_streams, least, load, prefetch, stream, view
from opwright.backends.cpu.kernels.values import Pointer, Vector
from opwright.backends.cpu.plans.move import Sizes
from opwright.core.dtypes import DType, uint8


def _join(vectors: list[Vector]) -> Vector:
    while len(vectors) > 1:
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


@macro
def _outputs(call: int, part: int, group: int, dtype: DType) -> tuple[Pointer, ...]:
    return tuple(tensor(call, part + (1 + place), dtype) for place in range(group))


@macro
def _separate(outputs: tuple[Pointer, ...], row: int, source: Pointer, pitch: int, whole: bool, streaming: int) -> None:
    """Fill one cache line of each output. With `whole`, a row holds these parts and no others."""
    dtype, group = outputs[0].dtype, len(outputs)
    lanes = 32 // dtype.size
    halves = []
    for half in (0, lanes):
        if whole:
            mixed = load(view(source, dtype) + half * group, lanes * group)
        else:
            mixed = _join([load(view(source + (half + lane) * pitch, dtype), group) for lane in range(lanes)])
        halves.append([mixed.shuffle(range(place, lanes * group, group)) for place in range(group)])
    if whole:
        prefetch(source, 2048, CACHE_LINE * group)
    for output, low, high in zip(outputs, *halves, strict=True):
        stream(output + row, _join([low, high]), streaming)


def unstack(dtype: DType, group: int, whole: bool) -> Callable[..., int]:
    """With a `group`, each piece is one element of `dtype`, and that many parts are shuffled apart at once."""
    line = CACHE_LINE // dtype.size

    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, buffer = sizes(call, Sizes), scratch(call, worker, uint8)
        for block in range(first, last):
            rest, byte_tile = divide(block, size.byte_tiles)
            row_tile, part_tile = divide(rest, size.part_tiles)
            row, part, byte = row_tile * size.tile_rows, part_tile * size.tile_parts, byte_tile * size.tile_bytes
            rows, parts = least(size.tile_rows, size.rows - row), least(size.tile_parts, size.parts - part)
            length = least(size.tile_bytes, size.piece - byte)
            start, span = (row * size.parts + part) * size.piece + byte, (parts - 1) * size.piece + length
            tile, pitch = read_rows(
                tensor(call, 0, uint8), size.layout, start, rows, size.parts * size.piece, span, buffer
            )
            shuffled = 0
            if group:
                shuffled = rows & -line if parts >= group else 0
                done = 0
                while shuffled and done < parts:
                    done = least(done, parts - group)  # The last group overlaps the one before.
                    outputs = _outputs(call, part + done, group, dtype)
                    step = 0
                    while step < shuffled:
                        source = tile + (step * pitch + done * size.piece)
                        _separate(outputs, row + step, source, pitch, whole, size.streaming)
                        step += line
                    done += group
            for place in range(parts if shuffled < rows else 0):
                output = tensor(call, 1 + part + place, uint8) + (row * size.piece + byte)
                for step in range(shuffled, rows):
                    source = tile + (step * pitch + place * size.piece)
                    copy_bytes(output + step * size.piece, source, length, size.streaming)
        finish_streams(size.streaming)
        return 0

    return kernel
