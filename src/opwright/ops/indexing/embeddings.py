"""What `gather` and `gather_reduce` take for an embedding table: `padding_idx` and `sparse_grad`."""

import sys
from collections.abc import Callable
from typing import Any

from opwright.core.attributes import Attribute
from opwright.core.errors import ArgumentTypeError, ShapeError
from opwright.core.operator import Operator
from opwright.core.registry import LOADERS

OPTIONS = ("padding_idx", "sparse_grad")
PADDING_IDX, _SPARSE_GRAD = Attribute("padding_idx", "int", None, nullable=True), Attribute("sparse_grad", "bool")


def is_asked_for(padding_idx: int | None, sparse_grad: bool) -> bool:
    return padding_idx is not None or sparse_grad is not False


def from_front(padding_idx: int, length: int | None) -> int:
    if length is None and padding_idx < 0:
        raise ShapeError("padding_idx", f"is {padding_idx}", "0 or more, since the length of x is unknown")
    if length is not None and not -length <= padding_idx < length:
        raise ShapeError("padding_idx", f"is {padding_idx}", f"{-length} to {length - 1}, for the slices of x")
    return padding_idx + length if length and padding_idx < 0 else padding_idx


def run_with_gradient(
    run: Callable[..., Any], operator: Operator, arguments: dict[str, Any], sparse_grad: Any, padding: int | None
) -> Any:
    """`run(**arguments)`, whose gradient for x is sparse if that is asked for. It then leaves out the row `padding`."""
    if not _SPARSE_GRAD.normalise(sparse_grad):
        return run(**arguments)
    x = arguments["x"]
    is_traced = hasattr(type(x), "fresh")
    if is_traced or "torch" not in sys.modules or not isinstance(x, sys.modules["torch"].Tensor):
        raise ArgumentTypeError("sparse_grad", "is True", "False, unless x is a PyTorch tensor outside ow.fuse")
    if arguments.get("axis", 0) not in (0, -x.ndim):
        raise ArgumentTypeError("sparse_grad", f"is True along axis {arguments['axis']}", "False, or axis 0")
    if arguments.get("out") is not None:
        raise ArgumentTypeError("sparse_grad", "is True", "False, in a call with `out`")
    return LOADERS["sparse gradients"]().call(run, operator, arguments, padding)
