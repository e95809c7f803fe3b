"""Delimited text into rows of cells. Every table is read through this."""

import csv
import io
import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from jaxpriv.errors import InputError
from jaxpriv.inputs.bounds import RECORD_CHARACTERS
from jaxpriv.inputs.names import BYTE_ORDER_MARK

# A row's first line in its file, and its cells.
Row = tuple[int, list[str]]

ROWS_ABOVE_A_HEADER = 20


@dataclass(frozen=True)
class Dialect:
    """`spaced` says that spaces after a separator are no part of a cell."""

    separator: str
    quoted: bool = True
    spaced: bool = False


def read_rows(text: str, dialect: Dialect, *, strict: bool) -> Iterator[Row]:
    """Yields each row that is not empty. Unless `strict`, a stray quote passes as a character."""
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_CHARACTERS))
    reader = csv.reader(
        io.StringIO(text, newline=None),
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
        cause = f"a cell beyond the limit of {RECORD_CHARACTERS:,} characters, or " * ("limit" in str(error))
        raise InputError(
            f"the record on line {line} has {cause}a stray or unclosed quote. "
            "Inside a quoted text, write a quote twice."
        ) from None


def first_rows(text: str, dialect: Dialect, count: int = ROWS_ABOVE_A_HEADER) -> list[Row]:
    """For trying a dialect. The wrong one may take the rest of the file for one cell, which ends the rows."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(itertools.islice(read_rows(text, dialect, strict=False), count))
    return rows


def repeats_header(cells: list[str], header: list[str]) -> bool:
    """As in files that were joined."""
    return len(cells) == len(header) and [cells[0].lstrip(BYTE_ORDER_MARK), *cells[1:]] == header
