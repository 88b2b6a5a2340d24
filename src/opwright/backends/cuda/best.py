"""Choosing the k least keys of each row without holding them all, with ties to the lower place.

A first pass keeps only the least key of each group of neighbours. The k best lie in the k groups with the least of
those, so a second pass computes just their keys again. Each pass leaves about sqrt(k * length) keys to sort.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from opwright.backends.cuda.launch import Launch, ceil_div, fitted, tiles_in
from opwright.backends.cuda.layout import Tensor

_MOST_KEYS = 1 << 22


@triton.jit
def tile_of(
    chosen: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> tl.tuple:
    """This program's rows, its first column, and the places of its keys: all `count`, or the chosen groups'."""
    program, row_tiles = tl.program_id(0).to(INDEX), tiles_in(rows, ROWS)
    row, start = (program % row_tiles * ROWS + tl.arange(0, ROWS))[:, None], program // row_tiles * BLOCK
    place = start + tl.arange(0, BLOCK)[None, :]
    if chosen is not None:
        group = tl.load(chosen + row * (count // GROUP) + place // GROUP, (row < rows) & (place < count), 0)
        place = group.to(INDEX) * GROUP + place % GROUP
    return row, start, place


@triton.jit
def store_keys(
    out: tl.tensor,
    keys: tl.tensor,
    row: tl.tensor,
    start: tl.tensor,
    inside: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    FOLD: tl.constexpr,
) -> None:
    """Store the least of every FOLD keys. What is not inside the row comes after all that is."""
    keys = tl.where(inside, keys, tl.full((), (1 << keys.dtype.primitive_bitwidth - 1) - 1, keys.dtype))
    if FOLD > 1:
        keys = tl.min(tl.reshape(keys, (keys.shape[0], keys.shape[1] // FOLD, FOLD)), 2)
    column, columns = start // FOLD + tl.arange(0, keys.shape[1])[None, :], tiles_in(count, FOLD)
    tl.store(out + row * columns + column, keys, (row < rows) & (column < columns))


def choosing(
    kernel: Any, *arguments: Any, shape: tuple[int, int], k: int, tile: tuple[int, int], reach: int, **constants: Any
) -> Callable[..., None]:
    """A function of the inputs and of two (rows, k) tensors, which it fills with the keys and places.

    The kernel takes the inputs, `chosen`, `out`, the batch's first row, its rows, `count`, and then `arguments`.
    `tile` bounds a program's rows and its columns.
    """
    all_rows, length = shape
    group = fitted(math.isqrt(length // k), tile[1]) if length >= 8 * k else 1
    groups = ceil_div(length, group)
    batch = max(1, _MOST_KEYS // max(groups, k * group))

    @cache
    def launch(rows: int, count: int, fold: int) -> Launch:
        height, width = fitted(rows, tile[0]), fitted(count, tile[1])
        programs, options = ceil_div(rows, height) * ceil_div(count, width), {"ROWS": height, "BLOCK": width}
        bound = max(reach, rows * max(groups, k * group))
        return Launch(
            kernel, programs, rows, count, *arguments, reach=bound, GROUP=group, FOLD=fold, **options, **constants
        )

    def choose(inputs: tuple[Tensor, ...], keys: Tensor, places: Tensor) -> None:
        def least(first: int, rows: int, chosen: Tensor | None, count: int, fold: int) -> tuple[Tensor, Tensor]:
            found = keys.new_empty((rows, ceil_div(count, fold)))
            launch(rows, count, fold)(*inputs, chosen, found, first)
            ordered, order = found.sort(stable=True)
            return ordered[:, :k], order[:, :k]

        for first in range(0, all_rows, batch):
            rows = min(batch, all_rows - first)
            found, order = least(first, rows, None, length, group)
            if group > 1:
                chosen = order.sort().values.contiguous()
                found, order = least(first, rows, chosen, k * group, 1)
                order = torch.add(order % group, chosen.gather(1, order // group), alpha=group)
            keys[first : first + rows], places[first : first + rows] = found, order

    return choose
