"""Recommendations in users' own ids."""

from .recommender import Recommender

__all__ = ["Recommender"]
