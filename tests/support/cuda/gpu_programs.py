"""Whole programs through the public functions: autograd, `torch.compile`, streams, CUDA graphs and deferred checks."""

import gc
from contextlib import ExitStack, nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from gpu_calls import on_the_backend
from gpu_checks import DEVICE, has_card
from gpu_memory import guarded_allocations

import opwright as ow
from opwright.backends.cuda.indexing import indices
from opwright.backends.cuda.runtime import faults
from opwright.backends.cuda.runtime.launch import Launcher


def graph_data(seed=0, nodes=12, edges=40):
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.standard_normal((nodes, 16)), dtype=torch.float32, device=DEVICE, requires_grad=True)
    return x, *torch.tensor(rng.integers(nodes, size=(2, edges)), device=DEVICE)


def attention(x, sources, targets):
    scores = ow.group_softmax(ow.gather_dot(x, sources, x, targets), targets, size=len(x))
    mixed = ow.gather_reduce(x, sources, targets, scores, size=len(x))
    return ow.log_softmax(ow.index_add(mixed, targets, ow.tanh(ow.gather(x, sources))))


def plain_attention(x, sources, targets):
    powers = (x[sources] * x[targets]).sum(1).exp()
    scores = powers / powers.new_zeros(len(x)).index_add(0, targets, powers)[targets]
    return torch.zeros_like(x).index_add(0, targets, x[sources] * scores[:, None] + x[sources].tanh()).log_softmax(-1)


def step(layer, x, *edges):
    y = layer(x, *edges)
    return y.detach(), *torch.autograd.grad(y.square().mean(), x)


def assert_right(results, x, sources, targets):
    expected = step(plain_attention, x.detach().cpu().double().requires_grad_(), sources.cpu(), targets.cpu())
    torch.testing.assert_close([each.cpu().double() for each in results], expected, rtol=1e-4, atol=1e-5)


def grouped(x, *edges):
    return x, *(ow.Groups(each, size=len(x)) for each in edges)


@on_the_backend()
def gradients(with_groups):
    data = graph_data()
    assert_right(step(attention, *grouped(*data) if with_groups else data), *data)


@on_the_backend()
def new_sizes():
    """The last sizes are replayed. Those that leave a script on the way must not add twice in place."""
    for seed, (nodes, edges) in enumerate([(5, 9), (6, 11), (30, 3), (7, 13)]):
        x, sources, targets = data = graph_data(seed, nodes, edges)
        assert_right(step(attention, *data), *data)
        sums, updates = x.detach().clone(), x.detach()[sources]
        ow.index_add(sums, targets, updates, out=sums)
        torch.testing.assert_close(sums, x.detach().index_add(0, targets, updates))
        assert torch.equal(ow.compress(updates, targets > 2, axis=0), updates[targets > 2])


@on_the_backend()
def a_replay_names_its_own_bound():
    for slots in (20, 21, 22, 23):
        x, ids = torch.zeros(slots, device=DEVICE), torch.tensor([1] * slots + [slots], device=DEVICE)
        message = rf"index_add: indices holds {slots} at position {slots}; expected values in \[0, {slots}\)"
        with pytest.raises(ow.IndexRangeError, match=message):
            ow.index_add(x, ids, ids.float(), out=x)
        assert not x.any()


@on_the_backend()
def sizes_as_operands():
    for size in (20, 21, 22, 1 << 40, 23):
        for x in (torch.arange(5.0, device=DEVICE), torch.arange(5, device=DEVICE)):
            assert torch.equal(ow.multiply(x, size), x * size)


@on_the_backend()
def a_deferred_step_never_waits():
    data = graph_data()
    with ow.deferred_index_checks(), mock.patch.object(faults, "_wait", side_effect=AssertionError("it waits")):
        step(attention, *data)
        if has_card():
            torch.cuda.set_sync_debug_mode("error")
        try:
            results = step(attention, *data)
            if has_card():
                step(attention, *grouped(*data))
        finally:
            if has_card():
                torch.cuda.set_sync_debug_mode("default")
    assert_right(results, *data)


WITH_INDICES = {
    "index_add": lambda x, ids: ow.index_add(x, ids, x.new_ones(len(ids), 2)),
    "gather": ow.gather,
    "group_reduce": lambda x, ids: ow.group_reduce(x.new_ones(len(ids), 2), ids, size=len(x), reduce="max"),
    "group_softmax": lambda x, ids: ow.group_softmax(x.new_ones(len(ids)), ids, size=len(x)),
    "gather_reduce": lambda x, ids: ow.gather_reduce(x, ids, ids * 0, size=1),
    "gather_dot": lambda x, ids: ow.gather_dot(x, ids, x, ids * 0),
    "take_along_axis": lambda x, ids: ow.take_along_axis(x, ids[:, None], axis=0),
    "index_copy": lambda x, ids: ow.index_copy(x, ids, x.new_ones(len(ids), 2)),
}


@on_the_backend()
def a_bad_index_is_raised_later(name, by_radix):
    for slots, bad in ((6, 1 << 40), (900, -1)):
        x, ids = torch.zeros(slots, 2, device=DEVICE), torch.tensor([1] * 200 + [bad, 3], device=DEVICE)
        reached = []
        with (
            mock.patch.object(indices, "_MOST_PAIRS", 0) if by_radix else nullcontext(),
            pytest.raises(ow.IndexRangeError, match=rf"{name}: \w+ held {bad}; expected values in \[0, {slots}\)"),
            ow.deferred_index_checks(),
            guarded_allocations(),
        ):
            reached.append(WITH_INDICES[name](x, ids))
        assert reached
        if name == "index_add":
            assert reached[0][:, 0].tolist() == [0, 200, 0, 1] + [0] * (slots - 4)
    with ow.deferred_index_checks() as check:
        WITH_INDICES[name](x, ids.abs())
        check()
    with pytest.raises(ow.IndexRangeError, match="holds -1 at position 200"):
        WITH_INDICES[name](x, ids)


@on_the_backend()
def the_blocks_function_raises_sooner():
    with ow.deferred_index_checks() as check:
        ow.gather(torch.zeros(3, device=DEVICE), torch.tensor([3], device=DEVICE)).cpu()
        with pytest.raises(ow.IndexRangeError, match="held 3"):
            check()


@on_the_backend()
def a_block_that_ends_during_a_launch_loses_no_error():
    """As when another thread ends it while this one compiles the kernel."""
    launch, block = Launcher.__call__, ExitStack()
    block.enter_context(ow.deferred_index_checks())

    def late(*arguments):
        block.close()
        launch(*arguments)

    with block, mock.patch.object(Launcher, "__call__", late), pytest.raises(ow.IndexRangeError, match="held 3"):
        ow.gather(torch.zeros(3, device=DEVICE), torch.tensor([3], device=DEVICE))


def compiled(mode, with_groups):
    torch.compiler.reset()
    layer = torch.compile(attention, fullgraph=True, mode=mode)
    for seed in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        data = graph_data(seed, 300, 2000)
        assert_right(step(layer, *grouped(*data) if with_groups else data), *data)


def captured():
    """A whole step is replayed on new data, and on bad indices."""
    held, graph, side = graph_data(0, 300, 20_000), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with ow.deferred_index_checks() as check:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step(attention, *held)
        with torch.cuda.graph(graph):
            results = step(attention, *held)
        data = graph_data(1, 300, 20_000)
        for place, new in zip(held, data, strict=True):
            place.detach().copy_(new)
        graph.replay()
        assert_right(results, *data)
        held[1][5] = 300
        graph.replay()
        torch.cuda.synchronize()
        with pytest.raises(ow.IndexRangeError, match="held 300"):
            check()


def a_capture_that_would_wait_is_refused():
    x, sources, _ = graph_data()
    gc.collect()  # An earlier test's CUDA graph must not be destroyed during the capture.
    with pytest.raises(RuntimeError, match="deferred_index_checks"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        ow.gather(x.detach() * 2, sources)


def a_scalar_on_the_host():
    x, scale = torch.ones(4, device=DEVICE), torch.tensor(3.0, requires_grad=True)
    for multiply in (
        ow.multiply,
        ow.multiply,
        ow.fuse(lambda a, b: a * b),
        torch.compile(lambda a, b: ow.multiply(a, b), fullgraph=True),
    ):
        y = multiply(scale, x)
        assert y.is_cuda and y.tolist() == [3] * 4 and torch.autograd.grad(y.sum(), scale)[0] == 4


def a_fused_function_reads_outside_tensors():
    weight, x = torch.nn.Parameter(torch.ones(8, device=DEVICE)), torch.randn(5, 8, device=DEVICE)

    def plain(x):
        return ow.tanh(x * weight + 1).sum(0)

    fused = ow.fuse(plain)
    for _ in range(3):
        weight.data += 0.5
        torch.testing.assert_close(*((each(x), *torch.autograd.grad(each(x).sum(), weight)) for each in (fused, plain)))


def a_plan_serves_other_alignments():
    """A launch keeps its compiled kernels, and one for aligned tensors would fault on these."""
    whole = torch.arange(5000.0, device=DEVICE)
    for start in (0, 1, 4, 3):
        x = whole[start : start + 4096]
        assert torch.equal(ow.add(x, x), x + x) and torch.equal(ow.cumsum(x), x.double().cumsum(0).float())
        assert torch.equal(ow.pack([whole[:4096], x]), torch.stack([whole[:4096], x]))
