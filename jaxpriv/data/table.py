"""Delimited text as spreadsheets save it, into a header and rows of cells."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass

from jaxpriv.errors import InputError, require

_SEPARATORS = "\t;,|"
_ROWS_TO_SNIFF = 60

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """Columns of stripped cells under their names. `lines` gives each row's line in the file."""

    columns: dict[str, list[str]]
    lines: list[int]


def column_key(name: str) -> str:
    """A header's name without its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def split_rows(text: str) -> list[Row]:
    """Returns each row that is not empty, with its line number."""
    if hint := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        return _parse(text[hint.end() :], hint[1])

    def fit(separator: str) -> tuple[int, int]:
        try:
            widths = Counter(len(cells) for _, cells in _parse(text, separator, _ROWS_TO_SNIFF))
        except InputError:
            return 0, 0
        width, rows = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        return (rows, width) if width > 1 else (0, 0)

    return _parse(text, max(",", *_SEPARATORS, key=fit))


def parse_table(rows: list[Row]) -> Table:
    """Finds the header below any title, and checks that every row fits it."""
    require(len(rows) > 1, "there are no records in it. Give a header and one row per record.")
    usual = Counter(_filled(cells) for _, cells in rows[:_ROWS_TO_SNIFF]).most_common(1)[0][0]
    # A header may leave one cell empty, above a column of row numbers.
    start = next(i for i, (_, cells) in enumerate(rows) if _filled(cells) >= max(usual - 1, min(usual, 2)))
    (header_line, header), body = rows[start], rows[start + 1 :]
    require(
        not all(re.fullmatch(r"[-+]?[\d.,]*(e[-+]?\d+)?", cell) for cell in header),
        f"line {header_line} holds only numbers. Add a header line that names the columns.",
    )
    body = [(line, cells) for line, cells in body if cells != header]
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
    return Table(columns, [line for line, _ in body])


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _parse(text: str, separator: str, most: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    try:
        return list(itertools.islice((row for row in rows if any(row[1])), most))
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} cannot be read ({error}). Look for an unclosed quote.") from None
