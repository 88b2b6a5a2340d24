"""A checked call as the parameter of a primitive, whose operands are a flat list of arrays."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from opwright.backends import cpu
from opwright.core.errors import OpError
from opwright.core.handlers import keep_plan, new_plan_cache
from opwright.core.operator import Call, Operator, specs_in
from opwright.core.parameters import Array
from opwright.core.spec import Spec

_steps: dict[Any, Any] = new_plan_cache()


class Site:
    """Equal calls get the same object from `site_of`, so that JAX's caches find it."""

    def __init__(self, call: Call) -> None:
        self.call, self.operator, self.loop = call, call.operator, call.lower()
        self.attributes = {name: call.arguments[name] for name in self.operator.attributes}
        specs = [(name, spec) for name in self.operator.inputs for spec in specs_in(call.arguments[name])]
        self.owners = [name for name, _ in specs]
        """For each operand, the input that it is or belongs to."""
        places = {spec.name: place for place, (_, spec) in enumerate(specs)}
        self.read = [places[spec.name] for spec in self.loop.inputs]
        """The operands that the loop reads, in its order."""
        allocators = {spec: cpu.allocator(spec) for spec in set(call.outputs)}
        self.allocators = [allocators[spec] for spec in call.outputs]

    def __repr__(self) -> str:
        return f"{self.operator.name}({', '.join(f'{name}={value!r}' for name, value in self.attributes.items())})"

    def inputs(self, operands: Iterable[Any], names: Iterable[str] | None = None) -> dict[str, Any]:
        """The inputs by name, from the operands of all of them or of those with these names."""
        rest = iter(operands)

        def take(given: Any) -> Any:
            if isinstance(given, tuple):
                return tuple(next(rest) for _ in given)
            return next(rest) if isinstance(given, Spec) else given

        return {name: take(self.call.arguments[name]) for name in (self.operator.inputs if names is None else names)}

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Run the loop on the dense arrays that it reads."""
        try:
            step = _steps.get(self)
            if step is None:
                step = cpu.prepare(self.loop, inputs, None)
                keep_plan(_steps, self, step)
            step(*inputs, *outputs)
        except OpError as error:
            error.operator = self.operator.name
            raise


def site_of(call: Call) -> Site:
    return _interned(call.operator, tuple(call.arguments.items()))


@lru_cache(1024)
def _interned(operator: Operator, arguments: tuple[tuple[str, Any], ...]) -> Site:
    return Site(operator.check(dict(arguments)))
