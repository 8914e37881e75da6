import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recsys.logs.support import pairs
from tgl_lightgcn import Interactions

SHOP = "user,item,Event Type,n\na,x,buy,2\na,y,Cart,\nb,x,view,\n"
SHOP += "b,z, \uff22UY.,1\nc,w,view,\nc,w,view,\n"


def rows_of(rows):
    ids = rows.users.ids[rows.user].tolist(), rows.items.ids[rows.item].tolist()
    return sorted(zip(*ids, *([] if rows.times is None else [rows.seconds()]), strict=True))


@pytest.mark.filterwarnings("error")
def test_each_kind_of_event_has_its_own_rows(read):
    log = read(SHOP, target="Buy", weight="n")
    assert pairs(log) == [("a", "x", 2), ("b", "z", 1)] and log.user_ids == ["a", "b", "c"]
    assert {kind: rows_of(rows) for kind, rows in log.events.items()} == {
        "cart": [("a", "y")],
        "view": [("b", "x"), ("c", "w"), ("c", "w")],
    }
    data = log.to_hetero_data()
    assert data["user", "cart", "item"].edge_index.tolist() == [[0], [log.item_ids.index("y")]]
    assert len(read(SHOP, event="event type", target=["buy", "cart"])) == 3
    assert pairs(read(SHOP, **json.loads(json.dumps(log.reading)))) == pairs(log)


def test_kinds_may_be_numbers():
    frame = pd.DataFrame({"user": 1, "item": [1, 2, 3], "kind": [4, 1, None]})
    with pytest.warns(UserWarning, match="1 with no event"):
        log = Interactions.from_frame(frame, event="kind", target=4)
    assert pairs(log) == [(1, 1)] and list(log.events) == ["1"]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (SHOP, {"target": "order"}, "'buy', 'cart', 'view'.*'order'"),
        (SHOP, {"target": ["buy", "carts"]}, "no row has the event 'carts'"),
        ("user,item\na,x\n", {"target": "buy"}, "no event column"),
        ("user,item,event\n" + "".join(f"a,x,{n}\n" for n in range(40)), {"target": 1}, "too many"),
    ],
)
def test_wrong_events_are_named(read, text, options, words):
    with pytest.raises(ValueError, match=words):
        read(text, **options)


def test_the_core_is_of_the_targets(read):
    text = "user,item,event\n" + "".join(f"{u},{i},buy\n" for u in "ab" for i in "xy")
    log = read(text + "a,x,view\na,z,view\nc,x,view\nc,y,view\n", target="buy", core=2)
    assert rows_of(log.events["view"]) == [("a", "x")]
    assert log.left_out == {"outside the 2-core": 3}


def test_low_ratings_are_kept_as_dislikes(read):
    log = read("user,item,rating\na,x,5\nb,y,4\na,y,1\nc,z,2\n", min_rating=4)
    assert (log.user_ids, log.item_ids) == (["a", "b"], ["x", "y"])
    assert rows_of(log.disliked) == [("a", "y"), ("c", "z")]
    day = read("user,item,rating\nb,x,1\n", **log.reading)
    assert len(day) == 0 and rows_of(day.disliked) == [("b", "x")]


ROW = st.tuples(*(st.integers(0, n) for n in (3, 5, 9)), st.sampled_from(["buy", "view", "hate"]))


@given(st.lists(ROW, max_size=50), st.sampled_from(["random", "last", "time"]))
def test_a_split_keeps_the_past_events_and_no_others(rows, by):
    rows = [*rows, (9, 0, 0, "buy"), (9, 1, 6, "buy"), (9, 1, 1, "view"), (9, 2, 0, "hate")]
    rows = [(user, item + 6 * (kind == "hate"), time, kind) for user, item, time, kind in rows]
    frame = pd.DataFrame(rows, columns=["user", "item", "time", "event"])
    frame["rating"] = (frame.event != "hate") * 5
    log = Interactions.from_frame(frame.replace("hate", "buy"), target="buy", min_rating=4)
    options = {"random": {"fraction": 0.5}, "last": {}, "time": {"at": 5, "until": 8}}[by]
    train, test = log.split(by, **options)

    def is_past(user, item, time):
        held = (t for u, i, t in rows_of(test.rows) if u == user and (i == item or by == "last"))
        return time < (5 if by == "time" else min(held, default=10))

    for kind, kept in (("view", train.events["view"]), ("hate", train.disliked)):
        assert rows_of(kept) == sorted(x[:3] for x in rows if x[3] == kind and is_past(*x[:3]))
    later = sorted(x[:3] for x in rows if x[3] == "view" and 5 <= x[2] < 8 and by == "time")
    assert rows_of(test.events["view"]) == later


def test_without_times_a_held_out_pair_leaves_every_kind(read):
    text = "user,item,event\na,x,buy\na,y,buy\na,x,cart\na,y,cart\na,z,cart\n"
    train, test = read(text, target="buy").split(fraction=0.5)
    assert {("a", i) for i in "xyz"} - {*rows_of(train.events["cart"])} == {*pairs(test)}


def test_all_kinds_share_one_reading_of_their_dates(read):
    log = read("user,item,event,date\na,x,buy,01/02/2024\na,y,view,13/02/2024\n", target="buy")
    assert log.rows.seconds().tolist() == [pd.Timestamp("2024-02-01").timestamp()]


def test_a_split_by_time_takes_a_fraction_and_an_end():
    log = Interactions.from_frame(pd.DataFrame({"user": 0, "item": range(10), "time": range(10)}))
    for options, first, last in (
        ({"fraction": 0.2}, 8, 9),
        ({"fraction": 0.25, "until": 8}, 6, 7),
        ({"at": 3, "until": 5}, 3, 4),
        ({"at": 8, "until": 99}, 8, 9),
    ):
        train, test = log.split("time", **options)
        assert sorted(train.rows.item) == [*range(first)] and pairs(test) == [(0, first), (0, last)]
    for options in (
        {"at": 5, "until": 5},
        {"fraction": 0.5, "until": 0},
        {"at": 3, "fraction": 0.1},
    ):
        with pytest.raises(ValueError, match=r"none of|not both"):
            log.split("time", **options)
