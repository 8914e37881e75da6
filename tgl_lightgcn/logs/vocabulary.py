from .ids import Vocabulary, encode, given  # noqa: F401  # TEMPORARY
