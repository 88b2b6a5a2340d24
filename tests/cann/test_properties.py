"""Seeded round trips through every format."""

from cann.support import FORMATS, only
from hypothesis import given, settings
from hypothesis import strategies as st

from opwright import cann
from opwright.cann.columns import combinations
from opwright.cann.vocabulary import DTYPES, LAYOUT_SPELLINGS

names = st.from_regex(r"[a-z][a-z0-9_]{0,5}", fullmatch=True)
integers = st.integers(-(2**63), 2**63 - 1)
floats = st.floats(allow_nan=False, allow_infinity=False)
VALUES = {
    "int": integers,
    "float": floats,
    "bool": st.booleans(),
    "string": st.text('ab"\\/*(),{=\u4e2d', max_size=6),
    "type": st.sampled_from(list(DTYPES)),
    "list_int": st.lists(integers, max_size=3).map(tuple),
    "list_float": st.lists(floats, max_size=3).map(tuple),
    "list_string": st.lists(st.text('a",\n', max_size=3), max_size=3).map(tuple),
    "list_list_int": st.lists(st.lists(integers, max_size=2).map(tuple), max_size=2).map(tuple),
}


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


@st.composite
def classes(draw):
    width = draw(st.integers(1, 4))

    def column(words):
        return tuple(draw(st.sampled_from(list(words))) for _ in range(width))

    def tensor(name):
        presence = draw(st.sampled_from(["required", "optional", "dynamic"]))
        return cann.Tensor(name, presence, column(DTYPES), column(LAYOUT_SPELLINGS.values()))

    def attribute(name):
        kind, required = draw(st.sampled_from(list(VALUES))), draw(st.booleans())
        return cann.Attribute(name, kind, required, None if required else draw(VALUES[kind]))

    inputs, outputs, attrs = (draw(st.lists(names, min_size=least, max_size=3, unique=True)) for least in (1, 0, 0))
    return cann.Definition(
        "Op", "opdef", *(tuple(map(*pair)) for pair in ((tensor, inputs), (tensor, outputs), (attribute, attrs)))
    )


@seeded(80)
@given(classes())
def test_round_trips(source):
    def rows(definition):
        return {tuple(pick[:2] for pick in row) for row in combinations(definition)}

    for target in FORMATS:
        converted = cann.convert(source, target).definition
        reread = only(cann.write(converted))
        assert reread == converted
        assert [t.distinct_dtypes for t in reread.tensors] == [t.distinct_dtypes for t in source.tensors]
        assert target == "proto" or rows(reread) == rows(source)
        assert target == "binary" or [a.default for a in reread.attrs] == [a.default for a in source.attrs]
