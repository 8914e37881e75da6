"""Block lists, low ratings, lists for each user, tags, and the fallback for unknown ids."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recsys.model.support import TIMED, all_scores, log_of, random_snapshot
from tgl_lightgcn import Config, Recommender

CONFIG = Config.preset("fast", epochs=1, embedding_dim=4, validation=0.0, device="cpu")
ROWS = [(f"u{user}", f"i{item}") for user in range(6) for item in range(8) if (user + item) % 3]
RATED = {"columns": ("user", "item", "rating"), "min_rating": 4}
TAGS = {f"item-{n}": [f"Colour {n % 3}", f"brand {n % 5}"][: n % 7] for n in range(40)}
REC = Recommender(random_snapshot()).add_items(
    pd.DataFrame({"item": [*TAGS], "tags": [*TAGS.values()]})
)
some_items = st.lists(st.sampled_from([*TAGS]), max_size=30)


def every_list(rec, user, item):
    options = {"k": 99, "unknown": "trending"}
    lists = [rec.recommend([user, "nobody"], exclude_seen=False, **options)]
    lists += [rec.recommend(user, session=item, **options)]
    for ask in (rec.recommend_for, rec.related_items, rec.similar_items):
        lists += [ask(item, **options), ask("absent", **options)]
    return [set(one.item) for one in lists]


def test_a_block_holds_in_every_list_and_through_every_change(tmp_path):
    rec = Recommender.fit(log_of(*ROWS), CONFIG, progress=False)
    assert all("i3" in one for one in every_list(rec, "u0", "i1"))
    with pytest.warns(UserWarning, match="1 blocked items are unknown"):
        rec.block(["i3", "later"]).save(tmp_path / "m")
    rec = Recommender.load(tmp_path / "m", "cpu")
    for options in ({"refit_after": None}, {"epochs": 1}, {"refit_after": 0}):
        rec.update(log_of(("u1", "later")), progress=False, **options)
        assert not any({"i3", "later"} & one for one in every_list(rec, "u0", "i1"))
    assert rec.evaluate(log_of(("u0", "i3")))["recall@20"] == 0
    assert all("i3" in one for one in every_list(rec.unblock("i3"), "u0", "i1"))
    assert "later" not in rec.embeddings().index and "i3" in rec.embeddings().index
    rec.forget(items="later").update(log_of(("u1", "later")), refit_after=None)
    assert not any("later" in one for one in every_list(rec, "u0", "i1"))


def test_one_id_in_two_spellings_is_blocked_once(tmp_path):
    rec = Recommender.from_embeddings([[1.0]], [[1.0], [2.0]]).block([1, "1"]).block(1.0)
    rec.save(tmp_path / "m")
    assert len(Recommender.load(tmp_path / "m").unblock(1).recommend()) == 2


weights = st.floats(0, allow_infinity=False) | st.sampled_from([0, 1e-60, 5e-324, 1e39, 1.7e308])
weighted_items = st.dictionaries(st.sampled_from([*TAGS]), weights, min_size=1, max_size=6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("parts", [(), ("table", "bias"), ("table", "bias", "side")])
@given(weighted_items, weighted_items, weighted_items, some_items)
def test_the_rules_hold_for_any_finite_weights(parts, cart, denied, allowed, blocked):
    def table(own):
        return pd.DataFrame({"user": "user-1", "item": [*own], "weight": [*own.values()]})

    rec = Recommender(random_snapshot(parts=parts)).block(blocked)
    free = set(TAGS) - {*cart, *denied, *blocked}
    options = {"k": 99, "deny": table(denied), "unknown": "trending"}
    for_user = partial(rec.recommend, "user-1", exclude_seen=False, **options)
    for found, expected in (
        (for_user(session=cart), free),
        (for_user(session=table(cart), allow=table(allowed)), free & {*allowed}),
        (for_user(session={"user-1": cart}), free),
        (rec.recommend_for(cart, **options), free),
    ):
        assert set(found.item) == expected and np.isfinite(found.score).all()


@pytest.mark.parametrize("scale", [1e-60, 1e39])
def test_only_the_ratios_of_a_baskets_weights_order_its_list(scale):
    found = REC.recommend_for({"item-1": scale, "item-2": 9 * scale})
    assert found.item.tolist() == REC.recommend_for({"item-1": 1, "item-2": 9}).item.tolist()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_scores_that_overflow_are_an_error_and_no_list():
    rec = Recommender.from_embeddings([[1, 1], [1e30, 1e30]], [[1e30, -1e30], [1e30, 0], [1, 1]])
    with pytest.raises(ValueError, match="overflow"):
        rec.recommend()
    assert rec.block([0, 1]).recommend(1).item.tolist() == [2]


@pytest.mark.parametrize("name", ["allow", "deny", "session"])
@pytest.mark.parametrize(
    ("asked", "owners"),
    [
        ("user-1", ["user-1", "user-2"]),
        ("user-1", ["user-3", "user-4"]),
        ("v1", ["v1", "v2", "v3"]),
    ],
)
def test_a_user_column_of_an_unusual_name_is_refused(name, asked, owners):
    table = pd.DataFrame({"who": owners, "item": "item-5", "reason": "sold out"})
    with pytest.raises(ValueError, match="'who' seems to hold users"):
        REC.recommend(asked, unknown="trending", **{name: table})
    REC.recommend(asked, unknown="trending", **{name: table.drop(columns="who")})


def test_ranks_and_quantities_are_not_taken_for_users():
    rec = Recommender.from_embeddings(np.ones((4, 1)), [[1.0], [2.0], [3.0]])
    shown = rec.similar_items(2, 1).assign(Quantity=1)
    assert rec.recommend(1, deny=shown).item.tolist() == [2, 1]


def test_a_rule_for_an_id_that_lost_its_zeros_is_refused():
    rec = Recommender.from_embeddings([[1.0]], pd.DataFrame([[1.0], [2.0]], ["007", "008"]))
    for apply in (rec.block, lambda ids: rec.recommend(deny=ids)):
        with pytest.raises(ValueError, match="leading zeros"):
            apply([8])


def test_rows_that_fell_back_are_marked():
    users = ["user-1", "nobody", "visitor"]
    found = REC.recommend(users, 2, session={"visitor": ["item-3"]}, unknown="trending")
    assert found.fallback.tolist() == [False, False, True, True, False, False]
    related = REC.related_items(["absent", "item-1"], 1, unknown="trending")
    assert related.fallback.tolist() == [True, False]
    assert REC.recommend_for([], unknown="trending").fallback.all()
    assert "fallback" not in REC.recommend("user-1")


def test_what_a_user_rated_low_is_never_given_back(tmp_path):
    low = [("u0", "i3", 1), ("u0", "later", 2), ("critic", "i1", 1)]
    log = log_of(*((*row, 5) for row in ROWS), *low, **RATED)
    Recommender.fit(log, CONFIG, progress=False).save(tmp_path / "m")
    rec = Recommender.load(tmp_path / "m", "cpu")

    def missing(user):
        listed = rec.recommend(user, 99, exclude_seen=False, unknown="popular").item
        return set(rec.item_ids) - set(listed)

    assert (missing("u0"), missing("u1"), missing("critic")) == ({"i3"}, set(), {"i1"})
    rec.update(log_of(("u1", "later", 5), **RATED), refit_after=0, progress=False)
    assert missing("u0") == {"i3", "later"}
    rec.update(log_of(("u1", "i0", 1), **rec.reading, columns=RATED["columns"]))
    rec.update(log_of(("u0", "i3", 5), **RATED), refit_after=None)
    assert (missing("u0"), missing("u1")) == ({"later"}, {"i0"})
    rec.forget("critic").save(tmp_path / "m")
    assert b"critic" not in (tmp_path / "m").read_bytes()


@given(st.lists(some_items, min_size=3, max_size=3), st.sampled_from(["allow", "deny", "session"]))
def test_a_list_for_each_user_is_that_users_alone(lists, name):
    users = ["user-4", "user-2", "user-9"]
    by_user = dict(zip(users, lists, strict=True))
    rows = [(user, item) for user in users for item in by_user[user]]
    alone = pd.concat([REC.recommend(user, **{name: by_user[user]}) for user in users])
    for form in (by_user, pd.DataFrame(rows, columns=["Customer ID", "item"])):
        found = REC.recommend(users, **{name: form})
        assert found[["user", "item"]].values.tolist() == alone[["user", "item"]].values.tolist()


def test_several_users_lists_are_refused_where_there_are_no_users():
    table = pd.DataFrame({"user": ["user-1", "user-2"], "item": ["item-1", "item-2"]})
    for lists in (table, {"user-1": ["item-1"]}):
        with pytest.raises((TypeError, ValueError), match=r"several users|dict|flat list"):
            REC.related_items("item-3", deny=lists)
        with pytest.raises((TypeError, ValueError), match=r"several users|dict|flat list"):
            REC.recommend_for(lists)
        with pytest.raises((TypeError, ValueError), match=r"several users|dict|flat list"):
            REC.block(lists)
    with pytest.raises(ValueError, match="'who' seems to hold users"):
        REC.block(table.rename(columns={"user": "who"}))


@given(
    st.integers(1, 4),
    st.integers(1, 40),
    st.sampled_from([None, "colour 1", ["Brand 2", "brand 3"]]),
)
def test_tags_filter_and_cap_as_a_walk_down_the_list_would(most, k, tags):
    wanted = {tag.lower() for tag in ([tags] if isinstance(tags, str) else tags or ())}
    expected, counts = [], Counter()
    for item in REC.recommend("user-5", 40).item:
        passes = tags is None or wanted & {tag.lower() for tag in TAGS[item]}
        if passes and all(counts[tag] < most for tag in TAGS[item]):
            expected.append(item)
            counts.update(TAGS[item])
    assert REC.recommend("user-5", k, tags=tags, max_per_tag=most).item.tolist() == expected[:k]


def test_wrong_tags_are_named():
    with pytest.warns(UserWarning, match="1 tags are unknown"):
        assert REC.recommend("user-5", tags="absent").empty
    with pytest.raises(ValueError, match="knows no tags"):
        Recommender(random_snapshot()).recommend("user-5", max_per_tag=1)


@pytest.mark.parametrize("full_weight", [None, 1.0])
def test_a_baskets_weights_count(full_weight):
    snapshot = random_snapshot()
    rec = Recommender(replace(snapshot, history=replace(snapshot.history, full_weight=full_weight)))
    first, second = ({"item-1": a, "item-2": b} for a, b in ((1, 9), (9, 1)))
    assert rec.recommend_for(first).score.tolist() != rec.recommend_for(second).score.tolist()
    table = pd.DataFrame({"item": [*first], "weight": [*first.values()]})
    assert rec.recommend_for(table).equals(rec.recommend_for(first))
    with pytest.raises(ValueError, match="not negative"):
        rec.recommend_for({"item-1": -1})


def test_trending_takes_the_window_that_predicts_best():
    """The hit changes every 2,500 rows, so a tenth of this log would give a stale one."""
    rows = [(n % 997, n // 2500 if n % 2 else 100 + n % 7, 2e9 + n) for n in range(41_500)]
    rec = Recommender.fit(log_of(*rows, columns=TIMED), CONFIG, progress=False)
    assert rec.recommend_for([], 1, unknown="trending").item[0] == 16
    assert rec.recommend("nobody", 1, unknown="popular").item[0] != 16
    rec.update(log_of(*((n, "new", 2.1e9) for n in range(900)), columns=TIMED), refit_after=None)
    assert rec.related_items("absent", 1, unknown="trending").item[0] == "new"


def test_seen_gives_what_lists_leave_out():
    seen = REC.seen(["user-3", "user-1"])
    assert list(seen) == ["user", "item", "time"] and seen.user[0] == "user-3"
    left_out = set(all_scores(REC)) - set(REC.recommend("user-1", 99).item)
    assert set(seen.item[seen.user == "user-1"]) == left_out
