"""Measurements of speed, memory and accuracy. ``docs/performance.md`` lists the commands."""
