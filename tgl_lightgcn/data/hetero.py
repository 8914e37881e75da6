"""The one place that knows how a ``HeteroData`` holds users, items and their edges."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph import Graph, check_pairs, checked_index, to_edges

if TYPE_CHECKING:  # training does not load pandas
    from ..logs.events import Events
    from ..logs.interactions import Interactions

RATES = ("user", "rates", "item")
RATED_BY = ("item", "rated_by", "user")


class Edges(NamedTuple):
    """Checked user to item edges."""

    pairs: Tensor  # [2, edges]
    weight: Tensor | None
    num_nodes: tuple[int, int]
    time: Tensor | None = None  # [edges], only where training is to use it

    def graph(self) -> Graph:
        return Graph(self.pairs, self.weight, self.num_nodes)

    def keys(self) -> Tensor:
        """One int64 for each edge, which orders them by user and then by item."""
        return torch.add(self.pairs[1], self.pairs[0].long(), alpha=self.num_nodes[1])

    def where(self, mask: Tensor) -> "Edges":
        return self._map(lambda part: part[..., mask])

    def clone(self) -> "Edges":
        return self._map(torch.clone)

    def narrow(self) -> "Edges":
        """The same edges in half the memory."""
        return self._replace(pairs=self.pairs.int())

    def to(self, device: torch.device) -> "Edges":
        return self._map(lambda part: part.to(device))

    def recency(self) -> Tensor:
        """``n`` for each edge that is its user's n-th latest. Equal times share the least ``n``."""
        assert self.time is not None
        moments, age = self.time.neg().unique(return_inverse=True)
        first = self.pairs[0].long() * len(moments)
        ordered = age.add_(first).sort().values
        return torch.searchsorted(ordered, age) - torch.searchsorted(ordered, first) + 1

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Edges":
        weight, time = (
            part if part is None else function(part) for part in (self.weight, self.time)
        )
        return Edges(function(self.pairs), weight, self.num_nodes, time)


def edges_of(log: "Interactions | Events") -> Edges:
    """A log's distinct pairs. The tensors share the log's memory, so do not write to them."""
    events: Any = getattr(log, "_events", log)
    index, weight, num_nodes = events.pairs
    return Edges(
        torch.from_numpy(index), None if weight is None else torch.from_numpy(weight), num_nodes
    )


def to_hetero_data(
    train: Edges, test: Tensor | None, user_ids: Collection[Any], item_ids: Collection[Any]
) -> HeteroData:
    """The form that data sets give, and that training and evaluation take."""
    data = HeteroData()
    for node_type, ids in (("user", user_ids), ("item", item_ids)):
        data[node_type].num_nodes, data[node_type].ids = len(ids), list(ids)
    data[RATES].edge_index = train.pairs.long()
    data[RATED_BY].edge_index = data[RATES].edge_index.flip(0)
    if train.weight is not None:
        data[RATES].edge_weight = data[RATED_BY].edge_weight = train.weight
    if test is not None:
        data[RATES].edge_label_index = test.long()
    return data


def only_training(train: Edges) -> HeteroData:
    """The least that :func:`train_edges` reads, with no copy of the edges."""
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = train.num_nodes
    data[RATES].edge_index, data[RATES].edge_weight = train.pairs, train.weight
    return data


def train_edges(data: HeteroData) -> Edges:
    """``edge_index`` and ``edge_weight``. Nothing else of the edges is read."""
    store = data[_edge_type(data)]
    if "edge_index" not in store:
        raise ValueError(f"data[{_edge_type(data)}] needs an edge_index of training edges.")
    return _checked(data, store.edge_index, store.get("edge_weight"), "edge_index")


def test_edges(data: HeteroData) -> Edges:
    """``edge_label_index``, less the pairs that ``edge_label`` marks as negative samples."""
    store = data[_edge_type(data)]
    if "edge_label_index" not in store:
        raise ValueError(
            f"data[{_edge_type(data)}] has no edge_label_index of test edges. "
            "Hold some out, for example with Interactions.split()."
        )
    test = _checked(data, store.edge_label_index, None, "edge_label_index")
    return test.where(store.edge_label > 0) if "edge_label" in store else test


def ids_of(data: HeteroData) -> tuple[Sequence[Any], Sequence[Any]]:
    """The users' and the items' own ids, or else their positions."""
    users, items = (data[node_type] for node_type in _edge_type(data)[::2])
    return users.get("ids", range(users.num_nodes)), items.get("ids", range(items.num_nodes))


def _edge_type(data: HeteroData) -> tuple[str, str, str]:
    if not isinstance(data, HeteroData):
        raise TypeError(
            f"data must be a HeteroData, not a {type(data).__name__}. "
            "Use dataset[0] or Interactions.to_hetero_data()."
        )
    if RATES in data.edge_types:
        return RATES
    from_users = [kind for kind in data.edge_types if kind[0] == "user" != kind[2]]
    if len(from_users) != 1:
        raise ValueError(f"data needs the edge type {RATES}, and has {data.edge_types}.")
    return from_users[0]


def _checked(data: HeteroData, index: Tensor, weight: Tensor | None, name: str) -> Edges:
    user, _, item = _edge_type(data)
    counts = tuple(
        data[kind].num_nodes if kind in data.node_types else None for kind in (user, item)
    )
    if counts[0] is None or counts[1] is None:
        raise ValueError(f"Set data[{user!r}].num_nodes and data[{item!r}].num_nodes.")
    check_pairs(index, name)
    index = to_edges(index, None)[0]
    for side in (0, 1):
        checked_index(index[side], counts[side], f"{name}[{side}]")  # type: ignore[arg-type]
    return Edges(index, None if weight is None else weight.detach(), (counts[0], counts[1]))
