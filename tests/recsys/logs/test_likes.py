"""A row is a like unless something in it says otherwise."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recsys.logs.support import pairs
from tgl_lightgcn import Interactions

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GRID = pd.DataFrame([(u, i) for u in "abc" for i in "wxyz"], columns=["user", "item"])
IS_OTHER = GRID.index % 5 == 0  # three rows, of three users and three items
LIKES = [*GRID[~IS_OTHER].itertuples(index=False, name=None)]


def grid(name, likes, other):
    """The likes take turns at the values in ``likes``."""
    return GRID.assign(
        **{name: [other if x else likes[n % len(likes)] for n, x in enumerate(IS_OTHER)]}
    )


@pytest.mark.parametrize(
    ("name", "likes", "other", "fate"),
    [
        ("clicked", [1], 0, "clicked is not 1"),
        ("Label", [1.0], -1.0, "Label is not 1"),
        ("is_recommended", [True], False, "is_recommended is not 1"),
        ("feedback", ["Like", "like"], "dislike", "feedback is not 1"),
        ("Returned", ["No", None], "Yes", "Returned is set"),
        ("Cancelled at", [None], "2024-01-01", "Cancelled at is set"),
        ("Quantity", [2, 1, None], -1, "Quantity is 0 or less"),
        ("qty", ["1,200", "3"], "(2)", "qty is 0 or less"),
        ("amount", [9.5, 0], -9.5, "amount is negative"),
        ("split", ["train"], "test", "split is not train"),
        ("whatever", ["Training"], "valid_1", "whatever is not train"),
        ("is_train", [True], False, "is_train is not train"),
        ("rating", [2.5, 5, None], 2, "rating below 2.5"),
        ("score", [5, 9], 4, "rating below 5"),
        ("stars", [80, 55], 20, "rating below 50"),
        ("rating", [1], -1, "rating below 0.5"),
        ("rating", ["thumbs up"], "thumbs down", "rating below 0.5"),
        ("event_type", ["purchase", "Order"], "addToCart", "addtocart"),
        ("type", ["transaction"], "view", "view"),
        ("whatever", ["bought"], "page_view", "page_view"),
        ("action", ["play"], "skip", "skip"),
        ("order_status", ["delivered", "pending"], "Cancelled", "cancelled"),
        ("Return Status", ["Not Returned"], "Returned", "returned"),
        ("status", ["ok"], "partially_refunded", "partially_refunded"),
    ],
)
def test_a_row_that_says_otherwise_is_no_like(read, name, likes, other, fate):
    frame = grid(name, likes, other).assign(note="x")
    for log in (Interactions.from_frame(frame), read(frame.to_csv(index=False))):
        assert pairs(log) == LIKES
        assert {**log.left_out, **log.facts().get("events", {})} == {fate: 3}
        assert name in log.columns.values() and log.unused == ["note"]
        assert all(word in str(log) for word in (name, "note", fate))
    every = Interactions.from_frame(frame, every_row=True)
    assert len(every) == len(GRID) and {*every.unused} == {name, "note"}
    # The next log is read by the same rule, even if it has only the other rows.
    assert len(Interactions.from_frame(frame[IS_OTHER], **log.reading)) == 0


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("type", ["TV", "Movie", "TV", "Play"]),
        ("status", ["Ended", "Canceled", "Returning Series", "Ended"]),
        ("state", ["CA", "NY", "TX", "WA"]),
        ("label", ["EMI", "Sony", "EMI", "Warp"]),
        ("rating", ["PG-13", "R", "G", "R"]),
        ("rating", [4.37, 1.92, 3.1, 4.8]),
        ("category", ["Trains", "Watches", "Tests", "Baskets"]),
        ("event", ["Jazz night", "Opera", "Rock", "Quiz"]),
        ("is_paid", [True, False, True, False]),
        ("set", ["test"] * 4),
    ],
)
def test_a_column_about_the_item_changes_nothing(name, values):
    log = Interactions.from_frame(GRID.assign(**{name: values * 3}))
    assert len(log) == len(GRID) and log.unused == [name]


@pytest.mark.parametrize(
    ("name", "likes", "other", "settling"),
    [
        ("event", ["cart"], "view", {"target": "cart"}),
        ("behavior_type", [4], 1, {"target": 4}),
        ("order_status", ["D"], "x", {"event": "order_status", "target": "D"}),
        ("rating", [8, 10], 0, {"min_rating": 1}),
        ("rating", [8, 10], -1, {"min_rating": 1}),
        ("rating", [2, 3], 1, {"min_rating": 2}),
        ("rating", [30, 7000], 1, {"min_rating": 2}),
        ("score", [0.9, 0.8], 0.3, {"min_rating": 0.4}),
        ("label", [4, 5], 1, {"rating": "label", "min_rating": 4}),
    ],
)
def test_what_could_mean_two_things_is_refused_until_an_option_settles_it(
    name, likes, other, settling
):
    frame = grid(name, likes, other)
    with pytest.raises(ValueError, match=f"'{name}' has .*{other}.*{[*settling][-1]}=.*every_row"):
        Interactions.from_frame(frame)
    assert pairs(Interactions.from_frame(frame, **settling)) == LIKES


def test_rules_that_would_take_most_rows_are_refused():
    for name, most, few in (("status", "returned", "on loan"), ("amount", -5, 5)):
        with pytest.raises(ValueError, match=f"'{name}'.*most rows"):
            Interactions.from_frame(GRID.assign(**{name: [few] + [most] * 11}))
    with pytest.raises(ValueError, match=r"99.*not plainly ratings"):
        Interactions.from_frame(GRID.assign(rating=[99] + [4] * 11))


def test_two_labels_need_a_choice():
    frame = grid("purchased", [1], 0).assign(clicked=[0, 1] * 6)
    with pytest.raises(ValueError, match=r"'clicked'.*'purchased' may be the label"):
        Interactions.from_frame(frame)
    assert pairs(Interactions.from_frame(frame, event="purchased", target=1)) == LIKES


def test_every_column_has_its_say(read):
    log = read(
        "user,item,event,order_status,payment_status,quantity,set\n"
        "a,v,buy,shipped,paid,1,train\na,w,view,,,0,train\na,x,buy,cancelled,paid,1,train\n"
        "a,y,buy,shipped,refunded,1,train\na,z,buy,shipped,paid,-1,train\nb,v,view,,,0,test\n",
        weight="quantity",
    )
    assert pairs(log) == [("a", "v", 1)] and not log.unused
    assert log.facts()["events"] == {"view": 1, "cancelled": 1, "refunded": 1}
    assert log.left_out == {"set is not train": 1, "quantity is 0 or less": 1}


def test_one_part_of_a_split_is_never_evidence_for_the_other():
    frame = grid("split", ["test"], "train")
    log = Interactions.from_frame(frame, event="split", target="test")
    assert pairs(log) == LIKES and not log.events


RATING = st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(1, 5), st.integers(0, 3))


@given(st.lists(RATING, min_size=1, max_size=25), st.booleans(), st.booleans())
def test_the_latest_rating_of_a_pair_wins(rows, has_times, is_weight):
    frame = pd.DataFrame([*rows, (9, 9, 5, 0)], columns=["user", "item", "rating", "time"])
    options = {"time": "time" * has_times, "weight": "rating" * is_weight}
    log = Interactions.from_frame(frame, min_rating=3, **options)
    in_order = frame.sort_values("time", kind="stable") if has_times else frame
    latest = {(user, item): rating for user, item, rating, _ in in_order.values.tolist()}
    liked = [(*pair, rating) for pair, rating in sorted(latest.items()) if rating >= 3]
    assert pairs(log) == [row[: 2 + is_weight] for row in liked]
    low = pairs(Interactions(log.disliked)) if log.disliked else []
    assert low == sorted(pair for pair, rating in latest.items() if rating < 3)
