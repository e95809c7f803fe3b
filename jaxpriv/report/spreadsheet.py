"""CSV files in which a user's ids stay text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

# How a cell starts that a spreadsheet would run, with the full-width forms of + - = and @.
_FORMULA_START = re.compile(r"\s*[-=+@\t\r\n\uff0b\uff0d\uff1d\uff20]")
_NEGATIVE_INTEGER = re.compile(r"-\d+")


def table_bytes(ids: Sequence[str], columns: Mapping[str, Sequence[float]]) -> bytes:
    """A CSV file with the column `id`, and then the `columns`, each of which has a number for each id."""
    text = io.StringIO()
    # A spreadsheet that splits at semicolons or tabs would start a new cell, perhaps a formula, inside a bare id.
    quote_ids = any(";" in name or "\t" in name for name in ids)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC if quote_ids else csv.QUOTE_MINIMAL)
    writer.writerow(["id", *map(_as_text, columns)])
    writer.writerows(zip(map(_as_text, ids), *columns.values(), strict=True))
    return text.getvalue().encode(errors="replace")


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running an id as a formula."""
    if _FORMULA_START.match(cell) and not _NEGATIVE_INTEGER.fullmatch(cell):
        return f"'{cell}"
    return cell
