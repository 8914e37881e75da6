"""Cells as people spell them. What could mean two things is refused."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.intp]

# What programs write in place of a value. DuckDB uses this pattern too. Letter case counts,
# because Null and Nan are names.
NO_VALUE = (
    r"\\N|NULL|null|None|NaN|nan|NaT|undefined|#?N/A|n/a|--+|0{8}-[-0]+|\[object Object\]"
    r"|__HIVE_DEFAULT_PARTITION__|#(?:REF|VALUE|DIV/0|NAME|NUM|NULL)[!?]"
    r"|[(<\[](?i:null|na|none|nil|blank|empty|unknown|not set)[)>\]]"
)
NO_NUMBER = f"{NO_VALUE}|NA|-|"
YES = "1|t|true|y|yes|pos|positive|good|liked?|(?:thumbs.?)?up"
NO = "0|-1|f|false|n|no|neg|negative|bad|disliked?|(?:thumbs.?)?down"
_THOUSANDS = r"[+-]?[1-9]\d{0,2}(?:,\d{3})+"


def numbers(column: pd.Series, name: Any) -> Floats:
    """The column as floats, with NaN for no value. A decimal comma is a point, and "yes" is 1."""
    if is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    codes, texts = filled_texts(column)
    grouped = texts.str.fullmatch(_THOUSANDS)
    if texts.str.contains(r"\.").any() or not texts[~grouped].str.contains(",").any():
        problem = "may have a decimal comma or a thousands separator. Save it with neither."
        refuse(column, spread(grouped, codes, False), name, problem)
    plain = texts.replace({f"(?i)^({YES})$": "1", f"(?i)^(?!-)({NO})$": "0", ",": "."}, regex=True)
    values = pd.to_numeric(plain, errors="coerce").astype(float)
    problem = "is not a number without a unit or a thousands separator. Correct or empty it."
    refuse(column, spread(values.isna() & (texts != ""), codes, False), name, problem)
    return spread(values, codes)


def factorize(column: pd.Series) -> tuple[Codes, Any]:
    """Each row's code, which is -1 if it is empty, and the distinct values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), column.cat.categories
    try:
        # Without a small hint, pandas starts with a hash table as long as the column.
        return pd.factorize(column, size_hint=1024)
    except TypeError:  # a list or a dict in a cell cannot be hashed
        return pd.factorize(column.map(str, na_action="ignore"))


def filled_texts(column: pd.Series) -> tuple[Codes, pd.Series]:
    """Each row's code, and each code's text. That is empty if it is no value, or no row has it."""
    codes, values = factorize(column)
    texts = pd.Series([str(value).strip() for value in values], dtype=object)
    used = used_positions(len(texts) + 1, [codes])[:-1]
    return codes, texts.where(used & ~texts.str.fullmatch(NO_NUMBER), "")


def only(column: pd.Series, rows: Mask) -> pd.Series:
    """The column with no value in the other rows."""
    return column if rows.all() else column.where(rows)


def used_positions(count: int, positions: Sequence[NDArray[Any]]) -> Mask:
    """A mask of those among ``count`` positions that are in any of the arrays."""
    used = np.zeros(count, bool)
    for some in positions:
        used[some] = True
    return used


def spread(values: Any, codes: Codes, empty: Any = np.nan) -> Any:
    """A value for each row, from one for each code."""
    return np.append(values, empty)[codes]


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def refuse(column: pd.Series, wrong: Mask, name: Any, problem: str) -> None:
    """Name the first ``wrong`` cell, if there is one. The column's index counts the data rows."""
    if wrong.any():
        row = wrong.argmax()
        cell = str(column.iloc[row])[:40].removesuffix(".0")
        raise ValueError(
            f"In the column {name!r}, data row {column.index[row] + 1:,}: {cell!r} {problem}"
        )
