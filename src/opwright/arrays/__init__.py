"""Adaptors between the arrays that users have and the backends. Each loads when its arrays first appear."""

from functools import cache
from importlib import import_module
from types import ModuleType

from opwright.core.handlers import Framework, register
from opwright.core.registry import LOADERS

# These are import statements, not `import_module`, because `torch.compile` can trace only those.


def _numpy() -> ModuleType:
    import opwright.arrays.ndarray as handler

    return handler


def _torch() -> ModuleType:
    import opwright.arrays.torch as handler

    return handler


def _jax() -> ModuleType:
    import opwright.arrays.jax as handler

    return handler


def _dask() -> ModuleType:
    import opwright.arrays.dask as handler

    return handler


@cache
def _columns() -> ModuleType:
    return import_module("opwright.arrays.columns")


LOADERS["columns"] = _columns


def _groups() -> ModuleType:
    import opwright.arrays.groups as helpers

    return helpers


def _sparse_gradients() -> ModuleType:
    import opwright.arrays.torch.sparse as helpers

    return helpers


LOADERS["groups"], LOADERS["sparse gradients"] = _groups, _sparse_gradients
register(Framework("a NumPy array", "numpy.asarray", _numpy, masked=("mask", "filled")), "numpy")
register(Framework("a PyTorch tensor", "torch.as_tensor", _torch, masked=("get_mask", "to_tensor")), "torch")
register(
    Framework("a JAX array", "jax.numpy.asarray, which needs jax_enable_x64 to keep 64 bits", _jax), "jax", "jaxlib"
)
register(Framework("a Dask array", "dask.array.from_array", _dask, holds_numpy=True), "dask")
