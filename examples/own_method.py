"""Two new losses and a new method, each beside plain LightGCN. The data is synthetic."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tgl_lightgcn import Config, Graph, LightGCN, Trainer, evaluate
from tgl_lightgcn.datasets import Synthetic
from tgl_lightgcn.nn import bpr_loss, info_nce
from tgl_lightgcn.training import Batch, Negatives


def hinge(user: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """A margin on cosines. Each argument is [batch, width]."""
    margin = F.cosine_similarity(user, positive) - F.cosine_similarity(user, negative)
    return (0.5 - margin).relu().mean()


class CorrectedSoftmax(torch.nn.Module):
    """A softmax that corrects for how its negatives are drawn, and learns its temperature."""

    negatives = Negatives(64, shared=True, power=0.75)

    def __init__(self) -> None:
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(5.0))

    def forward(
        self, user: Tensor, positive: Tensor, negative: Tensor, batch: Batch, log_q: Tensor
    ) -> Tensor:
        user, positive, negative = (F.normalize(x, dim=-1) for x in (user, positive, negative))
        own = self.scale * (user * positive).sum(1) - log_q[batch.positive]
        runs = user.unflatten(0, (len(negative), -1))  # each run shares a row of negatives
        others = self.scale * runs @ negative.mT - log_q[batch.negative][:, None]
        return F.softplus(others.logsumexp(2).flatten() - own).mean()


class TwoHopContrast(LightGCN):
    """BPR, and InfoNCE between each node's output and its own second layer."""

    def __init__(self, num_nodes: tuple[int, int], strength: float = 0.1, **kwargs: Any) -> None:
        super().__init__(num_nodes, **kwargs)
        self.strength = strength

    def batch_loss(self, batch: Batch, graph: Graph) -> dict[str, Tensor]:
        rows = torch.cat(batch.rows(graph.first_item))  # users, positives, negatives
        final, second = self.embed(graph, rows=rows, layers=[2])
        contrast = info_nce(final, second, temperature=0.2, ids=rows)
        return {"bpr": bpr_loss(*final.chunk(3)), "contrast": self.strength * contrast}


data = Synthetic(600, 400, 12_000)[0]
config = Config.preset("paper", epochs=6, lr=0.02, batch_size=1024)
trainers = {
    "LightGCN": Trainer(data, config),
    "a new loss": Trainer(data, config, loss=hinge),
    "a loss with parameters": Trainer(data, config, loss=CorrectedSoftmax()),
    "a new method": Trainer(data, config, TwoHopContrast),
}
for name, trainer in trainers.items():
    trainer.fit(progress=False)
    metrics = evaluate(trainer.model, data, popularity=True)
    print(f"{name}: coverage@20 {metrics['coverage@20']:.2f} recall@20 {metrics['recall@20']:.4f}")
