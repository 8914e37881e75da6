"""Link prediction on one of PyG's Planetoid graphs, with no settings, beside PyG's GAE."""

import argparse

import torch
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAE, GCN
from torch_geometric.transforms import RandomLinkSplit

from tgl_lightgcn import Trainer, evaluate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", nargs="?", default="Cora", choices=["Cora", "CiteSeer", "PubMed"])
parser.add_argument("--root", default="data", help="where the graph is downloaded to")
arguments = parser.parse_args()

seed_everything(0)
split = RandomLinkSplit(0.05, 0.1, is_undirected=True, split_labels=True)
train, valid, test = split(Planetoid(arguments.root, arguments.name)[0])

trainer = Trainer(train, validation=valid, side="all")
trainer.fit(progress=False)


class Encoder(GAE):
    """PyG's GAE, with the one method that ``evaluate`` needs."""

    def get_embedding(self, edge_index: torch.Tensor) -> torch.Tensor:
        return self.encode(train.x, edge_index)


def measure(model: torch.nn.Module, part: Data) -> list[float]:
    metrics = evaluate(model, part)
    return [metrics[name] for name in ("auc", "ap", "recall@20")]


gae = Encoder(GCN(train.num_features, 128, num_layers=2, out_channels=64))
optimizer = torch.optim.Adam(gae.parameters(), lr=0.01)
rounds = []
for _ in range(20):
    for _ in range(5):
        optimizer.zero_grad()
        gae.recon_loss(gae.get_embedding(train.edge_index), train.pos_edge_label_index).backward()
        optimizer.step()
    rounds.append((measure(gae, valid), measure(gae, test)))

print("model     AUC   AP    Recall@20")
# GAE's round is chosen by its validation AUC.
for name, figures in (("GAE", max(rounds)[1]), ("LightGCN", measure(trainer.model, test))):
    print(f"{name:9}", *(f"{figure:.3f}" for figure in figures))
