"""`vmap`: one call on the whole batch where the declaration allows it, and otherwise a compiled loop of calls."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.interpreters import batching

from opwright.arrays.jax.primitive import bind, operator_p
from opwright.arrays.jax.site import Site
from opwright.core.transforms import batch_shape, batched_attributes


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, site: Site) -> tuple[list[Any], list[int]]:
    mapped = {place: axis for place, axis in enumerate(axes) if axis is not None}
    size = next(operands[place].shape[axis] for place, axis in mapped.items())
    names = {site.owners[place] for place in mapped}
    attributes, gaining = batched_attributes(site.call, names, size), site.operator.batched or names
    leading = [
        batching.bdim_at_front(operand, axis, size)
        if axis is not None or (attributes is not None and owner in gaining)
        else operand
        for operand, axis, owner in zip(operands, axes, site.owners, strict=True)
    ]
    if attributes is None:
        outputs = _item_by_item(site, tuple(mapped), *leading)
    else:
        whole = [x.reshape(batch_shape(site.call, x.shape)) if p in mapped else x for p, x in enumerate(leading)]
        _, outputs = bind(site.operator, site.inputs(whole) | attributes)
    return outputs, [0] * len(outputs)


@partial(jax.jit, static_argnums=(0, 1))
def _item_by_item(site: Site, mapped: tuple[int, ...], *operands: Any) -> Any:
    def one(items: dict[int, Any]) -> Any:
        return operator_p.bind(*[items.get(place, operand) for place, operand in enumerate(operands)], site=site)

    return jax.lax.map(one, {place: operands[place] for place in mapped})


batching.primitive_batchers[operator_p] = _batch
