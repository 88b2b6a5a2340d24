"""A card that runs nothing. All else is real, down to the arguments of Triton's compiled launcher."""

import ctypes
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
from triton.runtime.jit import JITCallable, JITFunction

_SETTINGS = 9  # The grid, the stream, the function, its metadata and the profiler's three.


class Launched(NamedTuple):
    kernel: str
    specialisation: str
    """All that Triton has compiled the variant for: types, constants, divisibility and options."""
    grid: tuple
    arguments: list
    """With None for each address."""


def _described(value):
    if isinstance(value, tuple | list):
        return [*map(_described, value)]
    return value.src if isinstance(value, JITCallable) else str(getattr(value, "value", value))


def _without_addresses(value, kind):
    if isinstance(kind, tuple):
        return [*map(_without_addresses, value, kind)]
    return None if kind.startswith("*") else _described(value)


def _answer(name, programs, arguments):
    """What the host will read: that indices are out of order, and that each block has some marks."""
    if name == "_check_indices":
        (ctypes.c_int64 * 4).from_address(arguments[0])[3] = 1
    elif name == "_count_marks":
        (ctypes.c_int64 * programs).from_address(arguments[2])[:] = [arguments[4] // programs % 500] * programs


@contextmanager
def stub_card(log):
    """Each launch is added to the log. With None, it costs as little as can be."""

    def warmup(kernel, *arguments, grid, **options):
        _, specialisation, rest = kernel.device_caches[90][-1](*arguments, **options)
        compiled_for = log is not None and str(_described([specialisation, sorted(rest.items())]))

        def run(*given):
            if log is not None:
                _answer(kernel.__name__, given[0], passed := given[_SETTINGS:])
                passed = [_without_addresses(x, kind) for x, (kind, _) in zip(passed, specialisation, strict=True)]
                log.append(Launched(kernel.__name__, compiled_for, given[:3], passed))

        return SimpleNamespace(run=run, function=0, packed_metadata=())

    with ExitStack() as stack:
        for owner, name, stub in [
            (JITFunction, "warmup", warmup),
            (torch._C, "_cuda_getDevice", (-1).__int__),
            (torch._C, "_cuda_getCurrentRawStream", abs),
            (torch.cuda, "device", nullcontext),
            (torch, "gather", lambda *_, out: None),  # It would refuse the indices that no kernel has written.
            (torch, "matmul", lambda *_, out: None),
            (import_module("opwright.backends.cuda.products.group_matmul"), "_multiply", lambda *_: None),
        ]:
            stack.enter_context(mock.patch.object(owner, name, stub, create=True))
        yield
