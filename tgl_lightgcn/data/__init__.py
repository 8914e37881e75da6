"""Interactions and side data, as training and evaluation hold them."""

from .edges import Edges, test_edges, train_edges
from .side import Layout, SideData, Source, side_sources

__all__ = ["Edges", "Layout", "SideData", "Source", "side_sources", "test_edges", "train_edges"]
