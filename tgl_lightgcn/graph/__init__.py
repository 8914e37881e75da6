"""Any PyG adjacency as a normalised matrix, and differentiable propagation on it.

Only :class:`Graph` is public.
"""

from .graph import Graph
