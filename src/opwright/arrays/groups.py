"""`Groups`: ids that are checked and sorted once; and what the group operators' fronts need of each kind of array."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Never

import numpy as np

from opwright.arrays import columns
from opwright.arrays.coercion import adopted, as_array, fetched_array
from opwright.arrays.deferred import must_not_wait_for
from opwright.arrays.labels import axes_of
from opwright.arrays.ndarray import FromGreatest
from opwright.core.dtypes import int64
from opwright.core.errors import ArgumentTypeError, DTypeError, IndexRangeError, OpError, ShapeError
from opwright.core.function import declaration
from opwright.core.groups import Form, SortedIds, refuse_form
from opwright.core.handlers import handler_for, is_column, is_foreign, refuse_mask
from opwright.core.operator import Operator
from opwright.core.parameters import Array
from opwright.ops.elementwise.astype import astype
from opwright.ops.groups.group_order import group_order
from opwright.ops.groups.options import check_range, checked_skip_id, size_for
from opwright.ops.groups.slots import slots_of
from opwright.ops.selection.run_ids import run_ids

Tensors = tuple[Any, Any, Any]

_SIZE = declaration(group_order).attributes["size"]
_PARTS = ("ids", "order", "offsets")
_FIRST_POSITIONS = np.arange(4096, dtype=np.int32).tobytes()


class Groups(SortedIds):
    """Ids in [0, size), checked and sorted once, for any number of calls that would take the ids themselves.

    It keeps copies, and never changes. They are arrays of the kind that it was given, on the same device. One made
    from a list, a NumPy array or a Dask array serves values of every kind.

    `size`, `skip_id` and ids of several axes are as in `group_reduce`. `ids`, `order` and `offsets` are then those of
    the flattened ids, and skipped entries are in one more group, after the last.
    """

    def __init__(self, ids: Any, *surplus: Never, size: int | None = None, skip_id: int | None = None) -> None:
        try:
            if surplus:
                expected = "the number of groups as a keyword, as in Groups(ids, size=8)"
                raise ArgumentTypeError("size", "is given by position", expected)
            compiling, skip_id = _compiling(), checked_skip_id(skip_id)
            if _package(ids) not in ("numpy", "torch"):
                ids, size = self._unwrapped(ids, size, skip_id)
            given = ids = _as_ids(ids.compute() if _package(ids) == "dask" else ids)
            if size is None:
                size = size_for(ids, skip_id)
            size = size if type(size) is int or compiling else _SIZE.normalise(size)
            form = None
            if (merges := len(ids.shape or ()) > 1) or skip_id is not None:
                form = tuple(ids.shape) if merges else None, skip_id
                ids = ids if skip_id is None else slots_of(ids, size, skip_id)
                ids = ids.reshape((-1,)) if merges else ids
            spare = skip_id is not None
            shape = ids.shape
            # To compare sizes that a compiler leaves open would narrow them.
            dtype = "int64" if compiling or not shape or shape[0] is None else _index_dtype(shape[0], size + spare)
            try:
                order, offsets = group_order(ids, size=size + spare, y_dtype=dtype)
            except IndexRangeError:
                check_range(given, size, skip_id)
                raise
        except OpError as error:
            error.operator = "Groups"
            raise
        in_order = not compiling and _counts_up(order)
        self._hold((astype(ids, dtype=dtype), None if in_order else order, offsets), offsets.shape[0] - 1 - spare, form)

    def _unwrapped(self, ids: Any, size: int | None, skip_id: int | None) -> tuple[Any, int | None]:
        """A column gives its labels, and a categorical the size."""
        if isinstance(ids, SortedIds):
            if ids._form is not None:
                refuse_form("Groups", "ids")
            self._axes = ids._axes
            return ids._tensors[0], ids.size if size is None else size
        if not is_column(ids):
            return ids, size
        array, is_categorical, categories = columns.read("ids", ids)
        if is_categorical and skip_id != -1 and array.size and array.min() < 0:
            raise columns.null_codes("ids", can_skip=True)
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

    def _hold(self, tensors: Tensors, size: int, form: Form | None) -> None:
        self._on_host = isinstance(tensors[0], np.ndarray)
        ids, order, offsets = map(_frozen, tensors) if self._on_host else tensors
        self._tensors, self._size, self._form = (ids, order, offsets), size, form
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
        return _restored((ids, order, offsets), self._size, self._form)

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
        return _restored, (self._tensors, self._size, self._form)

    def __repr__(self) -> str:
        return f"<Groups: {self._tensors[0].shape[0]} ids in [0, {self._size})>"


def _restored(tensors: Tensors, size: int, form: Form | None = None) -> Groups:
    groups = Groups.__new__(Groups)
    groups._hold(tensors, size, form)
    return groups


def register_with_torch() -> None:
    """So that an exported model can take one. Its size is read from the offsets, where it may be open."""
    from torch.utils import _pytree as trees

    trees.register_pytree_node(
        Groups,
        lambda groups: (list(groups._tensors), groups._form),
        lambda parts, form: _from_parts(parts, form),
        serialized_type_name="opwright.Groups",
        flatten_with_keys_fn=lambda groups: (
            [*zip(map(trees.GetAttrKey, _PARTS), groups._tensors, strict=True)],
            groups._form,
        ),
    )


def _from_parts(parts: Any, form: Any) -> Groups:
    """A tree's leaves may have been mapped to anything, and a saved form comes back as lists."""
    ids, order, offsets = parts
    shape, form = getattr(offsets, "shape", None), form and (form[0] and tuple(form[0]), form[1])
    spare = form is not None and form[1] is not None
    return _restored((ids, order, offsets), shape[-1] - 1 - spare if shape else 0, form)


@cache
def register_with_jax() -> None:
    import jax

    jax.tree_util.register_pytree_node(
        Groups,
        lambda groups: (groups._tensors, (groups._size, groups._form)),
        lambda rest, tensors: _restored(tensors, *rest),
    )


def _as_ids(ids: Any) -> Any:
    """An array of any framework, which holds integers or bools."""
    if not is_foreign(ids):
        array = as_array("ids", ids)
        ids = array if array.size or isinstance(ids, np.ndarray) else adopted(array, int64)
    name = str(getattr(ids.dtype, "name", ids.dtype)).removeprefix("torch.")
    if not name.startswith(("int", "uint", "bool")):
        raise DTypeError("ids", f"has dtype {name}", "integers or bools; opwright.factorize makes ids of other keys")
    return ids


def as_tensors(operator: Operator, arguments: dict[str, Any]) -> tuple[Any, Any]:
    """A group operator's first input and its ids, as arrays that can meet in a call."""
    handler_for(arguments, [name for name in operator.inputs if not isinstance(arguments[name], SortedIds)])
    name = next(iter(operator.inputs))
    values, ids = arguments[name], arguments["ids"]
    for label, array in (name, values), ("ids", ids):
        if _package(array) == "dask":
            import_module("opwright.arrays.dask").spec_of(label, array)  # It refuses unknown sizes.
    if not is_foreign(values) or isinstance(values, SortedIds):
        values = as_array(name, values)
        values = _like(values, ids._tensors[0] if isinstance(ids, SortedIds) else ids)
    return values, ids if isinstance(ids, SortedIds) else _like(_as_ids(ids), values)


def _like(array: Any, model: Any) -> Any:
    """In a fused function, an array from outside must be read anew at each call."""
    if type(array) is not np.ndarray:
        return array
    if (package := _package(model)) == "torch":
        return _as_tensor(array, model)
    if package == "jax":
        return _as_jax_array(import_module("opwright.arrays.jax").as_jax_types("a list", array), model)
    return model.fresh(model.tracing.value_of(array)) if hasattr(type(model), "fresh") else array


def readable(ids: Any) -> Any:
    """The ids as an array on which operators give their results at once, or None if they are being traced."""
    package = _package(ids)
    if package == "torch":
        return ids if not _compiling() and _torch_adaptor().state.is_ordinary(ids) else None
    if package == "opwright":
        return ids.known() if not hasattr(type(ids), "fresh") and ids.node.is_constant else None
    if package == "jax":
        return np.asarray(ids) if _has_data(ids) else None
    return ids


def replayed_size(operator: Operator, arguments: dict[str, Any], rule: Callable[..., int]) -> FromGreatest | None:
    """What stands for a missing `size`, if a replay can find it: that takes NumPy arrays, as they were given."""
    ids, kinds = arguments["ids"], {type(arguments.get(name)) for name in operator.tensor_parameters}
    if type(ids) is not np.ndarray or not kinds <= {np.ndarray, type(None), int, float, tuple} or _compiling():
        return None
    is_plain = type(arguments[next(iter(operator.inputs))]) is np.ndarray and np.can_cast(ids.dtype, np.int64)
    return FromGreatest("ids", rule) if is_plain else None


def viewed_as(tensor: Any, shape: tuple[int, ...]) -> Any:
    if _package(tensor) == "dask":  # Its own method fails on empty arrays and chunks.
        return import_module("opwright.arrays.dask.graph").reshaped(tensor, shape)
    return tensor.reshape(shape)


def on_host(ids: Any) -> Array:
    return fetched_array("ids", ids.cpu() if _package(ids) == "torch" else ids)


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
