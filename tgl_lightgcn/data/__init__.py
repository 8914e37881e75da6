"""Interactions: as PyG holds them, and in users' own ids.

``Interactions`` is imported from its own module, so that training does not load pandas.
"""

from .hetero import RATES, Edges, ids_of, only_training, test_edges, to_hetero_data, train_edges
from .splits import hold_out_last, hold_out_random

__all__ = [
    "RATES",
    "Edges",
    "hold_out_last",
    "hold_out_random",
    "ids_of",
    "only_training",
    "test_edges",
    "to_hetero_data",
    "train_edges",
]
