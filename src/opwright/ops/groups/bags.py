"""The front of `gather_reduce`: the options of every group operator, and those for an embedding table."""

from dataclasses import replace
from math import inf
from typing import Any

from opwright.core.errors import IndexRangeError
from opwright.core.groups import SortedIds
from opwright.core.operator import Operator, Operators
from opwright.core.registry import LOADERS, ow
from opwright.core.spec import Spec
from opwright.loops.indexing import Bound
from opwright.ops.groups import options
from opwright.ops.groups.slots import slots_of
from opwright.ops.indexing import embeddings


def _takes(ids: Any, size: int | None, skip_id: int | None, padding_idx: int | None, sparse_grad: bool) -> bool:
    return padding_idx is not None or sparse_grad is not False or options.needs_front(ids, size, skip_id)


def _run(operators: Operators, operator: Operator, arguments: dict[str, Any]) -> Any:
    """Entries that read the padding row form one more group, which is dropped."""
    padding = embeddings.PADDING_IDX.normalise(arguments.pop("padding_idx"))
    sparse_grad, run = arguments.pop("sparse_grad"), operators(operator.name)
    if padding is None:
        return embeddings.run_with_gradient(run, operator, arguments, sparse_grad, None)
    arrays, size = LOADERS["groups"](), arguments["size"]
    x, sources = arrays.as_tensors(operator, arguments | {"ids": arguments["sources"]})
    sources, ids = (each._beside(x)[0] if isinstance(each, SortedIds) else each for each in (sources, arguments["ids"]))
    x_spec, sources_spec, ids_spec = (
        Spec(options.shape_of(each), "int64", name) for name, each in (("x", x), ("sources", sources), ("ids", ids))
    )
    ids_spec.matching(sources_spec.with_rank(1), "an id for each source")
    padding = embeddings.from_front(padding, x_spec.length(0))
    slots = ow.where(ow.equal(sources, padding), size, slots_of(ids, size, inf))
    try:
        padded = arguments | {"ids": slots, "size": size + 1, "out": None}
        found = embeddings.run_with_gradient(run, operator, padded, sparse_grad, padding)
    except IndexRangeError as error:
        if error.argument == "ids" and (given := arrays.readable(ids)) is not None:
            Bound.of_ids(size).check(arrays.on_host(given), ids_spec)
        raise
    return ow.slice(found, starts=0, stops=size, axes=0, out=arguments.get("out"))


FRONT = replace(options.per_group(takes=_takes, run=_run), options=("skip_id", *embeddings.OPTIONS))
