"""A checked call as the parameter of a primitive, whose operands are a flat list of arrays."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from opwright.backends import cpu
from opwright.core.errors import DTypeError, OpError
from opwright.core.handlers import keep_plan, new_plan_cache
from opwright.core.operator import Call, Operator, specs_in
from opwright.core.parameters import Array
from opwright.core.registry import bodies
from opwright.core.spec import Spec
from opwright.core.transforms import tensors_kept
from opwright.loops import Loop

ENABLE_X64 = 'jax.config.update("jax_enable_x64", True)'

_steps: dict[Any, Any] = new_plan_cache()


class Work:
    """A loop, as it runs on the buffers of JAX's arrays."""

    def __init__(
        self, name: str, loop: Loop, owners: list[str], read: list[int], results: Sequence[Spec], sized_by_data: bool
    ) -> None:
        self.name, self.loop, self._results, self._sized_by_data = name, loop, results, sized_by_data
        self.owners = owners
        """For each operand, the input that it is or belongs to."""
        self.read = read
        """The operands that the loop reads, in its order."""
        self.outputs = [Spec(y.shape, jax.dtypes.canonicalize_dtype(y.dtype.numpy), y.name) for y in results]
        """As JAX holds them: in 32 bits, unless it is set to allow 64."""
        self._direct = self.outputs == list(results) and not sized_by_data

    @cached_property
    def allocators(self) -> list[Callable[[], Array]]:
        allocators = {spec: cpu.allocator(spec) for spec in set(self.outputs)}
        return [allocators[spec] for spec in self.outputs]

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Run the loop on the dense arrays that it reads."""
        if self._direct:
            self.step(inputs, outputs)
            return
        if self._sized_by_data:
            results = self.step(inputs, ())
        else:
            self.step(inputs, results := [cpu.allocator(spec)() for spec in self._results])
        for output, result, spec in zip(outputs, results, self.outputs, strict=True):
            output[...] = self.narrowed(result, spec)

    def step(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Any:
        try:
            step = _steps.get(self)
            if step is None:
                keep_plan(_steps, self, step := self._prepare(inputs))
            return step(*inputs, *outputs)
        except OpError as error:
            error.operator = self.name
            raise

    def _prepare(self, inputs: Sequence[Array]) -> Any:
        return cpu.prepare(self.loop, inputs, None)

    def narrowed(self, result: Array, spec: Spec) -> Array:
        with np.errstate(over="ignore"):
            narrowed = result.astype(spec.dtype.numpy, copy=False)
        if narrowed is not result and spec.dtype.is_integer and (lost := result[narrowed != result]).size:
            error = DTypeError(spec.name, f"holds {lost[0]}", f"values that fit {spec.dtype}, or {ENABLE_X64}")
            error.operator = self.name
            raise error
        return narrowed


class Site(Work):
    """Equal calls get the same object from `site_of`, so that JAX's caches find it."""

    def __init__(self, call: Call) -> None:
        unsized = call.operator.check(call.arguments)
        self.call, self.operator, self.kept, loop = call, call.operator, tensors_kept(call), unsized.lower()
        self.attributes = {name: call.arguments[name] for name in self.operator.attributes}
        specs = [(name, spec) for name in self.operator.inputs for spec in specs_in(call.arguments[name])]
        places = {spec.name: place for place, (_, spec) in enumerate(specs)}
        owners, read = [name for name, _ in specs], [places[spec.name] for spec in loop.inputs]
        super().__init__(self.operator.name, loop, owners, read, call.outputs, unsized.sized_by_data)

    def _prepare(self, inputs: Sequence[Array]) -> Any:
        return bodies().filling_step(self.call) if self.operator.body else super()._prepare(inputs)

    def __repr__(self) -> str:
        return f"{self.operator.name}({', '.join(f'{name}={value!r}' for name, value in self.attributes.items())})"

    def inputs(self, operands: Iterable[Any], names: Iterable[str] | None = None) -> dict[str, Any]:
        """The inputs by name, from the operands of all of them; or the inputs and outputs with these names."""
        rest = iter(operands)

        def take(given: Any) -> Any:
            if isinstance(given, tuple):
                return tuple(next(rest) for _ in given)
            return next(rest) if isinstance(given, Spec) else given

        specs = self.call.arguments | self.call.results
        return {name: take(specs[name]) for name in (self.operator.inputs if names is None else names)}


def site_of(call: Call) -> Site:
    # Floats go by their text too, since 0.0 equals -0.0, and 1 equals 1.0.
    numbers = [repr(value) for value in call.arguments.values() if isinstance(value, int | float)]
    return _interned(
        call.operator, tuple(call.arguments.items()), tuple(call.results.items()), *numbers, jax.enable_x64.value
    )


@lru_cache(1024)
def _interned(operator: Operator, arguments: tuple[Any, ...], results: tuple[Any, ...], *_: object) -> Site:
    return Site(Call(operator, operator.check(dict(arguments)).arguments, dict(results)))
