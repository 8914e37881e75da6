"""How a ``HeteroData`` holds users, items and their edges. This module loads torch and PyG."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from ..graph.checks import check_index, check_pairs

RATES = ("user", "rates", "item")
RATED_BY = ("item", "rated_by", "user")


def build_data(
    user_ids: Collection[Any],
    item_ids: Collection[Any],
    edge_index: Any,
    edge_weight: Any = None,
    test: Any = None,
    events: Mapping[str, Any] | None = None,
) -> HeteroData:
    """The graph that data sets give and that training takes, from tensors or NumPy arrays."""
    data = HeteroData()
    for node_type, ids in (("user", user_ids), ("item", item_ids)):
        data[node_type].num_nodes, data[node_type].ids = len(ids), list(ids)

    def add_edges(forward: EdgeType, reverse: EdgeType, index: Any) -> None:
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


def find_edge_type(data: HeteroData, edge_type: EdgeType | None = None) -> EdgeType:
    """The edge type to predict: ``edge_type``, ``RATES``, or the only one from users or tested."""
    if not isinstance(data, HeteroData):
        raise TypeError(
            f"data must be a HeteroData, not a {type(data).__name__}. "
            "Use dataset[0] or Interactions.to_hetero_data()."
        )
    if (wanted := tuple(edge_type or RATES)) in data.edge_types:
        return wanted
    from_users = [kind for kind in data.edge_types if kind[0] == "user" != kind[2]]
    tested = [kind for kind in data.edge_types if "edge_label_index" in data[kind]]
    found = from_users if len(from_users) == 1 else tested
    if edge_type or len(found) != 1:
        raise ValueError(
            f"data needs the edge type {wanted}, and has {data.edge_types}. "
            "Name the one to predict as edge_type=."
        )
    return found[0]


def read_edges(
    data: HeteroData, edge_type: EdgeType | None = None, test: bool = False
) -> tuple[Tensor, Tensor | None, tuple[int, int]]:
    """The checked training edges, their weights, and the numbers of users and items.

    With ``test``, the edges are ``edge_label_index`` less the negative samples of ``edge_label``.
    """
    edge_type = find_edge_type(data, edge_type)
    store, name = data[edge_type], "edge_label_index" if test else "edge_index"
    if name not in store:
        raise ValueError(
            f"data[{edge_type}] has no {name} of test edges. Hold some out, for example with "
            "Interactions.split()."
            if test
            else f"data[{edge_type}] needs an {name} of training edges."
        )
    user, _, item = edge_type
    counts = (data[kind].num_nodes if kind in data.node_types else None for kind in (user, item))
    num_users, num_items = counts
    if num_users is None or num_items is None:
        raise ValueError(f"Set data[{user!r}].num_nodes and data[{item!r}].num_nodes.")
    check_pairs(index := store[name], name)
    index = index.as_tensor() if isinstance(index, EdgeIndex) else index
    check_index(index[0], num_users, f"{name}[0]")
    check_index(index[1], num_items, f"{name}[1]")
    if test and "edge_label" in store:
        index = index[:, store.edge_label > 0]
    weight = None if test else store.get("edge_weight")
    return index, None if weight is None else weight.detach(), (num_users, num_items)


def read_ids(data: HeteroData, edge_type: EdgeType | None = None) -> list[Sequence[Any]]:
    """The users' and the items' own ids, or else their positions."""
    stores = (data[node_type] for node_type in find_edge_type(data, edge_type)[::2])
    return [store.get("ids", range(store.num_nodes)) for store in stores]
