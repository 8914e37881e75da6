"""Results as text, JSON or files."""

import csv
import json
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._storage import replacing

if TYPE_CHECKING:
    import pandas as pd

# The start of a cell that a spreadsheet would run as a formula, or of one already escaped.
_FORMULA = r"^('*(?:[\s\ufeff\u200b]*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]))"


def show(options: Namespace, result: Any, text: str) -> None:
    """Print ``result`` as JSON with ``--json``, and else ``text``."""
    print(json.dumps(result) if options.json else text)


def facts_text(facts: dict[str, Any]) -> str:
    def spelled(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key}: {spelled(part)}" for key, part in value.items()) or "none"
        return f"{value:,}" if isinstance(value, int) else str(value)

    return "\n".join(f"{name.replace('_', ' '):9}{spelled(value)}" for name, value in facts.items())


def metrics_text(part: str, by_model: dict[str, dict[str, float]]) -> str:
    import pandas as pd  # noqa: PLC0415

    table = pd.DataFrame(by_model).T.rename_axis(columns=part)
    return table.to_string(float_format="{:.4f}".format)


def emit(options: Namespace, table: "pd.DataFrame") -> None:
    """Print a table, or write it to ``--out``."""
    if options.out is not None:
        _write(table, options.out)
        result = {"out": str(options.out), "rows": len(table)}
        show(options, result, f"Wrote {len(table):,} rows to {options.out}")
    elif options.json:
        print(json.dumps(table.to_dict("records")))
    else:
        text = table.fillna("").to_string(index=False, float_format="{:.4f}".format)
        print(text if len(table) else "No item is left.")


def _write(table: "pd.DataFrame", path: Path) -> None:
    with replacing(path) as part:
        if path.suffix.lower() == ".parquet":
            import duckdb  # noqa: PLC0415

            try:
                with duckdb.connect() as db:
                    db.from_df(table).write_parquet(str(part))
            except duckdb.IOException as error:
                raise OSError(f"Cannot write {path}: {error}") from error
        else:
            as_text = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), object))
            as_text = as_text.replace(_FORMULA, r"'\1", regex=True)
            # The byte order mark tells spreadsheets that this is UTF-8.
            as_text.to_csv(part, index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8-sig")
