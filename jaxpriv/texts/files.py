"""The file forms of text records, into entries whose layout is not yet known."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from etils import epath

from jaxpriv.data.table import Row, column_key
from jaxpriv.errors import InputError, blamed_on, listing, require
from jaxpriv.storage import parse_json, read_text, reading

# A record's place in its file, such as "line 3", and its content: a text, or values by field.
Entry = tuple[str, Any]
# The message for a table whose header has these names, or none.
UnknownHeader = Callable[[Sequence[str]], str]

_ROWS_ABOVE_A_HEADER = 20
_LONGEST_NAME = 40


def read_entries(path: epath.Path, fields: Collection[str], unknown: UnknownHeader) -> list[Entry]:
    """`fields` are the names by which a table's header is recognised."""
    readers: dict[str, Callable[[], list[Entry]]] = {
        ".jsonl": lambda: _json(read_text(path)),
        ".ndjson": lambda: _json(read_text(path)),
        ".json": lambda: _json(read_text(path)),
        ".csv": lambda: _table(read_text(path), ",;\t|", fields, unknown),
        ".tsv": lambda: _table(read_text(path), "\t,;|", fields, unknown),
        ".txt": lambda: _plain(read_text(path), fields),
        ".parquet": lambda: _parquet(path),
    }
    with reading(path):
        reader = readers.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"its ending does not say what form it has. Name it with one of {listing(readers, 10)}.")
    return reader()


def _lines(text: str) -> Iterator[tuple[int, str]]:
    # Not `splitlines`, which also breaks at characters that a record may hold, such as U+2028.
    numbered = enumerate(io.StringIO(text, newline=None), start=1)
    return ((number, line.removesuffix("\n")) for number, line in numbered if line.strip())


def _plain(text: str, fields: Collection[str]) -> list[Entry]:
    """A record a line, with its spaces. Scoring JSON or a table as prose would hide a leak, so those are refused."""
    lines = list(_lines(text))
    first = lines[0][1].strip() if lines else ""
    names = {column_key(cell) for cell in first.split("\t")}
    require("\t" not in first or not names & set(fields), "it begins with a table's header. Give it the ending .tsv.")
    require(
        not any(f'"{name}":' in first for name in fields) or not first.startswith(("{", "[")),
        "it holds JSON. Give it the ending .jsonl.",
    )
    return [(f"line {number}", line) for number, line in lines]


def _json(text: str) -> list[Entry]:
    """One array, or one value a line, whatever the file is called."""
    lines = list(_lines(text))
    if not lines or (len(lines) > 1 and _is_json(lines[0][1])):
        return [(f"line {number}", parse_json(line, first_line=number)) for number, line in lines]
    content = parse_json(text)
    if isinstance(content, list):
        return [(f"item {number}", value) for number, value in enumerate(content, start=1)]
    return [(f"line {lines[0][0]}", content)]


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _parquet(path: epath.Path) -> list[Entry]:
    from pyarrow import parquet

    with reading(path), path.open("rb") as stream, blamed_on("this is not a Parquet file", "Save it again."):
        rows = parquet.ParquetFile(stream).read().to_pylist()
    return [
        (f"row {number}", {key: _without_nulls(value) for key, value in row.items()})
        for number, row in enumerate(rows, start=1)
    ]


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object of a column every key, with null for those that it lacks."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _table(text: str, separators: str, fields: Collection[str], unknown: UnknownHeader) -> list[Entry]:
    """Prose is full of every separator, so the one that counts is told from the header. Cells keep their spaces."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    headers = {separator: found for separator in separators if (found := _header(text, separator, fields))}
    if not headers:
        raise InputError(unknown(_first_names(text, separators)))
    widest = max(len(names) for _, names in headers.values())
    # Tab-separated files often have no quoting at all.
    dialects = [(each, True) for each in headers] + [("\t", False)] * (separators[0] == "\t" and "\t" in headers)
    failures = []
    for separator, quoted in (each for each in dialects if len(headers[each[0]][1]) == widest):
        try:
            return _body(_rows(text, separator, quoted=quoted), *headers[separator])
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _header(text: str, separator: str, fields: Collection[str]) -> Row | None:
    widest_names = 0
    for line, cells in itertools.islice(_rows(text, separator, strict=False), _ROWS_ABOVE_A_HEADER):
        if {column_key(cell) for cell in cells} & set(fields):
            # Below a header of unknown names, a record's cell may happen to read "text".
            return None if widest_names >= max(len(cells), 2) else (line, cells)
        if all(cell.isidentifier() for cell in cells):
            widest_names = max(widest_names, len(cells))
    return None


def _first_names(text: str, separators: str) -> list[str]:
    firsts = (next(_rows(text, separator, strict=False), (0, []))[1] for separator in separators)
    names = [cell.strip() for cell in max(firsts, key=len) if cell.strip()]
    return names if all(map(is_name, names)) else []


def is_name(text: str) -> bool:
    """Whether it looks like a field's name. Anything else may be a record, which does not belong in a message."""
    return len(text) <= _LONGEST_NAME and re.fullmatch(r"_*[^\W\d_][^\W_]*([ _.:-]+[^\W_]+){0,3}_*", text) is not None


def unknown_layout(names: Collection[str]) -> str:
    if not names:
        return (
            "it has no header that jaxpriv knows. Name the column of texts 'text', or pick it with --field text=NAME."
        )
    shown = listing((name if is_name(name) else "..." for name in names), 12)
    return (
        f"its fields ({shown}) are no known layout: text; prompt and completion; instruction, input and output; or "
        "messages. Say which field holds each part of one, as in --field text=NAME, --field messages=NAME, or "
        "--field prompt=NAME --field completion=NAME."
    )


def _body(rows: Iterator[Row], header_line: int, names: list[str]) -> list[Entry]:
    width = max(place for place, name in enumerate(names) if name.strip()) + 1
    keys = [column_key(name) for name in names[:width] if name.strip()]
    require(len(set(keys)) == len(keys), f"two columns on line {header_line} have the same name. Rename one.")
    entries: list[Entry] = []
    for line, cells in rows:
        if line <= header_line or cells == names:
            continue
        # Beside a lone column, an empty cell is more likely a text's last comma under another separator.
        require(
            len(cells) == 1 if len(names) == 1 else len(cells) >= width and not "".join(cells[width:]).strip(),
            f"line {line} has {len(cells)} cells, but the header on line {header_line} has {width}. "
            "Put quotes around a text that holds the separator.",
        )
        entries.append((f"line {line}", {name: cell for name, cell in zip(names, cells, strict=False) if name}))
    return entries


def _rows(text: str, separator: str, *, quoted: bool = True, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"the record on line {line} has a stray or unclosed quote. Inside a quoted text, write a quote twice."
        ) from None
