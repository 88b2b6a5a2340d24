"""Choosing the k least keys of each row without holding them all, with ties to the lower place.

A first pass keeps only the least key of each group of neighbours. The k best lie in the k groups with the least of
those, which are chosen in the same way, so a last pass computes just their keys again. It holds a row's candidates in
registers, and takes out the least k times. For a large k they are sorted instead.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from opwright.backends.cuda.runtime.launch import THREADS, Launch, ceil_div, compiled_in, fitted, tiles_in
from opwright.backends.cuda.runtime.strides import offset, reach_of, slice_layout, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, new_tensor, replayed
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.symbols import greater

_MOST_KEYS = 1 << 24
_MOST_EXTRACTED, _MOST_HELD = 128, 4096
# A row with fewer keys than this for each one chosen is not worth a pass of its own.
_LEAST_SHRINKING = 32
# Nor are keys that take less time to go through k times than two more launches would.
_MOST_VISITS = 1 << 26
_MOST_THREADS, _COLUMNS = 512, 512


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
        wanted = (row < rows) & (place < count)
        group = tl.load(chosen + row * (count // GROUP) + place // GROUP, wanted, 0)
        place = tl.where(wanted, group.to(INDEX) * GROUP + place % GROUP, _greatest(place))
    return row, start, place


@triton.jit
def _greatest(like: tl.tensor) -> tl.tensor:
    return tl.full((), (1 << like.dtype.primitive_bitwidth - 1) - 1, like.dtype)


@triton.jit
def store_keys(
    outputs: tl.tuple,
    keys: tl.tensor,
    where: tl.tuple,
    inside: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    FOLD: tl.constexpr,
) -> None:
    """Store the least of every FOLD keys; or, given an output for their places, the k least of each row.

    `where` is from `tile_of`. What is not inside the row comes after all that is.
    """
    row, keys = where[0], tl.where(inside, keys, _greatest(keys))
    if outputs[1] is not None:
        places, taken = tl.broadcast_to(where[2], keys.shape), tl.zeros((), tl.int32)
        while taken < k:
            least = tl.min(keys, 1, keep_dims=True)
            place = tl.min(tl.where(keys == least, places, _greatest(places)), 1, keep_dims=True)
            if outputs[0] is not None:
                tl.store(outputs[0] + row * k + taken, least, row < rows)
            tl.store(outputs[1] + row * k + taken, place, row < rows)
            keys = tl.where(places == place, _greatest(keys), keys)
            places, taken = tl.where(places == place, _greatest(places), places), taken + 1
    else:
        if FOLD > 1:
            keys = tl.min(tl.reshape(keys, (keys.shape[0], keys.shape[1] // FOLD, FOLD)), 2)
        column, columns = where[1] // FOLD + tl.arange(0, keys.shape[1])[None, :], tiles_in(count, FOLD)
        tl.store(outputs[0] + row * columns + column, keys, (row < rows) & (column < columns))


@triton.jit(do_not_specialize=["first", "rows", "k"])
def _keys(
    source: tl.tensor,
    chosen: tl.tensor,
    outputs: tl.tuple,
    first: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    layout: tl.tuple,
    stride: tl.tensor,
    length: tl.tensor,
    FLIP: tl.constexpr,
    INFINITY: tl.constexpr,
    GROUP: tl.constexpr,
    FOLD: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    where = tile_of(chosen, rows, count, GROUP, ROWS, BLOCK, INDEX)
    inside = (where[0] < rows) & (where[2] < length)
    bits = tl.load(source + offset(first + where[0], layout) + where[2] * stride, inside)
    keys = bits.to(tl.int64 if bits.dtype == tl.int64 else tl.int32)
    if INFINITY > 0:
        magnitude = keys & (1 << bits.dtype.primitive_bitwidth - 1) - 1
        keys = tl.where(magnitude > INFINITY, INFINITY + 1, tl.where(keys < 0, -magnitude, magnitude))
    store_keys(outputs, keys ^ FLIP, where, inside, rows, count, k, FOLD)


class Keys(NamedTuple):
    """A kernel that computes rows of keys between `tile_of` and `store_keys`.

    It takes its inputs, `chosen`, the outputs, the batch's first row, its rows, `count`, k, and then `arguments`.
    """

    kernel: Any
    arguments: tuple[Any, ...]
    constants: dict[str, Any]
    dtype: Any
    length: int
    tile: tuple[int, int]
    """The most rows and columns of a program in the first pass."""
    reach: int


def keys_along(bits: Meta, axis: int, flip: int = 0, infinity: int = 0) -> Keys:
    """Signed integers, or with `infinity` the bits of floats, with the bits of `flip` inverted."""
    length, dtype = bits.shape[axis], torch.int64 if bits.itemsize == 8 else torch.int32
    arguments = slice_layout(bits, axis), compiled_in(strides_of(bits)[axis]), length
    shape = tile("top_k.elements") // fitted(length, _COLUMNS), fitted(length, _COLUMNS)
    return Keys(_keys, arguments, {"FLIP": flip, "INFINITY": infinity}, dtype, length, shape, reach_of(bits))


def _group_for(keys: Keys, rows: int, k: int) -> int:
    is_quick = keys.length <= _MOST_HELD and rows * keys.length * k <= _MOST_VISITS
    if is_quick or keys.length <= _LEAST_SHRINKING * k:
        return 1
    group, most = 1, min(keys.tile[1], _MOST_HELD // fitted(k, _MOST_EXTRACTED))
    while group < most and (group + 1) ** 2 <= keys.length // k:  # Up to the square root.
        group *= 2
    return group


@replayed
def _in_order(chosen: Tensor) -> Tensor:
    return chosen.sort().values


@replayed
def _keep_least(found: Tensor, chosen: Tensor | None, group: int, least: Tensor | None, places: Tensor) -> None:
    """By sorting the keys that were found in the chosen groups, or in whole rows."""
    found, order = (each[:, : places.size(1)] for each in found.sort(stable=True))
    places.copy_(order if chosen is None else chosen.gather(1, order // group) * group + order % group)
    if least is not None:
        least.copy_(found)


@replayed
def _some_rows(tensor: Tensor | None, first: int, count: int) -> Tensor | None:
    return None if tensor is None else tensor[first : first + count]


def _choosing_in_batch(keys: Keys, rows: int, k: int) -> Callable[..., None]:
    """A function of the inputs, the first row, and the (rows, k) tensors for the keys, or None, and the places."""
    group = _group_for(keys, rows, k)
    groups, candidates = ceil_div(keys.length, group), k * group if group > 1 else keys.length

    def launch(count: int, fold: int, *, whole_rows: bool = False) -> Launch:
        width = fitted(count, _MOST_HELD if whole_rows else keys.tile[1])
        height = fitted(rows, max(1, math.prod(keys.tile) // width // 2) if whole_rows else keys.tile[0])
        return Launch(
            keys.kernel,
            ceil_div(rows, height) * ceil_div(count, width),
            *(rows, count, k, *keys.arguments),
            reach=greater(keys.reach, rows * greater(groups, candidates)),
            threads=max(THREADS, fitted(width // 8, _MOST_THREADS)) if whole_rows else THREADS,
            **keys.constants | {"GROUP": group, "FOLD": fold, "ROWS": height, "BLOCK": width},
        )

    extracts = k <= _MOST_EXTRACTED
    last = launch(candidates, 1, whole_rows=extracts)
    if group > 1:
        fold = launch(keys.length, group)
        minima = keys_along(Meta((rows, groups), np.dtype(f"i{keys.dtype.itemsize}")), 1)
        choose_groups = _choosing_in_batch(minima, rows, k)

    def choose(inputs: tuple[Tensor, ...], first: int, least: Tensor | None, places: Tensor) -> None:
        chosen = None
        if group > 1:
            minima, chosen = new_tensor(places, (rows, groups), keys.dtype), new_tensor(places, (rows, k))
            fold(*inputs, None, (minima, None), first)
            choose_groups((minima,), 0, None, chosen)
        if extracts:
            last(*inputs, chosen, (least, places), first)
            return
        chosen = None if chosen is None else _in_order(chosen)
        last(*inputs, chosen, (found := new_tensor(places, (rows, candidates), keys.dtype), None), first)
        _keep_least(found, chosen, group, least, places)

    return choose


def choosing(keys: Keys, all_rows: int, k: int) -> Callable[[tuple[Tensor, ...], Tensor | None, Tensor], None]:
    """A function of the inputs and of the tensors that it fills with each row's k least keys and their places."""
    group = _group_for(keys, all_rows, k)
    scratch = ceil_div(keys.length, group) if group > 1 or k > _MOST_EXTRACTED else 1
    batch = greater(1, _MOST_KEYS // greater(scratch, k * group if k > _MOST_EXTRACTED else 0))
    if all_rows <= batch:
        whole = _choosing_in_batch(keys, all_rows, k)
        return lambda inputs, least, places: whole(inputs, 0, least, places)
    full = (all_rows - 1) // batch
    batches = [_choosing_in_batch(keys, batch, k)] * int(full) + [_choosing_in_batch(keys, all_rows - full * batch, k)]

    def choose(inputs: tuple[Tensor, ...], least: Tensor | None, places: Tensor) -> None:
        for number, in_batch in enumerate(batches):
            in_batch(inputs, number * batch, *[_some_rows(each, number * batch, batch) for each in (least, places)])

    return choose
