from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opwright as ow
from opwright.tables.atb import OPERATIONS
from opwright.tables.atb.attention import SELF_ATTENTION
from opwright.tables.errors import Unsupported
from opwright.tables.row import InputTensor, Row

AN_ERROR = {"ExpectedError": "C:ERROR_INVALID_PARAM"}


def call(name, parameters, dtypes="float16", shapes="4,6", **cells):
    named = {"OpName": f"{name}Operation", "OpParam": f"{{{parameters}}}", "InDType": dtypes, "InShape": shapes}
    return named | {"DataGenRange": ""} | cells


def pair(name, parameters, dtypes="float16;float16", shapes="4,6;4,6", **cells):
    return call(name, parameters, dtypes, shapes, **cells)


def test_an_independent_implementation_passes_the_generated_tables(run, cases):
    names = [operation.name for operation in OPERATIONS if operation.name != "IndexAddOperation"]
    tables = [cases(name, "--count", 160 if name[:4] in ("Elew", "Acti") else 40) for name in names]
    ran = run(*tables, "--name", "*_case_*", "--impl", f"{Path(__file__).with_name('numpy_atb.py')}:run")
    assert ran.code == 0, ran.stdout
    assert {row["operator"] for row in ran.rows} == set(names)


@pytest.mark.parametrize("name", ["RmsNorm", "LayerNorm", "Linear", "Rope", "SelfAttention", "PagedAttention"])
def test_the_bounds_for_another_s_kernel_catch_an_error_of_three_percent(name, run, cases):
    table = cases(f"{name}Operation", "--count", 12)
    ran = run(table, "--name", "*_case_*", "--shrink", 0, "--impl", f"{Path(__file__).with_name('numpy_atb.py')}:off")
    assert ran.statuses.count("failed") >= 0.7 * len(ran.statuses), ran.statuses


def test_generated_sorts_draw_distinct_values(cases):
    text = Path(cases("SortOperation")).read_text()
    assert "customize" in text
    assert not [line for line in text.splitlines() if "random" in line and "NO_ERROR" in line]


def test_rms_norm_takes_its_bias_on_either_side_of_the_residual(run, table):
    parameters, dtypes = '"layerType": 2, "preNormParam": {"epsilon": 0.1, "hasBias": true}', "bf16;bf16;bf16;bf16"
    rows = table(*(call("RmsNorm", parameters, dtypes, shapes) for shapes in ("4,6;4,6;6;6", "4,6;1,6;4,6;6")))
    for kernels in ((), ("--impl", f"{Path(__file__).with_name('numpy_atb.py')}:run")):
        assert run(rows, *kernels).statuses == ["passed"] * 2


def test_a_plain_bfloat16_mask_hides_where_it_holds_1():
    query, value = np.zeros((2, 1), ml_dtypes.bfloat16), np.array([[2], [4]], ml_dtypes.bfloat16)
    arrays = [query, query, value, np.array([[0, 1], [0, 0]], ml_dtypes.bfloat16), np.int32([2])]
    inputs = [InputTensor(ow.Spec(x.shape, x.dtype)) for x in arrays]
    binding = SELF_ATTENTION.bind(Row(None, "", {"calcType": 3, "headNum": 1, "maskType": 1}, inputs))
    assert binding.run(arrays)[0].tolist() == binding.expect(arrays, True)[0].exact.tolist() == [[2], [3]]
    arrays[3][0, 1] = -10000
    with pytest.raises(Unsupported, match="needs kernelType 1"):
        binding.run(arrays)


DUMPED = (
    '"elewiseType": 13, "mulsParam": {"varAttr": 0.0}, "outTensorType": -1, '
    '"quantParam": {"asymmetric": false, "inputOffset": 0, "inputScale": 1.0}'
)
HALF_4, PAGES = "float16;float16;float16;float16", "2,4,8;3,16,2,8;3,16,2,8;2,5;2"
ENCODER = '"calcType": 3, "headNum": 4, "kvHeadNum": 2'


def drawn(name, parameters, dtypes, shapes, **cells):
    return call(name, parameters, dtypes, shapes, DataGenType=";".join(["customize"] * len(dtypes.split(";"))), **cells)


def encoder(parameters, dtype="float16", shapes="6,32;6,16;6,16;8,8;2"):
    return drawn("SelfAttention", parameters, f"{dtype};" * shapes.count(";") + "int32", shapes)


def paged(parameters, shapes=PAGES):
    return drawn("PagedAttention", parameters, "float16;float16;float16;int32;int32", shapes)


DUMPED_NORM = (
    '"layerType": 1, "normParam": {"epsilon": 1e-6, "quantType": 0, "rstd": false, "precisionMode": 1}, '
    '"preNormParam": {"epsilon": 1e-5, "hasBias": true, "quantType": 2}, "postNormParam": {"epsilon": 1e-5}'
)
ACCEPTED = [
    pair("RmsNorm", DUMPED_NORM, shapes="4,6;6", OutShape="4,6"),
    call("RmsNorm", '"layerType": 2, "hasBias": true', HALF_4, "4,6;4,6;6;1,6", OutShape="4,6;4,6"),
    call("LayerNorm", '"layerType": 1', "float;float;float", "4,6;4,6;4,6", OutShape="4,6"),
    call("Sort", '"num": [2]', OutDType="float16;int32", OutShape="4,2;4,2"),
    call("Nonzero", "", "int64", OutShape="2,24;1"),
    drawn("Gating", '"topkExpertNum": 2, "cumSumNum": 4', "int32;int32", "6;6", OutShape="6;4;6"),
    drawn("Pad", "", "float16;int32;int32;int64", "7,8;1,7;2,1;2,5", OutShape="2,8"),
    drawn("Unpad", "", "int64;int32;int64;int32", "2,5;2,1;1,1;2,1", OutShape="1,10;2,1;1,10"),
    pair("Linear", '"hasBias": false, "outDataType": -1', shapes="4,6;5,6", OutShape="4,5"),
    drawn("Rope", '"rotaryCoeff": 2, "cosFormat": 0', f"{HALF_4};int32", "3,16;3,8;3,8;3,8;1", OutShape="3,16;3,8"),
    drawn("ReshapeAndCache", '"KvCacheCfg": 0', f"{HALF_4};int32", "3,2,8;3,2,4;2,4,2,8;2,4,2,4;3"),
    encoder(f'{ENCODER}, "maskType": 1, "isTriuMask": 1, "qScale": 1, "clampMin": 0', "bf16"),
    paged('"headNum": 4, "kvHeadNum": 2, "hasQuantOffset": false'),
    pair("Elewise", DUMPED, OutDType="int8", OutShape="4,6"),
    call("Elewise", '"elewiseType": 2, "varAttr": 0.1'),
    call("Elewise", '"elewiseType": 1, "OutTensorType": 0', OutDType="float"),
    call("Activation", '"activationType": 6, "dim": 0', OutShape="2,6"),
    call("Reduce", '"reduceType": 3, "axis": [0, 1]', OutShape="1"),
    call("Reduce", '"reduceType": 1, "axis": [0]', "int32", OutDType="int32", OutShape="6"),
    call("Slice", '"offsets": [1, -2], "size": [-1, 1]', OutShape="3,1"),
    call("Split", '"splitDim": 1, "splitSizes": [1, 5]', OutShape="4,1;4,5"),
    call("Repeat", '"multiples": [1, 2, 2]', shapes="2,3", OutShape="1,4,6"),
    call("Onehot", '"axis": 0, "depth": 5', "int32;int32;int32", "2,3;1;1", OutShape="5,2,3"),
    call("Fill", '"withMask": false, "value": [1], "outDim": [2, 3]', "", "", InNum="0", OutDType="float16"),
    pair("Fill", '"value": [-Infinity]', "float16;bool", "4,6;6"),
    pair("Gather", '"axis": 2, "batchDims": 1', "float16;int64", "2,3,9,4;2,5", OutShape="2,3,5,4"),
    call("Transdata", '"transdataType": 2', "int8", "17,33", OutFormat="fractal_nz", OutShape="1,2,32,32"),
    call("Transdata", '"transdataType": 1, "outCrops": [4, 17]', shapes="3,2,16,16", InFormat="fractal_nz"),
]
REFUSED = [
    pair("RmsNorm", "", shapes="4,6;6"),
    pair("RmsNorm", '"layerType": 1', shapes="4,6;4"),
    pair("RmsNorm", '"layerType": 3', shapes="4,6;6"),
    call("LayerNorm", '"layerType": 1, "beginNormAxis": 2', "float;float;float", "4,6;6;6"),
    call("Sort", '"num": [7]'),
    drawn("Gating", '"cumSumNum": 4', "int32;int32", "6;5"),
    call("Gating", '"cumSumNum": 4', "int32;int32", "1;1", DataGenType="random;customize", DataGenRange="4,4;0,0"),
    drawn("Pad", "", "float16;int32;int32;int64", "7,8;1,7;3,1;2,5"),
    drawn("Unpad", "", "int32;int32;int64;int32", "2,5;2,1;1,1;2,1"),
    pair("Linear", ""),
    pair("Linear", '"hasBias": false, "transposeB": false'),
    drawn("Rope", '"rotaryCoeff": 2', f"{HALF_4};int32", "3,12;3,8;3,8;3,8;1"),
    drawn("ReshapeAndCache", "", f"{HALF_4};int32", "3,2,8;3,2,8;2,4,2,8;2,4,1,8;3"),
    encoder(ENCODER),
    encoder(f'{ENCODER}, "maskType": 1', shapes="6,32;6,16;6,16;2,2;2"),
    paged('"headNum": 4, "kvHeadNum": 3'),
    paged('"headNum": 4'),
    call("Elewise", ""),
    call("Elewise", '"elewiseType": 1'),
    call("Elewise", '"elewiseType": 8'),
    call("Elewise", '"elewiseType": 3', "int32"),
    pair("Elewise", '"elewiseType": 8', "float16;float"),
    pair("Elewise", '"elewiseType": 8', shapes="4,6;4"),
    call("Activation", '"activationType": 6', shapes="4,5"),
    pair("Activation", '"activationType": 7'),
    call("Reduce", '"reduceType": 3, "axis": []'),
    call("Softmax", '"axes": [0, 2]', shapes="2,3,4"),
    call("Cumsum", '"axes": [0, 1]'),
    call("Slice", '"offsets": [1, 2], "size": [4, 1]'),
    call("Split", '"splitNum": 3'),
    call("Transpose", '"perm": [0, 0]'),
    call("Repeat", '"multiples": [2]'),
    call("Onehot", '"depth": 0', "int32"),
    pair("Fill", "", "float16;bool"),
    pair("Fill", '"value": [1]', "float16;bool", "6;4,6"),
    pair("Gather", '"axis": 0, "batchDims": 1', "float16;int32"),
    call("Transdata", '"transdataType": 1, "outCrops": [17, 16]', shapes="1,1,16,16"),
]
BEYOND_LIMITS = [
    call("Cumsum", '"axes": [0], "exclusive": true, "reverse": true'),
    call("Reduce", '"reduceType": 3, "axis": [-1]'),
    call("Reduce", '"reduceType": 3, "axis": [1]', "int8", OutDType="int8"),
    pair("Concat", "", "float;float"),
    call("Split", '"splitNum": 4'),
]
UNSUPPORTED = [
    *(
        pair("RmsNorm", f'"layerType": 1, {more}', shapes="4,6;6")
        for more in ('"normParam": {"quantType": 2}', '"rstd": true', '"epsilon": 0', '"preNormParam": {"hasBias": 2}')
    ),
    call("LayerNorm", '"layerType": 1, "beginNormAxis": 1', "float;float;float", "4,6;6;6"),
    call("Sort", '"num": [1]', shapes="0,6"),
    drawn("Gating", '"cumSumNum": 0', "int32;int32", "6;6"),
    pair("Linear", '"hasBias": false, "outDataType": 1', "int8;int8"),
    drawn("Rope", '"rotaryCoeff": 3', f"{HALF_4};int32", "3,12;3,6;3,6;3,6;1"),
    call("ReshapeAndCache", '"compressType": 1'),
    *(encoder(f'{ENCODER}, "maskType": {more}') for more in (3, '1, "qScale": 2', '1, "clampType": 1')),
    encoder('"headNum": 4'),
    encoder(f'{ENCODER}, "maskType": 1', shapes="6,32;6,16;6,16;2,8,8;2"),
    paged('"headNum": 4, "quantType": 1'),
    *(call("Elewise", f'"elewiseType": {kind}') for kind in (6, 17, 18, 19, 21, -1, '"add"', "true", 8.5, [8])),
    call("Elewise", '"elewiseType": 2, "mulsParam": {"scale": 2}'),
    call("Elewise", '"elewiseType": 2, "mulsParam": 2'),
    call("Elewise", '"elewiseType": 1, "outTensorType": 13'),
    call("Elewise", '"elewiseType": 5, "outTensorType": 0'),
    call("Activation", '"activationType": 9'),
    call("Activation", '"activationType": 2, "geluMode": 2'),
    call("Reduce", '"reduceType": 4, "axis": [0]'),
    call("Cumsum", '"axes": [0], "reverse": 2'),
    call("Transdata", '"transdataType": 3'),
    pair("Fill", '"value": [0.5]', "int32;bool"),
    *(call(operation.name.removesuffix("Operation"), '"other": 0') for operation in OPERATIONS),
]


@pytest.mark.parametrize(
    ("rows", "statuses"),
    [
        (ACCEPTED, ["passed", "failed"]),
        (REFUSED, ["failed", "passed"]),
        (BEYOND_LIMITS, ["passed", "passed"]),
        (UNSUPPORTED, ["unsupported", "unsupported"]),
    ],
    ids=["accepted", "refused", "beyond ATB's limits", "unsupported"],
)
def test_each_row_without_and_with_an_error_expected(rows, statuses, run, table):
    ran = run(table(*(each for row in rows for each in (row, row | AN_ERROR))), "--shrink", 0)
    found = [ran.statuses[place : place + 2] for place in range(0, len(ran.statuses), 2)]
    assert [(row, each) for row, each in zip(rows, found, strict=True) if each != statuses] == []
    assert "raised" not in [row["cause"] for row in ran.rows]
