"""Train on sampled subgraphs, normalised by the whole graph's degrees. The data is synthetic.

PyG's loader needs torch-sparse (the extra ``sparse``) or pyg-lib.
"""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.sampler import NegativeSampling
from torch_geometric.utils import degree, to_undirected

from tgl_lightgcn import Graph, LightGCN, evaluate
from tgl_lightgcn.datasets import Synthetic

torch.manual_seed(0)
data = Synthetic()[0]
users, nodes = data["user"].num_nodes, data.num_nodes
liked = data["user", "rates", "item"].edge_index + torch.tensor([[0], [users]])
whole = Data(edge_index=to_undirected(liked), num_nodes=nodes)
whole_degree = degree(whole.edge_index[0], nodes)

only_items = (torch.arange(nodes) >= users).float()
loader = LinkNeighborLoader(
    whole,
    num_neighbors=[20, 20],
    edge_label_index=liked,
    neg_sampling=NegativeSampling("triplet", dst_weight=only_items),
    batch_size=4096,
    shuffle=True,
)
model = LightGCN(nodes, embedding_dim=64, num_layers=2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for _ in range(6):
    for batch in loader:
        part = Graph(batch.edge_index, num_nodes=len(batch.n_id), degree=whole_degree[batch.n_id])
        targets = torch.cat([batch.dst_pos_index, batch.dst_neg_index])
        pairs = torch.stack([batch.src_index.repeat(2), targets])
        positive, negative = model(part, pairs, n_id=batch.n_id).chunk(2)
        loss = model.recommendation_loss(positive, negative, batch.n_id[pairs.unique()])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"recall@20 {evaluate(model, data)['recall@20']:.4f}")
