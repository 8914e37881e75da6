"""Exact full ranking, and its metrics."""

from .evaluation import evaluate
from .popularity import MostPopular

__all__ = ["MostPopular", "evaluate"]
