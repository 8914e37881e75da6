"""``Trainer``'s argument ``side``: which further edges and features to use, and their weights."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from ..datasets.edges import Edges
from ..datasets.hetero_data import as_hetero, find_edge_type
from ..datasets.side_data import SideData, is_used, layout_of, side_sources, stored_values
from ..nn import HeteroLightGCN, LightGCN
from ..nn.node_types import Layout, Source
from .models import Maker, class_of

Side = str | Sequence[Source] | Mapping[Source, Any] | None
Sources = dict[Source, EdgeType | None]  # as side_sources gives them
Trials = list[list[tuple[float, int]]]
Weights = dict[Source, Any]  # None stands for a weight that is still to be chosen
# Rounds of weights to try, each with the gain on the best so far that it must show, in standard
# errors. The first round in which one passes is the last.
_TRIALS: Trials = [[(1 / 16, -1), (1 / 4, 2), (1.0, 2)], [(1 / 64, -1)]]
_TRIALS_OF_LEADING: Trials = [[(1.0, -1)], [(1 / 4, -1)], [(1 / 16, -1)]]


class SideSetup:
    """A run's side data, and the layout of a ``model`` that reads it beside the target ``edges``.

    ``weights`` are those that the user gave, and None for each that is open. ``trials`` has
    what to try for each of those.
    """

    def __init__(
        self,
        data: Data | HeteroData | Edges,
        model: torch.nn.Module | Maker | None,
        edge_type: EdgeType | None,
        side: Side,
        edges: Edges,
    ) -> None:
        self.data = SideData()
        self.weights = Weights()
        self._layout = None
        if not isinstance(data, Edges):
            data = as_hetero(data)
            edge_type = find_edge_type(data, edge_type)
            is_hetero = issubclass(class_of(model) or type(model), HeteroLightGCN)
            side = "all" if is_hetero and side is None else side
            sources = side_sources(data, edge_type)
            self.weights = _requested_weights(sources, edge_type, side)
            if own := layout_of(model):
                _set_weights(model, sources, edge_type, self.weights)
                self._layout = layout_of(model)
                self.weights = dict(own.weights)
            elif self.weights and isinstance(model, torch.nn.Module):
                raise TypeError(
                    f"side cannot reach a {type(model).__name__} that is already built. Pass its "
                    "class, or a HeteroLightGCN."
                )
            elif self.weights and not issubclass(class_of(model) or LightGCN, LightGCN):
                raise TypeError(f"side needs a LightGCN or a subclass of it, not {model}.")
            elif self.weights or is_hetero:
                self.weights |= getattr(model, "keywords", {}).get("weights") or {}
                self._layout = _layout_for(data, sources, edge_type, self.weights)
            self.data = SideData.read(data, edge_type, edges, self._layout)
        # Within one node type, its features lead the ids from the start.
        self.leading_features = self.data.edge_type[:1] if isinstance(edges.num_nodes, int) else ()
        self.trials = {k: self._trials(k) for k, weight in self.weights.items() if weight is None}

    def layout(self, chosen: list[float]) -> Layout | None:
        """That of the model to build, with the weights that :meth:`choose_weights` gave, if any."""
        if self._layout is None:
            return None
        # Copied, because a weight may be a Parameter, and a refit starts again.
        return self._layout._replace(
            weights=copy.deepcopy(self._layout.weights | self.filled(chosen))
        )

    def filled(self, chosen: list[float]) -> Weights:
        """``weights`` with the open ones filled in: as ``chosen``, or else at their first trial."""
        chosen = chosen or [rounds[0][0][0] for rounds in self.trials.values()]
        return self.weights | dict(zip(self.trials, chosen, strict=True))

    def choose_weights(self, score: Callable[[Weights], Tensor]) -> list[float]:
        """The open weights, one after another, by ``score``: each validation user's metric.

        The first weight stays unless it does harm, because validation cannot see all that a source
        is good for: new items, or a view of the item that is bought next. A larger one must help.
        """
        chosen = [0.0] * len(self.trials)
        best = score(self.filled(chosen))
        for n, rounds in enumerate(self.trials.values()):
            for trials in rounds:
                for weight, needed in () if chosen[n] else trials:
                    trial = chosen.copy()
                    trial[n] = weight
                    gain = (found := score(self.filled(trial))) - best
                    if gain.mean() * len(gain) ** 0.5 >= needed * gain.std(correction=0):
                        chosen = trial
                        best = found if gain.mean() > 0 else best
        return chosen

    def _trials(self, source: Source) -> Trials:
        """Features get the weights for rows of length 1."""
        rounds = _TRIALS_OF_LEADING if source in self.leading_features else _TRIALS
        length = _row_length(self.data.x_dict[source]) if isinstance(source, str) else 1
        return [[(float(f"{w / length:.3g}"), gain) for w, gain in trials] for trials in rounds]


def describe(weights: Weights) -> str:
    """The weights in a line, each under the name of its relation or node type."""
    parts = []
    for source, weight in weights.items():
        name = f"{source}.x" if isinstance(source, str) else source[1]
        parts.append(f"{name}={'learned' if isinstance(weight, Tensor) else weight}")
    return ", ".join(parts)


def _requested_weights(sources: Sources, edge_type: EdgeType, side: Any) -> Weights:
    """The sources that ``side`` names. If it is None, a warning names those that go unused."""
    others = [source for source in sources if source != edge_type]
    if side is None and others:
        names = [f"data[{one!r}].x" if isinstance(one, str) else str(one) for one in others]
        warnings.warn(
            f"Trainer uses the edges {edge_type} only, and not {', '.join(names)}. "
            "Pass side='all' to use them too, or side=[] to leave them out without this warning.",
            stacklevel=5,
        )
    forward = {reverse: source for source, reverse in sources.items() if reverse}
    if isinstance(side, str) or side in [*sources, *forward]:
        side = others if side == "all" else [side]
    weights: Weights = {}
    named = side if isinstance(side, Mapping) else dict.fromkeys(side or ())
    for source, weight in named.items():
        if source not in sources and source not in forward:
            raise ValueError(
                f"side names {source!r}, which is neither an edge type of data nor a node type "
                f"with x. Choose from {others}, or pass side='all'."
            )
        first = weights.setdefault(forward.get(source, source), weight)
        if first is not weight and first != weight:
            raise ValueError(f"side gives {source} and its reverse two weights. Give one.")
    return {k: weight for k, weight in weights.items() if k != edge_type or weight is not None}


def _layout_for(
    data: HeteroData, sources: Sources, edge_type: EdgeType, weights: Weights
) -> Layout:
    """The layout of a model that mirrors the target edges and the sources of ``weights``.

    Everything else gets the weight 0, so the model can be given the whole ``edge_index_dict``.
    """
    used = {edge_type: 1.0} | {k: 1.0 if w is None else w for k, w in weights.items()}
    used = {k: weight for k, weight in used.items() if is_used(used, k)}
    if edge_type not in used:
        raise ValueError(f"side gives the edges to predict, {edge_type}, the weight 0. Raise it.")
    ends = (end for kind in used for end in ([kind] if isinstance(kind, str) else kind[::2]))
    num_nodes = {kind: data[kind].num_nodes for kind in ends}
    widths = {kind: data[kind].x.size(-1) for kind in used if isinstance(kind, str)}
    return Layout(num_nodes, dict.fromkeys([*data.edge_types, *sources], 0.0) | used, widths, True)


def _set_weights(model: Any, sources: Sources, edge_type: EdgeType, weights: Weights) -> None:
    """Give a model that the user built these ``weights``, and 0 for what they leave out."""
    model.mirror = model.mirror or sources[edge_type] is None  # or no item would reach a user
    for source, reverse in sources.items():
        weight = weights.get(source, None if source == edge_type else 0.0)
        if weight is not None:
            model.weights |= dict.fromkeys(filter(None, (source, reverse)), weight)
        if reverse is not None and model.mirror:
            model.weights[reverse] = 0.0


def _row_length(x: Tensor) -> float:
    """The root mean square of the rows' lengths."""
    return float(stored_values(x).float().norm()) / len(x) ** 0.5 or 1.0
