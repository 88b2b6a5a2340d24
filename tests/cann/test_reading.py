import json
import subprocess
import sys

import pytest
from cann.support import FIXTURE_FILES, FIXTURES, FORMATS, PROTO, awkward, only, op_class, prototype, run

from opwright import cann
from opwright.cann import Expression
from opwright.cann.columns import combinations, views
from opwright.cann.reading import MAX_FILE_BYTES

INDEX = ("int32", "int64")
PAIR = ("float32", "int8")


@pytest.mark.parametrize(
    ("written", "dtypes", "rules"),
    [
        ("TensorType({DT_FLOAT, DT_INT8})", PAIR, []),
        ("ge::TensorType({ge::DT_FLOAT, \\\n DT_INT8,})", PAIR, []),
        ("TensorType(DT_FLOAT, DT_INT8)", PAIR, []),
        ("TensorType{DT_FLOAT, /* DT_BOOL, */ DT_INT8}", PAIR, []),
        ("TensorType{(DT_FLOAT, DT_INT8)}", PAIR, []),
        ("TensorType::({DT_FLOAT, DT_INT8})", PAIR, []),
        ("ListTensorType(TensorType({DT_FLOAT, DT_INT8}))", PAIR, []),
        ("TensorType::IndexNumberType()", INDEX, []),
        ("TensorType:IndexNumberType()", INDEX, []),
        ("TensorType(IndexNumberType)", INDEX, []),
        ("IndexNumberType", INDEX, []),
        ("TensorType({IndexNumberType(), DT_INT32, DT_BOOL})", (*INDEX, "bool"), []),
        ("DT_BOOL", ("bool",), []),
        ("BOOL", ("bool",), ["dtype-alias"]),
        ("TensorType({float32, DT_INT8})", PAIR, ["dtype-alias"]),
        ("TensorType({DT_FP32, DT_INT8})", PAIR, ["dtype-alias"]),
        ("TesnorType({DT_FLOAT, DT_INT8})", PAIR, ["malformed"]),
        ("TensorType({DT_FLOAT, DT_INT8)", PAIR, ["malformed"]),
        ("TensorType({DT_FLOAT\uff0cDT_INT8})", PAIR, ["malformed"]),
        ("TensorType({DT_FLOAT DT_INT8})", PAIR, ["malformed"]),
        ("TensorType({DT_FLOAT, DT_INT8, DT_FLOAT})", PAIR, ["repeated-dtype"]),
        ("TensorType({DT_FLAOT})", ("DT_FLAOT",), ["unknown-dtype"]),
        ("Int", ("Int",), ["unknown-dtype"]),
        ('"T"', (), ["unknown-symbol"]),
    ],
)
def test_type_expression(written, dtypes, rules):
    reading = cann.read_text(prototype(f".INPUT(x, {written})") + prototype("", "Next"))
    assert [definition.op for definition in reading.definitions] == ["A", "Next"]
    assert reading.definitions[0].inputs[0].dtypes == dtypes
    assert [diagnostic.rule for diagnostic in reading.diagnostics] == rules


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("Int, -3", -3),
        ("int, 0x10L", 16),
        ("Int, DT_INT64", 9),
        ("Int, -9223372036854775807 / 2", -(2**62) + 1),
        ("Float, 1", 1.0),
        ("Float, 1e-5f", 1e-5),
        ("Bool, 0", False),
        ('String, "a\\"\\n"', 'a"\n'),
        ("Type, ge::DT_BF16", "bfloat16"),
        ("Tensor, Tensor()", Expression("Tensor()")),
        ("Int, __import__(1)", Expression("__import__(1)")),
        ("Int, 9 ** 9 ** 9", Expression("9 ** 9 ** 9")),
        ("ListInt, {}", ()),
        ("ListInt, [1, 2]", (1, 2)),
        ("ListInt, ge::UNKNOWN_RANK", (-2,)),
        ("ListFloat, {1.f / 4, 1 / 2, 2}", (0.25, 0.0, 2.0)),
        ("ListListInt, {{}, {}}", ((), ())),
        ("Int", None),
    ],
)
def test_default(written, value):
    definition = only(prototype(f".ATTR(a, {written})"))
    assert repr(definition.attrs[0].default) == repr(value)
    assert only(cann.write(definition)) == definition


def test_prototypes_are_found_in_code_alone():
    reading = cann.read(FIXTURES / "awkward" / "prototypes.h")
    assert [(each.op, each.line) for each in reading.definitions] == [("_Mixed", 10), ("Bare", 24), ("Switched", 27)]
    assert cann.check(reading) == []


def test_prototype_symbols_and_order():
    mixed = awkward("_Mixed")
    assert [(t.name, t.presence, len(t.dtypes)) for t in mixed.tensors] == [
        *(("a", "optional", 1), ("b", "required", 3), ("first", "dynamic", 2)),
        *(("a", "required", 3), ("rest", "dynamic", 1)),
    ]
    assert mixed.attrs[0].default == "a, (b) // c"
    assert mixed.extras == (("GRAPH", "body"), ("DYNAMIC_GRAPH", "branches"))


def test_each_preprocessor_branch_is_read():
    def first_dtypes(definition):
        return {when: build.inputs[0].dtypes for when, build in [("", definition), *definition.builds]}

    assert first_dtypes(awkward("Switched")) == {"": ("int32",), "defined(WIDE)": ("int64",)}
    assert first_dtypes(awkward("Branched")) == {"": INDEX, "defined(NARROW)": ("int32",), "defined(NEW_SOC)": INDEX}


def test_class_with_constants_configs_and_helpers():
    named = awkward("Named")
    assert [(t.presence, t.dtypes, t.layouts) for t in named.tensors] == [
        ("required", ("float16", "bfloat16"), ("ND", "ND")),
        ("optional", ("float32", "float64"), ("NCHW", "NCHW")),
        ("required", INDEX, ("ND",)),
        ("dynamic", ("float16", "bfloat16"), ("ND", "ND")),
    ]
    defaults = [(attr.required, attr.default) for attr in named.attrs]
    assert defaults == [(False, 64), (True, "fast"), (False, Expression("FLT_MAX")), (False, None)]
    assert ("MC2().HcclGroup", '{"a", "b"}') in named.extras
    assert [len(config.extras) for config in named.configs] == [2, 2, 2]
    (small,) = views(named, "ascend310p")
    assert [tuple(pick.dtype for pick in row) for row in combinations(small)] == [
        (x, weight, index, x) for x, weight in (("float16", "float32"), ("int8", "float64")) for index in INDEX
    ]


def test_a_local_list_ends_with_its_block():
    body = '{ auto kTypes = {ge::DT_INT8}; Input("a").DataType(kTypes); } Input("b").DataType(kTypes);'
    assert [t.dtypes for t in only("auto kTypes = {ge::DT_BOOL};" + op_class(body)).inputs] == [("int8",), ("bool",)]


def test_of_overloads_the_one_that_is_called_is_read():
    body = 'Add(); } A() : A("A") {} void Add() { Input("x"); } void Add(int n) { Input("other");'
    assert [tensor.name for tensor in only(op_class(body)).inputs] == ["x"]


def test_an_ini_key_may_end_in_a_colon():
    assert only("[A]\ninput0.name: x\ninput0.dtype : float\n") == only("[A]\ninput0.name=x\ninput0.dtype=float\n")


def test_a_bad_msopgen_item_spares_the_rest():
    reading = cann.read_text('[1, {"op": "A", "input_desc": []}]', "a.json")
    assert ([definition.op for definition in reading.definitions], len(reading.errors())) == (["A"], 1)


def test_ini_and_msopgen_forms():
    assert (awkward("OnCpu").soc, awkward("OnCpu").inputs[0].dtypes) == ("aicpu", ("float64", "bool"))
    core = awkward("OnCore")
    assert (core.inputs[0].name, core.outputs[0].dtypes) == ("x", ("float32", "float32"))
    assert [attr.default for attr in core.attrs] == [(1, -1), "same", True]
    assert awkward("Fused").inputs[0].lists == {
        "dtypes": ("int8", "float16", "bool"),
        "layouts": ("NHWC", "NC1HWC0", "ND"),
    }
    assert len(awkward("FromSet").inputs[0].dtypes) == 11
    assert awkward("FromSet").attrs[0].default == "float16"


@pytest.mark.parametrize("path", FIXTURE_FILES, ids=lambda path: path.name)
def test_files_are_found_by_content_however_they_were_saved(path, tmp_path):
    expected = cann.read(path).definitions
    data = path.read_bytes()
    for saved in (data.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + data.rstrip(), data.decode().encode("gbk")):
        (tmp_path / "unnamed").write_bytes(saved)
        found = cann.read(tmp_path).definitions
        assert found == expected != []
        assert [each.line for each in found] == [each.line for each in expected]
    assert cann.read_text(cann.write(*expected)).definitions == expected


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("REG_OP(A)\n.INPUT(x, DT_BOOL)\n", 1, "no OP_END_FACTORY_REG"),
        (prototype(".IMPUT(x, DT_BOOL)"), 2, "did you mean INPUT"),
        (prototype(".INPUT(x)"), 2, "a name, a comma and a type"),
        (prototype("COMMON_INPUTS"), 2, "expected a clause"),
        (prototype(".INPUT(x, " + "(" * 100), 2, "nested more than 64"),
        (prototype("#ifdef X\n#endif\n" * 20), 1, "more than 32 preprocessor branches"),
        ("#define MAKE(n) REG_OP(n).OP_END_FACTORY_REG(n)\n", 1, "macro MAKE"),
        (op_class('Input("x").DataType(kElsewhere);'), 2, "not a list that this file gives"),
        (op_class('if (Wide()) { Input("x"); }'), 2, "without running it"),
        (op_class("std::vector<int> v = {1};\nv.push_back(2);"), 3, "without running it"),
        (op_class("Declare(this);"), 2, "without running it"),
        ("auto kTypes = {ge::DT_BOOL};" + op_class("kTypes.push_back(ge::DT_INT8);"), 2, "without running it"),
        ('#define COMMON() this->Input("x")\n' + op_class("COMMON();"), 3, "without running it"),
        (op_class('if (Old()) return;\nInput("x");'), 2, "without running it"),
        (op_class('#include "inputs.inc"'), 2, "without running it"),
        (prototype("").replace("REG_OP", "REG_0P"), 3, "no REG_OP(A) opens"),
        (op_class('Input("x").ParamType(REQUIRED)\nOutput("y");'), 2, "not valid C++"),
        (op_class('std::vector<ge::Format> f(999999999, ge::FORMAT_ND);\nInput("x").Format(f);'), 3, "the limit"),
        (op_class("Loop(); } void Loop() { Loop();"), 2, "nested more than 64"),
        ("class API A : public OpDef {};\nOP_ADD(A);\n", 2, "no `class A : public OpDef`"),
        ("#define MAKE(n) class n : public OpDef {}; OP_ADD(n)\n", 1, "macro MAKE"),
        ("class A : public Base {};\nOP_ADD(A);\n", 1, "derives from Base"),
    ],
)
def test_an_unreadable_definition_has_its_place_and_spares_the_rest(text, line, words):
    reading = cann.read_text(text + prototype("", "Good") + op_class("", "Good"))
    assert [definition.op for definition in reading.definitions] == ["Good", "Good"]
    (error,) = reading.diagnostics
    assert (error.severity, error.line) == ("error", line)
    assert words in error.message


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{"op_type": "A",\n"op_list": [,]}', ":2: error: not valid JSON"),
        (b'{"op_type": "A", "op_list": ' + b"[" * 100_000, "nested more than 64"),
        (b'{"op_type": "A", "op_list": [{"inputs": []}]}', 'no "bin_filename"'),
        (b'[{"op": "A", "input_desc": 3}]', "must be an array"),
        (b"[A]\ninput1.name=x\n", "leaves a gap"),
        (b"[A]\ninput0.name=x\ninput0.dtype\n", ":3: error: A: expected key=value"),
        (prototype("").encode("utf-16"), "save it as UTF-8"),
        (b" " * (MAX_FILE_BYTES + 1), "larger than 16 MiB"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_its_cause(data, words, tmp_path):
    (tmp_path / "file").write_bytes(data)
    result = run("show", tmp_path / "file")
    assert result.exit_code == 1
    assert words in result.stderr


def test_look_alikes_in_a_folder_are_passed_over(tmp_path):
    (tmp_path / "notes.md").write_text(prototype(""))
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts=-q\n")
    (tmp_path / "case.json").write_text('[{"case_name": "t", "op": "A", "input_desc": []}]')
    (tmp_path / "loop").symlink_to(tmp_path)
    assert cann.read(tmp_path) == cann.Reading()
    assert "No such file" in str(cann.read(tmp_path / "absent").diagnostics[0])


def test_show_json(scale):
    shown = json.loads(run("show", scale, "--json").stdout)
    assert sorted(each["format"] for each in shown) == sorted(FORMATS)
    (proto,) = (each for each in shown if each["format"] == "proto")
    assert (proto["op"], proto["path"], proto["line"]) == ("Scale", str(scale / PROTO), 3)
    assert proto["attrs"][0] == {"name": "factor", "type": "float", "required": False, "default": 1.5}
    for each in shown:
        assert each["inputs"][0]["dtypes"] == ["float16", "float32", "int32"]
        assert (each["inputs"][1]["name"], each["inputs"][1]["presence"]) == ("rows", "required")


def test_show_prints_overrides_and_builds_and_no_control_characters(tmp_path):
    (tmp_path / "a.cpp").write_text(op_class('Input("x\\u001b[2J");'))
    shown = run("show", FIXTURES / "awkward", tmp_path).stdout
    assert "input   x on ascend310p: float16, int8" in shown
    assert "if defined(NARROW):" in shown
    assert "x\\x1b[2J" in shown


def test_reading_needs_no_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "opwright", "cann", "check", FIXTURES]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "opwright.cann.checker" in imported
    assert "numpy" not in imported


@pytest.mark.parametrize(("rest", "names"), [("#endif", ["x"]), ("#else\n{new}\n#endif", ["new", "x"])])
def test_a_block_that_is_switched_off_inside_a_definition(rest, names):
    for wrap, clause in ((prototype, ".INPUT({}, DT_BOOL)"), (op_class, 'this->Input("{}");')):
        old, new, x = map(clause.format, ("old", "new", "x"))
        definition = only(wrap(f"#if 0\n{old}\n{rest.format(new=new)}\n{x}"))
        assert ([tensor.name for tensor in definition.inputs], definition.builds) == (names, ())


def test_half_a_surrogate_pair_is_not_written():
    definition = only('[{"op": "A", "input_desc": [{"name": "\\ud800", "type": ["float"]}]}]')
    with pytest.raises(cann.CannError, match="cannot hold"):
        cann.write(cann.convert(definition, "ini").definition)
