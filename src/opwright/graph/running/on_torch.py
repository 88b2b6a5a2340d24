"""Graphs on PyTorch tensors. To autograd a whole graph is one step, whose backward pass is a graph too."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from typing import Any

import numpy as np
import torch

from opwright.arrays.torch import kernels
from opwright.arrays.torch.state import is_ordinary, mode
from opwright.arrays.torch_dtypes import from_numpy, to_numpy, torch_dtype
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.graph.building import gradients
from opwright.graph.building.node import ancestry, without_repeats
from opwright.graph.building.value import Value
from opwright.graph.running.devices import Device, host
from opwright.graph.running.engines import Engine, NodeByNode, Run
from opwright.graph.running.program import Program
from opwright.graph.running.runner import Runner


def engine_for(arrays: Sequence[Any]) -> Engine:
    tensors = [each for each in arrays if type(each) is not np.ndarray]
    placed = [each for each in tensors if each.dim() or not each.is_cpu]  # A 0-d CPU tensor goes with any others.
    device, recording = kernels.device_of(placed or tensors), mode()
    if recording is None or not all(map(is_ordinary, tensors)):
        return _watched(device)
    return _direct(device, bool(recording))


def upload(device: Any, array: Array) -> Any:
    return from_numpy(np.array(without_repeats(array), as_dtype(array.dtype).numpy)).to(device).expand(array.shape)


def on_host(tensor: Any) -> Array:
    return tensor if type(tensor) is np.ndarray else to_numpy(tensor.detach().cpu())


def _dense_copy(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)


@cache
def _watched(device: Any) -> Engine:
    return NodeByNode(partial(upload, device), on_host, torch.Tensor.detach, _dense_copy)


def card(device: Any) -> Device:
    from opwright.backends import cuda

    return Device(
        prepare=cuda.prepare,
        allocator=lambda spec: partial(torch.empty, spec.sizes, dtype=torch_dtype(spec.dtype), device=device),
        upload=partial(upload, device),
        copy=_dense_copy,
        reshape=torch.Tensor.reshape,
        broadcast=torch.Tensor.expand,
        streams=False,
    )


_CPU = replace(host("cpu"), prepare=kernels.on_its_threads()(host("cpu").prepare))


def on_cpu(inputs: Sequence[Value], outputs: Sequence[Value], fuse: bool) -> Run:
    """For tensors with the layouts of those that it is first given, or for their stand-ins."""
    program = Program(_CPU, inputs, outputs, fuse=fuse, fresh=True)
    return lambda tensors: [*map(kernels.as_tensor, program([*map(kernels.as_array, tensors)]))]


class _Direct:
    def __init__(self, device: Any, recording: bool) -> None:
        self.device, self.recording = device, recording

    def layout(self, x: Any) -> Hashable:
        if type(x) is np.ndarray:
            return x.dtype, x.shape, x.strides
        return x.dtype, x.shape, x.stride(), self.recording and x.requires_grad

    def on_host(self, array: Any) -> Array:
        return on_host(array)

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run:
        on_card = self.device.type != "cpu"
        kernel = (self._on_card if on_card else on_cpu)(inputs, outputs, fuse)
        backward = _Backward(inputs, outputs, fuse)

        def run(arrays: Sequence[Any]) -> list[Any]:
            tensors = [upload(self.device, each) if type(each) is np.ndarray else each for each in arrays]
            if on_card:
                tensors = [kernels.moved_scalar(each, self.device) if each.is_cpu else each for each in tensors]
            if self.recording and any(each.requires_grad for each in tensors):
                return list(_Recorded.apply(kernel, backward, *tensors))
            return kernel(tensors)

        return run

    def _on_card(self, inputs: Sequence[Value], outputs: Sequence[Value], fuse: bool) -> Run:
        program = Program(card(self.device), inputs, outputs, fuse=fuse, fresh=True)

        def run(tensors: Sequence[Any]) -> list[Any]:
            with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
                return program([each.detach() for each in tensors])

        return run


_direct = cache(_Direct)


class _Backward:
    """It computes again what it needs of the forward pass, so only the inputs are kept."""

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Value], fuse: bool) -> None:
        self.inputs, self.outputs, self.fuse = inputs, outputs, fuse
        self.runners: dict[Any, tuple[Runner, list[bool]]] = {}
        self._fixed: dict[Any, list[int]] = {}

    def fixed_outputs(self, needed: tuple[bool, ...]) -> list[int]:
        """The places of those that do not vary with any input that needs a gradient."""
        if needed not in self._fixed:
            varied = gradients.varying(ancestry(self.outputs), list(compress(self.inputs, needed)))
            self._fixed[needed] = [place for place, each in enumerate(self.outputs) if each not in varied]
        return self._fixed[needed]

    def __call__(self, tensors: Sequence[Any], grads: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
        given = tuple(place for place, grad in enumerate(grads) if grad is not None)
        wanted = tuple(place for place, need in enumerate(needed) if need)
        if (given, wanted) not in self.runners:
            graph, targets = self.inputs[0].graph, [self.outputs[place] for place in given]
            # An optimiser skips a parameter whose gradient is None, but decays one whose gradient is zero.
            nodes = ancestry(targets)
            reached = [
                need and not gradients.varying(nodes, [x]).isdisjoint(targets)
                for x, need in zip(self.inputs, needed, strict=True)
            ]
            with graph.lock:
                seeds = [graph.input(f"grad {len(graph.nodes)}", each.shape, each.dtype) for each in targets]
                found = gradients.pull_back(targets, seeds, list(compress(self.inputs, reached)))
            self.runners[given, wanted] = Runner([*self.inputs, *seeds], found, fuse=self.fuse), reached
        runner, reached = self.runners[given, wanted]
        results = iter(runner([*tensors, *(grads[place].to_dense() for place in given)]))
        return [next(results) if each else None for each in reached]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernel: Run, backward: _Backward, *tensors: Any) -> tuple[Any, ...]:
        context.rules = backward
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        results, needed = tuple(kernel(tensors)), context.needs_input_grad[2:]
        if fixed := backward.fixed_outputs(needed):
            context.mark_non_differentiable(*[results[place] for place in fixed])
        return results

    @staticmethod
    def backward(context: Any, *grads: Any) -> tuple[Any, ...]:
        return None, None, *context.rules(context.saved_tensors, grads, context.needs_input_grad[2:])
