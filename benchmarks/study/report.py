"""The study's tables as Markdown, and its plots."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .plan import LAMBDAS, LAYERS, SMOOTHNESS, TABLES

Results = dict[str, dict[str, Any]]


def tables(results: Results) -> str:
    lines = []
    for title, rows in TABLES.items():
        lines += _head(title, "Recall@20 / NDCG@20", "run", "epoch")
        for label, names, paper in rows:
            name = max(names, key=lambda name: results[name]["validation"])
            test = results[name]["test"]
            ours = f"{test['recall@20']:.4f} / {test['ndcg@20']:.4f}".replace("0.", ".")
            lines.append(f"| {label} | {ours} | `{name}` | {results[name]['epoch']} | {paper} |")
    lines += _head("Table 6: smoothness", "users / items")
    for label, name, paper in SMOOTHNESS:
        smoothness = results[name]["smoothness"]
        lines.append(f"| {label} | {smoothness['user']:.1f} / {smoothness['item']:.1f} | {paper} |")
    return "\n".join(lines).strip() + "\n"


def draw(results: Results, path: Path) -> None:
    def recall(name: str) -> float:
        return results[name]["test"]["recall@20"]

    figure = Figure(figsize=(9, 6.4), layout="constrained")
    (layers, sweep), (loss, validation) = figure.subplots(2, 2)
    for label, prefix in (("all layers", "lightgcn"), ("last layer only", "single")):
        layers.plot(LAYERS, [recall(f"{prefix}-{k}") for k in LAYERS], "o-", label=label)
    layers.set(title="Layer combination", xlabel="layers", ylabel="test Recall@20", xticks=LAYERS)
    sweep.plot([f"{l2:g}" for l2 in LAMBDAS], [recall(f"lambda-{l2:g}") for l2 in LAMBDAS], "o-")
    sweep.set(title="L2 weight, 2 layers", xlabel="lambda", ylabel="test Recall@20")
    for axes, key, words in ((loss, "loss", "loss"), (validation, "val_recall@20", "Recall@20")):
        for label, name in (("LightGCN", "lightgcn-3"), ("NGCF", "ngcf-3"), ("MF", "mf")):
            curve = [r for r in results[name]["history"] if key in r and r["phase"] == "train"]
            axes.plot([r["epoch"] for r in curve], [r[key] for r in curve], label=label)
        axes.set(xlabel="epoch", ylabel=words)
    loss.set(title="Training, with the L2 term", yscale="log")
    validation.set(title="Validation")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    for axes in (layers, loss, validation):
        axes.legend()
    figure.savefig(path, dpi=100)


def _head(title: str, *columns: str) -> list[str]:
    names = ["model", *columns, "the paper, on Gowalla"]
    return ["", f"### {title}", "", f"| {' | '.join(names)} |", "|---" * len(names) + "|"]
