import json

import pytest
from cann.support import SAMPLES, contents, needs_samples, only, run

import opwright as ow
from opwright import cann
from opwright.core.registry import FUNCTIONS
from opwright.ops import builtin_functions


@pytest.mark.parametrize("function", builtin_functions(), ids=lambda function: function.__name__)
def test_every_export_passes_check_and_can_be_compiled(function, tmp_path):
    assert run("export", function.__name__, "--out", tmp_path).exit_code == 0
    reading = cann.read(tmp_path)
    assert [definition.format for definition in reading.definitions] == ["binary", "opdef", "proto"]
    assert cann.check(reading) == []
    targets = cann.variants_to_compile(reading.definitions[0].path)
    assert [target[0] for target in targets] == [function] * len(reading.definitions[0].variants)


@needs_samples
def test_adjacent_difference_equals_the_sample():
    def comparable(text):
        config = json.loads(text)
        variants = sorted(json.dumps({**variant, "bin_filename": ""}) for variant in config["op_list"])
        return {**config, "op_list": variants}

    name = "adjacent_difference_binary.json"
    assert comparable(cann.export("AdjacentDifference")[name]) == comparable((SAMPLES / name).read_text())


@needs_samples
def test_avg_matrix_reads_back_as_the_sample_header():
    exported = only(cann.export("AvgPool1DAvgMatrix")["avg_pool1d_avg_matrix_proto.h"])
    assert [exported] == cann.read(SAMPLES / "avg_pool_1d_ops_page.txt").definitions


def test_pack_and_gather_have_the_tensors_and_attributes_of_cann():
    pack, gather = (only(cann.export(op)[f"{op}_proto.h"]) for op in ("pack", "gather"))
    assert [(t.name, t.presence) for t in pack.tensors] == [("x", "dynamic"), ("y", "required")]
    assert [(a.name, a.type, a.default) for a in pack.attrs] == [("axis", "int", 0), ("N", "int", 1)]
    assert gather.inputs[1].dtypes == ("int32", "int64")
    assert "complex32" not in gather.inputs[0].dtypes
    assert [(a.name, a.type, a.default) for a in gather.attrs] == [
        ("validate_indices", "bool", True),
        ("batch_dims", "int", 0),
        ("is_preprocessed", "bool", False),
        ("negative_index_support", "bool", False),
    ]


def test_variants_serve_only_what_our_gather_does(tmp_path):
    config = only(cann.export("Gather")["gather_binary.json"])
    inputs = [cann.Argument("float32"), cann.Argument("int32")]
    assert cann.select(config, inputs, attrs={"batch_dims": 0, "validate_indices": False}).variant
    assert not cann.select(config, inputs, attrs={"batch_dims": 1}).variant
    with pytest.raises(cann.CannError, match="does not take batch_dims 1"):
        first_variant("Gather", tmp_path, '"value": 0', '"value": 1')


def test_an_operator_of_the_user_exports_by_defaults():
    floats = ow.DTypeVar("float16 float32")
    rules = dict.fromkeys(("shape", "lower", "oracle"), print)
    inputs = {"xs": ow.Input(floats, presence="dynamic"), "bias": ow.Input(floats, presence="optional")}

    @ow.operator(inputs=inputs, outputs={"y": floats}, cases=[], **rules)
    def my_blend(xs, bias=None, *, mode: str = 'a"b', pads: tuple[int, ...] = (1, 2), count: int | None = None):
        """Blends \\
        REG_OP(Other) */"""

    try:
        files = cann.export("MyBlend")
    finally:
        del FUNCTIONS["my_blend"]
    proto = only(files["my_blend_proto.h"])
    assert [tensor.presence for tensor in proto.tensors] == ["dynamic", "optional", "required"]
    assert [(attr.required, attr.default) for attr in proto.attrs] == [(False, 'a"b'), (False, (1, 2)), (True, None)]
    assert [variant.name for variant in only(files["my_blend_binary.json"]).variants] == [
        "MyBlend_float16",
        "MyBlend_float32",
    ]


def test_export_keeps_a_file_that_differs(tmp_path):
    (tmp_path / "unpack_def.cpp").write_text("mine")
    assert "--force" in run("export", "Unpack", "--out", tmp_path).stderr
    assert contents(tmp_path) == {tmp_path / "unpack_def.cpp": b"mine"}
    assert run("export", "Unpack", "--out", tmp_path, "--force").exit_code == 0
    assert run("export", "Unpack", "--out", tmp_path).exit_code == 0
    assert "did you mean Unpack?" in run("export", "Unpak", "--out", tmp_path).stderr


def first_variant(op, tmp_path, old="", new=""):
    (text,) = (text for name, text in cann.export(op).items() if name.endswith(".json"))
    config = json.loads(text)
    path = tmp_path / "config.json"
    path.write_text(json.dumps({**config, "op_list": config["op_list"][:1]}).replace(old, new))
    ((_, rows),) = cann.variants_to_compile(path)
    return [tuple(dtype.name for dtype in row.values()) for row in rows]


def test_compiling_honours_widths_and_constants(tmp_path):
    assert first_variant("Unpack", tmp_path) == [(name, name) for name in ("int64", "uint64", "float64", "complex64")]
    assert first_variant("AdjacentDifference", tmp_path) == [("int8", "int32", "int32")]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"value": 3', '"value": 9', "does not take x int8, y int32, y_dtype int64"),
        ('"value": 3', '"value": 99', "no GE dtype"),
        ('"int8"', '"qint8"', "does not take x qint8"),
        ('"ND"', '"FRACTAL_NZ"', "in format FRACTAL_NZ"),
        ("AdjacentDifference", "Zzz", "no operator called Zzz"),
    ],
)
def test_a_variant_that_cannot_be_run(tmp_path, old, new, words):
    with pytest.raises(cann.CannError, match=f"config.json:1: .*{words}"):
        first_variant("AdjacentDifference", tmp_path, old, new)
