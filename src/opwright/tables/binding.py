"""How a row's flat list of tensors becomes a call of an operator."""

import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from opwright.arrays.ndarray import with_backend
from opwright.core.function import declaration
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.groups import GroupSoftmax
from opwright.tables.errors import Unsupported
from opwright.tables.leeway import foreign_expectations
from opwright.tables.reader import name_key
from opwright.testing.bounds import Expected
from opwright.testing.data import draw_input
from opwright.testing.judge import expectations, flatten

Draw = Callable[[np.random.Generator], Array]


@dataclass(frozen=True)
class Binding:
    """A row whose dtypes, shapes and parameters the operator accepts. Arrays are in the row's order."""

    outputs: Sequence[Spec]
    """A size that depends on the data is None."""
    run: Callable[[Sequence[Array]], list[Any]]
    """Our own kernels' outputs. It may write to its arrays."""
    expect: Callable[[Sequence[Array], bool], list[Expected]]
    """What the outputs must hold, given the inputs and whether the kernels are another's."""
    draws: Mapping[int, Draw] = field(default_factory=dict)
    """By position, what makes data for the inputs that uniform values do not suit."""
    check_data: Callable[[Sequence[Array]], object] = lambda arrays: None
    """Raises OpError if an input that has a draw holds values that the operator refuses. It compiles nothing."""
    layout: str = "ND"
    """That of the outputs."""
    takes_extremes: bool = True
    """Whether NaN, the infinities and the ends of an integer's range have an answer that every device shares."""
    takes_ranges: bool = True
    """Whether floats from any range may stand in for those that it draws. Not if ties have no shared answer."""
    scratch: Sequence[Spec] = ()
    """Tables that the call makes, and whose size no input or output shows."""


def bind_call(
    function: Callable[..., Any],
    specs: Sequence[Spec],
    arrange: Callable[[Sequence[Any]], Sequence[Any]] = list,
    /,
    **attributes: Any,
) -> Binding:
    """One call of an operator. The row's tensors are reshaped to `specs`, and `arrange` makes its inputs of them."""
    operator = declaration(function)
    call = operator.check(dict(zip(operator.inputs, arrange(specs), strict=False)) | attributes)

    def inputs(arrays: Sequence[Array]) -> list[Any]:
        given = arrange([array.reshape(spec.sizes) for array, spec in zip(arrays, specs, strict=True)])
        return [*given, *[None] * (len(operator.inputs) - len(given))]

    # Arranging the tensors' positions, as text to tell them from numbers, shows where each goes.
    draws = {
        int(position): partial(_draw, call, name, item)
        for name, given in zip(operator.inputs, arrange([str(each) for each in range(len(specs))]), strict=False)
        if operator.inputs[name].draw
        for item, position in enumerate(flatten(given))
        if isinstance(position, str)
    }
    loop = call.lower() if operator.lower and any(tensor.groups for tensor in operator.inputs.values()) else None
    return Binding(
        call.outputs,
        lambda arrays: flatten(function(*inputs(arrays), **attributes)),
        lambda arrays, foreign: (foreign_expectations if foreign else expectations)(call, inputs(arrays)),
        draws,
        lambda arrays: with_backend(function, "reference")(*inputs(arrays), **attributes),
        scratch=[loop.normalisers.result] if isinstance(loop, GroupSoftmax) else [],
    )


def _draw(call: Call, name: str, item: int, rng: np.random.Generator) -> Array:
    return np.asarray(flatten(draw_input(rng, call, name))[item])


def reshaped(binding: Binding, shape: tuple[int, ...]) -> Binding:
    """The binding with its one output in another shape."""
    return replace(
        binding,
        outputs=[Spec(shape, binding.outputs[0].dtype)],
        run=lambda arrays: [y.reshape(shape) for y in binding.run(arrays)],
        expect=lambda *given: [y.reshaped(shape) for y in binding.expect(*given)],
    )


def named_parameters(parameters: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """OpParam under these names, whether it writes `ceil_mode` or `ceilMode`."""
    by_key = {name_key(name): name for name in names}
    for key in parameters:
        if name_key(key) not in by_key:
            raise Unsupported("OpParam", f"has the key {reprlib.repr(key)}; expected {', '.join(names) or 'none'}")
    return {by_key[name_key(key)]: value for key, value in parameters.items()}
