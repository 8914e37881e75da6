"""Exact full ranking, and its metrics."""

from .evaluation import evaluate
from .popular import MostPopular

__all__ = ["MostPopular", "evaluate"]
