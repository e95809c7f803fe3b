"""CSV files in which a user's ids stay text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence


def table_bytes(ids: Sequence[str], columns: Mapping[str, Sequence[float]]) -> bytes:
    text = io.StringIO()
    # A spreadsheet that splits at semicolons or tabs would start a new cell, perhaps a formula, inside a bare id.
    splits = any(";" in name or "\t" in name for name in ids)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL)
    writer.writerow(["id", *map(_inert, columns)])
    writer.writerows(zip(map(_inert, ids), *columns.values(), strict=True))
    return text.getvalue().encode(errors="replace")


def _inert(cell: str) -> str:
    """Keeps a spreadsheet from running an id as a formula."""
    risky = re.match(r"\s*[-=+@\t\r\n\uff0b\uff0d\uff1d\uff20]", cell) and not re.fullmatch(r"-\d+", cell)
    return f"'{cell}" if risky else cell
