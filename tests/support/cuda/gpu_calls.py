"""Running a checked call on the CUDA backend, on the card if there is one."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from opwright.arrays.torch import kernels, plans
from opwright.arrays.torch.calls import tensors_in
from opwright.arrays.torch_dtypes import from_numpy
from opwright.core.errors import OpError
from opwright.core.handlers import forget_plans
from opwright.core.spec import Spec
from opwright.testing.judge import flatten

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def dense(value):
    if isinstance(value, tuple | list):
        return tuple(map(dense, value))
    return from_numpy(value.copy()).to(DEVICE) if isinstance(value, np.ndarray) else value


def strided(value):
    """With its axes reversed in memory, gaps between its elements, and an odd start. Parts take turns at that."""
    if isinstance(value, tuple | list):
        return tuple(dense(each) if place % 4 == 3 else strided(each) for place, each in enumerate(value))
    if not isinstance(value, np.ndarray):
        return value
    spaced = dense(np.stack([np.zeros_like(value.T), value.T], axis=-1))[..., 1]
    return spaced.permute(tuple(reversed(range(value.ndim))))


@contextmanager
def on_the_backend():
    """Without a card, CPU tensors take the way of CUDA ones. No script from outside the block serves inside it."""
    forget_plans()
    try:
        with mock.patch.object(kernels, "takes_cuda_path", lambda tensor: True):
            yield
    finally:
        forget_plans()


@on_the_backend()
def run(call, inputs, out=None):
    tensors, operator = iter(tensors_in(inputs)), call.operator

    def given(value):
        return tuple(map(given, value)) if isinstance(value, tuple) else next(tensors) if type(value) is Spec else value

    inputs, attributes = [given(call.arguments[name]) for name in operator.inputs], operator.attributes
    try:
        return flatten(plans.run(operator, inputs, [call.arguments[name] for name in attributes], out, False))
    except OpError as error:
        error.operator = operator.name
        raise
