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
    if log.reading:  # a matrix or a HeteroData has no columns
        evidence = {*model.history.events} - {TARGET}
        _check_columns(first, log, bool(evidence))
        _check_findings(_findings(first), _findings(log.reading))
        _check_events({*_findings(first).get("target", ())}, evidence, log)


def _findings(reading: dict[str, Any]) -> dict[str, Any]:
    """What was inferred or given. A file of version 2 or 3 may have only the latter."""
    given = {"min_rating": reading.get("min_rating")}
    given["target"] = [*map(kind_of, reading.get("target", ()))]
    return given | reading.get("first_findings", {})


def _check_columns(first: dict[str, Any], log: Interactions, has_evidence: bool) -> None:
    before = dict(first.get("first_columns", {}))
    if _findings(first)["min_rating"] is None:
        before.pop("rating", None)
    every_row = log.reading.get("every_row")
    for role, name in before.items():
        now = log.columns.get(role)
        is_rule = role.split()[0] in RULES
        if (
            role in IDS
            and role not in log.reading
            and bare_name(now) not in (role, bare_name(name))
        ):
            raise ValueError(
                f"The model's {role}s are from the column {name!r}, and this log's from {now!r}. "
                f"If that is right, name it with {role}= (--{role}-column)."
            )
        if now is not None or not (is_rule or role == "weight"):
            continue
        used = f"The model's log was read by its column {name!r}"
        if bare_name(name) in map(bare_name, log.unused):
            raise ValueError(f"{used}, and this log was not. {_AS_THE_FIRST}")
        if role == "weight" and log.reading.get("weight") != "":
            raise ValueError(
                f"{used}. If each new row weighs 1, give weight='' (--weight-column '')."
            )
        # Any other column may be this one under a new name.
        if is_rule and not every_row and (log.unused or (role == "event" and has_evidence)):
            raise ValueError(
                f"{used}, which this log lacks. Give a column that name or, if every row is a "
                "like, give every_row=True (--every-row)."
            )
    if first.get("every_row") and (rules := {*log.columns} & {*RULES} - {*before}):
        names = listed([log.columns[role] for role in sorted(rules)])
        raise ValueError(
            f"The model takes every row, and this log was read by {names}. {_AS_THE_FIRST}"
        )


def _check_findings(before: dict[str, Any], now: dict[str, Any]) -> None:
    if None not in (least := (before["min_rating"], now["min_rating"])) and least[0] != least[1]:
        raise ValueError(
            f"The model's log was read with min_rating={least[0]:g}, and this one with "
            f"{least[1]:g}. {_AS_THE_FIRST}"
        )
    old, new = before.get("time"), now.get("time")
    if old and new and old != new and (old in ORDERS) == (new in ORDERS):
        raise ValueError(
            f"The model's times were read as {old}, and this log's as {new}. Spell them as in the "
            f"first log. {_AS_THE_FIRST}"
        )


def _check_events(targets: set[str], evidence: set[str], log: Interactions) -> None:
    now = {*_findings(log.reading)["target"]}
    if swapped := sorted(now & evidence | targets & {*log.events}):
        raise ValueError(
            f"The model's targets are {listed(sorted(targets))}, and this log takes the event "
            f"{listed(swapped)} of the column {log.columns.get('event')!r} otherwise. {_AS_THE_FIRST}"
        )
    # A new kind may be the target under another name, if the word says so or the target is gone.
    likely = ("purchase",) if len(log) else ("purchase", None)
    renamed = [kind for kind in log.events if kind not in evidence and meaning(kind) in likely]
    if targets and renamed:
        raise ValueError(
            f"The column {log.columns.get('event')!r} has the new event {listed(renamed)}, which "
            f"may be a new name for the target {listed(sorted(targets))}. If it is one, name both "
            "with target= (--target). If not, leave out those rows until the next fit."
        )
