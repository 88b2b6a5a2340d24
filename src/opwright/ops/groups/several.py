"""`group_reduce` with a tuple of names, and with those that other operators compute."""

from functools import reduce as folded
from typing import Any, Literal, get_args

from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case
from opwright.core.dtypes import DType, as_dtype
from opwright.core.errors import ArgumentTypeError, ShapeError
from opwright.core.function import declaration, operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call, Operator, Operators, apply_rule
from opwright.core.parameters import Array, DTypeVar, Output
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Chosen, Widened
from opwright.loops.groups import GroupStatistics
from opwright.ops.gradients import Zeros
from opwright.ops.groups import options, shared
from opwright.ops.groups.group_reduce_gradients import rule_for
from opwright.scalar.folds import Reduction

Name = Literal[Reduction, "median", "nunique"]

_FOLDED, _NAMES = get_args(Reduction), get_args(Name)


def needs_front(ids: Any, size: int | None, skip_id: int | None, reduce: Any) -> bool:
    return type(reduce) is not str or reduce not in _FOLDED or options.needs_front(ids, size, skip_id)


def run(operators: Operators, operator: Operator, arguments: dict[str, Any]) -> Any:
    given = arguments["reduce"]
    names = tuple(given) if (is_several := isinstance(given, tuple | list)) else (given,)
    if not names or not all(isinstance(name, str) and name in _NAMES for name in names):
        raise ShapeError("reduce", f"is {given!r}", f"{' or '.join(map(repr, _NAMES))}, or a tuple of those")
    if is_several and arguments.get("out") is not None:
        raise ArgumentTypeError("out", "is given with a tuple of reductions", "None")
    found, names = {}, tuple([str(name) for name in names])
    together = [name for name in _FOLDED if name in names]
    if len(together) > 1 and arguments["dtype"] is None and "complex" not in str(arguments["values"].dtype):
        own = {name: arguments[name] for name in ("values", "ids", "size", "axis", "fill", "skip_nan", "ddof")}
        found = dict(zip(together, operators("_group_statistics")(**own, names=" ".join(together)), strict=True))
    for name in names:
        if name not in found and name in _FOLDED:
            found[name] = operators(operator.name)(**arguments | {"reduce": name})
        elif name not in found:
            found[name] = _by_sorting(operators, operator, name, arguments)
    return tuple([found[name] for name in names]) if is_several else found[names[0]]


def _by_sorting(operators: Operators, operator: Operator, name: str, arguments: dict[str, Any]) -> Any:
    own = {each: arguments[each] for each in ("values", "ids", "size", "axis", "fill", "skip_nan")}
    operator.attributes["ddof"].normalise(arguments["ddof"])
    if name == "nunique":
        return operators("_group_nunique")(**own, dtype=arguments["dtype"], out=arguments.get("out"))
    if (dtype := operator.attributes["dtype"].normalise(arguments["dtype"])) is None:
        return operators("group_quantile")(**own, q=0.5, out=arguments.get("out"))
    given = as_dtype(str(own["values"].dtype).removeprefix("torch."))
    if given.is_time or dtype.kind != "float":
        expected = f"{None if given.is_time else 'a float'}, for the median of {given}"
        raise ArgumentTypeError("dtype", f"is {dtype}", expected)
    if given.kind == "float" and given.size < dtype.size:  # Or the median would be rounded to their dtype first.
        own["values"] = ow.astype(own["values"], dtype=dtype.name)
    return ow.astype(operators("group_quantile")(**own, q=0.5), dtype=dtype.name, out=arguments.get("out"))


def _calls(arguments: dict[str, Any]) -> list[Call]:
    """Those of `group_reduce` that give the same results."""
    return [declaration(ow.group_reduce).check(arguments | {"reduce": name}) for name in arguments["names"].split()]


def _shapes(**arguments: Any) -> list[Shape]:
    return [call.outputs[0].shape for call in _calls(arguments)]


def _dtypes(values: Spec, names: str) -> list[DType]:
    return [shared.result_dtype(values, name, None) for name in names.split()]  # type: ignore[arg-type]


def _lower(**arguments: Any) -> GroupStatistics:
    lower = declaration(ow.group_reduce).lower
    assert lower
    return GroupStatistics(tuple(apply_rule(lower, call.arguments | call.results) for call in _calls(arguments)))


def _of_each(rule: str) -> Any:
    def results(call: Call, values: Array, ids: Array) -> tuple[Array, ...]:
        return tuple(
            apply_rule(getattr(each.operator, rule), each.arguments | {"values": values, "ids": ids, "call": each})
            for each in _calls(call.arguments)
        )

    return results


def _from_results(grad: Any, values: Any, ids: Any, ys: Any, call: Call, zeros: Zeros) -> Any:
    terms = []
    for own, y, each in zip(grad, ys, _calls(call.arguments), strict=True):
        if each.outputs[0].dtype.kind == "float":
            known = {"grad": own, "values": values, "ids": ids, "y": y, "call": each}
            terms.append(apply_rule(apply_rule(rule_for, each.arguments), each.arguments | known))
    return folded(ow.add, terms) if terms else zeros(call.arguments["values"])


def _from_values(grad: Any, values: Any, ids: Any, call: Call, zeros: Zeros) -> Any:
    return _from_results(grad, values, ids, [None] * len(grad), call, zeros)


_WITH_RESULTS, _WITHOUT_RESULTS = Widened(_from_results), Widened(_from_values)


def _gradient(names: str) -> Widened:
    """Only the extremes need their results, to find the ties."""
    return _WITHOUT_RESULTS if {"min", "max"}.isdisjoint(names.split()) else _WITH_RESULTS


@operator(
    inputs={"values": DTypeVar("floats integers bool times"), "ids": shared.ids_input()},
    outputs={"ys": Output(DTypeVar("floats integers bool", rule=_dtypes), presence="dynamic")},
    shape=_shapes,
    lower=_lower,
    oracle=_of_each("oracle"),
    error_scale=_of_each("error_scale"),
    gradients={"values": Chosen(_gradient)},
    batched=["values"],
    cases=[case((40, 3), (40,), size=4, names="mean max count").only("float16 int8 times")],
)
def _group_statistics(
    values: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    names: str = "sum",
    size: NonNegative | None = None,
    axis: int = 0,
    fill: float | None = None,
    skip_nan: bool = False,
    ddof: NonNegative = 0,
) -> tuple[Array, ...]:
    """The results of `group_reduce` for each of these names, which spaces separate."""
