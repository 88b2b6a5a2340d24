"""The function behind an operator, written out as source: it replays a call, or hands it to a handler."""

import builtins
import functools
import re
import textwrap
from collections.abc import Callable, Iterable
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from opwright.core.attributes import is_plain
from opwright.core.errors import ArgumentTypeError, OpError
from opwright.core.groups import SortedIds, extra_names, refuse_form, sortable_inputs, twin_of
from opwright.core.handlers import has_columns
from opwright.core.misuse import given_by_position
from opwright.core.operator import Operator, Operators, parameter_names
from opwright.core.registry import LOADERS

Replay = Callable[..., Any]
"""Takes `out`, the inputs and the attributes, and gives the result, or None for a call that it cannot serve."""
Handler = Callable[[Operator, dict[str, Any], Callable[[Replay], None]], Any]

# Parameters between the inputs and the keywords, which catch what is given by position. `*args` would slow each call.
_SPARE = ("_spare0", "_spare1", "_spare2", "_spare3")
_UNLESS_REFUSED = """
    except _OpError:
        raise
    except BaseException:
        _interrupted(out)
        raise
"""


def build_function(
    declared: Operator,
    handler: Handler,
    state: Callable[[], object] | None = None,
    twin: Callable[..., Any] | None = None,
    operators: Operators | None = None,
    interrupted: Callable[[Any], None] | None = None,
) -> Callable[..., Any]:
    """A function with the operator's signature, which first tries the replay that its handler has given it.

    It is written out as source, since binding `*args, **kwargs` would take longer than a small kernel.
    Without `state` it replays calls on NumPy arrays. With it, it replays any call for which that gives something other
    than None, which is then one more argument. Calls with a `Groups` go to `twin`, by default with the same handler.
    With `operators` it is a function for users, and has the operator's front and its named results.
    `interrupted` gets the `out` of a call that was neither finished nor refused.
    """
    required = [attribute for attribute in declared.attributes.values() if attribute.required]

    def handle(arguments: dict[str, Any]) -> Any:
        try:
            for attribute in required:
                if arguments[attribute.name] is attribute.default:
                    raise ArgumentTypeError(attribute.name, "is missing", attribute.expected)
            if state is None and has_columns(arguments, declared.inputs):
                return LOADERS["columns"]().call(function, declared, arguments)
            return handler(declared, arguments, remember)
        except OpError as error:
            error.operator = declared.name
            raise

    def remember(replay: Replay) -> None:
        scope["_replay"] = replay

    def by_front(arguments: dict[str, Any]) -> Any:
        assert declared.front and operators
        try:
            if has_columns(arguments, declared.inputs):
                return LOADERS["columns"]().call(function, declared, arguments)
            return declared.front.call(operators, declared, arguments)
        except OpError as error:
            error.operator = declared.name
            raise

    front = declared.front if operators else None
    parameters = ((front and declared.public_signature) or declared.signature).parameters
    all_keywords = [name for name in parameters if name not in declared.inputs]
    keywords = [name for name in all_keywords if name in declared.signature.parameters]
    first, tensor = next(iter(declared.inputs.items()))
    if tensor.presence == "dynamic":
        first = f"({first}[0] if {first}.__class__ in (list, tuple) and {first} else None)"
    elif tensor.number and len(declared.inputs) > 1:
        first = f"({list(declared.inputs)[1]} if {first}.__class__ in (int, float) else {first})"
    by_name = _as_dict(declared.signature.parameters)
    groups = _handing_over_groups(declared, first, keywords, by_name)
    tuples = _handing_over_tuples(declared, keywords)
    given = ", ".join(["out" if declared.takes_out else "None", *declared.inputs])
    attributes = "".join(f"{name}, " for name in declared.attributes)
    quickly, now = ("(_now := _state()) is not None", "_now") if state else (_has_ndarray(declared), "")
    if front:
        quickly = " and ".join([*(f"{name} is {parameters[name].default}" for name in front.options), f"({quickly})"])
        takes = f"_takes({', '.join(parameter_names(front.takes)[0])})"
        groups = f"\n    if {takes}:\n        return _by_front({_as_dict(parameters)}){groups}"
    body = f"""
    if {_SPARE[0]} is not _absent:
        raise _by_position({", ".join(_SPARE)})
    if (_tries := {quickly}) and (_result := _replay({given}, {attributes}{now})) is not None:
        return _result{groups}{tuples}
    if _tries and (_plain := _as_plain({attributes})) and (_result := _replay({given}, *_plain, {now})) is not None:
        return _result
    if (_shortcut := _shortcuts.get(type({first}))) is not None:
        return _shortcut({", ".join([*declared.inputs, *(f"{name}={name}" for name in keywords)])})
    return _handle({by_name})
"""
    if operators and hasattr(declared.signature.return_annotation, "_fields"):
        body = _naming_results(body)
    if interrupted and declared.takes_out:
        body = f"\n    try:{textwrap.indent(body, '    ')}{_UNLESS_REFUSED}"
    source = f"""def function({", ".join([*declared.inputs, *_SPARE, *all_keywords])}):{body}"""
    scope: dict[str, Any] = {
        "__builtins__": vars(builtins),
        "_handle": handle,
        "_absent": Parameter.empty,
        "_by_position": functools.partial(given_by_position, declared),
        "_state": state,
        "_interrupted": interrupted,
        "_OpError": OpError,
        "_shortcuts": {},
        "_replay": lambda *_: None,
        "_as_plain": functools.partial(_as_plain, declared),
        "_ndarray": np.ndarray,
        "_Named": declared.signature.return_annotation,
        "_new_tuple": tuple.__new__,
        "_takes": front and front.takes,
        "_by_front": by_front,
        "_refuse_form": functools.partial(refuse_form, declared.name),
    }
    if sortable_inputs(declared):
        twin = twin or build_function(twin_of(declared), handler, state, interrupted=interrupted)
        scope |= {"_twin": twin, "_SortedIds": SortedIds, "_name": declared.name}
        scope["_has_columns"] = lambda arguments: state is None and has_columns(arguments, declared.inputs)
    if tensor.for_tuple:
        other = build_function(vars(tensor.for_tuple)["operator"], handler, state)
        scope |= {
            "_for_tuple": other,
            "_SCALARS": (int, float, complex, str, bytes, np.generic),
            "_name": declared.name,
        }
    # Each function has a copy of the code, since CPython and `torch.compile` both keep what they learn there.
    name = declared.name
    code = _compiled(source).replace(co_name=name, co_qualname=name, co_filename=f"<operator {name}>")
    function = FunctionType(code, scope)
    # A required attribute has `empty`, or Python would refuse a call that gives it by position before we could.
    function.__defaults__ = (
        *(parameters[name].default for name in declared.inputs if parameters[name].default is not Parameter.empty),
        *[Parameter.empty] * len(_SPARE),
        *(parameters[name].default for name in all_keywords),
    )
    vars(function)["operator"] = declared
    return function


def _naming_results(body: str) -> str:
    """Adaptors give plain tuples. The quick ways, which `torch.compile` never takes, skip the class's own `__new__`."""
    body = re.sub(r"return (_result|_shortcut\(.*)", r"return _new_tuple(_Named, \1)", body)
    return re.sub(r"return (?!_new_tuple)(.*)", r"return _Named(*\1)", body)


def _as_dict(names: Iterable[str]) -> str:
    return "{" + ", ".join(f"{name!r}: {name}" for name in names) + "}"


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


def _handing_over_groups(declared: Operator, first: str, keywords: list[str], by_name: str) -> str:
    """Source that passes a call to the twin if any of its indices are a `Groups`."""
    sortable = sortable_inputs(declared)
    if not sortable:
        return ""
    lines = [f"if {' or '.join(f'isinstance({name}, _SortedIds)' for name in sortable)}:"]
    # The twin would not see the labels of a column that they were made from.
    labelled = " or ".join(f"isinstance({name}, _SortedIds) and {name}._axes" for name in sortable)
    lines += [f"    if ({labelled}) and _has_columns({by_name}):", f"        return _handle({by_name})"]
    for name, rule in sortable.items():
        order, offsets = extra_names(name)
        lines += [f"    {order} = {offsets} = None", f"    if isinstance({name}, _SortedIds):"]
        lines += [f"        if {name}._form is not None:", f"            _refuse_form({name!r})"]
        if "size" in parameter_names(rule)[0]:
            lines.append(f"        size = {name}._size if size is None else size")
        lines.append(f"        {name}, {order}, {offsets} = {name}._beside({first})")
    arguments = ", ".join([*twin_of(declared).inputs, *(f"{name}={name}" for name in keywords)])
    return _ending_in(lines, f"_twin({arguments})")


def _handing_over_tuples(declared: Operator, keywords: list[str]) -> str:
    """Source that passes a call on if its first input is a tuple of tensors, and not of scalars."""
    first, tensor = next(iter(declared.inputs.items()))
    arguments = ", ".join([*declared.inputs, *(f"{name}={name}" for name in keywords)])
    test = f"if isinstance({first}, tuple) and not ({first} and isinstance({first}[0], _SCALARS)):"
    return _ending_in([test], f"_for_tuple({arguments})") if tensor.for_tuple else ""


def _ending_in(lines: list[str], call: str) -> str:
    """A block that goes on to return another function's result, and to raise its errors as its own."""
    end = "    try:", f"        return {call}", "    except _OpError as _error:", "        _error.operator = _name"
    return "".join(f"\n    {line}" for line in (*lines, *end, "        raise"))


def _as_plain(declared: Operator, *attributes: Any) -> list[Any] | None:
    """For a second try, if any needs converting. A size is often a NumPy integer, such as `ids.max() + 1`."""
    if all(map(is_plain, attributes)):
        return None
    try:
        return [each.plain(value) for each, value in zip(declared.attributes.values(), attributes, strict=True)]
    except OpError:
        return None  # The handler reports it, in its turn.


def add_shortcut(function: Callable[..., Any], types: Iterable[type], target: Callable[..., Any]) -> None:
    """Send calls whose first tensor has one of these types straight to `target`, which has the same signature."""
    function.__globals__["_shortcuts"].update(dict.fromkeys(types, target))
