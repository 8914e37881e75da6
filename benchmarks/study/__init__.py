"""The paper's experiments, on one ``Trainer`` and one ``evaluate``. See ``docs/results.md``."""
