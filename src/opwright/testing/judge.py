"""Judging every element of a result against the operator's oracle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from opwright.arrays.by_oracle import flatten as flatten
from opwright.core.dtypes import as_dtype
from opwright.core.operator import Call, apply_rule, specs_in
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.loops.parts import in_parts
from opwright.testing.bounds import Deviations, Expected, deviations, widen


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


def judge(call: Call, inputs: Sequence[Any], result: Any) -> Mismatch | None:
    """Compare what a call gave with the oracle's answer for `inputs`, as they were before the call."""
    expected = expectations(call, inputs)
    with np.errstate(all="ignore"):
        for each in expected:
            each.scale()  # A faulty rule should show at once, and not at the first inexact result.
    return next(filter(None, (mismatch for mismatch, _ in compare(expected, flatten(result)))), None)


def expectations(call: Call, inputs: Sequence[Any]) -> list[Expected]:
    """What each output of a call on these inputs must hold."""
    operator = call.operator
    if operator.lower and operator.error_scale and call.outputs[0].dtype.kind == "complex" and in_parts(call.lower()):
        return [_by_parts(call, inputs)]
    with np.errstate(all="ignore"):
        widened = dict(zip(operator.inputs, map(widen, inputs), strict=True))
        arguments = call.arguments | widened | {"call": call}
        exact = flatten(apply_rule(operator.oracle, arguments))

    @cache
    def scales(finite_terms: bool) -> list[Any]:
        assert operator.error_scale
        finite = {name: _finite(value) for name, value in arguments.items()} if finite_terms else {}
        return flatten(apply_rule(operator.error_scale, arguments | finite))

    def may_overflow(place: int) -> Any:
        largest = np.finfo(call.outputs[place].dtype.compute.numpy).max
        return not (operator.lower and isinstance(call.lower(), Map)) and scales(True)[place] > largest

    def scale(place: int) -> Any:
        return scales(False)[place]

    def expected(place: int, spec: Spec, moved: bool, answer: Any) -> Expected:
        if operator.error_scale and spec.dtype.kind == "float":
            return Expected(spec.dtype, np.asarray(answer), partial(scale, place), partial(may_overflow, place))
        return Expected(spec.dtype, np.asarray(answer), moved=moved)

    outputs = [(spec, _moves_bits(call, name)) for name, result in call.results.items() for spec in specs_in(result)]
    return [expected(place, *output, answer) for place, (output, answer) in enumerate(zip(outputs, exact, strict=True))]


def _by_parts(call: Call, inputs: Sequence[Any]) -> Expected:
    """A linear operator's oracle serves each part of its complex tensors in turn. Both get the larger bound."""
    specs = {name: Spec(x.shape, x.dtype.part) for name, x in call.arguments.items() if isinstance(x, Spec)}
    real, wide = call.operator.check(call.arguments | specs), widen(tuple(inputs))
    parts = [tuple(part(x) if np.iscomplexobj(x) else x for x in wide) for part in (np.real, np.imag)]
    exact = np.stack([expectations(real, each)[0].exact for each in parts], -1).astype(float, order="C")
    # An infinity in one part must not loosen the other's bound.
    finite = [expectations(real, _finite(each))[0] for each in parts]
    return Expected(
        call.outputs[0].dtype,
        exact.view(np.complex128)[..., 0],
        lambda: np.maximum(*(each.scale() for each in finite)),
        lambda: np.logical_or(*(each.may_overflow() for each in finite)),
    )


def _finite(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_finite, value))
    if isinstance(value, float):
        return value if np.isfinite(value) else 0.0
    floating = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return np.where(np.isfinite(value), value, 0) if floating else value


def _moves_bits(call: Call, output: str) -> bool:
    """An operator that hands on dtypes of which it knows only the width can do nothing else."""
    operator, variable = call.operator, call.operator.outputs[output].dtype
    handed_on = any(tensor.dtype is variable for tensor in operator.inputs.values())
    return variable.admits_opaque and handed_on and not variable.promotes and not operator.error_scale


def compare(
    expected: Sequence[Expected], outputs: Sequence[Any]
) -> Iterator[tuple[Mismatch | None, Deviations | None]]:
    """For each output, its fault if any, and its deviations if it has the right dtype and shape."""
    if len(outputs) != len(expected):
        yield Mismatch(0, f"got {len(outputs)} outputs, expected {len(expected)}"), None
        return
    for place, (want, got) in enumerate(zip(expected, outputs, strict=True)):
        if not isinstance(got, np.ndarray):
            yield Mismatch(place, f"got a {type(got).__name__}, expected an array"), None
        elif as_dtype(got.dtype) != want.dtype or got.shape != want.exact.shape:
            yield Mismatch(place, f"got {got.dtype} {got.shape}, expected {want.dtype} {want.exact.shape}"), None
        else:
            with np.errstate(all="ignore"):
                found = deviations(want, got)
                mismatch = _worst(place, want.exact, found) if found.wrong.any() else None
            yield mismatch, found


def _worst(place: int, exact: Array, found: Deviations) -> Mismatch:
    apart = 0 if as_dtype(found.got.dtype).kind == "opaque" else abs(found.got.astype(np.complex128) - found.exact)
    distance = np.nan_to_num(apart - found.allowed, nan=np.inf)
    worst = np.argmax(np.where(found.wrong, distance, -np.inf))
    index = tuple(map(int, np.unravel_index(found.places[worst], exact.shape)))
    summary = f"{np.count_nonzero(found.wrong)} of {exact.size} elements are wrong"
    got, answer = found.got.item(worst), found.exact.item(worst)
    if got != got and answer != answer:
        summary += ", if only in the payload or sign of a NaN"
    return Mismatch(place, summary, index, got, answer, float(found.allowed[worst]))
