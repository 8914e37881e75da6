"""Logs in users' own ids: readers, vocabularies, times and splits."""
