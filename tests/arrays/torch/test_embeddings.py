"""`padding_idx` and `sparse_grad`, beside PyTorch's embeddings."""

import pytest
import torch
from torch.nn import functional

import opwright as ow

ITEMS, OFFSETS = torch.tensor([5, 2, 5, 2, 2, 0, 6, 5]), torch.tensor([0, 3, 5, 5, 8])
BAGS = torch.tensor([0, 0, 0, 1, 1, 3, 3, 3])


def drawn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()


def with_gradients(y, *leaves):
    return y, *(each.to_dense() for each in torch.autograd.grad(y, leaves, drawn(*y.shape).to(y.dtype)))


@pytest.mark.parametrize("sparse_grad", [False, True])
@pytest.mark.parametrize("padding_idx", [None, 2, -2, 1])
def test_lookups(padding_idx, sparse_grad):
    table = drawn(7, 3)
    for indices in ITEMS.view(2, 4), ITEMS[0], ITEMS[:0], ITEMS:
        expected = with_gradients(functional.embedding(indices, table, padding_idx), table)
        for given in (indices, indices.tolist(), ow.Groups(indices, size=7)) if indices.dim() == 1 else (indices,):
            y = ow.gather(table, given, padding_idx=padding_idx, sparse_grad=sparse_grad)
            torch.testing.assert_close(with_gradients(y, table), expected)


@pytest.mark.parametrize("sparse_grad", [False, True])
@pytest.mark.parametrize("padding_idx", [None, -5])
@pytest.mark.parametrize(("reduce", "weighted"), [("sum", False), ("sum", True), ("mean", False), ("max", False)])
def test_bags(reduce, weighted, padding_idx, sparse_grad):
    table, weights = drawn(7, 3), drawn(8) if weighted else None
    leaves = (table, weights) if weighted else (table,)
    options = {"per_sample_weights": weights, "include_last_offset": True, "padding_idx": padding_idx}
    expected = with_gradients(functional.embedding_bag(ITEMS, table, OFFSETS, mode=reduce, **options), *leaves)
    for bags in BAGS, ow.Groups.from_offsets(OFFSETS.numpy()):
        y = ow.gather_reduce(
            table, ITEMS, bags, weights, reduce=reduce, padding_idx=padding_idx, sparse_grad=sparse_grad
        )
        torch.testing.assert_close(with_gradients(y, *leaves), expected)


def test_a_sparse_gradient_is_the_dense_one_under_other_options():
    table, bags = drawn(7, 3, dtype=torch.bfloat16), BAGS - 1
    options = {"reduce": "mean", "skip_id": -1, "padding_idx": 0, "dtype": torch.float32}
    dense, sparse = (
        with_gradients(ow.gather_reduce(table, ITEMS, bags, sparse_grad=each, **options), table)
        for each in (False, True)
    )
    torch.testing.assert_close(sparse, dense, rtol=0, atol=0)


def test_nothing_grows_with_the_table():
    table = torch.ones(1, 3).expand(1 << 40, 3).requires_grad_()
    y = ow.gather_reduce(table, ITEMS << 30, BAGS, padding_idx=0, sparse_grad=True)
    y.relu_().sum().backward()
    assert table.grad.is_coalesced() and (table.grad.indices() >> 30).tolist() == [[2, 5, 6]]
    assert table.grad.values()[:, 0].tolist() == [3, 3, 1]


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.Adagrad, torch.optim.SparseAdam])
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_training_with_a_table_that_is_read_several_times(optimiser):
    def trained(lookup):
        updater = optimiser([table := drawn(7, 3)], lr=0.1)
        for reads in [[ITEMS]], [[ITEMS, BAGS]], [[BAGS], [ITEMS]]:
            updater.zero_grad()
            for together in reads:
                sum(lookup(table, each).square().sum() for each in together).backward()
            updater.step()
        return table

    theirs = trained(lambda table, indices: functional.embedding(indices, table, 2, sparse=True))
    torch.testing.assert_close(trained(lambda *inputs: ow.gather(*inputs, padding_idx=2, sparse_grad=True)), theirs)


@pytest.mark.parametrize("sparse_grad", [False, True])
def test_compiled(sparse_grad):
    def loss(table):
        options = {"padding_idx": 2, "sparse_grad": sparse_grad}
        return ow.gather(table, ITEMS, **options).sum() * ow.gather_reduce(table, ITEMS, BAGS, size=4, **options).sum()

    table, compiled = drawn(7, 3), torch.compile(loss, backend="aot_eager", fullgraph=not sparse_grad)
    (found,), (expected,) = (torch.autograd.grad(each(table), table) for each in (compiled, loss))
    assert found.is_sparse == sparse_grad
    torch.testing.assert_close(found.to_dense(), expected.to_dense())


def test_what_cannot_have_a_sparse_gradient_is_refused():
    def lookup(x, **options):
        return ow.gather(x, [0, 1], sparse_grad=True, **options).sum()

    table = drawn(7, 3)
    for call in (
        lambda: lookup(table, axis=1),
        lambda: lookup(table, out=torch.empty(2, 3)),
        lambda: lookup(table.detach().numpy()),
        lambda: torch.func.grad(lookup)(table),
        lambda: ow.fuse(lookup)(table),
    ):
        with pytest.raises(ow.ArgumentTypeError, match="gather: sparse_grad is True"):
            call()
