"""Judging every element of a result against the operator's oracle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.core.dtypes import DType, as_dtype
from opwright.core.operator import Call, apply_rule
from opwright.core.parameters import Array
from opwright.core.spec import Spec


@dataclass(frozen=True)
class Mismatch:
    """Why a result is wrong. `index` and the fields after it describe its worst element, if it has one."""

    output: int
    summary: str
    index: tuple[int, ...] | None = None
    got: Any = None
    expected: Any = None
    allowed: float = 0.0

    def __str__(self) -> str:
        text = f"output {self.output}: {self.summary}"
        if self.index is None:
            return text
        worst = f"worst at {list(self.index)}: got {self.got}, expected {self.expected}"
        return f"{text}; {worst}" + (f" within {self.allowed:.3g}" if self.allowed else "")


def flatten(result: Any) -> list[Any]:
    """A function's results as a flat list."""
    return [leaf for item in result for leaf in flatten(item)] if isinstance(result, tuple) else [result]


def judge(call: Call, inputs: Sequence[Any], result: Any) -> Mismatch | None:
    """Compare what a call gave with the oracle's answer for `inputs`, as they were before the call."""
    operator, outputs = call.operator, flatten(result)
    if len(outputs) != len(call.outputs):
        return Mismatch(0, f"got {len(outputs)} outputs, expected {len(call.outputs)}")
    with np.errstate(all="ignore"):
        widened = dict(zip(operator.inputs, map(_widen, inputs), strict=True))
        arguments = call.arguments | widened | {"call": call}
        exact = flatten(apply_rule(operator.oracle, arguments))
        scales = [0] * len(exact)
        if operator.error_scale and any(spec.dtype.kind == "float" for spec in call.outputs):
            scales = flatten(apply_rule(operator.error_scale, arguments))
        for place, each in enumerate(zip(call.outputs, outputs, exact, scales, strict=True)):
            if mismatch := _compare(place, *each):
                return mismatch
    return None


def _widen(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_widen, value))
    if not isinstance(value, np.ndarray):
        return value
    dtype = as_dtype(value.dtype)
    return value.astype({"float": np.float64, "complex": np.complex128}.get(dtype.kind, dtype.numpy))


def _compare(place: int, spec: Spec, got: Any, exact: Any, scale: Any) -> Mismatch | None:
    exact = np.asarray(exact)
    if not isinstance(got, np.ndarray):
        return Mismatch(place, f"got a {type(got).__name__}, expected an array")
    if as_dtype(got.dtype) != spec.dtype or got.shape != exact.shape:
        return Mismatch(place, f"got {got.dtype} {got.shape}, expected {spec.dtype} {exact.shape}")
    got = _widen(got)
    allowed = np.zeros(exact.shape)
    if spec.dtype.kind == "float":
        wrong, allowed = _outside_bound(spec.dtype, got, exact.astype(np.float64), scale)
    else:
        wrong = (got != exact) & ~((got != got) & (exact != exact))
    if not wrong.any():
        return None
    distance = np.nan_to_num(abs(got.astype(np.complex128) - exact) - allowed, nan=np.inf)
    index = np.unravel_index(np.argmax(np.where(wrong, distance, -np.inf)), exact.shape)
    summary = f"{np.count_nonzero(wrong)} of {exact.size} elements are wrong"
    worst = got[index].item(), exact[index].item(), float(allowed[index])
    return Mismatch(place, summary, tuple(map(int, index)), *worst)


def _outside_bound(dtype: DType, got: Array, exact: Array, scale: Any) -> tuple[Array, Array]:
    """A result is right if some value within the arithmetic's error of the exact one rounds to it."""
    compute = dtype.compute
    # The oracle's own float64 sums err as much as those of a float64 kernel.
    unit = 2.0**-compute.precision * (2 if compute.size == 8 else 1)
    underflow = np.where(scale > 0, np.finfo(compute.numpy).smallest_subnormal, 0)
    slack = np.where(np.isfinite(exact), unit * scale + underflow, 0)
    low, high = (np.asarray(exact + sign * slack).astype(dtype.numpy).astype(np.float64) for sign in (-1, 1))
    right = np.where(np.isnan(exact), np.isnan(got), (low <= got) & (got <= high))
    # Terms whose sum can overflow the compute type may give anything that is not finite.
    right |= (scale > np.finfo(compute.numpy).max) & ~np.isfinite(got)
    return ~right, np.nan_to_num(np.maximum(high - exact, exact - low))
