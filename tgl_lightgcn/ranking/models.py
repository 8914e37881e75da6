"""What training and evaluation ask of a model, whoever wrote it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..data import Edges
from ..graph import Graph, edges, mirrored
from ..nn import Blend, GraphFilter, LightGCN


class Computed(torch.nn.Module):
    """Stands in for a model whose final embeddings, ``[users + items, F]``, are at hand."""

    def __init__(self, final: Tensor) -> None:
        super().__init__()
        self.get_embedding = lambda _: final


def check_module(model: Any) -> None:
    """Require a torch module."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"model must be a torch module, not a {type(model).__name__}. A baseline comes from "
            "baselines.build(name, ...), and a Recommender has an evaluate method of its own."
        )


def graph_arguments(model: Any, train: Edges, graph: Graph) -> tuple[Any, ...]:
    """The arguments that give ``model`` the training graph.

    A model whose ``num_nodes`` is one count, like PyG's, gets the mirrored edges, users first.
    """
    num_nodes = getattr(model, "num_nodes", train.num_nodes)
    if num_nodes not in (train.num_nodes, sum(train.num_nodes)):
        raise ValueError(
            f"The model has num_nodes={num_nodes}, and the data has {train.num_nodes[0]} users and "
            f"{train.num_nodes[1]} items. Use the data that the model was built for."
        )
    graph = mirrored(graph) if isinstance(num_nodes, int) else graph
    if type(model) in (LightGCN, Blend, GraphFilter, Computed):
        return (graph,)
    index, weight = edges(graph)
    return (index.long(),) if weight is None else (index.long(), weight)


def final_embeddings(model: Any, arguments: tuple[Any, ...], num_nodes: tuple[int, int]) -> Tensor:
    """``model.get_embedding``, held to its shape."""
    if not hasattr(model, "get_embedding"):
        raise TypeError(f"A {type(model).__name__} has no get_embedding(edge_index) method.")
    out = model.get_embedding(*arguments)
    if out.dim() != 2 or len(out) != sum(num_nodes):
        raise ValueError(f"get_embedding must give [{sum(num_nodes)}, F], not {list(out.shape)}.")
    return out


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode and no gradients, with each module's mode put back afterwards."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
