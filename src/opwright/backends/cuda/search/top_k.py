"""A top-k, on integer keys that are made from the elements' bits."""

import torch

from opwright.backends import Step
from opwright.backends.cuda.runtime.launch import do_nothing
from opwright.backends.cuda.runtime.strides import bits_model
from opwright.backends.cuda.runtime.tensors import Tensor, as_bits, new_tensor, replayed, view
from opwright.backends.cuda.search.best import choosing, keys_along
from opwright.backends.meta import Meta
from opwright.loops.search import TopK


@replayed
def _move_places(places: Tensor, indices: Tensor, outer: int, inner: int) -> None:
    indices.view(outer, -1, inner).copy_(places.view(outer, inner, -1).mT)


@replayed
def _take(source: Tensor, axis: int, indices: Tensor, out: Tensor) -> None:
    torch.gather(source, axis, indices, out=out)


def prepare(loop: TopK, source: Meta) -> Step:
    (outer, _, inner), axis, k = loop.source.around(loop.axis), loop.axis % source.ndim, loop.k
    if not (rows := outer * inner) * k:
        return do_nothing
    dtype = loop.source.dtype
    flip = -loop.largest ^ (-1 << 8 * dtype.size - 1 if dtype.kind == "uint" else 0)
    infinity = dtype.overflow_bits if dtype.kind == "float" else 0
    choose = choosing(keys_along(bits_model(source), axis, flip, infinity), rows, k)
    is_last_axis = inner == 1

    def step(source: Tensor, values: Tensor, indices: Tensor) -> None:
        bits, places = as_bits(source), (view if is_last_axis else new_tensor)(indices, (rows, k))
        choose((bits,), None, places)
        if not is_last_axis:
            _move_places(places, indices, outer, inner)
        _take(bits, axis, indices, as_bits(values))

    return step


LOOPS = {TopK: prepare}
