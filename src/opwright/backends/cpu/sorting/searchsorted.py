"""Planning binary searches. Only the edges that a search meets are read, so a few searches among many are quick."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.elementwise import map as maps
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of, swapped_unit_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.sorting.quicksort import signed_like
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.loops.sorting import KeyMap, SearchSorted
from opwright.scalar import element

BLOCK = 256
"""So many searches go a step at a time together, and wait for memory together."""


class Sizes(NamedTuple):
    layout: Address
    searches: int
    edges: int
    edge_stride: int
    key_map: KeyMap
    right: int


def prepare(loop: SearchSorted, inputs: Sequence[Meta], out: Meta | None) -> Step:
    edges, source = inputs
    if not source.size:
        return lambda *arrays: None
    if swapped_unit_of(edges):
        spec = Spec(edges.shape, loop.edges.dtype, "edges")
        swap, new = maps.prepare(Map(element(spec), spec), [edges], None), allocator_for(spec.sizes, spec.dtype.numpy)
        search = prepare(loop, [Meta(spec.sizes, spec.dtype.numpy), source], out)

        def step(edges: Array, *others: Array) -> None:
            swap(edges, native := new())
            search(native, *others)

        return step
    is_mixed = loop.edges.dtype != loop.source.dtype
    dtypes = (loop.edges.dtype, loop.source.dtype, loop.dtype) if is_mixed else (signed_like(loop.dtype),) * 3
    sizes = Sizes(
        layout=layout_of(source),
        searches=source.size,
        edges=edges.size,
        edge_stride=edges.strides[0],
        key_map=KeyMap.of(loop.dtype),
        right=loop.right,
    )
    work = source.size * 16 * (2 + edges.size.bit_length())
    variant = Variant("sorting.searchsorted_kernel.search", dtypes)
    return job(variant, sizes, blocks=ceil_div(source.size, BLOCK), work=work)


LOOPS = {SearchSorted: Planner(prepare)}
