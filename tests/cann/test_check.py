import json
import shutil

import pytest
from cann.support import BINARY, FIXTURES, INI, MSOPGEN, OPDEF, PROTO, op_class, prototype, rewrite, run

from opwright import cann


def findings(*paths):
    return cann.check(cann.read(*paths))


def rules(text):
    return [finding.rule for finding in cann.check(cann.read_text(text))]


def test_relatives_of_known_keys_are_no_misspellings():
    assert rules(op_class('Input("x").DataType({ge::DT_BOOL}).UnknownShapeFormatList({ge::FORMAT_ND});')) == []
    assert rules("[A]\ninput0.dtype=bool\ninput0.ori_format=ND\ninput0.reshapeType=NC\n") == []


def test_clean_operators_give_no_output():
    result = run("check", FIXTURES)
    assert (result.exit_code, result.output) == (0, "")


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        (PROTO, "DT_FLOAT,", "DT_FLAOT,", ":4: error: Scale: unknown dtype 'DT_FLAOT'; did you mean DT_FLOAT?"),
        (PROTO, "REG(Scale)", "REG(Scales)", ":9: error: Scale: OP_END_FACTORY_REG names 'Scales'"),
        (PROTO, "INPUT(rows", "INPUT(x", ":5: error: Scale: two inputs are called x"),
        (PROTO, "1.5f", '"big"', ':7: warning: Scale: the default "big" is not of type float'),
        (PROTO, "ListInt", "ListInts", ":8: error: Scale: unknown attribute type 'ListInts'; did you mean list_int?"),
        (OPDEF, "ge::DT_FLOAT,", "ge::DT_FLOAT32,", ":11: error: Scale: ge::DT_FLOAT32 is not in GE's"),
        (
            OPDEF,
            "ge::FORMAT_ND, ",
            "",
            ":12: error: Scale: lists differ in length: x has 2 formats, but x has 3 dtypes",
        ),
        (OPDEF, "FORMAT_ND,", "FORMAT_NCWH,", ":12: error: Scale: unknown format 'ge::FORMAT_NCWH'; did you mean"),
        (
            OPDEF,
            "ge::DT_FLOAT,",
            "ge::DT_BOOL,",
            ":11: error: Scale: input x takes bool, but the prototype allows only",
        ),
        (OPDEF, "Float(1.5)", "Int(1)", ":21: error: Scale: attribute factor has type int, but float in"),
        (OPDEF, "Float(1.5)", "Float(2)", ":21: warning: Scale: attribute factor has the default 2.0, but 1.5 in"),
        (OPDEF, "AttrType(OPTIONAL).", "", ":21: warning: Scale: attribute factor is required, but optional in"),
        (
            OPDEF,
            'Attr("axes")',
            'Attr("dims")',
            ":4: error: Scale: the attributes are (factor, dims), but (factor, axes)",
        ),
        (OPDEF, "(REQUIRED)", "(DYNAMIC)", ":9: error: Scale: input x is dynamic, but required in"),
        (OPDEF, 'Input("rows")', 'Output("rows")', ":4: error: Scale: 1 inputs (x), but 2 (x, rows) in"),
        (OPDEF, "OP_ADD(Scale);", "", ":4: warning: Scale: no OP_ADD(Scale)"),
        (INI, "output0.name=y", "output0.name=z", ":10: warning: Scale: an output is called z, but y in"),
        (INI, "factor,axes", "axes,factor", ":2: error: Scale: the order of attributes is (axes, factor)"),
        (INI, "factor,axes", "factor", ":16: error: Scale: axes is not in attr.list"),
        (
            INI,
            "=float16,float32",
            "=float16,float16",
            ":2: error: Scale: has the dtype column (float32, int32, float16)",
        ),
        (INI, "input1.dtype", "input1.dtpye", ":7: error: Scale: unknown key 'input1.dtpye'; did you mean dtype?"),
        (INI, "input1.name", "Input1.name", ":6: error: Scale: unknown key 'Input1.name'"),
        (INI, "input1.dtype", "input1.dtypes", ":7: error: Scale: unknown key 'input1.dtypes'; did you mean dtype?"),
        (INI, "output0.name", "ouput0.name", ":9: error: Scale: unknown key 'ouput0.name'; did you mean output?"),
        (INI, "int32,int32,", "int32,,int32,", ":7: warning: Scale: input1.dtype has an empty item"),
        (OPDEF, "DataType", "Datatype", ":11: error: Scale: unknown key 'Datatype'; did you mean DataType?"),
        (OPDEF, "Output", "Ouput", ":17: error: Scale: unknown key 'Ouput'; did you mean Output?"),
        (OPDEF, "AttrType", "AtrType", ":21: error: Scale: unknown key 'AtrType'; did you mean AttrType?"),
        (MSOPGEN, '"attr"', '"attrs"', ":21: error: Scale: unknown key 'attrs'; did you mean attr?"),
        (BINARY, '"format"', '"fromat"', ":7: error: Scale: unknown key 'fromat'; did you mean format?"),
        (PROTO, "names. */", "names.", ":2: error: this comment is never closed"),
        (PROTO, ".ATTR(", ".DATATYPE(T, DT_BOOL).DATATYPE(T, DT_INT8).ATTR(", ":7: error: Scale: two DATATYPE"),
        (INI, "input1.name", "input0.name", ":6: error: Scale: input0.name is given twice"),
        (MSOPGEN, '"half",', "", ":16: error: Scale: lists differ in length: y has 2 dtypes"),
        (BINARY, '"Scale_fp32"', '"Scale_fp16"', ":14: error: Scale: duplicate bin_filename Scale_fp16 (line 5)"),
        (
            BINARY,
            '"float32"',
            '"float16"',
            ":2: error: Scale: no variant for the dtype column (float32, int32, float32)",
        ),
        (
            BINARY,
            '"float32"',
            '"float16"',
            ":14: error: Scale: variant Scale_fp32 (float16, int32, float32) matches no",
        ),
        (BINARY, '"ND"', '"NCHW"', ":2: warning: Scale: no variant has the formats of the column (float16 ND,"),
        (BINARY, '"index": 1', '"index": 2', ":8: error: Scale: rows has index 2 at position 1"),
        (BINARY, '"name": "y"', '"name": "z"', ":5: error: Scale: variant Scale_fp16 is (x, rows) -> (z)"),
    ],
)
def test_a_fault_is_reported_where_it_lies(scale, file, old, new, expected):
    rewrite(scale / file, old, new)
    result = run("check", scale)
    assert f"{scale / file}{expected}" in result.stdout
    assert result.exit_code == ("error" in expected)


def test_duplicate_variant(scale):
    rewrite(scale / BINARY, '"float32"', '"float16"', 2)
    assert [finding.rule for finding in findings(scale / BINARY)] == ["duplicate-variant"]


def test_one_variant_serves_every_column_of_its_width(scale):
    config = json.loads((scale / BINARY).read_text())
    del config["op_list"][1]
    (scale / BINARY).write_text(json.dumps(config))
    assert {finding.rule for finding in findings(scale)} == {"missing-variant"}
    rewrite(scale / BINARY, '"dtype": "int32"', '"dtype_match_mode": "DtypeByte", "dtype": "int32"', -1)
    assert findings(scale) == []


@pytest.mark.parametrize("names", [("b", "a"), ("mask", "data")])
def test_order_is_told_by_names_or_else_by_dtypes(names):
    proto = prototype(".INPUT(a, DT_FLOAT).INPUT(b, DT_BOOL)")
    body = 'Input("{}").DataType({{ge::DT_BOOL}}); Input("{}").DataType({{ge::DT_FLOAT}});'.format(*names)
    assert rules(proto + op_class(body)) == ["tensor-order"]


def test_bool_is_outside_basic_type():
    opdef = op_class('Input("x").DataType({ge::DT_COMPLEX32, ge::DT_BOOL});')
    assert rules(prototype(".INPUT(x, TensorType::BasicType())") + opdef) == ["dtype-outside-prototype"]


def test_a_prototype_may_repeat_dtypes_as_columns():
    assert rules(prototype(".INPUT(x, TensorType({DT_BOOL, DT_INT8})).OUTPUT(y, TensorType({DT_BOOL, DT_BOOL}))")) == []


def test_faults_within_a_class():
    assert rules(op_class('Input("x").DataType({ge::DT_BOOL, ge::DT_BOOL});')) == ["duplicate-column"]
    assert rules(op_class('Output("y").Follow("x");')) == ["unknown-symbol"]
    assert rules(op_class('Attr("a").ListInt([1, 2]);')) == ["malformed"]
    assert rules(op_class('COMMON_TENSORS("x");')) == ["not-read"]
    assert rules(op_class("") * 2) == ["redefinition"]


def test_a_config_for_another_soc_is_not_held_to_the_columns(scale):
    rewrite(scale / INI, "=float16,float32", "=float16,float16")
    (scale / INI).parent.rename((scale / INI).parent.with_name("ascend310"))
    (scale / MSOPGEN).unlink()
    assert findings(scale) == []


def test_an_ini_may_stop_short_of_optional_tensors(tmp_path):
    (tmp_path / "a.ini").write_text("[A]\ninput0.name=x\n")
    for clause, severity in (("OPTIONAL_INPUT", "warning"), ("INPUT", "error")):
        (tmp_path / "a.h").write_text(prototype(f".INPUT(x, DT_BOOL).{clause}(b, DT_BOOL)"))
        assert [(each.rule, each.severity) for each in findings(tmp_path)] == [("tensor-count", severity)]


def test_projects_that_share_a_name_are_kept_apart(scale):
    other = shutil.copytree(scale, scale.with_name("other"))
    (other / PROTO).unlink()
    for file in (OPDEF, BINARY, INI, MSOPGEN):
        rewrite(other / file, "rows", "picks", -1)
    assert findings(scale.parent) == []


def test_json_and_sarif(scale, monkeypatch):
    monkeypatch.chdir(scale)
    rewrite(scale / INI, "float32", "flaot32")
    (scale / INI).rename("a b.ini")
    (found,) = json.loads(run("check", "a b.ini", "--json").stdout)
    assert (found["path"], found["line"], found["severity"], found["rule"]) == ("a b.ini", 10, "error", "unknown-dtype")
    result = run("check", "a b.ini", "--format", "sarif")
    (sarif,) = json.loads(result.stdout)["runs"][0]["results"]
    assert (result.exit_code, sarif["level"], sarif["ruleId"]) == (1, "error", "unknown-dtype")
    place = {"artifactLocation": {"uri": "a%20b.ini"}, "region": {"startLine": 10}}
    assert sarif["locations"] == [{"physicalLocation": place}]
