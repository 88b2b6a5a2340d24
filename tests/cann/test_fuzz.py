"""Seeded fuzzing of the readers and the editor."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from random import Random

from cann.support import FIXTURE_FILES, FIXTURES, FORMATS, run
from support.mangling import mangled_json, mangled_text, seeds

from opwright import cann
from opwright.cann.changes import encode
from opwright.cann.columns import views
from opwright.cann.reports import describe, findings_sarif, outline

TEXTS = {path: path.read_text() for path in FIXTURE_FILES}
LISTED = {"data_type_list": ["fp16", "float"], "format_list": ["ND", "NCHW"]}
LONE_FORMAT = {"type": ["fp16", "float"], "format": ["ND"]}
TEXTS[FIXTURES / "lists.json"] = json.dumps(
    [{"op": "A", "input_desc": [{"name": "x", **LISTED}], "output_desc": [{"name": "y", **LONE_FORMAT}]}], indent=1
)
SCRAPS = [
    *"(){}[]\",;.=\\#\n\r<>:'-&*\udcff\ufeff\u0663",
    *("/*", "//", "\n#if X\n", "\n#if 0\n", "\n#else\n", "\n#endif\n", "\n#define A A\n", "null", "1e999", "9" * 5000),
    *("true", "[]", "{}", '""', '"\\ud800"', "this", "return", "auto", "DT_BOOL", "OPTIONAL", "DYNAMIC", "dynamic"),
    *('.Follow("x")', '.Follow("y", FollowType::FORMAT)', ".DataTypeList({})", ".Format({})", ".DataType({})"),
    *('"T"', "Promote", "all", "F16_NCHW", "type", "\ninput0.type=DT_FLOAT\n", "\nopInfo.engine=x\n", "\n[A]\n"),
]
GAPS = [" ", "\t", "\n", "\r\n", " \\\n", "/**/", '/* "}, DT_BOOL) */', "// .Input(\n", "\n#if 0\n)\n#endif\n"]


def read(texts):
    reading = cann.Reading()
    for path, text in texts.items():
        reading.add(path, text)
    return reading


def patched(old, diff):
    lines, done, new = re.findall(r"[^\n]*\n|[^\n]+", old), 0, []
    for start, body in re.findall(r"(?m)^@@ -(\d+).*\n((?:[-+ \\].*\n)*)", diff):
        new += lines[done : (done := int(start) - 1)]
        for sign, line, unended in re.findall(r"(?m)^([-+ ])(.*\n)(\\.*\n)?", body):
            line = line[:-1] if unended else line
            assert sign == "+" or lines[done] == line
            new, done = new + [line] * (sign != "-"), done + (sign != "+")
    return "".join(new + lines[done:])


def check_edit(texts, reading, op, dtype):
    """An edit adds that dtype alone, loses nothing, and is what its diff says."""
    changes = cann.add_dtype(reading, op, dtype).changes
    assert all(patched(change.old, change.diff) == change.new for change in changes)
    edited = read(texts | {change.path: change.new for change in changes})
    for before, after in zip(reading.definitions, edited.definitions, strict=True):
        assert (before.op, before.attrs, before.extras) == (after.op, after.attrs, after.extras)
        assert after.variants[: len(before.variants)] == before.variants
        for old, new in zip(*([t for view in views(d) for t in view.tensors] for d in (before, after)), strict=True):
            assert new.dtypes[: len(old.dtypes)] == old.dtypes or "dtypes" in old.copied
            assert {*old.dtypes} <= {*new.dtypes} <= {*old.dtypes, dtype}


def check_damage(random):
    path = random.choice(list(TEXTS))
    text = mangled_json(random, TEXTS[path]) if path.suffix == ".json" and random.random() < 0.7 else TEXTS[path]
    for _ in range(random.randint(text == TEXTS[path], 2 * (text == TEXTS[path]))):
        text = mangled_text(random, text, SCRAPS)
    texts = {each: TEXTS[each] for each in TEXTS if "scale" in each.parts and "scale" in path.parts} | {path: text}
    reading = read(texts)
    findings = cann.check(reading)
    assert all(1 <= each.line <= len(re.split("\r\n?|\n", texts[each.path])) for each in findings)
    assert all(str(each).isprintable() for each in findings) and json.dumps(findings_sarif(findings))
    for definition in (each for each in reading.definitions if each.path == path):
        assert json.loads(json.dumps(describe(definition), default=str, allow_nan=False))["op"] == definition.op
        assert list(outline(definition))
        with suppress(cann.CannError):
            encode(cann.write(cann.convert(definition, random.choice(FORMATS)).definition))
        with suppress(cann.CannError):
            cann.select(
                definition, [cann.Argument("float32", shape=(2, 4))], (), {a.name: "1" for a in definition.attrs}
            )
        with suppress(cann.CannError):
            check_edit(texts, reading, definition.op, random.choice(["float64", "int8", "float16"]))


def meaning(reading):
    """Without what is kept as it was written."""

    def bare(part):
        if isinstance(part, cann.Expression):
            return None
        if isinstance(part, tuple):
            return tuple(map(bare, part))
        if not hasattr(part, "extras"):
            return part
        return replace(part, **{name: bare(value) for name, value in vars(part).items()} | {"extras": ()})

    return bare(tuple(reading.definitions)), sorted(each.rule for each in reading.diagnostics)


def check_layout(random):
    path = random.choice([each for each in TEXTS if each.suffix in (".h", ".cpp")])
    text = re.sub(
        r'(?m)^\s*#.*\n|//.*\n|/\*(?s:.*?)\*/|"(?:[^"\\]|\\.)*"|(?P<gap>->|(?<!\d)\.|[(){},;<>])',
        lambda found: (
            "".join([found[0], random.choice(GAPS)][:: random.choice((1, -1))])
            if found["gap"] and random.random() < 0.03
            else found[0]
        ),
        TEXTS[path],
    )
    assert meaning(read({path: text})) == meaning(read({path: TEXTS[path]})), text


@seeds
def test_damage_gives_findings_or_refusals_and_no_edit_loses_anything(seed):
    for turn in range(200):
        check_damage(Random(f"{seed} {turn}"))


@seeds
def test_space_and_comments_between_tokens_change_nothing(seed):
    for turn in range(20):
        check_layout(Random(f"{seed} {turn}"))


@seeds
def test_odd_arguments_select_a_variant_or_get_a_reason(seed):
    for random in (Random(f"{seed} {turn}") for turn in range(50)):
        words = ["xs=float32:ND:7,4", "float32:ND:-1", "axes=0,1"]
        place = random.randrange(3)
        words[place] = mangled_text(random, words[place], [*SCRAPS, "\x1b"])
        options = (f"--{name}={word}" for name, word in zip(("input", "output", "attr"), words, strict=True))
        result = run("select", FIXTURES / "awkward" / "pick_binary.json", *options)
        assert result.exit_code in (0, 1) and result.output and "\x1b" not in result.output, words
