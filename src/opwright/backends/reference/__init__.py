"""The loop families in plain NumPy: slow, short, and there to check the tuned backends."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opwright.backends import Step
from opwright.backends.parts import prepared_in_parts
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Loop
from opwright.loops.loop import implementation
from opwright.loops.parts import in_parts


def allocator(spec: Spec) -> Callable[[], Array]:
    return partial(np.empty, spec.sizes, spec.dtype.numpy)


def prepare(loop: Loop, inputs: Sequence[Array], out: Array | None = None) -> Step:
    if real := in_parts(loop):
        return prepared_in_parts(prepare, real, inputs, out)
    return np.errstate(all="ignore")(partial(implementation(__name__, loop), loop))
