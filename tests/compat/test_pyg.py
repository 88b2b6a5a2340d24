"""The PyG adaptor against plain PyG."""

import copy
import gc
import pickle
import sys
import weakref
from contextlib import nullcontext

import pytest

import opwright as ow

torch = pytest.importorskip("torch")
geometric = pytest.importorskip("torch_geometric")
nn, utils = pytest.importorskip("torch_geometric.nn"), pytest.importorskip("torch_geometric.utils")
pyg = pytest.importorskip("opwright.compat.pyg")
graphs, pieces = (pytest.importorskip(f"opwright.compat.pyg.{name}") for name in ("graphs", "pieces"))
gcn_norm = nn.conv.gcn_conv.gcn_norm

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")

NODES, EDGES, WIDTH = 12, 47, 8


@pytest.fixture(autouse=True)
def seeded_and_off(monkeypatch):
    monkeypatch.setattr("opwright.compat.pyg.edges.FEWEST_SORTED", 1)
    torch.manual_seed(0)
    yield
    pyg.disable()


@pytest.fixture
def x():
    return torch.randn(NODES, WIDTH, requires_grad=True)


@pytest.fixture
def edges():
    """With a self-loop, a repeated edge and a node that has none."""
    drawn = torch.randint(NODES - 1, (2, EDGES))
    drawn[:, :3] = torch.tensor([[3, 5, 5], [3, 1, 1]])
    return drawn


def leaves(tree):
    return [each for each in torch.utils._pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


def outcome(function, *arguments):
    """The results, their gradients, and the next random number."""
    torch.manual_seed(1)
    results = leaves(function(*arguments))
    parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    inputs = [each for each in leaves(arguments) + parameters if each.requires_grad]
    followed = [each for each in results if each.requires_grad]
    grads = [torch.randn(each.shape).to(each.dtype) for each in followed]
    return results, followed and torch.autograd.grad(followed, inputs, grads, allow_unused=True), torch.rand(1)


def check(function, *arguments, tolerance=1e-4):
    expected = outcome(function, *arguments)
    with pyg.enable():
        torch.testing.assert_close(outcome(function, *arguments), expected, atol=tolerance, rtol=tolerance)


def kept_rows_for_edges(layer, *arguments):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
        layer(*arguments)
    shapes = [each.shape for each in kept if not isinstance(each._base, torch.nn.Parameter)]
    return [shape for shape in shapes if shape[1:].numel() >= WIDTH and shape[0] > 2 * NODES]


def pna(width=WIDTH, aggregators=("mean", "min", "max", "std", "sum"), **options):
    return nn.PNAConv(width, width, list(aggregators), ["identity", "attenuation"], torch.tensor([1, 4, 2]), **options)


class Inherits(nn.GraphConv):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x, edge_weight=x[edge_index[0], 0])


class OwnPropagate(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def propagate(self, edge_index, size=None, **arguments):
        return 2 * super().propagate(edge_index, size, **arguments)


class OwnMessage(nn.SAGEConv):
    def message(self, x_j):
        return x_j.tanh()


class OwnUpdate(nn.SAGEConv):
    def update(self, inputs):
        return inputs + 1


WITHOUT_ROWS = {
    "GCN": lambda: nn.GCNConv(WIDTH, WIDTH),
    "GCN reversed": lambda: nn.GCNConv(WIDTH, WIDTH, flow="target_to_source", add_self_loops=False),
    "SAGE": lambda: nn.SAGEConv(WIDTH, WIDTH),
    "SAGE reversed": lambda: nn.SAGEConv(WIDTH, WIDTH, flow="target_to_source"),
    "SAGE of several": lambda: nn.SAGEConv(WIDTH, WIDTH, aggr=["max", "var", "sum"]),
    "GIN": lambda: nn.GINConv(torch.nn.Linear(WIDTH, WIDTH)),
    "GAT": lambda: nn.GATConv(WIDTH, 4, heads=2, dropout=0.3),
    "GATv2": lambda: nn.GATv2Conv(WIDTH, 4, heads=2, dropout=0.3),
    "Transformer": lambda: nn.TransformerConv(WIDTH, 4, heads=2, dropout=0.3),
    "PNA": pna,
    "inherited": lambda: Inherits(WIDTH, WIDTH, aggr="min"),
    "own propagate": OwnPropagate,
    "APPNP": lambda: nn.APPNP(2, 0.1, dropout=0.2),
    "ARMA": lambda: nn.ARMAConv(WIDTH, WIDTH, num_stacks=2),
    "Cheb": lambda: nn.ChebConv(WIDTH, WIDTH, 3),
    "TAG": lambda: nn.TAGConv(WIDTH, WIDTH),
}
WITH_ROWS = {
    "own message": lambda: OwnMessage(WIDTH, WIDTH),
    "own update": lambda: OwnUpdate(WIDTH, WIDTH),
    "decomposed": lambda: nn.GCNConv(WIDTH, WIDTH, decomposed_layers=2),
    "GAT reversed": lambda: nn.GATv2Conv(WIDTH, 4, heads=2, flow="target_to_source"),
    "deep PNA": lambda: pna(pre_layers=2, aggregators=["mean", "max", "std"]),
    "softmax": lambda: nn.SAGEConv(WIDTH, WIDTH, aggr="softmax"),
}


@pytest.mark.parametrize("name", WITHOUT_ROWS)
def test_a_layer_gives_pygs_answer_and_keeps_no_row_for_an_edge(name, x, edges, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 20 * WIDTH)
    check(layer := WITHOUT_ROWS[name](), x, edges)
    with pyg.enable():
        layer.aggr_module.reduce = None  # PyG's own aggregation would call it.
        assert not kept_rows_for_edges(layer, x, edges)


@pytest.mark.parametrize("name", [*WITH_ROWS, "GATv2", "Transformer", "PNA", "inherited"])
def test_other_layers_and_small_graphs(name, x, edges, monkeypatch):
    monkeypatch.undo()
    check((WITH_ROWS | WITHOUT_ROWS)[name](), x, edges)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", WITHOUT_ROWS)
def test_other_dtypes_and_no_edges(name, x, edges):
    layer = WITHOUT_ROWS[name]()
    check(layer, x, edges[:, :0])
    check(layer.double(), x.double(), edges.t().contiguous().t(), tolerance=1e-6)
    with torch.autocast("cpu"):
        expected = outcome(layer.float().eval(), x, edges)[0]
        with pyg.enable():
            torch.testing.assert_close(outcome(layer, x, edges)[0], expected, atol=0.15, rtol=0.05)


def test_towers_weights_attributes_and_attention(x, edges):
    check(pna(2 * WIDTH, towers=2, divide_input=True), x.repeat(1, 2), edges)
    for weights in torch.rand(EDGES), torch.rand(EDGES, requires_grad=True):
        check(nn.GCNConv(WIDTH, WIDTH, improved=True), x, edges, weights)
    attributes = torch.randn(EDGES, WIDTH, requires_grad=True)
    check(pna(towers=2, edge_dim=WIDTH, post_layers=2, train_norm=True), x, edges, attributes)
    for kind in nn.GATv2Conv, nn.TransformerConv:
        check(kind(WIDTH, 4, heads=2, edge_dim=WIDTH), x, edges, attributes)
        check(kind(WIDTH, 4, heads=2, dropout=0.5), x, edges, None, True)


def test_bipartite_and_batched_nodes(x, edges):
    targets = torch.randn(NODES + 3, WIDTH, requires_grad=True)
    for name in "SAGE", "GAT", "GATv2", "Transformer":
        check(WITHOUT_ROWS[name](), (x, targets), edges)
    check(nn.SAGEConv(WIDTH, WIDTH), (x, None), edges, (NODES, NODES + 3))
    check(nn.GCNConv(WIDTH, WIDTH), torch.stack([x, x * x]), edges)
    check(OwnPropagate(node_dim=-1), x.t(), edges)
    check(OwnPropagate(), (x * 9).long(), edges)


def test_ties_share_the_gradient_to_any_order(edges, monkeypatch):
    x = torch.randint(1, 3, (NODES, WIDTH)).float().requires_grad_()
    layer = nn.SimpleConv(aggr="max")
    check(layer, x, edges)
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 20 * WIDTH)
    check(layer, x, edges)
    check(lambda x: torch.autograd.grad(layer(x, edges).square().sum(), x, create_graph=True), x)


def test_pieces_of_a_layer_that_is_applied_twice(x, edges, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 20 * WIDTH)
    layer = nn.GATv2Conv(WIDTH, 4, heads=2, add_self_loops=False)

    def gradients(x):
        loss = layer(layer(x, own := edges.clone()), own).square().sum()
        if pyg.is_enabled():
            own.zero_()
        return torch.autograd.grad(loss, [x, layer.att], create_graph=True)

    check(gradients, x)


def test_an_input_may_be_overwritten_before_the_backward_pass(x, edges, monkeypatch):
    monkeypatch.setattr("opwright.compat.pyg.pieces.PIECE_ELEMENTS", 10 * WIDTH)

    def residual(layer):
        return lambda x, *others: (own := x * 1).add_(layer(own, *others))

    for layer in nn.LGConv(), nn.APPNP(2, 0.1), nn.SimpleConv("max"), nn.SimpleConv("var"), pna():
        check(residual(layer), x, edges)
    check(residual(nn.SimpleConv()), x, edges, torch.rand(EDGES, requires_grad=True))
    check(residual(nn.MultiAggregation(["sum", "mean"], mode="sum")), x, torch.arange(NODES))


@pytest.fixture
def our_products(monkeypatch):
    """On any CPU and at any size."""
    monkeypatch.setattr("opwright.compat.pyg.linear.is_quicker", lambda: True)
    monkeypatch.setattr("opwright.compat.pyg.linear.FEWEST_TERMS", 1)


@pytest.mark.usefixtures("our_products")
def test_linear_layers_give_pygs_answer(x, edges):
    layer, lazy = nn.Linear(WIDTH, 5), nn.Linear(-1, 5, bias=False)
    with pyg.enable():
        assert "OpwrightMatmul" in lazy(x).grad_fn.name()
    for given in x, x.detach(), x[0], x.view(3, 4, WIDTH), x.T.contiguous().T:
        check(layer, given)
    check(lambda x: lazy(x.T.contiguous().T).relu_().view(-1), x)
    check(lambda x: torch.autograd.grad(layer(x).square().sum(), [x, *layer.parameters()], create_graph=True), x)
    check(pna(towers=2), x, edges)
    frozen, square = nn.Linear(WIDTH, WIDTH).requires_grad_(False), nn.Linear(WIDTH, WIDTH)
    check(lambda x: (own := x * 1).add_(frozen(own)), x)
    check(lambda x: (own := (x * 1).view(3, 4, WIDTH).transpose(0, 1)).add_(square(own)), x)


@pytest.mark.usefixtures("our_products")
def test_a_reversible_layer_takes_our_results(x, edges):
    first, reversible = nn.Linear(WIDTH, WIDTH), nn.GroupAddRev(nn.SAGEConv(WIDTH // 2, WIDTH // 2), num_groups=2)
    check(lambda x: reversible(first(x), edges) * 1, x)
    check(lambda x: reversible(nn.SimpleConv()(x, edges), edges) * 1, x)


@pytest.mark.usefixtures("our_products")
def test_linear_layers_leave_other_calls_to_pytorch(x):
    class Marked(torch.Tensor):
        pass

    layer, refused = nn.Linear(WIDTH, 5), [x[:, :3], x.double(), x[0, 0]]
    errors = [error_of(layer, each) for each in refused]
    check(copy.deepcopy(layer).double(), x.double(), tolerance=0)
    check(layer, x.detach().to_sparse(), tolerance=0)
    check(torch.vmap(layer), x, tolerance=0)
    with torch.autocast("cpu"):
        check(layer, x, tolerance=0)
    with pyg.enable():
        assert [error_of(layer, each) for each in refused] == errors
        assert type(layer(x.as_subclass(Marked))) is Marked
        assert copy.deepcopy(layer).to("meta")(x.to("meta")).shape == (NODES, 5)
        torch.testing.assert_close(torch.fx.symbolic_trace(layer)(x), layer(x))


def test_scatter_softmax_and_pooling(x):
    index, ptr = torch.randint(4, (NODES,)), torch.tensor([0, 5, 5, NODES])
    for reduce in "add", "mean", "amax", "any":
        check(utils.scatter, x, index, 0, 6, reduce)
        check(utils.scatter, (x * 9).int(), index, -2, None, reduce)
    check(lambda x: utils.softmax(x, index).mul_(2), x)
    check(utils.softmax, x, None, ptr)
    check(utils.segment, x, ptr, "mean")
    check(nn.MultiAggregation(["mean", "max", "std"]), torch.cat([x[:6], x[6:] * 1e-4]), torch.arange(NODES) // 3)
    with pyg.enable():
        assert "Opwright" in nn.global_mean_pool(x, index).grad_fn.name()


def error_of(function, *arguments):
    with pytest.raises(Exception) as caught:
        function(*arguments)
    assert not isinstance(caught.value, ow.OpError)
    return caught.type, str(caught.value)


@pytest.mark.parametrize("name", ["GCN", "SAGE", "GATv2", "Transformer", "PNA"])
def test_bad_input_gets_pygs_error(name, x, edges):
    layer = WITHOUT_ROWS[name]()
    calls = [(layer, x, edges.float()), (layer, x, edges[0]), (layer, x[:, :3], edges)]
    calls += [(utils.scatter, x, edges[0, :NODES], 0, 2), (nn.SumAggregation(), x, edges[0, :NODES], None, 2)]
    for row, bad in (0, -1), (1, -1), (0, NODES), (1, NODES):
        calls.append((layer, x, edges.index_put((torch.tensor(row), torch.tensor(4)), torch.tensor(bad))))
    expected = [error_of(*call) for call in calls]
    with pyg.enable():
        assert [error_of(*call) for call in calls] == expected


def test_hooks_and_explainers_see_the_messages(x, edges):
    for kind in "propagate_forward", "message_forward", "aggregate_forward":
        layer = nn.GCNConv(WIDTH, WIDTH)
        getattr(layer, f"register_{kind}_hook")(lambda layer, inputs, out: out * 2)
        check(layer, x, edges)
    layer = nn.SAGEConv(WIDTH, WIDTH)
    layer.aggr_module.register_forward_hook(lambda module, inputs, out: out * 2)
    check(layer, x, edges)
    layer = nn.SAGEConv(WIDTH, WIDTH)
    geometric.explain.algorithm.utils.set_masks(layer, torch.randn(EDGES), edges)
    check(layer, x, edges)


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_a_changed_graph_is_never_served_stale(mode, x, edges):
    layers, weights = [nn.GCNConv(WIDTH, WIDTH), nn.GATConv(WIDTH, 4, heads=2)], torch.rand(EDGES)

    def results():
        with mode():
            own, factors, found = edges.clone(), weights.clone(), []
            for changed in own, factors, own:
                found += [layer(x, own, factors) for layer in layers]
                changed.numpy()[..., 5:9] = len(found)
                for each in leaves([gcn_norm(own, factors, NODES), utils.remove_self_loops(own, factors)]):
                    each.zero_()
            return found

    expected = results()
    with pyg.enable():
        torch.testing.assert_close(results(), expected)


def test_a_graph_is_sorted_once_and_freed_with_its_tensor(x, edges, monkeypatch):
    sorts, model, own = [], nn.GAT(WIDTH, WIDTH, 3, heads=2), edges.clone()
    monkeypatch.setattr(ow, "Groups", lambda ids, make=ow.Groups, **size: sorts.append(0) or make(ids, **size))
    with pyg.enable():
        with torch.inference_mode():
            model(x, own)
        for _ in range(2):
            model(x, own).sum().backward()
        assert len(sorts) == 2
        kept = weakref.ref(graphs.graph_of(own))
        gc.disable()
        try:
            del own
            assert kept() is None and not graphs._graphs
        finally:
            gc.enable()


def test_disable_restores_everything(x, edges):
    def state():
        modules = [module for name, module in sys.modules.items() if name.startswith("torch_geometric")]
        functions = [utils.scatter, nn.MessagePassing.propagate, nn.GCNConv.propagate]
        return [set(vars(each)) for each in modules + functions], [each.__code__ for each in functions]

    layer = nn.GCNConv(WIDTH, WIDTH)
    before = state()
    with pyg.enable():
        with pyg.enable():
            layer(x, edges)
        assert pyg.is_enabled() and state() != before
    assert not pyg.is_enabled() and state() == before

    class Later(nn.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

    pyg.enable()
    assert "GatherReduce" in (later := Later())(x, edges).grad_fn.name()
    pyg.disable()
    assert "Scatter" in later(x, edges).grad_fn.name()


def test_an_unknown_version_is_left_alone(monkeypatch):
    monkeypatch.setattr(geometric, "__version__", "3.0.0")
    with pytest.warns(UserWarning, match="PyG 3.0.0 runs as it is"), pyg.enable():
        assert not pyg.is_enabled()


@pytest.mark.exhaustive(name=["SAGE"])
@pytest.mark.parametrize("name", ["GCN", "SAGE"])
def test_copies_and_compilers(name, x, edges):
    layer = WITHOUT_ROWS[name]().eval()
    expected, compiled = layer(x, edges), torch.compile(layer, backend="eager", fullgraph=True)
    compiled(x, edges)
    with pyg.enable():
        others = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), torch.jit.script(layer), compiled]
        for other in others:
            torch.testing.assert_close(other(x, edges), expected)
        torch.testing.assert_close(torch.vmap(layer, (0, None))(x[None], edges)[0], expected)
    for other in others:
        torch.testing.assert_close(other(x, edges), expected)
