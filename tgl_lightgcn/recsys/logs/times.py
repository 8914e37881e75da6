"""Times as people spell them, in seconds since 1970. What could mean two things is refused."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .values import Codes, Floats, filled_texts, refuse, spread

DAY = 86_400
CLOCK = r"\d\d?:\d\d(?::[\d.]+)?\s*(?:[aApP][mM])?"
ORDERS = ("month first", "day first")
_UNITS = {"nanoseconds": 1e9, "microseconds": 1e6, "milliseconds": 1e3, "seconds": 1}  # in a second
# Dates outside these years, such as 9999-12-31, are placeholders.
_YEAR_1700 = -8.5e9
_YEAR_2200 = 7.2e9
_EARLIEST_DATE = 1e8  # smaller numbers only count
# Days as a spreadsheet counts them.
_SERIAL_OF_1970 = 25_569
_SERIAL_OF_1990 = 32_874
_SERIAL_OF_2060 = 58_440
_DAY_AND_MONTH = r"^(?:\D+\s)?(\d{1,2})([./-])(\d{1,2})\2(\d+)"
# pandas would read these by adding today's date, or by swapping the day and the month.
_NO_DATE = rf"(?i)now$|today$|{CLOCK}$|\d{{4}}[./-](?:1[3-9]|[23]\d)[./-]"
_PLACEHOLDER = r"(?:\d\d?[./-]){0,2}(?:000[01]|9999)\b"
_ZONE = r":\d\d(?:[.,]\d+)?\s*(?:Z|[+-]\d)"


class Times(NamedTuple):
    """A time column. If it is unclear, that stops only what needs the times."""

    values: Floats  # NaN for a row without a time, and for all rows if there is a problem
    name: Any
    cells: pd.DataFrame | None  # as they were written, while a format could read them otherwise
    style: str | None = None  # the order of day and month, or the unit, where that was inferred
    problem: str | None = None

    def seconds(self) -> Floats:
        if self.problem:
            raise ValueError(
                f"{self.problem} To do without times, give time='' (--time-column '')."
            )
        return self.values

    def take(self, rows: Codes) -> "Times":
        cells = None if self.cells is None else self.cells.iloc[rows]
        return self._replace(values=self.values[rows], cells=cells)

    def with_format(self, time_format: str) -> "Times":
        return self if self.cells is None else parse_times(self.cells, self.name, time_format)


def parse_times(
    cells: pd.DataFrame, name: Any, time_format: str | None, earlier: str | None = None
) -> Times:
    """Parse the column ``time``, and add any time of day in the column ``clock``.

    A time with no zone is UTC. ``earlier`` is the style of the log that this one continues, which
    settles what these cells leave open.
    """
    try:
        values, style = _seconds(cells["time"], name, time_format, earlier)
        if "clock" in cells:
            codes, texts = filled_texts(cells["clock"])
            clock = np.nan_to_num(spread(_with_format("1970-01-01 " + texts, "mixed"), codes))
            values = values + clock * (values % DAY == 0)
    except ValueError as error:
        return Times(np.full(len(cells), np.nan), name, cells, problem=str(error))
    is_settled = style in _UNITS or cells["time"].dtype.kind == "M"
    return Times(values, name, None if is_settled else cells, style)


def parse_moment(at: Any, times: Floats, time_format: str | None, name: str = "at") -> float:
    """``at`` in seconds. It may be spelled as the ``times`` were, with or without the hour."""
    cell = pd.DataFrame({"time": [at]})
    style = "counts" if times.min() < _EARLIEST_DATE else None
    for form in (time_format, time_format and re.split(r"[ T]*%[HI]", time_format)[0], None):
        if not np.isnan(found := parse_times(cell, name, form, style).values[0]):
            return found
    raise ValueError(f"{name}={at!r} is not a clear time. Spell it as 2024-01-31.")


def _seconds(
    column: pd.Series, name: Any, time_format: str | None, earlier: str | None
) -> tuple[Floats, str | None]:
    numeric = is_numeric_dtype(column)
    style = None
    if numeric and time_format is None:
        return _from_numbers(column, name, earlier)
    if column.dtype.kind == "M":
        times = _since_1970(column)
    else:
        codes, texts = filled_texts(column.round().astype("Int64") if numeric else column)
        if time_format is None and texts.str.fullmatch(r"(?:-?\d+\.?\d*(?:[eE]\+?\d+)?)?").all():
            values = spread(texts.replace("", "nan").astype(float), codes)
            return _from_numbers(pd.Series(values, column.index), name, earlier)
        texts = texts.mask(texts.str.match(_PLACEHOLDER), "")
        if time_format is None:
            values, style = _from_texts(texts, name, earlier)
        else:
            values = _with_format(texts, time_format)
        problem = "is not a time. Correct it, or give time_format= (--time-format)."
        refuse(column, spread(np.isnan(values) & (texts != ""), codes, False), name, problem)
        times = spread(values, codes)
    times[(times < _YEAR_1700) | (times > _YEAR_2200)] = np.nan
    return times, style


def _from_numbers(column: pd.Series, name: Any, earlier: str | None) -> tuple[Floats, str | None]:
    values = column.to_numpy(float, na_value=np.nan)
    refuse(column, np.isinf(values), name, "is not a time. Correct it.")
    if np.isnan(values).all():
        return values, None
    least = np.nanmin(values)
    most = np.nanmax(values)
    if _SERIAL_OF_1990 <= least <= most <= _SERIAL_OF_2060 and earlier != "counts":
        return (values - _SERIAL_OF_1970) * DAY, "a spreadsheet's days"
    if (times := _from_digits(column, values, least, most, name)) is not None:
        return times, "digits of dates"
    if most > 1e11 and (smallest := values[values >= _EARLIEST_DATE].min()) < most / 50:
        problem = "is a placeholder, or in a smaller unit than other rows. Use one unit."
        refuse(column, values > 50 * smallest, name, problem)
    # No log reaches the year 5000: larger numbers are in a smaller unit.
    size = max(most, -least) / _EARLIEST_DATE
    unit = next((unit for unit in _UNITS if size > _UNITS[unit]), "counts")
    if unit == "counts" or (unit, earlier) == ("seconds", "counts"):
        return values, "counts"
    return values / _UNITS[unit], unit


def _from_digits(column: pd.Series, values: Floats, least: float, most: float, name: Any) -> Any:
    """The times if the numbers are spelled as 20240131, 20240131235959 or the like, else None."""
    clock_digits = len(f"{most:.0f}") - 8
    if clock_digits not in (0, 2, 4, 6, 9) or not 1900_00_00 < least / 10**clock_digits < 2101e4:
        return None
    dates, clock = np.divmod(values * 10.0 ** (6 - clock_digits), 1e6)
    codes, texts = filled_texts(pd.Series(dates, dtype="Int64"))
    days = spread(_with_format(texts, "%Y%m%d"), codes)
    hour, rest = np.divmod(clock, 10_000)
    wrong = ~np.isnan(values) & ~((days < _YEAR_2200) & (hour < 24) & (rest < 6000))
    if wrong.mean() > 0.5 or (wrong.any() and clock_digits in (2, 4)):  # as long as epochs are
        return None
    refuse(column, wrong, name, "is not a date, as the other rows are. Correct it.")
    return days + 3600 * hour + 60 * (rest // 100) + rest % 100


def _from_texts(texts: pd.Series, name: Any, earlier: str | None) -> tuple[Floats, str | None]:
    # JavaScript's GMT+0200 is east of Greenwich, and pandas would read it as POSIX does: west.
    texts = texts.str.replace(r"\s*(?:GMT|UTC)\s*([+-][\d:]+)(\s*\(.*\))?$", r" \1", regex=True)
    texts = texts.mask(texts.str.match(_NO_DATE), "")
    times = np.full(len(texts), np.nan)
    zoned = texts.str.contains(_ZONE).to_numpy(bool)
    for rows in (zoned, ~zoned):  # pandas 2 gives a time with no zone that of the one before it
        times[rows] = _with_format(texts[rows], "ISO8601")
    rest = texts[np.isnan(times) & (texts != "")]
    order = _order(rest, name, earlier)
    times[rest.index] = _with_format(rest, "mixed", order == "day first")
    return times, order


def _order(texts: pd.Series, name: Any, earlier: str | None) -> str | None:
    """One of ``ORDERS``, or None if it makes no difference."""
    parts = texts.str.extract(_DAY_AND_MONTH).dropna()
    first, second, third = (parts[n].astype(int) for n in (0, 2, 3))
    if (first == second).all():
        return None
    days_first = first.max() > 12
    months_first = second.max() > 12
    # Read from the wrong end, the days of a month become 30 years.
    years_first = third.max() <= 31 and not months_first and np.ptp(first) < np.ptp(third)
    order = earlier if earlier in ORDERS else "day first" if (parts[1] == ".").all() else None
    if days_first or months_first:
        order = ORDERS[int(days_first)]
    if order and not (years_first or first.max() > 31 or (days_first and months_first)):
        return order
    raise ValueError(
        f"In the column {name!r}, {texts[(first != second).idxmax()]!r} may start with the day, "
        "with the month or with the year. Give time_format= (--time-format), such as '%d/%m/%Y'."
    )


def _with_format(texts: pd.Series, form: str, day_first: bool = False) -> Floats:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about the order, which is settled
        warnings.simplefilter("error", FutureWarning)  # pandas 2 would drop a zone such as EST
        try:
            times = pd.to_datetime(texts, "coerce", day_first, format=form, utc=True)
        except FutureWarning:
            return np.full(len(texts), np.nan)
    return _since_1970(times)


def _since_1970(times: pd.Series) -> Floats:
    ticks = pd.to_datetime(times, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return (ticks - np.datetime64(0, "us")) / np.timedelta64(1, "s")
