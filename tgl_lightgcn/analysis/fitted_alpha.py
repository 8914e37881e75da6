"""Layer weights fitted on held-out edges."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .._checks import check_count
from ..datasets.edges import test_edges, train_edges
from ..nn import LightGCN
from ..nn.calling import graph_arguments
from ..ranking.any_model import evaluating
from ..training import Sampler

_TRIPLES = 1 << 16


def fit_alpha(model: LightGCN, data: HeteroData, steps: int = 200, seed: int = 0) -> Tensor:
    """The alpha ``[layers + 1]`` that minimises the BPR loss of held-out edges, for a fixed table.

    Apply it with ``model.alpha.copy_(...)``. The weights stay positive.

    Args:
        model: A trained model in the pair form.
        data: Its training edges, with validation edges, never test edges, as ``edge_label_index``.
        steps: The number of Adam steps.
        seed: Fixes the sampled triples.
    """
    x = model.embedding.weight
    train = train_edges(data)
    held = test_edges(data)
    if model.num_nodes != train.num_nodes or model.alpha.dim() != 1:
        raise ValueError(
            f"The model needs num_nodes={train.num_nodes} and one alpha for all nodes."
        )
    sampler = Sampler(held.pairs.to(x.device), held.num_nodes, _TRIPLES, by="edge", seed=seed)
    user, positive, negative = next(sampler.epoch(0))
    with evaluating(model):
        layers = model.get_layers(*graph_arguments(model, train.to(x.device).graph()))
        users, items = layers.transpose(0, 1).split(train.num_nodes)
        # A margin is quadratic in alpha, so each triple comes down to one small matrix.
        forms = users[user] @ (items[negative[:, 0]] - items[positive]).mT
    log_alpha = model.alpha.detach().clamp(min=1e-3).log().requires_grad_()
    optimizer = torch.optim.Adam([log_alpha], lr=0.05)
    with torch.enable_grad():
        for _ in range(check_count(steps, "steps")):
            optimizer.zero_grad()
            alpha = log_alpha.exp()
            torch.nn.functional.softplus(forms @ alpha @ alpha).mean().backward()
            optimizer.step()
    return log_alpha.detach().exp()
