import opwright.cann as cann

CLASS = """
constexpr float K = 1;
constexpr int N = 1;
class Chain : public OpDef {
public:
    explicit Chain(const char *name) : OpDef(name) {
        const double local{3};
        this->Input("x").DataType({ge::DT_FLOAT, ge::DT_INT8}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
        this->Output("y").Follow("x");
        this->Output("z").Follow("y");
        this->Attr("a").AttrType(OPTIONAL).Float(K / 2);
        this->Attr("b").AttrType(OPTIONAL).Float(N / 2);
        this->Attr("c").AttrType(OPTIONAL).Float(local / 2);
    }
};
OP_ADD(Chain);
"""


def chain(tmp_path):
    (tmp_path / "chain_def.cpp").write_text(CLASS)
    (definition,) = cann.read(tmp_path).usable()
    return definition


def test_a_constant_divides_as_its_declared_type(tmp_path):
    assert [attribute.default for attribute in chain(tmp_path).attrs] == [0.5, 0, 1.5]


def test_a_follower_of_a_follower_has_the_leaders_dtypes(tmp_path):
    assert [tensor.dtypes for tensor in chain(tmp_path).tensors] == [("float32", "int8")] * 3


def test_a_line_may_break_inside_a_copy_of_a_config_or_a_loop_variable(tmp_path):
    configs = """
        OpAICoreConfig common;
        OpAICoreConfig copy(\n\tcommon\n);
        for (const char*\n\tsoc : {"ascend910b", "ascend310p"}) { this->AICore().AddConfig(soc, copy); }
    """
    (tmp_path / "chain_def.cpp").write_text(CLASS.replace("const double", f"{configs} const double"))
    (definition,) = cann.read(tmp_path).usable()
    assert sorted(config.soc for config in definition.configs) == ["ascend310p", "ascend910b"]
