"""The reader of every CSV file: text as spreadsheets save it, into named columns."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from jaxpriv.errors import InputError, require
from jaxpriv.inputs.bounds import MAX_NAME_CHARACTERS, check_length
from jaxpriv.inputs.headers import SEPARATORS, Header, likely_headers
from jaxpriv.inputs.names import BYTE_ORDER_MARK, column_key
from jaxpriv.inputs.rows import Row, read_rows

_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})


class UnknownHeaderError(InputError):
    """None of the first rows of a table of prose has a known name."""


@dataclass(frozen=True)
class Table:
    """N records.

    Attributes:
        columns: The N cells of each, under the `column_key` of its name.
        lines: [N], where each record begins in the file.
        separator: It hints at the country, and so at the decimal mark.
        names: Each column's name, as the file spells it.
    """

    columns: dict[str, list[str]]
    lines: list[int]
    separator: str = ","
    names: tuple[str, ...] = ()

    def cells(self, name: str, *, missing: Collection[str] = _MISSING) -> list[str]:
        """Returns a column, and refuses it if a cell is too long or is one of `missing` in lower case."""
        cells = self.columns[name]
        faulty = {cell for cell in set(cells) if cell.lower() in missing or len(cell) > MAX_NAME_CHARACTERS}
        if faulty:
            row = next(row for row, cell in enumerate(cells) if cell in faulty)
            place = f"line {self.lines[row]}, column '{name}'"
            check_length(len(cells[row]), MAX_NAME_CHARACTERS, f"{place}: the value")
            raise InputError(f"{place}: the value is missing ('{cells[row]}'). Fill it in, or remove the row.")
        return cells


def read_table(text: str, known: Collection[str], *, prose: bool = False, separators: str = SEPARATORS) -> Table:
    r"""Finds the separator and the header, skips titles and empty rows, and checks that every record fits.

    Args:
        text: The whole file.
        known: Names that mark a row as the header, each as a `column_key`.
        prose: Whether the cells are texts. They then keep their spaces, and the header must have a known name.
        separators: Those to try, the likeliest first.

    >>> read_table("Patients\nAge; Label\n31; yes\n58; no\n", ["label"]).columns
    {'age': ['31', '58'], 'label': ['yes', 'no']}
    """
    failures = []
    for header in likely_headers(text, known, separators, prose=prose):
        try:
            return _table_below(header, read_rows(text, header.dialect))
        except InputError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    raise UnknownHeaderError("it has no header that jaxpriv knows.")


def _table_below(header: Header, rows: Iterable[Row]) -> Table:
    _check_distinct(header)
    width = max(position for position, name in enumerate(header.names) if name.strip()) + 1
    records = []
    for line, cells in rows:
        if line <= header.line or _repeats(header, cells):
            continue
        if not _fits(header, width, cells):
            raise InputError(
                f"line {line} has {len(cells)} cells, but the header on line {header.line} has {width}. "
                "Put quotes around a cell that holds the separator, or mend or remove that line."
            )
        records.append((line, cells))
    require(records or header.dialect.prose, "there is a header, but no records below it.")

    columns: dict[str, list[str]] = {}
    for position, name in enumerate(header.names[:width]):
        column = [cells[position] for _, cells in records]
        if header.dialect.prose and not name.strip():
            if any(map(str.strip, column)) and not (position == 0 and all(map(str.isdigit, column))):
                columns[f"nameless_column_{position + 1}"] = column  # The model may have been shown it.
            continue
        if not name and not any(column):
            continue
        # Only a first column may lack a name: pandas writes its row numbers so.
        require(name or not columns, f"column {position + 1} has no name. Name it on line {header.line}.")
        columns[column_key(name)] = column
    spellings = {column_key(name): name for name in header.names}
    names = tuple(spellings.get(key, key) for key in columns)
    return Table(columns, [line for line, _ in records], header.dialect.separator, names)


def _check_distinct(header: Header) -> None:
    seen = set()
    for name in filter(str.strip, header.names):
        if column_key(name) in seen:
            # A record of prose may have been taken for the header, and its text does not belong in a message.
            cause = f"on line {header.line} have the same name" if header.dialect.prose else f"are named '{name}'"
            raise InputError(f"two columns {cause}. Rename one.")
        seen.add(column_key(name))


def _fits(header: Header, width: int, cells: list[str]) -> bool:
    """Empty cells may follow the `width` columns that have names."""
    if header.dialect.prose and len(header.names) == 1:
        # Beside a lone column, an empty cell is more likely a text's last comma under another separator.
        return len(cells) == 1
    return len(cells) >= width and not "".join(cells[width:]).strip()


def _repeats(header: Header, cells: list[str]) -> bool:
    """As in files that were joined."""
    return len(cells) == len(header.names) and [cells[0].lstrip(BYTE_ORDER_MARK), *cells[1:]] == header.names
