"""TensorFlow's gathers and scatters. As on its CPU, an index out of range is an error, and so is a negative one."""

import math
from collections.abc import Callable
from typing import Literal

from opwright.core.dtypes import int64
from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose import indexing
from opwright.models.compose.checks import checked
from opwright.models.compose.shapes import (
    axis_of,
    broadcast,
    cast,
    counting,
    expand_dims,
    filled,
    length,
    numbers,
    ow,
    reshaped,
    scalar,
    sliced,
)
from opwright.models.translation import Table, Translation, moving

Policy = Literal["", "DEFAULT", "ERROR", "IGNORE"]


def _gather(x: Value, indices: Value, axis: Value, /, *, batch_dims: int = 0) -> Value:
    if not batch_dims:
        return ow.gather(x, indices, axis=scalar(axis))
    chosen, batched = axis_of(scalar(axis), x.ndim), batch_dims + indices.ndim * (batch_dims < 0)
    if not 0 <= batched <= chosen or indices.sizes[:batched] != x.sizes[:batched]:
        raise ShapeError(
            "batch_dims", f"is {batch_dims}", f"axes before {chosen} that {x.shape} and {indices.shape} share"
        )
    outer, width, inner = x.sizes[:chosen], x.sizes[chosen], x.sizes[chosen + 1 :]
    own = indices.sizes[batched:]
    lines = reshaped(counting(x, math.prod(outer)), [*outer, *[1] * len(own)])
    places = indexing.flat_index([lines, expand_dims(indices, range(batched, chosen))], [math.prod(outer), width])
    return ow.gather(reshaped(x, [math.prod(outer) * width, *inner]), places)


def _gather_nd(x: Value, indices: Value, /, *, bad_indices_policy: Policy = "") -> Value:
    named = indexing.rows_named(x, indices)
    return ow.gather(*(indexing.with_spare_row(*named) if bad_indices_policy == "IGNORE" else named))


def _scattering(reduce: str, negated: bool = False) -> Callable[..., Value]:
    def translate(x: Value, indices: Value, updates: Value, /, *, bad_indices_policy: Policy = "") -> Value:
        merged, rows = indexing.rows_named(x, indices)
        updates = -updates if negated else updates
        if bad_indices_policy != "IGNORE":
            return reshaped(indexing.scatter(merged, rows, updates, reduce), x.sizes)
        y = indexing.scatter(*indexing.with_spare_row(merged, rows), updates, reduce)
        return reshaped(sliced(y, {0: slice(-1)}), x.sizes)

    return translate


def _scatter_nd(indices: Value, updates: Value, shape: Value, /, *, bad_indices_policy: Policy = "") -> Value:
    zeros = filled(updates, numbers(shape), 0)
    return _scattering("sum")(zeros, indices, updates, bad_indices_policy=bad_indices_policy)


def _in_rows(reduce: str, negated: bool = False) -> Callable[..., Value]:
    """Rows count from either end, and wrap round."""
    return lambda x, rows, updates, /: indexing.scatter(
        x, rows % length(x, 0), -updates if negated else updates, reduce
    )


def _sparse_to_dense(
    indices: Value, shape: Value, values: Value, default: Value, /, *, validate_indices: bool = True
) -> Value:
    dense = broadcast(default, numbers(shape))
    merged, rows = indexing.rows_named(dense, indices if indices.ndim == 2 else reshaped(indices, [indices.size, 1]))
    if validate_indices:
        rising = sliced(rows, {0: slice(1, None)}) > sliced(rows, {0: slice(-1)})
        rows = checked(rows, ow.all(rising), "the indices are sorted and distinct")
    return reshaped(indexing.scatter(merged, rows, broadcast(values, rows.sizes), "last"), dense.sizes)


def _one_hot(indices: Value, depth: Value, on: Value, off: Value, /, *, axis: int = -1) -> Value:
    return indexing.one_hot(indices, scalar(depth), on, off, axis)


def _invert_permutation(x: Value, /) -> Value:
    count = length(x, 0)
    x = checked(x, ow.all(indexing.group_sizes(x, count) == 1), "the input is a permutation")
    return cast(ow.group_reduce(counting(x, count), x, size=count, reduce="max"), x.dtype)


def _dynamic_partition(x: Value, parts: Value, /, *, num_partitions: int) -> list[Value]:
    parts.spec.matching(x.sizes[: parts.ndim], "the start of the data's")
    parts = checked(parts, ow.all((parts >= 0) & (parts < num_partitions)), f"each is in [0, {num_partitions})")
    rows, ids = reshaped(x, [parts.size, *x.sizes[parts.ndim :]]), reshaped(parts, [parts.size])
    return [ow.compress(rows, ids == part, axis=0) for part in range(num_partitions)]


TABLE: Table = {
    **moving(
        {
            "Gather": lambda x, indices, /, *, validate_indices=True: ow.gather(x, indices),
            "GatherNd": _gather_nd,
            "GatherV2": _gather,
            "InplaceUpdate": _in_rows("last"),
            "TensorScatterUpdate": _scattering("last"),
        }
    ),
    "DynamicPartition": Translation(_dynamic_partition, moves=True, repeats="num_partitions"),
    "InplaceAdd": _in_rows("sum"),
    "InplaceSub": _in_rows("sum", negated=True),
    "InvertPermutation": _invert_permutation,
    "OneHot": Translation(_one_hot, gives=(2,)),
    "ScatterNd": Translation(_scatter_nd, gives=(1,)),
    "ScatterNdNonAliasingAdd": _scattering("sum"),
    "SparseToDense": Translation(_sparse_to_dense, gives=(2,)),
    "TensorScatterAdd": _scattering("sum"),
    "TensorScatterMax": _scattering("max"),
    "TensorScatterMin": _scattering("min"),
    "TensorScatterSub": _scattering("sum", negated=True),
    "Where": Translation(lambda x, /: ow.argwhere(x), gives=(int64.name,)),
}
