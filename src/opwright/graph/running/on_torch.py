"""Graphs on PyTorch tensors. To autograd a whole graph is one step, whose backward pass is a graph too."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from opwright.arrays.torch import kernels
from opwright.arrays.torch.state import TENSORS, is_ordinary, mode
from opwright.arrays.torch_dtypes import from_numpy, to_numpy
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.graph.building.node import without_repeats
from opwright.graph.building.value import Value
from opwright.graph.running.backward import Backward
from opwright.graph.running.devices import Device, host, is_in_c_order
from opwright.graph.running.engines import Engine, NodeByNode, Run
from opwright.graph.running.program import Program
from opwright.graph.running.runner import Runner


def engine_for(arrays: Sequence[Any]) -> Engine:
    tensors = [each for each in arrays if type(each) is not np.ndarray]
    placed = [each for each in tensors if each.dim() or not each.is_cpu]  # A 0-d CPU tensor goes with any others.
    device, recording = kernels.device_of(placed or tensors), mode()
    if recording is None or not all(map(is_ordinary, tensors)):
        return _watched(device)
    return _direct(device, bool(recording), any(map(kernels.takes_cuda_path, tensors)))


def upload(device: Any, array: Array) -> Any:
    return from_numpy(np.array(without_repeats(array), as_dtype(array.dtype).numpy)).to(device).expand(array.shape)


def on_host(tensor: Any) -> Array:
    return tensor if type(tensor) is np.ndarray else to_numpy(tensor.detach().cpu())


def _dense_copy(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)


@cache
def _watched(device: Any) -> Engine:
    return NodeByNode(partial(upload, device), on_host, torch.Tensor.detach, _dense_copy)


@cache
def card(device: Any) -> Device:
    from opwright.arrays import cuda

    return Device(
        prepare=cuda.prepare,
        allocator=partial(cuda.allocator, device),
        upload=partial(upload, device),
        copy=partial(in_python, _dense_copy),
        reshape=partial(in_python, torch.Tensor.reshape),
        broadcast=partial(in_python, torch.Tensor.expand),
        streams=False,
        joins_rows=True,
        is_card=True,
        new_replayer=partial(Replayer, TENSORS),
    )


_CPU = replace(host("cpu"), prepare=kernels.on_its_threads()(host("cpu").prepare))
_CPU_IN_C_ORDER = replace(_CPU, joins_maps=True)


def on_cpu(inputs: Sequence[Value], outputs: Sequence[Value], fuse: bool) -> Run:
    """For tensors with the layouts of those that it is first given, or for their stand-ins."""
    programs: list[Program] = []

    def run(tensors: Sequence[Any]) -> list[Any]:
        arrays = [*map(kernels.as_array, tensors)]
        if not programs:
            device = _CPU_IN_C_ORDER if all(map(is_in_c_order, arrays)) else _CPU
            programs.append(Program(device, inputs, outputs, fuse=fuse, fresh=True))
        return [*map(kernels.as_tensor, programs[0](arrays))]

    return run


class _Direct(Engine):
    def __init__(self, device: Any, recording: bool, on_card: bool) -> None:
        self.device, self.recording, self.on_card = device, recording, on_card

    def run(self, runner: Runner, arrays: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
        tensors = [upload(self.device, each) if type(each) is np.ndarray else each for each in arrays]
        if self.on_card:
            tensors = [x if kernels.takes_cuda_path(x) else kernels.moved_scalar(x, self.device) for x in tensors]
        if self.recording and any(each.requires_grad for each in tensors):
            return list(_record(self, runner, sizes, *tensors))
        return runner.run_on(self, tensors, sizes)

    def runs_directly(self, arrays: Sequence[Any]) -> bool:
        return not self.on_card and not any(
            type(x) is np.ndarray or (self.recording and x.requires_grad) for x in arrays
        )

    def new_replayer(self) -> Replayer | None:
        return None if TENSORS is None else Replayer(TENSORS)

    def layout(self, x: Any) -> Hashable:
        return x.dtype, x.shape, x.stride()

    def on_host(self, array: Any) -> Array:
        return on_host(array)

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run:
        if self.on_card:
            return Program(card(self.device), inputs, outputs, fuse=fuse, fresh=True)
        return on_cpu(inputs, outputs, fuse)


_direct = cache(_Direct)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, engine: Engine, runner: Runner, sizes: Sequence[int], *tensors: Any) -> tuple[Any, ...]:
        runner.backward = context.backward_pass = runner.backward or Backward(runner)
        context.sizes = sizes
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        results = tuple(runner.run_on(engine, tensors, sizes))
        if fixed := runner.backward.fixed_outputs(context.needs_input_grad[3:]):
            context.mark_non_differentiable(*[results[place] for place in fixed])
        return results

    @staticmethod
    def backward(context: Any, *grads: Any) -> tuple[Any, ...]:
        dense = [grad if grad is None else grad.to_dense() for grad in grads]
        needed = context.needs_input_grad[3:]
        return None, None, None, *context.backward_pass(context.saved_tensors, context.sizes, dense, needed, engine_for)


# `Function.apply` adds only what `torch.func` needs, under which each node is a call of its own.
_record = super(torch.autograd.Function, _Recorded).apply
