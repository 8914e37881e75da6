"""Side data as parts of any ``LightGCN``: features in layer 0, and a matrix of several edge types.

A model that has them has ``node_types``. If its ``num_nodes`` is a dict too, it takes and gives
dicts by type. Otherwise it has one type, ``NODE``, and takes that type's features as ``x``.
"""

import math
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import Linear, ModuleDict, Parameter, ParameterDict
from torch_geometric.typing import EdgeType

from .._checks import check_count, check_type
from ..graph import Graph
from ..graph.autograd import propagate
from ..graph.blocks import Block, block_nodes, first_rows, with_reverses
from ..graph.cache import prepare
from ..graph.checks import check_device, check_shape, is_eager
from . import fast_path

NODE = "node"
Source: TypeAlias = EdgeType | str  # an edge type, or a node type that has features


class Layout(NamedTuple):
    """What a model reads, as the arguments of :class:`HeteroLightGCN` describe it."""

    num_nodes: dict[str, int]
    weights: dict[Source, Any]
    in_channels: dict[str, int]
    mirror: bool


class SidesOf(tuple[int, int]):
    """``(sources, targets)`` for the constructor of any subclass, with the ``layout`` that
    ``LightGCN`` takes when it is handed on.
    """

    layout: Layout


def add_side_data(model: Any, layout: Layout) -> None:
    """Give a ``LightGCN`` these parts."""
    node_types, weights, in_channels, mirror = layout
    model.node_types = node_types
    model.offsets = first_rows(node_types)
    model.weights = weights
    model.mirror = mirror
    model.learned_weights = ParameterDict()
    model.projections = ModuleDict()
    for source, weight in weights.items():
        if isinstance(weight, Parameter) and weight.numel() == 1:
            model.learned_weights[_name(source)] = weight
        if reads(model, source) and source not in node_types:
            block_nodes(source, node_types)
    model._first_weights = {name: w.item() for name, w in model.learned_weights.items()}
    table = model.embedding.weight
    for kind, width in in_channels.items():
        if kind not in node_types:
            raise ValueError(f"in_channels names {kind!r}, which is not in {list(node_types)}.")
        width = check_count(width, f"in_channels[{kind!r}]", 1)
        linear = Linear(width, table.size(1), bias=False, device=table.device)
        # ModuleDict's own setter refuses node types such as "items" and "type".
        model.projections._modules[kind] = linear.to(table.dtype)


def reset_side_data(model: Any) -> None:
    """Draw the projections anew, and put learned weights back to their start."""
    for projection in model.projections.values():
        projection.reset_parameters()
    for name, start in model._first_weights.items():
        model.learned_weights[name].detach().fill_(start)


def weight_of(model: Any, source: Source) -> Any:
    """The weight of an edge type, or of a node type's features: a number or a tensor."""
    weight = model.weights.get(source, 1.0)
    if isinstance(weight, Parameter) and _name(source) in model.learned_weights:
        return model.learned_weights[_name(source)].reshape(())
    if not (isinstance(weight, Real) and abs(weight) < math.inf):  # type: ignore[operator]
        raise ValueError(
            f"The weight of {source} must be a finite number, or a Parameter of one number that "
            f"is given to the constructor, not {weight!r}."
        )
    return weight


def reads(model: Any, source: Source) -> bool:
    weight = weight_of(model, source)
    return isinstance(weight, Tensor) or weight != 0


def typed_graph(
    model: Any,
    counts: dict[str, int],
    edges: Any,
    values: Mapping[Source, Tensor] | None = None,
    *,
    x_dict: Mapping[str, Tensor] | None = None,
    edge_weight_dict: Mapping[EdgeType, Tensor] | None = None,
) -> Graph:
    """A call's dicts as one graph with side data. ``values`` may be either last one."""
    given = {**(values or {}), **(x_dict or {}), **(edge_weight_dict or {})}
    if isinstance(edges, Graph) and edges.blocks and not given:
        return edges
    check_type(
        edges, "edge_index_dict", Mapping, "a dict by edge type", "Use data.edge_index_dict."
    )
    features = {kind: x for kind, x in given.items() if isinstance(kind, str)}
    if unknown := [kind for kind in given if kind not in edges and kind not in features]:
        raise ValueError(f"edge_weight_dict names {unknown}, which edge_index_dict lacks.")
    blocks = {}
    device = model.alpha.device
    for kind, index in edges.items():
        if reads(model, kind):
            num_nodes = block_nodes(kind, counts)
            try:
                blocks[kind] = prepare(index, given.get(kind), num_nodes, device)
            except (IndexError, TypeError, ValueError) as error:
                raise type(error)(f"In {kind}: {error}") from None
    first = next(iter(blocks.values())) if blocks else no_edges(0, device)
    return first.with_side_data(blocks, features)


def no_edges(num_nodes: Any, device: torch.device) -> Graph:
    return Graph.trusted(torch.empty(2, 0, dtype=torch.int32, device=device), None, num_nodes)


def blocks_of(model: Any, graph: Graph, counts: dict[str, int]) -> list[Block]:
    """The edge types that the model reads, with their weights and any reverses that it adds."""
    blocks = []
    for kind, edges in graph.blocks.items():
        if reads(model, kind):
            edges = prepare(edges, None, block_nodes(kind, counts), model.alpha.device)
            blocks.append(Block(kind[0], kind[2], edges, weight_of(model, kind)))
    lacking = [kind for kind in model.weights if kind not in graph.blocks and kind not in counts]
    if lacking := [kind for kind in lacking if reads(model, kind)]:
        warnings.warn(f"weights names {lacking}, which the graph lacks.", stacklevel=2)
    return with_reverses(blocks) if model.mirror else blocks


def with_features(
    model: Any, table: Tensor, counts: dict[str, int], x_dict: Mapping[str, Tensor]
) -> Tensor:
    r"""Layer 0, with :math:`w_t X_t W_t^\top` added to the rows of each type with features."""
    used = [kind for kind in model.projections if reads(model, kind)]
    if not model.projections and (given := [kind for kind in x_dict if reads(model, kind)]):
        raise ValueError(f"x_dict has features for {given}. Name their widths in in_channels.")
    parts = by_type(table, counts)
    for kind in used:
        name = f"x_dict[{kind!r}]" if isinstance(model.num_nodes, dict) else "x"
        if kind not in x_dict:
            raise ValueError(f"The model has features of {kind!r}, so pass them as {name}.")
        projected = _projected(model.projections[kind], x_dict[kind], parts[kind], name)
        parts[kind] = parts[kind] + weight_of(model, kind) * projected
    return torch.cat(list(parts.values())) if used else table


def by_type(table: Tensor, counts: dict[str, int]) -> dict[str, Tensor]:
    """Each node type's rows of ``table``."""
    sizes = list(counts.values())
    check_shape(table, "The table", sum(sizes), "F")
    return dict(zip(counts, table.split(sizes), strict=True))


def joined_ends(tables: Mapping[str, Tensor], edge_type: EdgeType) -> Tensor:
    """The rows of an edge type's sources, and then of any other targets."""
    source, _, target = edge_type
    return tables[source] if source == target else torch.cat([tables[source], tables[target]])


def _projected(projection: Any, x: Tensor, like: Tensor, name: str) -> Tensor:
    check_shape(x, name, like.size(0), getattr(projection, "in_features", "F"))
    check_device(x, like.device, name)
    on_kernels = is_eager() and like.itemsize >= 4 and fast_path.fits_kernels(like)
    if x.layout != torch.strided and on_kernels and fast_path.is_plain_linear(projection):
        matrix = prepare(x, None, (x.size(1), x.size(0)), x.device).matrix(None, False, like.dtype)
        return propagate(matrix, projection.weight.T)
    return projection(x.to(like.dtype))


def _name(source: Source) -> str:
    """A name for a parameter, which may hold no dot and be no attribute of a module."""
    return "__".join(source if isinstance(source, tuple) else (source, "x")).replace(".", "#")
