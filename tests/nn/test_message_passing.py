"""What makes the layer a ``MessagePassing`` and a good citizen of torch."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import to_torch_csr_tensor

from tests.support import adjacency, close, normalized, random_edges, undirected
from tgl_lightgcn import LGConv, LightGCN


class Squared(LGConv):
    def message(self, x_j, edge_weight):
        return edge_weight.view(-1, 1) * x_j.square()


class Shifted(LGConv):
    def update(self, inputs):
        return inputs + 1


class OneLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = LGConv()

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


@pytest.fixture
def graph():
    return torch.randn(9, 4), undirected(9, 20).unique(dim=1)


def test_overrides_take_effect(graph):
    x, edge_index = graph
    for adj in (edge_index, to_torch_csr_tensor(edge_index, size=9)):
        close(Squared()(x, adj), pyg.LGConv()(x.square(), edge_index))
        close(Shifted()(x, adj), pyg.LGConv()(x, edge_index) + 1)
    close(torch.jit.script(Squared())(x, edge_index), pyg.LGConv()(x.square(), edge_index))


@pytest.mark.parametrize(
    "stage", ["message", "aggregate", "propagate", "message_and_aggregate", None]
)
def test_hooks_take_effect_in_a_layer_and_in_a_model(graph, stage):
    x, edge_index = graph
    adj = (
        to_torch_csr_tensor(edge_index, size=9) if stage == "message_and_aggregate" else edge_index
    )
    model = LightGCN(9, 4, 1, "single", embeddings=x)
    conv, expected = model.convs[0], pyg.LGConv()(x, edge_index)
    register = getattr(conv, f"register_{stage}_forward_hook" if stage else "register_forward_hook")
    handle = register(lambda module, inputs, out: 3 * out)
    close(conv(x, adj), 3 * expected)
    close(model.get_embedding(adj), 3 * expected)
    handle.remove()
    close(model.get_embedding(adj), expected)


def test_gnn_explainer_finds_the_masks_that_it_finds_for_pyg(graph):
    def mask(conv):
        torch.manual_seed(1)
        model = pyg.Sequential("x, edge_index", [(conv, "x, edge_index -> x"), torch.nn.Tanh()])
        config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(5), "model", config, edge_mask_type="object")
        return explainer(*graph, index=0).edge_mask

    ours = mask(LGConv())
    assert ours.count_nonzero() == (graph[1][1] == 0).sum() > 0
    close(ours, mask(pyg.LGConv()))


def test_the_pair_form_is_explained_with_one_value_for_each_edge():
    config = {"mode": "regression", "task_level": "edge", "return_type": "raw"}

    class Scores(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = LightGCN((4, 5), 4, 2)

        def forward(self, x, edge_index):
            return self.model(edge_index, edge_index[:, :1])

    explainer = Explainer(Scores(), GNNExplainer(3), "model", config, edge_mask_type="object")
    mask = explainer(torch.empty(9, 1), random_edges(4, 5, 12)).edge_mask
    assert mask.shape == (12,) and mask[0] > 0


def test_to_hetero_and_hetero_conv():
    x, edge_index = {"user": torch.randn(4, 3), "item": torch.randn(6, 3)}, random_edges(4, 6, 15)
    edges = {
        ("user", "rates", "item"): edge_index,
        ("item", "rated_by", "user"): edge_index.flip(0),
    }
    a = normalized(adjacency(edge_index, None, 4, 6), bipartite=True)
    for model in (
        pyg.to_hetero(OneLayer(), (list(x), list(edges))),
        pyg.HeteroConv({k: LGConv() for k in edges}),
    ):
        out = model(x, edges)
        close(out["item"], a @ x["user"].double())
        close(out["user"], a.T @ x["item"].double())


def test_copies_pickles_and_casts(graph):
    model = LightGCN(9, 4, norm="l1")
    expected = model(graph[1])
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.to(torch.float64)):
        close(twin(graph[1]), expected)
    assert repr(LGConv()) == repr(pyg.LGConv())


def test_calls_from_several_threads(threads):
    threads(2)
    edge_index, conv, features = undirected(300, 4000), LGConv(), torch.randn(16, 300, 64)
    with ThreadPoolExecutor(4) as pool:
        outs = list(pool.map(lambda x: conv(x, edge_index), features))
    close(torch.stack(outs), pyg.LGConv()(features, edge_index))


def test_a_forking_data_loader_may_run_the_layer(threads):
    threads(2)
    edge_index, features = undirected(300, 4000), torch.randn(4, 300, 64)
    expected = [LGConv()(x, edge_index) for x in features]  # starts the thread pool
    loader = torch.utils.data.DataLoader(
        features,
        batch_size=None,
        collate_fn=lambda x: LGConv()(x, edge_index),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert torch.equal(torch.stack(list(loader)), torch.stack(expected))
