"""Groups in order, on PyTorch's sort. The values' columns are seen as *lines*: (outer, inner, axis)."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import torch

from opwright.backends import Step, cuda
from opwright.backends.cuda.indexing.indices import prepare_range_check
from opwright.backends.cuda.runtime.launch import do_nothing
from opwright.backends.cuda.runtime.tensors import Tensor, as_bits, new_tensor, replayed, view
from opwright.backends.cuda.sorting.keys import to_keys
from opwright.backends.meta import Meta
from opwright.loops.indexing import Bound
from opwright.loops.ordered_groups import RANK_WEIGHTS, GroupScan, GroupSort, Ties, may_be_missing
from opwright.loops.sorting import KeyMap


class _Options(NamedTuple):
    """All of a `GroupSort` but its sizes, which a replay takes from the tensors."""

    key_map: KeyMap
    has_missing: bool
    skips: bool
    fill_bits: int
    levels: tuple[float, ...]
    ties: Ties


def _lines(tensor: Tensor, outer: int, inner: int) -> Tensor:
    """Of a result, this is a view."""
    return tensor.detach().reshape(outer, -1, inner).mT


def _groups(ids: Tensor, size: int) -> Tensor:
    """Bad ids may be reported later. Until then they are one more group."""
    ids = ids.long()
    return ids.where((ids >= 0) & (ids < size), size)


class _Sorted:
    """Each line in order of group and then of key, with the entries that are left out at their groups' ends."""

    def __init__(self, options: _Options, bits: Tensor, ids: Tensor, size: int) -> None:
        self.options, key_map = options, options.key_map
        keys = to_keys(bits, key_map, ties=True)
        missing = (keys ^ key_map.flip > key_map.greatest) & options.has_missing
        by_key = keys.argsort(stable=True)
        leading = 2 * _groups(ids, size) + (missing & options.skips)
        leading, by_group = leading.gather(-1, by_key).sort(stable=True)
        self.order, self.groups, self.kept = by_key.gather(-1, by_group), leading[0, 0] >> 1, leading & 1 == 0
        self.bits, self.keys, self.missing = (each.gather(-1, self.order) for each in (bits, keys, missing))
        self.rows = torch.arange(len(ids), device=ids.device)
        self.borders = torch.searchsorted(self.groups, torch.arange(size + 1, device=ids.device))

    @cached_property
    def starts_run(self) -> Tensor:
        return (self.keys != self.keys.roll(1, -1)) | (self.rows == self.borders[self.groups])

    def counted(self, flags: Tensor) -> Tensor:
        return torch.nn.functional.pad(flags.cumsum(-1), (1, 0))[..., self.borders].diff()

    def taken(self, sorted_lines: Tensor, places: Tensor) -> Tensor:
        """`places` count from each group's start, and have an axis after that of the groups."""
        rows = (self.borders[:-1, None] + places).clamp(0, len(self.rows) - 1)
        rows = rows.expand(*sorted_lines.shape[:2], -1, -1)
        return sorted_lines.gather(-1, rows.flatten(2)).view(rows.shape)


def _distinct(entries: _Sorted, out: Tensor) -> None:
    counts = entries.counted(entries.starts_run & entries.kept)
    out.copy_(counts.where(counts > 0, entries.options.fill_bits))


def _first_k(entries: _Sorted, values: Tensor, positions: Tensor) -> None:
    places = torch.arange(values.shape[-1] // (len(entries.borders) - 1), device=values.device)
    is_held = places < entries.counted(entries.kept)[..., None]
    for out, lines, fill in (values, entries.bits, entries.options.fill_bits), (positions, entries.order, -1):
        out.copy_(entries.taken(lines, places).where(is_held, fill).flatten(2))


def _ranks(entries: _Sorted, out: Tensor) -> None:
    rows, starts, starts_run = entries.rows, entries.borders[entries.groups], entries.starts_run
    runs = starts_run.cumsum(-1).contiguous()
    firsts, ends = (torch.searchsorted(runs, runs, right=right) for right in (False, True))
    terms = firsts + 1 - starts, ends - starts, runs + 1 - runs[..., starts], rows + 1 - starts
    doubled = sum(weight * term for weight, term in zip(RANK_WEIGHTS[entries.options.ties], terms, strict=True))
    ranks = (torch.as_tensor(doubled).double() / 2).view(torch.int64).where(entries.kept, entries.options.fill_bits)
    out.copy_(torch.empty_like(ranks).scatter_(-1, entries.order, ranks))


def _neighbours(entries: _Sorted, lower: Tensor, upper: Tensor, fractions: Tensor) -> None:
    """What the interpolation takes, with a first axis for the levels."""
    last = entries.counted(entries.kept)[..., None] - 1
    is_spoiled = entries.counted(entries.missing & entries.kept)[..., None] > 0
    for number, level in enumerate(entries.options.levels):
        ranks = torch.where(is_spoiled, last, last.double() * level)
        for out, rounded in (lower, ranks.floor()), (upper, ranks.ceil()):
            out[number] = entries.taken(entries.bits, rounded.long())[..., 0]
        fractions[number] = ranks.frac().where(last >= 0, -1)[..., 0]


_STATISTICS: dict[str, Callable[..., None]] = {
    "quantiles": _neighbours,
    "distinct": _distinct,
    "first k": _first_k,
    "ranks": _ranks,
}


def _write_statistic(
    statistic: str, options: _Options, outer: int, inner: int, size: int, bits: Tensor, ids: Tensor, *results: Tensor
) -> None:
    if not len(ids):
        fills = (0, 0, -1) if statistic == "quantiles" else (options.fill_bits, -1)
        for result, fill in zip(results, fills, strict=False):
            result.fill_(fill)
        return
    leading = (len(options.levels),) if statistic == "quantiles" else ()
    views = (each.view(*leading, outer, -1, inner).mT for each in results)
    _STATISTICS[statistic](_Sorted(options, _lines(bits, outer, inner), ids, size), *views)


def _interpolator(loop: GroupSort, write: Callable[..., None]) -> Callable[[Tensor, Tensor, Tensor], None]:
    last, count = loop.interpolation, loop.results[0].size
    interpolate = cuda.prepare(last, [Meta(each.sizes, each.dtype.numpy) for each in last.inputs])
    names = [each.name for each in last.inputs]

    def run(values: Tensor, ids: Tensor, out: Tensor) -> None:
        lower, upper, fraction = (new_tensor(values, count, dtype) for dtype in (None, None, torch.float64))
        write(values, ids, as_bits(lower), as_bits(upper), fraction)
        known = {"lower": lower, "upper": upper, "fraction": fraction}
        interpolate(*[known[name] for name in names], view(out, (count,)))

    return run


def _prepare_sort(loop: GroupSort, values: Meta, ids: Meta, *sorting: Meta) -> Step:
    (outer, _, inner), dtype, size = loop.values.around(loop.axis), loop.values.dtype, loop.size
    check = prepare_range_check(loop.ids, Bound.of_ids(size), ids)
    missing = may_be_missing(dtype), loop.skips, loop.fill_bits
    options = _Options(KeyMap.of(dtype, loop.descending), *missing, loop.levels, loop.ties)
    on_tensors = replayed(partial(_write_statistic, loop.statistic, options))

    def write(values: Tensor, ids: Tensor, *results: Tensor) -> None:
        on_tensors(outer, inner, size, as_bits(values), ids, *results)

    def write_bits(values: Tensor, ids: Tensor, *results: Tensor) -> None:
        write(values, ids, *map(as_bits, results))

    run: Callable[..., None] = do_nothing
    if loop.results[0].size:
        run = _interpolator(loop, write) if loop.statistic == "quantiles" else write_bits

    def step(values: Tensor, ids: Tensor, *rest: Tensor) -> None:
        check(ids)
        run(values, ids, *rest[len(sorting) :])

    return step


def _write_sums(
    reverse: bool, fill_bits: int | None, outer: int, inner: int, values: Tensor, ids: Tensor, out: Tensor
) -> None:
    """Sums meet over distances that double, so that no group's sum is a difference of others'."""
    groups, order = ids.long().sort(stable=True)
    groups, order = (groups.flip(0), order.flip(0)) if reverse else (groups, order)
    lines, distance = _lines(values, outer, inner), 1
    totals = (lines.double() if out.is_floating_point() else lines.long())[..., order]
    totals = totals + 0 if fill_bits is None else totals.where(totals == totals, 0) + 0
    while distance < len(ids):
        totals[..., distance:] += totals[..., :-distance].where(groups[distance:] == groups[:-distance], 0)
        distance *= 2
    totals = torch.empty_like(totals).index_copy_(-1, order, totals)
    bits = as_bits(_rounded(totals, out.dtype)) if out.is_floating_point() else totals
    _lines(as_bits(out), outer, inner).copy_(bits if fill_bits is None else bits.where(lines == lines, fill_bits))


def _rounded(wide: Tensor, dtype: torch.dtype) -> Tensor:
    """PyTorch goes to a half by way of float32. An odd last bit there, where something is lost, keeps that exact."""
    if dtype.itemsize > 2:
        return wide.to(dtype)
    near = wide.float()
    bits = near.view(torch.int32) - (near.abs() > wide.abs()).int() | (near != wide).int()
    return bits.view(torch.float32).to(dtype)


def _prepare_scan(loop: GroupScan, values: Meta, ids: Meta, *sorting: Meta) -> Step:
    (outer, _, inner), is_empty = loop.values.around(loop.axis), not loop.values.size
    check = prepare_range_check(loop.ids, Bound.of_ids(loop.size), ids)
    write = replayed(partial(_write_sums, loop.reverse, loop.fill_bits if loop.skips else None))

    def step(values: Tensor, ids: Tensor, *rest: Tensor) -> None:
        check(ids)
        if not is_empty:
            write(outer, inner, values, ids, rest[-1])

    return step


LOOPS = {GroupScan: _prepare_scan, GroupSort: _prepare_sort}
