"""Which terms a log can have, and their weights as validation chooses them."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from math import nan
from typing import Any

import numpy as np

from ..logs.pairs import Array, Pairs
from ..serving.arrays import union
from ..serving.history import TARGET, History
from ..serving.ranker import Ranker
from ..serving.snapshot import Snapshot
from ..serving.terms import Bias, Friends, ItemTable, OwnHistory, Query, Term
from ..serving.trends import FEWEST_ROWS, POPULARITY, TRENDS
from .holdout import FUTURE, RANDOM, Split, visits
from .sparse_rows import Table, to_pairs
from .tables import item_degrees, merged_table
from .weights import Feature, Problem, fit_weights

TableWeights = dict[str, dict[str, float]]
# For a log that has nothing to validate on. A regression's scores are about a tenth of a cosine.
DEFAULT_TABLES: TableWeights = {"regression": {"weight": 10.0, "degree_power": 0.1}}
_DECAYS, _FIRST_DECAY = (0.0, 0.6, 1.5), 0.6
_HALF_LIVES = (1 / 6, 1 / 40)  # as shares of the log's duration
_LONGEST_SESSION, _FEWEST_SESSIONS = 3, 100


def choose_terms(
    model: Snapshot, split: Split, tables: dict[str, Table], width: int, seconds: float
) -> tuple[Snapshot, TableWeights]:
    """``model``, which has not seen the held-out rows, with the terms that rank those best.

    Also gives the weights by which its item table was merged from ``tables``.
    """
    history, ranker = split.train, Ranker(model)
    users = np.flatnonzero(history.used_nodes()[0] & (split.held.pairs().degrees() > 0))
    query, degrees = ranker.known(users), item_degrees(history.graph, history.num_items)
    problem = Problem(query, split.new_pairs().take(users), query.history.pairs(), degrees)

    def within(share: float) -> Problem:
        return problem._replace(deadline=time.monotonic() + share * seconds)

    # First the mixture of the tables, which all read the history in one plain way.
    events, decay = [TARGET, *history.event_weights], _FIRST_DECAY if split.kind != RANDOM else 0.0
    plain = ItemTable(
        (1.0, *history.event_weights.values()), "items", (*events,), (decay,) * len(events)
    )
    others = _other_terms(model, split)
    apart = replace(model, tables={name: to_pairs(table) for name, table in tables.items()})
    features = [
        Feature(
            partial(replace(plain, table=name).scores, model=apart), by_degree=True, by_length=True
        )
        for name in tables
    ]
    fit = fit_weights(
        [*_features(model.terms[:1], model), *features, *_features(others, model)], within(0.4)
    )
    if fit is None:
        return replace(
            model,
            terms=(*model.terms, ItemTable()),
            tables={"items": merged_table(tables, DEFAULT_TABLES, degrees, width)},
        ), DEFAULT_TABLES
    weights = {
        name: {"weight": fit.weights[n], "degree_power": fit.degree_powers[n]}
        for n, name in enumerate(tables, 1)
    }
    terms = (
        model.terms[0],
        replace(plain, length_power=fit.length_power),
        *_with_weights(others, fit.weights[1 + len(tables) :], history),
    )
    model = replace(
        model,
        terms=terms,
        tables={**model.tables, "items": merged_table(tables, weights, degrees, width)},
    )

    # Then how that table reads the history: each kind of event, and recent items more.
    views = [(TARGET, own, 1.0 * (own == decay)) for own in (_DECAYS if decay else [0.0])]
    views += [(event, decay, weight) for event, weight in history.event_weights.items()]
    if len(views) > 1:
        kinds, decays, starts = zip(*views, strict=True)
        table = ItemTable(starts, "items", kinds, decays, fit.length_power)
        model = replace(
            model,
            terms=_fit((terms[0], table, *terms[2:]), model, within(0.3), Ranker(model).scores),
        )
    if split.kind != RANDOM:
        model = _with_session_terms(
            _with_repeats(model, split.held.pairs().take(users), within(0.1)), split, within(0.2)
        )
    return model, weights


def _other_terms(model: Snapshot, split: Split) -> tuple[Term, ...]:
    """The terms that this log can have beside the embedding and the table, with first weights."""
    history, rows = split.train, len(split.train.all_rows()[0])
    events = [event for event in history.events if event != TARGET]
    signals = (POPULARITY, *(f"{POPULARITY} {event}" for event in events))
    first = model.chosen.get("embedding_popularity", 0.0)
    terms: list[Term] = [Bias((first, *[0.0] * len(events)), signals)]
    if split.kind != RANDOM and history.has_clock:
        trends = ["long_trend", "short_trend"]
        if split.kind == FUTURE:
            trends += [
                n for n, share in TRENDS.items() if n not in trends and share * rows >= FEWEST_ROWS
            ]
        terms.append(Bias((first / len(trends),) * len(trends), (*trends,)))
    terms += [_own_history(history, event) for event in events]
    return (*terms, Friends((0.0,))) if model.friends is not None else (*terms,)


def _own_history(history: History, event: str) -> OwnHistory:
    half_lives: list[float | None] = [None]
    if (
        history.has_clock
        and (duration := history.latest_time - np.quantile(history.all_rows()[1], 0.01)) > 0
    ):
        half_lives += [float(f"{share * duration:.3g}") for share in _HALF_LIVES]
    return OwnHistory((0.0,) * len(half_lives), event, (*half_lives,))


def _with_repeats(model: Snapshot, held: Pairs, problem: Problem) -> Snapshot:
    """Add the term for a user's own targets, if users repeat any. It moves no unseen item."""
    if not problem.denied.search(held)[1].any():
        return model
    own = _own_history(model.history, TARGET)
    features = [
        Feature(Ranker(model).scores),
        *_features((replace(own, weights=(nan,) * len(own.weights)),), model),
    ]
    fit = fit_weights(features, problem._replace(held=held, denied=Pairs.empty(len(held))))
    return (
        model
        if fit is None
        else replace(model, terms=(*model.terms, replace(own, weights=(*fit.weights[1:],))))
    )


def _with_session_terms(model: Snapshot, split: Split, problem: Problem) -> Snapshot:
    """Fit the score of a cart: the first items of a held-out visit must predict its others."""
    rows, random = split.held.events[TARGET], np.random.default_rng(0)
    rows, users = rows.where(problem.degrees[rows.item] > 0), np.arange(len(rows))
    if "baskets" in model.tables:  # whose items have no order
        rows, users = visits(rows)
        rows = replace(rows, time=random.random(len(rows.item)))
    else:
        rows = replace(split.held, events={TARGET: rows}).pairs()
    sizes = random.integers(1, _LONGEST_SESSION + 1, len(rows)).clip(max=rows.degrees() - 1)
    in_cart = replace(rows, time=-np.asarray(rows.time)).recency_ranks() <= sizes[rows.users()]
    carts, rest = replace(rows.where(in_cart), weight=None), rows.where(~in_cart)
    usable = np.flatnonzero(carts.degrees() * rest.degrees())
    if len(usable) < _FEWEST_SESSIONS:
        return model
    usable = random.permutation(usable)[:4096]
    carts, rest, users = carts.take(usable), rest.take(usable), users[usable]
    decays = (0.0,) if "baskets" in model.tables else (0.0, 1.0)
    weights, events = (nan, 0.0)[: len(decays)], (TARGET,) * len(decays)
    tables = [ItemTable(weights, name, events, decays, 0.5) for name in model.tables]
    terms = (model.terms[0], *tables, *(term for term in model.terms if isinstance(term, Bias)))
    cart = Ranker(model).folded_in(carts)
    model = replace(
        model,
        session_terms=_fit(terms, model, problem._replace(query=cart, held=rest, denied=carts)),
    )

    ranker = Ranker(model)
    query = ranker.known(users)._replace(session=cart)
    seen = query.history.pairs()
    parts = (
        Feature(lambda some: ranker.scores(some._replace(users=None))),
        Feature(ranker.personal_scores),
    )
    rest = rest.where(~seen.search(rest)[1] & (seen.degrees() > 0)[rest.users()])
    fit = fit_weights([*parts], problem._replace(query=query, held=rest, denied=union(seen, carts)))
    return model if fit is None else replace(model, user_weight=fit.weights[1])


def _fit(
    terms: tuple[Term, ...],
    model: Snapshot,
    problem: Problem,
    guide: Callable[[Query], Array] | None = None,
) -> tuple[Term, ...]:
    """Fit every weight of ``terms``, and the tables' ``length_power``."""
    features = _features(terms, model)
    if guide is not None:
        features = [feature._replace(nominates=False) for feature in features]
    if (fit := fit_weights(features, problem, guide)) is None:
        return model.terms
    return tuple(
        replace(term, length_power=round(term.length_power + fit.length_power, 3))
        if isinstance(term, ItemTable)
        else term
        for term in _with_weights(terms, fit.weights, model.history)
    )


def _features(terms: tuple[Term, ...], model: Snapshot) -> list[Feature]:
    """One feature for each weight of each term."""
    features = []
    for term in terms:
        is_table = isinstance(term, ItemTable)
        for n, alone in enumerate(np.eye(len(term.weights)).tolist()):
            part = replace(term, weights=(*alone,)).refresh(model.history)
            signed = not is_table or term.events[n] != TARGET  # type: ignore[attr-defined]
            nominates = n == 0 or (term.name == "trend" and n % 2 == 1)
            features.append(
                Feature(
                    partial(part.scores, model=model),
                    term.weights[n],
                    signed,
                    nominates,
                    by_length=is_table,
                )
            )
    return features


def _with_weights(
    terms: tuple[Term, ...], weights: list[float], history: History
) -> tuple[Term, ...]:
    flat = iter(weights)
    return tuple(
        replace(term, weights=(*islice(flat, len(term.weights)),)).refresh(history)
        for term in terms
    )


def summarise(model: Snapshot, tables: TableWeights) -> dict[str, Any]:
    """What validation chose, as ``Recommender.terms`` gives it."""
    chosen = {**model.chosen, "tables": tables}
    events = {event: {"graph": weight} for event, weight in model.history.event_weights.items()}
    for term in model.terms[1:]:
        if isinstance(term, Bias):
            chosen |= dict(zip(term.signals, term.weights, strict=True))
        elif isinstance(term, ItemTable):
            views = list(zip(term.events, term.decays, term.weights, strict=True))
            total = sum(weight for event, _, weight in views if event == TARGET) or 1
            decay = sum(decay * weight for event, decay, weight in views if event == TARGET)
            chosen |= {"decay": round(decay / total, 3), "length_power": term.length_power}
            for event, _, weight in views[-len(events) :] if events else ():
                events.get(event, {})["table"] = round(weight / total, 3)
        else:
            chosen[term.name] = round(sum(term.weights), 3)
    chosen[POPULARITY] = (
        round(chosen[POPULARITY] - chosen.get("embedding_popularity", 0), 4)
        if POPULARITY in chosen
        else 0.0
    )
    return {**chosen, "events": events, "user_weight": model.user_weight}
