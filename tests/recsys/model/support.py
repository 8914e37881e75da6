"""Snapshots of random values, and their scores by a dense formula."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from tgl_lightgcn import Config, Interactions
from tgl_lightgcn.recsys.logs.ids import Vocabulary
from tgl_lightgcn.recsys.logs.pairs import Pairs
from tgl_lightgcn.recsys.model.catalogue import Catalogue
from tgl_lightgcn.recsys.model.history import TARGET, History, sorted_rows
from tgl_lightgcn.recsys.model.layers import Layers
from tgl_lightgcn.recsys.model.snapshot import Snapshot
from tgl_lightgcn.recsys.model.terms import Bias, Embedding, Friends, ItemTable, OwnHistory

TIMED = ("user", "item", "time")


def log_of(*rows, columns=("user", "item"), **options):
    return Interactions.from_frame(pd.DataFrame(rows, columns=list(columns)), **options)


def pairs_of(matrix, time=None):
    """The non-zero entries of a dense matrix, which are weights unless it is boolean."""
    cells, weight = matrix.nonzero(), None if matrix.dtype == bool else matrix[matrix != 0]
    return Pairs.from_rows(
        *cells, matrix.shape, weight, None if time is None else 1.0 * time[cells]
    )


def dense(pairs, width):
    out = np.zeros((len(pairs), width))
    np.add.at(out, (pairs.users(), pairs.item), pairs.weights())
    return out


def random_snapshot(users=30, items=40, parts=("table", "bias"), seed=0):
    """Users are ``user-N`` and items ``item-N``. The last item has no history.

    The part "side" adds repeated rows, a second kind of event, and friends.
    """
    random, width = np.random.default_rng(seed), 4

    def values(*shape):
        return random.standard_normal(shape, np.float32)

    def rows(copies):
        seen = random.random((users, items)) < 6 / items
        seen[:, 0], seen[:, -1] = True, False
        user, item = np.tile(seen.nonzero(), copies)
        times = random.integers(0, 5, len(item)).astype(float)
        return sorted_rows(user, item, users, abs(values(len(item))) + 0.1, times, False)

    history, friends = History({TARGET: rows(1)}, items), None
    terms, tables = [Embedding(norm_power=int(bool(parts)))], {}
    if "table" in parts:
        tables["items"] = pairs_of(
            values(items, items) * (random.random((items, items)) < 6 / items)
        )
        terms.append(ItemTable(decays=(0.7,), length_power=0.5))
    if "bias" in parts:
        terms.append(Bias(values=values(items)))
    if "side" in parts:
        history = History({TARGET: rows(2), "cart": rows(2)}, items, False, {"cart": 0.5}, 0.8)
        friends = pairs_of(random.random((users, users)) < 3 / users)
        terms += [
            ItemTable((0.5, 2.0, -1.0), "items", (TARGET, TARGET, "cart"), (0, 1.5, 0.6), 0.3),
            OwnHistory((1.0, 3.0), "cart", (None, 2.0)),
            OwnHistory((0.7,)),
            Friends((2.0,)),
        ]
    config = Config.preset("fast", embedding_dim=width, epochs=1, validation=0.0)
    return Snapshot(
        Vocabulary(f"user-{n}" for n in range(users)),
        Vocabulary(f"item-{n}" for n in range(items)),
        values(users, width),
        values(items, width),
        history,
        Layers(values(users + items, width), np.full(4, 0.25, "f4"), values(1, items, width), 0.5),
        tuple(terms),
        tables=tables,
        friends=friends,
        catalogue=replace(Catalogue.blank(items), titles=[f"Title of {n}." for n in range(items)]),
        config={name: value for name, value in asdict(config).items() if name != "device"},
        reading={"count_repeats": False},
    ).checked()


def rows_of(snapshot, user):
    """A user's ``(event, item, weight, time)`` rows."""
    found = []
    for event, rows in snapshot.history.events.items():
        own = rows.take(np.array([user]))
        times = own.item * 0 if own.time is None else own.time
        found += [(event, *row) for row in zip(own.item, own.weights(), times, strict=True)]
    return found


def dense_row(snapshot, vector, rows, user=None, terms=None):
    """One user's scores in float64, by loops."""
    vector, full, count = (
        np.asarray(vector, float),
        snapshot.history.full_weight,
        len(snapshot.items),
    )
    scores, pairs = np.zeros(count), {}
    for event, item, weight, time in rows:
        pairs[event, item] = np.maximum(pairs.get((event, item), (weight, time)), (weight, time))

    def strength(weight):
        return 1 if full is None else min(1, weight / full) ** 0.5

    for term in terms or snapshot.terms:
        if isinstance(term, Embedding):
            scores += snapshot.item_vectors @ vector / np.linalg.norm(vector) ** term.norm_power
        elif isinstance(term, Bias):
            scores += term.values
        elif isinstance(term, ItemTable):
            table = dense(snapshot.tables[term.table], count)
            length = sum(event in term.events for event, _ in pairs)
            for kind, decay, factor in zip(term.events, term.decays, term.weights, strict=True):
                own = {item: pair for (event, item), pair in pairs.items() if event == kind}
                for item, (weight, time) in own.items():
                    rank = 1 + sum(other > time for _, other in own.values())
                    share = factor * strength(weight) * rank**-decay / length**term.length_power
                    scores += share * table[item]
        elif isinstance(term, OwnHistory):
            now = snapshot.history.timed_rows()[1].max(initial=0)
            for half_life, factor in zip(term.half_lives, term.weights, strict=True):
                counts = np.zeros(count)
                for event, item, weight, time in rows:
                    fading = 0.5 ** ((now - time) / half_life) if half_life else 1
                    counts[item] += (event == term.event) * strength(weight) * fading
                scores += factor * np.log1p(counts)
        elif isinstance(term, Friends) and user is not None:
            friends = snapshot.friends.take(np.array([user])).item
            for friend in friends:
                theirs = {item for event, item, *_ in rows_of(snapshot, friend) if event == TARGET}
                scores[[*theirs]] += term.weights[0] / (len(friends) * len(theirs)) ** 0.5
    return scores


def dense_scores(snapshot):
    """``[users, items]``, and a mask of the seen pairs."""
    vectors = enumerate(snapshot.user_vectors)
    rows = [dense_row(snapshot, vector, rows_of(snapshot, user), user) for user, vector in vectors]
    return np.array(rows), dense(snapshot.history.pairs(), len(snapshot.items)) > 0


def all_scores(rec):
    """A frame of users by items."""
    lists = rec.recommend(k=10**6, exclude_seen=False)
    return lists.pivot(index="user", columns="item", values="score").loc[rec.user_ids, rec.item_ids]
