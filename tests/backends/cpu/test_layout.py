"""The copy kernels against the oracles, over widths, layouts, thread counts and sizes that reach every strategy."""

import numpy as np
import pytest
from hypothesis import given
from support.fences import Fences, scrambled
from support.kernels import check, pick, randoms, seeded, shape_of, size_up_to, values

import opwright as ow

WIDTHS = ["uint8", "bfloat16", "float32", "float64", "complex128"]


def drawn(rng, rank=None, most=60_000):
    """An array with a mix of tiny, odd and long axes."""
    shape = []
    for _ in range(rng.integers(1, 6) if rank is None else rank):
        limit = max(1, most // int(np.prod(shape)))
        shape.append(min(limit, pick(rng, [*rng.integers(1, 9, 2), size_up_to(rng, 70, 8), size_up_to(rng, limit)])))
    return values(rng, tuple(map(int, rng.permutation(shape))), pick(rng, WIDTHS))


@pytest.mark.parametrize("rank", [2, 3, 5])
@seeded
@given(randoms)
def test_transpose(rank, rng):
    check(rng, ow.transpose, drawn(rng, rank), axes=tuple(rng.permutation(rank)) if rank > 2 else None)


@pytest.mark.parametrize("dtype", WIDTHS[:4])
def test_each_shuffle(dtype):
    rng = np.random.default_rng(0)
    for short in (2, 3, 4, 7, 9, 17, 33, 130):
        x = values(rng, (short, 547), dtype)
        check(rng, ow.transpose, x)
        check(rng, ow.transpose, x.T)
    check(rng, ow.flip, x)
    check(rng, ow.slice, x, starts=(0,), stops=(547,), steps=(2,), axes=(1,))
    check(rng, ow.broadcast_to, x[:, :1], shape=x.shape)


@seeded
@given(randoms)
def test_concat_and_split(rng):
    x = drawn(rng)
    axis = int(rng.integers(x.ndim))
    cuts = np.sort(rng.integers(x.shape[axis] + 1, size=size_up_to(rng, 20) - 1))
    parts = np.split(x, x.shape[axis] if x.shape[axis] < 9 and rng.random() < 0.5 else cuts, axis)
    check(rng, ow.concat, tuple(parts), axis=axis)
    check(rng, ow.split, x, sizes=tuple(part.shape[axis] for part in parts), axis=axis)


@seeded
@given(randoms)
def test_slice_flip_and_reshape(rng):
    x = drawn(rng)
    steps = tuple(pick(rng, [1, 1, 1, -1, 2, 2, -2, 5]) for _ in x.shape)
    ends = [(pick(rng, [-(2**56), 0, 1]), pick(rng, [2**56, -1]))[:: np.sign(step)] for step in steps]
    starts, stops = zip(*ends, strict=True)
    check(rng, ow.slice, x, starts=starts, stops=stops, steps=steps)
    check(rng, ow.flip, x, axis=tuple(np.flatnonzero(rng.random(x.ndim) < 0.5)))
    check(rng, ow.reshape, x, shape=(-1,))


@seeded
@given(randoms)
def test_pad(rng):
    x = drawn(rng, rng.integers(1, 4), 5000)
    pads = [pick(rng, [0, 0, 1, 1, -(size // 3), size_up_to(rng, 2 * size + 9)]) for size in x.shape for _ in range(2)]
    check(rng, ow.pad, x, pads=tuple(pads), value=pick(rng, [0, 7]))
    check(rng, ow.pad, x, pads=tuple(pads), mode=pick(rng, ["edge", "reflect", "symmetric", "wrap"]))


@seeded
@given(randoms)
def test_tile_and_broadcast_to(rng):
    x = drawn(rng, most=3000)
    check(rng, ow.tile, x, reps=tuple(size_up_to(rng, 6) for _ in range(rng.integers(4))))
    part = x[tuple(slice(pick(rng, [1, None])) for _ in x.shape)]
    check(rng, ow.broadcast_to, part, shape=(size_up_to(rng, 30), *x.shape))


@seeded
@given(randoms)
def test_format_cast(rng):
    source, target = (pick(rng, ["NCHW", "NHWC", "NC1HWC0", "ND", "FRACTAL_NZ"]) for _ in range(2))
    x, c0 = drawn(rng, 4, 4000), pick(rng, [None, None, 4])
    if source not in ("NC1HWC0", "FRACTAL_NZ"):
        check(rng, ow.format_cast, x, source=source, target=target, c0=c0)
        return
    blocked = ow.format_cast(x, source="NCHW", target=source, c0=c0)
    shape = np.moveaxis(x, 1, 3).shape if (source, target) == ("NC1HWC0", "NHWC") else x.shape
    noisy = values(rng, blocked.shape, x.dtype.name)
    check(rng, ow.format_cast, noisy, source=source, target=target, shape=pick(rng, [shape, shape, None]), c0=c0)


def test_blocked_formats_by_their_index_formulas():
    x = np.arange(1, 1 + 2 * 40 * 3 * 37).astype(np.int16).reshape(2, 40, 3, 37)
    n, c, h, w = np.indices(x.shape)
    for each, c0 in (x, 16), (x.astype(np.int8) | 1, 32), (x.astype(np.float32), 16):
        image = ow.format_cast(each, source="NCHW", target="NC1HWC0")
        matrix = ow.format_cast(each, source="ND", target="FRACTAL_NZ")
        assert (image.shape, matrix.shape) == ((2, -(-40 // c0), 3, 37, c0), (2, 40, -(-37 // c0), 1, 16, c0))
        assert np.array_equal(image[n, c // c0, h, w, c % c0], each)
        assert np.array_equal(matrix[n, c, w // c0, h // 16, h % 16, w % c0], each)
        assert np.count_nonzero(image) == np.count_nonzero(matrix) == x.size


@seeded
@given(randoms)
def test_along_an_axis(rng):
    updates = drawn(rng, most=8000)
    axis, slots = int(rng.integers(updates.ndim)), size_up_to(rng, 40)
    x = values(rng, (*updates.shape[:axis], slots, *updates.shape[axis + 1 :]), updates.dtype.name)
    shape = [size if each == axis or rng.random() < 0.7 else 1 for each, size in enumerate(updates.shape)]
    indices = rng.integers(slots, size=shape).astype(pick(rng, ["int64", "uint8"]))
    part = x[tuple(slice(None if each == axis else pick(rng, [1, None, None])) for each in range(x.ndim))]
    check(rng, ow.take_along_axis, part, indices, axis=axis)
    check(rng, ow.put_along_axis, x, indices, updates, axis=axis)
    check(rng, ow.index_copy, x, rng.integers(slots, size=shape[axis]), updates, axis=axis)


@pytest.mark.exhaustive(dtype=["uint8"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_parts_of_any_layout(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        x, fences = values(rng, shape_of(rng, rng.integers(2, 5), 100_000), dtype), Fences()
        axis = pick(rng, [axis for axis, size in enumerate(x.shape) if size < 400])
        parts, seed = np.moveaxis(x, axis, 0), rng.integers(2**32)
        assert np.array(ow.unpack(scrambled(rng, x, fences), axis=axis)).tobytes() == parts.tobytes()
        alike = [scrambled(np.random.default_rng(seed), part, fences) for part in parts]
        assert ow.pack(alike, axis=axis).tobytes() == x.tobytes()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_fill_keeps_the_sign_of_its_zero(backend):
    pad, reduce = (ow.with_backend(function, backend) for function in (ow.pad, ow.group_reduce))
    x, ids = np.ones(2, np.float32), np.zeros(2, np.int64)
    for zero in (0.0, 0.0, 0.0, -0.0, -0.0, -0.0, np.float32(0), np.float32(-0.0), 0.0):
        empty = [reduce(x, ids, size=2, reduce=name, fill=zero)[1] for name in ("sum", "max")]
        assert (np.signbit([pad(x, pads=(1, 0), value=zero)[0], *empty]) == np.signbit(zero)).all()


def test_the_last_duplicate_wins_on_many_threads():
    rng = np.random.default_rng(0)
    x, updates = values(rng, (50, 40), "float32"), values(rng, (9000, 40), "float32")
    check(rng, ow.index_copy, x, rng.integers(50, size=9000), updates)
    check(rng, ow.put_along_axis, updates[:, :5], rng.integers(5, size=(9000, 9)), updates[:, 9:18])


@pytest.mark.parametrize("dtype", WIDTHS[:4])
def test_a_transpose_that_writes_its_own_padding(dtype):
    rng = np.random.default_rng(0)
    for channels, c0 in (3, None), (35, None), (2, 4), (9, 13):
        check(rng, ow.format_cast, values(rng, (2, channels, 7, 23), dtype), source="NCHW", target="NC1HWC0", c0=c0)


@pytest.mark.parametrize(
    "widths", [(3, 1), (1, 0, 2, 1), (13, 1, 5), (5, 16, 9, 7, 12), (40, 90, 61), (3,) * 9, (5, 8) * 9]
)
def test_narrow_parts(widths):
    rng = np.random.default_rng(0)
    x = values(rng, (700_001 // sum(widths), sum(widths)), "uint8")
    check(rng, ow.concat, tuple(np.split(x, np.cumsum(widths[:-1]), 1)), axis=1)
    check(rng, ow.split, x, sizes=widths, axis=1)


@pytest.mark.exhaustive(dtype=["bfloat16", "float64"])
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "complex32", "float64", "complex128"])
@seeded
@given(randoms)
def test_unpack_and_pack(dtype, rng):
    parts = size_up_to(rng, pick(rng, [9, 9, 9, 300]))
    inner = pick(rng, [1, 1, 1, 2, size_up_to(rng, 40), size_up_to(rng, 300_000 // parts)])
    x = values(rng, (size_up_to(rng, 400_000 // (parts * inner)), parts, inner), dtype)
    check(rng, ow.unpack, x, axis=1)
    check(rng, ow.pack, tuple(x.swapaxes(0, 1)), axis=1)


def test_more_parts_than_a_tile_holds():
    x = np.arange(70 * 5000, dtype=np.uint16).reshape(70, 5000)
    parts = ow.unpack(x, axis=1)
    assert np.array_equal(parts, x.T)
    assert np.array_equal(ow.pack(parts, axis=1), x)


@pytest.mark.parametrize("widths", [(64, 192), (9000, 0, 70, 20_001), (300, 41), (1, 2) * 300])
def test_parts_of_a_streamed_result(widths, monkeypatch):
    monkeypatch.setattr("opwright.backends.cpu.runtime.jobs.STREAMING_BYTES", 0)
    rng = np.random.default_rng(0)
    x = values(rng, (500_001 // sum(widths), sum(widths)), "uint8")
    check(rng, ow.concat, tuple(np.split(x, np.cumsum(widths[:-1]), 1)), axis=1)
    check(rng, ow.split, x, sizes=widths, axis=1)


def test_pack_of_transposed_rows_that_are_longer_than_a_tile():
    parts = [np.asfortranarray(np.arange(8 * 15875, dtype=np.float32).reshape(8, -1) + each) for each in (0, 0.5)]
    check(np.random.default_rng(0), ow.pack, tuple(parts), axis=1)
