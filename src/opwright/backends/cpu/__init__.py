"""The tuned CPU backend, with a folder for each family of loops.

A planner chooses a variant and divides the work. The files that end in `_kernel` are imported only to compile.
"""

from collections.abc import Callable, Sequence

from opwright.backends import Step
from opwright.backends.cpu.jit import bounds
from opwright.backends.cpu.runtime import pool
from opwright.backends.cpu.runtime.dlpack import VIEW
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.replay import REPLAY
from opwright.backends.meta import Meta, metas_of
from opwright.backends.parts import prepared_in_parts
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Loop
from opwright.loops.loop import implementation
from opwright.loops.parts import in_parts

SHARED_VARIANTS = [pool.ENTER, pool.SERVE, pool.JOIN_TEAM, REPLAY, VIEW, *bounds.HELPERS.values()]
"""The runtime's own variants, which no planner chooses."""


def allocator(spec: Spec) -> Callable[[], Array]:
    return allocator_for(spec.sizes, spec.dtype.numpy)


def with_constants(loop: Loop, constants: Sequence[Array | None]) -> tuple[Loop, dict[int, Array]]:
    """As `Planner` describes, or else the same loop."""
    rule = None if in_parts(loop) else implementation(__name__, loop).with_constants
    return (rule and rule(loop, constants)) or (loop, {})


def prepare(loop: Loop, inputs: Sequence[Array | Meta], out: Array | Meta | None) -> Step:
    if real := in_parts(loop):
        return prepared_in_parts(prepare, real, inputs, out)
    step: Step = implementation(__name__, loop).prepare(loop, *metas_of(inputs, out))
    return step
