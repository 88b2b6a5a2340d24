"""The CUDA backend: a Triton kernel for each loop family, on PyTorch tensors.

`prepare` plans for the strides of the inputs and returns a step, which takes `loop.inputs` in order and then the
outputs. Outputs are dense and overlap no input, except that a scatter's output may be its target itself. A step
launches on the current stream of the current device.
"""

from collections.abc import Sequence

import torch

from opwright.backends import Step
from opwright.backends.cuda.runtime.strides import Tensor
from opwright.backends.parts import on_views, views_of
from opwright.loops import Loop
from opwright.loops.loop import implementation
from opwright.loops.parts import in_parts


def _paired(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def prepare(loop: Loop, inputs: Sequence[Tensor]) -> Step:
    if real := in_parts(loop):
        return on_views(prepare(real, views_of(inputs, _paired)), _paired)
    step: Step = implementation(__name__, loop)(loop, *inputs)
    return step
