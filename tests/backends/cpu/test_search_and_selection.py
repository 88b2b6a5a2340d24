"""The kernels for bits, runs and selection, between guard pages, at sizes that reach every path."""

from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from support.fences import Fences
from support.kernels import check, names, pick, randoms, seeded, size_up_to, values

import opwright as ow
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cpu.search import top_k
from opwright.backends.cpu.selection import repeat, select, sized
from opwright.core.handlers import forget_plans

quick = settings(seeded, max_examples=seeded.max_examples // 2)


@pytest.fixture(autouse=True, scope="module")
def fenced_tables():
    fences = Fences()
    with ExitStack() as stack:
        for module in (repeat, select, sized, top_k):
            allocator = lambda shape, dtype: partial(in_python, fences.empty, shape, dtype)  # noqa: E731
            stack.enter_context(mock.patch.object(module, "allocator_for", allocator))
        yield
    forget_plans()
    assert fences.intact()


def random_bits(rng, rows, width, density):
    return np.packbits(rng.random((rows, 8 * width), np.float32) < density, axis=1)


def run_lengths(rng, count):
    """Long or short, with now and then one that spans many blocks."""
    lengths = rng.geometric(1 / size_up_to(rng, 400_000 // count + 1), count) - rng.integers(2)
    lengths[rng.integers(count)] *= pick(rng, [1, 1, 30])
    return np.minimum(lengths, 100_000)


@quick
@given(randoms)
def test_unpack_bits(rng):
    x = values(rng, (size_up_to(rng, 30), size_up_to(rng, 2000)), "uint8")
    check(rng, ow.unpack_bits, x, dtype=pick(rng, names("integers floats bool")))


@pytest.mark.parametrize("widths", [(4, 8, 16, 32), (1, 3, 12, 31, 33, 42), (43, 128, 170), (171, 1020, 1021)], ids=str)
@quick
@given(randoms)
def test_hamming_topk(widths, rng):
    """The widest codes of each kind, when all ones meet half of them, fill every level of a count."""
    width = pick(rng, widths)
    count = size_up_to(rng, max(700, 100_000 // width), pick(rng, [1, 600]))
    queries = size_up_to(rng, pick(rng, [12, 12, 4000 // width]))
    asked = random_bits(rng, queries, width, rng.choice([0, 0.1, 0.5, 0.5, 0.9, 1], (queries, 1)))
    codes = random_bits(rng, count, width, rng.choice(pick(rng, [[0.5], [0, 0.01, 0.5, 1], [1]]), (count, 1)))
    codes[rng.integers(count, size=queries)] = pick(rng, [asked, ~asked])
    if rng.random() < 0.2:  # Each code is then nearer than the last.
        codes = codes[np.argsort(np.bitwise_count(codes ^ asked[0]).sum(axis=1))[::-1]]
    dtype = pick(rng, [each for each in names("integers") if width % np.dtype(each).itemsize == 0])
    k, radius = size_up_to(rng, pick(rng, [min(count, 9), count])), pick(rng, [None, None, 0, 4 * width, 1 << 40])
    check(rng, ow.hamming_topk, asked.view(dtype), codes.view(dtype), None, k=k, radius=radius)


@pytest.mark.exhaustive(width=[8, 20, 1021])
@pytest.mark.parametrize("width", [8, 20, 72, 1021])
@pytest.mark.parametrize("axes", [0, 1], ids=["shared", "own"])
@settings(seeded, max_examples=seeded.max_examples // 3)
@given(randoms)
def test_hamming_topk_under_a_mask(width, axes, rng):
    """The part of the rows that a mask allows changes along it, so that one call takes several ways."""
    count, leading = size_up_to(rng, 1_000_000 // (width + 16), pick(rng, [1, 900])), pick(rng, [(1, 2), (2, 4)])
    asked, codes = values(rng, (*leading, width), "uint8"), values(rng, (count, width), "uint8")
    densities = rng.choice(
        pick(rng, [[0, 0.01], [0, 0.01, 0.5, 1], [0.5, 1]]), (*leading[2 - axes :], count // 300 + 1)
    )
    densities = densities.repeat(300, -1)[..., :count]
    k, radius = size_up_to(rng, pick(rng, [min(count, 9), count])), pick(rng, [None, None, 4 * width - 9])
    check(rng, ow.hamming_topk, asked, codes, rng.random(densities.shape) < densities, k=k, radius=radius)


@pytest.mark.parametrize("queries", [1, 7, 300])
def test_ties_across_shares_go_to_the_lower_index(queries):
    rng = np.random.default_rng(0)
    check(rng, ow.hamming_topk, values(rng, (queries, 2), "uint8"), values(rng, (90_001, 2), "uint8"), None, k=40)


@quick
@given(randoms)
def test_run_length_encode(rng):
    lengths = run_lengths(rng, size_up_to(rng, 100_000))
    x = np.repeat(values(rng, lengths.shape, pick(rng, names("integers floats bool"))), lengths)
    check(rng, ow.run_length_encode, x[: x.size // 3 * 3].reshape(pick(rng, [(3, -1), (-1,)])) if x.size > 2 else x)


def test_every_nonzero_byte_is_true():
    mask = np.tile(np.array([1, 2, 255, 0], np.uint8), 50).view(bool)
    assert ow.run_length_encode(mask)[1].tolist() == [3, 1] * 50
    assert len(ow.argwhere(mask)) == len(ow.compress(mask, mask)) == 150


@quick
@given(randoms)
def test_run_length_decode(rng):
    outer, inner = pick(rng, [(1, 1), (1, 1), (3, 1), (1, 2), (2, 3), (3000, 1)])
    lengths = run_lengths(rng, size_up_to(rng, 50_000))
    if outer > 1 and (outer > 3 or rng.random() < 0.5):
        lengths = lengths[: 30_000 // outer] % 4
    if rng.random() < 0.1:
        lengths, outer, inner = lengths[:9] % 5, min(outer, 3), 9000
    dtype = pick(rng, names("integers"))
    lengths = np.minimum(lengths, min(np.iinfo(dtype).max, 2**20)).astype(dtype)
    x, size = values(rng, (outer, len(lengths), inner), pick(rng, names("all"))), pick(rng, [None, int(lengths.sum())])
    check(rng, ow.run_length_decode, x, lengths, axis=1, size=size)
    check(rng, ow.run_ids, lengths, None, size=size)


@pytest.mark.parametrize(
    ("dtype", "bad", "message"),
    [
        ("int8", -1, "holds -1 at position 70001; expected 0 or more"),
        ("int64", -(2**63), "holds -9223372036854775808 at position 70001"),
        ("uint64", 2**64 - 1, r"adds up to 2\*\*48 or more"),
        ("int64", 2**48 - 1, r"adds up to 2\*\*48 or more"),
        ("int32", 2, "adds up to 100001; expected 100000, the size given"),
    ],
)
def test_bad_lengths_are_refused(dtype, bad, message):
    lengths = np.ones(100_000, dtype)
    lengths[70_001] = bad
    with pytest.raises(ow.ShapeError, match=f"run_length_decode: lengths {message}"):
        ow.run_length_decode(lengths, lengths, size=100_000)


def test_a_run_longer_than_int32_counts():
    runs = ow.run_length_encode(np.broadcast_to(np.uint8(7), 2**31 + 9))
    assert [each.tolist() for each in runs] == [[7], [2**31 + 9]]


@quick
@given(randoms)
def test_compress(rng):
    outer, inner = pick(rng, [(1, 1), (1, 1), (3, 1), (1, 2), (2, 3), (1, 700), (3000, 1), (900, 3)])
    x = values(rng, (outer, size_up_to(rng, 200_000 // inner // outer), inner), pick(rng, names("all")))
    axis = pick(rng, [None, 1])
    condition = rng.random(x.shape if axis is None else x.shape[1]) < pick(rng, [0, 0.001, 0.02, 0.5, 1])
    check(rng, ow.compress, x, condition, axis=axis)


@quick
@given(randoms)
def test_argwhere(rng):
    rank = rng.integers(1, 8)
    shape = [size_up_to(rng, int(400_000 ** (1 / rank))) for _ in range(rank)]
    x = values(rng, shape, pick(rng, names("integers floats bool")))
    x[rng.random(shape) < pick(rng, [0, 0.5, 0.98, 0.999, 1])] = 0
    check(rng, ow.argwhere, x)


@quick
@given(randoms)
def test_top_k(rng):
    outer, inner = pick(rng, [(1, 1), (1, 1), (40, 1), (2, 3), (1001, 1), (50, 11), (2, 101)])
    length, dtype = size_up_to(rng, 200_000 // outer // inner), pick(rng, names("integers floats"))
    x = values(rng, (outer, length, inner), dtype)
    if rng.random() < 0.3:  # Ties, at the ends of the range too.
        ends = [-np.inf, -np.nan, -0.0, 0.0, np.nan] if "float" in dtype else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        x = rng.choice(np.array(ends, x.dtype)[: pick(rng, [1, 5])], x.shape)
    elif rng.random() < 0.3:
        x = np.take_along_axis(x, x.astype(np.float64).argsort(axis=1), 1)
    k = size_up_to(rng, pick(rng, [min(length, 9), length]))
    check(rng, ow.top_k, x, k=min(k, length), axis=1, largest=bool(rng.integers(2)))


@pytest.mark.parametrize("length", [64, 300, 4096 + 45])
def test_a_few_best_among_many_that_meet_the_first_bound(length):
    """Ties, or the best all in a few lanes, fill the buffer while the first tile is read."""
    rng = np.random.default_rng(0)
    in_few_lanes = rng.random(length) + (np.arange(length) % top_k.STEP < 3)
    rows = np.float32([np.zeros(length), np.full(length, np.nan), rng.integers(2, size=length), in_few_lanes])
    for k in (1, 4, 16):
        check(rng, ow.top_k, rows, k=k, largest=k > 1)
