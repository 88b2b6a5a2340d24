"""The function behind an operator, written out as source: it replays a call, or hands it to a handler."""

import builtins
import functools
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
from opwright.core.operator import Front, Operator, Operators, parameter_names
from opwright.core.registry import LOADERS

Replay = Callable[..., Any]
"""Takes `out`, the inputs and the attributes, and gives the result, or None for a call that it cannot serve."""
Handler = Callable[[Operator, dict[str, Any], Callable[[Replay], None]], Any]

# Parameters between the inputs and the keywords, which catch what is given by position. `*args` would slow each call.
_SPARE = ("_spare0", "_spare1", "_spare2", "_spare3")
_UNLESS_REFUSED = ["except _OpError:", "    raise", "except BaseException:", "    _interrupted(out)", "    raise"]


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

    front = declared.front if operators else None

    def takes_columns(arguments: dict[str, Any]) -> bool:
        return state is None and has_columns(arguments, declared.inputs)

    def handle(arguments: dict[str, Any], by_front: bool = False) -> Any:
        try:
            for attribute in required:
                if arguments[attribute.name] is attribute.default:
                    raise ArgumentTypeError(attribute.name, "is missing", attribute.expected)
            if takes_columns(arguments):
                return LOADERS["columns"]().call(function, declared, arguments)
            if by_front and front and operators:
                return front.call(operators, declared, arguments)
            return handler(declared, arguments, remember)
        except OpError as error:
            error.operator = declared.name
            raise

    def remember(replay: Replay) -> None:
        scope["_replay"] = replay

    parameters = ((front and declared.public_signature) or declared.signature).parameters
    all_keywords = [name for name in parameters if name not in declared.inputs]
    names_results = operators is not None and hasattr(declared.signature.return_annotation, "_fields")
    body = _Body(declared, front, names_results).lines(has_state=state is not None)
    if interrupted and declared.takes_out:
        body = [*_block("try:", *body), *_UNLESS_REFUSED]
    source = "\n".join(_block(f"def function({', '.join([*declared.inputs, *_SPARE, *all_keywords])}):", *body))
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
        "_name": declared.name,
        "_refuse_form": functools.partial(refuse_form, declared.name),
    }
    if sortable_inputs(declared):
        twin = twin or build_function(twin_of(declared), handler, state, interrupted=interrupted)
        scope.update(_twin=twin, _SortedIds=SortedIds, _takes_columns=takes_columns)
    if for_tuple := next(iter(declared.inputs.values())).for_tuple:
        scope["_for_tuple"] = build_function(vars(for_tuple)["operator"], handler, state)
        scope["_SCALARS"] = int, float, complex, str, bytes, np.generic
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


class _Body:
    """The lines of an operator's function. The names that start with `_` are those of `build_function`'s scope."""

    def __init__(self, declared: Operator, front: Front | None, names_results: bool) -> None:
        self.declared, self.front, self.names_results = declared, front, names_results
        self.by_name = _as_dict(declared.signature.parameters)
        (first, tensor), *others = declared.inputs.items()
        # The array whose type decides, and a quick test that keeps other frameworks' tracers away from the replayer.
        self.leader, self.has_ndarray = first, f"type({first}) is _ndarray"
        if tensor.presence == "dynamic":
            self.leader = f"({first}[0] if {first}.__class__ in (list, tuple) and {first} else None)"
            self.has_ndarray = f"type({first}) in (list, tuple) and {first} and type({first}[0]) is _ndarray"
        elif tensor.number and others:
            self.leader = f"({others[0][0]} if {first}.__class__ in (int, float) else {first})"
            self.has_ndarray += f" or type({others[0][0]}) is _ndarray"

    def lines(self, *, has_state: bool) -> list[str]:
        declared, front, by_front = self.declared, self.front, []
        given = ", ".join(["out" if declared.takes_out else "None", *declared.inputs])
        attributes = "".join(f"{name}, " for name in declared.attributes)
        tries, now = ("(_now := _state()) is not None", "_now") if has_state else (self.has_ndarray, "")
        if front and declared.public_signature:
            public = declared.public_signature.parameters
            tries = " and ".join([*(f"{name} is {public[name].default}" for name in front.options), f"({tries})"])
            takes = f"if _takes({', '.join(parameter_names(front.takes)[0])}):"
            by_front = _block(takes, self._return(f"_handle({_as_dict(public)}, True)"))
        replayed = self._return("_result", quickly=True)
        return [
            *_block(f"if {_SPARE[0]} is not _absent:", f"raise _by_position({', '.join(_SPARE)})"),
            *_block(
                f"if (_tries := {tries}) and (_result := _replay({given}, {attributes}{now})) is not None:", replayed
            ),
            *by_front,
            *self._handing_over_groups(),
            *self._handing_over_tuples(),
            f"if _tries and (_plain := _as_plain({attributes})):",
            f"    if (_result := _replay({given}, *_plain, {now})) is not None:",
            f"        {replayed}",
            f"if (_shortcut := _shortcuts.get(type({self.leader}))) is not None:",
            f"    {self._return(self._call('_shortcut', declared), quickly=True)}",
            self._return(f"_handle({self.by_name})"),
        ]

    def _return(self, result: str, *, quickly: bool = False) -> str:
        """Adaptors give plain tuples. The quick ways, which `torch.compile` never takes, skip the class's `__new__`."""
        if not self.names_results:
            return f"return {result}"
        return f"return _new_tuple(_Named, {result})" if quickly else f"return _Named(*{result})"

    def _call(self, function: str, operator: Operator) -> str:
        keywords = [f"{name}={name}" for name in self.declared.signature.parameters if name not in operator.inputs]
        return f"{function}({', '.join([*operator.inputs, *keywords])})"

    def _as_own(self, call: str) -> list[str]:
        """Return another function's result, and raise its errors as this one's."""
        return [
            *_block("try:", self._return(call)),
            *_block("except _OpError as _error:", "_error.operator = _name", "raise"),
        ]

    def _handing_over_groups(self) -> list[str]:
        """To the twin, if any of the indices are a `Groups`."""
        if not (sortable := sortable_inputs(self.declared)):
            return []
        # The twin would not see the labels of a column that they were made from.
        labelled = " or ".join(f"isinstance({name}, _SortedIds) and {name}._axes" for name in sortable)
        lines = _block(f"if ({labelled}) and _takes_columns({self.by_name}):", self._return(f"_handle({self.by_name})"))
        for name, rule in sortable.items():
            order, offsets = extra_names(name)
            lines.append(f"{order} = {offsets} = None")
            lines += _block(
                f"if isinstance({name}, _SortedIds):",
                *_block(f"if {name}._form is not None:", f"_refuse_form({name!r})"),
                *[f"size = {name}._size if size is None else size"] * ("size" in parameter_names(rule)[0]),
                f"{name}, {order}, {offsets} = {name}._beside({self.leader})",
            )
        test = " or ".join(f"isinstance({name}, _SortedIds)" for name in sortable)
        return _block(f"if {test}:", *lines, *self._as_own(self._call("_twin", twin_of(self.declared))))

    def _handing_over_tuples(self) -> list[str]:
        """If the first input is a tuple of tensors, and not of scalars."""
        first, tensor = next(iter(self.declared.inputs.items()))
        test = f"if isinstance({first}, tuple) and not ({first} and isinstance({first}[0], _SCALARS)):"
        return _block(test, *self._as_own(self._call("_for_tuple", self.declared))) if tensor.for_tuple else []


def _block(head: str, *lines: str) -> list[str]:
    return [head, *(f"    {line}" for line in lines)]


def _as_dict(names: Iterable[str]) -> str:
    return "{" + ", ".join(f"{name!r}: {name}" for name in names) + "}"


@functools.cache
def _compiled(source: str) -> CodeType:
    """The code of the one function in the source. Many operators have the same."""
    return next(each for each in compile(source, "", "exec").co_consts if isinstance(each, CodeType))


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
