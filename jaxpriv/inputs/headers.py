"""Finds a table's header, and the dialect in which it is written, from the first rows.

Prose is full of every separator, so there the right one is that which gives a header with a known name. A header above
short cells may have any names, so there it is the one that splits the rows most evenly.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from jaxpriv.errors import InputError, require
from jaxpriv.inputs.names import column_key
from jaxpriv.inputs.rows import Dialect, Row, first_rows, read_rows

SEPARATORS = ",\t;|"

_MAX_TITLE_ROWS = 20
_SAMPLE_ROWS = 60
_SAMPLE_CHARACTERS = 2**18
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n ])"?(?=[\r\n])')
_NUMBER_OR_EMPTY = re.compile(r"[-+]?[\d.,]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    """The row that names the columns, as `dialect` splits it."""

    dialect: Dialect
    line: int
    names: list[str]


def likely_headers(text: str, known: Collection[str], separators: str, *, prose: bool) -> list[Header]:
    """The ways to read a table that are worth trying, the likeliest first. `read_table` describes the arguments."""
    if not prose:
        return [_header_of_usual_width(text, evenest_dialect(text, separators), known)]
    sample = text[:_SAMPLE_CHARACTERS]
    candidates = (_known_header(sample, _prose_dialect(sample, separator, known), known) for separator in separators)
    headers = [header for header in candidates if header]
    # Tab-separated files often have no quoting at all.
    if headers and headers[0].dialect.separator == separators[0] == "\t":
        headers.append(replace(headers[0], dialect=replace(headers[0].dialect, quoted=False)))
    widest = max((len(header.names) for header in headers), default=0)
    return [header for header in headers if len(header.names) == widest]


def evenest_dialect(text: str, separators: str = SEPARATORS) -> Dialect:
    """The dialect of short cells that Excel's first line names, or else that which gives the most rows one width."""

    def evenness(dialect: Dialect) -> tuple[int, int]:
        widths = Counter(len(cells) for _, cells in first_rows(text, dialect, _SAMPLE_ROWS))
        rows, width = max(((rows, width) for width, rows in widths.items()), default=(0, 1))
        return (rows, width) if width > 1 else (0, 0)

    if hint := _EXCEL_HINT.match(text):
        return Dialect(hint[1], spaced=True, start=hint.end())
    return max((Dialect(separator, spaced=True) for separator in separators), key=evenness)


def first_cells(text: str, separators: str) -> list[str]:
    """The first row, split as finely as any separator does. It is for a message about an unknown header."""
    rows = []
    for separator in separators:
        rows += first_rows(text[:_SAMPLE_CHARACTERS], Dialect(separator), 1)
    widest = max((cells for _, cells in rows), key=len, default=[])
    return [cell for cell in widest if cell]


def _header_of_usual_width(text: str, dialect: Dialect, known: Collection[str]) -> Header:
    """The first row that is as wide as the records and has a known name, or else the first that is as wide."""
    rows = first_rows(text, dialect, _SAMPLE_ROWS)
    if len(rows) < 2:
        read_rows(text, dialect)  # It names a cell that is too long to read.
        raise InputError("there are no records in it. Give a header and one row per record.")
    usual = Counter(_filled_cells(row) for row in rows).most_common(1)[0][0]
    # A header may leave one cell empty, above a column of row numbers.
    narrowest = usual - 1 if usual > 2 else usual
    wide = [Header(dialect, *row) for row in rows if _filled_cells(row) >= narrowest]
    header = next((header for header in wide[:_MAX_TITLE_ROWS] if _has_known_name(header.names, known)), wide[0])
    require(
        not all(map(_NUMBER_OR_EMPTY.fullmatch, header.names)),
        f"line {header.line} holds only numbers. Add a header line that names the columns.",
    )
    return header


def _known_header(text: str, dialect: Dialect, known: Collection[str]) -> Header | None:
    """The first row that has a known name."""
    widest_names = 0
    for line, cells in first_rows(text, dialect, _MAX_TITLE_ROWS):
        if _has_known_name(cells, known):
            # Below a header of unknown names, a record's cell may happen to read "text".
            is_record = widest_names >= max(len(cells), 2)
            return None if is_record else Header(dialect, line, cells)
        if all(cell.strip().isidentifier() for cell in cells):
            widest_names = max(widest_names, len(cells))
    return None


def _prose_dialect(text: str, separator: str, known: Collection[str]) -> Dialect:
    """A text may begin with a space, so those after separators go only if the header and most rows have them."""
    exact = Dialect(separator, prose=True)
    spaced = replace(exact, spaced=True)
    header = _known_header(text, spaced, known)
    if header is None:
        return exact
    rows = [cells for line, cells in first_rows(text, exact, 2 * _MAX_TITLE_ROWS) if line >= header.line]
    has_space = [cells[1].startswith(" ") for cells in rows if len(cells) > 1]
    return spaced if has_space and has_space[0] and sum(has_space) > len(has_space) / 2 else exact


def _has_known_name(cells: list[str], known: Collection[str]) -> bool:
    return any(column_key(cell) in known for cell in cells)


def _filled_cells(row: Row) -> int:
    _, cells = row
    return sum(1 for cell in cells if cell)
