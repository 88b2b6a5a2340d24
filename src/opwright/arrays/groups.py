"""`Groups`: ids that are checked and sorted once."""

import sys
from functools import cache
from importlib import import_module
from typing import Any, Never

import numpy as np

from opwright.arrays import columns
from opwright.arrays.coercion import fetched_array
from opwright.arrays.deferred import must_not_wait_for
from opwright.arrays.labels import axes_of
from opwright.core.errors import ArgumentTypeError, DTypeError, OpError, ShapeError
from opwright.core.function import declaration
from opwright.core.groups import SortedIds
from opwright.core.handlers import is_column, refuse_mask
from opwright.core.parameters import Array
from opwright.ops.elementwise.astype import astype
from opwright.ops.groups.group_order import group_order
from opwright.ops.selection.run_ids import run_ids

Tensors = tuple[Any, Any, Any]

_SIZE = declaration(group_order).attributes["size"]
_PARTS = ("ids", "order", "offsets")
_FIRST_POSITIONS = np.arange(4096, dtype=np.int32).tobytes()


class Groups(SortedIds):
    """Ids in [0, size), checked and sorted once, for any number of calls that would take the ids themselves.

    It keeps copies, and never changes. They are arrays of the kind that it was given, on the same device. One made
    from a list, a NumPy array or a Dask array serves values of every kind.
    """

    def __init__(self, ids: Any, *surplus: Never, size: int | None = None) -> None:
        package = _package(ids)
        if package not in ("numpy", "torch"):
            ids, size = self._unwrapped(ids, size)
            package = _package(ids)
        if package in ("dask", "opwright"):
            ids = ids._tensors[0] if isinstance(ids, SortedIds) else ids.compute() if package == "dask" else ids
        try:
            if surplus or size is None:
                got = "is given by position" if surplus else "is missing"
                raise ArgumentTypeError("size", got, "the number of groups as a keyword, as in Groups(ids, size=8)")
            compiling = _compiling()
            size = size if type(size) is int or compiling else _SIZE.normalise(size)
            shape = getattr(ids, "shape", (0,))
            # To compare sizes that a compiler leaves open would narrow them.
            dtype = "int64" if compiling or not shape or shape[0] is None else _index_dtype(shape[0], size)
            order, offsets = group_order(ids, size=size, y_dtype=dtype)
        except OpError as error:
            error.operator = "Groups"
            raise
        in_order = not compiling and _counts_up(order)
        self._hold((astype(ids, dtype=dtype), None if in_order else order, offsets), offsets.shape[0] - 1)

    def _unwrapped(self, ids: Any, size: int | None) -> tuple[Any, int | None]:
        """A column gives its labels, and a categorical the size."""
        if isinstance(ids, SortedIds):
            self._axes = ids._axes
        if not is_column(ids):
            return ids, size
        try:
            array, is_categorical, categories = columns.read("ids", ids)
            if is_categorical and array.size and array.min() < 0:
                raise columns.null_codes("ids", can_skip=False)
        except OpError as error:
            error.operator = "Groups"
            raise
        self._axes = [axis.detached() for axis in axes_of(ids)]
        return array, categories if size is None else size

    @classmethod
    def from_offsets(cls, offsets: Any) -> "Groups":
        """Group g is the positions from `offsets[g]` up to `offsets[g + 1]`, as in a CSR row pointer."""
        package = _package(offsets)
        try:
            if package == "torch" and not _has_data(offsets):
                return _from_traced_offsets(offsets)
            borders = _checked_offsets(offsets, package)
        except OpError as error:
            error.operator = "Groups.from_offsets"
            raise
        size = len(borders) - 1
        dtype = _index_dtype(borders.item(size), size)
        ids = np.arange(size, dtype=dtype).repeat(borders[1:] - borders[:-1])
        return _restored(_converted((ids, None, borders.astype(dtype)), offsets), size)

    def _hold(self, tensors: Tensors, size: int) -> None:
        self._on_host = isinstance(tensors[0], np.ndarray)
        ids, order, offsets = map(_frozen, tensors) if self._on_host else tensors
        self._tensors, self._size = (ids, order, offsets), size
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


def register_with_torch() -> None:
    """So that an exported model can take one. Its size is read from the offsets, where it may be open."""
    from torch.utils import _pytree as trees

    trees.register_pytree_node(
        Groups,
        lambda groups: (list(groups._tensors), None),
        lambda parts, _: _from_parts(*parts),
        serialized_type_name="opwright.Groups",
        flatten_with_keys_fn=lambda groups: ([*zip(map(trees.GetAttrKey, _PARTS), groups._tensors, strict=True)], None),
    )


def _from_parts(ids: Any, order: Any, offsets: Any) -> Groups:
    """A tree's leaves may have been mapped to anything."""
    shape = getattr(offsets, "shape", None)
    return _restored((ids, order, offsets), shape[-1] - 1 if shape else 0)


@cache
def register_with_jax() -> None:
    import jax

    jax.tree_util.register_pytree_node(
        Groups, lambda groups: (groups._tensors, groups._size), lambda size, tensors: _restored(tensors, size)
    )


def _package(value: object) -> str:
    if type(value) is np.ndarray:
        return "numpy"
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return "torch"
    if "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array):
        return "jax"
    return type(value).__module__.partition(".")[0]


def _compiling() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_compiling())


@cache
def _torch_adaptor() -> Any:
    return import_module("opwright.arrays.torch")


def _has_data(array: Any) -> bool:
    """Whether its values can be looked at now."""
    if (package := _package(array)) == "torch":
        return not _compiling() and (state := _torch_adaptor().state).mode() is not None and state.is_ordinary(array)
    return not isinstance(array, sys.modules["jax"].core.Tracer) if package == "jax" else package == "numpy"


def _index_dtype(count: int, size: int) -> str:
    return "int32" if count < 1 << 31 and size < 1 << 31 else "int64"


def _counts_up(order: Any) -> bool:
    """Whether the ids are known to be in order."""
    if type(order) is not np.ndarray:
        if not _has_data(order) or must_not_wait_for(order):
            return False
        order = order.numpy() if getattr(order, "is_cpu", False) else order
    # A comparison of bytes stops at the first difference, and settles a small batch.
    if type(order) is np.ndarray and order.itemsize == 4:
        if not _FIRST_POSITIONS.startswith(order[: len(_FIRST_POSITIONS) // 4].data):
            return False
        if order.nbytes <= len(_FIRST_POSITIONS):
            return True
    return bool((order[1:] > order[:-1]).all())


def _check_form(shape: tuple[int, ...], dtype: object, is_integer: bool) -> None:
    if len(shape) != 1 or shape[0] == 0:
        expected = "rank 1, with one more element than there are groups"
        raise ShapeError("offsets", f"has shape {tuple(shape)}", expected)
    if not is_integer:
        raise DTypeError("offsets", f"has dtype {dtype}", "integers")


def _from_traced_offsets(offsets: Any) -> Groups:
    """The traced program checks them."""
    torch = sys.modules["torch"]
    refuse_mask("offsets", offsets)
    is_integer = not (offsets.is_floating_point() or offsets.is_complex() or offsets.dtype == torch.bool)
    _check_form(offsets.shape, offsets.dtype, is_integer)
    borders = offsets.to(torch.int64, copy=True)
    torch._assert_async(borders[0] == 0, "Groups.from_offsets: offsets does not start at 0")
    return _restored((run_ids(borders.diff()), None, borders), borders.shape[0] - 1)


def _checked_offsets(offsets: Any, package: str) -> Array:
    if package == "torch":
        borders: Array = _torch_adaptor().kernels.as_array(offsets if offsets.is_cpu else (offsets := offsets.cpu()))
    elif type(offsets) is np.ndarray:
        borders = offsets
    elif package in ("jax", "opwright") and not _has_data(offsets):
        raise DTypeError("offsets", "is traced, and its data sets the number of ids", "a Groups made beforehand")
    else:
        borders = fetched_array("offsets", offsets)
    _check_form(borders.shape, borders.dtype, borders.dtype.kind in "iu")
    if borders.item(0):
        raise ShapeError("offsets", f"starts at {borders[0]}", "0")
    if np.count_nonzero(falls := borders[1:] < borders[:-1]):
        place = int(falls.argmax()) + 1
        raise ShapeError("offsets", f"falls to {borders[place]} at position {place}", "rising values")
    if borders.item(-1) > 1 << 56:
        raise ShapeError("offsets", f"ends at {borders[-1]}", "a number of ids within 2**56")
    return borders.astype(np.int64)


def _converted(arrays: Tensors, model: Any) -> Tensors:
    """NumPy arrays as arrays of the model's kind. Writeable ones are not copied for that."""
    if (package := _package(model)) not in ("torch", "jax"):
        return arrays
    convert = _as_tensor if package == "torch" else _as_jax_array
    ids, order, offsets = arrays
    return convert(ids, model), None if order is None else convert(order, model), convert(offsets, model)


def _as_tensor(array: Array, model: Any) -> Any:
    torch = sys.modules["torch"]
    if model.is_cpu and array.flags.writeable and array.size and not torch.is_inference_mode_enabled():
        return torch.from_numpy(array)
    with torch.inference_mode(False):  # Or no later call could keep it for a backward pass.
        return torch.tensor(array, device=model.device)


def _as_jax_array(array: Array, _: Any) -> Any:
    with sys.modules["jax"].ensure_compile_time_eval():
        return sys.modules["jax"].numpy.array(array)


def _frozen(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    if not isinstance(array.base, bytes):
        array = np.frombuffer(array.tobytes(), array.dtype)  # Nothing can make this writeable again.
    return array


def _protected(tensor: Any) -> Any:
    """PyTorch has no read-only tensors, and a NumPy array's shape can be set."""
    return tensor.clone() if _package(tensor) == "torch" else tensor[:] if isinstance(tensor, np.ndarray) else tensor
