"""The `@operator` decorator, which turns a signature and its rules into the function that users call."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from opwright.core import handlers, registry
from opwright.core.attributes import read_attribute
from opwright.core.cases import Case
from opwright.core.dispatch import Replay, build_function
from opwright.core.errors import ArgumentTypeError
from opwright.core.groups import sortable_inputs, twin_of
from opwright.core.operator import Front, Operator, Rule
from opwright.core.parameters import DTypeVar, Input, Output

Function = TypeVar("Function", bound=Callable[..., Any])


def operator(
    *,
    inputs: Mapping[str, Input | DTypeVar],
    outputs: Mapping[str, Output | DTypeVar],
    shape: Rule,
    lower: Rule | None = None,
    oracle: Rule,
    cases: Sequence[Case],
    error_scale: Rule | None = None,
    gradients: Mapping[str, Rule] | None = None,
    batched: Sequence[str] = (),
    front: Front | None = None,
) -> Callable[[Function], Function]:
    """Declare an operator. The decorated function gives its name, parameters and docstring.

    Each rule names the inputs and attributes that it needs. `shape` and `lower` get inputs as specs;
    `lower` may name outputs too. `oracle` gets arrays, with floats widened to float64, and returns the
    exact answer. `error_scale` gets the same, and returns for each element the number of roundings times
    the magnitude of the terms; without it, results must equal the oracle's, rounded once.

    Without `lower` the operator has no kernels. It serves to test another's, and on NumPy arrays gives the oracle's
    answer, rounded once.

    A size that only the data can tell is None in the shape rule's answer; the backends' steps then make the outputs.

    `gradients` has a rule for each input that has one; `core/transforms.py` says what they get. The
    `batched` inputs are those that may together gain a leading axis, which the outputs then gain too.

    A `front` rewrites some calls in terms of others, as `ops/groups/options.py` does.
    """

    def declare(template: Function) -> Function:
        plain = read_declaration(template, inputs, outputs, shape, oracle, error_scale, cases, batched, front)
        return function_for(replace(plain, lower=lower, gradients=gradients or {}), template)

    return declare


def read_declaration(
    template: Callable[..., Any],
    inputs: Mapping[str, Input | DTypeVar],
    outputs: Mapping[str, Output | DTypeVar],
    shape: Rule,
    oracle: Rule,
    error_scale: Rule | None,
    cases: Sequence[Case],
    batched: Sequence[str],
    front: Front | None = None,
) -> Operator:
    """The operator with the template's signature, as yet with no kernels and no gradients."""
    signature = public = inspect.signature(template, eval_str=True)
    if front:
        own = [each for name, each in public.parameters.items() if name not in front.options]
        own = [each.replace(annotation=front.attributes.get(each.name, each.annotation)) for each in own]
        signature = public.replace(parameters=own)
    ins = {name: v if isinstance(v, Input) else Input(v) for name, v in inputs.items()}
    outs = {name: v if isinstance(v, Output) else Output(v) for name, v in outputs.items()}
    _check_declaration(signature, ins, outs)
    choosers = {output.dtype.attribute: output.dtype for output in outs.values()}
    attributes = {
        name: read_attribute(parameter, choosers.get(name))
        for name, parameter in signature.parameters.items()
        if name not in ins and name != "out"
    }
    return Operator(
        name=template.__name__,
        doc=inspect.getdoc(template) or "",
        signature=signature,
        inputs=ins,
        attributes=attributes,
        outputs=outs,
        shape=shape,
        lower=None,
        oracle=oracle,
        error_scale=error_scale,
        cases=cases,
        gradients={},
        batched=tuple(batched),
        tensor_parameters=(*ins, *(name for name in signature.parameters if name == "out")),
        front=front,
        public_signature=public if front else None,
    )


def function_for(declared: Operator, template: Function) -> Function:
    """The function that users call, which is known by its name from now on."""
    function = functools.update_wrapper(_dispatching(declared), template)
    registry.register(function)
    return cast(Function, function)


def _dispatching(declared: Operator) -> Callable[..., Any]:
    """The operator's function for arrays of any kind."""
    twin = None
    if sortable_inputs(declared):
        twin = _dispatching(twin_of(declared))
        twin.__module__ = twin_of.__module__
        registry.register(twin)
    function = build_function(declared, _by_array_type, twin=twin, operators=_by_name)
    # `torch.compile` traces this copy instead, and so never depends on the plans and shortcuts of the moment.
    vars(function)["_torchdynamo_inline"] = build_function(declared, _by_array_type, twin=twin, operators=_by_name)
    return function


def _by_name(name: str) -> Callable[..., Any]:
    return registry.FUNCTIONS[name]


def declaration(function: Callable[..., Any]) -> Operator:
    """The declaration behind an operator's function."""
    declared = getattr(function, "operator", None)
    if not isinstance(declared, Operator):
        raise ArgumentTypeError("function", f"is {function!r}", "an operator's function, such as opwright.sum")
    return declared


def _check_declaration(signature: inspect.Signature, inputs: dict[str, Input], outputs: dict[str, Output]) -> None:
    positional = [name for name, p in signature.parameters.items() if p.kind is not p.KEYWORD_ONLY]
    if positional != list(inputs):
        raise TypeError(f"the positional parameters {positional} must be the inputs {list(inputs)}")
    if "out" in signature.parameters and [output.presence for output in outputs.values()] != ["required"]:
        raise TypeError("only an operator with a single output can take `out`")
    chosen = [tensor.dtype for tensor in inputs.values() if tensor.presence != "optional"]
    for name, output in outputs.items():
        variable = output.dtype
        if name in signature.parameters:
            raise TypeError(f"output {name} has the name of a parameter")
        decided = variable.rule or variable in chosen or variable.attribute in signature.parameters
        if len(variable.choices) > 1 and not decided:
            raise TypeError(f"no required input or attribute chooses the dtype of output {name}")


def _by_array_type(declared: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
    return handlers.handler_for(arguments, declared.tensor_parameters).call(declared, arguments, remember)
