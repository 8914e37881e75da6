"""A variational autoencoder over users' item rows."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Dropout, Linear, Sequential, Tanh
from torch_geometric.typing import OptTensor

from .. import kernels
from .._checks import check_count
from ..graph.cache import prepare
from ..graph.checks import check_sides, index_vector
from ..graph.graph import Adjacency


class MultVAE(torch.nn.Module):
    r"""`Mult-VAE <https://arxiv.org/abs/1802.05814>`_ (Liang et al., 2018).

    .. math::
        -\sum_i r_i \log \mathrm{softmax}(f(\mathbf{z}))_i
        + \beta \, \mathrm{KL}\big(q(\mathbf{z} \mid \mathbf{r}) \,\|\, \mathcal{N}(0, I)\big)

    Its epoch is one pass over the users, so of a ``Config`` it uses only the optimiser's and the
    schedule's settings.

    Args:
        num_nodes: ``(users, items)``.
        hidden: The width of the encoder's and the decoder's hidden layer.
        latent: The width of :math:`\mathbf{z}`.
        dropout: The share of the input that is dropped while training.
        beta: The value that :math:`\beta` rises to, linearly from 0.
        anneal_steps: The number of steps that this takes.
        batch_size: Users in a step.

    Example:
        >>> score = MultVAE((2, 3), 8, 4).eval().scorer(torch.tensor([[0, 1], [0, 2]]))
        >>> score(torch.tensor([1])).shape
        torch.Size([1, 3])
    """

    steps: Tensor

    def __init__(
        self,
        num_nodes: tuple[int, int],
        hidden: int = 600,
        latent: int = 200,
        dropout: float = 0.5,
        beta: float = 0.2,
        anneal_steps: int = 2000,
        batch_size: int = 512,
    ) -> None:
        super().__init__()
        self.num_nodes = check_sides(num_nodes)
        self.beta = beta
        self.anneal_steps = check_count(anneal_steps, "anneal_steps", 1)
        self.batch_size = check_count(batch_size, "batch_size", 1)
        items = self.num_nodes[1]
        self.encoder = Sequential(
            Dropout(dropout), Linear(items, hidden), Tanh(), Linear(hidden, 2 * latent)
        )
        self.decoder = Sequential(Linear(latent, hidden), Tanh(), Linear(hidden, items))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The logits ``[B, items]`` and the KL terms ``[B]`` of item rows ``[B, items]``."""
        mean, log_variance = self.encoder(F.normalize(rows)).chunk(2, 1)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean
        return self.decoder(z), (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2

    def epoch_losses(
        self, edge_index: Adjacency, edge_weight: OptTensor = None
    ) -> Iterator[Tensor]:
        """The loss of each batch of users, in random order."""
        rows_of = self._rows(edge_index, edge_weight)
        order = torch.randperm(self.num_nodes[0], device=self.steps.device)
        for users in order.split(self.batch_size):
            rows = rows_of(users)
            logits, divergence = self(rows)
            beta = self.beta * (self.steps / self.anneal_steps).clamp(max=1)
            self.steps += 1
            yield (beta * divergence - (rows * logits.log_softmax(1)).sum(1)).mean()

    def scorer(
        self, edge_index: Adjacency, edge_weight: OptTensor = None
    ) -> Callable[[Tensor], Tensor]:
        """A function from users ``[B]`` to their scores ``[B, items]``."""
        rows_of = self._rows(edge_index, edge_weight)
        return lambda users: self(rows_of(users))[0]

    def get_embedding(self, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """``[users + items, hidden + 1]``, whose inner products are the scores with no sampling."""
        rows_of = self._rows(edge_index, edge_weight)
        everyone = torch.arange(self.num_nodes[0], device=self.steps.device)
        hidden = []
        for users in everyone.split(self.batch_size):
            mean = self.encoder(F.normalize(rows_of(users))).chunk(2, 1)[0]
            hidden.append(F.pad(self.decoder[:-1](mean), (0, 1), value=1))
        return torch.cat([*hidden, torch.column_stack([*self.decoder[-1].parameters()])])

    def _rows(self, edge_index: Adjacency, edge_weight: OptTensor) -> Callable[[Tensor], Tensor]:
        like = next(self.parameters())
        seen = prepare(edge_index, edge_weight, self.num_nodes, like.device).by_source()

        def rows_of(users: Tensor) -> Tensor:
            users = index_vector(users, seen.num_rows, "users", like.device)
            return kernels.dense_rows(seen, users).to(like.dtype).contiguous()

        return rows_of
