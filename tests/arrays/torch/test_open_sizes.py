"""One compiled or exported program serves all sizes, also where an attribute gives one."""

import io
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch
from support.sized_calls import SIZED, ids_for
from torch._dynamo.testing import CompileCounterWithBackend

import opwright as ow

OPEN = torch.export.Dim.DYNAMIC


@pytest.fixture
def attend(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return import_module("graph_attention").attend


def with_gradients(function, *inputs):
    outputs = y if isinstance(y := function(*inputs), tuple) else (y,)
    leaves = [each for each in inputs if getattr(each, "requires_grad", False)]
    return outputs, torch.autograd.grad(sum((y * y).sum() for y in outputs if y.requires_grad), leaves)


def assert_compiles_once(function, batches):
    torch.compiler.reset()
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for inputs in batches:
        torch.testing.assert_close(with_gradients(compiled, *inputs), with_gradients(function, *inputs))
    assert backend.frame_count == 1


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*inputs)


def assert_exports_open(function, batches, strict=False):
    first = tuple(batches[0])
    shapes = [[{0: OPEN}] * 3 if isinstance(each, ow.Groups) else {0: OPEN} for each in first]
    program = torch.export.export(Module(function), (first,), dynamic_shapes=(tuple(shapes),), strict=strict)
    assert all(float(each.upper) == float("inf") for each in program.range_constraints.values())
    program.example_inputs = None  # They are pickled, and `load` takes only tensors from a pickle.
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(file).module()
    for inputs in batches:
        torch.testing.assert_close(with_gradients(lambda *x: loaded(x), *inputs), with_gradients(function, *inputs))


def graphs(count):
    torch.manual_seed(0)
    for nodes, edges in zip(range(11, 999, 7), torch.randint(300, 2000, (count,)).tolist(), strict=False):
        features = [torch.randn(nodes, *shape, requires_grad=True) for shape in ((4, 8), (4,), (4,))]
        yield *features, torch.randint(nodes, (edges,)), torch.randint(nodes, (edges,))


def by_ids(attend, x, sending, receiving, *edges):
    return attend(x, sending, receiving, *[ow.Groups(ends, size=x.size(0)) for ends in edges])


def test_graph_attention_compiles_once(attend):
    assert_compiles_once(partial(by_ids, attend), graphs(30))


@pytest.mark.parametrize("check", [assert_compiles_once, assert_exports_open])
def test_graph_attention_on_groups_made_beforehand(attend, check):
    check(attend, [(*each[:3], *(ow.Groups(x, size=len(each[0])) for x in each[3:])) for each in graphs(30)])


@pytest.mark.parametrize("strict", [False, True])
def test_graph_attention_exports_with_open_sizes(attend, strict):
    assert_exports_open(partial(by_ids, attend), [*graphs(4)], strict)


def pooled(x, offsets):
    groups = ow.Groups.from_offsets(offsets)
    centred = x - ow.gather(ow.group_reduce(x, groups, reduce="mean"), groups)
    weights = ow.group_softmax(centred[:, 0], groups)
    sources = torch.arange(x.size(0))
    return ow.group_reduce(centred, groups, reduce="max"), ow.gather_reduce(x, sources, groups, weights)


def ragged():
    torch.manual_seed(0)
    for count in (5, 9, 14):
        offsets = torch.nn.functional.pad(torch.randint(9, (count,)).cumsum(0), (1, 0))
        yield torch.randn(offsets[-1], 3, requires_grad=True), offsets


@pytest.mark.parametrize("check", [assert_compiles_once, assert_exports_open])
def test_groups_from_traced_offsets(check):
    check(pooled, [*ragged()])


@pytest.mark.parametrize("offsets", [[1, 2, 4], [0, 5, 4], [0, 2, 3]])
def test_compiled_code_refuses_bad_offsets(offsets):
    compiled = torch.compile(
        lambda x, y: ow.group_reduce(x, ow.Groups.from_offsets(y)), fullgraph=True, backend="aot_eager"
    )
    with pytest.raises((RuntimeError, ow.ShapeError), match=r"start at 0|lengths|an id for each|assertion failed"):
        compiled(torch.ones(4), torch.tensor(offsets))


@pytest.mark.parametrize("check", [assert_compiles_once, assert_exports_open])
@pytest.mark.parametrize("name", SIZED)
def test_sizes_in_attributes_and_in_gradients(name, check):
    torch.manual_seed(0)
    check(SIZED[name], [(torch.randn(rows, 6, requires_grad=True),) for rows in (11, 14, 23)])


def test_a_size_from_a_tensors_data():
    def summed(x, ids):
        return ow.group_reduce(x, ids, size=ids.max() + 1)

    assert_compiles_once(summed, [(x := torch.randn(rows, 3, requires_grad=True), ids_for(x)) for rows in (11, 20)])
