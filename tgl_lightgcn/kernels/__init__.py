"""Tensors in, tensors out. Private: no function here checks an index."""

from .backends import backend, captures_steps, misses_cache
from .csr import BETA1, BETA2, EPSILON, Adam, Csr, Rows, index_dtype
from .horner import adam_step, polynomial, polynomial_of_rows
from .layers import layers_at
from .locality import community_order, renumbered
from .ranking import dense_rows, select, top_k
from .reference import Backend

__all__ = [
    "BETA1",
    "BETA2",
    "EPSILON",
    "Adam",
    "Backend",
    "Csr",
    "Rows",
    "adam_step",
    "backend",
    "captures_steps",
    "community_order",
    "dense_rows",
    "index_dtype",
    "layers_at",
    "misses_cache",
    "polynomial",
    "polynomial_of_rows",
    "renumbered",
    "select",
    "top_k",
]
