"""Several calls that run as one loop, and so as one callback.

As in `derivatives`, the forward derivative is a second primitive. Its transpose is the group's own backward pass, which
is fused in turn. Forward mode and `vmap` take the calls one by one.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from opwright.arrays.jax.primitive import abstract_outputs, new_primitive, placed_alike
from opwright.arrays.jax.site import Work
from opwright.core.spec import Spec
from opwright.loops import Loop

Mask = tuple[bool, ...]

fused_p = new_primitive("opwright_fused")
tangent_p = Primitive("opwright_fused_tangent")
tangent_p.multiple_results = True


class Group(Work):
    def __init__(
        self,
        name: str,
        loop: Loop,
        operands: int,
        read: list[int],
        results: Sequence[Spec],
        *,
        calls: Callable[[Sequence[Any]], list[Any]],
        reached: Callable[[Mask], Mask],
        pull_back: Callable[[Sequence[Any], Sequence[Any], Mask], list[Any]],
    ) -> None:
        super().__init__(name, loop, [f"input {place}" for place in range(operands)], read, results, False)
        self.calls = calls
        """The same function of the operands, unfused."""
        self.reached = reached
        """Which outputs vary with these operands."""
        self.pull_back = pull_back
        """From the operands, the outputs' cotangents, and which operands want one. None stands for zeros."""

    def __repr__(self) -> str:
        return self.name

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        return list(fused_p.bind(*placed_alike(operands), site=self))


def _spread(items: Sequence[Any], mask: Mask, others: Sequence[Any]) -> list[Any]:
    """The others, with the items in the places that the mask marks."""
    rest = iter(items)
    return [next(rest) if marked else other for marked, other in zip(mask, others, strict=True)]


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, site: Group) -> tuple[list[Any], list[Any]]:
    outputs, varied = site(operands), tuple(type(each) is not ad.Zero for each in tangents)
    zeros, reached = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in outputs], site.reached(varied)
    found = tangent_p.bind(*operands, *compress(tangents, varied), site=site, varied=varied) if any(reached) else ()
    return outputs, _spread(found, reached, zeros)


def _transpose(cotangents: Sequence[Any], *operands: Any, site: Group) -> list[Any]:
    """Where the calls are linear in some operands, their transpose is their gradient at any point."""
    varied = tuple(map(ad.is_undefined_primal, operands))
    point = [ad.zeros_like_aval(each.aval) if unknown else each for each, unknown in zip(operands, varied, strict=True)]
    return _pull_back(site, point, cotangents, varied)


def _pull_back(site: Group, operands: Sequence[Any], cotangents: Sequence[Any], varied: Mask) -> list[Any]:
    # JAX hands on a NumPy array as it came.
    given = [None if each is None or type(each) is ad.Zero else jnp.asarray(each) for each in cotangents]
    if all(each is None for each in given):
        return [None] * len(operands)
    return site.pull_back(list(map(jnp.asarray, operands)), given, varied)


def _tangent_types(*types: Any, site: Group, varied: Mask) -> list[Any]:
    return abstract_outputs(types[-1], list(compress(site.outputs, site.reached(varied))))


def _push_forward(*operands: Any, site: Group, varied: Mask) -> list[Any]:
    primals, tangents = operands[: len(varied)], operands[len(varied) :]

    def calls(*moved: Any) -> list[Any]:
        return list(compress(site.calls(_spread(moved, varied, primals)), site.reached(varied)))

    return list(jax.jvp(calls, tuple(compress(primals, varied)), tangents)[1])


def _tangent_transpose(cotangents: Sequence[Any], *operands: Any, site: Group, varied: Mask) -> list[Any]:
    given = _spread(cotangents, site.reached(varied), [None] * len(site.outputs))
    found = _pull_back(site, operands[: len(varied)], given, varied)
    return [*[None] * len(varied), *compress(found, varied)]


def _tangent_jvp(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    moves = tuple(type(each) is not ad.Zero for each in tangents)

    def pushed(*moved: Any) -> list[Any]:
        return _push_forward(*_spread(moved, moves, operands), **parameters)

    return jax.jvp(pushed, tuple(compress(operands, moves)), tuple(compress(tangents, moves)))


def _batched(function: Callable[..., list[Any]], operands: Sequence[Any], axes: Any, **parameters: Any) -> Any:
    results = jax.vmap(partial(function, **parameters), tuple(axes))(*operands)
    return results, [0] * len(results)


ad.primitive_jvps[fused_p] = _jvp
ad.primitive_transposes[fused_p] = _transpose
batching.primitive_batchers[fused_p] = partial(_batched, lambda *operands, site: site.calls(operands))
tangent_p.def_impl(_push_forward)
tangent_p.def_abstract_eval(_tangent_types)
mlir.register_lowering(tangent_p, mlir.lower_fun(_push_forward, multiple_results=True))
ad.primitive_jvps[tangent_p] = _tangent_jvp
ad.primitive_transposes[tangent_p] = _tangent_transpose
batching.primitive_batchers[tangent_p] = partial(_batched, _push_forward)
