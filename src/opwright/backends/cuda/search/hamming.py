"""The nearest binary codes, by Hamming distance."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.numbers import ones_in
from opwright.backends.cuda.runtime.launch import compiled_in, do_nothing, fitted
from opwright.backends.cuda.runtime.strides import Tensor, offset, reach_of, slice_layout
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.cuda.search.best import Keys, choosing, store_keys, tile_of
from opwright.loops.search import NearestCodes


@triton.jit(do_not_specialize=["first", "rows", "k"])
def _distances(
    queries: tl.tensor,
    codes: tl.tensor,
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
    WORDS: tl.constexpr,
    GROUP: tl.constexpr,
    FOLD: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    where = tile_of(chosen, rows, count, GROUP, ROWS, BLOCK, INDEX)
    row, place = where[0], where[2]
    queries += offset(first + row, query_layout)[:, :, None]
    codes += (place * code_pitch)[:, :, None]
    total = tl.zeros((ROWS, BLOCK), tl.int32)
    for done in range(0, words, WORDS):
        word = (done + tl.arange(0, WORDS)).to(INDEX)[None, None, :]
        asked = tl.load(queries + word * query_stride, (row < rows)[:, :, None] & (word < words), 0)
        held = tl.load(codes + word * code_stride, (place < length)[:, :, None] & (word < words), 0)
        total += tl.sum(ones_in(asked ^ held).to(tl.int32), 2)
    store_keys(outputs, total, where, place < length, rows, count, k, FOLD)


def _as_words(queries: Tensor, codes: Tensor) -> tuple[Tensor, ...]:
    """Unsigned views, of 32 bits at a time where both tensors allow that."""
    with suppress(RuntimeError):
        return queries.view(torch.uint32), codes.view(torch.uint32)
    unsigned = getattr(torch, f"uint{8 * codes.element_size()}")
    return queries.view(unsigned), codes.view(unsigned)


def prepare_nearest(loop: NearestCodes, queries: Tensor, codes: Tensor) -> Step:
    rows, k = math.prod(queries.shape[:-1]), loop.k
    if not rows * k:
        return do_nothing
    # Whether words are aligned is known only in each call.
    by_word: dict[Any, Callable[..., None]] = {}

    def plan(queries: Tensor, codes: Tensor) -> Callable[..., None]:
        strides = map(compiled_in, (queries.stride(-1), *codes.stride()))
        length, words = codes.shape
        arguments = slice_layout(queries, queries.dim() - 1), *strides, length, compiled_in(words)
        shape = tile("hamming.queries"), tile("hamming.codes")
        constants = {"WORDS": fitted(words, tile("hamming.words"))}
        keys = Keys(_distances, arguments, constants, torch.int32, length, shape, reach_of(queries, codes))
        return choosing(keys, rows, k)

    def step(queries: Tensor, codes: Tensor, distances: Tensor, indices: Tensor) -> None:
        words = _as_words(queries, codes)
        choose = by_word.get(words[0].dtype) or by_word.setdefault(words[0].dtype, plan(*words))
        choose(words, distances.view(rows, k), indices.view(rows, k))

    return step


LOOPS = {NearestCodes: prepare_nearest}
