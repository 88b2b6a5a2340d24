"""Every built-in operator's declared cases on tensors, under each of PyTorch's checks and transforms."""

import numpy as np
import pytest
import torch

import opwright as ow
from opwright.arrays.torch import library
from opwright.arrays.torch.calls import map_tensors, tensors_in
from opwright.arrays.torch_dtypes import to_numpy
from opwright.bench.peers.with_torch import as_tensor
from opwright.core.cases import Case, Refusal
from opwright.ops import builtin_functions
from opwright.testing.data import call_for, combinations_for, draw_input
from opwright.testing.judge import flatten, judge

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


def cases(kind=Case, keep=lambda operator: True):
    return [
        pytest.param(function, case, id=f"{function.__name__}-{number}")
        for function in builtin_functions()
        for number, case in enumerate(ow.declaration(function).cases)
        if type(case) is kind and keep(ow.declaration(function))
    ]


def drawn(function, case, dtype=None, seed=0):
    """The call, its inputs and its attributes: by default in float64, and in int64 where that is no choice."""
    operator = ow.declaration(function)
    first, combinations = next(iter(operator.inputs)), combinations_for(operator, case)
    fitting = [each for each in combinations if each[first].name == (dtype or "float64")]
    if dtype and not fitting:
        return None
    widest = sorted(combinations, key=lambda each: -sum(row.name == "float64" for row in each.values()))
    dtypes = max(fitting or widest, key=lambda each: sum(row.name == "int64" for row in each.values()))
    call, rng = call_for(operator, case, dtypes), np.random.default_rng(seed)
    attributes = {name: call.arguments[name] for name in operator.attributes}
    return call, tuple(draw_input(rng, call, name) for name in operator.inputs), attributes


def with_gradients(function, inputs):
    operator = ow.declaration(function)
    named = zip(operator.inputs, inputs, strict=True)
    tensors = tensors_in(x for name, x in named if name in operator.gradients)
    return [each.requires_grad_() for each in tensors if each.is_floating_point()]


def substituted(inputs, old, new):
    replacements = {id(a): b for a, b in zip(old, new, strict=True)}
    return map_tensors(lambda tensor: replacements.get(id(tensor), tensor), inputs)


@pytest.mark.samples_elementwise
@pytest.mark.parametrize(("function", "case"), cases())
def test_tensors_in_and_out(function, case):
    for call, arrays, attributes in filter(
        None, (drawn(function, case, each) for each in ("float16", "bfloat16", "complex32", "float64"))
    ):
        transposed = map_tensors(
            lambda x: x.permute(*range(x.dim())[::-1]).contiguous().permute(*range(x.dim())[::-1]) if x.dim() else x,
            as_tensor(arrays),
        )
        for inputs in (as_tensor(arrays), transposed):
            outputs = flatten(function(*inputs, **attributes))
            assert all(type(y) is torch.Tensor and y.is_contiguous() for y in outputs)
            assert judge(call, arrays, tuple(map(to_numpy, outputs))) is None


@pytest.mark.parametrize(("function", "case"), cases(Refusal))
def test_refusals(function, case):
    first, *rest = case.inputs
    if next(iter(ow.declaration(function).inputs.values())).presence == "dynamic":
        first = [torch.as_tensor(each) for each in first]
    elif np.asarray(first).dtype != object:
        first = torch.as_tensor(np.asarray(first))
    with pytest.raises(case.error, match=f"^{function.__name__}: "):
        function(first, *as_tensor(tuple(rest)), **case.attributes)


@pytest.mark.samples_elementwise
@pytest.mark.parametrize(("function", "case"), cases())
def test_opcheck(function, case):
    _, arrays, attributes = drawn(function, case)
    inputs = as_tensor(arrays)
    with_gradients(function, inputs)
    arguments = library.positional(ow.declaration(function), inputs, attributes)
    verdicts = torch.library.opcheck(getattr(torch.ops.opwright, function.__name__).default, tuple(arguments))
    assert set(verdicts.values()) == {"SUCCESS"}


@pytest.mark.parametrize(("function", "case"), cases(keep=lambda operator: operator.gradients))
def test_first_and_second_derivatives(function, case):
    call, arrays, attributes = drawn(function, case)
    inputs = as_tensor(arrays)
    leaves = with_gradients(function, inputs)

    def of_leaves(*values):
        return function(*substituted(inputs, leaves, values), **attributes)

    if not leaves or not any(spec.dtype.kind == "float" for spec in call.outputs):
        assert not any(y.requires_grad for y in flatten(of_leaves(*leaves)))
        return
    if all(0 in spec.sizes for spec in call.outputs):
        total = sum((y.sum() for y in flatten(of_leaves(*leaves))), leaves[0].sum() * 0)
        assert not torch.autograd.grad(total, leaves[0])[0].any()
        return
    assert torch.autograd.gradcheck(of_leaves, leaves, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(of_leaves, leaves, fast_mode=True)


@pytest.mark.parametrize(("function", "case"), cases())
def test_vmap_over_each_tensor_and_over_all(function, case):
    batch = [as_tensor(drawn(function, case, seed=seed)[1]) for seed in range(3)]
    (call, _, attributes), tensors = drawn(function, case), [tensors_in(inputs) for inputs in batch]
    places = range(len(tensors[0]))
    for mapped in [places, *([place] for place in places[:3])]:

        def run(*values, mapped=mapped):
            return function(*substituted(batch[0], [tensors[0][place] for place in mapped], values), **attributes)

        if call.sized_by_data:
            with pytest.raises(ow.ShapeError, match="outside vmap"):
                torch.vmap(run)(*(tensors[0][place][None] for place in mapped))
            continue
        expected = [flatten(run(*(item[place] for place in mapped))) for item in tensors]
        got = torch.vmap(run, in_dims=-1)(*(torch.stack([item[place] for item in tensors], -1) for place in mapped))
        torch.testing.assert_close(
            flatten(got), [torch.stack(column) for column in zip(*expected, strict=True)], equal_nan=True
        )


@pytest.mark.samples_elementwise
@pytest.mark.parametrize("function", builtin_functions(), ids=lambda function: function.__name__)
def test_compile_with_no_graph_break(function):
    _, arrays, attributes = drawn(function, [each for each in ow.declaration(function).cases if type(each) is Case][-1])
    attributes = {name: getattr(value, "name", value) for name, value in attributes.items()}
    inputs = as_tensor(arrays)
    leaves = with_gradients(function, inputs)

    def results(run):
        outputs = flatten(run(*inputs))
        smooth = [(y * y).sum() for y in outputs if y.requires_grad]
        return outputs, torch.autograd.grad(sum(smooth), leaves) if smooth else ()

    def run(*inputs):
        return function(*inputs, **attributes)

    torch.compiler.reset()
    torch.testing.assert_close(
        results(torch.compile(run, fullgraph=True, backend="aot_eager")), results(run), equal_nan=True
    )
