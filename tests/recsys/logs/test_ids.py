import duckdb
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recsys.logs.support import pairs
from tgl_lightgcn import Interactions
from tgl_lightgcn.recsys.logs.ids import Vocabulary


@pytest.mark.parametrize(
    ("written", "ids"),
    [
        ("17850.0 9.0 -3.0 0.0", "-3 0 17850 9"),
        ("7 7.0 85123A", "7 85123A"),
        ("007 7 007.0", "007 007.0 7"),
        ("1.0 1.00 1", "1 1.0 1.00"),
        ("1.0 1.5 v2.0", "1.0 1.5 v2.0"),
    ],
)
def test_whole_numbers_saved_as_floats(read, written, ids):
    log = read("user,item\n" + "".join(f"{one},x\n" for one in written.split()))
    assert log.user_ids == ids.split()
    assert (log.rows.users.find(written.split()) >= 0).all()


@pytest.mark.parametrize("kind", ["DOUBLE", "FLOAT", "DECIMAL(30, 2)", "BIGINT", "VARCHAR"])
def test_parquet_numbers_of_any_type_are_the_same_ids(tmp_path, kind):
    rows = f"SELECT u::{kind} AS user, 'x' AS item FROM (VALUES (17850), ({2**20})) t(u)"
    duckdb.sql(rows).write_parquet(str(tmp_path / "log.parquet"))
    assert Interactions.read(tmp_path / "log.parquet").user_ids == [str(2**20), "17850"]


def test_nan_in_parquet_is_no_id(tmp_path):
    rows = "SELECT unnest(['NaN', '1.5']::DOUBLE[]) AS user, 'x' AS item"
    duckdb.sql(rows).write_parquet(str(tmp_path / "log.parquet"))
    with pytest.warns(UserWarning, match="1 with no user"):
        assert Interactions.read(tmp_path / "log.parquet").user_ids == ["1.5"]


def test_json_floats_and_frames(read):
    assert read('{"user": 7.0, "item": 1}\n{"user": 7, "item": 2}', "a.jsonl").user_ids == ["7"]
    for users, ids in (([7.0, 8], [7, 8]), ([7, "a"], ["7", "a"]), ([7, "7.0"], ["7"])):
        for kind in (object, "category"):
            frame = pd.DataFrame({"user": pd.Series(users, dtype=kind), "item": "x"})
            assert Interactions.from_frame(frame).user_ids == ids


def test_ids_that_an_earlier_release_stored_keep_answering():
    stored = Vocabulary(["17850.0", "5", "5.0", "007"])
    assert stored.find(["17850.0", "17850", 17850, 17850.0]).tolist() == [0] * 4
    assert stored.find(["5", "5.0", 7, "17850.00"]).tolist() == [1, 2, -1, -1]
    assert stored.extended(Vocabulary([17850, 6])).ids.tolist() == [*stored.ids, "6"]


IDS = st.lists(st.integers(0, 9), unique=True) | st.lists(st.text("01a", min_size=1), unique=True)


@given(IDS, IDS)
def test_a_vocabulary_grows_in_place_and_in_one_type(old, new):
    both = Vocabulary(old).extended(Vocabulary(new))
    assert len({type(one) for one in both.ids.tolist()}) <= 1
    assert both.find(old).tolist() == list(range(len(old)))
    assert sorted(map(str, both.ids)) == sorted({*map(str, old + new)})


def test_integers_stay_integers_when_a_file_adds_to_them():
    assert Vocabulary([1]).extended(Vocabulary(["1", "2"])).ids.tolist() == [1, 2]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_quoted_id_may_span_lines(read, end):
    assert pairs(read(f'user,item{end}u,"a{end}b"{end}u,c')) == [("u", "a\nb"), ("u", "c")]


@pytest.mark.parametrize(
    "spelling", [" Caf\u00e9 3 ", "Cafe\u0301 3", "Caf\u00e9\u00a03\u00a0", "\u200bCaf\u00e9 3\0"]
)
def test_what_nobody_can_see_makes_no_other_id(read, spelling):
    usual = "Caf\u00e9 3"
    frame = pd.DataFrame({"user": [1, 2], "item": [usual, spelling]})
    for log in (Interactions.from_frame(frame), read(f"user,item\n1,{usual}\n2,{spelling}\n")):
        assert log.item_ids == [usual]
    assert Vocabulary([usual]).index(spelling) == Vocabulary([spelling]).index(usual) == 0


ALWAYS = ["NULL", "\\N", "None", "nan", "[NULL]", "<NA>", "#N/A", "(not set)", "-----", "#DIV/0!"]
ALWAYS += ["[object Object]", "00000000-0000-0000-0000-000000000000"]
AMONG_CODES = ["guest", "Unknown", "-", "?", "-1", "Null"]


@pytest.mark.parametrize(
    ("ids", "markers"),
    [
        (["1", "20"], [*ALWAYS, *AMONG_CODES, "NA"]),
        (["007", "c2", "NA"], [*ALWAYS, *AMONG_CODES]),
        (["ann", "NA", *AMONG_CODES], ALWAYS),
        (["-1", "-2", "3"], ALWAYS),
    ],
)
def test_markers_of_no_id_are_left_out(read, ids, markers):
    frame = pd.DataFrame({"user": [*ids, *markers], "item": "x"})
    with pytest.warns(UserWarning, match=f"{len(markers)} with no user"):
        assert read(frame.to_csv(index=False)).user_ids == sorted(ids)
    assert len(Interactions.from_frame(frame, missing=[], check_ids=False)) == len(frame)
    with pytest.warns(UserWarning, match=f"{len(markers) + 1} with no user"):
        Interactions.from_frame(frame, missing=ids[0])
