"""An update is read as the first log was, or it is refused. An item table finds its key."""

import io
import json

import pandas as pd
import pytest

from tgl_lightgcn import Config, Interactions, Recommender
from tgl_lightgcn.recsys.logs.ids import Vocabulary
from tgl_lightgcn.recsys.model import from_logs
from tgl_lightgcn.recsys.model.catalogue import parse_item_table
from tgl_lightgcn.recsys.model.continuity import check_continues

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def log_of(text, **options):
    frame = pd.read_csv(io.StringIO(text.replace(" ", "\n")), dtype=str)
    return Interactions.from_frame(frame, **options)


def model_of(text, **options):
    model = from_logs.untrained(log_of(text, **options))
    assert json.loads(json.dumps(model.reading)) == model.reading
    return model


OUT_OF_TEN = "user,item,rating a,x,9 a,y,4"
SHOP = "user,item,what a,x,got a,y,saw"
NAMED = {"event": "what", "target": "got"}


@pytest.mark.parametrize(
    ("first", "options", "day", "words", "pairs"),
    [
        (OUT_OF_TEN, {}, "user,item,rating b,x,4", "min_rating=5.0, and this one with 2.5", 0),
        (OUT_OF_TEN, {"every_row": True}, "user,item,rating b,x,9 b,y,1", "'rating'", 2),
        (SHOP, NAMED, "user,item,what b,x,saw", "'what'", 0),
        ("user,item,event a,x,buy a,y,view", {}, "user,item,event b,x,view", "'view'", 0),
        ("user,item,n a,x,2", {"weight": "n"}, "user,item,n b,x,3", "weight column is 'n'", 1),
        ("user,parent_asin a,P", {}, "user,asin,parent_asin a,Q,P", "'parent_asin'.*'asin'", 1),
        ("user,item,time a,x,1 a,y,9", {}, "user,item,time b,x,40000", "counts", 1),
    ],
)
def test_a_log_that_was_read_otherwise_is_refused(first, options, day, words, pairs):
    model = model_of(first, **options)
    with pytest.raises(ValueError, match=rf"{words}.*recommender\.reading"):
        check_continues(model, log_of(day))
    check_continues(model, log := log_of(day, **model.reading))
    assert len(log) == pairs


@pytest.mark.parametrize(
    ("first", "options", "day", "words", "settling"),
    [
        (SHOP, NAMED, "user,item,what b,x,took", "'took'.*new name", {"target": ["got", "took"]}),
        (
            "user,item,event a,x,buy a,y,view",
            {},
            "user,item,event b,x,buy b,y,purchase",
            "'purchase'.*new name",
            {"target": ["buy", "purchase"]},
        ),
        (OUT_OF_TEN, {}, "user,item,note b,x,1", "'rating'.*every_row", {"every_row": True}),
        ("user,item a,007", {}, "user,item a,7", "'7' is new.*'007'", {"check_ids": False}),
        ("user,item a,7", {}, "user,item a,007", "leading zeros", {"check_ids": False}),
        (
            "user,item,date a,x,20/01/2024",
            {},
            "user,item,date a,y,01/21/2024",
            "day first.*month first",
            {"time_format": "%m/%d/%Y"},
        ),
        (
            "user,item,time a,x,1700000000",
            {},
            "user,item,time a,y,1700000000000",
            "milli",
            {"time": ""},
        ),
    ],
)
def test_a_log_that_has_changed_is_refused_until_an_option_settles_it(
    first, options, day, words, settling
):
    model = model_of(first, **options)
    with pytest.raises(ValueError, match=words):
        check_continues(model, log_of(day, **model.reading))
    check_continues(model, log_of(day, **model.reading | settling))


def test_a_plain_log_may_follow_one_with_ratings():
    check_continues(model_of(OUT_OF_TEN), log_of("user,item b,x"))


@pytest.mark.parametrize(("first", "month"), [("20/01/2024", 3), ("01/20/2024", 2)])
def test_the_encoding_and_the_order_of_day_and_month_are_remembered(read, first, month):
    text = "user,item,date\nRené,x,{}\n"
    reading = read(text.format(first).encode("cp1252"), encoding="cp1252").reading
    frame = pd.DataFrame({"user": ["René"], "item": "x", "date": "02/03/2024"})
    day = read(text.format("02/03/2024").encode("cp1252"), **reading)
    for log in (day, Interactions.from_frame(frame, **reading)):
        assert log.user_ids == ["René"]
        assert pd.Timestamp(log.rows.seconds()[0], unit="s").month == month


def test_a_later_low_rating_withdraws_a_like():
    log = log_of("user,item,rating a,x,5 a,y,4 b,y,5 b,z,5")
    rec = Recommender.fit(log, Config.preset("fast", epochs=1, validation=0.0), progress=False)
    rec.update(log_of("user,item,rating a,x,1", **rec.reading), refit_after=None)
    assert list(rec.seen("a").item) == ["y"] and list(rec.recommend("a").item) == ["z"]


@pytest.mark.parametrize(
    "table",
    [
        {"id": [1, 2]},
        {"ID": [1.0, 2.0], "sku": ["A", "B"]},
        {"id": [8, 9], "Thing": [1, 2]},
        {"id": [8, 9], "item": [" 1", "2"]},
    ],
)
def test_an_item_table_is_keyed_by_the_column_that_has_the_logs_ids(table):
    model = model_of("user,thing a,1 a,2", item="thing")
    ids, content = parse_item_table(
        pd.DataFrame(table).assign(title=["x", "y"]), model.items, model.reading
    )
    assert model.items.find(ids.ids).tolist() == [0, 1] and content.titles == ["x", "y"]


def test_an_item_has_the_tags_of_all_its_rows():
    table = {
        "item": [1, 1, 2, 1],
        "title": ["Mug", None, "Tea", ""],
        "tags": ["red, blue", "Acme, Inc.", None, "red"],
        "brand": [None, None, "Smith, Jones & Sons", None],
        "categories": ["Home, Garden|Gifts", None, None, None],
        "vector": [[1, 0], None, [0, 1], None],
    }
    content = parse_item_table(pd.DataFrame(table), Vocabulary([]), None)[1]
    assert content.tags == ["red|blue|Acme, Inc.|Home, Garden|Gifts", "Smith, Jones & Sons"]
    assert content.titles == ["Mug", "Tea"] and content.vectors.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("name", "x", "y"), [("status", "Canceled", "Ended"), ("rating", "1.92", "4.37")]
)
def test_a_column_about_the_item_stays_so_in_a_log_too_short_to_show_it(name, x, y):
    model = model_of(f"user,item,{name} a,x,{x} a,y,{y} b,x,{x} b,y,{y}")
    day = f"user,item,{name} c,x,{x} c,y,{y}"
    check_continues(model, log := log_of(day, **model.reading))
    assert len(log) == 2 and log.unused == [name]
    with pytest.raises(ValueError, match=rf"'{name}'.*recommender\.reading"):
        check_continues(model, log_of(day))


def test_a_state_that_never_varied_may_undo_a_later_row():
    model = model_of("user,item,status a,x,ok a,y,ok b,x,ok b,y,ok")
    assert len(log_of("user,item,status c,x,ok c,y,cancelled", **model.reading)) == 1
