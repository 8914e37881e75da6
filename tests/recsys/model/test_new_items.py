from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.recsys.model.support import all_scores, dense, dense_scores, log_of, random_snapshot
from tgl_lightgcn import Config, Interactions, Recommender
from tgl_lightgcn.datasets import Synthetic
from tgl_lightgcn.recsys.model import new_items

DATA = Synthetic(240, 180, 3600)[0]
IDS = [*DATA["item"].ids, "rock-new", "jazz-new", "folk-new"]
GENRES = [item.split("-")[0] for item in IDS]
ONE_HOT = pd.get_dummies(GENRES).to_numpy(float) + 3
CONFIG = Config.preset("auto", epochs=3, embedding_dim=16, refit=False, device="cpu")
FORMS = {
    "title": {"Title": [f"The {genre.upper()} album, part {n}" for n, genre in enumerate(GENRES)]},
    "tags": {"genres": [f"music|{genre}" for genre in GENRES]},
    "tag lists": {"tags": [["music", genre] for genre in GENRES]},
    "vectors": {"vector": list(ONE_HOT)},
    "vectors as text": {"embedding": [str(row.tolist()) for row in ONE_HOT]},
    "vectors as columns": {f"e{n}": values for n, values in enumerate(ONE_HOT.T)},
}
TITLES = pd.DataFrame({"item": IDS, **FORMS["title"]})


@pytest.fixture(scope="module")
def fitted():
    return Recommender.fit(DATA, CONFIG, progress=False).snapshot


def favourite(rec, genre):
    """The new item that most of a genre's fans get first."""
    fans = [user for user in rec.user_ids if user.startswith(genre)]
    return rec.recommend(fans, 1, allow=IDS[-3:]).item.mode()[0]


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_a_new_item_goes_to_its_genre_and_displaces_none(fitted, content):
    rec = Recommender(fitted)
    before = rec.recommend()
    rec.add_items(pd.DataFrame(content, pd.Index(IDS, name="productId")))
    assert (rec.recommend().item == before.item).all()
    for genre in ("rock", "jazz", "folk"):
        assert favourite(rec, genre) == f"{genre}-new"
        assert rec.similar_items(f"{genre}-new", 3).item.str.startswith(genre).all()
        assert rec.recommend_for(f"{genre}-new").item.str.startswith(genre).sum() >= 5


def test_the_placement_is_the_dense_formula(monkeypatch):
    monkeypatch.setattr(new_items, "_PEERS", 7)
    old, random = random_snapshot(), np.random.default_rng(0)
    has, vectors = random.random((43, 12)) < 0.4, random.normal(size=(43, 3))
    tags = ["|".join(f"t{n}" for n in np.flatnonzero(row)) for row in has]
    frame = pd.DataFrame(
        {"item": [f"item-{n}" for n in range(43)], "tags": tags, "vector": [*vectors]}
    )
    rec = Recommender(replace(old, catalogue=None)).add_items(frame[:41]).add_items(frame[41:])

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)

    words, centred = (
        unit(has * (1 + np.log(44 / (1 + has.sum(0))))),
        unit(vectors - vectors.mean(0)),
    )
    likeness = (words @ words.T + (centred @ centred.T).clip(0))[40:, :40]
    weights = likeness**5 * (likeness >= np.sort(likeness)[:, [-7]])
    weights /= weights.sum(1, keepdims=True)
    new = rec.snapshot.checked()
    assert_allclose(unit(new.item_vectors[40:]), unit(weights @ unit(old.item_vectors)), atol=1e-5)
    table = dense(new.tables["items"], 43)
    assert_allclose(table[:40, 40:], new_items._TABLE_WEIGHT * weights.T, atol=1e-6)
    assert_allclose(table[:40, :40], dense(old.tables["items"], 40))
    assert_allclose(all_scores(rec), dense_scores(new)[0], atol=1e-4)


def test_new_items_survive_every_change(tmp_path):
    Recommender.fit(DATA, CONFIG, items=TITLES, progress=False).save(tmp_path / "m")
    rec = Recommender.load(tmp_path / "m", "cpu").forget("rock-fan-000", "rock-001")
    for n, options in enumerate(({}, {"epochs": 1}, {"refit_after": 0})):
        rec.update(log_of((f"ada-{n}", "soul-001")), progress=False, **options)
        assert favourite(rec, "jazz") == "jazz-new" and "JAZZ" in rec.titles["jazz-new"]
        assert rec.recommend_for("jazz-new", 1).item[0].startswith("jazz")
        assert "rock-001" not in rec.titles and "jazz-new" not in set(rec.recommend().item)
        assert_allclose(
            np.linalg.norm(rec.embeddings().drop(IDS[-3:]).iloc[:, :16], axis=1), 1, 1e-5
        )


def test_a_refit_keeps_a_described_item_whose_rows_are_gone():
    log = log_of(*((user, f"film {user % 3}") for user in range(9)), (9, "rare"), (9, "bare"))
    items = pd.DataFrame({"item": ["film 0", "rare"], "title": ["Jazz", "More jazz"]})
    rec = Recommender.fit(log, CONFIG.replace(epochs=1), items=items, progress=False).forget(9)
    rec.update(log_of((0, "film 1")), refit_after=0, progress=False)
    assert rec.titles["rare"] == "More jazz" and "bare" not in rec.item_ids
    assert rec.similar_items("rare", 1).item[0] == "film 0"


def test_the_work_for_one_item_does_not_grow_with_the_catalogue(monkeypatch):
    """All items share a word, and each new one shares a rare word with one used item."""
    monkeypatch.setattr(new_items, "_HOLDERS", 8)
    monkeypatch.setattr(new_items, "_COMPARED", 16)
    sizes, largest, products = [], new_items.largest_in_rows, new_items.inner_products
    monkeypatch.setattr(
        new_items,
        "largest_in_rows",
        lambda p, *rest: sizes.append(len(p.item)) or largest(p, *rest),
    )
    monkeypatch.setattr(
        new_items, "inner_products", lambda a, b: sizes.append(len(a) * len(b)) or products(a, b)
    )
    work = []
    for count in (100, 1000):
        vectors = np.random.default_rng(0).normal(size=(2 * count, 64))
        titles = [f"film f{n % count}" for n in range(2 * count)]
        items = pd.DataFrame({"item": range(2 * count), "title": titles, "vector": [*vectors]})
        rec = Recommender.from_embeddings(vectors[:1], vectors[:count]).add_items(items)
        assert rec.similar_items(range(count, 2 * count), 1).item.tolist() == [*range(count)]
        work.append(sum(sizes))
        sizes.clear()
    assert work[1] < 13 * work[0]  # not 100 times; NumPy builds break ties differently


def test_its_first_users_place_an_item_for_good(fitted):
    rec = Recommender(fitted).add_items(TITLES)
    rec.update(log_of(*((f"punk-fan-00{n}", "jazz-new") for n in range(9)), ("ada", "debut")))
    rec.add_items(TITLES)
    assert rec.similar_items("jazz-new", 2).item.str.startswith("punk").all()
    lengths = np.linalg.norm(rec.embeddings().loc[["jazz-new", "debut"]].iloc[:, :16], axis=1)
    assert_allclose(lengths, 1, 1e-5)


def test_given_embeddings_stay_and_take_new_items():
    rec = Recommender.from_embeddings([[1.0, 0.0]], [[0.0, 2.0], [2.0, 0.0]])
    rec.add_items(pd.DataFrame({"item": ["0", "1", "2", "2"], "name": ["a", "b", "a", "B"]}))
    assert_allclose(rec.embeddings(), [[0, 2], [2, 0], [2 * new_items._LENGTH, 0]])
    assert rec.titles == {0: "a", 1: "b", 2: "B"}
    with pytest.warns(UserWarning, match="1 of the items .* like none"):
        rec.add_items(pd.DataFrame({"item": [3, 0], "title": ["other", None]}))
    assert rec.titles[0] == "a"


def test_the_model_ranks_as_the_first_term_does(fitted):
    rec, data = Recommender(fitted), Interactions.from_hetero_data(DATA).to_hetero_data()
    vectors = rec.model.get_vectors(data["user", "rates", "item"].edge_index)
    for found, of in zip(vectors, ("user", "item"), strict=True):
        assert_allclose(found.detach(), rec.embeddings(of), atol=1e-3)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"title": ["a"]}, "column called 'item'"),
        ({"item": ["a"], "price": [1]}, "title, tags or vector"),
        ({"item": [None], "title": ["a"]}, "no row with an id"),
        ({"item": ["a", "b"], "vector": [[1, 2], [1]]}, "vector of item 'b'"),
        ({"item": ["a"], "vector": ["1, x"]}, "vector of item 'a'"),
        ({"item": ["a"], "vector": [[1, np.inf]]}, "infinity"),
    ],
)
def test_a_wrong_table_is_refused_before_training(columns, words):
    with pytest.raises(ValueError, match=words):
        Recommender.fit(DATA, items=pd.DataFrame(columns), callback=lambda _: 1 / 0)
