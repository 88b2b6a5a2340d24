"""Recorded calls and their backward passes are replayed for sizes that they have not met."""

import pytest
import torch
from support.sized_calls import SIZED, ids_for

import opwright as ow
from opwright.arrays.torch.calls import tensors_in
from opwright.backends.cpu.runtime import replay
from opwright.backends.cpu.runtime.rehearsal import Rehearsal
from opwright.core.handlers import forget_plans
from opwright.loops import Unstack

CALLS = SIZED | {
    "gather": lambda x: ow.gather(x, ow.Groups(ids_for(x).flip(0), size=len(x))),
    "group_max": lambda x: ow.group_reduce(x, ids_for(x), size=torch.tensor(len(x)), reduce="max"),
    "group_var": lambda x: ow.group_reduce(x, ids_for(x), size=len(x), reduce="var"),
    "group_softmax": lambda x: ow.group_softmax(x, ow.Groups.from_offsets(torch.tensor([0, 2, len(x)]))),
    "compress": lambda x: ow.compress(x, ids_for(x) > 0, axis=0),
    "unpack": lambda x: ow.unpack(x, axis=1),
    "reflect": lambda x: ow.pad(x, pads=(2, 1, 0, 0), mode="reflect"),
    "half_mean": lambda x: ow.mean(x.bfloat16()),
    "by_a_count": lambda x: ow.multiply(ow.divide(x, len(x)), len(x) + 1),
    "in_place": lambda x: ow.index_add(y := x * 1, ids_for(x), x, out=y),
}


def gradients(call, rows, **options):
    x = torch.randn(rows, 6, generator=torch.Generator().manual_seed(rows), requires_grad=True)
    outputs = [y for y in tensors_in([call(x)]) if y.requires_grad]
    return torch.autograd.grad(outputs, x, [y.detach() + 1 for y in outputs], **options)


@pytest.mark.skipif(not replay.IS_ON, reason="no replays")
@pytest.mark.parametrize("name", CALLS)
def test_new_sizes_need_no_rehearsal_and_give_the_bits_of_the_rules(name, monkeypatch):
    forget_plans()
    for rows in range(66, 100, 3):
        gradients(CALLS[name], rows)
    with monkeypatch.context() as patch:
        patch.delattr(Rehearsal, "script")
        replayed = {rows: gradients(CALLS[name], rows) for rows in (71, 83, 97)}
    for rows, found in replayed.items():
        torch.testing.assert_close(found, gradients(CALLS[name], rows, create_graph=True), rtol=0, atol=0)


def test_each_backward_pass_has_the_sizes_of_its_own_call():
    leaves = [torch.ones(rows, 2, requires_grad=True) for rows in (3, 5, 4, 8)]
    sum(ow.mean(x) for x in leaves).backward()
    assert [x.grad.unique().tolist() for x in leaves] == [[pytest.approx(1 / x.numel())] for x in leaves]


def test_numbers_that_compare_equal_have_their_own_backward_passes():
    x = torch.ones(3, requires_grad=True)
    signs = [torch.autograd.grad(ow.divide(x, zero), x, x.detach())[0][0].item() for zero in (0.0, -0.0)]
    assert signs == [float("inf"), float("-inf")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("function", [ow.add, ow.subtract, ow.multiply, ow.divide])
def test_gradients_keep_their_bits_when_a_changing_number_becomes_a_tensor(function, dtype, monkeypatch):
    x = torch.randn(50, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()

    def series():
        forget_plans()
        calls = [function(*pair) for step in range(1, 20) for pair in ((x, 0.3 * step), (0.7 * step, x))]
        return [torch.autograd.grad(y, x, x.detach()) for y in calls]

    as_tensors = series()
    monkeypatch.setattr("opwright.arrays.torch.changing_numbers", lambda *_: {})
    torch.testing.assert_close(as_tensors, series(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_result_may_be_written_in_place(dtype):
    for rows in (3, 4, 5):
        x = torch.ones(rows, dtype=dtype, requires_grad=True)
        ow.negative(x).mul_(3).sum().backward()
        assert x.grad.tolist() == [-3] * rows


def test_another_view_of_out_gets_its_own_gradient():
    for rows in (3, 4, 5):
        x = torch.ones(rows, requires_grad=True)
        y = x * 1
        alias = y.detach().requires_grad_()
        ow.subtract(y, alias, out=y).sum().backward()
        assert (x.grad.tolist(), alias.grad.tolist()) == ([1] * rows, [-1] * rows)


def test_an_operator_with_one_output_and_a_sequence_of_others(monkeypatch):
    monkeypatch.setattr("opwright.core.registry.FUNCTIONS", {})
    floats = ow.DTypeVar("floats")

    @ow.operator(
        inputs={"x": floats},
        outputs={"first": floats, "rest": ow.Output(floats, presence="dynamic")},
        shape=lambda x: (x.shape[:1], [x.shape[:1]] * 2),
        lower=lambda x: Unstack(x, 1),
        oracle=lambda x: (x[:, 0], (x[:, 1], x[:, 2])),
        gradients={"x": lambda grad: ow.pack([grad[0], *grad[1]], axis=1)},
        cases=[],
    )
    def three_columns(x):
        """The first, and the other two."""

    for rows in (2, 4, 5):
        x = torch.ones(rows, 3, requires_grad=True)
        first, (second, third) = three_columns(x)
        (first + 2 * second + 3 * third).sum().backward()
        assert x.grad.tolist() == [[1, 2, 3]] * rows
