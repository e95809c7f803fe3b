"""Tables of prose. It is full of every separator, so the one that counts is told from the header."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from jaxpriv.errors import InputError, require
from jaxpriv.inputs.names import column_key
from jaxpriv.inputs.rows import ROWS_ABOVE_A_HEADER, Dialect, Row, first_rows, read_rows, repeats_header
from jaxpriv.inputs.texts.values import Entry, is_name

# The message for a table whose header has these names, or none.
UnknownHeader = Callable[[Sequence[str]], str]

_HEAD_CHARACTERS = 2**18


def table_entries(text: str, separators: str, fields: Collection[str], unknown: UnknownHeader) -> list[Entry]:
    """The header is the row that holds one of `fields`. Cells keep their spaces."""
    head = text[:_HEAD_CHARACTERS]
    dialects = [_dialect(head, separator, fields) for separator in separators]
    headers = {dialect: found for dialect in dialects if (found := _header(head, dialect, fields))}
    if not headers:
        raise InputError(unknown(_first_names(head, dialects)))
    # Tab-separated files often have no quoting at all.
    if dialects[0].separator == "\t" and dialects[0] in headers:
        headers[replace(dialects[0], quoted=False)] = headers[dialects[0]]
    widest, failures = max(len(names) for _, names in headers.values()), []
    for dialect, (line, names) in headers.items():
        if len(names) == widest:
            try:
                return _body(read_rows(text, dialect, strict=True), line, names)
            except InputError as error:
                failures.append(error)
    raise failures[0]


def _dialect(text: str, separator: str, fields: Collection[str]) -> Dialect:
    """A text may begin with a space, so those after separators go only if the header and most rows have them."""
    spaced, exact = Dialect(separator, spaced=True), Dialect(separator)
    if not (header := _header(text, spaced, fields)):
        return exact
    rows = [cells for line, cells in first_rows(text, exact, 2 * ROWS_ABOVE_A_HEADER) if line >= header[0]]
    gaps = [cells[1].startswith(" ") for cells in rows if len(cells) > 1]
    return spaced if gaps and gaps[0] and sum(gaps) > len(gaps) / 2 else exact


def _header(text: str, dialect: Dialect, fields: Collection[str]) -> Row | None:
    widest_names = 0
    for line, cells in first_rows(text, dialect):
        if {column_key(cell) for cell in cells} & set(fields):
            # Below a header of unknown names, a record's cell may happen to read "text".
            return None if widest_names >= max(len(cells), 2) else (line, cells)
        if all(cell.strip().isidentifier() for cell in cells):
            widest_names = max(widest_names, len(cells))
    return None


def _first_names(text: str, dialects: Sequence[Dialect]) -> list[str]:
    firsts = (cells for dialect in dialects for _, cells in first_rows(text, dialect, 1))
    names = [cell.strip() for cell in max(firsts, key=len, default=[]) if cell.strip()]
    return names if all(map(is_name, names)) else []


def _body(rows: Iterator[Row], header_line: int, names: list[str]) -> list[Entry]:
    width = max(place for place, name in enumerate(names) if name.strip()) + 1
    keys = [column_key(name) for name in names[:width] if name.strip()]
    require(len(set(keys)) == len(keys), f"two columns on line {header_line} have the same name. Rename one.")
    entries: list[Entry] = []
    for line, cells in rows:
        if line <= header_line or repeats_header(cells, names):
            continue
        # Beside a lone column, an empty cell is more likely a text's last comma under another separator.
        require(
            len(cells) == 1 if len(names) == 1 else len(cells) >= width and not "".join(cells[width:]).strip(),
            f"line {line} has {len(cells)} cells, but the header on line {header_line} has {width}. "
            "Put quotes around a text that holds the separator.",
        )
        entries.append((f"line {line}", {name: cell for name, cell in zip(names, cells, strict=False) if name}))
    return entries
