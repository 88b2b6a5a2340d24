"""The tuned CPU backend. `plans` chooses a variant and divides the work; `kernels` holds the Numba source."""

from collections.abc import Callable, Sequence
from types import ModuleType

from opwright.backends import Step
from opwright.backends.cpu import pool
from opwright.backends.cpu.layout import GATHERS
from opwright.backends.cpu.memory import allocator_for
from opwright.backends.cpu.plans import map, move, scatter, spread, take, window
from opwright.backends.cpu.variants import Variant
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather, Loop, Map, Scatter, Stack, Unstack, WindowMean, WindowSpread

_PLANNERS: dict[type, ModuleType] = {
    Gather: take,
    Map: map,
    Scatter: scatter,
    Stack: move,
    Unstack: move,
    WindowMean: window,
    WindowSpread: spread,
}

SHARED_VARIANTS = [pool.ENTER, pool.SERVE, pool.JOIN_TEAM, *GATHERS]
"""The variants that serve every family."""


def allocator(spec: Spec) -> Callable[[], Array]:
    return allocator_for(spec.sizes, spec.dtype.numpy)


def prepare(loop: Loop, inputs: Sequence[Array], out: Array | None) -> Step:
    step: Step = _PLANNERS[type(loop)].prepare(loop, inputs, out)
    return step


def variants(loop: Loop) -> list[Variant]:
    """Every variant that a loop with these dtypes and scalar functions can get, whatever its sizes."""
    return list(_PLANNERS[type(loop)].variants(loop))
