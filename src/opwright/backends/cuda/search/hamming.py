"""The nearest binary codes, by Hamming distance."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.numbers import ones_in
from opwright.backends.cuda.runtime.launch import compiled_in, do_nothing, fitted
from opwright.backends.cuda.runtime.strides import offset, reach_of, slice_layout, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, integer_from, replayed, view
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.cuda.search.best import Keys, choosing, store_keys, tile_of
from opwright.backends.meta import Meta
from opwright.loops.search import NO_DISTANCE, NO_ROW, NearestCodes


@triton.jit(do_not_specialize=["first", "rows", "k", "masks", "farthest"])
def _distances(
    queries: tl.tensor,
    codes: tl.tensor,
    mask: tl.tensor,
    chosen: tl.tensor,
    outputs: tl.tuple,
    first: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    query_layout: tl.tuple,
    query_stride: tl.tensor,
    code_pitch: tl.tensor,
    code_stride: tl.tensor,
    length: tl.tensor,
    words: tl.tensor,
    farthest: tl.tensor,
    masks: tl.tensor,
    mask_layout: tl.tuple,
    mask_stride: tl.tensor,
    WORDS: tl.constexpr,
    GROUP: tl.constexpr,
    FOLD: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    where = tile_of(chosen, rows, count, GROUP, ROWS, BLOCK, INDEX)
    row, place = where[0], where[2]
    inside = place < length
    wanted = inside
    if mask is not None:
        flags = mask + offset((first + row) % masks, mask_layout) + place * mask_stride
        inside = tl.load(flags, (row < rows) & inside, 0) != 0
        wanted = wanted & (tl.max(inside.to(tl.int32), 0, keep_dims=True) > 0)
    queries += offset(first + row, query_layout)[:, :, None]
    codes += (place * code_pitch)[:, :, None]
    total = tl.zeros((ROWS, BLOCK), tl.int32)
    for done in range(0, words, WORDS):
        word = (done + tl.arange(0, WORDS)).to(INDEX)[None, None, :]
        asked = tl.load(queries + word * query_stride, (row < rows)[:, :, None] & (word < words), 0)
        held = tl.load(codes + word * code_stride, wanted[:, :, None] & (word < words), 0)
        total += tl.sum(ones_in(asked ^ held).to(tl.int32), 2)
    store_keys(outputs, total, where, inside & (total <= farthest), rows, count, k, FOLD)


def _word_bytes(queries: Tensor, codes: Tensor) -> int:
    """Words have 32 bits where both tensors allow that, which their offsets decide too."""
    with suppress(RuntimeError):
        return int(max(each.view(torch.uint32).element_size() for each in (queries, codes)))
    return int(codes.element_size())


def _words_model(codes: Meta, width: int) -> Meta:
    if width == codes.itemsize:
        return codes
    shape = *codes.shape[:-1], codes.shape[-1] * codes.itemsize // width
    return Meta(shape, np.dtype(f"u{width}"), None if codes.is_dense else (*codes.strides[:-1], width))


@replayed
def _mark_missing(distances: Tensor, indices: Tensor) -> None:
    indices.masked_fill_(distances == NO_DISTANCE, NO_ROW)


def prepare_nearest(loop: NearestCodes, *inputs: Meta) -> Step:
    rows, k = math.prod(inputs[0].shape[:-1]), loop.k
    if not rows * k:
        return do_nothing
    mask = inputs[2] if inputs[2:] else Meta((1,), np.dtype(bool))
    masking = math.prod(mask.shape[:-1]), slice_layout(mask, mask.ndim - 1), compiled_in(strides_of(mask)[-1])
    farthest, may_miss = loop.farthest, loop.mask is not None or loop.radius is not None

    @cache
    def plan(width: int) -> Callable[..., None]:
        queries, codes = (_words_model(each, width) for each in inputs[:2])
        strides = map(compiled_in, (strides_of(queries)[-1], *strides_of(codes)))
        length, words = codes.shape
        arguments = slice_layout(queries, queries.ndim - 1), *strides, length, compiled_in(words), farthest, *masking
        shape = tile("hamming.queries"), tile("hamming.codes")
        constants = {"WORDS": fitted(words, tile("hamming.words"))}
        keys = Keys(_distances, arguments, constants, torch.int32, length, shape, reach_of(queries, codes, mask))
        return choosing(keys, rows, k)

    def step(queries: Tensor, codes: Tensor, *rest: Tensor) -> None:
        *given, distances, indices = rest
        width = int(integer_from(_word_bytes, queries, codes))
        choose, word = plan(width), getattr(torch, f"uint{8 * width}")
        tensors = view(queries, word), view(codes, word), view(given[0], torch.uint8) if given else None
        choose(tensors, view(distances, (rows, k)), view(indices, (rows, k)))
        if may_miss:
            _mark_missing(distances, indices)

    return step


LOOPS = {NearestCodes: prepare_nearest}
