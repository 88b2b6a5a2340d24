"""The sorting family's loops. PyTorch orders the keys, and a `Map` does any arithmetic."""

import torch

from opwright.backends import Step
from opwright.backends.cuda.elementwise import map as maps
from opwright.backends.cuda.runtime.launch import do_nothing
from opwright.backends.cuda.runtime.tensors import Tensor, as_bits, new_tensor, replayed
from opwright.backends.cuda.sorting.keys import from_keys, to_keys
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.loops.sorting import KeyMap, Quantile, SearchSorted, Sort, axes_last
from opwright.scalar import element


@replayed
def _sort(bits: Tensor, axis: int, key_map: KeyMap, gives_places: bool, out: Tensor) -> None:
    keys, places = torch.sort(to_keys(bits, key_map, ties=gives_places), dim=axis, stable=gives_places)
    out.copy_(places if gives_places else from_keys(keys, key_map))


def prepare_sort(loop: Sort, source: Meta) -> Step:
    if not source.size:
        return do_nothing
    return lambda source, result: _sort(as_bits(source), loop.axis, loop.key_map, loop.gives_places, as_bits(result))


@replayed
def _pick(
    bits: Tensor, order: tuple[int, ...], key_map: KeyMap, levels: tuple[float, ...], skip_nan: bool, *picked: Tensor
) -> None:
    """Fills the lower elements, the upper ones and the fractions, each (levels, rows)."""
    lower, upper, fractions = picked
    keys = to_keys(bits, key_map, ties=False).permute(order).reshape(lower.shape[1], -1).sort().values
    counts, length = (keys <= key_map.greatest).sum(1), keys.shape[1]
    positions = torch.stack([(counts - 1).double() * level for level in levels])
    positions = torch.where(counts >= (1 if skip_nan else length), positions, length - 1)
    torch.frac(positions, out=fractions)
    for elements, ranks in (lower, positions.floor()), (upper, positions.ceil()):
        elements.view(bits.dtype).copy_(from_keys(keys.T.gather(0, ranks.long()), key_map))


def prepare_quantile(loop: Quantile, source: Meta) -> Step:
    if not source.size or not loop.levels:
        fill = maps.prepare(loop.of_nothing)
        return lambda source, result: fill(result)
    last, shape = loop.interpolation, (len(loop.levels), loop.rows)
    interpolate = maps.prepare(last, *[Meta(each.sizes, each.dtype.numpy) for each in last.inputs])

    def step(source: Tensor, result: Tensor) -> None:
        picked = {name: new_tensor(source, shape) for name in ("lower", "upper")}
        picked["fraction"] = new_tensor(source, shape, torch.float64)
        _pick(as_bits(source), tuple(axes_last(loop)), loop.key_map, loop.levels, loop.skip_nan, *picked.values())
        interpolate(*[picked[each.name] for each in last.inputs], result)

    return step


@replayed
def _search(edges: Tensor, bits: Tensor, key_map: KeyMap, right: bool, out: Tensor) -> None:
    edges, keys = (to_keys(each, key_map, ties=True).contiguous() for each in (edges, bits))
    torch.searchsorted(edges, keys, right=right, out=out)


def _converting(spec: Spec, tensor: Meta, dtype: DType) -> Step:
    """A function from the tensor to its bits in that dtype."""
    if spec.dtype == dtype:
        return as_bits
    convert = maps.prepare(Map(element(spec), Spec(spec.shape, dtype)), tensor)

    def converted(given: Tensor) -> Tensor:
        convert(given, result := new_tensor(given, spec.sizes, getattr(torch, dtype.name)))
        return as_bits(result)

    return converted


def prepare_search(loop: SearchSorted, edges: Meta, source: Meta) -> Step:
    if not source.size:
        return do_nothing
    of_edges, of_source = _converting(loop.edges, edges, loop.dtype), _converting(loop.source, source, loop.dtype)
    key_map = KeyMap.of(loop.dtype)
    return lambda edges, source, result: _search(of_edges(edges), of_source(source), key_map, loop.right, result)


LOOPS = {Sort: prepare_sort, Quantile: prepare_quantile, SearchSorted: prepare_search}
