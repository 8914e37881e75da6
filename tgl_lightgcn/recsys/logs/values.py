"""Numbers as people spell them. What could mean two things is refused."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")


def numbers(column: pd.Series, name: Any) -> Floats:
    """The column as floats, with NaN for an empty cell. A decimal comma is a decimal point."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    codes, texts = distinct(column)
    commas = texts[texts.str.contains(",", regex=False)]
    grouped = commas.map(lambda text: bool(_THOUSANDS.fullmatch(text)))
    if len(commas) and (grouped.all() or (grouped.any() and texts.str.contains(r"\.").any())):
        raise ValueError(
            f"In the column {name!r}, {commas[grouped].iloc[0]!r} may have a decimal comma or a "
            "thousands separator. Save the numbers with a decimal point and no separator."
        )
    values = pd.to_numeric(texts.str.replace(",", ".", regex=False), errors="coerce")
    wrong = (values.isna() & (texts != "")).to_numpy()
    problem = "is not a number without a unit or a thousands separator. Correct or empty it."
    refuse(column, spread(wrong, codes, False), name, problem)
    return spread(values.to_numpy(float, na_value=np.nan), codes)


def factorize(column: pd.Series) -> tuple[NDArray[np.intp], Any]:
    """Each row's code, which is -1 if it is empty, and the distinct values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), column.cat.categories
    try:
        # Without a small hint, pandas starts with a hash table as long as the column.
        return pd.factorize(column, size_hint=1024)
    except TypeError:  # a list or a dict in a cell cannot be hashed
        return pd.factorize(column.map(str, na_action="ignore"))


def distinct(column: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    """Each row's code, which is -1 if it is empty, and each code's text."""
    codes, values = factorize(column)
    return codes, pd.Series([str(value).strip() for value in values], dtype=object)


def spread(values: Any, codes: NDArray[np.intp], empty: Any = np.nan) -> Any:
    """A value for each row, from one for each code."""
    return np.append(values, empty)[codes]


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def refuse(column: pd.Series, wrong: Mask, name: Any, problem: str) -> None:
    """Name the first ``wrong`` cell, if there is one. The column's index counts the data rows."""
    if wrong.any():
        row = int(wrong.argmax())
        cell = column.iloc[row]
        shown = f"{cell:.15g}" if isinstance(cell, float) else str(cell)[:40]
        raise ValueError(
            f"In the column {name!r}, data row {column.index[row] + 1:,}: {shown!r} {problem}"
        )
