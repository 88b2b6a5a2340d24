import pytest
from cann.support import BINARY, FIXTURES, FORMATS, OPDEF, awkward, only, prototype, run

from opwright import cann


@pytest.mark.parametrize("target", FORMATS)
def test_every_conversion_agrees_with_the_other_files(scale, target):
    for source in cann.read(scale).definitions:
        out = scale / "converted"
        assert run("convert", source.path, "--to", target, "--out", out, "--force").exit_code == 0
        reading = cann.read(out, *(each.path for each in cann.read(scale).definitions if each.format != target))
        assert [t.distinct_dtypes for t in reading.definitions[0].tensors] == [
            t.distinct_dtypes for t in source.tensors
        ]
        assert {finding.rule for finding in cann.check(reading)} <= {"attribute-presence"}
        out.unlink()


def test_what_is_lost_is_said():
    notes = "\n".join(cann.convert(awkward("Named"), "proto", "ascend910b").notes)
    for words in ("which dtypes go together", "formats ND, NCHW", "AutoContiguous", "default of mode", "axis has no"):
        assert words in notes
    notes = "\n".join(cann.convert(awkward("Pick"), "opdef").notes)
    for words in ("DtypeByte", "shapes of xs", "constant values of axes", "simplified_key", "--soc"):
        assert words in notes


def test_a_class_that_differs_by_soc_needs_one():
    with pytest.raises(cann.CannError, match="choose among ascend910b, ascend910_93, ascend310p"):
        cann.convert(awkward("Named"), "binary")
    config = cann.convert(awkward("Named"), "binary", "ascend310p").definition
    assert len({variant.name for variant in config.variants}) == 4
    assert config.outputs[0].distinct_dtypes == ("float16", "int8")


def test_one_faulty_operator_does_not_stop_the_rest(tmp_path):
    (tmp_path / "a.h").write_text(prototype(".INPUT(x, DT_BOL)") + prototype(".INPUT(x, DT_BOOL)", "B"))
    result = run("convert", tmp_path / "a.h", "--to", "ini")
    assert (result.exit_code, only(result.stdout).op) == (1, "B")
    assert "a.h:2: error: A: unknown dtype" in result.stderr


def test_refusals(scale):
    before = (scale / BINARY).read_bytes()
    assert "--force" in run("convert", scale / OPDEF, "--to", "binary", "--out", scale / BINARY).stderr
    assert (scale / BINARY).read_bytes() == before
    assert "--op" in run("convert", FIXTURES / "awkward" / "descriptions.json", "--to", "binary").stderr
    assert "did you mean Scale?" in run("convert", scale, "--op", "scale", "--to", "ini").stderr


def test_too_many_combinations_are_refused():
    clauses = "".join(
        f".INPUT(x{n}, TensorType::{name}())" for n, name in enumerate(["ALL", "BasicType", "NumberType", "FLOAT"])
    )
    with pytest.raises(cann.CannError, match="more than 10000 combinations"):
        cann.convert(only(prototype(clauses)), "opdef")


@pytest.mark.parametrize("target", ["proto", "ini"])
def test_a_name_never_becomes_code(target):
    source = only('[{"op": "A", "input_desc": [{"name": "x, DT_BOOL)\\n.INPUT(y", "type": ["bool"]}]}]')
    with pytest.raises(cann.CannError, match="cannot hold"):
        cann.write(cann.convert(source, target).definition)


def test_the_attribute_that_chooses_a_dtype_tells_variants_apart():
    (opdef,) = cann.read_text(cann.export("AdjacentDifference")["adjacent_difference_def.cpp"]).definitions
    config, notes = cann.convert(opdef, "binary")
    assert any("y_dtype is taken to choose" in note for note in notes)
    for number, dtype in ((3, "int32"), (9, "int64")):
        (variant,) = cann.select(config, [cann.Argument("float16")], attrs={"y_dtype": number}).matches
        assert variant.outputs[0].dtype == dtype
