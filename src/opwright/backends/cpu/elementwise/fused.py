"""Planning a loop that computes some of its inputs as it loads them.

To the loop, such an input is one more that is not dense. Its layout names code that computes a span, and the array
that goes with the layout holds the producer's own inputs, as objects.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from opwright.backends import Step, cpu
from opwright.backends.cpu.elementwise.map_program import map_layout, transposed_operands, without_repeats
from opwright.backends.cpu.groups import scatter
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import Computed, held, layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather, Loop, Map
from opwright.loops.fused import Fused

_FIXED_PIECES = (1, 2, 4, 8, 12, 16, 32, 64)

Take = Callable[[Iterator[Array]], Array]
"""Makes one of a loop's arrays from as many of the fused loop's inputs as it needs."""


class GatherWords(NamedTuple):
    code: int
    source_layout: Address
    slots: int
    indices: int
    piece: int


def _gather_variant(loop: Gather) -> Variant:
    piece = loop.source.around(loop.axis)[2] * loop.source.dtype.size
    return Variant(
        "indexing.take_spans_kernel.gathered", (sort.index_dtype(loop.indices), piece * (piece in _FIXED_PIECES))
    )


def _gathered(loop: Gather, spec: Spec, source: Array, indices: Array) -> tuple[Any, Take]:
    _, slots, inner = loop.source.around(loop.axis)
    layout, index = layout_of(source), sort.index_dtype(loop.indices)
    words = GatherWords(_gather_variant(loop).address(), layout, slots, indices.size, inner * loop.source.dtype.size)
    check = sort.range_check(index, indices.size, slots)

    def take(arrays: Iterator[Array]) -> Array:
        source, indices = next(arrays), next(arrays)
        native = indices.astype(index.numpy, order="C", copy=False)
        if check(native):
            loop.check_indices(indices)
        return held([source, native])

    return Computed(spec, Words(words)), take


def _operands(loop: Loop, arrays: Iterator[Array]) -> tuple[list[Array], list[Take]]:
    """The arrays to plan a loop for, and how to make those that it runs on."""
    inner, producers = (loop.loop, loop.producers) if isinstance(loop, Fused) else (loop, [None] * len(loop.inputs))
    pairs = [_operand(spec, producer, arrays) for spec, producer in zip(inner.inputs, producers, strict=True)]
    return [model for model, _ in pairs], [take for _, take in pairs]


def _operand(spec: Spec, producer: Loop | None, arrays: Iterator[Array]) -> tuple[Any, Take]:
    if producer is None:
        return next(arrays), next
    if isinstance(producer, Gather):
        return _gathered(producer, spec, next(arrays), next(arrays))
    models, takes = _operands(producer, arrays)
    inner = producer.loop if isinstance(producer, Fused) else producer
    assert isinstance(inner, Map)
    inner, plain = without_repeats(inner, [*map(Meta.of, models)])
    grain = next(iter(transposed_operands(inner, plain).values()), None) if not inner.pack_bits else None
    return Computed(spec, map_layout(inner, plain), grain), lambda arrays: held([take(arrays) for take in takes])


def prepare(loop: Fused, inputs: Sequence[Array], out: Array | None) -> Step:
    if (step := scatter.prepare_gathered(loop, [*map(Meta.of, inputs)])) is not None:
        return step
    models, takes = _operands(loop, iter(inputs))
    step = cpu.prepare(loop.loop, models, out)

    def fused(*given: Array) -> object:
        arrays = iter(given)
        return step(*[take(arrays) for take in takes], *arrays)

    return fused


def variants(loop: Fused) -> Iterator[Variant]:
    yield from cpu.variants(loop.loop)
    for producer in filter(None, loop.producers):
        yield from cpu.variants(producer)
        if isinstance(producer, Gather):
            yield _gather_variant(producer)


LOOPS = {Fused: Planner(prepare, variants)}
