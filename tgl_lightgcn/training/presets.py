from ..presets import METHODS, PRESETS  # noqa: F401  # TEMPORARY
