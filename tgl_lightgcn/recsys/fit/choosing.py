"""Which terms a log can have, and their weights as validation chooses them."""

import time
from dataclasses import replace
from functools import partial
from itertools import islice
from math import nan
from typing import Any

import numpy as np

from ..logs.pairs import Pairs
from ..model.arrays import union
from ..model.history import TARGET, History
from ..model.ranker import Ranker
from ..model.snapshot import Snapshot
from ..model.terms import Bias, Friends, ItemTable, OwnHistory, Term
from ..model.trends import FEWEST_ROWS, POPULARITY, TRENDS
from .holdout import FUTURE, RANDOM, Holdout, visits
from .sparse_rows import Table, to_pairs
from .tables import item_degrees, merged_table
from .weights import Feature, Problem, fit_weights

# For a log that has nothing to validate on. A regression's scores are about a tenth of a cosine.
DEFAULT_TABLES = {"regression": {"weight": 10.0, "degree_power": 0.1}}
_DECAYS, _FIRST_DECAY = (0.0, 0.6, 1.5), 0.6
_HALF_LIVES = (1 / 6, 1 / 40)  # as shares of the log's duration
_LONGEST_SESSION, _FEWEST_SESSIONS = 3, 100


def choose_terms(
    model: Snapshot, split: Holdout, tables: dict[str, Table], width: int, seconds: float
) -> Snapshot:
    """``model``, which has not seen the held-out rows, with the terms that rank those best."""
    history, held = split.train, split.held.pairs()
    users = np.flatnonzero(history.used_nodes()[0] & (held.degrees() > 0))
    query, degrees = Ranker(model).known(users), item_degrees(history.graph, history.num_items)
    problem = Problem(query, split.new_pairs().take(users), query.history.pairs(), degrees)

    def within(share: float) -> Problem:
        return problem._replace(deadline=time.monotonic() + share * seconds)

    # First the mixture of the tables, which all read the history in one plain way.
    decay, events = 0.0 if split.kind == RANDOM else _FIRST_DECAY, history.event_weights
    kinds = (TARGET, *events)
    plain = ItemTable((1.0, *events.values()), "items", kinds, (decay,) * len(kinds))
    model = _mix_tables(model, plain, _other_terms(model, split), tables, width, within(0.4))

    # Then how the mixed table reads the history: each kind of event, and recent items more.
    if decay or events:
        decays = _DECAYS if decay else (0.0,)
        views = [(1.0 * (own == decay), TARGET, own) for own in decays]
        views += [(weight, event, decay) for event, weight in events.items()]
        weights, kinds, powers = zip(*views, strict=True)
        first, table, *others = model.terms
        table = replace(table, weights=weights, events=kinds, decays=powers)  # type: ignore[call-arg]
        terms = _fit((first, table, *others), model, within(0.3), Ranker(model).scores)
        model = replace(model, terms=terms)
    if split.kind != RANDOM:
        model = _with_repeats(model, held.take(users), within(0.1))
        model = _with_session_terms(model, split, within(0.2))
    return replace(model, chosen=_summary(model) | {"validated_on": split.kind})


def _mix_tables(
    model: Snapshot,
    term: ItemTable,
    others: tuple[Term, ...],
    tables: dict[str, Table],
    width: int,
    problem: Problem,
) -> Snapshot:
    """Fit a weight and a degree power for each table beside the ``others``, and merge them."""
    apart = replace(model, tables={name: to_pairs(table) for name, table in tables.items()})
    scores = (partial(replace(term, table=name).scores, model=apart) for name in tables)
    features = [Feature(own, by_degree=True, by_length=True) for own in scores]
    features = _features(model.terms[:1], model) + features + _features(others, model)
    fit = fit_weights(features, problem)
    mixture, weights = DEFAULT_TABLES, [weight for other in others for weight in other.weights]
    if fit is not None:
        found = zip(tables, fit.weights[1:], fit.degree_powers[1:], strict=False)
        mixture = {name: {"weight": w, "degree_power": power} for name, w, power in found}
        term, weights = replace(term, length_power=fit.length_power), fit.weights[1 + len(tables) :]
    terms = (model.terms[0], term, *_with_weights(others, weights, model.history))
    merged = model.tables | {"items": merged_table(tables, mixture, problem.degrees, width)}
    return replace(model, terms=terms, tables=merged, chosen=model.chosen | {"tables": mixture})


def _other_terms(model: Snapshot, split: Holdout) -> tuple[Term, ...]:
    """The terms that this log can have beside the embedding and the table, with first weights."""
    history, rows = split.train, len(split.train.all_rows()[0])
    events, first = list(history.event_weights), model.chosen.get("embedding_popularity", 0.0)
    signals = (POPULARITY, *(f"{POPULARITY} {event}" for event in events))
    terms: list[Term] = [Bias((first, *[0.0] * len(events)), signals)]
    if split.kind != RANDOM and history.has_clock:
        # Only the future for everyone can tell the worth of more than two trends.
        more = [n for n in TRENDS if split.kind == FUTURE and TRENDS[n] * rows >= FEWEST_ROWS]
        trends = tuple(dict.fromkeys(["long_trend", "short_trend", *more]))
        terms.append(Bias((first / len(trends),) * len(trends), trends))
    terms += [_own_history(history, event, 0.0) for event in events]
    terms += [] if model.friends is None else [Friends((0.0,))]
    return tuple(terms)


def _own_history(history: History, event: str, weight: float) -> OwnHistory:
    half_lives: list[float | None] = [None]
    if history.has_clock:
        duration = history.latest_time - np.quantile(history.all_rows()[1], 0.01)
        half_lives += [float(f"{share * duration:.3g}") for share in _HALF_LIVES if duration > 0]
    return OwnHistory((weight,) * len(half_lives), event, tuple(half_lives))


def _with_repeats(model: Snapshot, held: Pairs, problem: Problem) -> Snapshot:
    """Add the term for a user's own targets, if users repeat any. It moves no unseen item."""
    if problem.denied.search(held)[1].any():
        own = _own_history(model.history, TARGET, nan)
        features = [Feature(Ranker(model).scores), *_features((own,), model)]
        if fit := fit_weights(features, problem._replace(held=held, denied=Pairs.empty(len(held)))):
            return replace(model, terms=(*model.terms, replace(own, weights=(*fit.weights[1:],))))
    return model


def _with_session_terms(model: Snapshot, split: Holdout, problem: Problem) -> Snapshot:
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
    problem = problem._replace(query=Ranker(model).folded_in(carts), held=rest, denied=carts)
    model = replace(model, session_terms=_fit(terms, model, problem))

    # Then the weight of the user's own score beside it, on the items that are new to the user.
    ranker = Ranker(model)
    query = ranker.known(users)._replace(session=problem.query)
    seen, of_cart = query.history.pairs(), lambda some: ranker.scores(some._replace(users=None))
    rest = rest.where(~seen.search(rest)[1] & (seen.degrees() > 0)[rest.users()])
    problem = problem._replace(query=query, held=rest, denied=union(seen, carts))
    fit = fit_weights([Feature(of_cart), Feature(ranker.personal_scores)], problem)
    return model if fit is None else replace(model, user_weight=fit.weights[1])


def _fit(
    terms: tuple[Term, ...], model: Snapshot, problem: Problem, guide: Any = None
) -> tuple[Term, ...]:
    """Fit every weight of ``terms``, and the tables' ``length_power``."""
    features = [f._replace(nominates=f.nominates and not guide) for f in _features(terms, model)]
    if (fit := fit_weights(features, problem, guide)) is None:
        return model.terms
    return _with_weights(terms, fit.weights, model.history, fit.length_power)


def _features(terms: tuple[Term, ...], model: Snapshot) -> list[Feature]:
    """One feature for each weight of each term."""
    features = []
    for term in terms:
        for n, alone in enumerate(np.eye(len(term.weights)).tolist()):
            part = replace(term, weights=tuple(alone)).refresh(model.history)
            scores = partial(part.scores, model=model)
            is_table = isinstance(term, ItemTable)
            signed = not (isinstance(term, ItemTable) and term.events[n] == TARGET)
            nominates = n == 0 or (term.name == "trend" and n % 2 == 1)  # every other one is enough
            features.append(Feature(scores, term.weights[n], signed, nominates, False, is_table))
    return features


def _with_weights(
    terms: tuple[Term, ...], weights: list[float], history: History, length_power: float = 0
) -> tuple[Term, ...]:
    """Deal ``weights`` out to ``terms`` in order, and add to the tables' ``length_power``."""
    flat, fitted = iter(weights), []
    for term in terms:
        new = replace(term, weights=tuple(islice(flat, len(term.weights)))).refresh(history)
        if isinstance(new, ItemTable):
            new = replace(new, length_power=round(new.length_power + length_power, 3))
        fitted.append(new)
    return tuple(fitted)


def _summary(model: Snapshot) -> dict[str, Any]:
    """What validation chose, as ``Recommender.terms`` gives it."""
    chosen = {**model.chosen, "user_weight": model.user_weight}
    events = {event: {"graph": weight} for event, weight in model.history.event_weights.items()}
    for term in model.terms[1:]:
        if isinstance(term, Bias):
            chosen |= dict(zip(term.signals, term.weights, strict=True))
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
    return {**chosen, "events": events}
