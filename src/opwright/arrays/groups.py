"""`Groups`: ids that are checked and sorted once."""

import sys
from functools import cache
from typing import Any, Never

import numpy as np

from opwright.arrays.coercion import fetched_array
from opwright.arrays.deferred import must_not_wait_for
from opwright.core.errors import ArgumentTypeError, DTypeError, OpError, ShapeError
from opwright.core.groups import SortedIds
from opwright.core.handlers import refuse_mask
from opwright.core.parameters import Array
from opwright.ops.elementwise.astype import astype
from opwright.ops.groups.group_order import group_order

Tensors = tuple[Any, Any, Any]


class Groups(SortedIds):
    """Ids in [0, size), checked and sorted once, for any number of calls that would take the ids themselves.

    It keeps copies, and never changes. They are arrays of the kind that it was given, on the same device. One made
    from a list, a NumPy array or a Dask array serves values of every kind.
    """

    def __init__(self, ids: Any, *surplus: Never, size: int | None = None) -> None:
        ids = ids.compute() if _package(ids) == "dask" else ids
        ids = ids._tensors[0] if isinstance(ids, SortedIds) else ids
        try:
            if surplus or size is None:
                got = "is given by position" if surplus else "is missing"
                raise ArgumentTypeError("size", got, "the number of groups as a keyword, as in Groups(ids, size=8)")
            dtype = _index_dtype(ids, size)
            order, offsets = group_order(ids, size=size, y_dtype=dtype)
        except OpError as error:
            error.operator = "Groups"
            raise
        ids = astype(ids, dtype=dtype)
        in_order = _has_data(ids) and not must_not_wait_for(ids) and bool((ids[1:] >= ids[:-1]).all())
        self._hold((ids, None if in_order else order, offsets), int(size))

    @classmethod
    def from_offsets(cls, offsets: Any) -> "Groups":
        """Group g is the positions from `offsets[g]` up to `offsets[g + 1]`, as in a CSR row pointer."""
        try:
            borders = _checked_offsets(offsets)
        except OpError as error:
            error.operator = "Groups.from_offsets"
            raise
        size = len(borders) - 1
        dtype = np.int32 if max(size, int(borders[-1])) < 1 << 31 else np.int64
        ids = np.repeat(np.arange(size, dtype=dtype), np.diff(borders))
        return _restored(_converted((ids, None, borders.astype(dtype)), offsets), size)

    def _hold(self, tensors: Tensors, size: int) -> None:
        self._on_host = isinstance(tensors[0], np.ndarray)
        ids, order, offsets = map(_frozen, tensors) if self._on_host else tensors
        super().__init__(ids, order, offsets, size)
        self._copies: dict[object, Tensors] = {}
        if "jax" in sys.modules and not _compiling():
            register_with_jax()

    @property
    def ids(self) -> Any:
        return _protected(self._tensors[0])

    @property
    def order(self) -> Any:
        """The positions, sorted stably by id; or None if the ids are in order."""
        return _protected(self._tensors[1])

    @property
    def offsets(self) -> Any:
        """Where each group starts in `order`, and then the number of ids."""
        return _protected(self._tensors[2])

    def to(self, device: Any) -> "Groups":
        """The same groups as PyTorch tensors on a device."""
        import torch

        make = torch.tensor if self._on_host else torch.as_tensor
        ids, order, offsets = (None if each is None else make(each, device=device) for each in self._tensors)
        return _restored((ids, order, offsets), self._size)

    def _beside(self, model: Any) -> Tensors:
        if not self._on_host or type(model) is np.ndarray:
            return self._tensors
        if (package := _package(model)) not in ("torch", "jax"):
            return self._tensors
        place = model.device if package == "torch" else package
        if place not in self._copies and package == "torch":
            if sys.modules["torch"].compiler.is_dynamo_compiling():
                raise DTypeError(
                    "a Groups", "holds NumPy arrays", "tensors under torch.compile; pass groups.to(device)"
                )
            if not _has_data(model):
                return _converted(self._tensors, model)  # A copy made while tracing would be of no use later.
        if place not in self._copies:
            self._copies[place] = _converted(self._tensors, model)
        return self._copies[place]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._tensors, self._size)

    def __repr__(self) -> str:
        return f"<Groups: {self._tensors[0].shape[0]} ids in [0, {self._size})>"


def _restored(tensors: Tensors, size: int) -> Groups:
    groups = Groups.__new__(Groups)
    groups._hold(tensors, size)
    return groups


@cache
def register_with_jax() -> None:
    import jax

    jax.tree_util.register_pytree_node(
        Groups, lambda groups: (groups._tensors, groups._size), lambda size, tensors: _restored(tensors, size)
    )


def _package(value: object) -> str:
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return "torch"
    if "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array):
        return "jax"
    return type(value).__module__.partition(".")[0]


def _compiling() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_compiling())


def _has_data(array: Any) -> bool:
    """Whether its values can be looked at now."""
    if (package := _package(array)) == "torch":
        if _compiling():
            return False
        from opwright.arrays.torch import state

        return state.mode() is not None and state.is_ordinary(array)
    return not isinstance(array, sys.modules["jax"].core.Tracer) if package == "jax" else package == "numpy"


def _index_dtype(ids: Any, size: object) -> str:
    shape = getattr(ids, "shape", (0,))
    count = shape[0] if shape else None
    return (
        "int32" if count is not None and isinstance(size, int | np.integer) and max(count, size) < 1 << 31 else "int64"
    )


def _checked_offsets(offsets: Any) -> Array:
    package = _package(offsets)
    refuse_mask("offsets", offsets)
    if package in ("torch", "jax", "opwright") and not _has_data(offsets):
        raise DTypeError("offsets", "is traced, and its data sets the number of ids", "a Groups made beforehand")
    if package == "torch":
        from opwright.arrays.torch_dtypes import to_numpy

        offsets = to_numpy(offsets.detach().cpu())
    borders = fetched_array("offsets", offsets)
    if borders.ndim != 1 or not borders.size:
        raise ShapeError("offsets", f"has shape {borders.shape}", "rank 1, with one more element than there are groups")
    if borders.dtype.kind not in "iu":
        raise DTypeError("offsets", f"has dtype {borders.dtype}", "integers")
    if borders[0] != 0:
        raise ShapeError("offsets", f"starts at {borders[0]}", "0")
    if (falls := np.flatnonzero(borders[1:] < borders[:-1])).size:
        raise ShapeError("offsets", f"falls to {borders[falls[0] + 1]} at position {falls[0] + 1}", "rising values")
    if int(borders[-1]) > 1 << 56:
        raise ShapeError("offsets", f"ends at {borders[-1]}", "a number of ids within 2**56")
    return borders.astype(np.int64)


def _converted(arrays: Tensors, model: Any) -> Tensors:
    """NumPy arrays as arrays of the model's kind."""

    def convert(array: Array) -> Any:
        if (package := _package(model)) == "torch":
            torch = sys.modules["torch"]
            with torch.inference_mode(False):  # Or no later call could keep it for a backward pass.
                return torch.tensor(array, device=model.device)
        if package == "jax":
            with sys.modules["jax"].ensure_compile_time_eval():
                return sys.modules["jax"].numpy.array(array)
        return array

    ids, order, offsets = (None if each is None else convert(each) for each in arrays)
    return ids, order, offsets


def _frozen(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    if not isinstance(array.base, bytes):
        array = np.frombuffer(array.tobytes(), array.dtype)  # Nothing can make this writeable again.
    return array


def _protected(tensor: Any) -> Any:
    """PyTorch has no read-only tensors, and a NumPy array's shape can be set."""
    return tensor.clone() if _package(tensor) == "torch" else tensor[:] if isinstance(tensor, np.ndarray) else tensor
