"""Running a checked call on PyTorch's CUDA tensors, or on CPU tensors under Triton's interpreter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch

from opwright.arrays.torch_dtypes import torch_dtype
from opwright.backends import cuda
from opwright.backends.cuda.runtime.faults import planned_operator, run_and_then_check
from opwright.backends.cuda.runtime.strides import Tensor, span
from opwright.core.operator import Call, specs_in
from opwright.core.spec import Spec
from opwright.loops import Loop, Map, Scatter

Kernel = Callable[[Tensor | None, Sequence[Tensor]], Sequence[Tensor]]
"""From `out` and a call's input tensors, flat, to its output tensors, flat."""


def kernel_for(call: Call, models: Sequence[Tensor], device: Any) -> Kernel:
    """The kernel for tensors with the strides of these. It launches on the device's current stream."""
    loop: Loop = call.lower()
    names = [spec.name for name in call.operator.inputs for spec in specs_in(call.arguments[name])]
    by_name = {name: place for place, name in enumerate(names)}
    places, sized_by_data = [by_name[spec.name] for spec in loop.inputs], call.sized_by_data
    results = [(spec.sizes, torch_dtype(spec.dtype)) for spec in call.outputs]
    # Kernels read memory as it is, so a pending conjugation or negation is carried out first.
    resolves = any(each.is_conj() or each.is_neg() for each in models)

    def inputs_among(given: Sequence[Tensor]) -> list[Tensor]:
        tensors = [given[place] for place in places]
        return [each.resolve_conj().resolve_neg() for each in tensors] if resolves else tensors

    naming = planned_operator.set(call.operator.name)
    try:
        step = cuda.prepare(loop, inputs_among(models))
    finally:
        planned_operator.reset(naming)

    def kernel(out: Tensor | None, given: Sequence[Tensor]) -> Sequence[Tensor]:
        tensors = inputs_among(given)
        if sized_by_data:
            return cast(Sequence[Tensor], step(*tensors))
        if out is not None and _fill_directly(loop, step, tensors, out):
            return [out]
        outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in results]
        run_and_then_check(step, (*tensors, *outputs))
        return outputs if out is None else [out.copy_(outputs[0])]

    return _on_device(kernel, device.index) if device.type == "cuda" else kernel


def _on_device(kernel: Kernel, index: int) -> Kernel:
    def switching(out: Tensor | None, given: Sequence[Tensor]) -> Sequence[Tensor]:
        if torch._C._cuda_getDevice() == index:
            return kernel(out, given)
        with torch.cuda.device(index):
            return kernel(out, given)

    return switching


def _fill_directly(loop: Loop, step: Callable[..., object], tensors: list[Tensor], out: Tensor) -> bool:
    """Run the step on `out` itself, if it may be."""
    if out.is_conj() or out.is_neg():
        return False
    if isinstance(loop, Scatter) and _same_view(out, tensors[0]):
        tensors = [out, *(_spare_copy(each) if _may_overlap(each, out) else each for each in tensors[1:])]
        run_and_then_check(step, (*tensors, out))
    elif out.is_contiguous() and all(map(partial(_allows, loop, out), loop.inputs, tensors)):
        step(*tensors, out)
    else:
        return False
    return True


def _spare_copy(tensor: Tensor) -> Tensor:
    """With the same strides, which the step was planned for."""
    return tensor.as_strided((span(tensor),), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def _allows(loop: Loop, out: Tensor, spec: Spec, tensor: Tensor) -> bool:
    """Whether the loop may read this input while it writes `out`."""
    replaced = isinstance(loop, Map) and loop.may_overwrite(spec) and tensor.is_contiguous()
    return (replaced and tensor.data_ptr() == out.data_ptr()) or not _may_overlap(tensor, out)


def _same_view(a: Tensor, b: Tensor) -> bool:
    """For tensors of one shape and dtype."""
    if a is b:
        return True
    strides = zip(a.shape, a.stride(), b.stride(), strict=True)
    return a.data_ptr() == b.data_ptr() and all(size == 1 or one == other for size, one, other in strides)


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    first, second = (a, b) if a.data_ptr() <= b.data_ptr() else (b, a)
    return bool(second.data_ptr() < first.data_ptr() + span(first) * first.element_size())
