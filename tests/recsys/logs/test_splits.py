import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recsys.logs.support import pairs
from tgl_lightgcn import Interactions
from tgl_lightgcn._hold_out import _sort_with_order

RANDOM = [(0, 16), (0, 3), (1, 2), (1, 8), (2, 1), (2, 13), (3, 0), (3, 9), (4, 4), (4, 6)]
LAST = [(0, 2), (1, 6), (2, 4), (3, 18), (4, 8)]


def timed(tmp_path, times):
    frame = pd.DataFrame({"user": "u", "item": list("abcd")[: len(times)], "date": list(times)})
    frame.to_csv(tmp_path / "log.csv", index=False)
    return Interactions.read(tmp_path / "log.csv")


def test_times_that_are_unclear_stop_only_a_split_by_time(tmp_path):
    log = timed(tmp_path, ["01/02/2024", "02/01/2024"])
    assert len(log.split(fraction=0.5)[0]) == 1
    with pytest.raises(ValueError, match="with the day, with the month"):
        log.split("last")
    assert pairs(log.split("last", time_format="%d/%m/%Y")[1]) == [("u", "a")]
    for times, words in ((["2024-01-01", "soon"], "'soon' is not a time"), ([1, None], "no time")):
        with pytest.raises(ValueError, match=words):
            timed(tmp_path, times).split("last")


@given(
    st.lists(st.tuples(*[st.integers(0, n) for n in (4, 7, 9)]), max_size=60),
    st.sampled_from(["random", "last", "time"]),
)
def test_nothing_held_out_reaches_training(rows, by):
    rows = [*rows, (9, 0, 0), (9, 1, 9)]
    frame = pd.DataFrame(rows, columns=["user", "item", "time"])
    log = Interactions.from_frame(frame, count_repeats=True)
    options = {"random": {"fraction": 0.5}, "last": {}, "time": {"at": 5}}[by]
    train, test = log.split(by, **options)
    kept, held = ({pair[:2] for pair in pairs(part)} for part in (train, test))
    assert not kept & held and kept | held == {row[:2] for row in rows}
    assert pairs(log.split(by, **options)[1]) == pairs(test)
    first = frame.groupby(["user", "item"]).time.min()
    if by == "time":
        assert train.to_frame().weight.sum() == (frame.time < 5).sum()
    else:
        assert {user for user, _ in kept} == set(frame.user)
    if by == "last":
        assert all(first[user, item] == first[user].max() for user, item in held)


def test_a_split_may_keep_repeats():
    rows = [("a", "x", 1), ("a", "y", 2), ("a", "x", 5), ("b", "x", 1), ("b", "z", 6)]
    log = Interactions.from_frame(pd.DataFrame(rows, columns=["user", "item", "time"]))
    assert log.split("time", at=5)[1].left_out == {"repeat of a training pair": 1}
    for how in ({"by": "time", "at": 5}, {"by": "last"}):
        train, test = log.split(**how, keep_repeats=True)
        assert pairs(train) == [("a", "x"), ("a", "y"), ("b", "x")]
        assert pairs(test) == [("a", "x"), ("b", "z")] and not test.left_out


@pytest.mark.parametrize(("by", "held"), [("random", RANDOM), ("last", LAST)])
def test_a_seed_holds_out_the_pairs_that_it_did_in_version_0_1(by, held):
    rows = [(n % 5, n * n % 23, n % 3) for n in range(60)]
    log = Interactions.from_frame(pd.DataFrame(rows, columns=["user", "item", "time"]))
    assert pairs(log.split(by, seed=7)[1]) == held


@given(st.lists(st.integers(0, 9)), st.sampled_from([1, 2**59]))
def test_keys_of_any_size_are_sorted_stably(keys, scale):
    keys = np.array(keys, np.int64) * scale
    order, ordered = _sort_with_order(keys.copy())
    assert order.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    assert ordered.tolist() == sorted(keys)


def test_the_seed_and_the_fraction_matter(data):
    log = Interactions.from_hetero_data(data)
    tests = [log.split(fraction=0.3, seed=seed)[1] for seed in (0, 1)]
    assert pairs(tests[0]) != pairs(tests[1])
    assert len(tests[0]) / len(log) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"by": "first"},
        {"by": "time"},
        {"at": 3},
        {"by": "last", "fraction": 0.1},
        {"fraction": 1},
        {"by": "time", "at": 99},
        {"keep_repeats": True},
    ],
)
def test_wrong_splits_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match=r"must|needs|none of"):
        timed(tmp_path, [1, 2, 3]).split(**options)
