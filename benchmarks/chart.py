"""The picture of a step's time beside the peers'."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def draw(steps: dict[str, dict[str, float]], machine: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(2 + 3 * len(steps), 3), layout="constrained")
    panels = figure.subplots(1, len(steps), sharey=True, squeeze=False)[0]
    first = next(iter(steps.values()))
    order = sorted(first, key=first.get)
    labels = [who.replace("ours", "tgl_lightgcn") for who in order]
    for axes, (name, times) in zip(panels, steps.items(), strict=True):
        colours = ["tab:orange" if who.startswith("ours") else "lightsteelblue" for who in order]
        bars = axes.barh(labels, [times[who] for who in order], color=colours)
        words = [f"{times[who]:,.0f} ms, {times[who] / times[order[0]]:.3g}x" for who in order]
        axes.bar_label(bars, words, padding=3, fontsize=9)
        axes.set(title=name, xlim=(0, 1.75 * max(times.values())), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    device = machine["gpu"] or f"{machine['threads']} CPU threads"
    figure.suptitle(f"One training step: 3 layers, 64 dimensions, 2,048 triples, {device}")
    figure.savefig(path, dpi=100)
