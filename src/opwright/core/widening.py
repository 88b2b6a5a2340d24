"""A call on halves as its gradient rules see it, in float32."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from opwright.core.dtypes import DType, float32
from opwright.core.handlers import handler_for
from opwright.core.operator import Call, specs_in
from opwright.core.registry import ow
from opwright.core.spec import Spec


def _is_half(dtype: DType) -> bool:
    return dtype != dtype.compute


def rounds_to_half(call: Call) -> bool:
    """Whether a result is a half, of an operator that takes float32 too."""
    variables = (each.dtype for each in call.operator.inputs.values())
    return any(_is_half(spec.dtype) for spec in call.outputs) and all(
        variable.admits(float32) for variable in variables if any(map(_is_half, variable.choices))
    )


def _widened(value: Any, like: Any) -> Any:
    if isinstance(like, tuple):
        return tuple(map(_widened, value, like))
    if not isinstance(like, Spec) or not _is_half(like.dtype):
        return value
    if isinstance(value, Spec):
        return Spec(like.shape, float32, like.name)
    return ow.astype(value, dtype="float32")


class Widening:
    """What a rule may name, by name. Each tensor is converted when first asked for, and the rules share it.

    So forward mode, which transposes the rules, also adds up their terms before it rounds.
    """

    def __init__(self, call: Call, known: Mapping[str, Any]) -> None:
        operator, half = call.operator, next(spec.dtype for spec in call.outputs if _is_half(spec.dtype))
        given = {name: call.arguments[name] for name in operator.inputs}
        # The operator saw these rounded.
        numbers = {name: half.round(x) for name, x in given.items() if x is not None and not specs_in(x)}
        inputs, results = ({name: _widened(x, x) for name, x in each.items()} for each in (given, call.results))
        self._call, self._known = call, known
        self._likes = given | call.results | {"grad": call.structured(call.outputs)}
        self._ready = numbers | {"call": replace(call, arguments=call.arguments | inputs | numbers, results=results)}

    def __getitem__(self, name: str) -> Any:
        if name not in self._ready:
            self._ready[name] = _widened(self._known[name], self._likes.get(name))
        return self._ready[name]

    @cached_property
    def unrounded(self) -> dict[str, Any]:
        """The outputs, computed again."""
        operator = self._call.operator
        arguments = {name: self[name] for name in (*operator.inputs, *operator.attributes)}
        result = handler_for(arguments, tuple(operator.inputs)).call(operator, arguments, lambda _: None)
        return dict(zip(operator.outputs, result if len(operator.outputs) > 1 else [result], strict=True))
