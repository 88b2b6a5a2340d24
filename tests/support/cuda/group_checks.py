"""The checks of calls with a Groups that run kernels."""

from contextlib import ExitStack
from unittest import mock

import torch
from gpu_calls import run
from gpu_checks import dense, has_card
from gpu_memory import guarded_allocations


def never_waits(scenario):
    call, arrays = scenario.draw()
    tensors = dense(arrays)
    with ExitStack() as stack:
        if has_card():
            torch.cuda.set_sync_debug_mode("error")
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
        for name in ("tolist", "item", "__bool__", "__int__", "sort"):
            stack.enter_context(mock.patch.object(torch.Tensor, name, side_effect=AssertionError(name)))
        run(call, tensors)


def stays_within_bounds(scenario):
    """The indices that sort last, and then those of the order, are out of range. Other disorder could only race."""
    call, arrays = scenario.draw()
    named = dict(zip(call.operator.inputs, arrays, strict=True))
    for name in filter(lambda name: f"{name}_order" in named, list(named)):
        order = named[f"{name}_order"] = named[f"{name}_order"].copy()
        named[name][order[-8:-4]] = order[-4:] = -1, -(2**31), 2**31 - 1, 1000
    with guarded_allocations():
        run(call, dense(list(named.values())))
