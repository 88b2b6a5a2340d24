"""Ids that come with their sort, and the twin declaration through which an operator takes them.

Adaptors know only tensors. So an operator's function hands the tensors of sorted ids to its twin, which has two more
optional inputs for each input that may be sorted, and is registered like any operator.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from opwright.core.errors import ShapeError
from opwright.core.open_sizes import expected
from opwright.core.operator import Operator, Rule, apply_rule, naming, parameter_names
from opwright.core.parameters import DTypeVar, Input
from opwright.core.spec import Spec
from opwright.core.transforms import Chosen

TWIN_SUFFIX = "_by_groups"

Form = tuple[tuple[int | None, ...] | None, int | None]
"""The shape of ids that had several axes, and the id that is skipped."""


class SortedIds:
    """The tensors of an `ow.Groups`, as gradient rules get them.

    Group g has the positions `order[offsets[g]:offsets[g + 1]]`, rising. `order` is None if the ids are in order.
    With a form, the tensors are those of the flattened ids, and any skipped ones are in a group after the last.
    """

    _axes: Sequence[Any] = ()
    """Those of the labelled column that the ids came from."""

    def __init__(self, ids: Any, order: Any, offsets: Any, size: int, form: Form | None = None) -> None:
        self._tensors, self._size, self._form = (ids, order, offsets), size, form

    @property
    def size(self) -> int:
        """The number of groups."""
        return self._size

    def _beside(self, model: Any) -> tuple[Any, Any, Any]:
        """The ids, the order and the offsets, for a call whose first input is `model`."""
        return self._tensors

    def _as_slots(self) -> "SortedIds":
        """The same tensors with no form, so that skipped entries are one more group."""
        return self if self._form is None else _Slots(self, self._size + (self._form[1] is not None))


class _Slots(SortedIds):
    def __init__(self, groups: SortedIds, size: int) -> None:
        self._groups, self._tensors, self._size, self._form = groups, groups._tensors, size, None

    def _beside(self, model: Any) -> tuple[Any, Any, Any]:
        return self._groups._beside(model)


def refuse_form(operator: str, name: str) -> None:
    error = ShapeError(name, "is a Groups with a skip_id or several axes", "one of 1-D ids, none of them skipped")
    error.operator = operator
    raise error


def plain_ids(ids: Any) -> Any:
    """The tensor of ids, for a gradient rule that computes with them."""
    return ids._tensors[0] if isinstance(ids, SortedIds) else ids


@dataclass(init=False, unsafe_hash=True, slots=True)
class SortedSpec(Spec):
    """What a loop gets for sorted ids. They were checked once, so a backend need only stay within bounds."""

    order: Spec | None
    offsets: Spec

    def __init__(self, ids: Spec, order: Spec | None, offsets: Spec) -> None:
        Spec.__init__(self, ids.shape, ids.dtype, ids.name)
        self.order, self.offsets = order, offsets


def sorting_of(ids: Spec) -> tuple[Spec, ...]:
    """The tensors that come with these ids: none, the offsets, or the order and the offsets."""
    return tuple(filter(None, (ids.order, ids.offsets))) if isinstance(ids, SortedSpec) else ()


def sortable_inputs(operator: Operator) -> dict[str, Rule]:
    """For each, the rule for its number of groups."""
    return {name: tensor.groups for name, tensor in operator.inputs.items() if tensor.groups}


def extra_names(name: str) -> tuple[str, str]:
    return f"{name}_order", f"{name}_offsets"


@cache
def twin_of(operator: Operator) -> Operator:
    sortable = sortable_inputs(operator)
    extras = {
        extra: Input(dtype, presence="optional")
        for name, dtype in ((name, DTypeVar("int32 int64")) for name in sortable)
        for extra in extra_names(name)
    }
    inputs = {name: replace(tensor, groups=None) for name, tensor in operator.inputs.items()} | extras
    parameters = list(operator.signature.parameters.values())
    parameters[len(operator.inputs) : len(operator.inputs)] = (
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in extras
    )

    def shape(**arguments: Any) -> Any:
        result = apply_rule(operator.shape, arguments)
        for name, rule in sortable.items():
            _check_sorting(arguments, name, rule)
        return result

    def lower(**arguments: Any) -> Any:
        for name in sortable:
            order, offsets = (arguments[extra] for extra in extra_names(name))
            if offsets is not None:
                arguments[name] = SortedSpec(arguments[name], order, offsets)
        return operator.lower and apply_rule(operator.lower, arguments)

    return replace(
        operator,
        name=operator.name + TWIN_SUFFIX,
        signature=operator.signature.replace(parameters=parameters),
        inputs=inputs,
        shape=shape,
        lower=lower if operator.lower else None,
        cases=(),
        front=None,
        public_signature=None,
        gradients={name: _given_sorted_ids(rule, tuple(sortable)) for name, rule in operator.gradients.items()},
        tensor_parameters=(*inputs, *["out"] * operator.takes_out),
    )


def _check_sorting(arguments: dict[str, Any], name: str, groups: Rule) -> None:
    order, offsets = (arguments[extra] for extra in extra_names(name))
    if offsets is None:
        return
    (borders,), size = offsets.with_rank(1), apply_rule(groups, arguments)
    if borders is not None and size is not None and not expected(borders - 1 == size):
        raise ShapeError(name, f"is a Groups of size {borders - 1}", f"size {size}")
    shape = arguments[name].with_rank(1)
    if order is not None:
        order.matching(shape, f"{name}'s")


@cache
def _given_sorted_ids(rule: Rule, sortable: tuple[str, ...]) -> Rule:
    """The gradient rule for the twin. It names the extra tensors too, so that adaptors keep them."""
    if isinstance(rule, Chosen):
        return Chosen(lambda **arguments: _given_sorted_ids(apply_rule(rule.choose, arguments), sortable))
    own, takes_rest = parameter_names(rule)
    named = [name for name in sortable if name in own]

    def with_sorted_ids(**arguments: Any) -> Any:
        for name in named:
            order, offsets = (arguments.pop(extra) for extra in extra_names(name))
            if offsets is not None:
                arguments[name] = SortedIds(arguments[name], order, offsets, offsets.shape[0] - 1)
        return rule(**arguments)

    extras = (extra for name in named for extra in extra_names(name))
    return naming(with_sorted_ids, [*own, *extras], takes_rest=takes_rest)
