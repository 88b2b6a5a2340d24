"""Numbering keys, beside NumPy and pandas, by each way that the planner has."""

import numpy as np
import pytest
from hypothesis import given, settings
from support.kernels import EXAMPLES, check, names, pick, randoms, seeded, size_up_to

import opwright as ow
from opwright.backends.cpu.keys import fields
from opwright.testing.data import uniform

DTYPES = [*names("integers floats float8 bool times"), "complex64", "complex128", "S1", "S3", "S11", "U1", "U3", "U9"]


def drawn(rng, shape, dtype, distinct):
    """Evenly spread or skewed, from a wide or a narrow range, with NaNs of both signs and both zeros among floats."""
    spec = ow.Spec((distinct,), dtype)
    pool = uniform(rng, spec, pick(rng, [None, (0, 100)]))
    if spec.dtype.part.kind == "float" and distinct > 5:
        pool[1:6] = [np.nan, -0.0, 0.0, -np.nan, -np.inf]
    return pool[(distinct * rng.random(shape) ** pick(rng, [1, 5])).astype(int)]


def by_first_appearance(x):
    _, firsts, inverse = np.unique(x, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[inverse], x[np.sort(firsts)]


@settings(seeded, max_examples=EXAMPLES // 2)
@given(randoms)
def test_columns_of_any_dtypes(rng):
    shape = pick(rng, [(size_up_to(rng, 3000),), (size_up_to(rng, 40), size_up_to(rng, 40))])
    columns = [drawn(rng, shape, pick(rng, DTYPES), size_up_to(rng, 300)) for _ in range(size_up_to(rng, 4))]
    sort = pick(rng, [False, True])
    check(rng, ow.factorize_columns, tuple(columns), sort=sort)
    check(rng, ow.factorize, columns[0], sort=sort)


@settings(seeded, max_examples=EXAMPLES // 2)
@given(randoms)
def test_slices(rng):
    shape = size_up_to(rng, 300), size_up_to(rng, 12), size_up_to(rng, 3)
    slices = drawn(rng, shape, pick(rng, [*DTYPES, "uint8", "int32"]), size_up_to(rng, 9))
    axis = pick(rng, [0, 0, 1, -1])
    check(rng, ow.unique, np.moveaxis(slices[rng.integers(len(slices), size=len(slices))], 0, axis), axis=axis)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda rng, count: rng.integers(-50, 50, count), id="a slot for each"),
        pytest.param(lambda rng, count: rng.integers(3000, size=count) << 32, id="multiples of 2**32"),
        pytest.param(lambda rng, count: rng.integers(count, size=count), id="most are distinct"),
        pytest.param(lambda rng, count: np.arange(count)[::-1] // 2 * 3, id="tables that fill late"),
        pytest.param(lambda rng, count: rng.zipf(1.05, count).astype(np.float32), id="skewed"),
    ],
)
def test_long_columns_agree_with_numpy(make, threads):
    x = make(np.random.default_rng(threads), 550_001)
    ow.set_num_threads(threads)
    np.testing.assert_equal(ow.factorize(x), by_first_appearance(x))
    np.testing.assert_equal(ow.unique(x[:90_000]), np.unique(x[:90_000], return_inverse=True, return_counts=True))


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("distinct", [5, 300])
def test_a_table_agrees_with_pandas(distinct, sort):
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(distinct)
    columns = tuple(drawn(rng, 80_000, dtype, distinct) for dtype in ("datetime64[s]", "float64", "int8", "U4"))
    frame = pd.DataFrame(dict(enumerate(columns)))
    ids, uniques = ow.factorize(columns, sort=sort)
    np.testing.assert_array_equal(ids, frame.groupby(list(frame), sort=sort, dropna=False).ngroup())
    np.testing.assert_equal(
        [each[ids] == x for each, x in zip(uniques, columns, strict=True)], [x == x for x in columns]
    )
    for x in columns[:3]:
        expected = pd.factorize(x, sort=sort, use_na_sentinel=False)
        np.testing.assert_equal(ow.factorize(x, sort=sort), expected)


@pytest.mark.parametrize(("shape", "dtype"), [((5, 20_000), "float32"), ((3000, 20), "int16"), ((3000, 200), "uint8")])
def test_wide_rows_agree_with_numpy(shape, dtype):
    rng = np.random.default_rng(0)
    x = (200 * (rng.random(shape) < 0.3)).astype(dtype)[rng.integers(shape[0], size=2 * shape[0])]
    np.testing.assert_equal(ow.unique(x, axis=0), np.unique(x, axis=0, return_inverse=True, return_counts=True))


def test_keys_with_the_same_hash_stay_apart():
    def mixed(value):
        multiplier = (fields._SEED | 1 << 62) * 0x9E3779B97F4A7C15 << 1 | 1
        value = (value ^ value >> 32) * 0x9E3779B97F4A7C15 % 2**64
        return (value ^ value >> 29) * multiplier % 2**64

    first = [1, 2**62, 1, 2**62]
    second = np.array([(mixed(each ^ fields._SEED) + fields._SEED) % 2**64 for each in first], np.uint64).view(np.int64)
    ids, uniques = ow.factorize((np.array(first), second))
    assert (ids.tolist(), uniques[0].tolist()) == ([0, 1, 0, 1], first[:2])


def test_a_tuple_of_scalars_is_one_column_and_lists_keep_their_own_dtypes():
    assert ow.factorize((5, 3, 5))[1].tolist() == [5, 3]
    assert ow.factorize(("b", "a", "b"))[1].tolist() == ["b", "a"]
    ids, uniques = ow.factorize((np.int8([1, 1]), [0.5, 0.25]), sort=True)
    assert (ids.tolist(), [each.dtype for each in uniques]) == ([1, 0], [np.int8, np.float64])
    with pytest.raises(ow.ShapeError, match=r"^factorize: keys\[1\] has shape"):
        ow.factorize(([1], [1, 2]))


def test_a_graph_takes_a_tuple():
    graph = ow.Graph()
    ids, (first, second) = ow.factorize((graph.input("a", (None,), "int8"), graph.input("b", (None,), "float32")))
    for a, b, expected in ([1, 1, 1], [3, 2, 3], [[0, 1, 0], [1, 1], [4, 3]]), ([5], [1], [[0], [5], [6]]):
        results = graph.run({"a": a, "b": b}, outputs=[ids, first, first + second])
        assert [each.tolist() for each in results.values()] == expected


def test_series_and_categoricals_may_be_columns():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"city": pd.Categorical(["b", None, "b", "a"]), "price": [1.0, None, 1.0, 1.0]})
    ids, uniques = ow.factorize((frame.city, frame.price))
    np.testing.assert_equal((ids, uniques), ([0, 1, 0, 2], ([1, -1, 0], [1, np.nan, 1])))


def test_any_byte_but_zero_is_true():
    assert ow.factorize(np.uint8([2, 0, 1]).view(bool))[0].tolist() == [0, 1, 0]


def test_runs_of_dates():
    values, lengths = ow.run_length_encode(np.repeat(np.array(["2020", "NaT", "2021"], "M8[D]"), [100, 70, 1]))
    assert (lengths.tolist(), np.isnat(values).sum()) == ([100, *[1] * 71], 70)
    assert ow.run_length_decode(values, lengths)[[99, 170]].astype(str).tolist() == ["2020-01-01", "2021-01-01"]
