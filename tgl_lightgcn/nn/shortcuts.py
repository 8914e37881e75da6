"""The one place that decides whether a shortcut may be taken: only where nobody could tell.

A shortcut skips calls that PyG's code makes. A user could tell through an override on the class or
the instance, a hook, a parametrisation or a changed attribute. Each check reads the module as it is
now, so a change made after construction counts. Neither torch nor PyG has a public way to ask
whether a hook is registered, so their private lists are read here, and nowhere else.
"""

import inspect
from types import MethodType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Embedding, Module, Parameter
from torch.nn.modules import module as torch_module
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import OptTensor

from ..graph import Graph, Matrix, edges, is_eager, is_recording, matrix_of, mirrored
from ..graph.checks import has_tangent

SPARSE_PRODUCT_DEVICES = ("cpu", "cuda")  # others, such as Apple's MPS, have no CSR product
_HOOKED_STAGES = ("propagate", "message", "aggregate", "message_and_aggregate")
_STAGE_HOOKS = [(s, f"_{s}_forward_pre_hooks", f"_{s}_forward_hooks") for s in _HOOKED_STAGES]
_AGGR_NAMES = {
    SumAggregation: ("add", "sum", "SumAggregation()"),
    MeanAggregation: ("mean", "MeanAggregation()"),
}
_Class = TypeVar("_Class", bound=type)


class Form(NamedTuple):
    """Layers that are no more than powers of one matrix, in the terms of ``matrix_of``."""

    powers: tuple[float, float] | None
    flip: bool
    alpha: list[float]


def stock(cls: _Class) -> _Class:
    """Record a class's methods as they are shipped, so that any later replacement shows."""
    cls._stock_methods = _methods(cls)  # type: ignore[attr-defined]
    return cls


def overrides(module: Any, name: str) -> bool:
    """Whether the method ``name`` is anything but the one that a :func:`stock` class ships."""
    shipped = getattr(type(module), "_stock_methods", {}).get(name)
    return name in module.__dict__ or shipped is None or getattr(type(module), name) is not shipped


def own_propagate(conv: Any) -> bool:
    """:func:`overrides` for ``propagate``, which PyG itself replaces with generated code."""
    if not isinstance(conv.propagate, MethodType):
        return True
    method = conv.propagate.__func__
    generated = method.__module__.endswith("_propagate") and not hasattr(method, "__wrapped__")
    return not (generated or method is conv._stock_methods["propagate"])


def is_hooked(module: Module) -> bool:
    """Whether calling the module runs a hook, its own or a global one."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def sees_calls(conv: Any) -> bool:
    """Whether code other than ``LGConv``'s sees the arguments of a call to this layer."""
    if not hasattr(conv, "_powers"):  # any callable may stand in a model's ``convs``
        return True
    return overrides(conv, "forward") or overrides(conv, "__call__") or is_hooked(conv)


def changed_stages(conv: Any) -> list[str]:
    """The stages of an ``LGConv``'s message passing that are overridden, hooked or explained."""
    own, aggregation = conv.__dict__, conv.aggr_module
    changed = [stage for stage, before, after in _STAGE_HOOKS if own[before] or own[after]]
    changed += [stage for stage in (*_HOOKED_STAGES[1:], "update") if overrides(conv, stage)]
    if own_propagate(conv):
        changed.append("propagate")
    if conv.explain:
        changed.append("message")
    if aggregation is not None and (is_hooked(aggregation) or "forward" in aggregation.__dict__):
        changed.append("aggregation")
    return changed


def reduction(conv: Any) -> str | None:
    """``"sum"`` or ``"mean"`` if an ``LGConv``'s message passing is that one sparse product."""
    kind = type(conv.aggr_module)
    # PyG aggregates by ``aggr`` for a sparse matrix, and by ``aggr_module`` for a list of edges.
    if conv.aggr not in _AGGR_NAMES.get(kind, ()) or changed_stages(conv):
        return None
    return "sum" if kind is SumAggregation else "mean"


def fits_kernels(x: Tensor, weight: OptTensor = None) -> bool:
    """Whether the sparse product can take these features and edge weights, and lose nothing."""
    if x.device.type not in SPARSE_PRODUCT_DEVICES or not x.is_floating_point():
        return False
    return is_recording() or (type(x) in (Tensor, Parameter) and not has_tangent(weight))


def layers_of(model: Any) -> list[Any]:
    """The layers that a ``LightGCN`` runs: as in PyG, the first ``num_layers`` of ``convs``."""
    convs, count = list(model.convs), model.num_layers
    if count > min(len(convs), len(model.alpha) - 1):
        raise IndexError(
            f"num_layers={count} needs {count} convs and {count + 1} weights in alpha, and the "
            f"model has {len(convs)} and {len(model.alpha)}. Extend them too."
        )
    return convs[: max(0, count)]


def as_polynomial(model: Any, x: Tensor, graph: Graph) -> tuple[Matrix, list[float]] | None:
    """A ``LightGCN``'s one matrix and coefficients, if its layers are no more than its powers."""
    weight = edges(graph)[1]
    if not (is_eager() and fits_kernels(x, weight)) or (form := _form(model, x)) is None:
        return None
    if weight is not None and torch.promote_types(x.dtype, weight.dtype) != x.dtype:
        return None
    whole = mirrored(graph) if isinstance(graph.num_nodes, tuple) else graph
    if whole.num_nodes != len(x):
        return None
    return matrix_of(whole, form.powers, form.flip, x.dtype), form.alpha


def is_stock(model: Any) -> bool:
    """Whether ``model`` is of a :func:`stock` class itself, with no method changed or added.

    Only such a model may be handed a :class:`Graph` where its user would pass an ``edge_index``.
    """
    cls = type(model)
    if "_stock_methods" not in vars(cls) or is_hooked(model):
        return False
    return _methods(cls) == cls._stock_methods and not any(map(callable, vars(model).values()))


def graph_arguments(model: Any, graph: Graph) -> tuple[Any, ...]:
    """The arguments that give any model the user to item ``graph``.

    A model whose ``num_nodes`` is one count, like PyG's, gets the mirrored edges, users first.
    """
    if isinstance(getattr(model, "num_nodes", None), int) and isinstance(graph.num_nodes, tuple):
        graph = mirrored(graph)
    if is_stock(model):
        return (graph,)
    index, weight = graph.edge_index, graph.edge_weight
    return (index,) if weight is None else (index, weight)


def fused_form(model: Any) -> Form | None:
    """A ``LightGCN``'s form, if training may update its table without autograd."""
    if not is_stock(model) or dict(model.named_children()).keys() != {"convs", "embedding"}:
        return None
    if model.edge_dropout or not _is_plain_table(model.embedding):
        return None
    table, count = model.embedding.weight, model.num_nodes
    if not fits_kernels(table) or len(table) != (sum(count) if isinstance(count, tuple) else count):
        return None
    with torch.enable_grad():
        return _form(model, table)


def _methods(cls: type) -> dict[str, Any]:
    # No shortcut skips making a module, and torch.compile replaces those methods on all modules.
    found = inspect.getmembers(cls, inspect.isfunction)
    return {name: method for name, method in found if name not in ("__init__", "__setstate__")}


def _form(model: Any, x: Tensor) -> Form | None:
    convs, alpha = layers_of(model), model.alpha
    if x.dim() != 2 or x.itemsize < 4 or not isinstance(alpha, Tensor) or alpha.dim() != 1:
        return None
    if (alpha.requires_grad and torch.is_grad_enabled()) or has_tangent(alpha):
        return None
    for conv in convs:
        if sees_calls(conv) or reduction(conv) != "sum" or conv.node_dim not in (-2, 0):
            return None
    kinds = {(conv._powers if conv.normalize else None, conv.flow) for conv in convs}
    if len(kinds) > 1:
        return None
    powers, flow = kinds.pop() if kinds else ((0.5, 0.5), "source_to_target")
    return Form(powers, flow == "target_to_source", alpha.tolist()[: len(convs) + 1])


def _is_plain_table(embedding: Any) -> bool:
    # A parametrisation changes the class; pruning makes the weight a computed tensor.
    if type(embedding) is not Embedding or type(table := embedding.weight) is not Parameter:
        return False
    options = embedding.max_norm is not None or embedding.padding_idx is not None
    options = options or embedding.sparse or embedding.scale_grad_by_freq
    hooked = table._backward_hooks or table._post_accumulate_grad_hooks or is_hooked(embedding)
    changed = options or hooked or "forward" in vars(embedding)
    return table.requires_grad and table.is_contiguous() and not changed
