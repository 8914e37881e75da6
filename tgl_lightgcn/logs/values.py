"""Numbers and times as people spell them. What could mean two things is refused."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
_DAY_AND_MONTH = r"^(?:\D+\s)?(\d{1,2})([./-])(\d{1,2})\2\d{2}"


def numbers(column: pd.Series, name: Any) -> Floats:
    """The column as floats, with NaN for an empty cell. A decimal comma is a decimal point."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    codes, texts = _distinct(column)
    commas = texts[texts.str.contains(",", regex=False)]
    grouped = commas.map(lambda text: bool(_THOUSANDS.fullmatch(text)))
    if len(commas) and (grouped.all() or (grouped.any() and texts.str.contains(r"\.").any())):
        raise ValueError(
            f"In the column {name!r}, {commas[grouped].iloc[0]!r} may have a decimal comma or a "
            "thousands separator. Save the numbers with a decimal point and no separator."
        )
    values = pd.to_numeric(texts.str.replace(",", ".", regex=False), errors="coerce")
    _require_all(values, texts, codes, f"the column {name!r}", "is not a number. Mend or empty it.")
    return np.append(values.to_numpy(float, na_value=np.nan), np.nan)[codes]


def seconds(column: pd.Series, name: Any, time_format: str | None) -> Floats:
    """The column as seconds since 1970, with NaN for an empty cell. A time with no zone is UTC."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return _since_1970(column)
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        known = values[~np.isnan(values)]
        if time_format is None and not _are_compact_dates(known):
            # No log reaches the year 5000: larger numbers are milli-, micro- or nanoseconds.
            largest = np.abs(known).max(initial=0)
            return values / next((10.0**n for n in (9, 6, 3) if largest > 10.0 ** (n + 8)), 1)
        column = column.round().astype("Int64")
    codes, texts = _distinct(column)
    if time_format is None and pd.to_numeric(texts[texts != ""], errors="coerce").notna().all():
        as_numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
        if not _are_compact_dates(as_numbers[~np.isnan(as_numbers)]):
            return seconds(pd.Series(np.append(as_numbers, np.nan)[codes]), name, None)
    times = pd.to_datetime(texts, format=time_format or "ISO8601", utc=True, errors="coerce")
    if time_format is None and (rest := times.isna() & (texts != "")).any():
        day_first = _day_comes_first(texts[rest], name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about the order, which is settled
            spelled = pd.to_datetime(
                texts[rest], format="mixed", dayfirst=day_first, utc=True, errors="coerce"
            )
        times = pd.concat([times[~rest], spelled]).sort_index()
    mend = "is not a time. Mend it, or give time_format= (--time-format)."
    _require_all(times, texts, codes, f"the column {name!r}", mend)
    return np.append(_since_1970(times), np.nan)[codes]


def _distinct(column: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    """Each row's code, which is -1 if it is empty, and each code's text."""
    codes, values = pd.factorize(column)
    return codes, pd.Series([str(value).strip() for value in values], dtype=object)


def _require_all(parsed: pd.Series, texts: pd.Series, codes: Any, where: str, problem: str) -> None:
    wrong = np.flatnonzero(parsed.isna() & (texts != ""))
    if len(wrong):
        row = int(np.argmax(codes == wrong[0])) + 1
        raise ValueError(f"In {where}, data row {row:,}: {texts[wrong[0]][:40]!r} {problem}")


def _are_compact_dates(values: Floats) -> bool:
    """Whether all look like 20240131."""
    in_years = (values >= 1900_01_01) & (values <= 2100_12_31)
    return bool(len(values) and (in_years & (values % 100 <= 31) & (values % 10000 < 1300)).all())


def _day_comes_first(texts: pd.Series, name: Any) -> bool:
    parts = texts.str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    days_first = (first > 12).any() or (len(parts) > 0 and (parts[1] == ".").all())
    months_first = (second > 12).any()
    if days_first == months_first and (first != second).any():
        example = texts[(first != second).idxmax()]
        raise ValueError(
            f"In the column {name!r}, {example!r} may start with the day or with the month. "
            "Give time_format= (--time-format), such as '%d/%m/%Y'."
        )
    return bool(days_first)


def _since_1970(times: pd.Series) -> Floats:
    since = pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")
    return since.dt.total_seconds().to_numpy(float)
