"""Fitting the terms that stand beside LightGCN's: an item-to-item table, recency and trend."""

from .choosing import choose_weights, default_weights
from .tables import merged_table

__all__ = ["choose_weights", "default_weights", "merged_table"]
