"""A top-k, on integer keys that are made from the elements' bits."""

import torch

from opwright.backends import Step
from opwright.backends.cuda.runtime.launch import do_nothing
from opwright.backends.cuda.runtime.strides import Tensor, as_bits
from opwright.backends.cuda.search.best import choosing, keys_along
from opwright.loops.search import TopK


def prepare(loop: TopK, source: Tensor) -> Step:
    (outer, _, inner), axis, k = loop.source.around(loop.axis), loop.axis % source.dim(), loop.k
    if not (rows := outer * inner) * k:
        return do_nothing
    choose = choosing(keys_along(as_bits(source), axis, loop.key_flip, loop.infinity_bits), rows, k)

    def step(source: Tensor, values: Tensor, indices: Tensor) -> None:
        bits, places = as_bits(source), indices.view(rows, k) if inner == 1 else indices.new_empty((rows, k))
        choose((bits,), None, places)
        if inner > 1:
            indices.view(outer, k, inner).copy_(places.view(outer, inner, k).mT)
        torch.gather(bits, axis, indices, out=as_bits(values))

    return step


LOOPS = {TopK: prepare}
