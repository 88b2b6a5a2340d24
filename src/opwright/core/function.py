"""The `@operator` decorator, which turns a signature and its rules into the function that users call."""

import builtins
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from opwright.core import handlers, registry
from opwright.core.attributes import read_attribute
from opwright.core.cases import Case
from opwright.core.errors import OpError
from opwright.core.groups import SortedIds, extra_names, sortable_inputs, twin_of
from opwright.core.operator import Operator, Rule, parameter_names
from opwright.core.parameters import DTypeVar, Input, Output

Function = TypeVar("Function", bound=Callable[..., Any])
Plan = Callable[..., Any]
Handler = Callable[[Operator, dict[str, Any], Callable[[Plan], None]], Any]


class Keys(NamedTuple):
    """How to tell which calls on one framework's arrays can share a plan."""

    types: tuple[type, ...]
    layout: str
    """Source for what matters of the array `{0}`."""
    state: Callable[[], object] | None = None
    """Gives any global state that matters too, or None while no plan may be used."""


_NUMPY_KEYS = Keys((np.ndarray,), "{0}.dtype, {0}.shape, {0}.strides")


def operator(
    *,
    inputs: Mapping[str, Input | DTypeVar],
    outputs: Mapping[str, Output | DTypeVar],
    shape: Rule,
    lower: Rule,
    oracle: Rule,
    cases: Sequence[Case],
    error_scale: Rule | None = None,
    gradients: Mapping[str, Rule] | None = None,
    batched: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Declare an operator. The decorated function gives its name, parameters and docstring.

    Each rule names the inputs and attributes that it needs. `shape` and `lower` get inputs as specs;
    `lower` may name outputs too. `oracle` gets arrays, with floats widened to float64, and returns the
    exact answer. `error_scale` gets the same, and returns for each element the number of roundings times
    the magnitude of the terms; without it, results must equal the oracle's, rounded once.

    A size that only the data can tell is None in the shape rule's answer; the backends' steps then make the outputs.

    `gradients` has a rule for each input that has one; `core/transforms.py` says what they get. The
    `batched` inputs are those that may together gain a leading axis, which the outputs then gain too.
    """

    def declare(template: Function) -> Function:
        signature = inspect.signature(template, eval_str=True)
        ins = {name: v if isinstance(v, Input) else Input(v) for name, v in inputs.items()}
        outs = {name: v if isinstance(v, Output) else Output(v) for name, v in outputs.items()}
        _check_declaration(signature, ins, outs)
        choosers = {output.dtype.attribute: output.dtype for output in outs.values()}
        attributes = {
            name: read_attribute(parameter, choosers.get(name))
            for name, parameter in signature.parameters.items()
            if name not in ins and name != "out"
        }
        doc = inspect.getdoc(template) or ""
        tensors = (*ins, *(name for name in signature.parameters if name == "out"))
        rules = shape, lower, oracle, error_scale
        declared = Operator(
            template.__name__,
            doc,
            signature,
            ins,
            attributes,
            outs,
            *rules,
            cases,
            gradients or {},
            tuple(batched),
            tensors,
        )
        function = functools.update_wrapper(_dispatching(declared), template)
        registry.register(function)
        return cast(Function, function)

    return declare


def _dispatching(declared: Operator) -> Callable[..., Any]:
    """The operator's function for arrays of any kind."""
    twin = None
    if sortable_inputs(declared):
        twin = _dispatching(twin_of(declared))
        twin.__module__ = twin_of.__module__
        registry.register(twin)
    function = build_function(declared, _by_array_type, twin=twin)
    # `torch.compile` traces this copy instead, and so never depends on the plans and shortcuts of the moment.
    vars(function)["_torchdynamo_inline"] = build_function(declared, _by_array_type, twin=twin)
    return function


def declaration(function: Callable[..., Any]) -> Operator:
    """The declaration behind an operator's function."""
    return cast(Operator, vars(function)["operator"])


def add_shortcut(function: Callable[..., Any], types: Iterable[type], target: Callable[..., Any]) -> None:
    """Send calls whose first tensor has one of these types straight to `target`, which has the same signature."""
    function.__globals__["_shortcuts"].update(dict.fromkeys(types, target))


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


def _by_array_type(declared: Operator, arguments: dict[str, Any], remember: Callable[[Plan], None]) -> Any:
    return handlers.handler_for(arguments, declared.tensor_parameters).call(declared, arguments, remember)


def _forget(plan: Plan) -> None:
    """For a call whose arguments make no key."""


def build_function(
    declared: Operator, handler: Handler, keys: Keys = _NUMPY_KEYS, twin: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """A function with the operator's signature, for which a repeated call is one look-up and a launch.

    It is written out as source, since binding `*args, **kwargs` would take longer than a small kernel.
    A plan may have `learn`, which gives a function that does both in machine code.
    Calls with a `Groups` go to `twin`, which by default has the same handler.
    """
    plans = handlers.new_plan_cache()

    def plan_and_run(key: object, arguments: dict[str, Any]) -> Any:
        remember = _forget if key is None else functools.partial(handlers.keep_plan, plans, key)
        try:
            return handler(declared, arguments, remember)
        except OpError as error:
            error.operator = declared.name
            raise

    def repeat(plan: Plan, given: tuple[Any, ...], attributes: tuple[Any, ...]) -> Any:
        if (learn := getattr(plan, "learn", None)) and (replay := learn(plans, plan, given, attributes)):
            scope["_replay"] = replay
        return plan(*given)

    parameters = declared.signature.parameters
    keywords = [name for name in parameters if name not in declared.inputs]
    first, tensor = next(iter(declared.inputs.items()))
    if tensor.presence == "dynamic":
        first = f"({first}[0] if {first}.__class__ in (list, tuple) and {first} else None)"
    elif tensor.number and len(declared.inputs) > 1:
        first = f"({list(declared.inputs)[1]} if {first}.__class__ in (int, float) else {first})"
    groups = _handing_over_groups(declared, first, keywords)
    given = ", ".join(["out" if declared.takes_out else "None", *declared.inputs])
    attributes = "".join(f"{name}, " for name in declared.attributes)
    keyed, quickly = f"type({first}) in _types", _has_ndarray(declared) if keys is _NUMPY_KEYS else "False"
    if keys.state:
        keyed, quickly = f"_now is not None and {keyed}", "(_now := _state()) is not None"
        attributes += "_now,"
    source = f"""
def function({", ".join([*declared.inputs, *(["*"] if keywords else []), *keywords])}):
    if ({quickly}) and (_result := _replay({given}, {attributes})) is not None:
        return _result{groups}
    _key = _plan = None
    if {keyed}:
        try:
            _key = ({", ".join(_key_parts(declared, keys))},)
            _plan = _find(_key)
        except (AttributeError, IndexError, TypeError, RuntimeError):
            _key = None
    elif (_shortcut := _shortcuts.get(type({first}))) is not None:
        return _shortcut({", ".join([*declared.inputs, *(f"{name}={name}" for name in keywords)])})
    if _plan is None:
        return _plan_and_run(_key, {{{", ".join(f"{name!r}: {name}" for name in parameters)}}})
    return _repeat(_plan, ({given}), ({attributes}))
"""
    scope: dict[str, Any] = {
        "__builtins__": vars(builtins),
        "_find": plans.get,
        "_plan_and_run": plan_and_run,
        "_types": keys.types,
        "_state": keys.state,
        "_shortcuts": {},
        "_repeat": repeat,
        "_replay": lambda *_: None,
        "_ndarray": np.ndarray,
    }
    if sortable_inputs(declared):
        twin = twin or build_function(twin_of(declared), handler, keys)
        scope |= {"_twin": twin, "_SortedIds": SortedIds, "_OpError": OpError, "_name": declared.name}
    # Each function has a copy of the code, since CPython and `torch.compile` both keep what they learn there.
    name = declared.name
    code = _compiled(source).replace(co_name=name, co_qualname=name, co_filename=f"<operator {name}>")
    function = FunctionType(code, scope)
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    function.__defaults__ = tuple(defaults[name] for name in declared.inputs if name in defaults)
    function.__kwdefaults__ = {name: defaults[name] for name in keywords if name in defaults}
    vars(function)["operator"] = declared
    return function


@functools.cache
def _compiled(source: str) -> CodeType:
    """The code of the one function in the source. Many operators have the same."""
    return next(each for each in compile(source, "", "exec").co_consts if isinstance(each, CodeType))


def _has_ndarray(declared: Operator) -> str:
    """Source for a quick test that keeps other frameworks' tracers away from the replayer."""
    (first, tensor), *others = declared.inputs.items()
    if tensor.presence == "dynamic":
        return f"type({first}) in (list, tuple) and {first} and type({first}[0]) is _ndarray"
    names = [first, others[0][0]] if tensor.number and others else [first]
    return " or ".join(f"type({name}) is _ndarray" for name in names)


def _handing_over_groups(declared: Operator, first: str, keywords: list[str]) -> str:
    """Source that passes a call to the twin if any of its indices are a `Groups`."""
    sortable = sortable_inputs(declared)
    if not sortable:
        return ""
    lines = [f"if {' or '.join(f'isinstance({name}, _SortedIds)' for name in sortable)}:"]
    for name, rule in sortable.items():
        order, offsets = extra_names(name)
        lines += [f"    {order} = {offsets} = None", f"    if isinstance({name}, _SortedIds):"]
        if "size" in parameter_names(rule)[0]:
            lines.append(f"        size = {name}._size if size is None else size")
        lines.append(f"        {name}, {order}, {offsets} = {name}._beside({first})")
    arguments = ", ".join([*twin_of(declared).inputs, *(f"{name}={name}" for name in keywords)])
    lines += ["    try:", f"        return _twin({arguments})", "    except _OpError as _error:"]
    lines += ["        _error.operator = _name", "        raise"]
    return "".join(f"\n    {line}" for line in lines)


def _key_parts(declared: Operator, keys: Keys) -> list[str]:
    """Source for all that a plan depends on. Types count too, because 1, 1.0 and True are equal."""

    def layout(name: str) -> str:
        return f"{name}.__class__, {keys.layout.format(name)}"

    parts = ["_now"] if keys.state else []
    for name, tensor in declared.inputs.items():
        if tensor.presence == "dynamic":
            parts.append(f"{name}.__class__, (*[({layout('_each')}) for _each in {name}[:]],)")
        elif tensor.number or tensor.presence == "optional":
            # A zero goes by its text, since 0.0 equals -0.0.
            other = f"{name} if {name}.__class__ is not float or {name} else str({name})"
            parts.append(f"{name}.__class__, ({layout(name)}) if {name}.__class__ in _types else {other}")
        else:
            parts.append(layout(name))
    for name, attribute in declared.attributes.items():
        if attribute.kind == "ints":
            items = f"(*{name}[:], *[_each.__class__ for _each in {name}])"
            parts.append(f"{name}.__class__, {name} if {name} is None or {name}.__class__ is int else {items}")
        elif attribute.kind == "float":
            parts.append(f"{name}.__class__, {name}, {name}.__class__ is int or str({name})")
        else:
            parts.append(f"{name}.__class__, {name}")
    if declared.takes_out:
        parts.append(f"None if out is None else ({layout('out')})")
    return parts
