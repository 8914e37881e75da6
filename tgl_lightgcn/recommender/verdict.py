"""Saying so when a baseline wins."""


def defeat(comparison: dict[str, dict[str, float]]) -> str | None:
    """A sentence on the row that has more NDCG than the model's, if any does."""
    metric = next(name for name in comparison["model"] if name.startswith("ndcg@"))
    scores = {name: metrics[metric] for name, metrics in comparison.items()}
    best = max(scores, key=scores.__getitem__)
    if scores[best] <= scores["model"]:
        return None
    return (
        f"{best!r} beats the model: {metric} is {scores[best]:.4f} against {scores['model']:.4f}."
    )
