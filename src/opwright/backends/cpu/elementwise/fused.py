"""Planning a loop that computes some of its inputs as it loads them.

To the loop, such an input is one more that is not dense. Its layout names code that computes a span, and the array
that goes with the layout holds the producer's own inputs, as objects.
"""

from collections.abc import Callable, Iterator, Sequence

from opwright.backends import Step, cpu
from opwright.backends.cpu.elementwise.map_layout import map_layout, operands_of
from opwright.backends.cpu.groups import scatter
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.gather import gathered_layout
from opwright.backends.cpu.layout.strided import Computed, held
from opwright.backends.cpu.planner import Planner
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather, Loop, Map
from opwright.loops.fused import Fused

Take = Callable[[Iterator[Array]], Array]
"""Makes one of a loop's arrays from as many of the fused loop's inputs as it needs."""


def prepare(loop: Fused, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if (step := scatter.prepare_gathered(loop, inputs)) is not None:
        return step
    models, takes = _inputs(loop, iter(inputs))
    step = cpu.prepare(loop.loop, models, out)

    def fused(*given: Array) -> object:
        arrays = iter(given)
        return step(*[take(arrays) for take in takes], *arrays)

    return fused


def _inputs(loop: Loop, given: Iterator[Meta]) -> tuple[list[Meta], list[Take]]:
    """What to plan a loop for, and how to make the arrays that it runs on."""
    inner, producers = (loop.loop, loop.producers) if isinstance(loop, Fused) else (loop, [None] * len(loop.inputs))
    pairs = [_input(spec, producer, given) for spec, producer in zip(inner.inputs, producers, strict=True)]
    return [model for model, _ in pairs], [take for _, take in pairs]


def _input(spec: Spec, producer: Loop | None, given: Iterator[Meta]) -> tuple[Meta, Take]:
    if producer is None:
        return next(given), next
    if isinstance(producer, Gather):
        return _gathered(producer, spec, next(given), next(given))
    models, takes = _inputs(producer, given)
    inner = producer.loop if isinstance(producer, Fused) else producer
    assert isinstance(inner, Map)
    operands = operands_of(inner, models)
    grain = None if inner.pack_bits else next((each.grain for each in operands if each.grain), None)
    layout = map_layout(inner, operands, piecemeal=True)
    return Computed(spec, layout, grain), lambda arrays: held([take(arrays) for take in takes])


def _gathered(loop: Gather, spec: Spec, source: Meta, indices: Meta) -> tuple[Computed, Take]:
    index, slots = sort.index_dtype(loop.indices), source.shape[loop.axis]
    dense, check = sort.densifier(indices, index), sort.range_check(index, indices.size, slots)

    def take(arrays: Iterator[Array]) -> Array:
        source, indices = next(arrays), next(arrays)
        if check(native := dense(indices)):
            loop.check_indices(indices)
        return held([source, native])

    return Computed(spec, gathered_layout(loop, source)), take


LOOPS = {Fused: Planner(prepare)}
