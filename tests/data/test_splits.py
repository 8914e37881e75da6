import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.logs.test_reading import pairs
from tgl_lightgcn import Interactions

DAYS = pd.to_datetime(["2024-01-13", "2024-02-01", "2024-01-02", "2024-03-02"])
SPELLINGS = [
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%S+01:00",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%Y %H:%M",
    "%b %d %Y",
    "%d-%b-%y",
    "%Y%m%d",
]
EPOCH = [int(day.timestamp()) for day in DAYS]


def timed(tmp_path, times):
    frame = pd.DataFrame({"user": "u", "item": list("abcd")[: len(times)], "date": list(times)})
    frame.to_csv(tmp_path / "log.csv", index=False)
    return Interactions.read(tmp_path / "log.csv")


@pytest.mark.parametrize(
    "times", [*map(DAYS.strftime, SPELLINGS), *([t * 10**n for t in EPOCH] for n in (0, 3, 9))]
)
def test_every_spelling_of_a_time_splits_alike(tmp_path, times):
    log = timed(tmp_path, times)
    assert pairs(log.split("last")[1]) == [("u", "d")]
    for at in ("2024-01-20", DAYS[1] - pd.Timedelta(days=1), EPOCH[0] + 1):
        assert pairs(log.split("time", at=at)[1]) == [("u", "b"), ("u", "d")]


def test_times_that_are_unclear_stop_only_a_split_by_time(tmp_path):
    log = timed(tmp_path, ["01/02/2024", "02/01/2024"])
    assert len(log.split(fraction=0.5)[0]) == 1
    with pytest.raises(ValueError, match="day or with the month"):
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
    ],
)
def test_wrong_splits_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match=r"must|needs|none of"):
        timed(tmp_path, [1, 2, 3]).split(**options)
