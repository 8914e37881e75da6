"""Items that nobody has used: how well they are ranked, and what they cost the others."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tgl_lightgcn import Config, Interactions, Recommender

from .timing import timed

_LOGS, _K = ("beauty-last", "retail-time"), 20


def new_items(options: Namespace) -> dict[str, Any]:
    """NDCG@20 with a tenth of the items held out whole, ranked among themselves for each user."""
    return {name: _on_log(Path(options.root, "logs", name), options.quick) for name in _LOGS}


def _on_log(folder: Path, quick: bool) -> dict[str, Any]:
    train, test, items = (
        pd.read_csv(folder / f"{part}.csv.gz", dtype=str) for part in ("train", "test", "items")
    )
    new = items.item[items.item.isin(train.item)].sample(frac=0.1, random_state=0)
    wanted = pd.concat([train, test]).query("item in @new")[["user", "item"]].drop_duplicates()
    train, test = train[~train.item.isin(new)], test[~test.item.isin(new)]
    items = items[items.item.isin(train.item) | items.item.isin(new)]
    config = Config.preset("auto", epochs=1, refit=False) if quick else None
    recommender = Recommender.fit(Interactions.from_frame(train), config, progress=False)
    wanted = wanted[wanted.user.isin(recommender.user_ids)]
    users = wanted.user.unique()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of unknown users in test, and items like no other
        before = recommender.evaluate(Interactions.from_frame(test))["ndcg@20"]
        seconds = timed(lambda: recommender.add_items(items))[0]
        after = recommender.evaluate(Interactions.from_frame(test))["ndcg@20"]
    lists = {"ours": recommender.recommend(users, _K, allow=new)}
    lists |= {f"tf-idf, {n} neighbours": _tf_idf(train, items, new, users, n) for n in (5, 20, 100)}
    return {
        "new items": {name: _ndcg(found, wanted) for name, found in lists.items()},
        "other items": {"before": round(before, 4), "after": round(after, 4)},
        "add_items_seconds": seconds,
    }


def _tf_idf(
    train: pd.DataFrame, items: pd.DataFrame, new: pd.Series, users: Any, neighbours: int
) -> pd.DataFrame:
    """A new item scores the sum of its cosines with those of its neighbours that the user has."""
    text = items.drop(columns="item").iloc[:, 0].fillna("").reset_index(drop=True)
    words = text.str.lower().str.findall(r"\w+").explode().dropna()
    table = sparse.csr_array((np.ones(len(words)), (words.index, pd.factorize(words)[0])))
    table.resize(len(items), table.shape[1])
    table = (table * (1 + np.log((1 + len(items)) / (1 + (table > 0).sum(0))))).tocsr()
    table = (table / np.sqrt((table * table).sum(1)).clip(1e-9)[:, None]).tocsr()
    ids = pd.Index(items.item)
    cosines = (table[ids.get_indexer(new)] @ table.T).toarray() * ~ids.isin(new)
    cosines *= cosines >= np.sort(cosines)[:, [-neighbours]]
    pairs = train[train.user.isin(users) & train.item.isin(ids)].drop_duplicates(["user", "item"])
    cells = pd.Index(users).get_indexer(pairs.user), ids.get_indexer(pairs.item)
    seen = sparse.csr_array((np.ones(len(pairs)), cells), (len(users), len(ids)))
    best = np.argsort(-(seen @ cosines.T))[:, :_K]
    columns = {"user": np.repeat(users, best.shape[1]), "item": new.to_numpy()[best.ravel()]}
    return pd.DataFrame(columns).assign(rank=np.indices(best.shape)[1].ravel() + 1)


def _ndcg(lists: pd.DataFrame, wanted: pd.DataFrame) -> float:
    gains, hits = 1 / np.log2(np.arange(_K) + 2), lists.merge(wanted)
    found = pd.Series(gains[hits["rank"] - 1]).groupby(hits.user).sum()
    ideal = wanted.groupby("user").size().map(lambda count: gains[:count].sum())
    return round((found / ideal).fillna(0).mean(), 4)
