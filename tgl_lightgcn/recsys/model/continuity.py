"""Refuse a log for an update if it was read otherwise than the model's first log."""

from typing import Any

from ..logs.id_checks import check_zeros
from ..logs.interactions import Interactions
from ..logs.read.columns import IDS, bare_name, kind_of, listed, meaning
from ..logs.reading import RULES
from ..logs.times import ORDERS
from .history import TARGET
from .snapshot import Snapshot

_AS_THE_FIRST = "Read it with **recommender.reading."


def check_continues(model: Snapshot, log: Interactions) -> None:
    """``log`` may have been read with ``model.reading`` or without it."""
    first = model.reading or {}
    if first.get("check_ids", True) and log.reading.get("check_ids", True):
        check_zeros(model.users, log.rows.users)
        check_zeros(model.items, log.rows.items)
    if not log.reading:  # a matrix or a HeteroData has no columns
        return
    # An older file has no findings, but it has the options that were given.
    before = first | first.get("first_findings", {})
    now = log.reading["first_findings"]
    evidence = {*model.history.events} - {TARGET}
    _check_columns(before, log, bool(evidence))
    for name in ("min_rating", "time"):
        old = before.get(name)
        new = now.get(name)
        # Dates may be text in one log and numbers in the next, if both are clear.
        if None not in (old, new) and old != new and (old in ORDERS) == (new in ORDERS):
            raise ValueError(
                f"The model's log was read with {name}={old!r}, and this one with {new!r}. Write "
                f"its values as in the first log. {_AS_THE_FIRST}"
            )
    targets = {*map(kind_of, before.get("target", ()))}
    has = f"The model's targets are {listed(sorted(targets))} in {log.columns.get('event')!r}"
    if swapped := sorted(evidence & {*now.get("target", ())} | targets & {*log.events}):
        raise ValueError(f"{has}, and this log takes {listed(swapped)} otherwise. {_AS_THE_FIRST}")
    # A new kind may be the target under another name, if the word says so or the target is gone.
    likely = ("purchase",) if len(log) else ("purchase", None)
    renamed = [kind for kind in log.events if kind not in evidence and meaning(kind) in likely]
    if targets and renamed:
        raise ValueError(
            f"{has}, and {listed(renamed)} may be a new name for them. If it is, name both with "
            "target= (--target). If not, leave out those rows until the next fit."
        )


def _check_columns(before: dict[str, Any], log: Interactions, has_evidence: bool) -> None:
    columns = before.get("first_columns", {})
    for role in (*IDS, "weight", *RULES):
        old = columns.get(role)
        new = log.columns.get(role)
        if role == "rating" and "min_rating" not in before:  # an older model did not use them
            old = None
        if role in IDS:
            is_alike = role in log.reading or bare_name(new) in (role, bare_name(old))
            differs = old and not is_alike
            remedy = f"name it with {role}= (--{role}-column)"
        elif role == "weight":
            differs = old and new is None and role not in log.reading
            remedy = "give weight='' (--weight-column ''), and each row weighs 1"
        else:
            # A column that was not used may be the missing one under a new name.
            may_matter = log.unused or (role == "event" and has_evidence)
            is_waived = log.reading.get("every_row") and old not in log.unused
            is_missing = old and new is None and may_matter and not is_waived
            was_ignored = before.get("every_row") or new in before.get("about_ids", ())
            differs = is_missing or (new and not old and was_ignored)
            remedy = "give every_row=True (--every-row), and each row is a like"
        if differs:
            raise ValueError(
                f"The model's {role} column is {old!r}, and this log's is {new!r}. {_AS_THE_FIRST} "
                f"If the log has no such column and that is right, {remedy}."
            )
