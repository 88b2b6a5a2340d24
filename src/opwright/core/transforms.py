"""Gradients and batching, for any framework's adaptor, from what an operator declares."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opwright.core.operator import Call, Rule, apply_rule, parameter_names
from opwright.core.registry import bodies
from opwright.core.spec import Spec
from opwright.core.widening import Widening, rounds_to_half

BROADCASTING = ("*",)
"""For `batched`, where all inputs broadcast against each other: any of them may gain a leading axis."""

GRADIENT_FUSERS: dict[str, Callable[[], Callable[..., Any]]] = {}
"""By framework, how to load what runs a call's gradient rules as one graph. The `graph` folder fills it."""


@dataclass(frozen=True)
class Chosen:
    """A gradient rule that `choose` picks by the attributes that it names, so that a call keeps only what it needs."""

    choose: Rule

    def __call__(self, call: Call) -> Rule:
        rule: Rule = apply_rule(self.choose, call.arguments)
        return rule


@dataclass(frozen=True)
class Widened:
    """A gradient rule that does arithmetic. For halves it gets float32 tensors and specs, and its result is rounded.

    An output that it names is then computed again from the inputs, since the stored one has lost digits.
    """

    rule: Rule

    def __call__(self, **arguments: Any) -> Any:
        return self.rule(**arguments)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.rule)


def from_body() -> None:
    """Stands for the rule that a composite's body implies. It keeps the inputs, and computes the rest again."""


def _rules(call: Call, wanted: Collection[str] | None) -> dict[str, Rule]:
    declared = {name: rule for name, rule in call.operator.gradients.items() if wanted is None or name in wanted}
    return {name: rule(call) if isinstance(rule, Chosen) else rule for name, rule in declared.items()}


def _named_by(rule: Rule, call: Call) -> set[str]:
    names = set(call.operator.inputs if rule is from_body else parameter_names(rule)[0])
    if isinstance(rule, Widened) and not names.isdisjoint(call.results) and rounds_to_half(call):
        return names - set(call.results) | set(call.operator.inputs)
    return names


def tensors_kept(call: Call, wanted: Collection[str] | None = None) -> tuple[str, ...]:
    """The inputs, then the outputs, whose data the rules for the `wanted` inputs need, or else those for all.

    The others may be freed or overwritten after the call.
    """
    named = {name for rule in _rules(call, wanted).values() for name in _named_by(rule, call)}
    return tuple(name for name in call.operator.tensors if name in named)


def input_gradients(
    call: Call,
    kept: Mapping[str, Any],
    grad: Any,
    wanted: Collection[str],
    zeros: Callable[[Spec], Any],
    *,
    transposed: bool = False,
) -> dict[str, Any]:
    """The gradients of the `wanted` inputs that have one, given `grad`, which is structured like the result.

    A rule may name the attributes (or take them as `**attributes`), the inputs, the outputs, `grad`, `call` for the
    specs, and `zeros`, which gives a tensor of zeros that should take no memory. It is linear in `grad`, and is
    written in operators, `*` and the method `reshape`, to suit any framework. The caller rounds what it gives to the
    input's dtype.

    If the rules will be `transposed`, for forward mode, all of them get halves as float32: what repeats will add.
    """
    attributes = {name: call.arguments[name] for name in call.operator.attributes}
    known = attributes | dict(kept) | {"grad": grad, "call": call, "zeros": zeros}
    rules = _rules(call, wanted)
    derived = tuple(name for name, rule in rules.items() if rule is from_body)
    found: dict[str, Any] = bodies().gradients(call, kept, grad, derived) if derived else {}
    widens = transposed or any(isinstance(rule, Widened) for rule in rules.values())
    wide = Widening(call, known) if widens and rounds_to_half(call) else None

    def argument(name: str, computes: bool) -> Any:
        if wide is None or not (computes or transposed):
            return known[name]
        return wide.unrounded[name] if computes and name in call.results else wide[name]

    def applied(rule: Rule) -> Any:
        (names, takes_rest), computes = parameter_names(rule), isinstance(rule, Widened)
        return rule(**(attributes if takes_rest else {}) | {name: argument(name, computes) for name in names})

    return {name: found[name] if name in found else applied(rule) for name, rule in rules.items()}


def batched_attributes(call: Call, mapped: Collection[str], size: int) -> dict[str, Any] | None:
    """The attributes for one call on a batch of `size` items, or None if each needs a call of its own.

    `call` is that on a single item, since a wider rank admits more axes. `mapped` are the inputs that differ between
    items. For the one call, they and all of `operator.batched` must have the batch as their first axis.
    """
    operator = call.operator
    whole = _past_a_batch_axis({name: call.arguments[name] for name in operator.attributes})
    if operator.body and not operator.batched:
        return whole if whole is not None and bodies().takes_batch(call, whole, mapped, size) else None
    return whole if operator.batched == BROADCASTING or set(mapped) <= set(operator.batched) else None


def _past_a_batch_axis(attributes: Mapping[str, Any]) -> dict[str, Any] | None:
    if (axis := attributes.get("axis", -1)) is None:
        return None  # It stands for every axis, and the batch is not one of those.
    shifted = tuple(each + (each >= 0) for each in axis) if isinstance(axis, tuple) else axis + (axis >= 0)
    return {name: shifted if name == "axis" else value for name, value in attributes.items()}


def batch_shape(call: Call, shape: Sequence[int]) -> tuple[int, ...]:
    """The shape in which an input with the batch as its first axis goes into the one call."""
    missing = len(call.outputs[0].sizes) + 1 - len(shape) if call.operator.batched == BROADCASTING else 0
    return shape[0], *[1] * missing, *shape[1:]
