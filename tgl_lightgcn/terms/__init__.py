"""Fitting the terms that stand beside LightGCN's: an item-to-item table, recency and trend."""

from .choosing import DEFAULT_WEIGHTS, choose_weights
from .tables import item_tables, merged_table

__all__ = ["DEFAULT_WEIGHTS", "choose_weights", "item_tables", "merged_table"]
