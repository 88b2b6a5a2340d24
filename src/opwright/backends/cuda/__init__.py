"""The CUDA backend: a Triton kernel for each loop family, on PyTorch tensors.

`prepare` plans for the strides of the inputs and returns a step, which takes `loop.inputs` in order and then the
outputs. Outputs are dense and overlap no input, except that a scatter's output may be its target itself. A step
launches on the current stream of the current device.
"""

from collections.abc import Callable, Sequence

from opwright.backends import Step
from opwright.backends.cuda import map, move, scatter, window
from opwright.backends.cuda.layout import Tensor
from opwright.loops import Gather, Loop, Map, Scatter, Stack, Unstack, WindowMean, WindowSpread

_PLANNERS: dict[type, Callable[..., Step]] = {
    Gather: move.prepare_gather,
    Map: map.prepare,
    Scatter: scatter.prepare,
    Stack: move.prepare_stack,
    Unstack: move.prepare_unstack,
    WindowMean: window.prepare_mean,
    WindowSpread: window.prepare_spread,
}


def prepare(loop: Loop, inputs: Sequence[Tensor]) -> Step:
    return _PLANNERS[type(loop)](loop, *inputs)
