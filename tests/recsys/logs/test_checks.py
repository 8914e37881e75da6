"""A doubtful input is refused, with its cause. A sound one passes in silence."""

import gzip
import re
import zipfile

import duckdb
import fsspec
import numpy as np
import pandas as pd
import pytest

from tests.recsys.logs.support import pairs
from tgl_lightgcn import Interactions
from tgl_lightgcn.recsys.logs.read import paths

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FRAME = pd.DataFrame([(u, u + i) for u in range(6) for i in range(3)], columns=["user", "item"])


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
        (["N1 N2 N3", "N4"], "lists"),
        (["milk|bread|eggs", "tea"], "lists"),
        (["tea milk egg", "egg tea jam", "milk egg", "jam tea milk"], "lists"),
        (["1,2,3", "3", "4,5"], "lists"),
        (["[1]", "[2]"], "lists"),
        (["milk,bread", "tea,milk"], "lists"),
        (["lamp", "LAMP"], "two spellings"),
        (["Ann1@example.org", "ann1@example.org"], "two spellings"),
        (["mug", "\uff4d\uff55\uff47"], "two spellings"),
        (["0108775015", "108775015"], "leading zeros"),
        (["9.78014E+12", "1"], "rounded"),
        (["1.152921504606847E18", "1"], "rounded"),
        ([f"11529215046{n}6840000" for n in range(5)], "rounded"),
        ([str(2**60 + 256 * n) for n in range(30)], "rounded"),
    ],
)
def test_damaged_ids_are_refused_until_the_user_accepts_them(read, items, words):
    with pytest.raises(ValueError, match=f"{words}.*check_ids=False"):
        read(csv(items))
    assert read(csv(items), check_ids=False).item_ids == sorted(items)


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
        ["4fQx", "4FqX", "85123A", "85123a"],
        ["fQxA", "FqXa"],
    ],
)
def test_unusual_ids_pass(read, items):
    assert read(csv(items)).item_ids == sorted(items)


@pytest.mark.parametrize(("kind", "big"), [("float64", 2**60), ("float32", 2**25)])
def test_floats_that_merge_ids_are_refused(tmp_path, kind, big):
    frame = FRAME.astype({"user": kind})
    assert len(Interactions.from_frame(frame)) == len(FRAME)
    frame["user"] = (frame["user"] + big).astype(kind)  # NumPy 1 would widen the sum
    with pytest.raises(ValueError, match="rounded"):
        Interactions.from_frame(frame)
    with pytest.raises(ValueError, match="rounded"):
        Interactions.read(parquet(frame, tmp_path / "a.parquet"))


def test_one_user_for_all_guests_is_refused():
    guests = pd.concat([FRAME, pd.DataFrame({"user": 99999, "item": range(40)})])
    with pytest.raises(ValueError, match=r"user '99999' has 69% of the pairs.*missing="):
        Interactions.from_frame(guests)
    with pytest.warns(UserWarning, match="40 with no user"):
        assert len(Interactions.from_frame(guests, missing=99999)) == len(FRAME)
    assert len(Interactions.from_frame(guests.replace({"user": {99999: 57}}))) == len(guests)


def test_times_that_are_not_used_are_listed(read):
    text = "user,item,start_time,endTime\na,x,1,2\n"
    assert read(text).unused == ["start_time", "endTime"]
    assert read(text, time="start_time").unused == ["endTime"]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("title", ["", "Sales by customer and item this year\n"])
def test_a_refusal_lists_the_columns_as_they_stand(read, separator, title):
    text = "Day,Billing customer email,Line item title\n" + "2 Jan,b@example.invalid,A mug\n" * 3
    with pytest.raises(ValueError, match="'Day', 'Billing customer email', 'Line item title'"):
        read(title + text.replace(",", separator))


def test_a_quoted_field_is_not_split_where_only_some_commas_have_a_space(read):
    assert pairs(read('user, item, n\na,"x, y", 1\n')) == [("a", "x, y")]


def test_a_table_is_not_read_as_lists(read):
    with pytest.raises(ValueError, match="--columns"):
        read("1 5 1\n1 6 1\n2 5 1\n", format="lists")


@pytest.mark.parametrize(
    ("text", "options", "recipe", "expected"),
    [
        ("user,tea,mug\n0,1,0\n1,1,1\n", {}, 0, ["tea", "mug", "tea"]),
        (",tea,mug\n0,5,\n1,4,3\n", {}, 0, ["tea", "mug", "tea"]),
        ("green tea\nmug,green tea\n", {}, 1, ["green tea", "green tea", "mug"]),
        ("green tea\nmug, green tea\n", {"format": "lists"}, 1, ["green tea", "green tea", "mug"]),
    ],
)
def test_the_advice_for_a_matrix_or_baskets_works(read, tmp_path, text, options, recipe, expected):
    with pytest.raises(ValueError, match="from_frame") as error:
        read(text, **options)
    code = re.findall("`(.*?)`", str(error.value))[recipe]
    frame = eval(code, {"pd": pd, "path": tmp_path / "log.csv"})
    assert pairs(Interactions.from_frame(frame)) == list(zip([0, 1, 1], expected, strict=True))


@pytest.mark.parametrize(("name", "words"), [("a.csv.zst", "zstd -d"), ("a.tar.gz", "Unpack")])
def test_what_is_not_unpacked_gets_advice(read, name, words):
    if name.endswith("zst") and fsspec.utils.infer_compression(name):
        pytest.skip("a Zstandard library is installed")
    with pytest.raises(ValueError, match=words):
        read(b"\x28\xb5\x2f\xfd", name)


def test_what_unpacks_beyond_the_limit_is_refused(read, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "_ALWAYS_ALLOWED", 10**6)
    text = b"user,item\n" + b"1,2\n" * 10**6
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", text)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text))
    parquet(pd.DataFrame({"user": np.ones(10**6, int), "item": 2}), tmp_path / "a.parquet")
    for name in ("a.zip", "a.csv.gz", "a.parquet"):
        with pytest.raises(ValueError, match=f"{name}: .*more than 200 times its size"):
            Interactions.read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "cell", "count"),
    [("a.csv", "x", 20), ("a.csv", "x,", 50), ("a.jsonl", "x", 40), ("a.parquet", "x", 20)],
)
def test_a_cell_beyond_the_limit_is_refused(tmp_path, name, cell, count):
    rows = f"SELECT 1 AS user, unnest(['a', repeat('{cell}', {count * 10**6})]) AS item"
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path / name}'")
    with pytest.raises(ValueError, match="longer than 16 MB"):
        Interactions.read(tmp_path / name)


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


def test_a_split_made_elsewhere_becomes_test_edges(read):
    train = Interactions.from_frame(FRAME)
    data = train.to_hetero_data(read("user,item\n0,5\n1,6\n2,new\n"))
    held = data["user", "rates", "item"].edge_label_index.T.tolist()
    assert [(data["user"].ids[u], data["item"].ids[i]) for u, i in held] == [
        (0, "5"),
        (1, "6"),
        (2, "new"),
    ]
    with pytest.warns(UserWarning, match="training pairs too"):
        train.to_hetero_data(read("user,item\n0,1\n"))
    for row, words in (("0,sku-5", "Spell their ids alike"), ("0,05", "leading zeros")):
        with pytest.raises(ValueError, match=words):
            train.to_hetero_data(read(f"user,item\n{row}\n"))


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
