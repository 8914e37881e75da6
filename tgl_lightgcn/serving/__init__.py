"""A model as an immutable value, its queries and its file. Nothing here imports torch."""

from .history import History
from .layers import Layers
from .queries import Queries
from .ranker import Query, Ranked, Ranker
from .snapshot import Snapshot
from .terms import Terms

__all__ = ["History", "Layers", "Queries", "Query", "Ranked", "Ranker", "Snapshot", "Terms"]
