"""The kernels that separate and interleave parts."""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import own_words, read, read_rows, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    either_store,
    finish_streams,
    join,
    least,
    load,
    pointer,
    prefetch,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.layout.move import TILE_PARTS, Sizes
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int64, uint8


@staged
def _locate(size: Sizes, block: int) -> tuple[int, int, int, int, int, int]:
    """A block's first row, part and byte, each followed by how many it has."""
    rest, byte_tile = divide(block, size.byte_tiles)
    row_tile, part_tile = divide(rest, size.part_tiles)
    row, part, byte = row_tile * size.tile_rows, part_tile * size.tile_parts, byte_tile * size.tile_bytes
    rows, parts = least(size.tile_rows, size.rows - row), least(size.tile_parts, size.parts - part)
    return row, rows, part, parts, byte, least(size.tile_bytes, size.piece - byte)


def _layout(call: int, place: int) -> int:
    return own_words(call)[place + len(Sizes._fields)]


def deinterleave(mixed: Vector, group: int) -> list[Vector]:
    dtype, lanes = mixed.dtype, mixed.lanes // group
    if group in (4, 8) and lanes > group:
        # LLVM does better in two steps: order each 32 bytes by part, then move the runs that this makes.
        order = sorted(range(mixed.lanes), key=lambda lane: (lane // lanes, lane % group))
        mixed = mixed.shuffle(order).bitcast(UNSIGNED_BY_SIZE[32 // group])
    return [mixed.shuffle(range(place, mixed.lanes, group)).bitcast(dtype) for place in range(group)]


def _outputs(call: int, part: int, group: int, dtype: DType) -> tuple[Pointer, ...]:
    return tuple(tensor(call, part + (1 + place), dtype) for place in range(group))


def _separate(outputs: tuple[Pointer, ...], row: int, source: Pointer, pitch: int, whole: bool, streaming: int) -> None:
    """Fill one cache line of each output. With `whole`, a row holds these parts and no others."""
    dtype, group = outputs[0].dtype, len(outputs)
    lanes = 32 // dtype.size
    targets = [output + row for output in outputs]

    def separate(put: Callable[..., None]) -> None:
        # The loads belong here too: LLVM finds good shuffles only beside their load.
        halves = []
        for half in (0, lanes):
            if whole:
                mixed = load(view(source, dtype) + half * group, lanes * group)
            else:
                mixed = join([load(view(source + (half + lane) * pitch, dtype), group) for lane in range(lanes)])
            halves.append(deinterleave(mixed, group))
        for target, low, high in zip(targets, *halves, strict=True):
            put(target, low)
            put(target + lanes, high)

    either_store(targets, streaming, separate)


def unstack(dtype: DType, group: int, whole: bool, reach: int) -> Callable[..., int]:
    """With a `group`, each piece is one element of `dtype`, and that many parts are shuffled apart at once.

    With a `reach`, a piece is moved as that many bytes, and the next rows overwrite the excess.
    """
    line, consumed = CACHE_LINE // dtype.size, CACHE_LINE * group

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, buffer = sizes(call, Sizes), scratch(call, worker, uint8)
        for block in range(first, last):
            row, rows, part, parts, byte, length = _locate(size, block)
            start, span = (row * size.parts + part) * size.piece + byte, (parts - 1) * size.piece + length
            joined, layout = tensor(call, 0, uint8), _layout(call, 0)
            tile, pitch = read_rows(joined, layout, start, rows, size.parts * size.piece, span, buffer)
            shuffled = 0
            if group:
                shuffled = rows & -line if parts >= group else 0
                done, upcoming = 0, tile + rows * pitch
                while shuffled and done < parts:
                    done = least(done, parts - group)  # The last group overlaps the one before.
                    outputs = _outputs(call, part + done, group, dtype)
                    step, later = 0, _outputs(call, part + least(done + group, parts - group), group, dtype)
                    while step < shuffled:
                        if not whole and not size.streaming:
                            _prefetch_each(later, row + step, 32)
                        source = tile + (step * pitch + done * size.piece)
                        prefetch(source if whole else upcoming, 2048 if whole else 0, consumed)
                        upcoming = upcoming + consumed
                        _separate(outputs, row + step, source, pitch, whole, size.streaming)
                        step += line
                    done += group
            for place in range(parts if shuffled < rows else 0):
                output = tensor(call, 1 + part + place, uint8) + (row * size.piece + byte)
                step, source = shuffled, tile + place * size.piece
                if reach:
                    while step < rows - 3:  # A piece is at least a quarter of the reach.
                        store(output + step * size.piece, load(source + step * pitch, reach))
                        step += 1
                while step < rows:
                    copy_bytes(output + step * size.piece, source + step * pitch, length, size.streaming)
                    step += 1
        finish_streams(size.streaming)
        return 0

    return kernel


def interleave(parts: list[Vector]) -> Vector:
    dtype, group, lanes = parts[0].dtype, len(parts), parts[0].lanes
    padded = join(parts + parts[:1] * ((1 << (group - 1).bit_length()) - group))
    if group in (4, 8) and lanes > group:
        # The two steps of `deinterleave`, backwards.
        runs = padded.bitcast(UNSIGNED_BY_SIZE[32 // group])
        runs = runs.shuffle([lane % group * group + lane // group for lane in range(runs.lanes)]).bitcast(dtype)
        run = lanes // group
        return runs.shuffle(
            [lane // lanes * lanes + lane % group * run + lane % lanes // group for lane in range(runs.lanes)]
        )
    return padded.shuffle([lane % group * lanes + lane // group for lane in range(group * lanes)])


def _sources(starts: Pointer, group: int, dtype: DType) -> tuple[Pointer, ...]:
    return tuple(pointer(starts[place], dtype) for place in range(group))


def _prefetch_each(parts: tuple[Pointer, ...], row: int, ahead: int = 128) -> None:
    """There are too many parts for the hardware to follow."""
    for part in parts:
        prefetch(part + row, ahead)


def _weave(target: Pointer, pitch: int, sources: tuple[Pointer, ...], row: int, whole: bool, streaming: int) -> None:
    """Take 32 bytes from each source. With `whole`, a row holds these parts and no others."""
    dtype, group = sources[0].dtype, len(sources)
    lanes = 32 // dtype.size

    def woven() -> Vector:
        return interleave([load(source + row, lanes) for source in sources])

    if whole:
        either_store([target], streaming, lambda put: put(view(target, dtype), woven()))
        return
    mixed = woven()
    for lane in range(lanes):
        store(view(target + lane * pitch, dtype), mixed.shuffle(range(lane * group, (lane + 1) * group)))


def stack(dtype: DType, group: int, whole: bool, reach: int) -> Callable[..., int]:
    """The reverse of `unstack`, with the same constants."""
    lanes, consumed = 32 // dtype.size, 32 * group

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, buffer, starts = sizes(call, Sizes), scratch(call, worker, uint8), stack_array(int64, TILE_PARTS)
        pitch = size.parts * size.piece
        for block in range(first, last):
            row, rows, part, parts, byte, length = _locate(size, block)
            start, span = row * size.piece + byte, (rows - 1) * size.piece + length
            tile = tensor(call, size.parts, uint8) + (row * pitch + part * size.piece + byte)
            for place in range(parts):
                source = read(
                    tensor(call, part + place, uint8), _layout(call, part + place), start, span, buffer + place * span
                )
                starts[place] = address_of(source)
            step = 0
            if group:
                step, done, upcoming = rows & -lanes if parts >= group else 0, 0, tile + rows * pitch
                while step and done < parts:
                    done = least(done, parts - group)  # The last group overlaps the one before.
                    sources, woven = _sources(starts + done, group, dtype), 0
                    while woven < step:
                        if not whole:
                            prefetch(upcoming, 0, consumed)
                            upcoming = upcoming + consumed
                            _prefetch_each(sources, woven)
                        _weave(tile + (woven * pitch + done * size.piece), pitch, sources, woven, whole, size.streaming)
                        woven += lanes
                    done += group
            if reach:
                while parts == size.parts and step < rows - 3:
                    for place in range(parts):
                        piece = load(pointer(starts[place], uint8) + step * size.piece, reach)
                        store(tile + (step * pitch + place * size.piece), piece)
                    step += 1
            while step < rows:
                for place in range(parts):
                    source = pointer(starts[place], uint8) + step * size.piece
                    copy_bytes(tile + (step * pitch + place * size.piece), source, length, size.streaming)
                step += 1
        finish_streams(size.streaming)
        return 0

    return kernel
