"""Which terms a log can have, and their weights as validation chooses them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from math import nan
from typing import Any

import numpy as np

from ..model.arrays import without
from ..model.history import TARGET, History
from ..model.snapshot import Snapshot
from ..model.terms import Bias, Friends, ItemTable, OwnHistory, Term
from ..model.trends import FEWEST_ROWS, POPULARITY, TRENDS
from .holdout import FUTURE, RANDOM, Holdout, visits
from .tables import Tables, item_degrees, merged_table
from .weights import Feature, Problem, Weights, fit_weights
from .work import to_pairs

# For a log that has nothing to validate on. A regression's scores are about a tenth of a cosine.
DEFAULT_TABLES = {"regression": {"weight": 10.0, "degree_power": 0.1}}
_DECAYS = 0.0, 0.6, 1.5
_FIRST_DECAY = 0.6
_HALF_LIVES = 1 / 6, 1 / 40  # as shares of the log's duration
_LONGEST_SESSION = 3
_FEWEST_SESSIONS = 100
_MOST_SESSIONS = 4096


def choose_terms(
    model: Snapshot, split: Holdout, tables: Tables, width: int, seconds: float
) -> Snapshot:
    """``model``, which has not seen the held-out rows, with the terms that rank those best."""
    history = split.train
    users = np.flatnonzero(history.used_nodes()[0] * split.held.targets.degrees())
    query = model.known(users)
    seen = query.history.pairs()
    held = split.held.pairs().take(users)
    degrees = item_degrees(history.graph, history.num_items)

    def within(share: float) -> Problem:
        deadline = time.monotonic() + share * seconds
        return Problem(query, without(held, seen), [seen], degrees, deadline)

    # First the mixture of the tables, which all read the history in one plain way.
    decay = 0.0 if split.kind == RANDOM else _FIRST_DECAY
    events = [(weight, event, decay) for event, weight in history.event_weights.items()]
    plain = _item_table([(1.0, TARGET, decay), *events])
    model = _mix_tables(model, plain, _other_terms(model, split), tables, width, within(0.4))

    # Then how the mixed table reads the history: each kind of event, and recent items more.
    if decay or events:
        first, table, *others = model.terms
        views = [(1.0 * (own == decay), TARGET, own) for own in (_DECAYS if decay else [0.0])]
        table = _item_table(views + events, table.length_power)  # type: ignore[attr-defined]
        terms = _fit([first, table, *others], model, within(0.3)._replace(guide=model.scores))
        model = replace(model, terms=terms or model.terms)
    if split.kind != RANDOM:
        if seen.search(held)[1].any():
            model = _with_repeats(model, within(0.1)._replace(held=held, denied=[]))
        model = _with_session_terms(model, split, within(0.2))
    return replace(model, chosen=_summary(model) | {"validated_on": split.kind})


def _item_table(views: list[tuple[float, str, float]], length_power: float = 0.0) -> ItemTable:
    """The term of the mixed table, with a weight, a kind of event and a decay for each view."""
    weights, events, decays = zip(*views, strict=True)
    return ItemTable(weights, "items", events, decays, length_power)


def _mix_tables(
    model: Snapshot,
    term: ItemTable,
    others: list[Term],
    tables: Tables,
    width: int,
    problem: Problem,
) -> Snapshot:
    """Fit a weight and a degree power for each table beside the ``others``, and merge them."""
    apart = replace(model, tables={name: to_pairs(table) for name, table in tables.items()})
    scores = (partial(replace(term, table=name).scores, model=apart) for name in tables)
    features = [Feature(own, by_length=True, by_degree=True) for own in scores]
    terms = [model.terms[0], *others]
    mixture = DEFAULT_TABLES
    if fit := fit_weights(_features(terms, model) + features, problem):
        found = zip(tables, fit.weights[-len(tables) :], fit.degree_powers, strict=True)
        mixture = {name: {"weight": w, "degree_power": power} for name, w, power in found}
        term = replace(term, length_power=fit.length_power)
        terms = _with_weights(terms, fit)
    terms.insert(1, term)
    merged = model.tables | {"items": merged_table(tables, mixture, problem.degrees, width)}
    chosen = model.chosen | {"tables": mixture}
    return replace(model, terms=terms, tables=merged, chosen=chosen).refresh()


def _other_terms(model: Snapshot, split: Holdout) -> list[Term]:
    """The terms that this log can have beside the embedding and the table, with first weights."""
    history = split.train
    events = history.event_weights
    first = model.chosen.get("embedding_popularity", 0.0)
    signals = [POPULARITY, *(f"{POPULARITY} {event}" for event in events)]
    terms: list[Term] = [Bias([first] + [0.0] * len(events), signals)]
    if split.kind != RANDOM and history.has_clock:
        # Only the future for everyone can tell the worth of more than two trends.
        rows = len(history.timed_rows()[0]) * (split.kind == FUTURE)
        more = (name for name, share in TRENDS.items() if share * rows >= FEWEST_ROWS)
        trends = list(dict.fromkeys(["long_trend", "short_trend", *more]))
        terms.append(Bias([first / len(trends)] * len(trends), trends))
    terms += [_own_history(history, event, 0.0) for event in events]
    return [*terms, Friends((0.0,))] if model.friends else terms


def _own_history(history: History, event: str, weight: float) -> OwnHistory:
    half_lives: list[float | None] = [None]
    if history.has_clock:
        duration = history.latest_time - np.quantile(history.timed_rows()[1], 0.01)
        half_lives += [float(f"{share * duration:.3g}") for share in _HALF_LIVES if duration > 0]
    return OwnHistory([weight] * len(half_lives), event, half_lives)


def _with_repeats(model: Snapshot, problem: Problem) -> Snapshot:
    """Add the term for a user's own targets. It moves no unseen item."""
    own = _own_history(model.history, TARGET, nan)
    if fit := fit_weights([Feature(model.scores), *_features([own], model)], problem):
        return replace(model, terms=[*model.terms, replace(own, weights=fit.weights[1:])])
    return model


def _with_session_terms(model: Snapshot, split: Holdout, problem: Problem) -> Snapshot:
    """Fit the score of a cart: the first items of a held-out visit must predict its others."""
    random = np.random.default_rng(0)
    rows = split.held.targets
    rows = rows.where(problem.degrees[rows.item] > 0)
    if "baskets" in model.tables:  # whose items have no order
        rows, users = visits(rows)
        rows = replace(rows, time=random.random(len(rows.item)))
        views = [nan], [TARGET], [0.0]
    else:
        rows, users = split.held.with_targets(rows).pairs(), np.arange(len(rows))
        views = [nan, 0.0], [TARGET, TARGET], [0.0, 1.0]
    sizes = random.integers(1, _LONGEST_SESSION + 1, len(rows)).clip(max=rows.degrees() - 1)
    in_cart = replace(rows, time=-np.asarray(rows.time)).recency_ranks() <= sizes[rows.users()]
    carts = replace(rows.where(in_cart), weight=None)
    rest = rows.where(~in_cart)
    usable = random.permutation(np.flatnonzero(carts.degrees() * rest.degrees()))[:_MOST_SESSIONS]
    if len(usable) < _FEWEST_SESSIONS:
        return model
    carts = carts.take(usable)
    rest = rest.take(usable)
    users = users[usable]
    tables = [ItemTable(views[0], name, *views[1:], 0.5) for name in model.tables]
    biases = [term for term in model.terms if isinstance(term, Bias)]
    query = model.folded_in(carts)._replace(users=users)
    problem = problem._replace(query=query, held=rest, denied=[carts])
    if not (terms := _fit([model.terms[0], *tables, *biases], model, problem)):
        return model

    # Then the weight of the user's own score beside it, on the items that are new to the user.
    seen = model.history.pairs().take(users)
    rest = without(rest.where(seen.degrees()[rest.users()] > 0), seen)
    features = [
        Feature(partial(model.scores, terms=terms)),
        Feature(lambda some: model.personal_scores(some.users)),
    ]
    fit = fit_weights(features, problem._replace(held=rest, denied=[seen, carts]))
    return replace(
        model, session_terms=terms, user_weight=fit.weights[1] if fit else model.user_weight
    )


def _fit(terms: list[Term], model: Snapshot, problem: Problem) -> Sequence[Term]:
    """Fit every weight of ``terms``, and the tables' ``length_power``. Empty if nothing tells."""
    fit = fit_weights(_features(terms, model), problem)
    return [term.refresh(model) for term in _with_weights(terms, fit)] if fit else ()


def _features(terms: list[Term], model: Snapshot) -> list[Feature]:
    """One feature for each weight of each term."""
    features = []
    for term in terms:
        is_table = isinstance(term, ItemTable)
        for n, alone in enumerate(np.eye(len(term.weights)).tolist()):
            scores = partial(replace(term, weights=alone).refresh(model).scores, model=model)
            # An event such as remove_from_cart may count against an item.
            signed = not isinstance(term, ItemTable) or term.events[n] != TARGET
            nominates = n == 0 or (term.name == "trend" and n % 2 == 1)  # every other one is enough
            features.append(Feature(scores, term.weights[n], signed, nominates, is_table))
    return features


def _with_weights(terms: list[Term], fit: Weights) -> list[Term]:
    """Deal the weights out to ``terms`` in order, and add to the tables' ``length_power``."""
    flat = iter(fit.weights)
    fitted = []
    for term in terms:
        if isinstance(term, ItemTable):
            term = replace(term, length_power=round(term.length_power + fit.length_power, 3))
        fitted.append(replace(term, weights=list(islice(flat, len(term.weights)))))
    return fitted


def _summary(model: Snapshot) -> dict[str, Any]:
    """What validation chose, as ``Recommender.terms`` gives it."""
    events = {event: {"graph": weight} for event, weight in model.history.event_weights.items()}
    chosen = {**model.chosen, "user_weight": model.user_weight, "events": events}
    for term in model.terms[1:]:
        if isinstance(term, Bias):
            chosen |= zip(term.signals, term.weights, strict=True)
        elif isinstance(term, ItemTable):
            own = np.array(term.weights) * [event == TARGET for event in term.events]
            total = float(own.sum()) or 1
            chosen["decay"] = round(float(own @ term.decays) / total, 3)
            chosen["length_power"] = term.length_power
            for event, weight in zip(term.events, term.weights, strict=True):
                events.get(event, {})["table"] = round(weight / total, 3)
        else:
            chosen[term.name] = round(sum(term.weights), 3)
    chosen[POPULARITY] = round(chosen[POPULARITY] - chosen.get("embedding_popularity", 0), 4)
    return chosen
