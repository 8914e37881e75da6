"""Interactions as training and evaluation hold them."""

from .edges import Edges, test_edges, train_edges

__all__ = ["Edges", "test_edges", "train_edges"]
