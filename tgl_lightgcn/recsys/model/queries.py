"""Every query of a recommender, in users' own ids. ``Recommender`` documents the arguments."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._checks import check_count, check_type, one_of
from ..logs.id_checks import check_zeros
from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from .arrays import in_chunks, units
from .requests import (
    Ids,
    ItemLists,
    advice_for,
    as_id_list,
    positions,
    role_column,
    warn_of_unknown,
)
from .selection import Filter, Ranked, blocks
from .snapshot import Snapshot
from .terms import Bias, Rests

Group = tuple[Array, Callable[[Array], Ranked]]  # a mask of a request's rows, and their lists
_ADVICE = "Check the id, or add it with update()."
_PAIRS_AT_ONCE = 1 << 14


class Options(NamedTuple):
    """What a request says of its lists."""

    k: int
    allow: Ids
    deny: Ids
    tags: Ids
    max_per_tag: int | None
    unknown: str


def recommend(
    model: Snapshot, users: Ids, session: Ids, exclude_seen: bool, options: Options
) -> pd.DataFrame:
    advice = advice_for(options.unknown, "trending", "popular")
    asked, rows = _find(model.users, users, "user", advice)
    in_cart, carts = _carts(model, session, asked, advice)
    allowed = _filter(model, options, model.denied(asked, rows, exclude_seen) + in_cart, asked)

    def with_carts(some: Array) -> Array:
        scores = model.scores(model.folded_in(carts.take(some)), model.session_terms)
        return scores + model.user_weight * model.personal_scores(rows[some])

    groups: list[Group] = [
        (carts.degrees() > 0, partial(allowed.top, with_carts)),
        (rows >= 0, partial(model.top, rows, allowed)),
    ]
    return _lists(model, groups, allowed, options, user=asked)


def recommend_for(
    model: Snapshot, items: Ids, exclude_seen: bool, options: Options
) -> pd.DataFrame:
    seen, basket = _carts(model, items, None, advice_for(options.unknown, "ignore", "trending"))
    if not basket.item.size and options.unknown != "trending":
        raise ValueError("Give at least one item that the model knows, or pass unknown='trending'.")
    if basket.item.size and not model.require_layers("fold in a user").depth:
        raise ValueError("A model with no layers cannot fold in a user. Use update().")
    allowed = _filter(model, options, seen * exclude_seen)
    top = partial(allowed.top, lambda _: model.scores(model.folded_in(basket)))
    return _lists(model, [(basket.degrees() > 0, top)], allowed, options)


def items_like(model: Snapshot, items: Ids, by_cosine: bool, options: Options) -> pd.DataFrame:
    """The lists of ``similar_items`` if ``by_cosine``, and else of ``related_items``."""
    advice = advice_for(options.unknown, "trending")
    asked, rows = _find(model.items, as_id_list(items, "item"), "item", advice)
    itself = _one_per_row(rows)
    allowed = _filter(model, options, [itself])

    def as_carts(some: Array) -> Array:
        return model.scores(model.folded_in(itself.take(some)), model.session_terms)

    top = partial(allowed.top, as_carts)
    if by_cosine:
        top = partial(model.device.nearest, model.unit_items[rows], model.unit_items, allowed)
    return _lists(model, [(rows >= 0, top)], allowed, options, query=asked)


def similar_users(model: Snapshot, users: Ids, k: int) -> pd.DataFrame:
    asked, rows = _find(model.users, as_id_list(users, "user"), "user", _ADVICE)
    everyone = np.ones(len(model.users), bool)
    allowed = Filter(_length(k, model.users), everyone, (_one_per_row(rows),))
    keys = model.unit_users
    ranked = model.device.nearest(keys[rows], keys, allowed, np.arange(len(rows)))
    return _frame(ranked, "user", model.users, {"query": asked}, {})


def score(model: Snapshot, pairs: pd.DataFrame, unknown: str) -> pd.DataFrame:
    check_type(pairs, "pairs", pd.DataFrame, "a pandas DataFrame")

    def rows_of(role: str, vocabulary: Vocabulary) -> Array:
        codes, ids = pd.factorize(role_column(pairs, role), use_na_sentinel=False)
        return positions(vocabulary, ids.tolist(), role, advice_for(unknown, "ignore"))[codes]

    user = rows_of("user", model.users)
    item = rows_of("item", model.items)
    scores = np.empty(len(pairs), np.float32)
    if model.is_inner_product:
        for some in in_chunks(np.arange(len(pairs)), _PAIRS_AT_ONCE):
            scores[some] = (model.user_vectors[user[some]] * model.item_vectors[item[some]]).sum(1)
    else:
        users, row = np.unique(user, return_inverse=True)
        places = Pairs.from_rows(row, np.arange(len(row)), (len(users), len(row)))
        for block in blocks(np.arange(len(users)), len(model.items)):
            own = places.take(block)
            scores[own.item] = model.scores(model.known(users[block]))[own.users(), item[own.item]]
    scores[(user < 0) | (item < 0)] = np.nan
    return pairs.assign(score=scores)


def explain(model: Snapshot, user: object, item: object) -> pd.DataFrame:
    query = model.known(positions(model.users, [user], "user", _ADVICE))
    target = positions(model.items, [item], "item", _ADVICE)[0]
    by_item = np.zeros(len(model.items))
    rests: Rests = defaultdict(float)
    for term in model.terms:
        term.explain(by_item, rests, query, target, model)
    sources = np.union1d(query.history.graph.item, np.flatnonzero(by_item))
    columns = {
        "item": pd.Series(model.items.ids[sources].tolist() + [None] * len(rests), dtype=object),
        "contribution": np.array([*by_item[sources], *rests.values()], np.float32),
        "term": ["item"] * len(sources) + list(rests),
    }
    return pd.DataFrame(columns).sort_values("contribution", ascending=False, ignore_index=True)


def seen(model: Snapshot, users: Ids) -> pd.DataFrame:
    asked, rows = _find(model.users, users, "user", _ADVICE)
    pairs = model.history.take(rows).pairs()
    table = pd.DataFrame({"user": asked[pairs.users()], "item": model.items.ids[pairs.item]})
    return table if pairs.time is None else table.assign(time=pairs.time)


def embeddings(model: Snapshot, of: str) -> pd.DataFrame:
    one_of("item", "user").check(of, "of")
    known, table = (
        (model.users, model.user_vectors) if of == "user" else (model.items, model.item_vectors)
    )
    if of == "user" and model.chosen.get("norm_power"):
        table = units(table)
    if weight := model.chosen.get("embedding_popularity"):
        # With no item table, the served score has no other bias, so an index ranks as we do.
        bias: Any = Bias([weight]).refresh(model) if model.tables else model.terms[-1]
        table = np.insert(table, table.shape[1], 1 if of == "user" else bias.values, 1)
    frame = pd.DataFrame(table, pd.Index(known.ids, name=of), copy=True).add_prefix("e")
    return frame if of == "user" else frame[model.unblocked]


def rule_items(model: Snapshot, ids: list[object], word: str, stacklevel: int = 6) -> Array:
    """The positions of a rule's items, or -1. An id that lost its zeros would escape the rule."""
    item = model.items.find(ids)
    if unknown := (item < 0).sum():
        if (model.reading or {}).get("check_ids", True):
            check_zeros(model.items, Vocabulary(ids))
        warn_of_unknown(unknown, f"{word} items", stacklevel)
    return item


def _find(known: Vocabulary, ids: Ids, role: str, advice: str | None) -> tuple[Array, Array]:
    """The ids, or all for None, in the model's own spelling if it knows them; and their rows."""
    if ids is None:
        return known.ids, np.arange(len(known))
    ids = as_id_list(ids, role)
    rows = positions(known, ids, role, advice)
    if rows.min(initial=0) >= 0:
        return known.ids[rows], rows
    return np.where(rows < 0, np.array(ids, object), known.ids[rows].astype(object)), rows


def _one_per_row(rows: Array) -> Pairs:
    """The sparse matrix whose row ``n`` holds only ``rows[n]``, or nothing for -1."""
    return Pairs(np.arange(len(rows) + 1), rows.astype(np.int32)).where(rows >= 0)


def _carts(
    model: Snapshot, items: Ids, asked: Array | None, advice: str | None
) -> tuple[list[Pairs], Pairs]:
    """The items in each user's cart, to leave out of the lists; and those of them with weight."""
    if items is None and asked is not None:
        return [], Pairs.empty(len(asked))
    lists = ItemLists(items, model.users, asked)
    rows = lists.rows(positions(model.items, lists.ids, "item", advice), len(model.items))
    return [rows], lists.weighted(rows, model.history.full_weight)


def _filter(
    model: Snapshot, options: Options, denied: list[Pairs], asked: Array | None = None
) -> Filter:
    """The request's rules and the model's. Lists for each user need the ``asked`` users."""
    mask = model.unblocked.copy()
    only = tags = None
    for given, word in ((options.allow, "allowed"), (options.deny, "denied")):
        if given is None:
            continue
        lists = ItemLists(given, model.users, asked)
        item = rule_items(model, lists.ids, word)
        if lists.owners is None:
            mask &= np.isin(np.arange(len(mask)), item, invert=word == "denied")
        elif word == "allowed":
            only = lists.rows(item, len(mask))
        else:
            denied.append(lists.rows(item, len(mask)))
    if options.tags is not None or options.max_per_tag is not None:
        if model.catalogue is None or not model.catalogue.tag_table[1]:
            raise ValueError("The model knows no tags. Give them with add_items() or fit(items=).")
        table, names = model.catalogue.tag_table
        if options.max_per_tag is not None:
            check_count(options.max_per_tag, "max_per_tag", 1)
            tags = table
        if options.tags is not None:
            wanted = {str(tag).strip().casefold() for tag in as_id_list(options.tags, "tag")}
            warn_of_unknown(len(wanted.difference(names)), "tags")
            is_wanted = np.array([name in wanted for name in names])
            mask &= table.where(is_wanted[table.item]).degrees() > 0
    return Filter(_length(options.k, model.items), mask, denied, only, tags, options.max_per_tag)


def _lists(
    model: Snapshot, groups: list[Group], allowed: Filter, options: Options, **owners: Array
) -> pd.DataFrame:
    """Rank each row in the first group that has it. The others get popular or trending items."""

    def for_everyone(some: Array) -> Array:
        counts = model.history.popularity if options.unknown == "popular" else model.trending
        return np.tile(counts, (len(some), 1))

    fallback = ~np.any([mask for mask, _ in groups], 0)
    left = np.ones(len(fallback), bool)
    values = np.empty((len(left), allowed.k), np.float32)
    found = np.empty(values.shape, np.int64)
    groups.append((fallback, partial(allowed.top, for_everyone)))
    for mask, top in groups:
        if len(rows := np.flatnonzero(mask & left)):
            values[rows], found[rows] = top(rows)
            left[rows] = False
    marks = {"fallback": fallback} if options.unknown in ("popular", "trending") else {}
    return _frame((values, found), "item", model.items, owners, marks)


def _length(k: int, ids: Vocabulary) -> int:
    return min(check_count(k, "k", 1, np.inf), len(ids))


def _frame(
    ranked: Ranked, role: str, known: Vocabulary, first: dict[str, Array], last: dict[str, Array]
) -> pd.DataFrame:
    """A row for each entry of the lists. The ``first`` and ``last`` columns have a value a list."""
    values, found = ranked
    owner, place = np.nonzero(found >= 0)
    if not np.isfinite(scores := values[owner, place]).all():
        raise ValueError("The scores overflow. Scale down the model's weights or vectors.")
    columns = {name: column[owner] for name, column in first.items()}
    columns |= {role: known.ids[found[owner, place]], "score": scores, "rank": place + 1}
    columns |= {name: column[owner] for name, column in last.items()}
    return pd.DataFrame(columns, pd.RangeIndex(len(place)), copy=False)
