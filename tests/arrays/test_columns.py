"""Series, Arrow arrays and DataArrays as inputs: the right elements, or a refusal with the way out."""

import numpy as np
import pytest
from support.declared import cases, drawn, each_array
from support.processes import run_python

import opwright as ow

pd, pl, pa, xr = map(pytest.importorskip, ["pandas", "polars", "pyarrow", "xarray"])

NUMBERS = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64".split()  # noqa: SIM905
TIMES = ["datetime64[ms]", "datetime64[ns]", "timedelta64[us]", "datetime64[D]"]
VALUES = np.array([1.0, 2.0, 4.0, 8.0])


def elements(column):
    """Through an operator, on the backend that compiles nothing."""
    result = ow.with_backend(ow.concat, "reference")([column])
    assert type(result) is np.ndarray
    return result


def draw(rng, dtype, count):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, endpoint=True)
    return rng.integers(0, 2 if dtype == "bool" else 9999, count).astype(dtype)


def in_chunks(rng, values, nulls, convert=lambda chunk: chunk):
    """Each is a slice of a longer array, and some are empty."""
    chunks = []
    for part in np.split(np.arange(len(values)), np.sort(rng.integers(0, len(values) + 1, rng.integers(4)))):
        before = rng.integers(len(values), size=rng.integers(20)) if len(values) else part
        longer = np.concatenate([before, part, before])
        chunks.append(convert(pa.array(values[longer], mask=nulls[longer])).slice(len(before), len(part)))
    return pa.chunked_array(chunks)


class Capsule:
    """Of a library that is known by nothing else."""

    def __init__(self, array):
        self.array = array

    def __arrow_c_array__(self, requested_schema=None):
        return self.array.__arrow_c_array__(requested_schema)


def holders(chunked):
    whole = chunked.combine_chunks()
    backed = pd.arrays.ArrowExtensionArray(chunked)
    return [chunked, whole, Capsule(whole), pl.from_arrow(chunked, rechunk=False), pd.Series(backed), pd.Index(backed)]


@pytest.mark.parametrize("dtype", NUMBERS + TIMES)
def test_the_elements_are_exact_and_a_null_is_never_a_number(dtype):
    rng = np.random.default_rng(0)
    for count, share in (0, 0), (1, 1), (9, 0), (70, 0), (70, 0.02), (70, 0.5), (9, 1):
        values, nulls = draw(rng, dtype, count), rng.random(count) < share
        columns = holders(in_chunks(rng, values, nulls))
        if dtype in NUMBERS:
            masked = pd.array(values)
            masked[nulls] = pd.NA
            columns += [masked, pd.Series(masked), pd.Index(masked)]
        expected = values.copy()
        if values.dtype.kind in "fmM":
            expected[nulls] = None
        for column in columns:
            if nulls.any() and values.dtype.kind in "biu":
                with pytest.raises(ow.DTypeError, match=r"has nulls.*\.fill(na|_null)\(value\)"):
                    elements(column)
            else:
                np.testing.assert_array_equal(elements(column), expected, strict=True)


def test_every_operator_takes_columns_whose_labels_agree():
    """A dimension is named for its size, so a rule that paired the wrong axes would refuse some of these."""
    for function, case in (each.values for each in cases()):
        _, inputs, attributes = drawn(function, case)
        run = ow.with_backend(function, "reference")

        def labelled(array):
            if len(set(array.shape)) < array.ndim or 1 in array.shape:
                return array
            return xr.DataArray(array, {f"of {size}": np.arange(size) for size in array.shape})

        np.testing.assert_equal(run(*each_array(labelled, inputs), **attributes), run(*inputs, **attributes))


def test_times_in_a_zone_are_instants_in_utc():
    utc = np.array(["2024-03-31T00:30", "NaT", "2024-03-31T01:30"], "datetime64[us]")
    index = pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert("Europe/Paris")
    for column in index, index.array, pd.Series(index), xr.DataArray(index), *holders(pa.chunked_array([index])):
        np.testing.assert_array_equal(elements(column), utc, strict=True)


def test_lists_of_one_length_are_rows():
    rows = [[1.0, 2.0], None, [3.0, None], [5.0, 6.0]]
    for column in pa.array(rows, pa.list_(pa.float64(), 2)), pl.Series(rows, dtype=pl.Array(pl.Float64, 2)):
        np.testing.assert_array_equal(elements(column[1:]), [[np.nan, np.nan], [3, np.nan], [5, 6]])
        np.testing.assert_array_equal(elements(column[3:]), [[5, 6]])
    with pytest.raises(ow.DTypeError, match="has nulls"):
        elements(pa.array([[1, None]], pa.list_(pa.int8(), 2)))


def test_memory_is_shared():
    from opwright.arrays.columns import read

    numbers, times, codes = np.arange(9), np.arange(9).astype("datetime64[ns]"), np.int8([1, -1, 0])
    for column, memory in [
        (pd.Series(numbers, copy=False), numbers),
        (pd.arrays.IntegerArray(numbers, np.zeros(9, bool)), numbers),
        (pd.Series(pd.Categorical.from_codes(codes, ["a", "b"]), copy=False), codes),
        (xr.DataArray(numbers), numbers),
        *((each, numbers) for each in holders(pa.chunked_array([numbers]))[::3]),
        (pa.array(times, pa.timestamp("ns", "Asia/Tokyo"))[2:], times),
    ]:
        assert np.shares_memory(read("x", column).array, memory)


def test_other_arrays_come_through_numpys_protocol_with_their_masks():
    class Stored:
        dtype = VALUES.dtype

        def __init__(self, array):
            self.array = array

        def __array__(self, dtype=None, copy=None):
            return self.array

    assert ow.sum(Stored(VALUES)) == 15
    with pytest.raises(ow.DTypeError, match="masked"):
        ow.sum(Stored(np.ma.masked_equal(VALUES, 2)))


@pytest.mark.parametrize(
    ("column", "advice"),
    [
        (pd.Series(["a"], dtype=object), r'astype\("category"\)'),
        (pd.Series(["a"], dtype="string"), r'astype\("category"\)'),
        (pd.Series([2**60, None], dtype=object), "Python objects"),
        (pd.Series(pd.period_range("2020", periods=1, freq="M")), r'astype\("category"\)'),
        (pl.Series(["a"]), r"cast\(polars.Categorical\)"),
        (pa.array(["a"]), r"dictionary_encode\(\)"),
        (xr.DataArray(np.array(["a"], object)), r"astype\(str\)"),
        (np.array(["a"], object), r"astype\(str\)"),
        (pl.Series([1], dtype=pl.Decimal(9, 2)), "decimal.*cast"),
        (pl.Series([1], dtype=pl.Int128), "Arrow does not know"),
        (pa.array([None]), "type null"),
        (pd.DataFrame({"a": [1]}), "one column at a time"),
        (pl.DataFrame({"a": [1]}), "one column at a time"),
    ],
)
def test_what_is_not_numbers_is_refused_with_the_conversion(column, advice):
    with pytest.raises(ow.DTypeError, match=f"^group_reduce: ids .*{advice}"):
        ow.group_reduce([1.0], column, size=1)


def test_the_ways_out_suit_keys_and_ids():
    frame = pd.DataFrame({"a": [1, 2], "b": pd.array([0, None], "Int64")})
    for keys in frame, [frame.a, frame.a]:
        with pytest.raises(ow.DTypeError, match="a tuple of them"):
            ow.factorize(keys)
    with pytest.raises(ow.DTypeError, match=r"ids has nulls.*skip_id"):
        ow.group_reduce(frame.a, frame.b)


def test_no_library_is_imported_for_anothers_column():
    run_python(
        "import sys, polars, opwright as ow\n"
        "assert ow.with_backend(ow.sum, 'reference')(polars.Series([1, 2])) == 3\n"
        "assert not {'pandas', 'xarray'} & set(sys.modules)"
    )


class TestCategoricals:
    NAMES = ("q", "a", "b", "unused")

    def all_kinds(self, names):
        categorical = pd.Categorical(names, self.NAMES)
        own = [categorical, pd.Series(categorical), pd.CategoricalIndex(categorical), xr.DataArray(categorical)]
        return [*own, pl.Series(names, dtype=pl.Enum(self.NAMES)), *holders(pa.chunked_array([categorical]))[:3]]

    def test_the_codes_are_ids_and_the_categories_give_the_size(self):
        for ids in self.all_kinds(["b", "q", "b", "a"]):
            assert ow.group_reduce(VALUES, ids).tolist() == [2, 8, 5, 0]
            assert ow.group_reduce(VALUES, ids, size=3).tolist() == [2, 8, 5]
            assert ow.group_reduce(pl.Series(VALUES), ow.Groups(ids)).tolist() == [2, 8, 5, 0]
            assert ow.gather(VALUES, ids).tolist() == [4, 1, 4, 2]

    def test_the_codes_are_not_values(self):
        for column in [*self.all_kinds(["a"]), pl.Series(["a"], dtype=pl.Categorical)]:
            for call in ow.sum, elements, ow.Graph().constant, ow.fuse(lambda x: ow.add(x, 1)):
                with pytest.raises(ow.DTypeError, match="is a categorical"):
                    call(column)

    def test_a_null_is_no_id(self):
        for ids in self.all_kinds(["b", None, "b", "a"]):
            for call in (lambda ids: ow.gather(VALUES, ids)), (lambda ids: ow.group_reduce(VALUES, ids)), ow.Groups:
                with pytest.raises(ow.IndexRangeError, match="categorical with nulls"):
                    call(ids)

    def test_nulls_can_be_left_out(self):
        for ids in self.all_kinds(["b", None, "b", "a"]):
            assert ow.group_reduce(VALUES, ids, skip_id=-1).tolist() == [0, 8, 5, 0]
            assert ow.group_reduce(VALUES, ow.Groups(ids, skip_id=-1)).tolist() == [0, 8, 5, 0]

    def test_as_keys_nulls_are_one(self):
        factorize, unique = (ow.with_backend(each, "reference") for each in (ow.factorize, ow.unique))
        for keys in self.all_kinds(["b", None, "b", None]):
            np.testing.assert_equal(factorize(keys), ([0, 1, 0, 1], [2, -1]))
            np.testing.assert_equal(unique(keys), ([-1, 2], [1, 0, 1, 0], [2, 2]))
            np.testing.assert_equal(factorize((keys, pa.array([5, 5, 6, 5]))), ([0, 1, 2, 1], ([2, -1, 2], [5, 5, 6])))

    def codes(self, column):
        return np.repeat(*ow.with_backend(ow.run_length_encode, "reference")(column))

    @pytest.mark.parametrize("seed", range(5))
    def test_chunks_with_dictionaries_of_their_own_are_numbered_alike(self, seed):
        rng = np.random.default_rng(seed)
        keys, nulls = rng.integers(9, size=60), rng.random(60) < 0.1 * seed
        column = in_chunks(rng, keys, nulls, pa.Array.dictionary_encode)
        codes, categories = self.codes(column), column.unify_dictionaries().chunk(0).dictionary.to_numpy()
        np.testing.assert_array_equal(codes == -1, nulls)
        np.testing.assert_array_equal(categories[codes[~nulls]], keys[~nulls])

    def test_unsigned_codes_widen_for_a_null(self):
        column = pa.DictionaryArray.from_arrays(pa.array([255, None, 128], pa.uint8()), np.arange(256))
        assert self.codes(column).tolist() == [255, -1, 128]

    def test_a_slice_of_polars_keeps_its_codes(self):
        column = pl.Series(["x", "y", None, "z", "x"], dtype=pl.Categorical)
        assert self.codes(column[1:]).tolist() == column.to_physical().cast(pl.Int64).fill_null(-1).to_list()[1:]


def cube(*dims, **coordinates):
    return xr.DataArray(np.ones((2,) * len(dims), int), dims=dims, coords=coordinates)


class TestLabels:
    FIRST, OTHER = pd.Series([1, 0], index=[7, 8]), pd.Series([1, 0], index=[8, 7])

    @pytest.mark.parametrize(
        "call",
        [
            ow.add,
            lambda a, b: ow.pack([a, b]),
            lambda a, b: ow.group_reduce(a, b, size=2),
            lambda a, b: ow.group_reduce(a, ow.Groups(b, size=2)),
            lambda a, b: ow.index_add([0, 0], a, b),
            lambda a, b: ow.gather_reduce([[1.0], [2.0]], a, b, size=2),
            lambda a, b: ow.add(a, xr.DataArray(b)),
            lambda a, b: ow.factorize((a, b))[0],
            ow.matmul,
            ow.fuse(lambda a, b: a + b),
        ],
    )
    def test_indexes_must_agree_where_elements_are_paired(self, call):
        plain = self.FIRST.to_numpy()
        np.testing.assert_array_equal(call(self.FIRST, self.FIRST.set_axis([7, 8])), call(plain, plain))
        call(plain, self.OTHER)
        with pytest.raises(ow.ShapeError, match="that differ"):
            call(self.FIRST, self.OTHER)

    def test_but_not_where_they_are_looked_up_or_joined(self):
        assert ow.gather(self.FIRST, self.OTHER).tolist() == [0, 1]
        assert ow.searchsorted(self.FIRST[::-1], self.FIRST).tolist() == [1, 0]
        assert ow.concat([self.FIRST, self.OTHER]).tolist() == [1, 0, 1, 0]
        assert ow.index_add(self.FIRST, self.OTHER, self.OTHER).tolist() == [1, 1]

    @pytest.mark.parametrize(
        ("function", "attributes", "first", "right", "wrong"),
        [
            (ow.add, {}, "tx", "x", "t"),
            (ow.add, {}, "tx", "tx", "xt"),
            (ow.group_reduce, {"size": 2}, "tyx", "t", "x"),
            (ow.group_reduce, {"size": 2, "axis": -2}, "tyx", "y", "t"),
            (ow.group_reduce, {"size": 2, "axis": 1}, "tyx", "yx", "xy"),
            (ow.take_along_axis, {}, "tx", "tk", "xk"),
            (ow.matmul, {}, "ik", "kj", "jk"),
            (ow.matmul, {"transpose_x2": True}, "bik", "jk", "kj"),
        ],
    )
    def test_dimensions_must_agree(self, function, attributes, first, right, wrong):
        function = ow.with_backend(function, "reference")
        function(cube(*first), cube(*right), **attributes)
        with pytest.raises(ow.ShapeError, match="has dimension"):
            function(cube(*first), cube(*wrong), **attributes)

    def test_coordinates_must_agree(self):
        for call in ow.add, (lambda *cubes: ow.concat(cubes)), ow.fuse(lambda a, b: a * b):
            call(cube("t", "x", x=[1, 2]), cube("t", "x"))
            with pytest.raises(ow.ShapeError, match="'x' coordinates that differ"):
                call(cube("t", "x", x=[1, 2]), cube("t", "x", x=[2, 1]))


def test_a_dataarray_over_dask_stays_lazy():
    da = pytest.importorskip("dask.array")
    reads = []
    lazy = da.from_array(VALUES, 2).map_blocks(lambda block: reads.append(1) or block, meta=VALUES[:0])
    column = xr.DataArray(lazy, dims="t")
    results = ow.group_reduce(column, xr.DataArray([1, 0, 1, 0], dims="t"), size=2), ow.fuse(lambda x: x * 2)(column)
    assert all(isinstance(each, da.Array) for each in results) and not reads
    assert [each.compute(scheduler="sync").tolist() for each in results] == [[10, 5], [2, 4, 8, 16]]


class TestGraphs:
    def test_a_fused_function_gets_arrays(self):
        scaled = ow.fuse(lambda pair, *, by: (pair[0] + pair[1]) * by)
        for column in pd.Series(VALUES), pl.Series(VALUES), pa.array(VALUES), xr.DataArray(VALUES):
            np.testing.assert_array_equal(scaled((column, VALUES), by=column), 2 * VALUES**2, strict=True)
        assert len(scaled.graph((column, VALUES), by=column).inputs) == 3

    def test_a_fused_function_takes_a_categorical_as_ids(self):
        centred = ow.fuse(lambda x, ids: x - ow.gather(ow.group_reduce(x, ids, reduce="mean"), ids))
        assert centred(pl.Series(VALUES), pd.Categorical([*"abab"])).tolist() == [-1.5, -3, 1.5, 3]

    @pytest.mark.filterwarnings("ignore:.*runs unfused")
    @pytest.mark.parametrize("make", [pd.Series, pl.Series, xr.DataArray])
    def test_a_fused_function_follows_a_column_from_outside(self, make):
        column = make(VALUES.copy())
        shifted = ow.fuse(lambda x: ow.add(x, column))
        for value in range(4):
            column[0] = value
            assert shifted(VALUES)[0] == 1 + value

    @pytest.mark.filterwarnings("ignore:.*runs unfused")
    @pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
    def test_and_one_in_a_frame(self, make):
        shifted = ow.fuse(lambda x, frame: ow.add(x, frame["a"]))
        assert [shifted(VALUES, make({"a": VALUES * each}))[0] for each in range(4)] == [1, 2, 3, 4]

    def test_feeds(self):
        graph = ow.Graph()
        x, ids = graph.input("x", (None,), "float64"), graph.input("ids", (None,), "int64")
        graph.output(ow.group_reduce(x, ids, size=2), "y")
        frame = pd.DataFrame({"x": VALUES, "ids": pd.Categorical([*"abab"])})
        assert graph.run(dict(frame))["y"].tolist() == [5, 10]
        with pytest.raises(ow.ShapeError, match="index that differs"):
            graph.run({"x": frame.x, "ids": frame.ids[::-1]})
        with pytest.raises(ow.DTypeError, match="has dtype int64"):
            graph.run({"x": pd.Series([1, 2, 3, 4]), "ids": frame.ids})
        graph.output(ow.sum(ids), "total")
        with pytest.raises(ow.DTypeError, match="is a categorical"):
            graph.run(dict(frame))
