"""Tensors in, tensors out. Private: no function here checks an index."""

from .backends import backend, captures_steps, drop_entries, misses_cache, read_dtype
from .csr import BETA1, BETA2, EPSILON, Adam, Csr, Rows, Scaling, index_dtype
from .horner import adam_step, polynomial, polynomial_of_rows
from .locality import community_order, renumbered
from .plan import Plan, plan_gradient, run_plan
from .ranking import dense_rows, select, top_k
from .reference import Backend, dropout_factors, to_torch
