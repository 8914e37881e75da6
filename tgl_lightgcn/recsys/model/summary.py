"""What a fit found, in words."""

from typing import Any

from .snapshot import Comparison
from .trends import POPULARITY, TRENDS


def baseline_warning(comparison: Comparison) -> str | None:
    """A sentence on the row that has more NDCG than the model's, if any does."""
    metric = next(name for name in comparison["model"] if name.startswith("ndcg@"))
    scores = {name: metrics[metric] for name, metrics in comparison.items()}
    best = max(scores, key=scores.__getitem__)
    if scores[best] <= scores["model"]:
        return None
    figures = f"{scores[best]:.4f} against {scores['model']:.4f}"
    return f"{best!r} beats the model: {metric} is {figures}."


def describe_terms(chosen: dict[str, Any]) -> list[str]:
    """Sentences on ``Recommender.terms``."""
    if "tables" not in chosen:
        return []
    how = f"Validation on {chosen['validated_on']} chose" if "validated_on" in chosen else "It has"
    tables = [name for name, table in chosen["tables"].items() if table["weight"]]
    lines = [f"{how} these item tables beside LightGCN: {', '.join(tables) or 'none'}."]
    if decay := chosen.get("decay"):
        lines.append(f"A user's tenth latest item counts about {10**-decay:.0%} of their latest.")
    if popularity := chosen.get(POPULARITY):
        lines.append(f"Popular items are {'raised' if popularity > 0 else 'lowered'}.")
    if chosen.get(trend := max(TRENDS, key=lambda name: chosen.get(name, 0)), 0) > 0:
        lines.append(f"The strongest trend is that of the latest {100 * TRENDS[trend]:g}% of rows.")
    for event, weights in chosen.get("events", {}).items():
        own = chosen.get(f"own {event}", 0)
        effect = "raises" if own > 0 else "lowers" if own < 0 else "does not move"
        counts = f"counts {weights['graph']:.0%} of a target"
        lines.append(f"The event {event!r} {counts}, and {effect} its own item.")
    if chosen.get("own repeats", 0) > 0:
        lines.append("Users come back to the same items: try exclude_seen=False (--include-seen).")
    if "friends" in chosen:
        lines.append(f"Friends' items {'are raised' if chosen['friends'] > 0 else 'do not help'}.")
    return lines
