"""LGConv in a heterogeneous model whose items have features. The data is synthetic."""

import torch
from torch import Tensor
from torch_geometric.nn import HeteroConv

from tgl_lightgcn import Config, LGConv, Trainer, evaluate
from tgl_lightgcn.datasets import Synthetic

RATES, RATED_BY = ("user", "rates", "item"), ("item", "rated_by", "user")


class GenreModel(torch.nn.Module):
    """An item starts from its own embedding plus a projection of its features."""

    def __init__(self, num_users: int, item_features: Tensor, width: int = 64) -> None:
        super().__init__()
        self.register_buffer("item_features", item_features)
        self.users = torch.nn.Parameter(0.01 * torch.randn(num_users, width))
        self.items = torch.nn.Parameter(0.01 * torch.randn(len(item_features), width))
        self.project = torch.nn.Linear(item_features.size(1), width, bias=False)
        self.conv = HeteroConv({RATES: LGConv(), RATED_BY: LGConv()})

    def get_embedding(self, edge_index: Tensor) -> Tensor:
        """All that ``Trainer`` and ``evaluate`` ask for: the users' rows, then the items'."""
        edges = {RATES: edge_index, RATED_BY: edge_index.flip(0)}
        layers = [{"user": self.users, "item": self.items + self.project(self.item_features)}]
        for _ in range(2):
            layers.append(self.conv(layers[-1], edges))
        return torch.stack([torch.cat([x["user"], x["item"]]) for x in layers]).mean(0)


torch.manual_seed(0)
data = Synthetic()[0]
genres = [item.split("-")[0] for item in data["item"].ids]
features = torch.tensor([[float(own == genre) for genre in sorted({*genres})] for own in genres])

model = GenreModel(data["user"].num_nodes, features)
Trainer(data, Config(lr=0.01, l2=0, batch_size=4096, epochs=8), model).fit()
print(f"recall@20 {evaluate(model, data)['recall@20']:.4f}")
