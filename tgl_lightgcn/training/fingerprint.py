"""The values that a user's model or loss holds, found by following its attributes and variables."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from .._storage import digest
from ..graph import Graph

Part = tuple[str, Any]  # a path, such as "loss.weight", and the value there
_MODULE_INTERNALS = frozenset(vars(Module()))
_SMALL = 16  # a buffer of at most this many floats is a setting, as alpha is
_LONG = 256  # a longer list or dict is data, such as a map of ids
_PLAIN = (Number, str, type(None))


def fingerprint(**roots: object) -> dict[str, str]:
    """A text for each setting and fixed tensor in ``roots``, by its path.

    Tensors that a checkpoint restores are left out.
    """
    texts = {}
    for name, root in roots.items():
        stored = root.state_dict(keep_vars=True).values() if isinstance(root, Module) else ()
        restored = {id(t) for t in stored if t.requires_grad or t.numel() > _SMALL}
        for path, value in _parts(name, root, {}):
            if isinstance(value, Graph):
                texts[path] = _hashed(value.edge_index) + _hashed(value.edge_weight)
            elif isinstance(value, (Tensor, np.ndarray)) and id(value) not in restored:
                texts[path] = _hashed(value)
            elif isinstance(value, _PLAIN) and root is not None:
                texts[path] = repr(value)
    return texts


def refers_to(root: object, model: Module) -> bool:
    """Whether ``root`` can reach ``model``, one of its parameters, or an object that holds it."""
    own = {id(model), *map(id, model.parameters())}
    reached = (value for _, value in _parts("", root, {}))
    return any(own & {id(value), *map(id, _attributes(value).values())} for value in reached)


def _parts(path: str, value: Any, visited: dict[int, Any]) -> Iterator[Part]:
    yield path, value
    if not isinstance(value, _PLAIN) and id(value) not in visited:
        visited[id(value)] = value  # kept, so that no other value gets its id
        for step, child in _children(value):
            yield from _parts(path + step, child, visited)


def _children(value: Any) -> Iterator[Part]:
    if isinstance(value, (Mapping, list, tuple)) and len(value) <= _LONG:
        members = value.items() if isinstance(value, Mapping) else enumerate(value)
        yield from ((f"[{key!r}]", child) for key, child in members)
    elif isinstance(value, partial):
        yield from ((".func", value.func), (".args", value.args), ("", value.keywords))
    elif isinstance(value, MethodType):
        yield from ((".function", value.__func__), (".self", value.__self__))
    elif isinstance(value, FunctionType):
        yield from ((f".{name}", child) for name, child in _variables(value).items())
    elif isinstance(value, type):
        for cls in filter(_is_users, value.__mro__):
            yield from ((f".{k}", v) for k, v in vars(cls).items() if k[0] != "_" or callable(v))
    elif callable(value):
        yield ".type", type(value)
        for name, child in _attributes(value).items():
            # A library's private floats and tuples are settings; its flags and caches are not.
            if name[0] != "_" or isinstance(child, (float, tuple)) or _is_users(type(value)):
                yield f".{name}", child


def _variables(function: FunctionType) -> dict[str, Any]:
    found = dict(vars(function))  # a decorator's has the function that it wraps
    if _is_users(function):
        code, scope = function.__code__, function.__globals__
        found |= {name: scope[name] for name in sorted(_names(code) & scope.keys())}
        found["defaults"] = function.__defaults__, function.__kwdefaults__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                found[name] = cell.cell_contents
    return found


def _names(code: CodeType) -> set[str]:
    inner = (_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)


def _attributes(value: Any) -> dict[str, Any]:
    own = {} if isinstance(value, ModuleType) else getattr(value, "__dict__", {})
    if not isinstance(value, Module):
        return dict(own)
    plain = {name: part for name, part in own.items() if name not in _MODULE_INTERNALS}
    parameters = value.named_parameters(recurse=False)
    return plain | dict([*parameters, *value.named_buffers(recurse=False), *value.named_children()])


def _is_users(value: Any) -> bool:
    """Whether a class or function is the user's own code, and not an installed package's."""
    name = value.__module__ or ""
    package, file = name.split(".")[0], getattr(sys.modules.get(name), "__file__", None) or ""
    known = package in ("torch", "tgl_lightgcn", *sys.stdlib_module_names)
    return not (known or "-packages" in file or package.startswith("torch_geometric"))


def _hashed(values: Tensor | np.ndarray | None) -> str:
    if values is None or (isinstance(values, np.ndarray) and values.dtype.hasobject):
        return ""
    if isinstance(values, Tensor) and values.layout != torch.strided:
        entries = values.detach().to_sparse_coo().coalesce()
        return _hashed(entries.indices()) + _hashed(entries.values())
    if len(values.reshape(-1)) <= _SMALL:
        return repr(values.tolist())
    return f"#{digest({'': values})[:16]}"
