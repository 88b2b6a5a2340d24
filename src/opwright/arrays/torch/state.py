"""What PyTorch's state, and a tensor's, say about whether a call may go straight to the kernels."""

from operator import attrgetter
from typing import Any

import torch
from torch.autograd import forward_ad, profiler

from opwright.arrays.torch_dtypes import dtype_of
from opwright.backends.cpu.runtime.dlpack import tensors_of

_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_mode = torch._C._is_torch_function_mode_enabled
_compiling = torch.compiler.is_dynamo_compiling
_is_grad_enabled = torch.is_grad_enabled
_jit_tracing = torch._C._is_tracing


def mode() -> object:
    """Whether gradients are recorded; or None if something watches the call, which then must be dispatched."""
    if (
        _compiling()
        or _transforms_active()
        or forward_ad._current_level >= 0
        or _dispatch_modes()
        or _function_mode()
        or _jit_tracing()
    ):
        return None
    return _is_grad_enabled()


def mode_unless_profiled() -> object:
    """`mode`, but None also while the profiler runs. It is written out, since one more call would slow every replay."""
    if (
        _compiling()
        or profiler._is_profiler_enabled
        or _transforms_active()
        or forward_ad._current_level >= 0
        or _dispatch_modes()
        or _function_mode()
        or _jit_tracing()
    ):
        return None
    return _is_grad_enabled()


TYPES = (torch.Tensor, torch.nn.Parameter)


def is_ordinary(tensor: Any) -> bool:
    """Whether its memory holds its values. The dispatcher deals with the others."""
    return bool(
        type(tensor) in TYPES
        and (tensor.is_cpu or tensor.is_cuda)
        and torch._C._has_storage(tensor)
        and not (tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor())
    )


def has_storage(tensor: Any) -> bool:
    """A view of a tensor whose storage was freed has only its offset for an address."""
    return bool(tensor.data_ptr() > tensor.storage_offset() * tensor.element_size() or not tensor.numel())


TENSORS = tensors_of(
    TYPES,
    lambda tensor: dtype_of(tensor.dtype).numpy,
    torch.Tensor.storage_offset,
    lambda tensor: is_ordinary(tensor) and has_storage(tensor),
    *(attrgetter("requires_grad"), torch.Tensor.is_neg, torch.Tensor.is_conj),
)
