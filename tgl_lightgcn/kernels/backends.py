"""The one place that chooses a back end."""

import os
from functools import cache
from importlib import import_module

from torch import Tensor

from . import reference
from .csr import Csr
from .reference import Backend

_VARIABLE = "TGL_LIGHTGCN_BACKEND"
_CACHE_BYTES = 4 << 20  # a few times one core's own cache
# For a value of the variable and a type of device, the module whose BACKEND runs there. It is
# imported on first use. What is not listed runs in plain torch.
_MODULES = {
    ("auto", "cpu"): "cpu",
    ("triton", "cpu"): "cuda" if os.environ.get("TRITON_INTERPRET") == "1" else "cpu",
    ("triton", "cuda"): "cuda",
}
_CHOICES = sorted({"torch", *(choice for choice, _ in _MODULES)})


def backend(like: Tensor) -> Backend:
    """The kernels for tables of this device and dtype."""
    choice = os.environ.get(_VARIABLE) or "auto"
    if choice not in _CHOICES:
        choices = f"{', '.join(_CHOICES[:-1])} or {_CHOICES[-1]}"
        raise ValueError(f"{_VARIABLE} is {choice!r}. Set it to {choices}.")
    chosen = _load(_MODULES.get((choice, like.device.type), "reference"))
    return chosen if like.dtype in chosen.dtypes else reference.BACKEND


def drop_entries(a: Csr, rate: float, seed: int | Tensor, out: Csr | None = None) -> Csr:
    """The square matrix ``a`` with its entries times :func:`dropout_factors`.

    ``out`` is an earlier result for the same ``a``, which is overwritten and returned.
    """
    if out is None:
        out = Csr(a.rowptr, a.col, a.value.new_empty(a.col.numel()), a.num_cols)
    backend(a.value).drop_entries(a, rate, seed, out.value)
    return out


def captures_steps(like: Tensor) -> bool:
    """Whether training on this table replays its steps from a CUDA graph."""
    return like.is_cuda and backend(like).captures_steps


def misses_cache(like: Tensor, size: int) -> bool:
    """Whether products on ``size`` values wait for memory, so that the order of rows matters."""
    return backend(like).reads_through_cache and size * like.itemsize > _CACHE_BYTES


@cache
def _load(name: str) -> Backend:
    return import_module(f".{name}", __package__).BACKEND
