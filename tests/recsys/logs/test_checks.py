"""A doubtful input is refused or warned of, with its cause. A sound one passes in silence."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.recsys.logs.support import pairs
from tgl_lightgcn import Interactions
from tgl_lightgcn.recsys.logs.ids import Vocabulary
from tgl_lightgcn.recsys.logs.log_checks import check_continues

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NULL_MARKERS = [
    *("NULL", "[NULL]", "<NA>", "#N/A", "(not set)", "(blank)"),
    *("-", "(-)", "-----", "?", "<?>", "00000000-0000-0000-0000-000000000000"),
    *("#REF!", "#DIV/0!", "#NAME?", "[object Object]"),
]
FRAME = pd.DataFrame([(u, u + i) for u in range(6) for i in range(3)], columns=["user", "item"])


def continues(log, earlier):
    check_continues(log.columns, log.reading, earlier)


def csv(items):
    return pd.DataFrame({"user": range(len(items)), "item": items}).to_csv(index=False)


def parquet(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.from_df(frame).write_parquet(str(path))
    return path


@pytest.mark.parametrize(
    "cells", [[[1, 2], [3]], [["a", "b"], ["c"]], [{"id": 1, "n": 2}, {"id": 3, "n": 4}]]
)
def test_a_list_or_an_object_is_not_an_id(read, tmp_path, cells):
    frame = pd.DataFrame({"user": [1, 2], "item": cells})
    for attempt in (
        lambda: Interactions.from_frame(frame),
        lambda: Interactions.from_frame(frame.assign(item=[np.array(x) for x in cells])),
        lambda: read(frame.to_csv(index=False)),
        lambda: read(frame.to_json(orient="records", lines=True), "a.jsonl"),
        lambda: Interactions.read(parquet(frame, tmp_path / "a.parquet")),
        lambda: read(FRAME.to_json(), "a.json"),
        lambda: read(FRAME[:0].to_json(), "a.json"),
        lambda: read("user_id:token\titem_id:token_seq\n1\t2 3\n", "a.inter"),
    ):
        with pytest.raises(ValueError, match=r"lists or objects.*explode"):
            attempt()


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (["N1 N2 N3", "N4"], "may each be a list"),
        (["milk|bread|eggs", "tea"], "may each be a list"),
        (["tea milk egg", "egg tea jam", "milk"], "just one item"),
        (["1,2", "3", "4,5"], "may each be a list"),
        (["[1]", "[2]"], "may each be a list"),
        (["lamp", "LAMP"], "letter case"),
        (["Ann1@example.org", "ann1@example.org"], "letter case"),
        (["Caf\u00e9", "Cafe\u0301"], "Unicode form"),
        (["mug", "\uff4d\uff55\uff47"], "Unicode form"),
        (["-1", "1"], "missing="),
        (["1152921504606846976", "1152921504606847232"], "rounded"),
        *(([marker, "1", "2"], "missing=") for marker in NULL_MARKERS),
        (["1.15292E+18", "1"], "rounded"),
        (["1.152921504606847E18", "1"], "rounded"),
        (["1152921504606840000", "1152921504616840000"], "rounded"),
        (["1152921504606846976.0", "1.0"], "rounded"),
    ],
)
def test_ids_that_look_like_something_else_warn(read, items, words):
    with pytest.warns(UserWarning, match=words):
        assert len(read(csv(items))) == len(items)


@pytest.mark.parametrize(
    "items",
    [
        ["[REC]", "Blue mug size 3", "Beatles, The", "[unknown artist]", "Up"],
        ["{3F2504E0-4F89}", "{4F2504E0-4F89}"],
        ["-1", "-2", "3"],
        ["Nana", "Empty Nest", "#tag", "value", "\N{TEACUP WITHOUT HANDLE}"],
        ["7|12", "7|13"],
        ["1152921504606840000", "1152921504606846977"],
        ["1e3", "12e45"],
        ["4fQx", "4FqX"],
    ],
)
def test_unusual_ids_pass(read, items):
    assert read(csv(items)).item_ids == sorted(items)


@pytest.mark.parametrize(("kind", "big"), [("float64", 2**60), ("float32", 2**25)])
def test_floats_that_merge_ids_warn(tmp_path, kind, big):
    frame = FRAME.astype({"user": kind})
    assert len(Interactions.from_frame(frame)) == len(FRAME)
    frame["user"] = (frame["user"] + big).astype(kind)  # NumPy 1 would widen the sum
    with pytest.warns(UserWarning, match="rounded"):
        Interactions.from_frame(frame)
    with pytest.warns(UserWarning, match="rounded"):
        Interactions.read(parquet(frame, tmp_path / "a.parquet"))


def test_null_markers_are_left_out_once_named(read):
    text = "user,item\na,x\n\\N,x\nNULL,y\nb,-1\n"
    with pytest.warns(UserWarning, match="2 with no user, 1 with no item"):
        assert pairs(read(text, missing=["NULL", -1])) == [("a", "x")]
    assert len(read(text, missing=[])) == 4


def test_one_id_with_most_of_the_pairs_warns():
    guests = pd.concat([FRAME, pd.DataFrame({"user": 99, "item": range(40)})])
    with pytest.warns(UserWarning, match="user '99' has 69% of the pairs"):
        Interactions.from_frame(guests)
    with pytest.warns(UserWarning, match="item 'shoes' has 100%.*--item-column"):
        Interactions.from_frame(pd.DataFrame({"user": range(40), "item": "shoes"}))


@pytest.mark.parametrize("names", ["event_date,event_timestamp", "start_time,endTime", "paid_at,n"])
def test_times_that_are_not_used_warn(read, names):
    text, first = f"user,item,{names}\na,x,1,2\n", names.split(",")[0]
    with pytest.warns(UserWarning, match=f"{first}.*--time-column"):
        read(text)
    assert read(text, time=first).columns["time"] == first and len(read(text, time="")) == 1


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("title", ["", "Sales by customer and item this year\n"])
def test_a_refusal_lists_the_columns_as_they_stand(read, separator, title):
    text = "Day,Billing customer email,Line item title\n" + "2 Jan,b@example.invalid,A mug\n" * 3
    with pytest.raises(ValueError, match="'Day', 'Billing customer email', 'Line item title'"):
        read(title + text.replace(",", separator))


def test_a_quoted_field_is_not_split_where_only_some_commas_have_a_space(read):
    assert pairs(read('user, item, n\na,"x, y", 1\n')) == [("a", "x, y")]


@pytest.mark.parametrize("text", ["1 5 1\n1 6 1\n2 5 1\n", "1 5 4 99\n2 6 3 98\n3 5 5 97\n"])
def test_a_table_that_is_read_as_lists_warns(read, text):
    with pytest.warns(UserWarning, match="--columns"):
        read(text, format="lists")


@pytest.mark.parametrize("form", ["parquet", "csv", "json"])
def test_partition_folders_give_their_columns(tmp_path, form):
    frame = FRAME.assign(date=[f"2024-01-0{u + 1} 10:00" for u in FRAME.user], event="buy")
    frame.loc[0, "event"] = "add 'n' go"
    if form == "json":  # DuckDB cannot partition JSON
        for (date, event), part in frame.groupby(["date", "event"]):
            (folder := tmp_path / f"date={date}" / f"event={event}").mkdir(parents=True)
            part[["user", "item"]].to_json(folder / "0.json", orient="records")
    else:
        copy = f"COPY log TO '{tmp_path}' (FORMAT {form}, PARTITION_BY (date, event))"
        duckdb.from_df(frame).query("log", copy)
    log = Interactions.read(tmp_path, target="buy")
    assert list(log.events) == ["add 'n' go"]
    assert pairs(log.split("time", at="2024-01-06")[1]) == [("5", "5"), ("5", "6"), ("5", "7")]


def test_a_files_own_columns_come_before_its_folders(tmp_path):
    path = parquet(FRAME.assign(time=FRAME.item), tmp_path / "user_id=a/date=2024-01-01/0.parquet")
    log = Interactions.read(path)
    assert len(log.user_ids) == 6 and log.rows.seconds().tolist() == FRAME.item.tolist()


def test_parquet_parts_of_different_types_keep_large_ids_apart(tmp_path):
    big = FRAME.assign(user=FRAME.user + 2**60)
    for name, frame in (("0", big), ("1", FRAME.astype(float)), ("2", FRAME.astype("int8"))):
        parquet(frame, tmp_path / f"{name}.parquet")
    assert {*Interactions.read(tmp_path).user_ids} == {*map(str, [*big.user, *FRAME.user])}


def test_gaps_in_typed_parquet_columns(tmp_path):
    rows = f"({2**60 + 1}, DATE '1970-01-02'), ({2**60 + 2}, NULL), (NULL, NULL)"
    duckdb.sql(f"SELECT *, 1 item FROM (VALUES {rows}) t(user, date)").write_parquet(
        f"{tmp_path}/a.pq"
    )
    with pytest.warns(UserWarning, match="1 with no user"):
        log = Interactions.read(tmp_path)
    assert log.user_ids == [str(2**60 + 1), str(2**60 + 2)]
    np.testing.assert_equal(log.rows.seconds(), [86_400, np.nan])


@pytest.mark.parametrize("name", ["shop.test.csv", "validation/0.csv", "testSet.csv", "mytest.csv"])
def test_a_test_part_beside_the_log_warns_unless_it_is_listed(tmp_path, name):
    files = [tmp_path / "latest.csv", tmp_path / "mytrain.csv", tmp_path / name]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        FRAME.to_csv(file, index=False)
    with pytest.warns(UserWarning, match=f"^'{name}' may be a test part"):
        Interactions.read(tmp_path)
    Interactions.read(files)


def test_a_split_made_elsewhere_becomes_test_edges(read):
    train = Interactions.from_frame(FRAME)
    data = train.to_hetero_data(read("user,item\n0,5\n1,6\n2,new\n"))
    held = data["user", "rates", "item"].edge_label_index.T.tolist()
    assert [(data["user"].ids[u], data["item"].ids[i]) for u, i in held] == [
        (0, "5"),
        (1, "6"),
        (2, "new"),
    ]
    for text, words in (("0,sku-5\n", "100% of the test rows"), ("0,1\n", "training pairs too")):
        with pytest.warns(UserWarning, match=words):
            train.to_hetero_data(read("user,item\n" + text))


def test_the_next_log_takes_the_first_ones_columns(read):
    reading = json.loads(json.dumps(read("user_id,parent_asin\n1,P\n").reading))
    day = "user_id,asin,parent_asin\n1,P-red,P\n"
    assert read(day, **reading).item_ids == ["P"]
    continues(read("user,item\n1,P\n", **reading), reading)
    for log in (read(day), read("user_id,asin\n1,P-red\n", **reading)):
        with pytest.warns(UserWarning, match="'parent_asin', and this log's from 'asin'"):
            continues(log, reading)


@pytest.mark.parametrize(("old", "new"), [("007", 7), ("007", "7"), (7, "007")])
def test_ids_that_differ_in_leading_zeros_warn(old, new):
    with pytest.warns(UserWarning, match="leading zeros"):
        assert len(Vocabulary([old]).extended(Vocabulary([new]))) == 2


def test_the_next_log_may_be_empty(read, tmp_path):
    header = "who,item,rating,action,date\n"
    first = read(header + "a,x,5,buy,2024-01-01\n", user="who", min_rating=4, target="buy")
    (folder := tmp_path / "day").mkdir()
    (folder / "_SUCCESS").touch()
    empty = pd.DataFrame(columns=header.strip().split(","))
    logs = [read(text, **first.reading) for text in ("", "\n", header)]
    logs += [read("[]", "a.json", **first.reading), Interactions.read(folder, **first.reading)]
    logs += [Interactions.read(parquet(empty, tmp_path / "a.parquet"), **first.reading)]
    logs += [Interactions.from_frame(frame, **first.reading) for frame in (empty, pd.DataFrame())]
    for log in logs:
        assert len(log) == 0 and not len(log.rows.seconds())
        continues(log, first.reading)
