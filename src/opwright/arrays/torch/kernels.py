"""Running the kernels on tensors that have data, with no regard to autograd."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from operator import attrgetter
from typing import Any, cast

import numpy as np
import torch

from opwright.arrays import ndarray
from opwright.arrays.torch.calls import tensors_in
from opwright.arrays.torch.state import TENSORS, has_storage
from opwright.arrays.torch_dtypes import dtype_of, from_numpy, torch_dtype
from opwright.backends.cpu.runtime import pool
from opwright.backends.cpu.runtime.rehearsal import StandIn, in_python
from opwright.core import system
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.operator import Call, Operator
from opwright.core.parameters import Array
from opwright.core.spec import Spec

takes_cuda_path: Callable[[Any], bool] = attrgetter("is_cuda")
"""Tests replace it, to run CPU tensors in Triton's interpreter."""

_bump_version = torch.autograd.graph.increment_version

# `Tensor.numpy()` is slow for halves and forbids resizing the tensor's storage ever after, which FSDP needs. So
# a tensor is seen, for the length of a call, as a window on this view of the address space.
_ORIGIN = 4096
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(_ORIGIN)).cast("B")


def check_out(out: Any, shape: Sequence[int], dtype: Any) -> None:
    if out.dtype != dtype:
        raise DTypeError("out", f"has dtype {out.dtype}", f"the result's, {dtype}")
    if tuple(out.shape) != tuple(shape):
        raise ShapeError("out", f"has shape {tuple(out.shape)}", f"the result's, {tuple(shape)}")
    if any(size > 1 and stride == 0 for size, stride in zip(shape, out.stride(), strict=True)) and out.numel():
        raise ShapeError("out", "has elements that share memory", "a tensor with a place for each element")


def device_of(tensors: Sequence[Any]) -> Any:
    devices = {tensor.device for tensor in tensors}
    if len(devices) > 1:
        raise DTypeError("the tensors", f"are on {' and '.join(sorted(map(str, devices)))}", "one device")
    return devices.pop()


def moved_scalar(tensor: Any, device: Any) -> Any:
    """The clone is not pinned, so the copy reads it at once, and yet does not wait for the card."""
    return tensor.clone().to(device, non_blocking=True)


def _check_storage(tensor: Any) -> None:
    if not has_storage(tensor):
        raise DTypeError("a tensor", "has no storage", "one whose data is in memory")


@cache
def _openmp() -> ctypes.CDLL | None:
    return system.openmp_runtime(torch._C.__file__)


@contextmanager
def on_its_threads() -> Iterator[None]:
    """Kernels that are planned meanwhile will run on PyTorch's threads."""
    torch.get_num_threads()  # This is what gives a new thread PyTorch's count.
    token = pool.openmp.set(_openmp())
    try:
        yield
    finally:
        pool.openmp.reset(token)


def as_array(tensor: Any) -> Any:
    """A CPU tensor's memory, for the length of a call. For a stand-in, the stand-in for that."""
    if type(tensor) is StandIn and TENSORS and tensor.meta:
        return tensor.viewed(tensor.meta, TENSORS.viewer(tensor.dtype))
    shape, dtype = tuple(tensor.shape), dtype_of(tensor.dtype).numpy
    if not tensor.numel():
        return np.empty(shape, dtype)
    _check_storage(tensor)
    strides = None if tensor.is_contiguous() else [dtype.itemsize * stride for stride in tensor.stride()]
    return np.ndarray(shape, dtype, _MEMORY, tensor.data_ptr() - _ORIGIN, strides)


def as_tensor(array: Any) -> Any:
    """For an array, or its stand-in, or tuples of them."""
    if type(array) is tuple:
        return tuple(map(as_tensor, array))
    if type(array) is StandIn and array.meta is None:
        return in_python(as_tensor, array)
    return in_python(_wrapper(Spec(array.shape, array.dtype)), array)


def concrete_dtype(value: Any) -> Any:
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value


def run_on_cpu(operator: Operator, keeps_order: bool, out: Any, *given: Any) -> Any:
    """`ndarray.run`, for tensors or their stand-ins."""
    views: dict[int, Any] = {}

    def converted(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(converted, value))
        if isinstance(value, torch.Tensor | StandIn) and id(value) not in views:
            views[id(value)] = as_array(value)
        return views.get(id(value), value)

    count = len(operator.inputs)
    arrays = converted((out, *given[:count]))
    with on_its_threads():
        attributes = map(concrete_dtype, given[count:])
        result = ndarray.planned(operator, *arrays, *attributes, keeps_order=keeps_order)()
    if out is None:
        return as_tensor(result)
    in_python(_bump_version, out)
    return out


def count_as_written(out: Any) -> None:
    """An interrupted call may have written part of it, and autograd must not use what it had saved."""
    if isinstance(out, torch.Tensor):
        _bump_version(out)


def _wrapper(spec: Spec) -> Callable[[Array], Any]:
    """A quicker `from_numpy` for results like this."""
    if not all(spec.sizes):
        return from_numpy
    if hasattr(np, spec.dtype.name):
        return cast(Callable[[Array], Any], torch.from_numpy)
    bits, dtype = np.dtype(f"i{spec.dtype.size}"), torch_dtype(spec.dtype)
    return lambda array: torch.from_numpy(array.view(bits)).view(dtype)


def run_on_card(call: Call, inputs: Sequence[Any], out: Any, device: Any) -> Any:
    """For tensors or their stand-ins. A tensor with no storage has no signature, and so never has a stand-in."""
    if find_spec("triton") is None:
        raise DTypeError("a tensor", "is on a CUDA device", 'one on the CPU, or Triton: install the extra "cuda"')
    from opwright.arrays import cuda

    for tensor in tensors_in([*inputs, out]):
        _check_storage(tensor)
    result = cuda.run(call, inputs, out, device)
    if out is not None:
        in_python(_bump_version, out)
    return result
