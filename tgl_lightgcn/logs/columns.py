from .read.columns import candidates, listed  # noqa: F401  # TEMPORARY
