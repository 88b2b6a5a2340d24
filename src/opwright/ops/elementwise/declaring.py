"""What elementwise operators share: broadcasting, promotion, weak numbers, and their short declaration."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opwright.core.cases import Case, case
from opwright.core.dtypes import DType, float16, int8
from opwright.core.errors import ShapeError
from opwright.core.function import Function, operator
from opwright.core.operator import Call, Rule, parameter_names
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.promotion import promoted
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import BROADCASTING, Chosen, Widened
from opwright.loops import Map
from opwright.ops.gradients import summed_back
from opwright.scalar import Expr, cast, constant, element

Operand = Spec | float

REAL = "floats integers bool"
LENGTH = (37,)
"""The shape of most cases: a whole vector and a tail."""


def broadcast_shape(*operands: Operand | None) -> Shape:
    """NumPy's rule. An unknown size may turn out to be 1, so it yields to any size but 1."""
    tensors = [each for each in operands if isinstance(each, Spec)]
    shape: tuple[int | None, ...] = ()
    for tensor in tensors:
        own = tensor.shape or ()
        rank = max(len(shape), len(own))
        pairs = list(zip(*((1,) * (rank - len(each)) + each for each in (shape, own)), strict=True))
        if any(a not in (None, 1) and b not in (None, 1, a) for a, b in pairs):
            raise ShapeError(tensor.name, f"has shape {own}", f"one that broadcasts with {shape}")
        shape = tuple([b if a == 1 or (a is None and b != 1) else a for a, b in pairs])
    return None if any(tensor.shape is None for tensor in tensors) else shape


def check_fit(dtype: DType, **operands: Operand | None) -> None:
    """A Python integer takes the tensors' dtype, so it must be a value of that."""
    for name, value in operands.items():
        if isinstance(value, int) and dtype.is_integer and not dtype.limits[0] <= value <= dtype.limits[1]:
            got = f"is {value}" if value.bit_length() < 128 else f"has {value.bit_length()} bits"
            raise ShapeError(name, got, "{} to {}, the range of {}".format(*dtype.limits, dtype))


def typed(operand: Operand, dtype: DType) -> Expr:
    if isinstance(operand, Spec):
        return cast(element(operand), dtype)
    return constant(bool(operand) if dtype.kind == "bool" else operand, dtype)


def arithmetic(*operands: Operand) -> DType:
    """As in NumPy, for a function that has no meaning on bools alone: those count as int8."""
    dtype = promoted(*operands)
    return int8 if dtype.kind == "bool" else dtype


def floating(*operands: Operand) -> DType:
    """As in NumPy: the narrowest float that holds the operands."""
    dtype = promoted(*operands)
    if dtype.kind == "float":
        return dtype
    # Two integer tensors may each fit a float that their common integer type does not.
    tensors = operands if all(isinstance(each, Spec) for each in operands) else [Spec((), dtype)]
    return promoted(Spec((), float16), *tensors)


def as_oracle_operand(value: Any, dtype: DType) -> Any:
    """In a float dtype: an array as float64, and a number rounded to that dtype first."""
    if dtype.kind != "float" or value is None:
        return value
    return (value if isinstance(value, np.ndarray) else np.float64(value).astype(dtype.numpy)).astype(np.float64)


def within_ulps(ulps: Any, exact: Any, dtype: DType) -> Any:
    """As an error scale. A unit in the last place is up to two roundings, and near zero it is the least subnormal."""
    return 2 * ulps * np.maximum(abs(exact), np.finfo(dtype.compute.numpy).tiny)


def drawn_from(name: str, low: float, high: float) -> Rule:
    def draw(rng: np.random.Generator, **arguments: Any) -> Array:
        spec = arguments[name]
        least = 0 if low < 0 and spec.dtype.kind == "uint" else low
        return np.asarray(rng.uniform(least, high, spec.sizes)).astype(spec.dtype.numpy)

    return draw


def elementwise(
    dtypes: str,
    formula: Callable[..., Expr],
    oracle: Callable[..., Any],
    *gradients: Rule,
    works_in: Callable[..., DType] = promoted,
    gives: str | None = None,
    ulps: float = 0,
    selects: bool = False,
    domains: Mapping[str, tuple[float, float]] | None = None,
    cases: Sequence[Case] = (),
) -> Callable[[Function], Function]:
    """Declare an operator whose operands broadcast and promote together.

    `formula` gets them as expressions, and `oracle` as arrays, in the dtype that `works_in` makes of them. That is
    the result's too, unless `gives` names another. There is a gradient rule for each operand, or none. The rules get
    halves as float32, unless each only `selects` or negates elements of `grad`. A float result is within `ulps` units
    in the last place of the compute type, which the docstring then says. Test data lies in `domains`. Without a random
    case among `cases`, a plain one is added.
    """

    def declare(template: Function) -> Function:
        names = [name for name in inspect.signature(template).parameters if name != "out"]
        variable, several = DTypeVar(dtypes, promotes=len(names) > 1), len(names) > 1

        def dtype_of(**arguments: Any) -> DType:
            return works_in(*(arguments[name] for name in names))

        def shape(**operands: Operand) -> Shape:
            if several:
                check_fit(dtype_of(**operands), **operands)
            return broadcast_shape(*operands.values())

        def lower(y: Spec, **operands: Operand) -> Map:
            dtype = dtype_of(**operands)
            return Map(formula(*(typed(each, dtype) for each in operands.values())), y)

        def exact(call: Call, **operands: Any) -> Any:
            return oracle(*(as_oracle_operand(each, dtype_of(**call.arguments)) for each in operands.values()))

        def error_scale(call: Call, **operands: Any) -> Any:
            return within_ulps(ulps, exact(call, **operands), call.outputs[0].dtype)

        def declared(name: str, rule: Rule) -> Rule:
            rule = summed_back(name, rule) if several else rule
            computes = not selects and not isinstance(rule, Chosen) and "grad" in parameter_names(rule)[0]
            return Widened(rule) if computes else rule

        if ulps:
            template.__doc__ = f"{inspect.getdoc(template)}\n\nIt is within {ulps:g} ULP of the exact answer."
        draws = {name: drawn_from(name, *bounds) for name, bounds in (domains or {}).items()}
        keeps_dtype = works_in in (promoted, arithmetic)
        choices = dtypes.replace("bool", "int8") if keeps_dtype else "floats"
        result = variable if works_in is promoted else DTypeVar(choices, rule=dtype_of)
        rules = dict(zip(names, gradients, strict=bool(gradients)))
        # Integers reach a float function through a cast, so one of their types stands for all.
        plain = case(*[LENGTH] * len(names)).only(dtypes if keeps_dtype else "floats int16")
        return operator(
            inputs={name: Input(variable, number=several, as_tensor=several, draw=draws.get(name)) for name in names},
            outputs={"y": DTypeVar(gives) if gives else result},
            shape=shape,
            lower=lower,
            oracle=exact,
            error_scale=error_scale if ulps else None,
            gradients={name: declared(name, rule) for name, rule in rules.items()},
            batched=BROADCASTING if several else names,
            cases=[*cases, *([] if Case in map(type, cases) else [plain])],
        )(template)

    return declare


def real_function(
    formula: Callable[..., Expr],
    oracle: Callable[..., Any],
    gradient: Rule,
    *,
    ulps: float,
    domain: tuple[float, float] | None = None,
    cases: Sequence[Case] = (),
) -> Callable[[Function], Function]:
    """Declare a float function of `x`, to which integers promote."""
    domains = {"x": domain} if domain else None
    return elementwise(REAL, formula, oracle, gradient, works_in=floating, ulps=ulps, domains=domains, cases=cases)
