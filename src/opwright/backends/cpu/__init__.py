"""The tuned CPU backend, with a folder for each family of loops.

A planner chooses a variant and divides the work. The files that end in `_kernel` are imported only to compile.
"""

from collections.abc import Callable, Sequence

from opwright.backends import Step
from opwright.backends.cpu.jit import bounds
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime import pool
from opwright.backends.cpu.runtime.dlpack import VIEW
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.replay import REPLAY
from opwright.backends.meta import Meta
from opwright.backends.parts import prepared_in_parts, views_of
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Loop
from opwright.loops.loop import implementation
from opwright.loops.parts import in_parts

SHARED_VARIANTS = [pool.ENTER, pool.SERVE, pool.JOIN_TEAM, REPLAY, VIEW, *bounds.HELPERS.values()]
"""The variants that serve every family."""


def allocator(spec: Spec) -> Callable[[], Array]:
    return allocator_for(spec.sizes, spec.dtype.numpy)


def prepare(loop: Loop, inputs: Sequence[Array], out: Array | None) -> Step:
    if real := in_parts(loop):
        return prepared_in_parts(prepare, real, inputs, out)
    planner = implementation(__name__, loop)
    if planner.takes_metas:
        *inputs, out = views_of([*inputs, out], lambda each: None if each is None else Meta.of(each))
    step: Step = planner.prepare(loop, inputs, out)
    return step


def takes_metas(loop: Loop) -> bool:
    return bool(implementation(__name__, in_parts(loop) or loop).takes_metas)


def variants(loop: Loop) -> list[Variant]:
    """Every variant that a loop with these dtypes and scalar functions can get, whatever its sizes."""
    loop = in_parts(loop) or loop
    return list(implementation(__name__, loop).variants(loop))
