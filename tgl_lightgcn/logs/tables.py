from .read.tables import read_ids, read_table  # noqa: F401  # TEMPORARY
