"""A training loop of your own, from the sampler, the model and the loss. The data is synthetic."""

import torch

from tgl_lightgcn import LightGCN, evaluate
from tgl_lightgcn.datasets import Synthetic
from tgl_lightgcn.nn import bpr_loss, l2_penalty
from tgl_lightgcn.training import Sampler

torch.manual_seed(0)
data = Synthetic()[0]
edge_index = data["user", "rates", "item"].edge_index
users, items = data["user"].num_nodes, data["item"].num_nodes

model = LightGCN((users, items), embedding_dim=64, num_layers=3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
sampler = Sampler(edge_index, (users, items), batch_size=4096)

for epoch in range(10):
    for batch in sampler.epoch(epoch):
        # The table holds the users first, then the items.
        rows = torch.stack([batch.user, users + batch.positive, users + batch.negative[:, 0]])
        final, first = model.get_embedding(edge_index)[rows], model.embedding(rows)
        loss = bpr_loss(*final) + 1e-4 * l2_penalty(*first)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"recall@20 {evaluate(model, data)['recall@20']:.4f}")
