"""Every loop family past 2**31 and 2**32 elements.

Inputs are zeros, whose pages cost nothing until they are written, with marks at both ends and around those powers.
A result's every element is checked, by finding all that are not zero. No test needs over 5 GB.
"""

import numpy as np
import psutil
import pytest

import opwright as ow

pytestmark = pytest.mark.exhaustive

WIDTH = 64
BYTES, HALVES = (1 << 32) + 4096, (1 << 31) + 4096
NEAR = (1 << 31) - 2, (1 << 31) + 1, (1 << 32) - 3, (1 << 32) + 2


@pytest.fixture(autouse=True)
def room():
    if psutil.virtual_memory().available < 6 << 30:
        pytest.skip("needs 6 GiB of free memory")


def marked(size=BYTES, dtype=np.int8):
    """The array, and its elements that are not zero. No two lie in one row of WIDTH, or in one column."""
    near = [place for place in NEAR if place < size]
    marks = {place: value for value, place in enumerate([0, *near, size - 1], 1)}
    x = np.zeros(size, dtype)
    x[list(marks)] = list(marks.values())
    return x, marks


def halves():
    return marked(HALVES, np.float16)


def found(y):
    """The elements that are not zero, by their place in C order."""
    flat, step = y.reshape(-1), 1 << 20
    starts = [start for start in range(0, y.size, step) if flat[start : start + step].view(np.uint8).max()]
    assert len(starts) < 100
    places = [start + int(place) for start in starts for place in np.flatnonzero(flat[start : start + step])[:100]]
    return {place: flat[place].item() for place in places}


def moved(marks, where):
    return {where(place): value for place, value in marks.items()}


def test_map():
    x, marks = marked()
    assert found(ow.negative(x)) == {place: -value for place, value in marks.items()}


def test_map_with_a_broadcast():
    x, marks = marked()
    y = ow.multiply(x.reshape(-1, WIDTH), np.arange(1, WIDTH + 1, dtype=np.int8) % 7 + 1)
    assert found(y) == {place: value * ((place % WIDTH + 1) % 7 + 1) for place, value in marks.items()}


def test_map_of_a_reversed_view_into_bits():
    x, marks = marked()
    places = [BYTES - 1 - place for place in marks]
    assert found(ow.compare_and_bitpack(x[::-1], 0)) == {place // 8: 128 >> place % 8 for place in places}


@pytest.mark.parametrize("parts", [2, WIDTH])
def test_unstack(parts):
    x, marks = marked()
    for part, y in enumerate(ow.unpack(x.reshape(-1, parts), axis=1)):
        assert found(y) == {place // parts: value for place, value in marks.items() if place % parts == part}


def test_stack():
    (x, marks), half = marked(), BYTES // 2
    assert found(ow.pack(list(x.reshape(2, -1)), axis=1)) == moved(marks, lambda p: p % half * 2 + p // half)


def test_split():
    x, marks = marked()
    left, right = ow.split(x.reshape(-1, WIDTH), sizes=(5, -1), axis=1)
    assert found(left) == {p // WIDTH * 5 + p % WIDTH: v for p, v in marks.items() if p % WIDTH < 5}
    assert found(right) == {p // WIDTH * 59 + p % WIDTH - 5: v for p, v in marks.items() if p % WIDTH >= 5}


def test_concat():
    x, marks = marked()
    assert found(ow.concat([x[5:], x[:5]])) == moved(marks, lambda place: (place - 5) % BYTES)


def test_flip():
    x, marks = marked()
    assert found(ow.flip(x)) == moved(marks, lambda place: BYTES - 1 - place)


def test_pad():
    x, marks = marked()
    y = ow.pad(x.reshape(-1, 4096), pads=(1, 0, 3, 0))
    assert found(y) == moved(marks, lambda place: (place // 4096 + 1) * 4099 + place % 4096 + 3)


def test_transpose():
    x, marks = marked()
    assert found(ow.transpose(x.reshape(-1, 4096))) == moved(marks, lambda p: p % 4096 * (BYTES // 4096) + p // 4096)


@pytest.mark.parametrize("take", [ow.gather, ow.take_along_axis])
def test_far_indices_take(take):
    x, marks = marked()
    assert take(x, np.array(list(marks) * 50)).tolist() == list(marks.values()) * 50
    with pytest.raises(ow.IndexRangeError):
        take(x, np.array([BYTES]))
    with pytest.raises(ow.IndexRangeError):
        take(x, np.array([-(1 << 31)], np.int32))


def test_narrow_indices_take_far_rows():
    x, marks = marked()
    y = ow.gather(x.reshape(-1, WIDTH), np.array([place // WIDTH for place in marks], np.int32))
    assert found(y) == {row * WIDTH + place % WIDTH: value for row, (place, value) in enumerate(marks.items())}


@pytest.mark.parametrize("take", [ow.gather, ow.take_along_axis])
def test_many_indices_take(take):
    indices, marks = marked(HALVES)
    assert found(take(np.arange(0, 30, 3, dtype=np.int8), indices)) == {p: 3 * value for p, value in marks.items()}


@pytest.mark.parametrize("put", [ow.index_add, ow.index_copy, ow.put_along_axis])
def test_far_indices_put(put):
    x, marks = np.zeros(BYTES, np.int8), marked()[1]
    assert found(put(x, np.array(list(marks)), np.int8(list(marks.values())), out=x)) == marks


@pytest.mark.parametrize("put", [ow.index_add, ow.index_copy])
def test_narrow_indices_put_far_rows(put):
    (x, marks), y = marked(), np.zeros((BYTES // WIDTH, WIDTH), np.int8)
    rows = np.array([place // WIDTH for place in marks], np.int32)
    assert found(put(y, rows, x.reshape(-1, WIDTH)[rows], out=y)) == marks


@pytest.mark.parametrize("put", [ow.index_add, ow.index_copy, ow.put_along_axis])
def test_many_indices_put(put):
    x, marks = marked(HALVES)
    assert found(put(np.zeros(9, np.int8), x, x)) == {value: value for value in marks.values()}


def test_far_updates_in_halves():
    x, marks = halves()
    rows = np.arange(HALVES // 1024, dtype=np.int32) % 5000
    y = ow.index_add(np.zeros((5000, 1024), np.float16), rows, x.reshape(-1, 1024))
    assert found(y) == moved(marks, lambda place: place % (5000 * 1024))


@pytest.mark.parametrize("reduce", ["count", "argmax"])
def test_many_entries_in_groups(reduce):
    x, marks = marked(HALVES)
    expected = [HALVES - len(marks), *[1] * len(marks)] if reduce == "count" else [1, *marks]
    assert ow.group_reduce(x, x, size=len(marks) + 1, reduce=reduce).tolist() == expected


def test_wide_entries_in_groups():
    x, marks = marked()
    y = ow.group_reduce(x.reshape(-1, 4096), np.arange(BYTES // 4096) % 3000, size=3000, reduce="max")
    assert found(y) == moved(marks, lambda place: place % (3000 * 4096))


def test_groups_with_a_huge_result():
    x, marks = marked()
    rows = np.array([place // 4096 for place in marks], np.int32)
    y = ow.group_reduce(x.reshape(-1, 4096)[rows], rows, size=BYTES // 4096, reduce="max", fill=0)
    assert found(y) == marks


def test_far_rows_are_gathered_and_folded():
    x, marks = halves()
    table, rows = x.reshape(-1, WIDTH), np.array([place // WIDTH for place in marks], np.int32)
    assert ow.gather_dot(table, rows, table, rows).tolist() == [value**2 for value in marks.values()]
    assert found(ow.gather_reduce(table, rows, rows * 0, size=1)) == moved(marks, lambda place: place % WIDTH)


def test_group_softmax():
    x, marks = halves()
    y = ow.group_softmax(x.reshape(-1, 2048), np.arange(HALVES // 2048) // 2, size=HALVES // 4096).reshape(-1)
    np.testing.assert_allclose(y[list(marks)], 1 / (1 + np.exp(-np.array(list(marks.values())))), 1e-3)


def test_an_order_that_int32_cannot_hold_is_refused():
    with pytest.raises(ow.OpError):
        ow.group_order(np.zeros(HALVES, np.int8), size=1)


def test_reductions():
    x, marks = marked()
    assert (ow.sum(x), ow.argmax(x), ow.argmax(x[:-1])) == (sum(marks.values()), BYTES - 1, list(marks)[-2])
    assert found(ow.max(x.reshape(-1, WIDTH), axis=1)) == moved(marks, lambda place: place // WIDTH)
    assert found(ow.sum(x.reshape(-1, WIDTH), axis=0)) == moved(marks, lambda place: place % WIDTH)
    assert found(ow.argmax(x.reshape(-1, 2), axis=0)) == {place % 2: place // 2 for place in marks}


def test_counts_of_terms():
    ones = np.broadcast_to(np.ones(4096, bool), (BYTES // 4096, 4096))
    assert (ow.sum(ones), ow.mean(ones)) == (BYTES, 1)


@pytest.mark.parametrize("shape", [(-1,), (-1, WIDTH)])
def test_scan(shape):
    x, marks = halves()
    y, width, totals = ow.cumsum(x.reshape(shape), axis=0).reshape(-1), shape[-1] if shape[1:] else 1, {}
    for place, value in marks.items():
        before = totals.get(place % width, 0)
        assert (y[place - width] if place else 0, y[place]) == (before, before + value)
        totals[place % width] = before + value


@pytest.mark.parametrize("width", [WIDTH, HALVES])
def test_softmax(width):
    x, marks = halves()
    y = ow.log_softmax(x.reshape(-1, width)).reshape(-1)
    for place, value in marks.items():
        others = [np.expm1(each) for at, each in marks.items() if at // width == place // width]
        np.testing.assert_allclose(y[place], value - np.log(width + sum(others)), 1e-3)


@pytest.mark.parametrize("size", [2, 4096])
def test_window_maxima(size):
    x, marks = marked()
    assert found(ow.max_pool1d(x, ksize=size)) == moved(marks, lambda place: place // size)


def test_sliding_window_maxima():
    x, marks = marked(HALVES)
    y = ow.max_pool1d(x, ksize=9, strides=1)
    expected = {p - back: value for p, value in marks.items() for back in range(9) if 0 <= p - back < y.size}
    assert found(y) == expected


def test_window_means():
    x, marks = halves()
    assert found(ow.avg_pool1d(x, ksize=4)) == {place // 4: value / 4 for place, value in marks.items()}


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_planes(layout):
    x, marks = marked()
    planes = x.reshape(-1, 4, 32, 32)
    y, expected = ow.max_pool2d(planes, ksize=2, format=layout), {}
    for place, value in marks.items():
        halved = np.unravel_index(place, planes.shape) // np.array([1, 1, 2, 2] if layout == "NCHW" else [1, 2, 2, 1])
        expected[int(np.ravel_multi_index(halved, y.shape))] = value
    assert found(y) == expected


def test_places_of_window_maxima():
    x, marks = marked()
    y = ow.max_pool_indices(x, ksize=(1024,))
    assert [y[place // 1024] for place in marks] == list(marks)


def test_spread():
    x, marks = halves()
    dy = np.zeros(HALVES // 2, np.float16)
    dy[[place // 2 for place in marks]] = list(marks.values())
    y = ow.avg_pool1d_backward(dy, x, ksize=2)
    assert found(y) == {place // 2 * 2 + each: value / 2 for place, value in marks.items() for each in (0, 1)}


def test_put_and_take_at_window_maxima():
    x, marks = halves()
    dy = ow.max_pool_take(x, x, ksize=(8,))
    assert found(dy) == moved(marks, lambda place: place // 8)
    assert found(ow.max_pool_backward(dy, x, ksize=(8,))) == marks


def test_top_k():
    x, marks = marked()
    values, places = ow.top_k(x, k=len(marks))
    assert list(zip(places.tolist(), values.tolist(), strict=True)) == list(marks.items())[::-1]


@pytest.mark.parametrize(("size", "width"), [(BYTES, WIDTH), (HALVES, 1)])
def test_nearest_codes(size, width):
    x, marks = marked(size, np.uint8)
    x[list(marks)] = 255
    distances, rows = ow.hamming_topk(np.full((1, width), 255, np.uint8), x.reshape(-1, width), k=len(marks))
    assert rows.tolist() == [[place // width for place in marks]] and (distances == 8 * width - 8).all()


def test_selection():
    x, marks = marked()
    assert ow.argwhere(x)[:, 0].tolist() == list(marks)
    assert ow.argwhere(x.reshape(-1, WIDTH)).tolist() == [list(divmod(place, WIDTH)) for place in marks]


def test_selecting_almost_everything():
    x, marks = marked(HALVES)
    keep = np.ones(HALVES, bool)
    keep[1] = False
    assert found(ow.compress(x, keep)) == moved(marks, lambda place: place - (place > 1))


def test_long_runs():
    x = np.zeros(BYTES, np.int8)
    x[-2:] = 7
    values, lengths = ow.run_length_encode(x)
    assert (values.tolist(), lengths.tolist()) == ([0, 7], [BYTES - 2, 2])
    assert found(ow.run_length_decode(values, lengths)) == {BYTES - 2: 7, BYTES - 1: 7}


def test_narrow_lengths_that_add_up_to_much():
    lengths = np.int32([(1 << 31) - 1, 3, (1 << 31) - 1, 2])
    y = ow.run_length_decode(np.int8([0, 1, 0, 2]), lengths)
    assert found(y) == {(1 << 31) - 1 + each: 1 for each in range(3)} | {(1 << 32) + each: 2 for each in (1, 2)}


def test_unpack_bits():
    marks = marked()[1]
    x = np.zeros(BYTES // 8, np.uint8)
    x[[place // 8 for place in marks]] = [128 >> place % 8 for place in marks]
    assert found(ow.unpack_bits(x)) == dict.fromkeys(marks, 1)


def test_a_fused_chain():
    x, marks = marked()
    y = ow.fuse(lambda x: ow.max(x + x, axis=1))(x.reshape(-1, WIDTH))
    assert found(y) == {place // WIDTH: 2 * value for place, value in marks.items()}
