"""A row-wise loop run one stage after another, with each result stored, on any backend."""

from collections.abc import Callable, Sequence
from typing import Any

from opwright.backends import Step
from opwright.core.spec import Spec
from opwright.loops import Loop
from opwright.loops.rowwise import RowWise


def in_turn(
    loops: Sequence[tuple[Loop, Sequence[Spec]]],
    whole: RowWise,
    prepare: Callable[[Loop], Step],
    allocator: Callable[[Spec], Callable[[], Any]],
) -> Step:
    """The step of `whole`, from loops and their results. A result that is no output goes after its last reader."""
    given = [spec.name for spec in (*whole.inputs, *whole.outputs)]
    last_use = {spec.name: place for place, (loop, results) in enumerate(loops) for spec in (*results, *loop.inputs)}
    steps = [prepare(loop) for loop, _ in loops]
    makers = {spec.name: allocator(spec) for _, results in loops for spec in results if spec.name not in given}

    def step(*arrays: Any) -> None:
        known = dict(zip(given, arrays, strict=True))
        for place, (loop, results) in enumerate(loops):
            known |= {spec.name: makers[spec.name]() for spec in results if spec.name in makers}
            steps[place](*[known[spec.name] for spec in (*loop.inputs, *results)])
            known = {name: array for name, array in known.items() if last_use.get(name, 0) > place}

    return step
