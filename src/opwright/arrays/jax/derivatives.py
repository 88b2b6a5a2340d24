"""Derivatives in both modes and of any order, from the declared gradients.

JAX asks for a forward derivative and transposes it, whereas operators declare the transpose. So the forward
derivative is a second primitive: its transpose is the declared rule, and to evaluate it, JAX transposes that rule.
Its operands are the inputs and outputs that the rules name, then the tangents of the `varied` operands.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from opwright.arrays.jax.primitive import abstract_outputs, operator_p
from opwright.arrays.jax.site import Site
from opwright.core.errors import DTypeError
from opwright.core.operator import specs_in
from opwright.core.spec import Spec
from opwright.core.transforms import input_gradients
from opwright.ops import builtin_functions

tangent_p = Primitive("opwright_tangent")
tangent_p.multiple_results = True


def _has_tangent(output: Spec) -> bool:
    return output.dtype.kind in ("float", "complex")


def _zeros(spec: Spec) -> Any:
    return jnp.zeros(spec.sizes, spec.dtype.numpy)


def _differentiable(site: Site, places: Sequence[int]) -> tuple[int, ...]:
    """Those of these operands on whose values the outputs depend smoothly. A zero in place of a rule would mislead."""
    if not any(map(_has_tangent, site.outputs)):
        return ()
    for place in set(places) & set(site.read):
        if site.owners[place] not in site.operator.gradients:
            error = DTypeError(site.owners[place], "has no declared gradient", "it to pass through lax.stop_gradient")
            error.operator = site.operator.name
            raise error
    return tuple(place for place in places if site.owners[place] in site.operator.gradients)


def _kept(site: Site, operands: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    owners = (*site.owners, *(spec.name for spec in site.outputs))
    return [each for each, owner in zip((*operands, *outputs), owners, strict=True) if owner in site.kept]


def _pull_back(
    site: Site, varied: Sequence[int], kept: Sequence[Any], cotangents: Sequence[Any], transposed: bool = False
) -> list[Any]:
    """The cotangents of the `varied` operands, from those of the outputs that have one."""
    given = iter(cotangents)
    # JAX hands on a NumPy cotangent as it came.
    grad = [jnp.asarray(ad.instantiate_zeros(next(given)) if _has_tangent(y) else _zeros(y)) for y in site.outputs]
    inputs, wanted = site.inputs(kept, site.kept), {site.owners[place] for place in varied}
    found = input_gradients(site.call, inputs, site.call.structured(grad), wanted, _zeros, transposed=transposed)
    dtypes = {name: specs_in(site.call.arguments[name])[0].dtype.numpy for name in found}
    leaves = {name: [leaf.astype(dtypes[name]) for leaf in jax.tree.leaves(each)] for name, each in found.items()}
    return [leaves[site.owners[place]][place - site.owners.index(site.owners[place])] for place in varied]


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, site: Site) -> tuple[list[Any], list[Any]]:
    outputs = operator_p.bind(*operands, site=site)
    varied = _differentiable(site, [place for place, each in enumerate(tangents) if type(each) is not ad.Zero])
    kept = _kept(site, operands, outputs)
    found = iter(tangent_p.bind(*kept, *[tangents[p] for p in varied], site=site, varied=varied) if varied else ())
    return outputs, [
        next(found) if varied and _has_tangent(spec) else ad.Zero(jax.typeof(output).to_tangent_aval())
        for spec, output in zip(site.outputs, outputs, strict=True)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, site: Site) -> list[Any]:
    """Where an operator is linear in some operands, its transpose is its gradient."""
    varied = _differentiable(site, [place for place, each in enumerate(operands) if ad.is_undefined_primal(each)])
    smooth = [each for each, spec in zip(cotangents, site.outputs, strict=True) if _has_tangent(spec)]
    kept = _kept(site, operands, [None] * len(site.outputs))
    found = dict(zip(varied, _pull_back(site, varied, kept, smooth), strict=True))
    return [found.get(place) for place in range(len(operands))]


def _tangent_types(*types: Any, site: Site, varied: tuple[int, ...]) -> list[Any]:
    return abstract_outputs(types[-1], list(filter(_has_tangent, site.outputs)))


def _push_forward(*operands: Any, site: Site, varied: tuple[int, ...]) -> list[Any]:
    pull_back = partial(_pull_back, site, varied, operands[: -len(varied)], transposed=True)
    types = _tangent_types(jax.typeof(operands[-1]), site=site, varied=varied)
    (tangents,) = jax.linear_transpose(pull_back, types)(list(operands[-len(varied) :]))
    return list(tangents)


def _tangent_transpose(cotangents: Sequence[Any], *operands: Any, site: Site, varied: tuple[int, ...]) -> list[Any]:
    found = _pull_back(site, varied, operands[: -len(varied)], cotangents)
    return [*[None] * (len(operands) - len(varied)), *found]


def _tangent_jvp(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    return jax.jvp(partial(_push_forward, **parameters), list(operands), list(map(ad.instantiate_zeros, tangents)))


def _tangent_batch(operands: Sequence[Any], axes: Sequence[int | None], **parameters: Any) -> Any:
    tangents = jax.vmap(partial(_push_forward, **parameters), tuple(axes))(*operands)
    return tangents, [0] * len(tangents)


ad.primitive_jvps[operator_p] = _jvp
ad.primitive_transposes[operator_p] = _transpose
tangent_p.def_impl(_push_forward)
tangent_p.def_abstract_eval(_tangent_types)
mlir.register_lowering(tangent_p, mlir.lower_fun(_push_forward, multiple_results=True))
ad.primitive_jvps[tangent_p] = _tangent_jvp
ad.primitive_transposes[tangent_p] = _tangent_transpose
batching.primitive_batchers[tangent_p] = _tangent_batch

# Gradient rules find operators by name, also in a process that has only unpickled one function.
builtin_functions()
