"""A table of short cells as spreadsheets save it, into named columns."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from jaxpriv.errors import InputError, require
from jaxpriv.inputs.bounds import NAME_CHARACTERS, check_length
from jaxpriv.inputs.names import column_key
from jaxpriv.inputs.rows import ROWS_ABOVE_A_HEADER, Dialect, Row, first_rows, read_rows, repeats_header

_SEPARATORS = ",\t;|"
_ROWS_TO_SNIFF = 60
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})


@dataclass(frozen=True)
class Table:
    """Columns of stripped cells under their names. `lines` gives each row's line in the file."""

    columns: dict[str, list[str]]
    lines: list[int]
    separator: str = ","

    def cells(self, name: str, missing: Collection[str] = _MISSING) -> list[str]:
        """A column in which no cell is `missing` or too long."""
        cells = self.columns[name]
        if faults := {cell for cell in set(cells) if cell.lower() in missing or len(cell) > NAME_CHARACTERS}:
            row = next(row for row, cell in enumerate(cells) if cell in faults)
            place = f"line {self.lines[row]}, column '{name}'"
            check_length(len(cells[row]), NAME_CHARACTERS, f"{place}: the value")
            raise InputError(f"{place}: the value is missing ('{cells[row]}'). Fill it in, or remove the row.")
        return cells


def split_rows(text: str) -> tuple[list[Row], str]:
    """Returns the rows that are not empty, with their cells stripped, and the separator."""

    def fit(separator: str) -> tuple[int, int]:
        widths = Counter(len(cells) for _, cells in first_rows(text, Dialect(separator, spaced=True), _ROWS_TO_SNIFF))
        width, rows = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        return (rows, width) if width > 1 else (0, 0)

    hint = re.match(r'"?sep=([^"\r\n ])"?(?=[\r\n])', text)
    dialect = Dialect(hint[1] if hint else max(_SEPARATORS, key=fit), spaced=True)
    text = text[hint.end() :] if hint else text
    rows = list(read_rows(text, dialect, strict=False))
    # A stray quote does no harm within its line. Beyond that, it would swallow records.
    if '"' in text and any("\n" in cell for _, cells in rows for cell in cells):
        rows = list(read_rows(text, dialect, strict=True))
    return [(line, [cell.strip() for cell in cells]) for line, cells in rows], dialect.separator


def parse_table(rows: list[Row], separator: str, sure_names: Collection[str] = ()) -> Table:
    """Finds the header below any title, and checks that every row fits it.

    The first row of about the usual width is the header, unless one of that width holds one of `sure_names`.
    """
    require(len(rows) > 1, "there are no records in it. Give a header and one row per record.")
    usual = Counter(_filled(cells) for _, cells in rows[:_ROWS_TO_SNIFF]).most_common(1)[0][0]
    # A header may leave one cell empty, above a column of row numbers.
    wide = [i for i, (_, cells) in enumerate(rows[:_ROWS_TO_SNIFF]) if _filled(cells) >= max(usual - 1, min(usual, 2))]
    sure = (i for i in wide[:ROWS_ABOVE_A_HEADER] if any(column_key(cell) in sure_names for cell in rows[i][1]))
    start = next(sure, wide[0])
    (header_line, header), body = rows[start], rows[start + 1 :]
    require(
        not all(re.fullmatch(r"[-+]?[\d.,]*([eE][-+]?\d+)?", cell) for cell in header),
        f"line {header_line} holds only numbers. Add a header line that names the columns.",
    )
    body = [(line, cells) for line, cells in body if not repeats_header(cells, header)]
    require(body, "there is a header, but no records below it.")
    width = max(i for i, cell in enumerate(header) if cell) + 1
    for line, cells in body:
        require(
            len(cells) >= width and not any(cells[width:]),
            f"line {line} has {len(cells)} cells, but the header on line {header_line} has {width}. "
            "Mend or remove that line.",
        )
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(header[:width]):
        cells = [cells[position] for _, cells in body]
        if name or any(cells):
            require(name or not columns, f"column {position + 1} has no name. Name it on line {header_line}.")
            require(column_key(name) not in columns, f"two columns are named '{name}'. Rename one.")
            columns[column_key(name)] = cells
    return Table(columns, [line for line, _ in body], separator)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))
