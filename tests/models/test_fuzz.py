"""Seeded fuzzing of the importers, of einsum's equations and of the command line's feeds."""

import io
import json
import warnings
from contextlib import suppress
from functools import cache
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from models.support import FIXTURES, const, onnx_file, onnx_model, placeholder, saved_and_loaded
from models.test_tensorflow_operators import array_of
from support.mangling import INTEGERS, VALUES, mangled_bytes, mangled_text, seeds
from typer.testing import CliRunner

import opwright as ow
from opwright.cli.main import app
from opwright.models.compose.einsum import einsum
from opwright.ops import builtin_functions
from opwright.tables.generation.family import family_of
from opwright.tables.generation.generator import generate
from opwright.tables.inputs import draw_inputs
from opwright.tables.mapping import find_binder

onnx = pytest.importorskip("onnx")
pytest.importorskip("tensorboard")

RECORDED = [json.loads(line) for line in (FIXTURES / "tensorflow.jsonl").read_text(encoding="utf-8").splitlines()]
NAMES = [each.__name__ for each in builtin_functions()]
# Any between these would be a tensor that fits in memory, and only takes long.
SIZES = [each for each in INTEGERS if abs(each) <= 65 or abs(each) >= 2**40]
FLOATS = [0.0, -1.0, 0.5, 1e-15, 1e-30, 1e30, float("inf"), float("nan")]


def fields_in(message):
    for field, value in message.ListFields():
        if field.message_type is None:
            yield message, field
        else:
            if field.is_repeated and not field.message_type.GetOptions().map_entry:
                yield message, field
            items = value.values() if hasattr(value, "values") and field.is_repeated else value
            for item in items if field.is_repeated else [value]:
                yield from fields_in(item)


def mangle_message(random, message):
    """Drop, repeat or replace one value in a protocol buffer."""
    places = list(fields_in(message))
    numbers = [(holder, field) for holder, field in places if field.name in ("i", "ints", "f", "floats")]
    holder, field = random.choice(numbers if numbers and random.random() < 0.5 else places)
    texts = [getattr(h, f.name) for h, f in places if f.type == field.type and not f.is_repeated]
    choices = {
        field.TYPE_STRING: [*texts, "", "\x1b[2J"],
        field.TYPE_BYTES: [*texts, b"", b"\xff"],
        field.TYPE_FLOAT: FLOATS,
        field.TYPE_BOOL: [False, True],
    }.get(field.type, [*SIZES, *range(18)])
    with suppress(ValueError, TypeError):  # The field cannot hold it.
        if not field.is_repeated:
            setattr(holder, field.name, random.choice(choices))
            return
        items = getattr(holder, field.name)
        place, chance = random.randrange(len(items)), random.random()
        if chance < 0.6 and field.message_type is None:
            items[place] = random.choice(choices)
        elif chance < 0.8:
            del items[place]
        else:
            items.append(items[place])


def mangled_array(random, array):
    """Another element or another shape, for what may hold sizes, axes or scales."""
    if array.size and array.dtype.kind in "if" and random.random() < 0.7:
        array = array.copy()
        with np.errstate(all="ignore"):
            array.flat[random.randrange(array.size)] = np.array(
                random.choice(SIZES if array.dtype.kind == "i" else FLOATS)
            ).astype(array.dtype)
        return array
    return random.choice(
        [array[None], array[..., None], array.reshape(-1), array.reshape(-1)[1:], array.reshape(-1)[:0]]
    )


def outcome(path, feeds):
    """The results, or None for a refusal. Nothing that is printed can steer a terminal."""
    try:
        graph = ow.load(path)
        assert str(graph).replace("\n", "").isprintable()
        with suppress(MemoryError):
            return graph.run({name: feeds[name] for name in graph.inputs if name in feeds}, backend="reference")
    except ow.OpError as error:
        assert str(error).replace("\n", "").isprintable(), ascii(str(error))
    return None


def check_graph_def(random, folder):
    from google.protobuf import text_format
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    case = random.choice(RECORDED)
    inputs = {f"x{place}": array_of(*each) for place, each in enumerate(case["inputs"])}
    if changes_data := inputs and random.random() < 0.5:
        name = random.choice(list(inputs))
        inputs[name] = mangled_array(random, inputs[name])
    sources = [
        random.choice([const(name, x), placeholder(name, random.choice([x.shape, None]), x.dtype)])
        for name, x in inputs.items()
    ]
    proto = text_format.Parse(f"{''.join(sources)} node {{ {case['node']} }}", GraphDef())
    if not changes_data:
        mangle_message(random, random.choice([proto, proto.node[-1]]))
    (folder / "model.pb").write_bytes(proto.SerializeToString())
    outcome(folder / "model.pb", inputs)


@cache
def saved_model():
    """With a feed for each of its inputs."""
    inputs = ow.load(FIXTURES / "saved_version_1.onnx").inputs.items()
    feeds = {name: np.ones([size or 2 for size in x.shape or ()], x.dtype.numpy) for name, x in inputs}
    return (FIXTURES / "saved_version_1.onnx").read_bytes(), feeds


def check_saved_model(random, folder):
    content, feeds = saved_model()
    mangle_message(random, model := onnx.ModelProto.FromString(content))
    outcome(onnx_file(folder, model), feeds)


def check_storage(random, folder):
    """Tensors that are read apart or mapped are those that protobuf and plain reads give, or both refuse the file."""
    model = onnx_model("g () => (float[2, 8] y, int16[24] b, bool[20] c) { y = Add (a, outside) }")
    a, b = np.arange(16, dtype=np.float32).reshape(2, 8), np.arange(24, dtype=np.int16)
    for name, array in {"a": a, "b": b, "c": b[:20] > 9, "outside": -a}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    tensor = model.graph.initializer[-1]
    (folder / "data").write_bytes(bytes(8) + tensor.raw_data + bytes(8))
    onnx.external_data_helper.set_external_data(tensor, "data", 8, a.nbytes)
    tensor.ClearField("raw_data")
    if (chance := random.random()) < 0.2:
        entry = random.choice(tensor.external_data)
        entry.value = mangled_text(random, entry.value, ["", ".", "/", " ", "-", "\0", "1", "4", *map(str, INTEGERS)])
    elif chance < 0.4:
        mangle_message(random, random.choice(model.graph.initializer))
    content = model.SerializeToString()
    (path := folder / "model.onnx").write_bytes(content if chance < 0.4 else mangled_bytes(random, content))
    found = []
    for least in 16, 1 << 30:
        with patch.multiple("opwright.models.from_onnx.storage", _FEWEST_APART=least, _FEWEST_MAPPED=least):
            found.append(outcome(path, {}))
    np.testing.assert_equal(*found)


@cache
def node_tests():
    """Those of one node, for each operator that we import."""
    from onnx.backend.test.loader import load_model_tests

    from opwright.models.from_onnx.table import KINDS

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    by_operator = {}
    for case in cases:
        if len(case.model.graph.node) == 1 and all(type(x) is np.ndarray for x in case.data_sets[0][0]):
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return [by_operator[name] for names in KINDS.values() for name in names if name in by_operator]


def mangled_node_test(random):
    case = random.choice(random.choice(node_tests()))
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feeds = {declared.name: x for declared, x in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    for declared in [*model.graph.input, *model.graph.output]:
        declared.type.tensor_type.ClearField("shape")
    if feeds and random.random() < 0.5:
        name = random.choice(list(feeds))
        feeds[name] = mangled_array(random, feeds[name])
    else:
        mangle_message(random, random.choice([model, *[model.graph.node[0]] * 3]))
    return model, feeds


def check_node_test(random, folder):
    model, feeds = mangled_node_test(random)
    if random.random() < 0.5:
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in feeds.items())
        model.graph.ClearField("input")
    outcome(onnx_file(folder, model), feeds)


def check_equation(random):
    """Whatever NumPy computes, we compute. We also take spaces anywhere, and sum over an ellipsis that is left out."""
    sizes = {letter: random.choice([0, 1, 2, 2, 3, 3]) for letter in "abcA"} | {".": random.choice([1, 2])}
    terms = ["".join(random.choices("abcA", k=random.randint(0, 3))) for _ in range(random.randint(2, 4))]
    terms = [
        term[:cut] + "..." * (random.random() < 0.3) + term[cut:] for term in terms for cut in [random.randint(0, 3)]
    ]
    shapes = [
        [1 if random.random() < 0.1 else sizes[each] for each in term.replace("...", "." * random.randint(0, 2))]
        for term in terms[:-1]
    ]
    equation = ",".join(terms[:-1]) + f" -> {terms[-1]}" * (random.random() < 0.6)
    equation = mangled_text(random, equation, ".,->é1 \n") if random.random() < 0.2 else equation
    arrays = [np.arange(1.0, 1 + np.prod(shape)).reshape(shape) for shape in shapes]
    expected = got = None
    with suppress(ValueError):
        expected = np.einsum(equation, *arrays)
    with suppress(ow.OpError):
        graph = ow.Graph()
        graph.output(einsum(*map(graph.constant, arrays), equation=equation), "y")
        got = graph.run({}, backend="reference")["y"]
    if expected is not None:
        assert got is not None and got.shape == expected.shape and (got == expected).all(), (equation, shapes)
    elif got is not None:
        assert "..." in equation.replace(" ", "") or "->" in equation.replace(" ", ""), (equation, shapes)


@cache
def family(name):
    return family_of(name)


def check_saving(random, folder):
    """A call with edge sizes and attributes comes back from a file with the same bits."""
    ((row, _),) = generate(family(random.choice(NAMES)), 1, random.randrange(1 << 30))
    binding, graph = find_binder(row.operator)(row), ow.Graph()
    feeds = {f"x{place}": x for place, x in enumerate(draw_inputs(row, binding.draws, 0))}
    results = binding.run([graph.input(name, x.shape, x.dtype) for name, x in feeds.items()])
    for place, value in enumerate(results[:3]):
        graph.output(value, f"y{place}")
    if results:
        before, after = (each.run(feeds, backend="reference") for each in (graph, saved_and_loaded(graph, folder)))
        for x, y in zip(before.values(), after.values(), strict=True):
            assert (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes()), f"{row.operator:32}{row}"


def check_feed(random, folder):
    np.save(saved := io.BytesIO(), np.float32([1, 2]))
    content = mangled_text(random, saved.getvalue().decode("latin-1"), [ascii(each) for each in VALUES])
    content = random.choice([content.encode("latin-1", "replace"), mangled_bytes(random, saved.getvalue())])
    (folder / "x.npy").write_bytes(content)
    feed = random.choice(
        [f"x={folder}/x.npy"] * 3 + [mangled_text(random, "x=x.npy", ["~", "=", "~x/", "\x1b", "x" * 300])]
    )
    model = onnx_file(folder, "g (float[n] x) => (float[n] y) { y = Identity (x) }")
    result = CliRunner().invoke(app, ["inspect", str(model), "--input", feed], catch_exceptions=False)
    assert result.exit_code in (0, 2) and "\x1b" not in result.output, ascii(result.output)


@seeds
@pytest.mark.parametrize(
    ("check", "turns"), [(check_graph_def, 100), (check_saved_model, 10), (check_storage, 100), (check_feed, 15)]
)
def test_damage_raises_nothing_but_a_refusal(check, turns, seed, tmp_path):
    for turn in range(turns):
        check(Random(f"{seed} {turn}"), tmp_path)


@pytest.mark.exhaustive
def test_generated_calls_survive_saving(tmp_path):
    for turn in range(3000):
        check_saving(Random(turn), tmp_path)


@pytest.mark.exhaustive
def test_damage_to_onnx_s_node_tests_raises_nothing_but_a_refusal(tmp_path):
    for turn in range(5000):
        check_node_test(Random(turn), tmp_path)


@seeds
def test_equations_mean_what_they_do_to_numpy(seed):
    for turn in range(100):
        check_equation(Random(f"{seed} {turn}"))
