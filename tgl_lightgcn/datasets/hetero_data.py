"""How a ``Data`` or a ``HeteroData`` holds the edges to predict, and their labels."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from .._checks import check_type
from ..graph.checks import NumNodes, check_index, check_pairs, sides
from ..nn.node_types import NODE

RATES = ("user", "rates", "item")
RATED_BY = ("item", "rated_by", "user")
LINKS = (NODE, "links", NODE)  # the one edge type of a Data
_LABELS = {"edge_label_index", "pos_edge_label_index"}
_OF_EDGES = ("edge_index", "edge_weight", "edge_attr", "time", "edge_label", "neg_edge_label_index")


def build_data(
    user_ids: Collection[object],
    item_ids: Collection[object],
    edge_index: Tensor | np.ndarray,
    edge_weight: Tensor | np.ndarray | None = None,
    test: Tensor | np.ndarray | None = None,
    events: Mapping[str, Tensor | np.ndarray] | None = None,
) -> HeteroData:
    """The graph that data sets give and that training takes, from tensors or NumPy arrays."""
    data = HeteroData()
    for node_type, ids in (("user", user_ids), ("item", item_ids)):
        data[node_type].num_nodes = len(ids)
        data[node_type].ids = list(ids)

    def add_edges(forward: EdgeType, reverse: EdgeType, index: Tensor | np.ndarray) -> None:
        if forward in data.edge_types:
            raise ValueError(f"The edge type {forward} holds the targets. Rename that event.")
        data[forward].edge_index = torch.as_tensor(index).long()
        data[reverse].edge_index = data[forward].edge_index.flip(0)

    add_edges(RATES, RATED_BY, edge_index)
    for name, index in (events or {}).items():
        add_edges(("user", name, "item"), ("item", f"rev_{name}", "user"), index)
    if edge_weight is not None:
        data[RATES].edge_weight = data[RATED_BY].edge_weight = torch.as_tensor(edge_weight)
    if test is not None:
        data[RATES].edge_label_index = torch.as_tensor(test).long()
    return data


def as_hetero(data: Data | HeteroData) -> HeteroData:
    """``data`` itself, or a ``Data`` as one node type and one edge type, with no copies."""
    if isinstance(data, HeteroData):
        return data
    check_type(
        data,
        "data",
        Data,
        "a Data or a HeteroData",
        "Use dataset[0] or Interactions.to_hetero_data().",
    )
    nodes = {"num_nodes": data.num_nodes, "x": data.x}
    edges = {name: data[name] for name in (*_OF_EDGES, *_LABELS) if name in data}
    return HeteroData({NODE: nodes, LINKS: edges})


def find_edge_type(data: HeteroData, edge_type: EdgeType | None = None) -> EdgeType:
    """The edge type to predict: ``edge_type``, ``RATES``, or the only one that could be meant."""
    if (wanted := tuple(edge_type or RATES)) in data.edge_types:
        return wanted
    labelled = [kind for kind in data.edge_types if _LABELS & {*data[kind]}]
    from_users = [kind for kind in data.edge_types if kind[0] == "user" != kind[2]]
    for found in (labelled, from_users, data.edge_types):
        if len(found) == 1 and not edge_type:
            return found[0]
    raise ValueError(
        f"data needs the edge type {wanted}, and has {data.edge_types}. "
        "Name the one to predict as edge_type=."
    )


def end_counts(data: HeteroData, edge_type: EdgeType) -> NumNodes:
    """The numbers of an edge type's sources and targets, or one if they are of one type."""
    counts = []
    for kind in dict.fromkeys(edge_type[::2]):
        if kind not in data.node_types or data[kind].num_nodes is None:
            raise ValueError(f"Set data[{kind!r}].num_nodes.")
        counts.append(data[kind].num_nodes)
    return counts[0] if len(counts) == 1 else (counts[0], counts[1])


def read_pairs(data: HeteroData, edge_type: EdgeType, name: str = "edge_index") -> Tensor:
    """The checked pairs that an edge type has under this name."""
    if name not in data[edge_type]:
        raise ValueError(
            f"data[{edge_type}] has no {name}. Training edges are its edge_index, and test edges "
            "its edge_label_index, which RandomLinkSplit or Interactions.split() can hold out."
        )
    check_pairs(index := data[edge_type][name], name)
    index = index.as_tensor() if isinstance(index, EdgeIndex) else index
    for side, count in enumerate(sides(end_counts(data, edge_type))):
        check_index(index[side], count, f"{name}[{side}]")
    return index


def read_labels(data: HeteroData, edge_type: EdgeType) -> tuple[Tensor, Tensor]:
    """The held-out edges and the sampled non-edges, in either form of ``RandomLinkSplit``."""
    store = data[edge_type]
    if "pos_edge_label_index" in store:
        edges = read_pairs(data, edge_type, "pos_edge_label_index")
        if "neg_edge_label_index" in store:
            return edges, read_pairs(data, edge_type, "neg_edge_label_index")
        return edges, edges[:, :0]
    pairs = read_pairs(data, edge_type, "edge_label_index")
    if "edge_label" not in store:
        return pairs, pairs[:, :0]
    is_edge = (store.edge_label > 0).unsqueeze(-1).flatten(1).any(1)
    return pairs[:, is_edge], pairs[:, ~is_edge]


def read_edges(
    data: Data | HeteroData, test: bool = False
) -> tuple[Tensor, Tensor | None, tuple[int, int]]:
    """The training edges and their weights, or the test edges; and the counts of their ends."""
    data = as_hetero(data)
    edge_type = find_edge_type(data)
    pairs = read_labels(data, edge_type)[0] if test else read_pairs(data, edge_type)
    weight = None if test else data[edge_type].get("edge_weight")
    return pairs, None if weight is None else weight.detach(), sides(end_counts(data, edge_type))


def read_ids(data: Data | HeteroData) -> list[Sequence[Any]]:
    """The users' and the items' own ids, or else their positions."""
    data = as_hetero(data)
    stores = (data[node_type] for node_type in find_edge_type(data)[::2])
    return [store.get("ids", range(store.num_nodes)) for store in stores]
