"""Random data for the inputs of a call."""

import re
from typing import Any

import numpy as np

from opwright.core.cases import Case
from opwright.core.dtypes import NOT_A_TIME, DType, int64
from opwright.core.errors import OpError
from opwright.core.operator import Call, Operator, apply_rule
from opwright.core.parameters import Array
from opwright.core.spec import Spec


def uniform(rng: np.random.Generator, spec: Spec, bounds: tuple[float, float] | None = None) -> Array:
    """Values in the closed range `bounds`: by default -4 to 4 for floats, and the whole range of an integer.

    A tenth of the times are NaT. Strings have any length up to their width, and few letters, so that some are equal.
    """
    dtype = spec.dtype
    if dtype.is_time:
        ticks = uniform(rng, Spec(spec.shape, int64), bounds or (-(1 << 40), 1 << 40))
        return np.where(rng.random(spec.sizes) < 0.1, NOT_A_TIME, ticks).view(dtype.numpy)
    if dtype.is_string:
        return _strings(rng, spec)
    if dtype.kind == "bool":
        low, high = bounds or (0, 1)
        return np.asarray(rng.integers(int(low), int(high), spec.sizes, endpoint=True), bool)
    if dtype.is_integer:
        low, high = bounds or dtype.limits
        return np.asarray(rng.integers(int(low), int(high), spec.sizes, dtype.numpy, endpoint=True))
    low, high = bounds or (-4, 4)
    values = rng.uniform(low, high, spec.sizes)
    if dtype.kind == "complex":
        return np.asarray(values + 1j * rng.uniform(low, high, spec.sizes)).astype(dtype.numpy)
    return np.asarray(values).astype(dtype.numpy)


def _strings(rng: np.random.Generator, spec: Spec) -> Array:
    dtype = spec.dtype.numpy
    letters: Array = (
        np.array([65, 97, 200], np.uint8) if dtype.kind == "S" else np.array([97, 0x100, 0x1F600], np.uint32)
    )
    width = dtype.itemsize // letters.itemsize
    used = np.arange(width) < rng.integers(width + 1, size=(*spec.sizes, 1))
    return np.asarray(rng.choice(letters, used.shape) * used).view(dtype).reshape(spec.sizes)


def draw_input(rng: np.random.Generator, call: Call, name: str) -> Any:
    """Valid data for one input: by the operator's own rule if it has one, and otherwise uniform."""
    value, rule = call.arguments[name], call.operator.inputs[name].draw
    if isinstance(value, Spec):
        return uniform(rng, value) if rule is None else apply_rule(rule, call.arguments | {"rng": rng})
    if isinstance(value, tuple):
        if rule is not None:
            return tuple(apply_rule(rule, call.arguments | {"rng": rng}))
        return tuple(uniform(rng, spec) for spec in value)
    return value


def combinations_for(operator: Operator, case: Case, *, beyond_numbers: bool = False) -> list[dict[str, DType]]:
    """The operator's dtype combinations to which a declared case applies."""
    first, combinations = next(iter(operator.inputs)), operator.dtype_combinations(beyond_numbers=beyond_numbers)
    return [each for each in combinations if case.dtypes is None or each[first] in case.dtypes]


def covering_combinations(operator: Operator, case: Case) -> list[dict[str, DType]]:
    """Few of the combinations, but enough for every tensor to meet each of its dtypes."""
    rest, chosen, met = combinations_for(operator, case), [], set[tuple[str, DType]]()
    while rest := [each for each in rest if not met.issuperset(each.items())]:
        chosen.append(max(rest, key=lambda each: len(each.items() - met)))
        met.update(chosen[-1].items())
    return chosen


def call_for(operator: Operator, case: Case, dtypes: dict[str, DType]) -> Call:
    """The call that a declared case makes in one of the operator's dtype combinations."""

    def spec(shape: Any, name: str) -> Any:
        if isinstance(shape, list):
            return tuple(spec(each, name) for each in shape)
        return Spec(shape, dtypes[name]) if isinstance(shape, tuple) else shape

    inputs = {name: spec(shape, name) for name, shape in zip(operator.inputs, case.inputs, strict=False)}
    chosen = {name: dtype for name, dtype in dtypes.items() if name in operator.attributes}
    return operator.check(inputs | chosen | case.attributes)


def shape_asked_by(error: OpError) -> tuple[int, ...] | None:
    """The shape that a tensor should have had, if the error is that of `Spec.matching`."""
    match = re.match(r"\(([0-9, ]*)\): ", error.expected)
    return None if match is None else tuple(map(int, re.findall("[0-9]+", match[1])))
