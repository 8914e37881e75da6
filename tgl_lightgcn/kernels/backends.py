"""The one place that chooses a back end."""

import os
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

_VARIABLE = "TGL_LIGHTGCN_BACKEND"
_CACHE_BYTES = 4 << 20  # a few times one core's own cache


def backend(like: Tensor) -> ModuleType:
    """The module whose kernels run on tensors of this device and dtype."""
    return _load(_name(like))


def captures_steps(like: Tensor) -> bool:
    """Whether training on this table replays its steps from a CUDA graph."""
    return like.is_cuda and _name(like) == "cuda"


def misses_cache(like: Tensor, size: int) -> bool:
    """Whether products on ``size`` values wait for memory, so that the order of rows matters."""
    return _name(like) == "cpu" and size * like.itemsize > _CACHE_BYTES


def _name(like: Tensor) -> str:
    choice = os.environ.get(_VARIABLE) or "auto"
    if choice not in ("auto", "torch", "triton"):
        raise ValueError(f"{_VARIABLE} is {choice!r}. Set it to auto, torch or triton.")
    if choice == "torch" or like.dtype != torch.float32:
        return "reference"
    if choice == "triton" and (like.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"):
        return "cuda"
    return "cpu" if like.is_cpu else "reference"


@cache
def _load(name: str) -> ModuleType:
    return import_module(f".{name}", __package__)
