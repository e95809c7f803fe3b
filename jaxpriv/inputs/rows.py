"""Delimited text into rows of cells, in a dialect that is already known."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from jaxpriv.errors import InputError
from jaxpriv.inputs.bounds import MAX_RECORD_CHARACTERS

# A row's first line in its file, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Dialect:
    """How a table is written.

    Attributes:
        separator: What stands between two cells.
        prose: Whether the cells are texts, which keep their spaces. Other cells are stripped.
        quoted: Whether quotes enclose cells. If not, they are characters like any other.
        spaced: Whether spaces after a separator are no part of the cell.
        start: How many characters to skip: those of Excel's first line, such as `sep=;`.
    """

    separator: str
    prose: bool = False
    quoted: bool = True
    spaced: bool = False
    start: int = 0


def read_rows(text: str, dialect: Dialect) -> Iterable[Row]:
    """Gives each row that is not empty, and refuses a stray quote that would change a text or swallow records."""
    if dialect.prose:
        return _rows(text, dialect, strict=True)
    rows = list(_rows(text, dialect, strict=False))
    # Among short cells, a stray quote does no harm within its line.
    if '"' in text and any("\n" in cell for _, cells in rows for cell in cells):
        rows = list(_rows(text, dialect, strict=True))
    return _stripped(rows)


def first_rows(text: str, dialect: Dialect, count: int) -> list[Row]:
    """Up to `count` rows, for trying a dialect. A wrong one may take the rest of the file for one cell."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(itertools.islice(_rows(text, dialect, strict=False), count))
    return rows if dialect.prose else _stripped(rows)


def _stripped(rows: list[Row]) -> list[Row]:
    return [(line, list(map(str.strip, cells))) for line, cells in rows]


def _rows(text: str, dialect: Dialect, *, strict: bool) -> Iterator[Row]:
    """Unless `strict`, a stray quote passes as a character."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    reader = csv.reader(
        io.StringIO(text[dialect.start :], newline=None),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "a stray or unclosed quote"
        if "limit" in str(error):
            cause = f"a cell beyond the limit of {MAX_RECORD_CHARACTERS:,} characters, or {cause}"
        raise InputError(f"the record on line {line} has {cause}. Inside a quoted text, write a quote twice.") from None
