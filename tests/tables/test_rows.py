import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opwright as ow
from opwright.core.registry import FUNCTIONS
from opwright.loops import Map
from opwright.scalar import element
from opwright.tables.declared import bind_declared
from opwright.tables.inputs import draw_inputs
from opwright.tables.mapping import find_binder
from opwright.tables.memory import memory_needed
from opwright.tables.reader import COLUMNS, read_table
from opwright.tables.row import parse_row
from opwright.tables.runner import run_record
from opwright.tables.trial import Settings

AN_ERROR = {"ExpectedError": "I:ERROR_INVALID_TENSOR_DIM"}
COUNTED = {"OpParam": '{"indexType": 2}', "InDType": "bf16;int32;bf16;int32"}


def call(name, dtypes, shapes, parameters="", **cells):
    return {"OpName": name, "InDType": dtypes, "InShape": shapes, "OpParam": parameters} | cells


def matrix(shape, more="", **cells):
    return call("AvgPool1DAvgMatrix", "float", shape, f'{{"ksize": 2, "strides": 2, "pads": [0, 0]{more}}}', **cells)


def drawn(path, seed=0):
    rows = map(parse_row, read_table(path))
    return [draw_inputs(row, find_binder(row.operator)(row).draws, seed) for row in rows]


ACCEPTED = [
    {"OpName": "IndexAddOperation_0_1", "InDType": "ACL_FLOAT16;ACL_INT32;half;fp16", "InNum": "4.0"},
    {"OutNum": "1", "OutDType": "float16", "OutFormat": "nd", "OutShape": "8,14"},
    {"DataGenRange": "1,2; ;-1e9, 1e9;", "TestType": "Performance", "SocVersion": "Ascend910B"},
    {"InShape": "8,14;0;0,14;1"},
    COUNTED,
    COUNTED | {"DataGenType": "random;customize;random;random", "DataGenRange": ";;;0,0"},
    call("AdjacentDifference", "bool", "[]", '{"yDtype": "DT_INT64"}', OutDType="int64", OutShape="[]"),
    call("CompareAndBitpack", "uint8;uint8", "16;[]", DataGenRange="-100,100"),
    call("Unpack", "double", "0,3", OutNum="0"),
    matrix("1,1,1,6,16", InFormat="nc1hwc0", OutShape="1,1,1,3,16"),
    matrix("1,1,6,3", ', "format": "nhwc"', InFormat="nd", OutShape="1,1,3,16"),
    matrix("1,1,1,6", InFormat="nd", OutShape="1,16,1,3"),
    call("Pack", "int8;int8", "3;3", '{"N": 2, "axis": -1}', OutShape="3,2"),
    call("Gather", "float;int32", "5,3;2,2", '{"batchDims": 0, "validate_indices": false}', OutShape="2,2,3"),
    call("add", "float;float", "1;1", OutShape="1"),
    call("add", "int8;uint8", "3,1;4", OutDType="int16", OutShape="3,4"),
    call("multiply", "float16", "5", '{"x1": 0.1}'),
    call("clip", "float;float", "5;5", '{"low": null}', DataGenType="special"),
    call("run_length_encode", "int8", "9", DataGenType="random", DataGenRange="1,1", OutShape="1;1"),
]

REFUSED = [
    ({"OpParam": '{"axis": 0}'}, "indexType is missing"),
    ({"OpParam": '{"indexType": true}'}, "indexType is True"),
    ({"OpParam": '{"indexType": 1, "axis": 2}'}, "axis is 2"),
    ({"InDType": "float;int32;float;float"}, "x has dtype float32"),
    ({"InDType": "float16;int64;float16;float16"}, "indices has dtype int64"),
    ({"InDType": "float16;int32;float16;bf16"}, "alpha has dtype bfloat16"),
    ({"InDType": "float16;int32;float16", "InShape": "8;2;2"}, "InNum is 3"),
    ({"InShape": "8,14;5;5,14;2"}, "alpha has shape (2,)"),
    ({"InShape": "8,14;5;4,14;1"}, "updates has shape"),
    ({"InFormat": "fractal_nz;nd;nd;nd"}, "layout FRACTAL_NZ"),
    ({"DataGenType": "random", "DataGenRange": "8,9"}, "indices holds"),
    ({"OutNum": "2"}, "OutNum is 2"),
    ({"OutDType": "bf16"}, "OutDType is bfloat16"),
    ({"OutShape": "8,15"}, "OutShape is (8, 15)"),
    (COUNTED | {"OpParam": '{"indexType": 2, "axis": 1}', "InShape": "8,14;5;8,5;1"}, "axis is 1"),
    (COUNTED | {"DataGenType": "random;customize;random;random", "DataGenRange": "6,6"}, "count is 6"),
    (call("Unpack", "float;float", "2;2"), "InNum is 2"),
    (call("run_length_decode", "int8;int8", "0;0", '{"size": 4}'), "size"),
    ({"OutNum": str(10**12), "OutTensorFile": ";"}, "OutNum is"),
    (call("AvgPool1D", "float", "8"), "ksize is missing"),
    (matrix("1,1,1,6", ', "format": "ND"'), "format is 'ND'"),
    (call("Pack", "int8;int8", "3;3", '{"N": 3}'), "N is 3"),
]

NOT_RUN = [
    ({"OpName": "AllReduceOperation"}, "unsupported", "OpName"),
    ({"OpParam": '{"indexType": 1, "mode": 2}'}, "unsupported", "OpParam"),
    (call("Gather", "float;int32", "5,3;5,2", '{"batch_dims": 1}'), "unsupported", "OpParam"),
    (call("add", "float", "3", '{"x1": "one"}'), "unsupported", "OpParam"),
    (call("where", "bool", "3", '{"x1": 1, "x2": 2}'), "unsupported", "OpParam"),
    ({"InTensorFile": "x.bin"}, "malformed", "InTensorFile"),
    ({"InTensorFile": "x.pt;;;"}, "unsupported", "InTensorFile"),
    ({"InDType": "hifloat8;int32;hifloat8;hifloat8"}, "unsupported", "InDType"),
    ({"DataGenType": "normal"}, "unsupported", "DataGenType"),
    (call("Unpack", "float", "2,2", InFormat="fractal_z"), "unsupported", "InFormat"),
    (call("Unpack", "float", "1,2", OutFormat="fractal_z"), "unsupported", "OutFormat"),
    (matrix("1,1,1,6", ', "format": "NCHW"', InFormat="nhwc"), "malformed", "InFormat"),
    ({"OpName": ""}, "malformed", "OpName"),
    ({"OpParam": "{axis: 0}"}, "malformed", "OpParam"),
    ({"OpParam": "[1]"}, "malformed", "OpParam"),
    ({"OpParam": "[" * 50_000}, "malformed", "OpParam"),
    ({"OpParam": '{"axis": 0, "axis": 1}'}, "malformed", "OpParam"),
    ({"InNum": "four"}, "malformed", "InNum"),
    ({"InNum": "3"}, "malformed", "InDType"),
    ({"InDType": "flaot16;int32;float16;float16"}, "malformed", "InDType"),
    ({"InFormat": "nd;nd"}, "malformed", "InFormat"),
    ({"InShape": "8,14;5;5,14;"}, "malformed", "InShape"),
    ({"InShape": "8,-1;5;5,14;1"}, "malformed", "InShape"),
    ({"OutNum": "1", "OutShape": "8,14;8,14"}, "malformed", "OutShape"),
    ({"DataGenRange": "10,1"}, "malformed", "DataGenRange"),
    ({"DataGenRange": "0,inf"}, "malformed", "DataGenRange"),
    (call("Unpack", "uint8", "2", DataGenRange="-5,-1"), "malformed", "DataGenRange"),
    ({"ExpectedError": "yes"}, "malformed", "ExpectedError"),
    ({"InShape": "1000000,1000000;5;5,1000000;1"}, "too large", "InShape"),
    (call("AdjacentDifference", "int8", ",".join(["0"] + ["9" * 18] * 31)), "too large", "InShape"),
    (call("group_softmax", "float;int32", "3;3", '{"size": 1000000000000}'), "too large", "InShape"),
    (matrix("1,1,1,1000000000000"), "too large", "InShape"),
]


@pytest.mark.parametrize("cells", ACCEPTED)
def test_an_accepted_call_passes_only_if_no_error_is_expected(cells, run, table):
    ran = run(table(cells, cells | AN_ERROR))
    assert ran.statuses == ["passed", "failed"], ran.stdout
    assert "was accepted" in ran.rows[1]["message"]


@pytest.mark.parametrize(("cells", "reason"), REFUSED)
def test_a_refused_call_passes_only_if_an_error_is_expected(cells, reason, run, table):
    ran = run(table(cells, cells | AN_ERROR))
    assert ran.statuses == ["failed", "passed"]
    assert all(reason in row["message"] for row in ran.rows)


@pytest.mark.parametrize(("cells", "status", "column"), NOT_RUN)
def test_a_row_that_cannot_run_never_passes_and_the_rest_still_run(cells, status, column, run, table):
    ran = run(table(cells, AN_ERROR | cells, {}))
    assert (ran.code, ran.statuses) == (1, [status, status, "passed"])
    assert f":2: 1\n  {column}: " in ran.stdout
    assert ran.stdout.endswith(f"2 {status}\n1 passed, 2 failed\n")


@settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(ACCEPTED),
    st.sampled_from(COLUMNS),
    st.text('0123456789,; .-e[]{}":²٣', max_size=8) | st.text(st.characters(codec="utf-8"), max_size=5),
)
def test_no_cell_makes_the_runner_itself_raise(use_kernels, table, cells, column, text):
    use_kernels()
    for record in read_table(table(cells | {column: text})):
        assert not run_record(record, Settings(memory=1 << 22)).message.startswith("raised")


def test_a_huge_row_is_refused_before_its_outputs_are_listed(table):
    (record,) = read_table(table(call("Unpack", "float", "16000000,100000")))
    tracemalloc.start()
    try:
        assert run_record(record, Settings(memory=1 << 30)).status == "too large"
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_a_complex_range_is_cut_to_what_each_part_holds(table):
    ((array,),) = drawn(table(call("Unpack", "complex64", "2,50", DataGenRange="1,1e300")))
    assert np.isfinite(array).all()


def test_data_depends_on_the_seed_and_the_row_alone(table):
    first, second = drawn(table({}, {}))
    (alone,) = drawn(table({"CaseNum": "2", "CaseName": "renamed"}))
    assert all(map(np.array_equal, second, alone))
    assert not np.array_equal(first[0], second[0])
    assert not np.array_equal(first[0], drawn(table({}), seed=1)[0][0])


@pytest.mark.parametrize(
    ("dtype", "bounds", "values"),
    [("uint8", "-100,1", {0, 1}), ("int64", f"{2**63 - 2},1e30", {2**63 - 2, 2**63 - 1}), ("bool", "1,1", {True})],
)
def test_random_data_fills_the_part_of_its_range_that_the_dtype_holds(dtype, bounds, values, table):
    ((x,),) = drawn(table(call("Unpack", dtype, "1,200", DataGenType="random", DataGenRange=bounds)))
    assert set(x.ravel().tolist()) == values


@pytest.mark.parametrize(("count", "length"), [(5, 8), (30, 8)])
def test_customized_indices_are_as_atb_documents_them(count, length, table):
    ((_, indices, _, _),) = drawn(table({"InShape": f"{length};{count};{count};1"}))
    distinct = min(count, length)
    assert sorted(indices[:distinct]) == list(range(distinct))
    assert len(indices) == count
    assert set(indices) == set(range(distinct))


@pytest.mark.parametrize(("cells", "fourth", "expected"), [({}, 2, [[41], [22], [3]]), (COUNTED, 1, [[1], [12], [3]])])
def test_the_fourth_input_scales_or_counts_and_x_is_updated_in_place(cells, fourth, expected, table, use_kernels):
    use_kernels()
    row = parse_row(next(read_table(table(cells | {"InShape": "3,1;2;2,1;1"}))))
    values = [[1], [2], [3]], [1, 0], [[10], [20]], [fourth]
    arrays = [np.array(each, tensor.spec.dtype.numpy) for each, tensor in zip(values, row.inputs, strict=True)]
    find_binder(row.operator)(row).run(arrays)
    assert arrays[0].tolist() == expected


def test_tensors_go_to_optional_inputs_first_and_then_to_a_dynamic_one(table, request):
    request.addfinalizer(lambda: FUNCTIONS.pop("first_part"))
    T, seen = ow.DTypeVar("float32"), []

    @ow.operator(
        inputs={"parts": ow.Input(T, presence="dynamic"), "extra": ow.Input(T, presence="optional")},
        outputs={"y": T},
        shape=lambda parts, extra: seen.append((parts, extra)) or parts[0].shape,
        lower=lambda parts, y: Map(element(parts[0]), y),
        oracle=lambda parts: parts[0],
        cases=[],
    )
    def first_part(parts, extra=None):
        """The first of the parts."""

    path = table(call("FirstPart", "float", "1"), call("FirstPart", "float;float;float", "1;2;3"))
    for record in read_table(path):
        bind_declared(first_part, parse_row(record))
    shapes = [([part.shape for part in parts], extra and extra.shape) for parts, extra in seen]
    assert shapes == [([(1,)], None), ([(1,), (2,)], (3,))]


@pytest.mark.parametrize(
    "cells",
    [
        {"InShape": "100000;100000;100000;1"},
        {"InShape": "100000;1;1;1"},
        call("AvgPool1D", "double", "100000", '{"ksize": 2, "strides": 1}'),
        call("CompareAndBitpack", "double;double", "100000;1"),
        call("AdjacentDifference", "double", "100000"),
        call("Unpack", "complex128", "1,100000"),
        call("Unpack", "int8", "500"),
    ],
)
def test_the_memory_estimate_covers_the_measured_peak(cells, table, use_kernels):
    # A kernel that writes nothing fails its row, which is the judge's costliest path.
    use_kernels(lambda loop, inputs, out: lambda *arrays: None)
    (record,) = read_table(table(cells))
    row = parse_row(record)
    needed = memory_needed([tensor.spec for tensor in row.inputs], find_binder(row.operator)(row).outputs)
    tracemalloc.start()
    try:
        assert run_record(record, Settings(memory=needed - 1)).status == "too large"
        assert tracemalloc.get_traced_memory()[1] < 100_000
        assert run_record(record, Settings(memory=needed)).cause in ("", "wrong")
        assert tracemalloc.get_traced_memory()[1] <= needed
    finally:
        tracemalloc.stop()
