"""One loop written for PyG's LightGCN, run with each import. The data is synthetic."""

import time

import torch
from torch_geometric.nn import LightGCN as PyGLightGCN
from torch_geometric.utils import to_undirected

from tgl_lightgcn import LightGCN
from tgl_lightgcn.datasets import Synthetic

data = Synthetic()[0]
users, nodes = data["user"].num_nodes, data.num_nodes
liked = data["user", "rates", "item"].edge_index + torch.tensor([[0], [users]])
edge_index = to_undirected(liked)


def train(model_class: type) -> torch.nn.Module:
    torch.manual_seed(0)
    model = model_class(nodes, embedding_dim=64, num_layers=3)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in torch.randperm(liked.size(1)).split(4096):
        positive = liked[:, batch]
        negative = torch.stack([positive[0], torch.randint(users, nodes, batch.shape)])
        pairs = torch.cat([positive, negative], 1)
        loss = model.recommendation_loss(*model(edge_index, pairs).chunk(2), pairs.unique())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model


train(LightGCN)  # the first call on a machine compiles the kernels
tables = []
for name, model_class in (("PyG", PyGLightGCN), ("tgl_lightgcn", LightGCN)):
    start = time.perf_counter()
    tables.append(train(model_class).get_embedding(edge_index))
    print(f"{name:13}{time.perf_counter() - start:.2f} s")
print(f"largest difference {(tables[0] - tables[1]).abs().max():.1e}")
