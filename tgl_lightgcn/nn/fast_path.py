"""Decides when a fast path may be taken: only if no hook, override or parametrisation is skipped.

A fast path skips calls that PyG's code makes. Each check reads the module as it is now, so a change
made after construction counts. Neither torch nor PyG has a public way to ask whether a hook is
registered, so their private lists are read here, and nowhere else.
"""

import inspect
from types import MethodType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module, Parameter
from torch.nn.modules import module as torch_module
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import OptTensor

from ..graph import Graph
from ..graph.checks import has_tangent, is_compiling, is_eager, total_nodes
from ..graph.matrix import Powers

SPARSE_PRODUCT_DEVICES = ("cpu", "cuda")  # others, such as Apple's MPS, have no CSR product
_HOOKED_STAGES = ("propagate", "message", "aggregate", "message_and_aggregate")
_STAGE_HOOKS = [(s, f"_{s}_forward_pre_hooks", f"_{s}_forward_hooks") for s in _HOOKED_STAGES]
_AGGR_NAMES = {
    SumAggregation: ("add", "sum", "SumAggregation()"),
    MeanAggregation: ("mean", "MeanAggregation()"),
}
_SETTINGS = ("alpha", "convs", "edge_dropout", "embedding", "num_layers")
_Class = TypeVar("_Class", bound=type)


class Form(NamedTuple):
    """A model that is a polynomial of one matrix, in the terms of :meth:`Graph.matrix`."""

    powers: Powers
    flip: bool
    alpha: list[float]
    dropout: float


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
    if not hasattr(conv, "owner_sides"):  # any callable may stand in a model's ``convs``
        return True
    return overrides(conv, "forward") or overrides(conv, "__call__") or is_hooked(conv)


def changed_stages(conv: Any) -> list[str]:
    """The stages of an ``LGConv``'s message passing that are overridden, hooked or explained."""
    own = conv.__dict__
    aggregation = conv.aggr_module
    changed = [stage for stage, before, after in _STAGE_HOOKS if own[before] or own[after]]
    changed += [stage for stage in (*_HOOKED_STAGES[1:], "update") if overrides(conv, stage)]
    if own_propagate(conv):
        changed.append("propagate")
    if conv.explain:
        changed.append("message")
    if aggregation is not None and (is_hooked(aggregation) or "forward" in aggregation.__dict__):
        changed.append("aggregation")
    return changed


def form_of(conv: Any) -> tuple[Powers, bool]:
    """An ``LGConv``'s matrix, as the ``powers`` and ``flip`` of :meth:`Graph.matrix`."""
    return conv.powers if conv.normalize else None, conv.flow == "target_to_source"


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
    if not is_eager():
        return is_compiling()
    return type(x) in (Tensor, Parameter) and not (has_tangent(x) or has_tangent(weight))


def layers_of(model: Any) -> list[Any]:
    """The layers that a ``LightGCN`` runs: as in PyG, the first ``num_layers`` of ``convs``."""
    convs = list(model.convs)
    count = model.num_layers
    if count > min(len(convs), len(model.alpha) - 1):
        raise IndexError(
            f"num_layers={count} needs {count} convs and {count + 1} weights in alpha, and the "
            f"model has {len(convs)} and {len(model.alpha)}. Extend them too."
        )
    return convs[: max(0, count)]


def layer_form(convs: list[Any], x: Tensor) -> tuple[Powers, bool] | None:
    """``(powers, flip)``, if each layer multiplies the table ``x`` by that one matrix."""
    if x.dim() != 2 or x.itemsize < 4 or not fits_kernels(x):
        return None
    for conv in convs:
        if sees_calls(conv) or reduction(conv) != "sum" or conv.node_dim not in (-2, 0):
            return None
    forms = [form_of(conv) for conv in convs] or [((0.5, 0.5), False)]
    return forms[0] if all(form == forms[0] for form in forms) else None


def is_constant(alpha: Any) -> bool:
    """Whether ``alpha`` is a vector that needs no gradient."""
    if not isinstance(alpha, Tensor) or alpha.dim() != 1 or has_tangent(alpha):
        return False
    return not (alpha.requires_grad and torch.is_grad_enabled())


def fits_weights(x: Tensor, graph: Graph) -> bool:
    """Whether a matrix in the dtype of ``x`` loses nothing of the graph's edge weights."""
    weight = graph.weight
    if weight is None:
        return True
    return fits_kernels(x, weight) and torch.promote_types(x.dtype, weight.dtype) == x.dtype


def is_plain_linear(module: Any) -> bool:
    """Whether calling ``module`` is only a product with its weight."""
    plain = type(module) is Linear and module.bias is None and "forward" not in vars(module)
    return plain and not is_hooked(module)


def keeps_propagation(model: Any) -> bool:
    """Whether ``model`` is a ``LightGCN`` whose ``embed`` gives the rows of ``get_embedding``."""
    is_ours = "embed" in getattr(type(model), "_stock_methods", ())
    return is_ours and not (overrides(model, "get_embedding") or is_hooked(model))


def is_stock(model: Any) -> bool:
    """Whether ``model`` is of a :func:`stock` class itself, with no method changed or added."""
    cls = type(model)
    if "_stock_methods" not in vars(cls) or is_hooked(model):
        return False
    return _methods(cls) == cls._stock_methods and not any(map(callable, vars(model).values()))


def fused_form(model: Any) -> Form | None:
    """A ``LightGCN``'s form, if ``embed`` is a fixed polynomial of a matrix on a plain table.

    Methods and modules that a subclass adds do not count, and neither do the projections
    of features: the caller must see to those.
    """
    if not keeps_propagation(model):
        return None
    if overrides(model, "initial_embedding") or overrides(model, "embed"):
        return None
    # A property or a parametrisation could give another value at each step.
    if any(isinstance(getattr(type(model), name, None), property) for name in _SETTINGS):
        return None
    if not _is_plain_table(model.embedding):
        return None
    table = model.embedding.weight
    counts = model.num_nodes
    convs = layers_of(model)
    if model.node_types and any(weight.requires_grad for weight in model.learned_weights.values()):
        return None
    with torch.enable_grad():
        if (form := layer_form(convs, table)) is None or not is_constant(model.alpha):
            return None
    if len(table) != total_nodes(counts):
        return None
    return Form(*form, model.alpha[: len(convs) + 1].tolist(), model.edge_dropout if convs else 0.0)


def _methods(cls: type) -> dict[str, Any]:
    # torch.compile replaces these two on all modules, and no fast path skips them.
    found = inspect.getmembers(cls, inspect.isfunction)
    return {name: method for name, method in found if name not in ("__init__", "__setstate__")}


def _is_plain_table(embedding: Any) -> bool:
    # A parametrisation changes the class; pruning makes the weight a computed tensor.
    if type(embedding) is not Embedding or type(table := embedding.weight) is not Parameter:
        return False
    options = embedding.max_norm is not None or embedding.padding_idx is not None
    options = options or embedding.sparse or embedding.scale_grad_by_freq
    hooked = table._backward_hooks or table._post_accumulate_grad_hooks or is_hooked(embedding)
    changed = options or hooked or "forward" in vars(embedding)
    return table.requires_grad and table.is_contiguous() and not changed
