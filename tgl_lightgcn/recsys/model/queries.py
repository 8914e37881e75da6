"""Every query of a recommender, in users' own ids. ``Recommender`` documents the arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._counts import check_count
from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from .arrays import one_per_row, union
from .history import TARGET
from .ranker import Ranker, require_layers, top_for_all
from .requests import (
    Ids,
    allows_unknown,
    as_id_list,
    is_per_user,
    item_rows,
    positions,
    role_column,
    warn_of_unknown,
)
from .selection import Filter, Ranked
from .terms import Embedding, Query
from .trends import POPULARITY, item_signals

_ADVICE = {
    "user": "Use recommend_for (--items), or unknown='trending' (--unknown trending).",
    "item": "Leave it out, or add it with update().",
}
_OR_IGNORE = "Leave it out, or pass unknown='ignore'."


class Options(NamedTuple):
    """What a request says of its lists."""

    k: int
    allow: Ids = None
    deny: Ids = None
    tags: Ids = None
    max_per_tag: int | None = None
    unknown: str = "error"


def recommend(
    ranker: Ranker, users: Ids, session: Ids, exclude_seen: bool, options: Options
) -> pd.DataFrame:
    snapshot, lenient = ranker.snapshot, allows_unknown(options.unknown, "popular", "trending")
    asked: Any = snapshot.users.ids if users is None else as_id_list(users, "user")
    rows = np.arange(len(asked))
    if users is not None:
        rows = positions(snapshot.users, asked, "user", None if lenient else _ADVICE["user"])
    query, known = ranker.known(np.maximum(rows, 0)), rows >= 0
    denied = ranker.disliked(asked)
    if exclude_seen:
        seen = query.history.pairs()
        denied.append(seen if known.all() else seen.where(known[seen.users()]))
    groups = [(known, query)]
    if session is not None:
        carts = item_rows(session, asked, snapshot.items, None if lenient else _ADVICE["item"])[0]
        denied.append(carts)
        has_cart, query = carts.degrees() > 0, query._replace(session=ranker.folded_in(carts))
        groups = [
            (known & ~has_cart, query._replace(session=None)),
            (known & has_cart, query),
            (~known & has_cart, query._replace(users=None)),
        ]
    ranked = _lists(ranker, groups, _filter(ranker, options, denied, asked), options)
    return _frame(ranked, "item", snapshot.items, user=_names(snapshot.users, rows, asked))


def recommend_for(ranker: Ranker, items: Ids, exclude_seen: bool, options: Options) -> pd.DataFrame:
    snapshot, lenient = ranker.snapshot, allows_unknown(options.unknown, "ignore", "trending")
    if is_per_user(items):
        as_id_list(items, "item")  # refuses the items of several users
        items = items.drop(columns=role_column(items, "user").name)
    basket = item_rows(items, [None], snapshot.items, None if lenient else _OR_IGNORE)[0]
    if not basket.item.size and options.unknown != "trending":
        raise ValueError("Give at least one item that the model knows, or pass unknown='trending'.")
    if basket.item.size and not require_layers(snapshot, "fold in a user").depth:
        raise ValueError("A model with no layers cannot fold in a user. Use update().")
    allowed = _filter(ranker, options, [basket] if exclude_seen else [])
    groups = [(basket.degrees() > 0, ranker.folded_in(basket))]
    return _frame(_lists(ranker, groups, allowed, options), "item", snapshot.items)


def items_like(ranker: Ranker, items: Ids, by_cosine: bool, options: Options) -> pd.DataFrame:
    """The lists of ``similar_items`` if ``by_cosine``, and else of ``related_items``."""
    vocabulary, asked = ranker.snapshot.items, as_id_list(items, "item")
    advice = None if allows_unknown(options.unknown, "trending") else _ADVICE["item"]
    rows = positions(vocabulary, asked, "item", advice)
    itself = one_per_row(rows).where(rows >= 0)
    allowed = _filter(ranker, options, [itself])
    if by_cosine:
        k, keys = _length(options.k, vocabulary), ranker.unit_items
        nearest = ranker.nearest(keys[rows], keys, k, allowed)
        ranked = _fall_back(ranker, nearest, rows < 0, allowed, options)
    else:
        cart = ranker.folded_in(itself)
        ranked = _lists(ranker, [(rows >= 0, cart._replace(session=cart))], allowed, options)
    return _frame(ranked, "item", vocabulary, query=_names(vocabulary, rows, asked))


def similar_users(ranker: Ranker, users: Ids, k: int) -> pd.DataFrame:
    known, keys = ranker.snapshot.users, ranker.unit_users
    rows = positions(known, as_id_list(users, "user"), "user", _ADVICE["user"])
    ranked = ranker.nearest(keys[rows], keys, _length(k, known), Filter(denied=one_per_row(rows)))
    return _frame(ranked, "user", known, query=known.ids[rows])


def score(ranker: Ranker, pairs: pd.DataFrame, unknown: str) -> pd.DataFrame:
    if not isinstance(pairs, pd.DataFrame):
        raise TypeError(f"pairs must be a pandas DataFrame, not a {type(pairs).__name__}.")
    advice = None if allows_unknown(unknown, "ignore") else _OR_IGNORE

    def rows_of(role: str, vocabulary: Vocabulary) -> Array:
        codes, ids = pd.factorize(role_column(pairs, role), use_na_sentinel=False)
        return positions(vocabulary, ids.tolist(), role, advice)[codes]

    user, item = rows_of("user", ranker.snapshot.users), rows_of("item", ranker.snapshot.items)
    scores, known = np.full(len(pairs), np.nan, np.float32), (user >= 0) & (item >= 0)
    scores[known] = ranker.pair_scores(user[known], item[known])
    return pairs.assign(score=scores)


def explain(ranker: Ranker, user: Any, item: Any) -> pd.DataFrame:
    users, items = ranker.snapshot.users, ranker.snapshot.items
    shares = ranker.explain(
        positions(users, [user], "user", _ADVICE["user"])[0],
        positions(items, [item], "item", _ADVICE["item"])[0],
    )
    sources, row = np.unique(np.concatenate([s.items for s in shares]), return_inverse=True)
    by_item = np.bincount(row, np.concatenate([share.by_item for share in shares]))
    named = [share for share in shares if share.name]
    columns = {
        "item": pd.Series([*items.ids[sources].tolist(), *[None] * len(named)], dtype=object),
        "contribution": np.append(by_item, [share.rest for share in named]).astype(np.float32),
        "term": ["item"] * len(sources) + [share.name for share in named],
    }
    return pd.DataFrame(columns).sort_values("contribution", ascending=False, ignore_index=True)


def seen(ranker: Ranker, users: Ids) -> pd.DataFrame:
    snapshot = ranker.snapshot
    rows = np.arange(len(snapshot.users))
    if users is not None:
        rows = positions(snapshot.users, as_id_list(users, "user"), "user", "Leave it out.")
    pairs = snapshot.history.take(rows).pairs(TARGET)
    user, item = snapshot.users.ids[rows][pairs.users()], snapshot.items.ids[pairs.item]
    columns = {"user": user, "item": item}
    return pd.DataFrame(columns if pairs.time is None else {**columns, "time": pairs.time})


def embeddings(ranker: Ranker, of: str) -> pd.DataFrame:
    if of not in ("item", "user"):
        raise ValueError(f"of must be 'item' or 'user', not {of!r}.")
    snapshot, first = ranker.snapshot, ranker.snapshot.terms[0]
    assert isinstance(first, Embedding)
    ids, table = snapshot.items.ids, snapshot.item_vectors
    if of == "user":
        ids, table = snapshot.users.ids, snapshot.user_vectors
        table = table * first.user_scale(table)[:, None]
    if weight := snapshot.chosen.get("embedding_popularity"):
        last = np.ones(len(table), np.float32)
        if of == "item":
            history = replace(snapshot.history, events={TARGET: snapshot.history.graph})
            last = weight * item_signals(history, (POPULARITY,))[0]
        table = np.column_stack([table, last])
    columns = [f"e{n}" for n in range(table.shape[1])]
    return pd.DataFrame(table, pd.Index(ids, name=of), columns, copy=True)


def _filter(
    ranker: Ranker, options: Options, denied: list[Pairs], users: Sequence[Any] | None = None
) -> Filter:
    """The request's rules and the model's. Lists for each user need ``users``."""
    items, mask, only = ranker.snapshot.items, ranker.unblocked, None
    masks = [] if mask is None else [mask]
    for lists, word in ((options.allow, "allowed"), (options.deny, "denied")):
        if lists is None:
            continue
        if users is not None and is_per_user(lists):
            rows, unknown = item_rows(lists, users, items, None)
            only, denied = (rows, denied) if word == "allowed" else (only, [*denied, rows])
        else:
            if isinstance(lists, Mapping) and lists:
                raise TypeError("A dict must map the users of recommend() to lists of items.")
            found = items.find(as_id_list(lists, "item"))
            masks.append(np.full(len(items), word == "denied"))
            masks[-1][found[found >= 0]], unknown = word == "allowed", int((found < 0).sum())
        warn_of_unknown(unknown, f"{word} items")
    tags, most = None, 0
    if options.tags is not None or options.max_per_tag is not None:
        catalogue = ranker.snapshot.catalogue
        if catalogue is None or not catalogue.tag_table[1]:
            raise ValueError("The model knows no tags. Give them with add_items() or fit(items=).")
        table, names = catalogue.tag_table
        if options.max_per_tag is not None:
            tags, most = table, check_count(options.max_per_tag, "max_per_tag", 1)
        if options.tags is not None:
            wanted = {str(tag).strip().casefold() for tag in as_id_list(options.tags, "tag")}
            warn_of_unknown(len(wanted.difference(names)), "tags")
            is_wanted = np.array([name in wanted for name in names])
            masks.append(table.where(is_wanted[table.item]).degrees() > 0)
    mask = np.logical_and.reduce(masks) if masks else None
    return Filter(mask, union(*denied) if denied else None, only, tags, most)


def _lists(
    ranker: Ranker, groups: list[tuple[Array, Query]], allowed: Filter, options: Options
) -> Ranked:
    """Rank the rows in each group's mask by its query. Rows in no group get the fallback list."""
    k, left = _length(options.k, ranker.snapshot.items), np.ones(len(groups[0][0]), bool)
    values, found = np.empty((len(left), k), np.float32), np.empty((len(left), k), np.int64)
    for mask, query in groups:
        if mask.all():
            return ranker.top(query, k, allowed)
        if len(rows := np.flatnonzero(mask)):
            values[rows], found[rows] = ranker.top(query.take(rows), k, allowed.take(rows))
            left[rows] = False
    return _fall_back(ranker, (values, found), left, allowed, options)


def _fall_back(
    ranker: Ranker, ranked: Ranked, mask: Array, allowed: Filter, options: Options
) -> Ranked:
    """Overwrite the lists of the rows in ``mask`` with the popular or the trending items."""
    if len(rows := np.flatnonzero(mask)):
        popular = options.unknown == "popular"
        counts = ranker.snapshot.history.popularity if popular else ranker.trending
        lists = top_for_all(counts, len(rows), ranked[0].shape[1], allowed.take(rows))
        ranked[0][rows], ranked[1][rows] = lists
    return ranked


def _length(k: int, ids: Vocabulary) -> int:
    return min(check_count(k, "k", 1, np.inf), len(ids))


def _names(vocabulary: Vocabulary, rows: Array, asked: Sequence[Any]) -> Array:
    """The model's own spelling of each known id, and the request's of the others."""
    names = vocabulary.ids[rows]
    if rows.min(initial=0) >= 0:
        return names
    return np.where(rows < 0, np.array(asked, object), names.astype(object))


def _frame(ranked: Ranked, role: str, vocabulary: Vocabulary, **owners: Array) -> pd.DataFrame:
    """One row for each entry of the lists. ``owners`` is a first column, with a value a list."""
    best, found = ranked
    owner, place = np.nonzero(found >= 0)
    columns = {name: ids[owner] for name, ids in owners.items()}
    columns[role] = vocabulary.ids[found[owner, place]]
    columns |= {"score": best[owner, place], "rank": place + 1}
    return pd.DataFrame(columns, pd.RangeIndex(len(place)), copy=False)
