import numpy as np
import pandas as pd
import pytest

from tests.recsys.model.support import log_of, random_snapshot
from tgl_lightgcn import Recommender

REC, IDS = Recommender(random_snapshot()), ["item-3", "item-4"]
ASKS = {
    "recommend": lambda **lists: REC.recommend("user-1", 40, exclude_seen=False, **lists),
    "recommend_for": lambda **lists: REC.recommend_for("item-1", 40, **lists),
    "similar_items": lambda **lists: REC.similar_items("item-1", 40, **lists),
}


@pytest.mark.parametrize("ask", ASKS.values(), ids=ASKS)
def test_a_list_of_items_is_used_or_refused_in_every_form(ask):
    for ids in (
        {*IDS},
        np.array(IDS),
        pd.Index(IDS),
        pd.Series(IDS, index=["item-8", "item-9"]),
        pd.DataFrame({"banned": IDS}),
        pd.DataFrame({"why": "sold out", "Product ID": IDS}),
        pd.DataFrame({"user": "user-1", "item": IDS}),
    ):
        assert set(ask(allow=ids).item) == {*IDS} == set(ask().item) - set(ask(deny=ids).item)
    for ids in (
        [IDS],
        np.array([IDS]).T,
        pd.DataFrame({"a": IDS, "b": IDS}),
        dict.fromkeys(IDS, "sold out"),
    ):
        with pytest.raises((TypeError, ValueError), match=r"flat list|table|dict"):
            ask(deny=ids)
    for name, word in (("allow", "allowed"), ("deny", "denied")):
        with pytest.warns(UserWarning, match=f"1 {word} items are unknown"):
            assert ask(**{name: [*IDS, "absent"]}).equals(ask(**{name: IDS}))


def test_unknown_items_of_a_basket_may_be_passed_over():
    assert REC.recommend_for(["absent", *IDS], unknown="ignore").equals(REC.recommend_for(IDS))
    with pytest.raises(ValueError, match="at least one item that the model knows"):
        REC.recommend_for("absent", unknown="ignore")
    with pytest.raises(ValueError, match="unknown must be"):
        REC.recommend_for(IDS, unknown="popular")


def test_unknown_pairs_are_an_error_or_nan():
    pairs = pd.DataFrame({"user": ["user-1", "nobody", "user-1"], "item": [*IDS, None]})
    with pytest.raises(KeyError, match="Unknown user 'nobody'"):
        REC.score(pairs)
    assert REC.score(pairs, unknown="ignore").score.isna().tolist() == [False, True, True]
    with pytest.raises(ValueError, match="column called 'user'"):
        REC.score(pairs[["item"]])


def test_seen_items_can_be_evaluated():
    first = REC.recommend("user-1", 1, exclude_seen=False, allow="item-0").item[0]  # all saw it
    test = log_of(("user-1", first))
    metrics = REC.evaluate(test, 40, exclude_seen=False, popularity=True)
    assert metrics["recall@40"] == metrics["coverage@40"] == 1


def test_titles_are_added_to_any_table_of_items():
    lists, parts = REC.with_titles(REC.recommend("user-1")), REC.explain("user-1", "item-2")
    assert lists.title.tolist() == [REC.titles[item] for item in lists.item]
    assert (REC.with_titles(parts).title == "").tolist() == parts.item.isna().tolist()
    untitled = Recommender.from_embeddings([[1.0]], [[1.0]])
    assert "title" not in untitled.with_titles(untitled.recommend())
