"""What a ``HeteroData`` holds beside the edges to predict, and how a model is given it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from ..graph import Graph
from ..graph.blocks import first_rows
from ..graph.checks import check_finite, check_shape, first_target
from ..nn.blend import Ranked
from ..nn.node_types import Layout, Source, reads
from .edges import Edges, edges_of_type
from .hetero_data import RATED_BY, RATES
from .leaks import without_copies, without_pairs


def layout_of(model: Any) -> Layout | None:
    """What ``model``, or the one that it ranks for, reads beside the edges to predict."""
    while isinstance(model, Ranked):
        model = model.model
    if not hasattr(model, "_first_weights"):
        return None
    projections = (part for part in model.projections.items() if reads(model, part[0]))
    widths = {kind: getattr(projection, "in_features", -1) for kind, projection in projections}
    return Layout(model.node_types, model.weights, widths, model.mirror)


@dataclass(frozen=True)
class SideData:
    """The target edges' own values and, for a model with side data, further edges and features."""

    edge_type: EdgeType = RATES
    edge_values: dict[str, Tensor] = field(default_factory=dict)  # edge_attr and time
    num_nodes: dict[str, int] = field(default_factory=dict)  # empty for any other model
    edges: dict[EdgeType, Edges] = field(default_factory=dict)
    x_dict: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def read(
        cls, data: HeteroData, edge_type: EdgeType, train: Edges, layout: Layout | None
    ) -> "SideData":
        """What ``data`` has for a model of this ``layout``, on the device of ``train``."""
        device = train.pairs.device
        values = {
            name: value.to(device)
            for name in ("edge_attr", "time")
            if isinstance(value := data[edge_type].get(name), Tensor)
            and value.shape[:1] == train.pairs.shape[1:]
        }
        if layout is None:
            return cls(edge_type, values)
        used = [kind for kind in _edge_types(data) if is_used(layout.weights, kind)]
        for kind in (end for one in (edge_type, *used) for end in one[::2]):
            if layout.num_nodes.get(kind) != data[kind].num_nodes:
                raise ValueError(
                    f"The model has num_nodes={layout.num_nodes}, and data[{kind!r}] has "
                    f"{data[kind].num_nodes} nodes. Use the data that the model was built for."
                )
        absent = {*layout.weights, *layout.in_channels} - {*used, *_feature_types(data)}
        if missing := [kind for kind in absent if is_used(layout.weights, kind)]:
            raise ValueError(f"The model reads the edges or features of {missing}. data has none.")
        edges = {kind: edges_of_type(data, kind).to(device) for kind in used if kind != edge_type}
        x_dict = {kind: _features(data, kind).to(device) for kind in layout.in_channels}
        edges = without_copies(edges, edge_type, train)
        return cls(edge_type, values, layout.num_nodes, edges, x_dict)

    def offsets(self, edges: Edges) -> tuple[int, int]:
        """The rows of the first user and the first item, in the model's table."""
        first = first_rows(self.num_nodes)
        (user, _, item) = self.edge_type
        return (first[user], first[item]) if first else (0, first_target(edges.num_nodes))

    def without(self, held: Edges) -> "SideData":
        """Leaves out the further edges that stand for one of the ``held`` pairs."""
        return replace(self, edges=without_pairs(self.edges, self.edge_type, held))

    def graph(self, whole: Edges, held: Tensor | None = None) -> Graph:
        """The graph of the edges that are not ``held``, with their values if they have ids."""
        train = whole.narrow(None if held is None else ~held)
        values = {k: v[train.e_id] for k, v in self.edge_values.items() if train.e_id is not None}
        graph = train.graph(**values, _owns_index=True)
        if not self.num_nodes:
            return graph
        blocks = {kind: edges.graph() for kind, edges in self.edges.items()}
        return graph.with_side_data({self.edge_type: graph} | blocks, self.x_dict)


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
        sources[kind] = reverse = next(chain(named, equal), None)
        if reverse:
            left.remove(reverse)
    return sources | dict.fromkeys(_feature_types(data))


def _edge_types(data: HeteroData) -> list[EdgeType]:
    return [kind for kind, store in data.edge_items() if "edge_index" in store]


def _feature_types(data: HeteroData) -> list[str]:
    return [kind for kind, store in data.node_items() if isinstance(store.get("x"), Tensor)]


def _features(data: HeteroData, kind: str) -> Tensor:
    x = data[kind].x.detach()
    name = f"data[{kind!r}].x"
    check_shape(x, name, data[kind].num_nodes, "F")
    check_finite(stored_values(x), name)
    return x


def stored_values(x: Tensor) -> Tensor:
    """A dense tensor itself, or the entries of a sparse one."""
    return x if x.layout == torch.strided else x.to_sparse_coo().coalesce().values()


def is_used(weights: Mapping[Source, Tensor | float], source: Source) -> bool:
    """Whether ``weights`` leave ``source`` in the model."""
    return isinstance(weight := weights.get(source, 1), Tensor) or bool(weight)


def _same_pairs(data: HeteroData, kind: EdgeType, reverse: EdgeType) -> bool:
    one = data[kind].edge_index
    other = data[reverse].edge_index.flip(0)
    keys = (((index[0].long() << 32) + index[1]).sort().values for index in (one, other))
    return one.shape == other.shape and torch.equal(*keys)
