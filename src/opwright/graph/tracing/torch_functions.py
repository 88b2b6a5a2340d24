"""PyTorch's functions of floats that a trace takes, under their own names and parameters, on graph values."""

import math
from collections.abc import Callable
from typing import Any

from opwright.core.registry import FUNCTIONS, ow
from opwright.graph.building.value import Value
from opwright.graph.tracing.tracer import UntraceableError

Rule = Callable[..., Any]


def _require(condition: object, got: str, expected: str) -> None:
    if not condition:
        raise UntraceableError(f"meets PyTorch's {got}", expected)


def _mapped(name: str) -> Rule:
    def rule(x: Value, inplace: bool = False) -> Any:
        _require(not inplace, f"{name} in place", "a new value")
        return FUNCTIONS[name](x)

    return rule


def _reduced(name: str, x: Value, dim: Any, keepdim: bool, **attributes: Any) -> Any:
    axis = tuple(dim) if isinstance(dim, tuple | list) else dim
    if not x.ndim:  # It counts as having one axis.
        return _reduced(name, x.reshape(1), dim, False, **attributes)
    return FUNCTIONS[name](x, axis=None if axis == () else axis, keepdims=bool(keepdim), **attributes)


def _spread(name: str) -> Rule:
    def rule(x: Value, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None) -> Any:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        return _reduced(name, x, dim, keepdim, ddof=float(unbiased if correction is None else correction))

    return rule


def _vector_norm(x: Value, ord: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    _require(ord in (1, 2, math.inf), f"norm of order {ord}", "1, 2 or inf")
    return _reduced("norm", x, dim, keepdim, ord=ord)


def _softmax(name: str) -> Rule:
    def rule(x: Value, dim: int, _stacklevel: int = 0) -> Any:
        return FUNCTIONS[name](x, axis=dim) if x.ndim else rule(x.reshape(1), dim).reshape(())

    return rule


def _normalised(function: Rule, x: Value, shape: Any, *affine: Value | None, eps: float) -> Any:
    count, shapes = len(shape), [each.sizes for each in affine if each is not None]
    fits = count and all(each == tuple(shape) for each in (x.sizes[-count:], *shapes))
    _require(fits, "normalisation over sizes that differ", "those of the last axes, and of the weight and the bias")
    if count == 1:
        return function(x, *affine, eps=eps)
    length = math.prod(x.sizes[-count:])
    flat = [each if each is None else each.reshape(length) for each in affine]
    return function(x.reshape((*x.sizes[:-count], length)), *flat, eps=eps).reshape(x.sizes)


def _layer_norm(x: Value, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    return _normalised(ow.layer_norm, x, normalized_shape, weight, bias, eps=eps)


def _rms_norm(x: Value, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    _require(eps is not None or x.dtype == x.dtype.compute, "half-precision rms_norm with no eps", "an eps")
    return _normalised(
        ow.rms_norm, x, normalized_shape, weight, eps=2.0 ** (1 - x.dtype.precision) if eps is None else eps
    )


_MAPS = "abs cos erf exp expm1 log log1p relu rsqrt sigmoid silu sin sqrt square tanh"

RULES: dict[str, Rule] = {
    **{name: _mapped(name) for name in _MAPS.split()},
    **{name: _spread(name) for name in ("var", "std")},
    **{name: _softmax(name) for name in ("softmax", "log_softmax")},
    "gelu": lambda x, *, approximate="none": ow.gelu(x, approximate=approximate),
    "amax": lambda x, dim=(), keepdim=False: _reduced("max", x, dim, keepdim),
    "amin": lambda x, dim=(), keepdim=False: _reduced("min", x, dim, keepdim),
    "logsumexp": lambda x, dim, keepdim=False: _reduced("logsumexp", x, dim, keepdim),
    "norm": lambda x, p=2, dim=None, keepdim=False: _vector_norm(x, 2 if p == "fro" else p, dim, keepdim),
    "linalg_vector_norm": _vector_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
}
"""By `__name__`, which a function shares with the method and with its form in `torch.nn.functional`."""
