"""Changing what a function does while it stays the same object.

PyG's functions are imported by name into many modules, users' too, and bound to instances. So a function's code is
swapped for a stub, which reaches every reference and leaves pickles as they are. TorchScript compiles source, and finds
the original's through `__wrapped__`.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import torch

from opwright.arrays.torch.state import TYPES, is_ordinary, mode
from opwright.core.errors import OpError

Function = Callable[..., Any]

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_originals: dict[Any, FunctionType] = {}


def is_plain(tensor: Any) -> bool:
    """Whether it is a dense CPU tensor with no behaviour of its own."""
    return type(tensor) in TYPES and tensor.is_cpu and not tensor.is_nested and is_ordinary(tensor)


def is_floats(tensor: Any) -> bool:
    return is_plain(tensor) and tensor.dtype in _FLOATS


def is_index(tensor: Any, rank: int = 1) -> bool:
    return is_plain(tensor) and tensor.dtype in (torch.int64, torch.int32) and tensor.dim() == rank


def is_hooked(*modules: Any) -> bool:
    """Whether something would miss a call of one of these, if we did its work instead."""
    return bool(torch.nn.modules.module._has_any_global_hook()) or any(
        each._forward_hooks
        or each._forward_pre_hooks
        or each._backward_hooks
        or each._backward_pre_hooks
        or "forward" in vars(each)
        for each in modules
    )


def speed_up(function: Any, faster: Function) -> None:
    """Try `faster` first, with all arguments by name. It gives None for a call that it leaves to PyG.

    PyG also gets a call that an operator refuses, to raise its own error, and one that a compiler or a tracer watches.
    """

    def replacement(own: Function) -> Function:
        def either(**arguments: Any) -> Any:
            if mode() is not None:
                try:
                    if (result := faster(**arguments)) is not None:
                        return result
                except OpError:
                    pass
            return own(**arguments)

        return either

    divert(function, replacement)


def divert(function: Any, replacement: Callable[[Function], Function]) -> None:
    """Send its calls to what `replacement` makes of the original."""
    if function in _originals:
        return
    own = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    own.__annotations__, own.__qualname__ = function.__annotations__, function.__qualname__
    _originals[function] = own
    function.__globals__[_global_name(own.__code__)] = replacement(own)
    function.__wrapped__, function.__code__ = own, _stub(own.__code__)


def original(function: Function) -> Function:
    return _originals.get(function, function)


def any_diverted() -> bool:
    return bool(_originals)


def restore_all() -> None:
    while _originals:
        function, own = _originals.popitem()
        function.__code__ = own.__code__
        del function.__wrapped__, function.__globals__[_global_name(own.__code__)]


def _global_name(code: CodeType) -> str:
    return f"_opwright_{code.co_name}"


@cache
def _stub(code: CodeType) -> CodeType:
    """It has the same parameters, since `torch.compile` remembers those of each function."""
    names, _, rest = inspect.getargs(code)
    spread = [f"**{rest}"] if rest else []
    passed = ", ".join([f"{name}={name}" for name in names] + spread)
    source = f"def {code.co_name}({', '.join(names + spread)}): return {_global_name(code)}({passed})"
    stub = next(each for each in compile(source, code.co_filename, "exec").co_consts if isinstance(each, CodeType))
    return stub.replace(co_firstlineno=code.co_firstlineno)
