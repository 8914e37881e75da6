"""Do friends, views and item features help? A table over three seeds, on synthetic data."""

from statistics import mean, stdev

import torch

from tgl_lightgcn import Config, Trainer, evaluate
from tgl_lightgcn.datasets import Synthetic

BUYS, VIEWS, KNOWS = ("user", "rates", "item"), ("user", "views", "item"), ("user", "knows", "user")

# Two thirds of the edges become views. Friends share a genre, and an item's features are its genre.
torch.manual_seed(0)
data = Synthetic(600, 400, 9000)[0].edge_type_subgraph([BUYS])
edges = data[BUYS].edge_index
bought = torch.rand(edges.size(1)) < 1 / 3
data[BUYS].edge_index, data[VIEWS].edge_index = edges[:, bought], edges[:, ~bought]
genres = sorted({name.split("-")[0] for name in data["item"].ids})
of_user, of_item = (
    torch.tensor([genres.index(name.split("-")[0]) for name in data[kind].ids])
    for kind in ("user", "item")
)
data[KNOWS].edge_index = ((of_user[:, None] == of_user) & (torch.rand(600, 600) < 0.03)).nonzero().T
data["item"].x = torch.nn.functional.one_hot(of_item).float()

sides = {"nothing": [], "friends": [KNOWS], "views": [VIEWS], "features": ["item"], "all": "all"}
for name, side in sides.items():
    scores = []
    for seed in range(3):
        config = Config.preset("auto", embedding_dim=32, seed=seed, split_seed=0)
        trainer = Trainer(data, config, edge_type=BUYS, side=side)
        trainer.fit(progress=False)
        scores.append(evaluate(trainer.model, data)["ndcg@20"])
        side = trainer.side_weights  # chosen on validation edges, once for all seeds
    print(f"with {name:9} NDCG@20 {mean(scores):.4f} ± {stdev(scores):.4f}")
