"""Compiling what a call would launch for sm_90, with no card. Arguments are specialised as in a real launch."""

import re
import subprocess
import tempfile
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
import triton
from gpu_calls import dense, run, strided
from gpu_memory import wide_offsets
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import opwright as ow
from opwright.arrays.torch_dtypes import torch_dtype
from opwright.backends.cuda.runtime import launch
from opwright.backends.cuda.runtime.faults import UNSORTED
from opwright.core.cases import Example, Refusal
from opwright.core.spec import Spec
from opwright.testing.data import call_for, covering_combinations, draw_input
from opwright.testing.judge import flatten


def use_target(*target):
    triton.runtime.driver.set_active(_Driver(GPUTarget(*target)))


class _Driver(NamedTuple):
    target: GPUTarget

    def get_current_device(self):
        """Triton keeps kernels by device."""
        return self.target.arch

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return self.target


use_target("cuda", 90, 32)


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


def _answer(launch, leading, in_order=False):
    """What a kernel that has not run would leave, so that all later launches follow."""
    for tensor in flatten(leading):
        if isinstance(tensor, torch.Tensor):
            tensor.zero_()
    if launch.kernel.__name__ == "_check_indices":
        leading[0][UNSORTED.value] = not in_order
    elif launch.kernel.__name__ == "_count_marks":
        leading[-1][0] = 1


def launched(scenario, wide=False):
    """Each launch's kernel, compiled."""
    if hasattr(scenario, "call"):
        call = scenario.call()
        inputs = tuple(_blank(call.arguments[name]) for name in call.operator.inputs)
    else:
        call, arrays = scenario.draw()
        inputs = dense(arrays)
    kernels = []

    def compile_only(self, _, programs, arguments, *leading):
        kernels.append(self.compiled(programs, arguments, *leading))
        _answer(self, leading, getattr(scenario, "ids", "") == "sorted")

    with mock.patch.object(launch.Launcher, "__call__", compile_only), wide_offsets() if wide else nullcontext():
        run(call, inputs)
    return kernels


def compiled(scenario, wide=False):
    """The name, the PTX and the resources of each kernel, in the order of the launches."""
    return [(each.name, each.asm["ptx"], _resources(each)) for each in dict.fromkeys(launched(scenario, wide))]


def variants(scenario):
    return tuple(each.hash for each in launched(scenario))


def launches(scenario):
    """The kernels' names, one for each launch. PyTorch's sort counts as one."""
    names, sort = [], torch.Tensor.sort

    def note(self, _, programs, arguments, *leading):
        names.append(self.kernel.__name__)
        _answer(self, leading)

    def sorting(*arguments, **options):
        names.append("sort")
        return sort(*arguments, **options)

    call = scenario.call()
    with mock.patch.object(launch.Launcher, "__call__", note), mock.patch.object(torch.Tensor, "sort", sorting):
        run(call, tuple(_blank(call.arguments[name]) for name in call.operator.inputs))
    return names


def for_gfx942(scenario):
    """The name and the assembly of each kernel."""
    use_target("hip", "gfx942", 64)
    try:
        return [(each.name, each.asm["amdgcn"]) for each in dict.fromkeys(launched(scenario))]
    finally:
        use_target("cuda", 90, 32)


class _Translated(Exception):
    """Ends a compilation after Triton's front end, which takes a small part of its time."""


_modules = {}


def _translated(call, place=dense):
    """Triton's IR for each kernel of a call."""
    modules, make_ir, rng = [], ASTSource.make_ir, np.random.default_rng(0)

    def front_end(source, *arguments):
        if source.hash() not in _modules:
            _modules[source.hash()] = str(make_ir(source, *arguments))
        modules.append(_modules[source.hash()])
        raise _Translated

    def translate_only(self, _, programs, arguments, *leading):
        with suppress(_Translated):
            self.compiled(programs, arguments, *leading)
        _answer(self, leading)

    with (
        mock.patch.object(launch.Launcher, "__call__", translate_only),
        mock.patch.object(ASTSource, "make_ir", front_end),
    ):
        run(call, place(tuple(draw_input(rng, call, name) for name in call.operator.inputs)))
    return modules


def _with_ones(shapes, sizes):
    if isinstance(shapes, tuple) and all(type(size) is int for size in shapes):
        return tuple(1 if size in sizes else size for size in shapes)
    return type(shapes)(_with_ones(each, sizes) for each in shapes) if isinstance(shapes, list | tuple) else shapes


def translates_with_sizes_of_one(name):
    """The compiler makes a constant of any argument that is 1, and the interpreter does not."""
    operator, kernels = ow.declaration(getattr(ow, name)), 0
    for turn, case in enumerate(each for each in operator.cases if not isinstance(each, Example | Refusal)):
        dtypes = covering_combinations(operator, case)
        dtypes = cycle(dtypes[turn:] + dtypes[:turn])
        specs = flatten(tuple(call_for(operator, case, next(dtypes)).arguments.values()))
        sizes = sorted({size for spec in specs if isinstance(spec, Spec) for size in spec.sizes})
        for ones in [[], *([size] for size in sizes), sizes]:
            with suppress(ow.OpError):
                inputs = tuple(_with_ones(each, ones) for each in case.inputs)
                kernels += len(_translated(call_for(operator, replace(case, inputs=inputs), next(dtypes))))
    return kernels


def translates_strided(scenario):
    """Small strides are compiled in too, and Triton 3.6 loses such constants in tuples within tuples."""
    return len(_translated(scenario.call(), strided))


def printed_functions(scenario):
    """How many of the functions that are printed from expressions a call's one kernel has."""
    (module,) = _translated(scenario.call())
    return len(re.findall(r"tt.func private @\W?opwright.backends.cuda.jit.expressions_\w+\.fields", module))
