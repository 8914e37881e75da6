"""Results as text, JSON or files."""

import csv
import json
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._storage import replacing
from .parser import PROGRAM

if TYPE_CHECKING:
    import pandas as pd

# The start of a cell that a spreadsheet would run as a formula, or of one already escaped.
# It is compiled, so that pandas does not hand it to Arrow, whose \s is narrower.
_FORMULA = re.compile(r"^('*(?:[\s\ufeff\u200b]*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]))")
# What steers a terminal or reorders its text. The line break is left, since results have lines.
_CONTROL = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"


def show(options: Namespace, result: object, text: str) -> None:
    """Print ``result`` as JSON with ``--json``, and else ``text``."""
    print(to_json(result) if options.json else printable(text), flush=True)


def tell(text: str, quiet: bool = False) -> None:
    """Show progress on standard error."""
    if not quiet:
        print(printable(text), file=sys.stderr)


def complain(cause: object, kind: str = "error") -> None:
    """Show an error or a warning as one line, after the program's name."""
    tell(f"{PROGRAM}: {kind}: {cause}".replace("\n", " "))


def printable(text: str) -> str:
    """``text`` with the codes of its control characters in their place."""
    return re.sub(_CONTROL, lambda found: ascii(found[0])[1:-1], text)


def to_json(result: object) -> str:
    """JSON has no NaN and no infinity, so those become null."""
    try:
        return json.dumps(result, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None))


def records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """As ``to_dict("records")``, which takes five times as long for one list."""
    names = table.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in table.to_numpy(object).tolist()]


def facts_text(facts: dict[str, Any]) -> str:
    def spelled(value: Any) -> str:
        if isinstance(value, dict):
            value = [f"{key}: {spelled(part)}" for key, part in value.items()]
        if isinstance(value, list):
            return ", ".join(value) or "none"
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
        print(to_json(records(table)))
    else:
        text = table.fillna("").to_string(index=False, float_format="{:.4f}".format)
        print(printable(text) if len(table) else "No item is left.")


def _write(table: "pd.DataFrame", path: Path) -> None:
    # Ids that no integer column holds stay text. DuckDB would round them to floats.
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "string"))
    with replacing(path) as part:
        if path.suffix.lower() == ".parquet":
            import duckdb  # noqa: PLC0415

            try:
                duckdb.from_df(table).write_parquet(str(part))
            except duckdb.IOException as error:
                raise OSError(f"Cannot write {path}: {error}") from error
        else:
            table = table.replace(_FORMULA, r"'\1", regex=True)
            # The byte order mark tells spreadsheets that this is UTF-8.
            table.to_csv(part, index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8-sig")
