"""A training loop of your own, from the sampler, the model and the loss. The data is synthetic."""

import torch

from tgl_lightgcn import Graph, LightGCN, evaluate
from tgl_lightgcn.datasets import Synthetic
from tgl_lightgcn.nn import bpr_loss, l2_penalty
from tgl_lightgcn.training import Sampler

torch.manual_seed(0)
data = Synthetic()[0]
edge_index = data["user", "rates", "item"].edge_index
users, items = data["user"].num_nodes, data["item"].num_nodes

model = LightGCN((users, items), embedding_dim=64, num_layers=3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
graph = Graph(edge_index, num_nodes=(users, items))
sampler = Sampler(edge_index, (users, items), batch_size=4096)

for _ in range(10):
    for batch in sampler:  # each pass is the next epoch
        rows = torch.cat(batch.rows(users))  # the table holds the users first, then the items
        final, first = model.embed(graph, rows=rows, layers=[0]).unflatten(1, (3, -1))
        loss = bpr_loss(*final) + 1e-4 * l2_penalty(*first)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"recall@20 {evaluate(model, data)['recall@20']:.4f}")
