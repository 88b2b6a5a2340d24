"""Running windows that skip NaNs, as `loops/skipping.py` describes them."""

from collections.abc import Callable
from typing import Any

from opwright.backends import Step
from opwright.backends.meta import Meta
from opwright.core.spec import Spec
from opwright.loops import Loop, Map, WindowReduce, skipping


def skipping_nans(
    loop: WindowReduce,
    source: Meta,
    prepare: Callable[[Loop, list[Meta]], Step],
    allocator: Callable[[Spec], Callable[[Any], Any]],
) -> Step:
    """What `allocator` returns is given the source, on whose device it makes a temporary."""
    sizes, end = loop.source.sizes, loop.axis + len(loop.windows)
    shape = *sizes[: loop.axis], *(each.count for each in loop.windows), *sizes[end:]

    def on_temporaries(stage: Loop) -> Step:
        return prepare(stage, [Meta(spec.sizes, spec.dtype.numpy) for spec in stage.inputs])

    def pooler(making: Map, pooling: WindowReduce, result: Spec) -> Callable[[Any], Any]:
        make, pool = prepare(making, [source]), on_temporaries(pooling)
        new_terms, new_result = allocator(making.result), allocator(result)

        def pooled(x: Any) -> Any:
            make(x, terms := new_terms(x))
            pool(terms, y := new_result(x))
            return y

        return pooled

    parts = skipping.numbers_and_flags(loop)
    results = [Spec(shape, making.result.dtype, making.result.name) for making, _ in parts]
    poolers = {result.name: pooler(*part, result) for part, result in zip(parts, results, strict=True)}
    joining = skipping.joining(loop, *results)
    join, in_order = on_temporaries(joining), [poolers[spec.name] for spec in joining.inputs]
    return lambda x, out: join(*[pooled(x) for pooled in in_order], out)
