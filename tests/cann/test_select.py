import json

import pytest
from cann.support import FIXTURES, run

PICK = FIXTURES / "awkward" / "pick_binary.json"


@pytest.mark.parametrize(
    ("call", "variant"),
    [
        ("-i xs=float32:7,4", "matrix"),
        ("-i xs=fp32:ND:-1,4 -i fp32:2x4 -a axes=0,1", "matrix"),
        ("-i bool -i float32 -o int32", "matrix"),
        ("-i xs=float32:7,4 -a axes=[1]", "by_width"),
        ("-i xs=float32:7,-1", "by_width"),
        ("-i xs=float32:-2", "by_width"),
        ("-i xs=float32:", "by_width"),
        ("-i xs=float32:NCHW:7,4", "by_width"),
        ("-i xs=uint32 -i complex32", "by_width"),
        ("-i xs=int32 -i int64", None),
        ("-i bool -i int32", None),
        ("-i bool", None),
        ("-i xs=int32 -o float32", None),
    ],
)
def test_choice(call, variant):
    result = run("select", PICK, *call.split(), "--json")
    assert (json.loads(result.stdout)["variant"], result.exit_code) == (variant, variant is None)


def test_near_variants_say_why_not():
    assert run("select", PICK, "-i", "xs=float16:NCHW:3", "-a", "axes=2").stdout.splitlines() == [
        "no variant matches",
        f"{PICK}:6: by_width: xs has dtype float16, not int32 or a dtype of its width",
        f"{PICK}:12: matrix: xs has dtype float16, not float32; xs has format NCHW, not ND; "
        "xs has shape [3], not [-1, 4]; axes is [2], not [0, 1]",
    ]


def test_an_attribute_left_open_is_pointed_out():
    assert "assumes axes" in run("select", PICK, "-i", "xs=float32").stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("-i flaot32", "did you mean float32?"),
        ("-i bool:ND:a", "is not [NAME=]DTYPE"),
        ("-i bool:-5", "sizes of -1 or more"),
        ("-i z=bool", "they are mask, xs"),
        ("-o int32 -o int32", "too many outputs"),
        ("-a axis=0", "they are axes"),
        ("-a axes=x", "of type list_int"),
        ("-a axes", "NAME=VALUE"),
    ],
)
def test_a_bad_call(call, words):
    result = run("select", PICK, *call.split())
    assert result.exit_code == 1
    assert words in result.stderr
