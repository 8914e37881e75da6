"""Times as people spell them, in seconds since 1970. What could mean two things is refused."""

import re
import warnings
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .values import Floats, Mask, distinct, refuse, spread

DAY = 86_400
CALENDAR = (-8.5e9, 7.2e9)  # about 1700 to 2200. Dates beyond, such as 9999-12-31, are placeholders
_SERIALS = (32_874, 58_440)  # 1990 to 2060, as a spreadsheet counts days
_SERIAL_OF_1970 = 25_569
_DAY_AND_MONTH = r"^(?:\D+\s)?(\d{1,2})([./-])(\d{1,2})\2(\d+)"
# pandas would read these by adding today's date, or by swapping the day and the month.
_NO_DATE = r"(?i)now$|today$|\d\d?:[\d:.]+\s*([ap]m)?$|\d{4}[./-](1[3-9]|[23]\d)[./-]"
_ZONE = r":\d\d(?:[.,]\d+)?\s*(?:Z|[+-]\d)"


@dataclass(frozen=True)
class Times:
    """A time column as it was written. It has to be understood only when it is used."""

    name: Any
    cells: Any  # a Series
    format: str | None = None
    rows: Mask | None = None  # the cells that are parsed
    subset: Mask | None = None  # among the parsed cells, the rows of this column
    parsed: dict[str | None, Floats] = field(default_factory=dict)  # by format; subsets share it

    def parsing_only(self, rows: Mask) -> "Times":
        """The same column, of which only ``rows`` are parsed. :meth:`where` must stay in them."""
        return self if rows.all() else replace(self, rows=rows, parsed={})

    def where(self, mask: Mask) -> "Times":
        if self.subset is None:
            return replace(self, subset=self._counted(mask).copy())
        subset = self.subset.copy()
        subset[self.subset] = mask
        return replace(self, subset=subset)

    def seconds(self) -> Floats:
        if self.format not in self.parsed:
            self.parsed[self.format] = self._parse(self.format)
        return self._in_subset(self.parsed[self.format])

    def written(self) -> pd.Series:
        """Each row's cell. The index counts the data rows."""
        return self._in_subset(self._parsed_cells())

    def _parsed_cells(self) -> pd.Series:
        return self._counted(self.cells)

    def _in_subset(self, values: Any) -> Any:
        return values if self.subset is None else values[self.subset]

    def _parse(self, time_format: str | None) -> Floats:
        return seconds(self._parsed_cells(), self.name, time_format)

    def _counted(self, cells: Any) -> Any:
        return cells if self.rows is None else cells[self.rows]


def seconds(column: pd.Series, name: Any, time_format: str | None) -> Floats:
    """The column as seconds since 1970, with NaN for an empty cell. A time with no zone is UTC."""
    numeric = pd.api.types.is_numeric_dtype(column)
    if numeric and time_format is None:
        return _from_numbers(column, name)
    if pd.api.types.is_datetime64_any_dtype(column):
        times = _since_1970(column)
    else:
        codes, texts = distinct(column.round().astype("Int64") if numeric else column)
        filled = (texts != "").to_numpy()
        if time_format is None and pd.to_numeric(texts[filled][:1], errors="coerce").notna().all():
            values = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
            if not np.isnan(values[filled]).any():
                return _from_numbers(pd.Series(spread(values, codes), column.index), name)
        values = _from_texts(texts, name, time_format)
        problem = "is not a time. Correct it, or give time_format= (--time-format)."
        refuse(column, spread(np.isnan(values) & filled, codes, False), name, problem)
        times = spread(values, codes)
    outside = (times < CALENDAR[0]) | (times > CALENDAR[1])
    refuse(column, outside, name, "is a placeholder, not a time. Correct it, or leave the row out.")
    return times


def parse_moment(at: Any, times: Floats, time_format: str | None, name: str = "at") -> float:
    """``at`` in seconds. It may be spelled as the ``times`` were, with or without the hour."""
    if time_format and isinstance(at, str | int):
        for form in (time_format, re.split(r"[ T]*%[HI]", time_format)[0]):
            if not np.isnan(found := _with_format(pd.Series([str(at)]), form)[0]):
                return found
    number = pd.to_numeric(at, errors="coerce") if isinstance(at, str | Real) else np.nan
    serial = _SERIALS[0] <= number <= _SERIALS[1]
    if abs(number) < 1e8 and (times.min() if serial else times.max()) < 1e8:  # counts, not dates
        return float(number)
    try:
        return seconds(pd.Series([at]), "at", None)[0]
    except ValueError as error:
        raise ValueError(f"{name}={at!r} is not a clear time. Spell it as 2024-01-31.") from error


def _from_numbers(column: pd.Series, name: Any) -> Floats:
    values = column.to_numpy(float, na_value=np.nan)
    refuse(column, np.isinf(values), name, "is not a time. Correct it.")
    if np.isnan(values).all():
        return values
    least, most = np.nanmin(values), np.nanmax(values)
    if _SERIALS[0] <= least and most <= _SERIALS[1]:
        return (values - _SERIAL_OF_1970) * DAY
    if (times := _from_digits(column, values, least, most, name)) is not None:
        return times
    if most > 1e11 and least < most / 50 and (smaller := values[values >= 1e8]).min() < most / 50:
        # A count passes through every power of ten. Seconds beside milliseconds leave a gap.
        powers = np.flatnonzero(np.bincount(np.log10(smaller).astype(np.intp)))
        if len(gaps := powers[1:][np.diff(powers) > 1]):
            problem = "is a placeholder, or in a smaller unit than other rows. Use one unit."
            refuse(column, values >= 10.0 ** gaps[0], name, problem)
    # No log reaches the year 5000: larger numbers are milli-, micro- or nanoseconds.
    return values / next((10.0**n for n in (9, 6, 3) if max(most, -least) > 10.0 ** (n + 8)), 1)


def _from_digits(column: pd.Series, values: Floats, least: float, most: float, name: Any) -> Any:
    """The times if the numbers are spelled as 20240131, 20240131235959 or the like, else None."""
    clock_digits = len(f"{most:.0f}") - 8
    if clock_digits not in (0, 2, 4, 6, 9) or not 1900_00_00 < least / 10**clock_digits < 2101e4:
        return None
    dates, clock = np.divmod(values, 10.0**clock_digits)
    codes, texts = distinct(pd.Series(dates).astype("Int64"))
    days = spread(_with_format(texts, "%Y%m%d"), codes)
    hour, rest = np.divmod(clock * 10.0 ** (6 - clock_digits), 10_000)
    minute, second = np.divmod(rest, 100)
    valid = (days < CALENDAR[1]) & (hour < 24) & (minute < 60) & (second < 61)
    wrong = ~np.isnan(values) & ~valid
    if wrong.mean() > 0.5 or (wrong.any() and clock_digits in (2, 4)):  # as long as epochs are
        return None
    refuse(column, wrong, name, "is not a date, as the other rows are. Correct it.")
    return days + 3600 * hour + 60 * minute + second


def _from_texts(texts: pd.Series, name: Any, time_format: str | None) -> Floats:
    if time_format is not None:
        return _with_format(texts, time_format)
    # JavaScript's GMT+0200 is east of Greenwich, and pandas would read it as POSIX does: west.
    texts = texts.str.replace(r"\s*(?:GMT|UTC)\s*([+-][\d:]+)(\s*\(.*\))?$", r" \1", regex=True)
    texts = texts.mask(texts.str.match(_NO_DATE), "")
    times = np.full(len(texts), np.nan)
    zoned = texts.str.contains(_ZONE).to_numpy(bool)
    for rows in (zoned, ~zoned):  # pandas 2 gives a time with no zone that of the one before it
        times[rows] = _with_format(texts[rows], "ISO8601")
    if (rest := np.isnan(times) & (texts != "").to_numpy()).any():
        times[rest] = _with_format(texts[rest], "mixed", _day_comes_first(texts[rest], name))
    return times


def _with_format(texts: pd.Series, form: str, day_first: bool = False) -> Floats:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about the order, which is settled
        warnings.simplefilter("error", FutureWarning)  # pandas 2 would drop a zone such as EST
        try:
            times = pd.to_datetime(texts, "coerce", day_first, format=form, utc=True)
        except FutureWarning:
            return np.full(len(texts), np.nan)
    return _since_1970(times)


def _day_comes_first(texts: pd.Series, name: Any) -> bool:
    parts = texts.str.extract(_DAY_AND_MONTH).dropna()
    if parts.empty:
        return False
    first, second, third = (parts[n].astype(int) for n in (0, 2, 3))
    days_first, months_first = (first > 12).any() or (parts[1] == ".").all(), (second > 12).any()
    # Read from the wrong end, the days of a month become 30 years.
    year_first = (third <= 31).all() and not months_first and np.ptp(first) < np.ptp(third)
    if year_first or (first > 31).any():
        problem, example = "may start with the year", texts[parts.index[0]]
    elif days_first == months_first and (first != second).any():
        problem = "may start with the day or with the month"
        example = texts[(first != second).idxmax()]
    else:
        return bool(days_first)
    raise ValueError(
        f"In the column {name!r}, {example!r} {problem}. "
        "Give time_format= (--time-format), such as '%d/%m/%Y'."
    )


def _since_1970(times: pd.Series) -> Floats:
    ticks = pd.to_datetime(times, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return (ticks - np.datetime64(0, "us")) / np.timedelta64(1, "s")
