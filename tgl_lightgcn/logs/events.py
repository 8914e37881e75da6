from .rows import Rows as Events  # noqa: F401  # TEMPORARY
