import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cann.support import (
    BINARY,
    INI,
    MSOPGEN,
    OPDEF,
    PROTO,
    SAMPLES,
    contents,
    needs_samples,
    op_class,
    prototype,
    rewrite,
    run,
)

from opwright import cann

FLOATS = "{ge::DT_FLOAT16, ge::DT_FLOAT}"


def edited(text, dtype, **options):
    changes, _ = cann.add_dtype(cann.read_text(text), "A", dtype, **options)
    return changes[0].new


def test_all_five_files_gain_the_dtype_and_nothing_else_changes(scale):
    for path, data in contents(scale).items():
        path.write_bytes(data.decode().replace("\n", "\r\n").encode("gbk"))
    (scale / OPDEF).chmod(0o750)
    before = {path: data.decode("gbk") for path, data in contents(scale).items()}
    assert run("add-dtype", scale, "--op", "Scale", "int8", "--write").exit_code == 0
    after = {path: data.decode("gbk") for path, data in contents(scale).items()}
    assert after.keys() == before.keys()
    assert after[scale / PROTO] == before[scale / PROTO].replace(", DT_INT32}", ", DT_INT32, DT_INT8}")
    assert after[scale / OPDEF] == (
        before[scale / OPDEF]
        .replace("DT_INT32, ge::DT_INT32}", "DT_INT32, ge::DT_INT32, ge::DT_INT32}")
        .replace("DT_FLOAT, ge::DT_INT32}", "DT_FLOAT, ge::DT_INT32, ge::DT_INT8}")
        .replace("ND}", "ND, ge::FORMAT_ND}")
    )
    assert "float, int32, int8\r\n" in after[scale / INI]
    assert "float32,int32,int8\r\n" in after[scale / INI]
    assert '"int32",\r\n          "int8"\r\n' in after[scale / MSOPGEN]
    assert '},\r\n    {\r\n      "bin_filename": "Scale_int8",\r\n' in after[scale / BINARY]
    assert (scale / OPDEF).stat().st_mode & 0o777 == 0o750
    reading = cann.read(scale)
    assert cann.check(reading) == []
    assert {(d.inputs[1].distinct_dtypes, d.outputs[0].dtypes[-1]) for d in reading.definitions} == {
        (("int32",), "int8")
    }
    assert cann.add_dtype(reading, "Scale", "int8").changes == []
    assert cann.add_dtype(reading, "Scale", "int8", like="int32").changes == []


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_diff_alone_changes_nothing_and_applies_as_a_patch(scale, monkeypatch):
    monkeypatch.chdir(scale)
    (scale / INI).write_text(
        (scale / INI).read_text().partition("\nattr.list")[0].replace("[Scale]", "[Scale]\nopInfo.a=b")
    )
    before = contents(scale)
    diff = run("add-dtype", ".", "--op", "Scale", "bf16").stdout_bytes
    assert contents(scale) == before
    expected = {scale / c.path: c.new.encode() for c in cann.add_dtype(cann.read("."), "Scale", "bf16").changes}
    subprocess.run(["git", "apply", "-p0"], input=diff, check=True)
    assert contents(scale) == expected


def test_like_chooses_the_tensor(scale):
    assert run("add-dtype", scale, "--op", "Scale", "int64", "--tensor", "rows").exit_code == 1
    (scale / MSOPGEN).unlink()
    assert run("add-dtype", scale, "--op", "Scale", "int64", "--tensor", "rows", "--write").exit_code == 0
    (config,) = cann.read(scale / BINARY).definitions
    assert [(v.inputs[0].dtype, v.inputs[1].dtype) for v in config.variants[3:]] == [
        (dtype, "int64") for dtype in ("float16", "float32", "int32")
    ]


def test_an_attribute_that_holds_the_dtype_follows_it(tmp_path):
    run("export", "AdjacentDifference", "--out", tmp_path)
    cann.apply(cann.add_dtype(cann.read(tmp_path), "AdjacentDifference", "int8", like="int32", tensors=["y"]).changes)
    variants = cann.read(tmp_path / "adjacent_difference_binary.json").definitions[0].variants
    assert [(v.outputs[0].dtype, v.attrs[0].value) for v in variants[22:]] == [("int8", 2)] * 11


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("DT_INT32", "TensorType({DT_INT32, DT_BOOL})"),
        ("TensorType(DT_INT32)", "TensorType({DT_INT32, DT_BOOL})"),
        ("TensorType::BasicType()", "TensorType({TensorType::BasicType(), DT_BOOL})"),
        ('"T").DATATYPE(T, TensorType({DT_INT32,})', '"T").DATATYPE(T, TensorType({DT_INT32, DT_BOOL,})'),
    ],
)
def test_prototype_forms(old, new):
    assert edited(prototype(f".INPUT(x, {old})"), "bool") == prototype(f".INPUT(x, {new})")


def test_a_constant_that_only_this_operator_uses_is_edited_once():
    text = f"std::vector<ge::DataType> kTypes = {FLOATS};\n" + op_class(
        'Input("x").DataType(kTypes); Output("y").DataType(kTypes);\n#ifdef NEW\nAICore().AddConfig("a");\n#endif'
    )
    assert edited(text, "bf16") == text.replace("FLOAT}", "FLOAT, ge::DT_BF16}")


def test_free_lists_of_the_same_dtypes_gain_it_together():
    text = op_class(
        f'Input("x").DataTypeList({FLOATS}); Input("i").DataTypeList({{ge::DT_FLOAT}});'
        f'Output("y").DataTypeList({FLOATS});'
    )
    assert edited(text, "bf16") == text.replace(FLOATS, FLOATS.replace("}", ", ge::DT_BF16}"))


def test_equal_overrides_are_each_edited():
    config = 'OpAICoreConfig {0}; {0}.Input("x").DataType({{ge::DT_FLOAT}}); AICore().AddConfig("{0}", {0});'
    text = op_class(f'Input("x").DataType({FLOATS}); AICore().AddConfig("a");{config.format("b")}{config.format("c")}')
    assert edited(text, "bf16", like="float32").count("DT_BF16") == 3


USES = 'Input("x").DataType(kTypes);'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"auto kTypes = {FLOATS};\n{op_class(USES)}{op_class(USES, 'B')}", "shared with another operator"),
        (f"auto kTypes = {FLOATS};\n{op_class(USES)}int Count() {{ return kTypes.size(); }}", "or other code"),
        (f"#ifdef X\nauto kTypes = {FLOATS};\n#else\nauto kTypes = {{}};\n#endif\n{op_class(USES)}", "#ifdef"),
        (
            op_class(f'#ifdef X\nInput("x").DataType({FLOATS});\n#else\nInput("x").DataType({FLOATS});\n#endif'),
            "#ifdef",
        ),
        (op_class(f'Input("x").DataType({FLOATS});') * 2, "more than once"),
        (op_class(f'Input("x").DataType({FLOATS}).Format({{ge::FORMAT_ND}});'), "unequal length"),
        (op_class(f'Input("x").DataType({FLOATS}); Input("i").DataType({{ge::DT_INT8, ge::DT_BOOL}});'), "--like"),
        (op_class(f'Input("x").DataType({FLOATS}).Format(std::vector<ge::Format>(2, ge::FORMAT_ND));'), "a count"),
        (op_class(f'Input("x").DataType({FLOATS}).DataTypeForBinQuery({FLOATS});'), "DataTypeForBinQuery"),
        ("[A]\ninput0.dtype=float16,float\ninput0.sub_format=0,0\n", "sub_format"),
        (
            op_class(f'Input("x").DataType({FLOATS});') + prototype("").replace("\n\n", ".OUTPUT(y, DT_BOOL)"),
            "not those",
        ),
    ],
)
def test_an_unsafe_edit_is_refused(text, words):
    with pytest.raises(cann.CannError, match=words):
        edited(text, "bf16")


def test_a_list_that_two_tensors_share_cannot_change_for_one():
    text = f"auto kTypes = {FLOATS};\n" + op_class(USES + 'Output("y").DataType(kTypes);')
    with pytest.raises(cann.CannError, match="shares a list"):
        edited(text, "bf16", like="float16", tensors=["x"])


@pytest.mark.parametrize("obstacle", ["read-only", "changed", "failure"])
def test_all_files_or_none(scale, obstacle, monkeypatch):
    changes, _ = cann.add_dtype(cann.read(scale), "Scale", "bf16")
    last, replace = changes[-1].path, Path.replace

    def fail_on_last(path, target):
        if target == last:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    if obstacle == "read-only":
        last.chmod(0o444)
    elif obstacle == "changed":
        rewrite(last, "Scale", "Other")
    else:
        monkeypatch.setattr(Path, "replace", fail_on_last)
    before = contents(scale)
    with pytest.raises(cann.CannError, match=last.name):
        cann.apply(changes)
    assert contents(scale) == before


@needs_samples
def test_the_sample_change_to_unpack(tmp_path):
    rows = [row.strip("| ") for row in (SAMPLES / "unpack_complex32_change.txt").read_text().splitlines()]
    start = next(n for n, row in enumerate(rows) if "class Unpack" in row) + 1

    def class_in(column):
        return op_class("\n".join(row.split(" | ")[column].lstrip("+- ") for row in rows[start:-1]), "Unpack")

    before, after = class_in(1), class_in(3)
    added = [re.sub(r"^\d+ \| \+?", "", row) for row in rows[:start] if re.match(r"\d+ \| \+", row)]
    variant = json.loads("".join(added[1:]) + "}")
    older = [json.loads(json.dumps(variant).replace("complex32", name)) for name in ("int8", "int16", "int32", "int64")]
    (tmp_path / "unpack_binary.json").write_text(json.dumps({"op_type": "Unpack", "op_list": older}, indent=2))
    (tmp_path / "unpack_def.cpp").write_text(before)
    assert run("add-dtype", tmp_path, "--op", "Unpack", "complex32", "--write").exit_code == 0
    assert (tmp_path / "unpack_def.cpp").read_text() == after
    assert json.loads((tmp_path / "unpack_binary.json").read_text())["op_list"] == [*older, variant]
    assert json.loads(cann.export("Unpack")["unpack_binary.json"])["op_list"][-1] == variant
    exported, sample = (
        cann.read_text(text).definitions[0] for text in (cann.export("Unpack")["unpack_def.cpp"], after)
    )
    assert exported.tensors == sample.tensors
