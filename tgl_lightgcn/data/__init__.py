"""Interactions as PyG holds them."""

from .hetero import (
    RATES,
    Edges,
    edges_of,
    ids_of,
    only_training,
    test_edges,
    to_hetero_data,
    train_edges,
)
from .splits import hold_out_random

__all__ = [
    "RATES",
    "Edges",
    "edges_of",
    "hold_out_random",
    "ids_of",
    "only_training",
    "test_edges",
    "to_hetero_data",
    "train_edges",
]
