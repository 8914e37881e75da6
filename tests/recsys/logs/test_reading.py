import bz2
import csv
import gzip
import io
import json
import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.recsys.logs.support import pairs
from tests.support import RATES
from tgl_lightgcn import Interactions
from tgl_lightgcn.recsys.logs.ids import cleaned

CLEAN = "userId,movieId,rating\n007,Émile,4.5\n007,1e3,3\nNA,1e3,5\n"
PAIRS = [("007", "1e3", 3.0), ("007", "Émile", 4.5), ("NA", "1e3", 5.0)]
SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "byte order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace("4.5", "4,5"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": 'user item "ratings\nExported today,,\n\n' + CLEAN,
    "excel's hint": "sep=,\n" + CLEAN,
    "no last line end": CLEAN.strip(),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header twice": CLEAN + CLEAN,
    "other names": CLEAN.replace("userId,movieId,rating", " User ID ,PRODUCT_ID,Rating"),
    "recbole": CLEAN.replace("userId,movieId,rating", "user_id:token,item_id:token,rating:float"),
    "concatenated": "\ufeff" + CLEAN + "\ufeff" + CLEAN,
    "title as wide as the header": "Shop,ratings,2024\n" + CLEAN,
    "two header rows": "Who,What,How much\n" + CLEAN.replace("userId,movieId", "customer,product"),
    "comments": "# a,b,c\n# d,e,f\n" + CLEAN.replace("userId,movieId", "customer,product"),
    "doubled line ends": CLEAN.replace("Émile", '"Émile"').replace("\n", "\r\r\n"),
    "other order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it(read, text):
    assert pairs(read(text, weight="rating")) == PAIRS


def test_ids_with_one_hash_stay_apart(read, monkeypatch):
    monkeypatch.setattr("tgl_lightgcn.recsys.logs.read.database._HASH", "0 * hash")
    assert pairs(read(SAVED["decimal commas"], weight="rating")) == PAIRS


def test_every_format_and_compression(read, tmp_path):
    rows = [{"Item": item, "user": user, "rating": rating} for user, item, rating in PAIRS]
    lines = "\n\n".join(map(json.dumps, rows))
    duckdb.from_df(pd.DataFrame(rows)).write_parquet(str(tmp_path / "made"))
    with zipfile.ZipFile(tmp_path / "zipped", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    files = {
        "a[1]*.PARQUET": (tmp_path / "made").read_bytes(),
        "a.jsonl": lines,
        "a.json": json.dumps(rows),
        "a.jsonl.gz": gzip.compress(lines.encode()),
        "a[1]::b.csv.bz2": bz2.compress(CLEAN.encode()),
        "a.zip": (tmp_path / "zipped").read_bytes(),
    }
    for name, content in files.items():
        assert pairs(read(content, name, weight="rating")) == PAIRS, name


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert pairs(read(CLEAN.encode(encoding), weight="rating", encoding=encoding)) == PAIRS


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("ratings.dat", "1::5::4::99\n1::6::3::98\n2::5::5::97\n", {}),
        ("u.data", "1\t5\t4\t99\n1\t6\t3\t98\n2\t5\t5\t97\n", {}),
        ("train.txt", "1 5 6\r\n\n2\t5 \n3\n", {}),
        ("train.txt", "1 5\n1 6\n2 5\n", {"format": "lists"}),
        ("a.csv", "5,x,1\n6,x,1\n5,x,2\n", {"columns": ["item", "note", "user"]}),
        ("a.csv", "who,what\n1,5\n1,6\n2,5\n", {"user": "WHO", "item": "what"}),
        ("a.csv", "user,event\n1,5\n1,6\n2,5\n", {"item": "event"}),
        ("a.jsonl", '{"user":1,"item":5}\n{"user":"1","item":6}\n{"item":5,"user":2}', {}),
    ],
)
def test_files_with_no_usual_header(read, name, text, options):
    assert pairs(read(text, name, **options)) == [("1", "5"), ("1", "6"), ("2", "5")]


ID = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"), min_size=1)
IDS = ID.filter(lambda one: one == cleaned(one) and not one.endswith(".0"))


@given(st.lists(st.tuples(IDS, IDS), min_size=1), st.sampled_from(",;\t"))
@settings(max_examples=12)
def test_any_id_comes_back_exactly(read, rows, separator):
    assume(not any("\t" in one and "\n" in one for row in rows for one in row))
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("user", "item"), *rows])
    lines = "\n".join(json.dumps({"user": user, "item": item}) for user, item in rows)
    for content, name in ((text.getvalue(), "any.csv"), (lines, "any.jsonl")):
        assert pairs(read(content, name, missing=[], check_ids=False)) == sorted(set(rows))


@given(
    st.sampled_from([b"", b"user,item\n", b'{"user":']),
    st.binary(max_size=60) | st.text('ab1,;"\n {}:', max_size=40).map(str.encode),
    st.sampled_from(["a.csv", "a.jsonl", "a.parquet", "a.csv.gz", "a.zip", "a.xz"]),
)
@pytest.mark.filterwarnings("ignore")
def test_any_bytes_give_a_log_or_a_one_line_message(read, start, rest, name):
    try:
        assert len(read(start + rest, name)) > 0
    except ValueError as error:
        assert name in str(error) and "\n" not in str(error)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", {}, "empty"),
        ("\n" * 300 + "user,item\n1,2\n", {}, "Found no user"),
        ("user,item\n", {}, "No interactions"),
        ("a,b\n1,2\n", {}, "'a', 'b'.*--user-column"),
        ("1 5 4\n1 6 3\n", {}, "--format lists"),
        ("user,thing\n1,2\n", {}, "no user and item columns.*'user', 'thing'"),
        ("user,item_id,movie_id\n1,2,3\n", {}, "Each of 'item_id', 'movie_id'"),
        ("user,item\n1,2\n", {"min_rating": 3}, "no rating column"),
        ("user,item\n1,2\n", {"item": "user"}, "both"),
        ("Title\nuser,item,rating\n1,2,3\n1,3,4,5\n", {}, "Line: 4.*1,3,4,5"),
        ('user,item\n1,"2\n3,4\n', {}, "quote"),
        ('user,item\n0,0\n"1,2\n3,4\n', {}, "quote"),
        ('user,item,note\n0,0,\n1,2,"a\n3,4,b', {}, "quote"),
        ("user;item;n\n1;2;1,234\n", {"weight": "n"}, "decimal comma or a thousands"),
        ("user,item,n\n1,2,3\n1,3,many\n", {"weight": "n"}, "row 2: 'many'"),
        ("user,item,n\n1,2,-3\n", {"weight": "n"}, "negative"),
        ("user,item,n\n1,2,3\n", {"format": "xml"}, "format must"),
        ("user,item\n1,2\n", {"encoding": "klingon"}, "klingon"),
    ],
)
def test_what_is_unclear_is_named(read, text, options, words):
    with pytest.raises(ValueError, match=words):
        read(text, **options)


def test_every_row_is_accounted_for(read):
    text = "Title\nuser,item,rating\na,x,5\na,y,5\nb,x,5\nb,y,4\nb,y,5\n"
    text += ",x,5\nc,,5\nc,x,\nc,y,1\nd,x,5\n"
    with pytest.warns(UserWarning, match="1 with no user, 1 with no item, 1 with no rating"):
        log = read(text, min_rating=4, core=2)
    reasons = "no user", "no item", "no rating", "rating below 4"
    assert log.left_out == dict.fromkeys([*reasons, "outside the 2-core", "repeated pair"], 1)
    assert (len(log), log.user_ids) == (4, ["a", "b"]) and "no user" in repr(log)


@pytest.mark.parametrize("weight", ["-2", "", "refund", "inf"])
def test_a_row_that_a_filter_drops_is_not_judged(read, weight):
    text = f"user,item,rating,n,date\na,x,5,2,2024-01-01\na,z,5,1,2024-01-02\na,y,1,{weight},\n"
    log = read(text, min_rating=2, weight="n")
    assert log.left_out == {"rating below 2": 1}
    assert pairs(log.split("last")[0]) == [("a", "x", 2)]


def test_a_log_records_how_to_read_the_next_one(read):
    options = {"weight": "n", "count_repeats": True, "rating": "n", "min_rating": 2.0}
    options |= {"columns": ["user", "item", "n", "date"], "time_format": "%d/%m/%Y"}
    log = read("a,x,2,01/02/2024\na,y,3,02/01/2024\n", core=1, **options)
    options["first_columns"] = log.columns
    options["first_findings"] = {"format": None, "time": None, "min_rating": 2.0}
    assert json.loads(json.dumps(log.reading)) == options
    assert log.split("last")[0].reading == options and pairs(log.split("last")[1])[0][1] == "x"


def test_repeats_count_once_unless_asked(read):
    text = "user,item,n\na,x,2\na,x,3\n"
    assert pairs(read(text)) == [("a", "x")]
    assert pairs(read(text, weight="n")) == [("a", "x", 3)]
    assert pairs(read(text, count_repeats=True)) == [("a", "x", 2)]
    assert pairs(read(text, weight="n", count_repeats=True)) == [("a", "x", 5)]


@given(st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=20), st.integers(2, 3))
def test_the_core_is_what_peeling_leaves(rows, least):
    log = Interactions.from_frame(pd.DataFrame(rows, columns=["user", "item"]))
    while thin := {a for a in rows if any(sum(a[n] == b[n] for b in rows) < least for n in (0, 1))}:
        rows = rows - thin
    if rows:
        assert set(pairs(Interactions.from_frame(log.to_frame(), core=least))) == rows


def test_frames_matrices_and_hetero_data(data):
    frame = pd.DataFrame({"u": [10, 2, None], "i": ["x", "y", "z"]}, index=[7, 7, 3])
    with pytest.warns(UserWarning, match="no user"):
        assert pairs(Interactions.from_frame(frame, user="u", item="i")) == [(10, "x"), (2, "y")]
    matrix = scipy.sparse.coo_matrix((np.array([2, 1, 0]), ([0, 0, 1], [1, 1, 0])), (2, 2))
    assert pairs(Interactions.from_scipy(matrix, "ab", weighted=True)) == [("a", 1, 3)]
    with pytest.raises(ValueError, match="distinct"):
        Interactions.from_scipy(matrix, [1, "1"])
    train, test = (Interactions.from_hetero_data(data, test=flag) for flag in (False, True))
    again = train.to_hetero_data(test)
    assert again["item"].ids == data["item"].ids
    assert all(torch.equal(value, again[RATES][name]) for name, value in data[RATES].items())


def test_movielens(real_data):
    path = real_data / "ml-latest-small/ratings.csv"
    assert len(Interactions.read(path)) == (pd.read_csv(path).rating >= 2.5).sum()
    log = Interactions.read(path, every_row=True)
    assert (len(log.user_ids), len(log.item_ids), len(log)) == (610, 9724, 100_836)
