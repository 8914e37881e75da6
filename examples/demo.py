"""The plugin beside PyG, and then the recommender. The data is synthetic. `make demo` runs this."""

import ctypes
import platform
import time
from itertools import product

import pandas as pd
import torch
from torch_geometric.nn import LightGCN as PyGLightGCN
from torch_geometric.utils import to_undirected

from tgl_lightgcn import Interactions, LightGCN, Recommender
from tgl_lightgcn.datasets import Synthetic

STEPS = 12
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4

if platform.libc_ver()[0] == "glibc":
    # Let malloc keep freed memory. Otherwise page faults take most of PyG's time.
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)

data = Synthetic()[0]
users = data["user"].num_nodes
liked = data["user", "rates", "item"].edge_index + torch.tensor([[0], [users]])
edge_index = to_undirected(liked)


def train(model_class: type, steps: int) -> list[float]:
    """A loop as it is written for PyG. Returns the loss of each step."""
    torch.manual_seed(0)
    model = model_class(data.num_nodes, embedding_dim=64, num_layers=3)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    losses = []
    for batch in torch.randint(liked.size(1), (steps, 1024)):
        positive = liked[:, batch]
        negative = torch.stack([positive[0], torch.randint(users, data.num_nodes, batch.shape)])
        pairs = torch.cat([positive, negative], 1)
        loss = model.recommendation_loss(*model(edge_index, pairs).chunk(2), pairs.unique())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


print(f"1. The plugin: one loop of {STEPS} steps on {edge_index.size(1):,} edges, with each import")
print("   (the first run on a machine compiles the kernels, which is not timed)\n", flush=True)
rows = {}
for name, model_class in (("torch_geometric", PyGLightGCN), ("tgl_lightgcn", LightGCN)):
    train(model_class, 2)
    start = time.perf_counter()
    losses = train(model_class, STEPS)
    seconds = time.perf_counter() - start
    rows[name] = {"first loss": losses[0], "last loss": losses[-1], "seconds": seconds}
comparison = pd.DataFrame(rows).T
print(comparison.round({"seconds": 3}).to_string())
print("\nThis is PyG without torch.compile. docs/performance.md compares with PyG at its best.")

print("\n2. The recommender: a fit with no settings on a log of made-up listeners\n", flush=True)
log = Interactions.from_hetero_data(Synthetic(600, 360)[0])
moods = ["Blue", "Quiet", "Golden", "Electric", "Lonely", "Wild", "Distant", "Velvet"]
things = ["Night", "Train", "River", "Garden", "Letter", "Summer", "City", "Mirror", "Road"]
names = [f"{mood} {thing}" for mood, thing in product(moods, things)]
titles = [f"{names[29 * n % 71]} ({item.split('-')[0]})" for n, item in enumerate(log.item_ids)]
items = pd.DataFrame({"item": log.item_ids, "title": titles})
recommender = Recommender.fit(log, items=items, progress=False)
lists = recommender.recommend(["jazz-fan-001", "folk-fan-002"], k=5)
print(recommender.with_titles(lists).to_string(index=False))
