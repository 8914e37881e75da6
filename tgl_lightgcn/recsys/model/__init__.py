"""A model as an immutable value, its queries and its file. Nothing here imports torch."""
