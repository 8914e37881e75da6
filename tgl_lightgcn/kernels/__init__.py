"""Tensors in, tensors out. Private: no function here checks an index."""

from .backends import backend, captures_steps, misses_cache
from .csr import BETA1, BETA2, EPSILON, Adam, Csr, Rows, index_dtype
from .horner import descend, polynomial, polynomial_of_rows
from .locality import neighbourly_order, renumbered
from .ranking import dense_rows, select, top_k

__all__ = [
    "BETA1",
    "BETA2",
    "EPSILON",
    "Adam",
    "Csr",
    "Rows",
    "backend",
    "captures_steps",
    "dense_rows",
    "descend",
    "index_dtype",
    "misses_cache",
    "neighbourly_order",
    "polynomial",
    "polynomial_of_rows",
    "renumbered",
    "select",
    "top_k",
]
