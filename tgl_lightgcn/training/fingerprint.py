"""What a user's model or loss is made of, so that a checkpoint can tell when it has changed.

A loss weight may be an attribute, an argument of ``partial``, a default, a closure's or a global
variable, or a number in the code. All are followed. What training changes is left out.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from numbers import Number
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from .._storage import digest

Part = tuple[str, Any]  # a path, such as "loss.weight", and the value there
_MODULE_INTERNALS = frozenset(vars(Module()))
_SMALL = 16  # a buffer of at most this many floats is a setting, as alpha is
_LONG = 256  # a longer container is data, such as a map of ids, and gets one text
_CONTAINERS = (list, tuple, Mapping)
_PLAIN = (Number, str, bytes, Enum, torch.dtype, type(None))


def fingerprint(name: str, root: object) -> dict[str, str]:
    """A text for each part of ``root``, by its path from ``name``."""
    parts = list(_Walk().parts(name, root))
    modules = [part for _, part in parts if isinstance(part, Module)]
    stored = root.state_dict(keep_vars=True) if isinstance(root, Module) else {}
    restored = {id(t) for t in stored.values() if t.numel() > _SMALL or not t.is_floating_point()}
    restored |= {id(p) for module in modules for p in module.parameters() if p.requires_grad}
    texts = {path: _text(part, id(part) in restored) for path, part in parts}
    shapes = " ".join(f"{key}{list(value.shape)}" for key, value in stored.items())
    return {path: text for path, text in texts.items() if text} | {f"{name}.state_dict()": shapes}


def refers_to(root: object, model: Module) -> bool:
    """Whether ``root`` can reach ``model``, one of its parameters, or an object that holds it."""
    own = {id(model), *map(id, model.parameters())}
    reached = (part for _, part in _Walk().parts("", root))
    return any(own & {id(part), *map(id, _attributes(part).values())} for part in reached)


class _Walk:
    """Visits each part once. Of an object that is not called, it follows what the code names."""

    def __init__(self) -> None:
        self._visited: dict[int, Any] = {}  # the values keep their ids from being used again
        self._names: set[str] = set()

    def parts(self, path: str, value: Any) -> Iterator[Part]:
        yield path, value
        if not isinstance(value, _PLAIN) and id(value) not in self._visited:
            self._visited[id(value)] = value
            for step, child in self._children(value):
                yield from self.parts(path + step, child)

    def _children(self, value: Any) -> Iterator[Part]:
        if isinstance(value, _CONTAINERS) and len(value) > _LONG:
            return
        if isinstance(value, Mapping):
            yield from ((f"[{key!r}]", child) for key, child in value.items())
        elif isinstance(value, (list, tuple)):
            yield from ((f"[{n}]", child) for n, child in enumerate(value))
        elif isinstance(value, partial):
            yield from ((".func", value.func), (".args", value.args), ("", value.keywords))
        elif isinstance(value, MethodType):
            yield from ((".function", value.__func__), (".self", value.__self__))
        elif isinstance(value, (staticmethod, classmethod)):
            yield "", value.__func__
        elif isinstance(value, property):
            yield "", value.fget
        elif isinstance(value, FunctionType):
            yield from self._variables(value)
        elif isinstance(value, type):
            for cls in reversed(value.__mro__):
                if not _is_library(cls):
                    own = vars(cls).items()
                    yield from ((f".{k}", v) for k, v in own if k[:2] != "__" or k == "__call__")
        elif not isinstance(value, (Tensor, np.ndarray)):
            yield ".type", type(value)
            yield from (
                (f".{k}", v) for k, v in _attributes(value).items() if self._reads(value, k)
            )

    def _reads(self, owner: Any, name: str) -> bool:
        if callable(owner):
            # A library's private floats and tuples are settings; its flags and caches are not.
            is_setting = isinstance(vars(owner).get(name), (float, tuple))
            return name[0] != "_" or name in self._names or is_setting
        is_library = isinstance(owner, ModuleType) and _is_library(owner)
        return not is_library and (name in self._names or is_dataclass(owner))

    def _variables(self, function: FunctionType) -> Iterator[Part]:
        yield from ((f".{name}", value) for name, value in vars(function).items())
        if _is_library(function):
            return
        code = function.__code__
        self._names.update(name for inner in _nested(code) for name in inner.co_names)
        # Another Python compiles the same source to other bytes, which are then not compared.
        yield f".code({sys.implementation.cache_tag})", code
        yield ".defaults", (function.__defaults__, function.__kwdefaults__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                yield f".{name}", cell.cell_contents
        steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
        loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        for name in sorted(loaded & function.__globals__.keys()):
            yield f".{name}", function.__globals__[name]


def _attributes(value: Any) -> dict[str, Any]:
    own = getattr(value, "__dict__", {})
    if not isinstance(value, Module):
        return dict(own)
    plain = {name: part for name, part in own.items() if name not in _MODULE_INTERNALS}
    parameters = value.named_parameters(recurse=False)
    return plain | dict([*parameters, *value.named_buffers(recurse=False), *value.named_children()])


def _text(value: Any, restored: bool) -> str:
    if isinstance(value, Tensor) and restored:
        return "learned" if value.requires_grad else "fixed"
    if isinstance(value, Tensor) and value.layout != torch.strided:
        entries = value.detach().to_sparse_coo().coalesce()
        return _text(entries.indices(), False) + _text(entries.values(), False)
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
        if len(value.reshape(-1)) <= _SMALL:
            return repr(value.tolist())
        return _hashed(digest({"": value}))
    if isinstance(value, CodeType):
        codes = [(c.co_code, c.co_names, [*map(_constant, c.co_consts)]) for c in _nested(value)]
        return _hashed(codes)
    if isinstance(value, (type, FunctionType, BuiltinFunctionType)):
        return value.__name__
    if isinstance(value, (set, frozenset)):
        return _hashed(sorted(_text(member, False) for member in value)) if value else ""
    if isinstance(value, _CONTAINERS) and len(value) > _LONG:
        members = value.values() if isinstance(value, Mapping) else value
        return _hashed([_text(member, False) for member in members])
    if isinstance(value, _CONTAINERS):  # an empty one may be a log that training fills
        return f"<{len(value)} values>" if value else ""
    return repr(value) if isinstance(value, _PLAIN) else ""


def _hashed(texts: object) -> str:
    return f"<{hashlib.sha256(repr(texts).encode()).hexdigest()[:16]}>"


def _constant(value: Any) -> str:
    return _text(value, False) if isinstance(value, (CodeType, frozenset)) else repr(value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_library(value: Any) -> bool:
    """Whether this was installed, so that its name says what it does."""
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    package, file = name.split(".")[0], getattr(sys.modules.get(name), "__file__", None) or ""
    known = package in ("torch", "tgl_lightgcn", *sys.stdlib_module_names)
    return known or "-packages" in file or name.startswith("torch_geometric")
