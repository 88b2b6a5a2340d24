"""Numbering keys: a stable sort on each field, from the last, brings equal keys together with their first in front."""

import math
from operator import getitem

import torch

from opwright.backends import Step
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cuda.runtime.tensors import Tensor
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.loops.keys import Factorize

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bits(x: Tensor, dtype: DType) -> Tensor:
    """With a last axis for the parts of each element. PyTorch can index any signed integers."""
    return (torch.view_as_real(x) if x.is_complex() else x[..., None]).view(_SIGNED[dtype.part.size])


def _codes(bits: Tensor, dtype: DType) -> Tensor:
    """Integers that compare as the keys do."""
    top = (1 << 8 * dtype.size - 1) - 1
    if dtype.kind == "float":
        magnitude = bits & top
        is_nan = magnitude > dtype.overflow_bits - (not dtype.has_infinity)
        return torch.where(is_nan, top, torch.where(bits < 0, -magnitude, magnitude))
    if dtype.kind == "bool":
        return (bits != 0).to(torch.int8)
    return bits ^ ~top if dtype.kind == "uint" else bits


def _grouped(axis: int | None, dtypes: tuple[DType, ...], *columns: Tensor) -> tuple[Tensor, Tensor]:
    """The entries in the order of their keys, and in that order, whether each is its key's first."""
    entries, fields = columns[0].numel() if axis is None else columns[0].shape[axis], []
    for x, dtype in zip(columns, dtypes, strict=True):
        codes = _codes(_bits(x, dtype), dtype.part)
        rows = codes.reshape(entries, codes.shape[-1]) if axis is None else codes.movedim(axis % x.dim(), 0)
        fields += rows.reshape(entries, math.prod(rows.shape[1:])).unbind(1)
    order = torch.arange(entries, device=columns[0].device)
    is_first = order == 0
    for field in reversed(fields):
        order = order[field[order].argsort(stable=True)]
    for field in fields:
        in_order = field[order]
        is_first[1:] |= in_order[1:] != in_order[:-1]
    return order, is_first


def _factorized(axis: int | None, sort: bool, dtypes: tuple[DType, ...], *columns: Tensor) -> tuple[Tensor, ...]:
    """The ids, the counts, and the uniques of each column."""
    order, is_first = _grouped(axis, dtypes, *columns)
    starts = is_first.nonzero()[:, 0]
    firsts, numbers = order[starts], is_first.cumsum(0) - 1
    lengths = starts.diff(append=starts.new_full((1,), len(order)))
    if not sort:
        firsts, appearance = firsts.sort()
        numbers, lengths = appearance.argsort()[numbers], lengths[appearance]
    ids = torch.empty_like(order)
    ids[order] = numbers
    uniques = []
    for x, dtype in zip(columns, dtypes, strict=True):
        along = x.reshape(-1) if axis is None else x
        taken = _bits(along, dtype).index_select((axis or 0) % along.dim(), firsts).contiguous()
        uniques.append(taken.reshape(-1).view(x.dtype).reshape(taken.shape[:-1]))
    return ids.reshape(columns[0].shape) if axis is None else ids, lengths, *uniques


def prepare(loop: Factorize, *columns: Meta) -> Step:
    dtypes, count = tuple(each.dtype for each in loop.columns), len(columns)

    def step(*given: Tensor) -> tuple[Tensor, ...]:
        found = in_python(_factorized, loop.axis, loop.sort, dtypes, *given)
        ids, counts, *uniques = (in_python(getitem, found, place) for place in range(2 + count))
        return loop.arranged(ids, uniques, counts)

    return step


LOOPS = {Factorize: prepare}
