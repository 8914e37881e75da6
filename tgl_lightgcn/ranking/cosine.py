"""To be deleted."""

from ..nn.blend import Ranked as CosineScore  # noqa: F401
