"""Readers of files. Only ``columns`` and ``paths`` can be imported without loading DuckDB."""
