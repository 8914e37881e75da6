"""What a fit found, in words."""

from typing import Any

import pandas as pd

from .snapshot import Comparison
from .trends import POPULARITY, TRENDS


def better_baseline(comparison: Comparison) -> str | None:
    """The row with the most NDCG, of those that lead the model by more than their noise."""
    table = pd.DataFrame(comparison).T
    ndcg = table.filter(like="ndcg@").iloc[:, 0]
    noise = table.filter(like="noise@").max(axis=1)  # NaN if the file did not store it
    ahead = ndcg[ndcg - ndcg["model"] > noise]
    return ahead.idxmax() if len(ahead) else None


def describe_terms(chosen: dict[str, Any]) -> list[str]:
    """Sentences on ``Recommender.terms``."""
    if "tables" not in chosen:
        return []
    if "baseline" in chosen:
        return [f"Validation found {chosen['baseline']!r} best, so the model ranks by that."]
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
