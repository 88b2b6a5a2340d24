import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from support.processes import run_python
from torch.autograd import forward_ad

import opwright as ow
from opwright.backends.cpu.runtime import jobs, replay
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.loops import Map
from opwright.scalar import element

INDICES = torch.tensor([2, 0, 2])


@pytest.mark.filterwarnings("ignore:ComplexHalf support")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.complex32])
def test_nothing_is_copied_in_or_out(dtype):
    x, indices = torch.zeros(1000, 1000, dtype=dtype), torch.arange(500)
    ow.gather(x, indices)
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        y = ow.gather(x, indices)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1.1 * y.nbytes
    assert sum(max(0, event.cpu_memory_usage) for event in profile.events()) == 0


def test_an_input_can_still_be_resized():
    x = torch.zeros(8)
    ow.compare_and_bitpack(x, 0)
    x.untyped_storage().resize_(0)
    with pytest.raises(ow.OpError, match="no storage"):
        ow.compare_and_bitpack(x, 0)


def test_lists_numbers_and_torch_dtypes():
    assert ow.index_add(torch.zeros(3, dtype=torch.bfloat16), [1, 1], [2, 3]).tolist() == [0, 5, 0]
    assert ow.adjacent_difference(INDICES, y_dtype=torch.int64).dtype == torch.int64
    assert ow.compare_and_bitpack(torch.arange(8.0), torch.tensor(5.0)).tolist() == [3]


def test_lazy_conjugates_and_negatives():
    x = torch.tensor([1 + 2j, 3 + 4j, 5 + 6j]).conj()
    assert ow.gather(x, INDICES).tolist() == [5 - 6j, 1 - 2j, 5 - 6j]
    assert ow.gather(x.imag, INDICES).tolist() == [-6, -2, -6]


@pytest.mark.parametrize(
    ("indices", "words"),
    [
        (
            np.array([0]),
            "indices is a NumPy array; expected a PyTorch tensor, as x is; convert it with torch.as_tensor",
        ),
        (INDICES.to("meta"), r"indices is on meta; expected cpu, as x is; move it with indices.to\('cpu'\)"),
        (INDICES.to_sparse(), "indices is a sparse or nested tensor"),
    ],
)
def test_a_mix_says_what_to_do(indices, words):
    with pytest.raises(ow.DTypeError, match=f"^gather: {words}"):
        ow.gather(torch.ones(3), indices)


def test_meta_tensors():
    y = ow.avg_pool1d(torch.empty(4, 9, device="meta"), ksize=3)
    assert (y.device.type, y.shape) == ("meta", (4, 3))


class TestInPlace:
    def test_the_version_is_bumped(self):
        x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
        loss = (x * weight).sum()
        assert ow.index_add(x, INDICES, torch.ones(3), out=x) is x
        assert x.tolist() == [2, 1, 3]
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def test_a_refused_call_is_no_write(self):
        x = torch.ones(3)
        for _ in range(3):
            ow.index_add(x, INDICES, torch.ones(3), out=x)
            version = x._version
            with pytest.raises(ow.IndexRangeError):
                ow.index_add(x, INDICES + 3, torch.ones(3), out=x)
            assert x._version == version

    def test_an_interrupted_call_is_a_write(self, monkeypatch):
        def interrupt(*_):
            raise KeyboardInterrupt

        def interrupted(whole, parts, result):
            return lambda *arrays: parts[0](*arrays) or in_python(interrupt, *arrays)

        monkeypatch.setattr(jobs, "_interruptible", interrupted)
        ow.set_num_threads(1)
        x, out = torch.full((1_000_003,), 2.0**60, dtype=torch.float64), torch.zeros(1_000_003, dtype=torch.float64)
        version = out._version
        with pytest.raises(KeyboardInterrupt):
            ow.fmod(x, 3, out=out)
        assert (out[0], out[-1]) == (1, 0)
        assert out._version > version

    @pytest.mark.parametrize("view", [False, True])
    @pytest.mark.parametrize("compiled", [False, True])
    def test_gradients_flow(self, view, compiled):
        def run(x, updates):
            y = x * 2
            target = y[:3] if view else y
            ow.index_add(target, INDICES, updates, alpha=3, out=target)
            return y

        x, updates = torch.ones(4, requires_grad=True), torch.ones(3, requires_grad=True)
        torch.compiler.reset()
        y = (torch.compile(run, fullgraph=True, backend="aot_eager") if compiled else run)(x, updates)
        y.backward(torch.tensor([1.0, 2, 3, 4]))
        assert (y.tolist(), x.grad.tolist(), updates.grad.tolist()) == ([5, 2, 8, 2], [2, 4, 6, 8], [9, 3, 9])

    def test_a_parameter_is_written_only_without_gradients(self):
        x = torch.nn.Parameter(torch.ones(3))
        with pytest.raises(ow.OpError, match="leaf"):
            ow.index_add(x, INDICES, torch.ones(3), out=x)
        assert x.tolist() == [1, 1, 1]
        with torch.no_grad():
            assert ow.index_add(x, INDICES, torch.ones(3), out=x).tolist() == [2, 1, 3]


def test_autocast_widens_tensors_that_must_match():
    layer, x = torch.nn.Linear(2, 2), torch.zeros(3, 2)
    with torch.autocast("cpu", torch.bfloat16):
        messages = layer(torch.ones(3, 2))
        y = ow.index_add(x, INDICES, messages)
        assert ow.index_add(x, INDICES, messages.detach()).equal(y)
        assert ow.avg_pool1d(messages, ksize=2).dtype == torch.bfloat16
    y.sum().backward()
    assert (y.dtype, layer.bias.grad.tolist()) == (torch.float32, [3, 3])
    with pytest.raises(ow.DTypeError):
        ow.index_add(x, INDICES, messages)


@pytest.mark.parametrize("way", ["eager", "exported", "compiled"])
def test_autocast_treats_calls_alike_in_every_way_and_matmul_as_pytorchs(way):
    class Model(torch.nn.Module):
        def forward(self, x, weight):
            product = ow.matmul(x, weight)
            return product, ow.index_add(x, INDICES, product), ow.matmul(x.double(), weight.double())

    x, weight = torch.full((3, 2), 1.001), torch.ones(2, 2, requires_grad=True)
    model = torch.export.export(Model(), (x, weight)).module() if way == "exported" else Model()
    model = torch.compile(model, fullgraph=True, backend="aot_eager") if way == "compiled" else model
    for enabled in (False, False, True, True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            expected = x @ weight, x.index_add(0, INDICES, (x @ weight).float()), x.double() @ weight.double()
            got = model(x, weight)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each[1].sum(), weight) for each in (got, expected)))


def test_calls_show_under_their_names_in_the_profiler():
    x, groups = torch.ones(4, 3, requires_grad=True).t(), ow.Groups(INDICES, size=3)

    def step():
        y = ow.tanh(x)
        ow.group_reduce(y, groups).sum().backward()
        return y.stride()

    strides = [step(), step()]
    with torch.profiler.profile() as profile:
        strides += step(), step()
    names = [event.name for event in profile.events()]
    assert [names.count(name) for name in ("opwright::tanh", "opwright::group_reduce")] == [2, 2]
    assert set(strides) == {x.stride()}


def test_function_transforms():
    def loss(x):
        return (ow.avg_pool1d(ow.gather(x, INDICES), ksize=2, strides=1) ** 2).sum()

    batch = torch.rand(4, 3, dtype=torch.float64)
    expected = torch.stack([torch.autograd.functional.jacobian(loss, x) for x in batch])
    torch.testing.assert_close(torch.vmap(torch.func.grad(loss))(batch), expected)
    assert torch.func.jacrev(lambda x: ow.gather(x, INDICES))(batch[0]).equal(torch.eye(3).double()[INDICES])


def test_a_forward_mode_tangent_is_never_dropped():
    with forward_ad.dual_level():
        y = ow.gather(forward_ad.make_dual(torch.ones(3), torch.arange(3.0)), INDICES)
        assert forward_ad.unpack_dual(y).tangent.tolist() == [2, 0, 2]
    hessian = torch.func.hessian(lambda x: (ow.gather(x, INDICES) ** 2 * ow.adjacent_difference(x)).sum())
    assert hessian(torch.arange(3.0)).equal(torch.tensor([2.0, 0, 2]).diag())
    twice = torch.func.jacfwd(torch.func.jacfwd(lambda x: ow.gather(x * x, INDICES).sum()))
    assert twice(torch.ones(3)).equal(torch.tensor([2.0, 0, 4]).diag())


def test_functionalize():
    x = torch.ones(3)
    torch.func.functionalize(lambda x: ow.index_add(x, INDICES, x, out=x))(x)
    assert x.tolist() == [2, 1, 3]


def test_a_cached_plan_serves_tensors_that_have_no_memory():
    x, ones = torch.ones(3, requires_grad=True), torch.ones(3)
    ow.gather(x, INDICES).backward(ones)
    ow.gather(ones, INDICES)
    assert not torch.autograd.grad(ow.gather(x, INDICES).sgn().sum(), x)[0].any()
    _, pull_back = torch.func.vjp(lambda updates: ow.index_add(ones, INDICES + 0, updates), ones)
    assert pull_back(torch.arange(3.0))[0].tolist() == [2, 0, 2]
    jacobian = torch.autograd.functional.jacobian(lambda x: ow.gather(x, INDICES), x, vectorize=True)
    assert jacobian.equal(torch.eye(3)[INDICES])


def test_a_sparse_gradient():
    x = torch.ones(3, 1, requires_grad=True)
    torch.nn.functional.embedding(INDICES, ow.gather(x, INDICES), sparse=True).sum().backward()
    assert x.grad.tolist() == [[0], [0], [3]]


def test_an_input_read_only_for_its_shape_adds_no_gradient():
    x = torch.ones(1, 16, 1, 2, requires_grad=True)
    (x * ow.avg_pool1d_avg_matrix(x, ksize=2, strides=1, pads=(1, 0))).sum().backward()
    assert x.grad[0, 0].tolist() == [[1, 0.5]]


def test_a_missing_gradient_is_not_taken_for_zero(monkeypatch):
    monkeypatch.setattr("opwright.core.registry.FUNCTIONS", {})
    floats = ow.DTypeVar("floats")

    @ow.operator(
        inputs={"a": floats, "b": floats},
        outputs={"y": floats},
        shape=lambda a: a.shape,
        lower=lambda a, b, y: Map(element(a) * element(b), y),
        oracle=lambda a, b: a * b,
        gradients={"a": lambda grad, b: grad * b},
        cases=[],
    )
    def half_declared(a, b):
        """Multiply."""

    x = torch.full((1,), 3.0, requires_grad=True)
    assert torch.autograd.grad(half_declared(x, x.detach()), x)[0] == 3
    assert torch.func.jacfwd(half_declared)(x, x) == 3
    assert torch.func.jacfwd(torch.vmap(half_declared))(x, x) == 3
    with pytest.raises(NotImplementedError, match="half_declared declares no gradient for b"):
        half_declared(x, x).backward()


def test_an_input_is_freed_without_the_garbage_collector():
    ow.gather(torch.ones(3), [0])
    x = torch.ones(3)
    reference = weakref.ref(x)
    gc.disable()
    try:
        ow.gather(x, [0])
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_only_what_the_wanted_gradients_need_is_saved():
    for count in 3, 4, 5:  # The last is a replay.
        leaf, weights = torch.ones(count, requires_grad=True), torch.arange(float(count))
        x, ids = leaf * 1, torch.arange(count)
        y = ow.multiply(x, weights) + ow.gather_reduce(x, ids, ids, weights, size=count)
        x += 1
        assert torch.autograd.grad(y.sum(), leaf)[0].equal(2 * weights)
        y = ow.multiply(x, weights.requires_grad_())
        assert torch.autograd.grad(y.sum(), weights, retain_graph=True)[0].equal(x)
        x += 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


@pytest.mark.parametrize("part", [slice(None), 0])
def test_a_write_over_a_detached_factor_is_noticed(part):
    x = torch.tensor([2.0, 3.0], requires_grad=True) * 1
    ow.multiply(x, x.detach()[part], out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()


def test_a_write_copies_only_what_the_wanted_gradients_need(monkeypatch):
    copies, leaf, factors = [], torch.ones(4, requires_grad=True), torch.tensor([2.0, 3.0])
    monkeypatch.setattr(torch.Tensor, "clone", lambda x: copies.append(x) or torch.clone(x))
    x = leaf * 5
    ow.multiply(x[:2], factors, out=x[2:])
    assert not copies and torch.autograd.grad(x.sum(), leaf, retain_graph=True)[0].tolist() == [15, 20, 0, 0]
    ow.multiply(x[:2], factors.requires_grad_(), out=x[:2])
    assert len(copies) == 1 and torch.autograd.grad(x.sum(), factors)[0].tolist() == [5, 5]


def test_an_empty_result_ignores_the_default_device():
    x = torch.ones(3)
    with torch.device("meta"):
        assert ow.gather(x, []).is_cpu


def test_refusals_that_only_tensors_need():
    x = torch.ones(3, 2, requires_grad=True)
    with pytest.raises(ow.DTypeError, match="updates is a list of tensors"):
        ow.index_add(x, INDICES, list(x))
    with pytest.raises(ow.ShapeError, match="share memory"):
        ow.gather(x.detach(), INDICES, out=torch.zeros(4).unfold(0, 2, 1))
    with pytest.raises(ow.DTypeError, match="cpu and meta"):
        torch.ops.opwright.gather(x, INDICES.to("meta"), 0)


def test_operators_that_wait_for_the_card_stay_out_of_cuda_graphs():
    ow.gather(INDICES, INDICES)
    entries = torch.ops.opwright
    waiting = entries.gather, entries.index_add, entries.group_reduce, entries.group_order, entries.index_copy
    free = entries.unpack, entries.hamming_topk, entries.unpack_bits, entries.left_shift, entries.gather_by_groups
    for packet in (*waiting, *free, entries.group_reduce_by_groups, entries.gather_reduce_by_groups):
        assert (torch.Tag.cudagraph_unsafe in packet.default.tags) == (packet in waiting), packet


def test_a_call_with_groups_for_only_some_indices_waits():
    from torch.fx.experimental.proxy_tensor import make_fx

    x, groups = torch.ones(3, 2), ow.Groups(torch.tensor([2, 0, 2]), size=3)
    for sources, waits in ((groups, False), (groups.ids, True)):
        graph = make_fx(lambda x: ow.gather_reduce(x, sources, groups))(x).graph  # noqa: B023
        (entry,) = (node.target for node in graph.nodes if "opwright" in str(node.target))
        assert (torch.Tag.cudagraph_unsafe in entry.tags) == waits


def test_a_scalar_on_the_cpu_goes_with_any_device():
    x, scale = torch.ones(3, device="meta"), torch.tensor(2.0)
    assert ow.multiply(scale, x).is_meta and ow.clip(x, scale, scale).is_meta
    with pytest.raises(ow.DTypeError, match="is on cpu"):
        ow.multiply(x, scale[None])


def test_subnormals_survive_flush_denormal():
    x = torch.full((1 << 20,), 1e-45)
    ow.compare_and_bitpack(x, 0)
    torch.set_flush_denormal(True)
    try:
        assert ow.compare_and_bitpack(x, 0).eq(255).all()
        assert not x[:8].gt(0).any()
    finally:
        torch.set_flush_denormal(False)


def test_eager_calls_and_compilation_do_not_disturb_each_other():
    source = """
        import torch, opwright as ow

        x, ids = torch.arange(5.0), torch.tensor([3, 1])
        compiled = torch.compile(lambda x: ow.gather(x, ids), fullgraph=True, backend="aot_eager")
        results = [compiled(x), ow.gather(x, ids), compiled(x)]
        graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        results.append(torch.compile(ow.gather, fullgraph=True, backend="aot_eager")(x, ids))
        print(graphs, all(y.tolist() == [3, 1] for y in results))
    """
    assert run_python(source) == "1 True"


def test_inductor_with_dynamic_shapes_as_the_first_use():
    source = """
        import torch, opwright as ow

        def model(x, ids):
            a, b, c = ow.unpack(ow.index_add(x, ids, ow.gather(x, ids) * 2), axis=1)
            return ow.avg_pool1d(a * b + c, ksize=3, strides=2, pads=(1, 1))

        compiled = torch.compile(model, fullgraph=True, dynamic=True)
        for size in (11, 23, 41):
            x, ids = torch.rand(size, 3, requires_grad=True), torch.randint(size, (2 * size + 1,))
            results = [(y := run(x, ids), torch.autograd.grad(y.sum(), x)) for run in (compiled, model)]
            torch.testing.assert_close(*results)
        print(torch._dynamo.utils.counters["stats"]["unique_graphs"])
    """
    assert run_python(source) == "1"


def test_pytorchs_threads_are_used_and_data_loader_workers_run():
    source = """
        import os, torch, opwright as ow

        def threads():
            return len(os.listdir("/proc/self/task"))

        torch.set_num_threads(2)
        x = torch.rand(1 << 21) + 1
        ow.unpack(torch.ones(1 << 21, 1), axis=1)  # This starts the timer that frees idle results.
        before = threads()
        expected = ow.avg_pool1d(x, ksize=4)
        assert threads() == before

        class Pooled(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, item):
                return ow.avg_pool1d(x, ksize=4)

        loader = torch.utils.data.DataLoader(Pooled(), batch_size=None, num_workers=2, multiprocessing_context="fork")
        assert all(y.equal(expected) for y in loader)
        if not (child := os.fork()):
            os._exit(int(ow.avg_pool1d(x, ksize=4).numpy().tobytes() != expected.numpy().tobytes()))
        print(os.waitpid(child, 0)[1], before > 1)
    """
    assert run_python(source, OPWRIGHT_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1) == "0 True"


AS_IF_ON_CUDA = """
import sys, torch, opwright as ow
from opwright.arrays.torch import kernels
kernels.takes_cuda_path = lambda tensor: True
x, ids = torch.ones(3, 4, requires_grad=True), torch.tensor([2, 0, 2])
"""


def test_the_way_to_the_cuda_backend_in_tritons_interpreter():
    pytest.importorskip("triton")
    source = """
y = x * 1
ow.index_add(y, ids, ow.gather(x, ids), out=y)
ow.avg_pool1d(ow.pack(ow.unpack(y), axis=1), ksize=2, axis=0).sum().backward()
print(y[:, 0].tolist(), x.grad[:, 0].tolist(), y._version > 0, "opwright.arrays.cuda" in sys.modules)
"""
    assert run_python(AS_IF_ON_CUDA + source, TRITON_INTERPRET=1) == "[2.0, 1.0, 3.0] [1.0, 0.5, 1.5] True True"


def test_freed_storage_never_reaches_a_cuda_kernel():
    pytest.importorskip("triton")
    source = """
x.untyped_storage().resize_(0)
try:
    ow.gather(x, ids)
except ow.OpError as error:
    print(error)
"""
    assert run_python(AS_IF_ON_CUDA + source, TRITON_INTERPRET=1).startswith("gather: a tensor has no storage")


def test_a_missing_triton_is_named():
    source = """
sys.modules["triton"] = None
try:
    ow.gather(x, ids)
except ow.OpError as error:
    print(error)
"""
    assert 'install the extra "cuda"' in run_python(AS_IF_ON_CUDA + source)


@pytest.mark.skipif(not replay.IS_ON, reason="every call is planned")
def test_a_number_that_keeps_changing_is_not_planned_each_time(monkeypatch):
    x = torch.arange(40, dtype=torch.bfloat16)
    for step in range(40):
        if step == 30:
            monkeypatch.setattr("opwright.arrays.ndarray.plan_for", None)
        assert ow.multiply(x, 0.1 * step).equal(x * torch.tensor(0.1 * step, dtype=x.dtype))
