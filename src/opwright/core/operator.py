"""An operator's declaration, and the checks and inference that follow from it."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, singledispatch
from typing import Any

from opwright.core.attributes import Attribute
from opwright.core.cases import Case
from opwright.core.dtypes import DType
from opwright.core.errors import DeclarationError, DTypeError, OpError, ShapeError
from opwright.core.parameters import DTypeVar, Input, Output
from opwright.core.promotion import promoted
from opwright.core.spec import Spec
from opwright.core.symbols import fixed

Rule = Callable[..., Any]


@cache
def parameter_names(rule: Rule) -> tuple[tuple[str, ...], bool]:
    """What a rule names, and whether it takes `**rest` too."""
    parameters = inspect.signature(rule).parameters.values()
    names = tuple(each.name for each in parameters if each.kind is not each.VAR_KEYWORD)
    return names, len(names) < len(parameters)


def naming(rule: Rule, names: Sequence[str], *, takes_rest: bool = False) -> Rule:
    """A rule that takes `**arguments`, made to name these."""
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in dict.fromkeys(names)]
    rest = [inspect.Parameter("rest", inspect.Parameter.VAR_KEYWORD)] * takes_rest
    vars(rule)["__signature__"] = inspect.Signature(parameters + rest)
    return rule


def apply_rule(rule: Rule, arguments: Mapping[str, Any]) -> Any:
    """Call a rule with those arguments that it names."""
    names, takes_rest = parameter_names(rule)
    try:
        named = arguments if takes_rest else {name: arguments[name] for name in names}
    except KeyError as error:
        raise DeclarationError("a rule", f"names {error.args[0]}", f"any of {', '.join(arguments)}") from None
    return rule(**named)


def apply_to_sizes(rule: Rule, arguments: Mapping[str, Any]) -> Any:
    """`apply_rule`, for a user's rule that may need plain integers where a rehearsal gives it symbols."""
    try:
        return apply_rule(rule, arguments)
    except (TypeError, AssertionError):
        if str(getattr(rule, "__module__", "")).startswith("opwright."):
            raise
    return apply_rule(rule, {name: _with_fixed_sizes(value) for name, value in arguments.items()})


def _with_fixed_sizes(value: Any) -> Any:
    if type(value) is Spec:
        return Spec(fixed(value.shape), value.dtype, value.name)
    return tuple(map(_with_fixed_sizes, value)) if type(value) is tuple else fixed(value)


def specs_in(value: Any) -> tuple[Spec, ...]:
    """The tensors in one argument: none for None or a number, several for a dynamic one."""
    return (value,) if isinstance(value, Spec) else value if isinstance(value, tuple) else ()


@dataclass(frozen=True)
class Composition:
    """What a composite has in place of a loop. No backend runs it: the `graph` folder expands the body."""

    inputs: tuple[Spec, ...]


@dataclass(frozen=True)
class Call:
    """A checked call, without its data."""

    operator: "Operator"
    arguments: dict[str, Any]
    """By name: inputs as specs, attributes normalised."""
    results: dict[str, Spec | tuple[Spec, ...]]

    @property
    def outputs(self) -> tuple[Spec, ...]:
        return tuple(spec for result in self.results.values() for spec in specs_in(result))

    @property
    def sized_by_data(self) -> bool:
        """Whether, with every input's shape known, a size of the outputs is not. All such sizes are one number."""
        return any(size is None for result in self.results.values() for y in specs_in(result)[:1] for size in y.sizes)

    def with_sizes(self, outputs: Sequence[Any]) -> "Call":
        """The call, with the shapes that its outputs turned out to have."""
        specs = [Spec(y.shape, spec.dtype, spec.name) for y, spec in zip(outputs, self.outputs, strict=True)]
        results = self.structured(specs)
        return replace(
            self, results=dict(zip(self.results, results if len(self.results) > 1 else [results], strict=True))
        )

    def structured(self, outputs: Sequence[Any]) -> Any:
        """A value for each of `outputs`, arranged as the operator's function returns them."""
        rest = iter(outputs)
        results = [next(rest) if isinstance(r, Spec) else tuple(next(rest) for _ in r) for r in self.results.values()]
        return results[0] if len(results) == 1 else tuple(results)

    def lower(self) -> Any:
        """The loop that computes the outputs, checked against them and the inputs. Every shape must be known."""
        if self.operator.body:
            return Composition(tuple(spec for name in self.operator.inputs for spec in specs_in(self.arguments[name])))
        try:
            if self.operator.lower is None:
                expected = "a call on NumPy arrays outside graphs and fused functions, or a declaration with `lower`"
                raise DeclarationError("the operator", "has no kernels", expected)
            loop = apply_to_sizes(self.operator.lower, self.arguments | self.results)
            check_loop(loop, self)
        except OpError as error:
            error.operator = self.operator.name
            raise
        except TypeError as error:  # Loops and expressions refuse in this way what does not fit together.
            fault = DeclarationError("lower", f"fails: {error}", "a loop that fits the inputs and the declared outputs")
            fault.operator = self.operator.name
            raise fault from error
        return loop


@singledispatch
def check_loop(loop: object, call: Call) -> None:
    """Refuse a loop that would not read and write just the call's tensors. `loops/checks.py` registers each kind."""
    raise DeclarationError("lower", f"gives a {type(loop).__name__}", "one of the loops that opwright.loops checks")


Operators = Callable[[str], Callable[..., Any]]
"""Gives an operator's function by name, on the backend of the call."""


@dataclass(frozen=True)
class Front:
    """Serves some calls of an operator's function by other calls, before any adaptor sees them."""

    takes: Rule
    """Whether it serves a call, by the arguments that this names, as they were given."""
    call: Callable[[Operators, "Operator", dict[str, Any]], Any]
    options: tuple[str, ...]
    """Keywords that only the front knows, which default to None or False. They are not attributes."""
    attributes: Mapping[str, Any]
    """The annotations of the attributes for which the function takes more than the operator does."""


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    doc: str
    signature: inspect.Signature
    inputs: dict[str, Input]
    attributes: dict[str, Attribute]
    outputs: dict[str, Output]
    shape: Rule
    lower: Rule | None
    oracle: Rule
    error_scale: Rule | None
    cases: Sequence[Case]
    gradients: Mapping[str, Rule]
    batched: tuple[str, ...]
    tensor_parameters: tuple[str, ...]
    """The inputs, and `out` if there is one."""
    body: Rule | None = None
    """A composite's, which stands in place of `lower`."""
    front: Front | None = None
    public_signature: inspect.Signature | None = None
    """If there is a front, the signature with its options."""

    @property
    def has_kernels(self) -> bool:
        return self.lower is not None or self.body is not None

    @property
    def takes_out(self) -> bool:
        return "out" in self.signature.parameters

    @property
    def tensors(self) -> dict[str, Input | Output]:
        return {**self.inputs, **self.outputs}

    def dtype_combinations(self, *, beyond_numbers: bool = False) -> Iterator[dict[str, DType]]:
        """Each supported choice of dtypes, by tensor name and by the name of any attribute that chooses.

        Only NumPy has times and strings, so samples of those come only `beyond_numbers`.
        """
        variables = list(dict.fromkeys(each.dtype for each in self.tensors.values() if not each.dtype.rule))
        for choice in itertools.product(*(each.tested if beyond_numbers else each.choices for each in variables)):
            chosen = dict(zip(variables, choice, strict=True))
            by_attribute = {v.attribute: dtype for v, dtype in chosen.items() if v.attribute}
            for output in self.outputs.values():
                if output.dtype.rule:
                    chosen[output.dtype] = apply_rule(output.dtype.rule, self._defaults(chosen) | by_attribute)
            yield {name: chosen[tensor.dtype] for name, tensor in self.tensors.items()} | by_attribute

    def _defaults(self, chosen: Mapping[DTypeVar, DType]) -> dict[str, Any]:
        arguments: dict[str, Any] = {name: each.default for name, each in self.attributes.items()}
        for name, tensor in self.inputs.items():
            spec = Spec(None, chosen[tensor.dtype], name)
            arguments[name] = (spec,) if tensor.presence == "dynamic" else spec
        return arguments

    def infer(self, *inputs: Any, **attributes: Any) -> Any:
        """The specs of the results for these input specs, whose sizes and ranks may be unknown."""
        bound = self.signature.bind(*inputs, **attributes)
        bound.apply_defaults()
        results = tuple(self.check(bound.arguments).results.values())
        return results[0] if len(results) == 1 else results

    def check(self, arguments: Mapping[str, Any]) -> Call:
        """Check a call whose inputs are given as specs. Attributes left out take their defaults."""
        try:
            checked = {name: _named(arguments.get(name), name) for name in self.inputs}
            for name, attribute in self.attributes.items():
                if attribute.required and name not in arguments:
                    raise ShapeError(name, "is missing", attribute.expected)
                checked[name] = attribute.normalise(arguments.get(name, attribute.default))
            return Call(self, checked, self._results(checked, self._choose_dtypes(checked)))
        except OpError as error:
            error.operator = self.name
            raise

    def _choose_dtypes(self, arguments: Mapping[str, Any]) -> dict[DTypeVar, DType]:
        first: dict[DTypeVar, Spec] = {}
        for name, tensor in self.inputs.items():
            if tensor.presence == "dynamic" and not arguments[name]:
                raise ShapeError(name, "is empty", "at least one tensor")
            for spec in specs_in(arguments[name]):
                model = first.setdefault(tensor.dtype, spec)
                if spec.dtype != model.dtype and not (tensor.dtype.promotes or tensor.dtype.mixed):
                    raise DTypeError(spec.name, f"has dtype {spec.dtype}", f"{model.name}'s, {model.dtype}")
                if not tensor.dtype.admits(spec.dtype) and not (tensor.dtype.promotes and spec.dtype.kind == "bool"):
                    advice = f"; convert strings with {spec.name}.astype(str)" * (spec.dtype == "object")
                    raise DTypeError(spec.name, f"has dtype {spec.dtype}", f"{tensor.dtype}{advice}")
        return {
            variable: self._promoted(variable, arguments, spec.name) if variable.promotes else spec.dtype
            for variable, spec in first.items()
        }

    def _promoted(self, variable: DTypeVar, arguments: Mapping[str, Any], name: str) -> DType:
        values = [arguments[each] for each, tensor in self.inputs.items() if tensor.dtype is variable]
        dtype = promoted(*(item for value in values for item in specs_in(value) or (value,)))
        if not variable.admits(dtype):
            raise DTypeError(name, f"and the other operands promote to {dtype}", str(variable))
        return dtype

    def _results(self, arguments: dict[str, Any], chosen: dict[DTypeVar, DType]) -> dict[str, Any]:
        shapes = apply_to_sizes(self.shape, arguments)
        if len(self.outputs) == 1:
            shapes = [shapes]
        elif not isinstance(shapes, tuple | list) or len(shapes) != len(self.outputs):
            raise DeclarationError("shape", f"gives {shapes!r}", f"a shape for each of {', '.join(self.outputs)}")
        results: dict[str, Any] = {}
        for (name, output), shape in zip(self.outputs.items(), shapes, strict=True):
            if isinstance(shape, int | float | Spec):
                raise DeclarationError("shape", f"gives {shape!r} for {name}", "a tuple of sizes")
            variable = output.dtype
            dtype = arguments[variable.attribute] if variable.attribute else chosen.get(variable)
            dtype = apply_rule(variable.rule, arguments) if variable.rule else dtype or variable.choices[0]
            if variable.mixed:
                (models,) = (arguments[each] for each, tensor in self.inputs.items() if tensor.dtype is variable)
                dtype = [x.dtype for x in models]
            if isinstance(dtype, list):  # The rule of a dynamic output may give one for each, too.
                results[name] = tuple(Spec(*each, name) for each in zip(shape, dtype, strict=True))
            elif output.presence == "dynamic":
                # Repeats of one shape share a spec: there may be a million of them.
                distinct = {key: Spec(each, dtype, name) for key, each in {id(each): each for each in shape}.items()}
                results[name] = tuple([distinct[id(each)] for each in shape])
            else:
                results[name] = Spec(shape, dtype, name)
        return results


def _named(value: Any, name: str) -> Any:
    if isinstance(value, Spec):
        return value if value.name == name else Spec(value.shape, value.dtype, name)
    if isinstance(value, tuple | list):
        return tuple(_named(item, f"{name}[{position}]") for position, item in enumerate(value))
    return value
