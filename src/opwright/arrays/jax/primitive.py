"""The primitive, and how it runs: at once on the arrays' own memory, or compiled as a callback on XLA's buffers."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir

from opwright.arrays.jax.pages import prefer_huge_pages
from opwright.arrays.jax.site import ENABLE_X64, Work, site_of
from opwright.core.errors import DTypeError, OpError, ShapeError
from opwright.core.operator import Call, Operator
from opwright.core.spec import Spec
from opwright.loops import Scatter


def bind(operator: Operator, arguments: Mapping[str, Any]) -> tuple[Call, list[Any]]:
    """Check a call on arrays or tracers, and make it. The outputs come as a flat list."""
    operands: list[Any] = []
    specs = {name: _described(arguments[name], name, operands) for name in operator.inputs}
    call = operator.check({**arguments, **specs})
    for name, attribute in operator.attributes.items():
        dtype = call.arguments[name]
        if attribute.kind == "dtype" and dtype and jax.dtypes.canonicalize_dtype(dtype.numpy) != dtype.numpy:
            raise DTypeError(name, f"is {dtype}, which JAX has disabled", f"32 bits, or {ENABLE_X64}")
    if call.sized_by_data:
        site = site_of(call)
        outputs = site.step([concrete(operands[place], site.owners[place]) for place in site.read], ())
        if not any(isinstance(operand, jax.core.Tracer) for operand in operands):
            return call, jax.device_put(list(map(site.narrowed, outputs, site.outputs)))
        call = call.with_sizes(outputs)
    return call, operator_p.bind(*placed_alike(operands), site=site_of(call))


def concrete(operand: Any, name: str) -> Any:
    value = operand.to_concrete_value() if isinstance(operand, jax.core.Tracer) else operand
    if value is None:
        raise ShapeError(name, "is traced, and its data sets the result's size", "a call outside jit and vmap")
    return np.asarray(value, order="C")


def _described(value: Any, name: str, operands: list[Any]) -> Any:
    """An input with specs in place of its arrays, which join `operands`."""
    if isinstance(value, tuple):
        return tuple(_described(item, name, operands) for item in value)
    if not isinstance(value, jax.Array | np.ndarray):
        return value
    operands.append(value)
    return Spec(value.shape, value.dtype, name)


def gathered(operand: Any) -> Any:
    """Whole on every device of its mesh. The transpose of this gives a cotangent the sharding that its type needs."""
    if not isinstance(operand, jax.core.Tracer) or not any((sharding := jax.typeof(operand).sharding).spec):
        return operand
    return jax.sharding.reshard(operand, sharding.update(spec=jax.P()))


def placed_alike(operands: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, an operand that is the same on every device must be marked as varying beside one that is."""
    operands = list(map(gathered, operands))
    if not any(isinstance(operand, jax.core.Tracer) for operand in operands):
        return operands
    axes = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    every = frozenset().union(*axes)
    return [
        operand if own == every else jax.lax.pcast(operand, tuple(every - own), to="varying")
        for operand, own in zip(operands, axes, strict=True)
    ]


def abstract_outputs(model: Any, specs: Sequence[Spec]) -> list[Any]:
    """Types on the mesh of the operand type `model`, and not sharded over it."""
    sharding = model.sharding.update(spec=jax.P())
    return [model.update(spec.sizes, spec.dtype.numpy, weak_type=False, sharding=sharding) for spec in specs]


def _at_once(*operands: Any, site: Work) -> list[Any]:
    arrays = {place: operand for place, operand in enumerate(operands) if isinstance(operand, jax.Array)}
    homes = {place: array.devices() for place, array in arrays.items() if array.committed}
    first, home = next(iter(homes.items()), (0, None))
    for place, array in arrays.items():
        name, devices = site.owners[place], array.devices()
        if (platform := next(iter(devices)).platform) != "cpu" and (home is None or place in homes):
            raise _not_on_cpu(site, name, platform)
        if homes.get(place, home) != home:
            expected = f"{home}, as {site.owners[first]} is; move it with jax.device_put"
            raise DTypeError(name, f"is on {devices}", expected)
    if home is not None and len(home) > 1:
        with jax.disable_jit(False):
            outputs: list[Any] = _compiled(site, *operands)
        return outputs
    outputs = [allocate() for allocate in site.allocators]
    site.run([np.asarray(operands[place], order="C") for place in site.read], outputs)
    # JAX takes over aligned memory as it is, and holds the NumPy array for as long as it uses that.
    return list(jax.device_put(outputs, next(iter(home)) if home else None))


@partial(jax.jit, static_argnums=0)
def _compiled(site: Work, *operands: Any) -> Any:
    return operator_p.bind(*operands, site=site)


def _as_callback(*operands: Any, site: Work, partitioned: bool) -> Any:
    # XLA copies a scatter's target only if it is still needed; otherwise just the slices named are touched.
    in_place = isinstance(site.loop, Scatter)

    def run(_: object, results: Sequence[Any], *buffers: Any) -> None:
        inputs, outputs = [*map(np.asarray, buffers)], [*map(np.asarray, results)]
        for output in () if in_place else outputs:
            prefer_huge_pages(output)
        site.run([*outputs, *inputs[1:]] if in_place else inputs, outputs)

    results = [jax.ShapeDtypeStruct(spec.sizes, spec.dtype.numpy) for spec in site.outputs]
    # XLA would drop a call with an empty result, and with it the check of the indices. It cannot partition one
    # that is kept for its side effect.
    empty = not partitioned and not any(spec.size for spec in site.outputs)
    callback = buffer_callback(run, results, has_side_effect=empty, input_output_aliases={0: 0} if in_place else None)
    return callback(*[operands[place] for place in site.read])


def _lower(context: Any, *operands: Any, site: Work) -> Any:
    for platform in context.module_context.platforms:
        if platform != "cpu":
            raise _not_on_cpu(site, site.owners[0], platform)
    partitioned = getattr(context.module_context.axis_context, "num_devices", 1) > 1
    return mlir.lower_fun(_as_callback, multiple_results=True)(context, *operands, site=site, partitioned=partitioned)


def _not_on_cpu(site: Work, name: str, platform: str) -> OpError:
    expected = 'the CPU; move it with jax.device_put(..., jax.devices("cpu")[0]), outside jax.jit'
    error = DTypeError(name, f"is on a {platform} device", expected)
    error.operator = site.name
    return error


def new_primitive(name: str) -> Primitive:
    """One that runs the `Work` that it is given as `site`. It has no rules for transformations yet."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(_at_once)
    primitive.def_abstract_eval(lambda *types, site: abstract_outputs(types[0], site.outputs))
    mlir.register_lowering(primitive, _lower)
    return primitive


operator_p = new_primitive("opwright")
