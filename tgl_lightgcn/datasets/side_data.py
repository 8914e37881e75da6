"""What a ``HeteroData`` holds beside the edges to predict, and how a model is given it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph import Graph
from ..graph.blocks import EdgeType, HeteroGraph, block_nodes, first_rows
from ..graph.checks import check_finite
from ..nn import HeteroLightGCN
from ..nn.calling import Wrapper
from .edges import Edges, train_edges
from .hetero_data import RATED_BY, RATES

Source = EdgeType | str  # a further edge type, or a node type that has features


class Layout(NamedTuple):
    """The arguments of a :class:`HeteroLightGCN` that say which data it reads."""

    num_nodes: dict[str, int]
    weights: dict[Any, Any]
    in_channels: dict[str, int]

    @classmethod
    def of(cls, model: torch.nn.Module) -> "Layout | None":
        """The layout of the ``HeteroLightGCN`` that ``model`` is or wraps, if there is one."""
        while not isinstance(model, HeteroLightGCN):
            if not isinstance(model, Wrapper):
                return None
            model = model.model
        parts = (part for part in model.projections.items() if _is_used(model.weights, part[0]))
        widths = {kind: getattr(projection, "in_features", -1) for kind, projection in parts}
        return cls(model.num_nodes, model.weights, widths)


@dataclass(frozen=True)
class SideData:
    """The target edges' own values and, for a ``HeteroLightGCN``, further edges and features."""

    edge_type: EdgeType = RATES
    edge_values: dict[str, Tensor] = field(default_factory=dict)  # e_id, edge_attr and time
    num_nodes: dict[str, int] = field(default_factory=dict)  # empty for any other model
    edges: dict[EdgeType, Edges] = field(default_factory=dict)
    x_dict: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def read(cls, data: HeteroData, edge_type: EdgeType, layout: Layout | None) -> "SideData":
        """What ``data`` has for a model of this ``layout``."""
        store = data[edge_type]
        values = {name: store.get(name) for name in ("edge_attr", "time")}
        values = {name: value for name, value in values.items() if isinstance(value, Tensor)}
        values = {k: v for k, v in values.items() if v.shape[:1] == store.edge_index.shape[1:]}
        if layout is None:
            return cls(edge_type, values)
        used = [kind for kind in _edge_types(data) if _is_used(layout.weights, kind)]
        for kind in {end for source, _, target in (edge_type, *used) for end in (source, target)}:
            if layout.num_nodes.get(kind) != data[kind].num_nodes:
                raise ValueError(
                    f"The model has num_nodes={layout.num_nodes}, and data[{kind!r}] has "
                    f"{data[kind].num_nodes} nodes. Use the data that the model was built for."
                )
        named = (kind for kind in layout.weights if _is_used(layout.weights, kind))
        sources = {*used, *_feature_types(data)}
        if missing := [kind for kind in (*named, *layout.in_channels) if kind not in sources]:
            raise ValueError(f"The model reads the edges or features of {missing}. data has none.")
        edges = {kind: train_edges(data, kind) for kind in used if kind != edge_type}
        x_dict = {kind: _features(data, kind) for kind in layout.in_channels}
        return cls(edge_type, values, layout.num_nodes, edges, x_dict)

    def to(self, device: torch.device) -> "SideData":
        moved: dict[str, Any] = {
            name: {key: value.to(device) for key, value in getattr(self, name).items()}
            for name in ("edge_values", "edges", "x_dict")
        }
        return replace(self, **moved)

    def with_edge_ids(self, edges: Edges) -> "SideData":
        """Adds ``e_id``, by which a model knows which of these ``edges`` it was given."""
        e_id = torch.arange(edges.pairs.size(1), device=edges.pairs.device)
        return replace(self, edge_values={**self.edge_values, "e_id": e_id})

    def offsets(self, edges: Edges) -> tuple[int, int]:
        """The rows of the first user and the first item, in the model's table."""
        first, (user, _, item) = first_rows(self.num_nodes), self.edge_type
        return (first[user], first[item]) if first else (0, edges.num_nodes[0])

    def without(self, mask: Tensor, held: Edges) -> "SideData":
        """Leaves out the ``held`` pairs, which ``mask`` marks, in every edge type between them."""
        ends, edges = self.edge_type[::2], dict(self.edges)
        for own_ends, pairs in ((ends, held.pairs), (ends[::-1], held.pairs.flip(0))):
            for kind, own in edges.items():
                if kind[::2] == own_ends:
                    keys = Edges(pairs, None, own.num_nodes).keys()
                    edges[kind] = own.where(~torch.isin(own.keys(), keys))
        values = {name: value[~mask] for name, value in self.edge_values.items()}
        return replace(self, edge_values=values, edges=edges)

    def graph(self, whole: Edges, held: Tensor | None = None) -> Graph:
        """The user to item graph without the ``held`` edges. Its context is the side data."""
        train = whole.narrow(None if held is None else ~held)
        graph = Graph(
            train.pairs, train.weight, train.num_nodes, **self.edge_values, _owns_index=True
        )
        if self.num_nodes:
            blocks = {
                kind: Graph(edges.pairs, edges.weight, block_nodes(kind, self.num_nodes))
                for kind, edges in {self.edge_type: train, **self.edges}.items()
            }
            graph.context = HeteroGraph(blocks, self.num_nodes, self.x_dict)
        return graph


def side_sources(data: HeteroData, edge_type: EdgeType) -> dict[Source, EdgeType | None]:
    """Each edge type that is no other's reverse, with its own reverse, and each type with ``x``.

    ``edge_type`` comes first.
    """
    sources: dict[Source, EdgeType | None] = {}
    left = sorted(_edge_types(data), key=lambda kind: (kind != edge_type, kind[1][:4] == "rev_"))
    while left:
        kind = left.pop(0)
        opposite = [other for other in left if other[::-2] == kind[::2]]
        named = [o for o in opposite if o[1] == f"rev_{kind[1]}" or (kind, o) == (RATES, RATED_BY)]
        equal = (other for other in opposite if _same_pairs(data, kind, other))
        sources[kind] = reverse = named[0] if named else next(equal, None)
        left = [other for other in left if other != reverse]
    return sources | dict.fromkeys(_feature_types(data))


def _edge_types(data: HeteroData) -> list[EdgeType]:
    return [kind for kind, store in data.edge_items() if "edge_index" in store]


def _feature_types(data: HeteroData) -> list[str]:
    return [kind for kind, store in data.node_items() if isinstance(store.get("x"), Tensor)]


def _features(data: HeteroData, kind: str) -> Tensor:
    x, count, name = data[kind].x.detach(), data[kind].num_nodes, f"data[{kind!r}].x"
    if x.dim() != 2 or len(x) != count:
        raise ValueError(f"{name} must have shape [{count}, F], not {list(x.shape)}.")
    check_finite(x if x.layout == torch.strided else x.to_sparse_coo().coalesce().values(), name)
    return x


def _is_used(weights: Mapping[Any, Any], source: Source) -> bool:
    return isinstance(weight := weights.get(source, 1), Tensor) or bool(weight)


def _same_pairs(data: HeteroData, kind: EdgeType, reverse: EdgeType) -> bool:
    one, other = data[kind].edge_index, data[reverse].edge_index.flip(0)
    keys = (((index[0].long() << 32) + index[1]).sort().values for index in (one, other))
    return one.shape == other.shape and torch.equal(*keys)
