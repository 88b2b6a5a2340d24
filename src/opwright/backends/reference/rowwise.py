"""The row-wise loop in plain NumPy, which is its stages in turn."""

from opwright.backends import Step
from opwright.backends.reference import allocator, prepare
from opwright.backends.stages import in_turn
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Loop
from opwright.loops.rowwise import RowWise


def _row_wise(loop: RowWise, *arrays: Array) -> None:
    def in_own_shapes(stage: Loop) -> Step:
        def step(*given: Array) -> None:
            inputs = [array.reshape(spec.sizes) for spec, array in zip(stage.inputs, given, strict=False)]
            prepare(stage, inputs)(*inputs, given[-1])

        return step

    stages: list[tuple[Loop, list[Spec]]] = [(stage.loop, [stage.result]) for stage in loop.stages]
    in_turn(stages, loop, in_own_shapes, allocator)(*arrays)


LOOPS = {RowWise: _row_wise}
