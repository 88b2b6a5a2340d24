"""Running an operator on PyTorch's CUDA tensors or their stand-ins, or on CPU tensors under Triton's interpreter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch

from opwright.arrays.ndarray import check_out
from opwright.arrays.torch_dtypes import dtype_of, torch_dtype
from opwright.backends import Step, cuda
from opwright.backends.cpu.runtime.rehearsal import StandIn, made, may_overlap
from opwright.backends.cuda.runtime.faults import planned_operator, run_and_then_check
from opwright.backends.cuda.runtime.strides import span
from opwright.backends.cuda.runtime.tensors import Tensor, copy_into, replayed
from opwright.backends.meta import Meta
from opwright.core.operator import Call, specs_in
from opwright.core.registry import bodies
from opwright.core.spec import Spec
from opwright.loops import Loop, Map, Scatter


def meta_of(tensor: Tensor) -> Meta:
    if type(tensor) is StandIn:
        return Meta.of(tensor)
    dtype, is_dense = dtype_of(tensor.dtype).numpy, tensor.is_contiguous()
    meta = Meta(tensor.shape, dtype, None if is_dense else [dtype.itemsize * each for each in tensor.stride()])
    meta.is_dense = is_dense
    return meta


def prepare(loop: Loop, inputs: Sequence[Tensor]) -> Step:
    return cuda.prepare(loop, [*map(meta_of, inputs)])


def allocator(device: Any, spec: Spec) -> Callable[[], Tensor]:
    empty = partial(torch.empty, dtype=torch_dtype(spec.dtype), device=device)
    return partial(made, Meta(spec.sizes, spec.dtype.numpy), empty, spec.sizes)


def run(call: Call, inputs: Sequence[Any], out: Tensor | None, device: Any) -> Any:
    """It launches on the device's current stream, and gives what the operator's function does."""
    if out is not None:
        check_out(meta_of(out), call.outputs[0])
    by_name = {
        spec.name: value[place] if isinstance(value, tuple | list) else value
        for name, value in zip(call.operator.inputs, inputs, strict=True)
        for place, spec in enumerate(specs_in(call.arguments[name]))
    }
    loop: Loop = call.lower()
    tensors = [by_name[spec.name] for spec in loop.inputs]
    if call.operator.body:
        return _returned(call, bodies().card_step(call, device)(*tensors), out)
    naming = planned_operator.set(call.operator.name)
    try:
        step = prepare(loop, tensors)
    finally:
        planned_operator.reset(naming)
    if call.sized_by_data:
        return call.structured(cast(Sequence[Tensor], step(*tensors)))
    if out is not None and _fill_directly(loop, step, tensors, out):
        return out
    outputs = [allocator(device, spec)() for spec in call.outputs]
    run_and_then_check(step, (*tensors, *outputs))
    return _returned(call, outputs, out)


def _returned(call: Call, outputs: Sequence[Tensor], out: Tensor | None) -> Any:
    if out is None:
        return call.structured(outputs)
    copy_into(out, outputs[0])
    return out


def _fill_directly(loop: Loop, step: Step, tensors: list[Tensor], out: Tensor) -> bool:
    """Run the step on `out` itself, if it may be."""
    if isinstance(loop, Scatter) and _same_view(out, tensors[0]):
        tensors = [out, *(_spare_copy(each) if _may_overlap(each, out) else each for each in tensors[1:])]
        run_and_then_check(step, (*tensors, out))
    elif meta_of(out).is_dense and all(map(partial(_allows, loop, out), loop.inputs, tensors)):
        step(*tensors, out)
    else:
        return False
    return True


@replayed
def _spare_copy(tensor: Tensor) -> Tensor:
    """With the same strides, which the step was planned for."""
    shape, strides = tensor.shape, tensor.stride()
    return tensor.detach().as_strided((span(shape, strides),), (1,)).clone().as_strided(shape, strides)


def _allows(loop: Loop, out: Tensor, spec: Spec, tensor: Tensor) -> bool:
    """Whether the loop may read this input while it writes `out`."""
    if not _may_overlap(tensor, out):
        return True
    return isinstance(loop, Map) and loop.may_overwrite(spec) and _same_view(tensor, out)


def _same_view(a: Tensor, b: Tensor) -> bool:
    """In a rehearsal, the same view has the same stand-in."""
    if a is b or type(a) is StandIn or (a.data_ptr(), a.dtype, a.shape) != (b.data_ptr(), b.dtype, b.shape):
        return a is b
    return all(size == 1 or one == other for size, one, other in zip(a.shape, a.stride(), b.stride(), strict=True))


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    if type(a) is StandIn:
        return may_overlap(a, b)
    first, second = (a, b) if a.data_ptr() <= b.data_ptr() else (b, a)
    end = first.data_ptr() + span(first.shape, first.stride()) * first.element_size()
    return bool(a.numel() and b.numel() and second.data_ptr() < end)
