"""SortOperation, NonzeroOperation and GatingOperation."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import UNSIGNED_BY_SIZE, int32, int64
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.atb.formulas import formulas, giving, integers_below, require_within
from opwright.tables.atb.operation import FLOATS, Operation, Request, Sample, ow, require_dtype, require_float
from opwright.tables.binding import Binding, bind_call
from opwright.tables.errors import Unsupported


def _sort(request: Request) -> Binding:
    (x,) = request.filled_inputs("x")
    require_float(x)
    counts, length = request["num"], x.sizes[-1]
    request.require(len(counts) == 1 and 0 < counts[0] <= length, "num", f"one count from 1 to {length}")
    binding = giving(bind_call(ow.top_k, [x], k=counts[0]), int32)
    return replace(binding, draws={0: lambda rng: _distinct_floats(rng, x)}, takes_extremes=False, takes_ranges=False)


def _distinct_floats(rng: np.random.Generator, x: Spec) -> Any:
    """Neighbours of 1 and -1, in any order along the last axis. They repeat only once the normal numbers run out."""
    bits = UNSIGNED_BY_SIZE[x.dtype.size].numpy
    one, least = (int(np.array(each, x.dtype.numpy).view(bits)) for each in (1, 2.0 ** (1 - x.dtype.bias)))
    places = rng.permuted(np.broadcast_to(np.arange(x.sizes[-1]), x.sizes), axis=-1)
    count = min(x.sizes[-1] // 2 + 1, 2 * (one - least))
    magnitudes = (one - count // 2 + places // 2 % count).astype(bits).view(x.dtype.numpy)
    return np.where(places % 2, magnitudes, -magnitudes)


def _nonzero(request: Request) -> Binding:
    (x,) = request.filled_inputs("x")
    ow.declaration(ow.argwhere).infer(x)

    def run(x: Array) -> list[Any]:
        found = ow.argwhere(x)
        return [ow.pad(ow.transpose(found), pads=(0, 0, 0, x.size - len(found))), np.array([len(found)], np.int64)]

    def oracle(x: Array) -> list[Any]:
        coordinates, count = np.zeros((x.ndim, x.size), np.int64), np.count_nonzero(x)
        coordinates[:, :count] = np.nonzero(x)
        return [coordinates, [count]]

    binding = formulas([Spec((len(x.sizes), x.size), int64), Spec((1,), int64)], run, oracle)
    return replace(binding, draws={0: integers_below(3, x)})


def _gating(request: Request) -> Binding:
    specs = request.filled_inputs("topk") if len(request.specs) == 1 else request.filled_inputs("topk", "idxArr")
    per_token, experts, (count, *_) = request["topkExpertNum"], request["cumSumNum"], specs[0].sizes
    specs[0].with_rank(1)
    for spec in specs:
        require_dtype(spec, int32)
        spec.matching((count,), "that of topk")
    for key in ("topkExpertNum", "cumSumNum"):
        request.require(request[key] >= 0, key, "a count")
        if not 0 < request[key] <= int32.limits[1]:
            raise Unsupported("OpParam", f"has {key} {request[key]}, whose meaning is not confirmed")
    request.assume(len(specs) == 2, "topk alone")
    request.assume(per_token <= experts and count % per_token == 0, "choices that make no whole tokens")

    def check(choices: Array, *positions: Array) -> None:
        require_within("topk", choices, 0, experts - 1)
        if positions and (positions[0] != np.arange(count)).any():
            raise ShapeError("idxArr", "holds other values", f"0 to {count - 1} in order")

    def run(choices: Array, *_: Array) -> list[Any]:
        order, offsets = ow.group_order(choices, size=experts)
        return [ow.floor_divide(order, per_token), offsets[1:], order]

    def oracle(choices: Array, *_: Array) -> list[Any]:
        order = np.argsort(choices, kind="stable")
        return [order // per_token, np.bincount(choices, minlength=experts).cumsum(), order]

    def drawn(rng: np.random.Generator) -> Any:
        """A token's experts are distinct."""
        taken = min(per_token, count)
        return ((rng.integers(experts, size=(-(-count // taken), 1)) + rng.permutation(taken)) % experts).flat[:count]

    draws = [drawn, lambda rng: np.arange(count)]
    binding = formulas([Spec((size,), int32) for size in (count, experts, count)], run, oracle, check=check)
    return replace(binding, draws=dict(enumerate(draws[: len(specs)])))


SORT = Operation(
    "SortOperation",
    _sort,
    {"num": ()},
    [Sample({"num": [count]}, shape, FLOATS) for shape, count in (("5,37", 4), ("3,5,17", 17))],
)
NONZERO = Operation("NonzeroOperation", _nonzero, {}, [Sample({}, shape, "int64") for shape in ("5,37", "3,5,9")])
GATING = Operation(
    "GatingOperation",
    _gating,
    {"topkExpertNum": 1, "cumSumNum": 1},
    [Sample({"topkExpertNum": chosen, "cumSumNum": 8}, "48;48", "int32;0") for chosen in (1, 2)],
)
