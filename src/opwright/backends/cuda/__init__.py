"""The CUDA backend: a Triton kernel for each loop family, on PyTorch tensors.

`prepare` plans for `Meta`s of the inputs and returns a step, which takes `loop.inputs` in order and then the outputs.
Outputs are dense and overlap no input, except that a scatter's output may be its target itself. A step launches on the
current stream of its tensors' device.

Sizes may be symbols, and tensors a rehearsal's stand-ins. So a step touches a tensor only through a `Launch`,
`runtime/tensors.py` or `in_python`. It compares no size once it has written to `out`, since a replay whose guard fails
starts again.
"""

from collections.abc import Sequence

from opwright.backends import Step
from opwright.backends.cuda.runtime.tensors import paired
from opwright.backends.meta import Meta
from opwright.backends.parts import on_views, views_of
from opwright.loops import Loop
from opwright.loops.loop import implementation
from opwright.loops.parts import in_parts


def prepare(loop: Loop, inputs: Sequence[Meta]) -> Step:
    if real := in_parts(loop):
        return on_views(prepare(real, views_of(inputs)), paired)
    step: Step = implementation(__name__, loop)(loop, *inputs)
    return step
