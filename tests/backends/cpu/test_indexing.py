"""Copies by index against the oracles, over dtypes, layouts, thread counts and sizes that reach every path."""

import pytest
from hypothesis import given
from support.kernels import check, pick, randoms, seeded, size_up_to, values

import opwright as ow


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@seeded
@given(randoms)
def test_gather(dtype, rng):
    outer, inner = (
        pick(rng, [1, size_up_to(rng, 20)]),
        pick(rng, [1, 2, 3, size_up_to(rng, 40), size_up_to(rng, 20_000)]),
    )
    slots, count = (size_up_to(rng, 300_000 // (outer * inner)) for _ in range(2))
    indices = rng.integers(slots, size=count).astype(pick(rng, ["int32", "int64", "uint64"]))
    check(rng, ow.gather, values(rng, (outer, slots, inner), dtype), indices, axis=1)
