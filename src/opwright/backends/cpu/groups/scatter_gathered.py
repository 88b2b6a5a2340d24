"""Planning "gather, scale, scatter" so that the scatter reads each slice where it lies.

The sums keep the order that the scatter alone would give them, and so its bits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.groups.forms import Folding
from opwright.backends.cpu.groups.scatter import folding_of, runner, variants_of
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.jit.variants import Variant
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather, Loop, Map, Scatter
from opwright.loops.fused import Fused
from opwright.loops.indexing import changed


class _Match(NamedTuple):
    scatter: Scatter
    gather: Gather
    source_place: int
    """Among the fused loop's inputs. The sources follow it."""
    weights_place: int | None

    @property
    def folding(self) -> Folding:
        count, sums = self.scatter.indices.size, folding_of(self.scatter)
        return replace(
            sums,
            values=Spec(self.gather.source.shape, sums.values.dtype),
            axis=self.gather.axis,
            ids=Spec((count,), sums.ids.dtype),
            sources=self.gather.indices,
            weights=None if self.weights_place is None else Spec((count,), sums.values.dtype),
        )


def _match(loop: Fused) -> _Match | None:
    scatter = loop.loop
    if not isinstance(scatter, Scatter) or any(loop.producers[:2]):
        return None
    (outer, slots, inner), count, dtype = (
        scatter.target.around(scatter.axis),
        scatter.indices.size,
        scatter.target.dtype,
    )
    found = _scaled_gather(scatter, loop.producers[2])
    if found is None or outer != 1 or not slots or dtype != scatter.compute:
        return None
    source_outer, slices, source_inner = found.gather.source.around(found.gather.axis)
    fits = (source_outer, source_inner, found.gather.indices.size) == (1, inner, count)
    return found if fits and slices and found.gather.source.dtype == dtype else None


def _scaled_gather(scatter: Scatter, producer: Loop | None) -> _Match | None:
    if isinstance(producer, Gather):
        return _Match(scatter, producer, 2, None)
    if not isinstance(producer, Fused) or not isinstance(scaling := producer.loop, Map) or scatter.scale != 1:
        return None
    product, count = scaling.stored, scatter.indices.size
    if product.kind != "multiply" or [each.kind for each in product.operands] != ["element"] * 2 or scaling.lag:
        return None
    match producer.producers:
        case (Gather() as gather, None):
            found, weights = _Match(scatter, gather, 2, 4), scaling.inputs[1]
        case (None, Gather() as gather):
            found, weights = _Match(scatter, gather, 3, 2), scaling.inputs[0]
        case _:
            return None
    one_each = weights.size == scaling.size or weights.sizes == (count, *[1] * (len(scaling.shape) - 1))
    return found if one_each and weights.size == count and weights.dtype == scatter.target.dtype else None


def variants(loop: Fused) -> Iterator[Variant]:
    if found := _match(loop):
        yield from variants_of(found.folding)


def prepare(loop: Fused, inputs: Sequence[Array]) -> Step | None:
    """None for a loop of any other form. The result is a new array."""
    if (found := _match(loop)) is None:
        return None
    scatter, gather, source_place, weights_place = found
    add = runner(found.folding, inputs[0], inputs[source_place], guards=False)
    ids = sort.densifier(inputs[1], sort.index_dtype(scatter.indices))
    rows = sort.densifier(inputs[source_place + 1], sort.index_dtype(gather.indices))
    factors = None if weights_place is None else sort.densifier(inputs[weights_place], scatter.target.dtype)

    def step(*arrays: Array) -> None:
        target, indices, source, sources, out = *arrays[:2], *arrays[source_place : source_place + 2], arrays[-1]
        weights = factors(arrays[weights_place]) if factors and weights_place else target
        if add(target, ids(indices), source, out, target, target, rows(sources), weights):
            gather.check_indices(sources)
            scatter.check_indices(indices)
            raise changed(scatter.indices)

    return step
