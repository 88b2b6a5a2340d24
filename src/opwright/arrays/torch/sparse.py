"""Sparse gradients: an operator's own rule, applied as if the table held only the rows that were read."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from opwright.arrays.torch.backward import zeros_beside
from opwright.arrays.torch.kernels import concrete_dtype
from opwright.arrays.torch_dtypes import spec_of
from opwright.core.errors import ArgumentTypeError
from opwright.core.groups import SortedIds, plain_ids
from opwright.core.operator import Operator
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.core.transforms import input_gradients

_RULES_BLIND_TO_X = ("sum", "mean")


def call(run: Callable[..., Any], operator: Operator, arguments: dict[str, Any], padding: int | None) -> Any:
    """The operator's first two inputs are the table, x, and the indices of its rows."""
    x = arguments["x"]
    if not (x.requires_grad and torch.is_grad_enabled()):
        return run(**arguments)
    # A compiled graph cannot give a sparse gradient, so this call breaks it.
    follow = torch.compiler.disable(_followed) if torch.compiler.is_dynamo_compiling() else _followed
    return follow(run, operator, arguments, padding)


def _followed(run: Callable[..., Any], operator: Operator, arguments: dict[str, Any], padding: int | None) -> Any:
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        raise ArgumentTypeError("sparse_grad", "is True", "False, under torch.func and in forward mode")
    x = arguments["x"]
    y = run(**arguments | {"x": x.detach()})
    if not (y.is_floating_point() or y.is_complex()):
        return y
    return _SparseRows.apply(y, x, operator, arguments, padding)


def _as_tensors(name: str, value: Any, x: Any) -> tuple[Any, Any, Any]:
    """An input, with its order and offsets if it is a `Groups`."""
    if isinstance(value, SortedIds):
        return value._beside(x)
    if value is not None and not isinstance(value, torch.Tensor):
        value = x.new_tensor(value, dtype=x.dtype if name == "weights" else torch.int64)
    return value, None, None


class _SparseRows(torch.autograd.Function):
    """It adds x to what a result depends on. The gradients of the other inputs pass through it."""

    @staticmethod
    def forward(context: Any, y: Any, x: Any, operator: Operator, arguments: dict[str, Any], padding: Any) -> Any:
        context.operator, context.padding, context.table = operator, padding, x
        context.attributes = {name: arguments[name] for name in operator.attributes}
        others = [tensor for name in list(operator.inputs)[1:] for tensor in _as_tensors(name, arguments[name], x)]
        context.save_for_backward(None if arguments.get("reduce", "sum") in _RULES_BLIND_TO_X else x, *others)
        context.mark_dirty(y)
        return y

    @staticmethod
    def backward(context: Any, grad: Any) -> Any:
        x, (values, *others), (_, indexed, *names) = context.table, context.saved_tensors, context.operator.inputs
        rows, places, count = _distinct(others[0], context.padding, len(x))
        kept = {"x": None if values is None else ow.gather(values, rows), indexed: places}
        for name, tensor, order, offsets in zip(names, others[3::3], others[4::3], others[5::3], strict=True):
            kept[name] = tensor if offsets is None else SortedIds(tensor, order, offsets, len(offsets) - 1)
        specs = {name: spec_of(plain_ids(each)) for name, each in kept.items() if each is not None}
        specs["x"] = Spec((len(rows), *x.shape[1:]), spec_of(x).dtype)
        attributes = {name: concrete_dtype(value) for name, value in context.attributes.items()}
        grad = grad.to_dense() if grad.is_sparse else grad
        call = context.operator.check(specs | attributes)
        found = input_gradients(call, kept, grad, ["x"], partial(zeros_beside, grad))["x"]
        rows, found = rows[:count], found[:count].to(x.dtype).contiguous()
        sparse = torch.sparse_coo_tensor(rows[None], found, x.shape, is_coalesced=True, check_invariants=False)
        if x.is_leaf:
            torch.autograd.Variable._execution_engine.queue_callback(partial(_mark_coalesced, x, rows))
        return grad if context.needs_input_grad[0] else None, sparse, None, None, None


def _distinct(indices: Any, padding: int | None, length: int) -> tuple[Any, Any, int]:
    """The rows named, rising but with any padding last; each index's place among them; and how many are not padding.

    The places come with the sort that found them, which the rule would otherwise repeat.
    """
    keys = indices.long().reshape(-1)
    if padding is not None:
        keys = ow.where(ow.equal(keys, padding), length, keys)
    order = ow.argsort(keys)
    rows, counts = ow.run_length_encode(ow.gather(keys, order))
    places = ow.run_ids(counts, size=len(keys))
    places = ow.index_copy(places, order, places).view(indices.shape)
    if indices.dim() == 1:
        places = SortedIds(places, order, ow.pad(ow.cumsum(counts, axis=0), pads=(1, 0), axes=(0,)), len(rows))
    if padding is None or not len(rows) or rows[-1] != length:
        return rows, places, len(rows)
    rows[-1] = padding
    return rows, places, len(rows) - 1


def _mark_coalesced(x: Any, rows: Any) -> None:
    """A leaf that adopts a sparse gradient forgets this, and its optimiser would sort the rows again."""
    indices = x.grad._indices() if x.grad is not None and x.grad.is_sparse else None
    if indices is not None and (indices.data_ptr(), indices.numel()) == (rows.data_ptr(), len(rows)):
        x.grad._coalesced_(True)
