"""The `@composite` decorator, for an operator whose body calls other operators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opwright.core.cases import Case
from opwright.core.function import Function, function_for, read_declaration
from opwright.core.operator import Operator, Rule
from opwright.core.parameters import DTypeVar, Input, Output
from opwright.core.registry import bodies
from opwright.core.transforms import from_body


def composite(
    *,
    inputs: Mapping[str, Input | DTypeVar],
    outputs: Mapping[str, Output | DTypeVar],
    oracle: Rule,
    cases: Sequence[Case],
    shape: Rule | None = None,
    error_scale: Rule | None = None,
    gradients: Mapping[str, Rule | None] | None = None,
    batched: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Declare an operator as `operator` does, but by the decorated function's body, which calls other operators.

    The body gets graph values, with halves widened to float32, and its floats are rounded once to the declared dtypes.
    The shapes, the batching and the gradient of each input follow from it, unless they are given. An input whose
    rule is None has no gradient.
    """

    def declare(body: Function) -> Function:
        def shape_of_body(**arguments: Any) -> Any:
            return bodies().shapes(declared, arguments)

        plain = read_declaration(body, inputs, outputs, shape or shape_of_body, oracle, error_scale, cases, batched)
        if any(tensor.groups for tensor in plain.inputs.values()):
            raise TypeError("no input of a composite can take a Groups")
        varying = [name for name, each in plain.inputs.items() if _may_vary(each)]
        derived = dict.fromkeys(varying, from_body) if any(map(_may_vary, plain.outputs.values())) else {}
        rules = {name: rule for name, rule in {**derived, **(gradients or {})}.items() if rule is not None}
        declared: Operator = replace(plain, body=body, gradients=rules)
        return function_for(declared, body)

    return declare


def _may_vary(tensor: Input | Output) -> bool:
    return any(each.part.kind == "float" for each in tensor.dtype.choices)
