"""Compiling what a call would launch for sm_90, with no card. Arguments are specialised as in a real launch."""

import re
import subprocess
import tempfile
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from gpu_memory import wide_offsets
from triton.backends.compiler import GPUTarget

from opwright.arrays import cuda
from opwright.arrays.torch_dtypes import torch_dtype
from opwright.backends.cuda import launch
from opwright.core.spec import Spec

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
)


def _blank(value):
    if isinstance(value, tuple):
        return tuple(map(_blank, value))
    return torch.empty(value.sizes, dtype=torch_dtype(value.dtype)) if isinstance(value, Spec) else value


def _resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {name: int(amount) for name, amount in re.findall(r"(REG|STACK):(\d+)", usage)}


def compiled(scenario, wide=False):
    """The name, the PTX and the resources of each kernel, in the order of the launches."""
    call, kernels = scenario.call(), []

    def compile_only(self, *leading):
        kernels.append(self.kernel.warmup(*leading, *self.arguments, grid=self.grid, **self.options))
        if kernels[-1].name == "_survey":
            leading[-1][1] = scenario.ids != "sorted"

    with mock.patch.object(launch.Launch, "__call__", compile_only), wide_offsets() if wide else nullcontext():
        cuda.run(call, tuple(_blank(call.arguments[name]) for name in call.operator.inputs), None)
    return [(each.name, each.asm["ptx"], _resources(each)) for each in dict.fromkeys(kernels)]
