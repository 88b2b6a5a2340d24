"""The group kernels against the oracles, over dtypes, layouts, thread counts and sizes that reach every path."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from support.fences import fenced
from support.kernels import EXAMPLES, check, pick, randoms, same_bits, seeded, size_up_to, values

import opwright as ow
from opwright.arrays.ndarray import spec_of
from opwright.core.groups import SortedIds
from opwright.scalar.folds import GIVE_BOOLS, GIVE_FLOATS, GIVE_INTEGERS, Reduction
from opwright.testing.judge import judge

REDUCTIONS = get_args(Reduction)
FLOATS = ["float32", "float32", "float32", "float16", "bfloat16", "float64"]
briefly = settings(seeded, max_examples=max(1, EXAMPLES // 10))


def width(rng):
    return pick(
        rng, [1, 1, 1, 2, 3, 4, 8, 64, size_up_to(rng, 40), size_up_to(rng, 300, 16), size_up_to(rng, 9000, 2000)]
    )


def drawn_ids(rng, elements_each):
    most = max(2, 150_000 // elements_each)
    count = size_up_to(rng, most, pick(rng, [1, most // 2, most // 2]))
    size = size_up_to(rng, pick(rng, [most, count // 8, count // 8]))
    ids = rng.integers(size, size=count)
    ids = pick(rng, [ids, ids, np.sort(ids), np.sort(ids), rng.zipf(1.3, count) % size])
    return ids.astype(pick(rng, ["int64", "int32", "uint32"])), size


def entries(rng, shape, dtype, reduce):
    array = values(rng, shape, dtype)
    if reduce == "prod" and "float" in dtype:
        return np.where(np.isfinite(array), np.copysign(1 + array.astype(float) / 512, array), array).astype(
            array.dtype
        )
    # Whole numbers make ties.
    return np.round(array).astype(array.dtype) if rng.random() < 0.4 and dtype != "bool" else array


def check_with_groups_too(rng, function, inputs, sizes, **attributes):
    """`sizes` has the size of each input that may be a Groups, by its place."""
    check(rng, function, *inputs, **attributes)
    operator = ow.declaration(function)
    call = operator.check(dict(zip(operator.inputs, map(spec_of, inputs), strict=True)) | attributes)
    results = []
    for threads in (1, 3):
        with fenced() as fences:
            ow.set_num_threads(threads)
            given = [each if each is None else fences.copy(each) for each in inputs]
            for place, size in sizes.items():
                given[place] = ow.Groups(given[place], size=size)
            given[0] = given[0] if threads == 1 else fences.copy(given[0].T).T
            results.append(function(*given, **attributes))
    assert judge(call, inputs, results[0]) is None
    assert same_bits(*results)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@briefly
@given(randoms)
def test_group_reduce(reduce, rng):
    rng = np.random.default_rng([REDUCTIONS.index(reduce), rng.integers(1 << 32)])
    inner, outer = width(rng), pick(rng, [1, 1, 1, size_up_to(rng, 9)])
    ids, size = drawn_ids(rng, outer * inner)
    x = entries(rng, (outer, len(ids), inner), pick(rng, [*FLOATS, "int8", "uint64", "bool"]), reduce)
    attributes = {
        "fill": pick(rng, [None, 1 if x.dtype == bool or reduce in GIVE_BOOLS else 7]),
        "skip_nan": rng.random() < 0.3,
        "ddof": pick(rng, [0, 1]),
    }
    if rng.random() < 0.3 and reduce not in ("prod", *GIVE_BOOLS):
        whole = x.dtype.kind in "biu" and reduce not in GIVE_FLOATS
        choices = ["int8", "uint32", "int64", "float32"] if whole else ["float16", "float32", "float64"]
        attributes["dtype"] = "int32" if reduce in GIVE_INTEGERS else pick(rng, choices)
    check_with_groups_too(rng, ow.group_reduce, (x, ids), {1: size}, size=size, reduce=reduce, axis=1, **attributes)


@settings(seeded, max_examples=EXAMPLES // 3)
@given(randoms)
def test_gather_reduce(rng):
    heads, reduce, dtype = (
        pick(rng, [1, 1, 1, 3]),
        pick(rng, ["sum", "sum", "mean", "max", "argmin"]),
        pick(rng, [*FLOATS, "bool"]),
    )
    row = heads, width(rng)
    ids, size = drawn_ids(rng, heads * row[1])
    x = values(rng, (size_up_to(rng, 300_000 // (heads * row[1])), *row), dtype)
    sources = rng.integers(len(x), size=len(ids)).astype(pick(rng, ["int32", "int64"]))
    weights = pick(rng, [None, *(values(rng, (len(ids), *row[:rank]), dtype) for rank in (0, 1, 1, 2))])
    inputs, absorbing = (x, sources, ids, weights), weights is not None and rng.random() < 0.4
    for factor in (x, weights) if absorbing else ():
        factor[rng.random(factor.shape) < 0.3] = 0
    check_with_groups_too(
        rng, ow.gather_reduce, inputs, {1: len(x), 2: size}, size=size, reduce=reduce, absorbing=absorbing
    )


@settings(seeded, max_examples=EXAMPLES // 5)
@given(randoms)
def test_group_softmax(rng):
    inner, outer = width(rng), pick(rng, [1, 1, size_up_to(rng, 9)])
    ids, size = drawn_ids(rng, outer * inner)
    x = values(rng, (outer, len(ids), inner), pick(rng, FLOATS))
    check_with_groups_too(rng, ow.group_softmax, (x, ids), {1: size}, size=size, axis=1)


@settings(seeded, max_examples=EXAMPLES // 5)
@given(randoms)
def test_gather_dot_and_group_order(rng):
    row, dtype = (pick(rng, [1, 3]), width(rng)), pick(rng, FLOATS)
    rows1, size = drawn_ids(rng, row[0] * row[1])
    inputs = values(rng, (size, *row), dtype), rows1, values(rng, (5, *row), dtype), rng.integers(5, size=len(rows1))
    check_with_groups_too(rng, ow.gather_dot, inputs, {1: size}, keep=pick(rng, [0, 1, 1]))
    inputs[0][rng.random(inputs[0].shape) < 0.5] = 0
    check(rng, ow.gather_dot, *inputs, keep=1, absorbing=True)
    check(rng, ow.group_order, rows1, size=size, y_dtype=pick(rng, ["int32", "int64"]))


@pytest.mark.parametrize("dtypes", ["float32 int8", "float16 float32", "int8 uint8", "int16 int16", "bool bfloat16"])
def test_gather_dot_of_two_dtypes(dtypes):
    rng = np.random.default_rng(0)
    for length in (32, 77):
        x1, x2 = (values(rng, (9, 2, length), dtype) for dtype in dtypes.split())
        check(rng, ow.gather_dot, x1, rng.integers(9, size=50), x2, rng.integers(9, size=50), keep=1)


@pytest.mark.parametrize(
    ("value", "length"), [(np.int8(-128), 1 << 17), (np.uint8(255), 33_025), (np.uint8(255), 33_026)]
)
def test_dots_of_bytes_do_not_overflow(value, length):
    x = np.full((1, length), value)
    assert ow.gather_dot(x, [0], x, [0]).tolist() == [int(value) ** 2 * length]


SHAPES = {
    "bands, the last one short": (21, 70, 301, 1),
    "short rows stacked, the last stack short": (700, 4, 9, 1),
    "a very large group in wide rows": (1, 900, 16_384, 300),
    "few updates into many slots": (1, 1500, 20, 2051),
    "threads that own slots": (1, 90_000, 100_000, 2),
    "partial tables of an odd width": (1, 50, 9000, 21),
    "a sort by owners": (1, 2500, 9000, 70),
}


@pytest.mark.exhaustive(name=list(SHAPES)[2:])
@pytest.mark.exhaustive(dtype=["bfloat16", "int16"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int16", "bool"])
@pytest.mark.parametrize("name", SHAPES)
def test_each_strategy(name, dtype):
    (outer, size, count, inner), rng = SHAPES[name], np.random.default_rng(len(name))
    ids = rng.integers(size, size=count) * (rng.random(count) < 0.1 if "large" in name else 1)
    x, updates = values(rng, (outer, size, inner), dtype), values(rng, (outer, count, inner), dtype)
    check(rng, ow.index_add, x, ids, updates, axis=1, alpha=-3)
    check(rng, ow.group_reduce, updates, ids, size=min(size, ids.max() + 1), axis=1, reduce=pick(rng, ["max", "mean"]))


@pytest.mark.parametrize("inner", [1, 70, 3000])
@pytest.mark.parametrize("ordered", [False, True])
def test_index_add_and_gather_take_groups(inner, ordered):
    rng = np.random.default_rng(0)
    ids, x, updates = rng.integers(9, size=50), values(rng, (9, inner), "float32"), values(rng, (50, inner), "float32")
    ids = np.sort(ids) if ordered else ids
    groups, expected = ow.Groups(ids, size=9), ow.index_add(x, ids, updates)
    assert same_bits(ow.gather(x, groups), x[ids])
    assert same_bits(ow.index_add(x, groups, updates), expected)
    for target in (x.copy(), np.repeat(x, 2, axis=1)[:, ::2]):
        assert same_bits(ow.index_add(target, groups, updates, out=target), expected)


@pytest.mark.parametrize(("outer", "size", "inner"), [(1, 8203, 1), (3, 21, 1), (2, 900, 11), (1, 5, 9000)])
@pytest.mark.parametrize(("dtype", "fill"), [("int64", None), ("int32", -7)])
def test_counts_fill_each_slice(outer, size, inner, dtype, fill):
    ids = np.random.default_rng(size).integers(size, size=size + 2)
    x, counts = np.zeros((outer, len(ids), inner), np.int8), np.bincount(ids, minlength=size)
    expected = np.broadcast_to(np.where(counts, counts, fill or 0)[:, None], (outer, size, inner)).astype(dtype)
    for groups in (ids, ow.Groups(ids, size=size)):
        with fenced() as fences:
            out = fences.copy(np.ones(expected.shape, dtype))
            ow.group_reduce(x, groups, size=size, axis=1, reduce="count", dtype=dtype, fill=fill, out=out)
            assert same_bits(out, expected)


@pytest.mark.parametrize("inner", [1, 70, 3000])
def test_garbage_in_place_of_a_sort_stays_within_bounds(inner):
    rng, count, size = np.random.default_rng(0), 300, 40
    for _ in range(20):
        with fenced() as fences:
            x, table = (fences.copy(np.ones((rows, inner), np.float32)) for rows in (count, size))
            ids, order, offsets = (
                fences.copy(
                    rng.integers(
                        *pick(rng, [(0, bound), (0, bound), (-9, 2 * bound), (-(2**31), 2**31)]), length, np.int32
                    )
                )
                for bound, length in ((size, count), (count, count), (count, size + 1))
            )
            garbage = SortedIds(ids, pick(rng, [order, None]), offsets, size)
            for function, inputs in [
                (ow.group_reduce, (x, garbage)),
                (ow.group_softmax, (x, garbage)),
                (ow.gather_reduce, (table, garbage, garbage, x[:, 0])),
                (ow.index_add, (table, garbage, x)),
            ]:
                try:
                    assert function(*inputs).shape[1] == inner
                except ow.IndexRangeError as error:
                    assert error.operator == function.__name__


@pytest.mark.exhaustive(dtype=["float16", "float64", "uint64"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int8", "uint64"])
@seeded
@given(randoms)
def test_index_add(dtype, rng):
    inner = pick(rng, [1, 1, 3, size_up_to(rng, 20), size_up_to(rng, 300, 16), size_up_to(rng, 9000, 64)])
    outer = pick(rng, [1, 1, 1, size_up_to(rng, 40)])
    most = max(2, 500_000 // (outer * inner))
    slots, count = (size_up_to(rng, most, pick(rng, [1, most // 2])) for _ in range(2))
    indices = rng.integers(slots, size=count)
    if rng.random() < 0.4:
        indices = pick(rng, [np.sort(indices), rng.zipf(1.3, count) % slots, indices[:1].repeat(count)])
    indices = indices.astype(pick(rng, ["int64", "uint32", "int32" if dtype == "float32" else "int64"]))
    x, updates = values(rng, (outer, slots, inner), dtype), values(rng, (outer, count, inner), dtype)
    if rng.random() < 0.5:
        # Small whole numbers add exactly in any order, so one lost update shows however many there are.
        x, updates = (rng.integers(0, 3, each.shape).astype(each.dtype) for each in (x, updates))
        exact = x.astype(np.int64)
        np.add.at(exact, (slice(None), indices), updates.astype(np.int64))
        with np.errstate(over="ignore"):
            assert same_bits(ow.index_add(x, indices, updates, axis=1), exact.astype(x.dtype))
    alpha = pick(rng, [1, -3, 0.3 if "float" in dtype else 2**40 + 5])
    check(rng, ow.index_add, x, indices, updates, axis=1, alpha=alpha)


@pytest.mark.parametrize(
    ("dtype", "size", "width"), [("int8", 300, 1), ("uint8", 100, 1), ("uint32", 90, 1), ("int16", 30_000, 32)]
)
def test_many_narrow_ids_are_read_as_they_lie(dtype, size, width):
    ids = np.random.default_rng(0).integers(min(size, np.iinfo(dtype).max), size=70_000).astype(dtype)
    values = np.ones((len(ids), width), np.int32)
    assert (ow.group_reduce(values, ids[::-1], size=size) == np.bincount(ids, minlength=size)[:, None]).all()
    ids[-1:] = np.array(-1).astype(dtype)
    with pytest.raises(ow.IndexRangeError, match=f"holds {ids[-1]} at position 69999"):
        ow.group_reduce(values, ids, size=size)


@pytest.mark.parametrize("reduce", ["mean", pytest.param("argmax", marks=pytest.mark.exhaustive)])
def test_runs_of_one_id_along_the_last_axis(reduce):
    rng = np.random.default_rng(0)
    x, ids = values(rng, (19, 700), "float32"), np.arange(700) // 11 % 5
    check(rng, ow.group_reduce, x, ids, size=5, reduce=reduce, axis=1, skip_nan=True)


@pytest.mark.parametrize(("slots", "count"), [(300, 40), (300, 300), (20, 300)])
def test_bands_of_halves_write_only_the_slots_named(slots, count):
    rng = np.random.default_rng(0)
    x, updates = (values(rng, (123, length), "float16") for length in (slots, count))
    indices = rng.integers(slots, size=count)
    check(rng, ow.index_add, x, indices, updates, axis=1)
    # Arithmetic would make a signalling NaN quiet.
    unnamed = np.setdiff1d(np.arange(slots), indices)
    x.view(np.uint16)[:, unnamed] = 0x7C01
    assert (ow.index_add(x, indices, updates, axis=1, out=x).view(np.uint16)[:, unnamed] == 0x7C01).all()


@pytest.mark.parametrize("hot", [0, 150])
@pytest.mark.parametrize("outer", [3, 80])
def test_a_transposed_scatter_gives_the_same_bits(outer, hot):
    rng = np.random.default_rng(0)
    x, updates = (rng.normal(size=(outer, length)).astype(np.float32) for length in (50, 400))
    indices = rng.integers(50, size=400)
    indices[:hot] = 7
    expected = ow.index_add(x, indices, updates, axis=1)
    for laid_out in updates, np.asfortranarray(updates):
        target = np.asfortranarray(x)
        result = ow.index_add(target, indices, laid_out, axis=1)
        assert result.flags.c_contiguous
        assert same_bits(result, expected)
        with pytest.raises(ow.IndexRangeError):
            ow.index_add(target, np.append(indices[1:], 50), laid_out, axis=1, out=target)
        assert same_bits(ow.index_add(target, indices, laid_out, axis=1, out=target), expected)


def test_the_mean_of_a_long_group_does_not_overflow_in_a_piece():
    x, groups = np.full((300, 40), 3e38, np.float32), ow.Groups(np.zeros(300, int))
    assert (ow.group_reduce(x, groups, reduce="mean") == x[0]).all()


@pytest.mark.parametrize("heads", [1, 16])
def test_the_widest_strips_of_bfloat16_keep_their_columns(heads):
    rng = np.random.default_rng(0)
    x, weights = (values(rng, shape, "bfloat16") for shape in ((40, heads, 240 // heads + 1), (600, heads)))
    ids = np.minimum(rng.integers(450, size=600), 349)
    check(rng, ow.gather_reduce, x, rng.integers(40, size=600), ids, weights, size=350)
