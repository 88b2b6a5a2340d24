"""ReshapeAndCacheOperation."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import int32
from opwright.core.parameters import Array
from opwright.tables.atb.formulas import formulas, require_within
from opwright.tables.atb.operation import HALVES, Operation, Request, Sample, ow, require_dtype
from opwright.tables.binding import Binding

_BOTH, _KEYS_ALONE = 0, 1


def _bind(request: Request) -> Binding:
    names = ("key", "value") if request["kvCacheCfg"] == _BOTH else ("key",)
    *tensors, slots = request.filled_inputs(*names, *(f"{name}Cache" for name in names), "slotMapping")
    updates, caches = tensors[: len(names)], tensors[len(names) :]
    require_dtype(slots, int32)
    updates[0].with_rank(3)
    caches[0].with_rank(4)
    (tokens, heads, _), (blocks, block_size, *_) = updates[0].sizes, caches[0].sizes
    for update, cache in zip(updates, caches, strict=True):
        require_dtype(cache, update.dtype)
        update.matching((tokens, heads, update.sizes[-1]), "the key's tokens and heads")
        cache.matching((blocks, block_size, *update.sizes[1:]), f"blocks of {update.name}'s heads")
    slots.matching((tokens,), "a slot for each token")
    room = blocks * block_size
    request.assume(tokens <= room, "more tokens than slots")

    def check(*arrays: Array) -> None:
        require_within("slotMapping", arrays[-1], int32.limits[0], room - 1)

    def pairs(arrays: tuple[Array, ...]) -> list[tuple[Array, Array]]:
        return list(zip(arrays[: len(names)], arrays[len(names) : -1], strict=True))

    def run(*arrays: Array) -> list[Any]:
        kept = ow.greater_equal(arrays[-1], 0)
        places = ow.compress(arrays[-1], kept)
        return [
            ow.index_copy(cache.reshape(room, heads, -1), places, ow.compress(new, kept, axis=0)).reshape(cache.shape)
            for new, cache in pairs(arrays)
        ]

    def oracle(*arrays: Array) -> list[Any]:
        for new, cache in pairs(arrays):
            for token, slot in enumerate(arrays[-1].tolist()):
                if slot >= 0:
                    cache[divmod(slot, block_size)] = new[token]
        return [cache for _, cache in pairs(arrays)]

    def drawn(rng: np.random.Generator) -> Array:
        places = rng.choice(max(room, tokens), tokens, replace=False)
        return np.where((places < room) & (rng.random(tokens) < 7 / 8), places, -1)

    return replace(formulas(caches, run, oracle, check=check), draws={len(tensors): drawn})


RESHAPE_AND_CACHE = Operation(
    "ReshapeAndCacheOperation",
    _bind,
    {"compressType": 0, "kvCacheCfg": _BOTH},
    [
        Sample({"kvCacheCfg": _BOTH}, "9,2,32;9,2,32;3,16,2,32;3,16,2,32;9", f"{HALVES};0;0;0;int32"),
        Sample({"kvCacheCfg": _KEYS_ALONE}, "9,1,32;3,16,1,32;9", f"{HALVES};0;int32"),
    ],
    selectors=("kvCacheCfg",),
    known={"compressType": (0,), "kvCacheCfg": (_BOTH, _KEYS_ALONE)},
)
