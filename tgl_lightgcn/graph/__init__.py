"""Any PyG adjacency as a normalised matrix, and differentiable propagation on it.

Only :class:`Graph` is public.
"""

from . import operators  # registers them with torch
from .graph import Graph
