import torch

from tests.support import adjacency, close, random_edges
from tgl_lightgcn import Graph, kernels


def test_renumbering_permutes_rows_and_columns(monkeypatch):
    monkeypatch.setattr("tgl_lightgcn.kernels.locality._BLOCK", 7)
    edge_index, weight, order = random_edges(30, 25, 90), torch.rand(90), torch.randperm(30)
    a = Graph(edge_index, weight, 30).matrix(None, False, torch.float32).csr
    dense = kernels.dense_rows(kernels.renumbered(a, order), torch.arange(30))
    close(dense, adjacency(edge_index, weight, 30, 30)[order][:, order])


def test_the_order_brings_communities_together_and_keeps_the_sides_apart():
    user, item = random_edges(400, 100, 8000)
    graph = Graph(torch.stack([user, 4 * item + user % 4]), num_nodes=(400, 403))
    order = kernels.community_order(graph.square_matrix((0.5, 0.5), False, torch.float32).csr, 400)
    assert torch.equal(order[:400].sort().values, torch.arange(400))
    assert torch.equal(order[400:].sort().values, torch.arange(400, 803))
    assert (order[:400] % 4).diff().count_nonzero() < 40  # 399 as numbered
