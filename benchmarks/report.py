"""The table and the chart of a training step, from the figures that the part ``step`` stored."""

from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from . import results

Steps = dict[str, dict[str, dict[str, float]]]  # milliseconds by data set, program and contestant
PLAIN_PYG, PLAIN_OURS, TUNED = "PyG as it comes", "ours as it comes", "tuned torch"
_TITLES = {
    "Trainer": "Trainer",
    "Trainer, mixed": "Trainer, mixed precision",
    "lightgcn": "LightGCN loop",
    "own_module": "own module",
    "learned_weights": "learned weights",
    "dropped_edges": "dropped edges",
    "own_normalisation": "own normalisation",
}


class Row(NamedTuple):
    title: str
    ours: float
    pyg: float  # at its best
    plain_pyg: float


def best(ms: dict[str, float], library: str) -> float:
    """The time of the library's quickest way."""
    return min(time for name, time in ms.items() if name.startswith(library))


def rows(programs: dict[str, dict[str, float]]) -> Iterator[Row]:
    """``Trainer`` has the peer of the ``LightGCN`` loop, with which it took turns."""
    for name, title in _TITLES.items():
        is_trainer = name.startswith("Trainer")
        if ms := programs.get("lightgcn" if is_trainer else name):
            ours = ms[name] if is_trainer else best(ms, "ours")
            yield Row(title, ours, best(ms, "PyG"), ms.get(PLAIN_PYG, ms["PyG"]))


def table(steps: Steps) -> str:
    """In Markdown, as ``docs/performance.md`` has it."""
    lines = [
        "| data | program | times as fast as PyG at its best | ours, ms | PyG at its best, ms "
        "| PyG as it comes, ms |",
        "|---" * 6 + "|",
    ]
    for name, programs in steps.items():
        for row in rows(programs):
            times = f"{row.ours:,.1f} | {row.pyg:,.1f} | {row.plain_pyg:,.0f}"
            lines.append(f"| {name} | {row.title} | **{row.pyg / row.ours:.1f}** | {times} |")
    return "\n".join(lines)


def draw(steps: Steps, device: str, path: Path) -> None:
    figure = Figure(figsize=(2 + 4.2 * len(steps), 3.4), layout="constrained")
    panels = figure.subplots(1, len(steps), sharey=True, squeeze=False)[0]
    for axes, (name, programs) in zip(panels, steps.items(), strict=True):
        found = list(rows(programs))
        ratios = [row.pyg / row.ours for row in found]
        bars = axes.barh([row.title for row in found], ratios, color="tab:orange")
        words = [f"{r.pyg / r.ours:.1f}x: {r.ours:,.0f} ms, PyG {r.pyg:,.0f} ms" for r in found]
        axes.bar_label(bars, words, padding=3, fontsize=9)
        axes.axvline(1, color="grey", linewidth=1)
        axes.set(title=name, xlim=(0, 1.9 * max(1, *ratios)), xticks=[1], xticklabels=["PyG"])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle(f"A training step: times as fast as PyG at its best, on {device}")
    figure.savefig(path, dpi=100)


def show(stored: Path, chart: Path) -> None:
    """Print the table of the JSON file ``stored``, and draw its chart."""
    found = results.read(stored)
    print(table(found["step"]))
    machine = found["machine"]
    draw(found["step"], machine["gpu"] or f"{machine['threads']} CPU threads", chart)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path, help="such as runs/benchmarks/results.json")
    parser.add_argument("chart", type=Path, help="the picture to write")
    options = parser.parse_args()
    show(options.results, options.chart)
