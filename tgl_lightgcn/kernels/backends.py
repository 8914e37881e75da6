"""The one place that chooses a back end."""

import os
from functools import cache

import torch
from torch import Tensor

from . import reference
from .csr import Csr, Seed
from .reference import Backend

_VARIABLE = "TGL_LIGHTGCN_BACKEND"
_CACHE_BYTES = 4 << 20  # a few times one core's own cache


def backend(like: Tensor, dtype: torch.dtype | None = None) -> Backend:
    """The kernels for tables on the device of ``like``, and by default of its dtype."""
    chosen = _chosen("cpu" if like.is_cpu else like.device.type)
    return chosen if (dtype or like.dtype) in chosen.dtypes else reference.BACKEND


def _chosen(device: str) -> Backend:
    return _load(os.environ.get(_VARIABLE) or "auto", device)


@cache
def _load(choice: str, device: str) -> Backend:
    """Numba and Triton are slow to import, so each is imported at its first use."""
    if choice not in ("auto", "torch", "triton"):
        raise ValueError(f"{_VARIABLE} is {choice!r}. Set it to auto, torch or triton.")
    interpreted = device == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if choice == "triton" and (device == "cuda" or interpreted):
        from . import cuda  # noqa: PLC0415

        return cuda.BACKEND
    if choice != "torch" and device == "cpu":
        from . import cpu  # noqa: PLC0415

        return cpu.BACKEND
    return reference.BACKEND


def drop_entries(a: Csr, rate: float, seed: Seed, out: Csr | None = None) -> Csr:
    """The square matrix ``a`` with its entries times :func:`dropout_factors`.

    ``out`` is an earlier result for the same ``a``, which is overwritten and returned.
    """
    if out is None:
        out = Csr(a.rowptr, a.col, a.value.new_empty(a.col.numel()), a.num_cols, None, a.memo)
    backend(a.value).drop_entries(a, rate, seed, out.value)
    return out


def read_dtype(like: Tensor, precision: str) -> torch.dtype:
    """The dtype of the tables that products read. Mixed precision applies only where it helps."""
    mixed = precision == "mixed" and like.dtype == torch.float32
    return torch.bfloat16 if mixed and _reads_bfloat16(like.device.type) else like.dtype


@torch.compiler.assume_constant_result
def _reads_bfloat16(device: str) -> bool:
    return torch.bfloat16 in _chosen(device).dtypes


def captures_steps(like: Tensor) -> bool:
    """Whether training on this table replays its steps from a CUDA graph."""
    return like.is_cuda and backend(like).captures_steps


def misses_cache(like: Tensor, size: int) -> bool:
    """Whether products on ``size`` values wait for memory, so that the order of rows matters."""
    return backend(like).reads_through_cache and size * like.itemsize > _CACHE_BYTES
