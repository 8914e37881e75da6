import io
import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.recsys.logs.support import pairs
from tgl_lightgcn import Interactions

DAYS = pd.to_datetime(["2024-01-13", "2024-02-01", "2024-01-02", "2024-03-02"])
EPOCH = [int(day.timestamp()) for day in DAYS]
SPELLINGS = [
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%S+00:00",
    "%Y-%m-%dT%H:%M:%S.000Z",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y %I:%M %p",
    "%m/%d/%y",
    "%d/%m/%y",
    "%d.%m.%Y %H:%M",
    "%b %d %Y",
    "%d-%b-%y",
    "%Y%m%d",
    "%Y%m%d%H",
    "%Y%m%d%H%M",
    "%Y%m%d%H%M%S",
    "%Y%m%dT%H%M%S",
    "%a %b %d %Y 02:00:00 GMT+0200",
    "%a %b %d %Y 02:00:00 GMT+0200 (Eastern European Time)",
    "%Y-%m-%d 05:30 UTC+05:30",
    "%Y-%m-%d 02:00 GMT+2",
]
SERIALS = [time / 86400 + 25569 for time in EPOCH]


@pytest.fixture(params=["file", "frame"])
def timed(request, tmp_path):
    def timed(times, **options):
        frame = pd.DataFrame({"user": "u", "item": list("abcd")[: len(times)], "date": list(times)})
        if request.param == "frame":
            return Interactions.from_frame(frame, **options)
        frame.to_csv(tmp_path / "log.csv", index=False)
        return Interactions.read(tmp_path / "log.csv", **options)

    return timed


@pytest.mark.parametrize(
    "times",
    [
        *map(DAYS.strftime, SPELLINGS),
        *([t * 10**n for t in EPOCH] for n in (0, 3, 9)),
        SERIALS,
        DAYS,
    ],
    ids=lambda times: str(times[0]),
)
def test_every_spelling_is_the_same_time(timed, times):
    log = timed(times)
    assert log.rows.seconds().tolist() == EPOCH
    for at in ("2024-01-20", DAYS[1], EPOCH[0] + 1, 20240120, "20240120120000", SERIALS[1]):
        assert pairs(log.split("time", at=at)[1]) == [("u", "b"), ("u", "d")]


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-13T02:00:00+02:00", "2024-01-12T19:00:00-05:00", "2024-01-13T00:00:00Z"],
        ["2024-01-13 02:00:00+02:00", "2024-01-13 00:00:00", "2024-01-13"],
        ["13 Jan 2024 02:00 +0200", "13 Jan 2024 00:00", "Jan 12 2024 19:00:00 GMT-0500"],
        ["2024-01-13 00:00:00.000000", "2024-01-13 00:00:00", " 2024-01-13 "],
    ],
)
def test_rows_may_differ_in_zone_and_precision(timed, times):
    assert timed(times).rows.seconds().tolist() == EPOCH[:1] * 3


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (["01/02/2024", "02/01/2024"], "with the day, with the month"),
        (["24/01/02", "24/02/28"], "with the year"),
        (["99-01-02", "00-02-03"], "with the year"),
        (["2024-01-01", "soon"], "row 2: 'soon' is not a time"),
        (["2024-01-01", "now"], "'now'"),
        (["2024-01-01", "2024-13-01"], "'2024-13-01'"),
        (["2024-01-01", "45292"], "'45292'"),
        (["2024-01-01 10:00 CST", "2024-01-02 10:00 CST"], "CST"),
        ([20240101, 20240102, 99991231], "99991231"),
        ([EPOCH[0], EPOCH[1] * 1000], "unit"),
        ([EPOCH[0], 253402214400], "placeholder"),
    ],
)
def test_a_time_that_is_unclear_is_named(timed, times, words):
    log = timed(times)
    with pytest.raises(ValueError, match=words):
        log.split("last")
    assert len(log) == len(times)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%d/%m/%Y %H:%M", "%y%m%d", "%y/%m/%d", "%Y-%d-%m"])
def test_at_follows_time_format(timed, form):
    times, later = DAYS.strftime(form), [("u", "b"), ("u", "d")]
    for at in (times[1], times[1].split()[0], DAYS[1], "2024-01-20"):
        assert pairs(timed(times).split("time", at=at, time_format=form)[1]) == later
    assert pairs(timed(times, time_format=form).split("time", at=times[1])[1]) == later


@pytest.mark.parametrize("placeholder", ["9999-12-31", "0001-01-01", "0000-00-00 00:00:00", "NULL"])
def test_a_placeholder_is_no_time(timed, placeholder):
    np.testing.assert_equal(timed(["2024-01-13", placeholder]).rows.seconds(), [EPOCH[0], np.nan])


@pytest.mark.parametrize(
    ("names", "date", "clock"),
    [
        ("date,time", "2024-01-13", "14:30:00"),
        ("Order Date,Order Time", "13/01/2024", "2:30 PM"),
        ("InvoiceDate,time", "20240113", "14:30"),
        ("date,time", "2024-01-13 14:30:00", "14:30:00"),
    ],
)
def test_a_date_beside_a_time_of_day_is_one_time(read, names, date, clock):
    text = f"user,item,{names}\na,x,{date},{clock}\n"
    for log in (read(text), Interactions.from_frame(pd.read_csv(io.StringIO(text)))):
        assert log.rows.seconds().tolist() == [EPOCH[0] + 14.5 * 3600] and not log.unused


def test_a_time_of_day_alone_is_no_time(timed):
    assert timed(["10:30:00", "11:00:00"]).unused == ["date"]
    with pytest.raises(ValueError, match="'10:30:00' is not a time"):
        timed(["10:30:00", "11:00:00"], time="date").rows.seconds()


def test_numbers_that_only_count(timed):
    for last in (50_000, 5 * 10**8):
        log = timed([0, 39_999, 40_000, last])
        assert pairs(log.split("time", at=40_000)[1]) == [("u", "c"), ("u", "d")]
    with pytest.raises(ValueError, match="none of the pairs: the times read as 1970"):
        timed([1, 2]).split("time", at="2024-01-01")
    with pytest.raises(ValueError, match="at='01/02/2024' is not a clear time"):
        timed(DAYS).split("time", at="01/02/2024")


def test_times_stay_with_their_rows(timed, read):
    log = pickle.loads(pickle.dumps(timed([EPOCH[0], None, *EPOCH[2:]])))
    for part in log.split(fraction=0.5):
        expected = np.array([EPOCH[0], np.nan, *EPOCH[2:]])[part.rows.item]
        np.testing.assert_equal(part.rows.seconds(), expected)
    assert read("user,item\na,x\n").rows.seconds() is None


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_NS"])
def test_parquet_times(tmp_path, kind):
    rows = f"SELECT 1 AS user, 2 item, '2024-01-13 00:00:00+00'::{kind} AS date"
    duckdb.sql(rows).write_parquet(str(tmp_path / "log.parquet"))
    assert Interactions.read(tmp_path / "log.parquet").rows.seconds().tolist() == EPOCH[:1]
