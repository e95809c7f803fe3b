"""The file forms of text records, into entries whose layout is not yet known."""

import io
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from etils import epath

from jaxpriv.errors import InputError, blamed_on, listing, located, require
from jaxpriv.inputs.bounds import bounded_json, check_nesting
from jaxpriv.inputs.names import BYTE_ORDER_MARK, column_key
from jaxpriv.inputs.texts.tables import UnknownHeader, table_entries
from jaxpriv.inputs.texts.values import Entry
from jaxpriv.storage import PathLike, as_path, parse_json, read_text, reading

Source = PathLike | Sequence[str | Mapping[str, Any]]


def located_in(source: Source, name: str) -> AbstractContextManager[None]:
    """Messages name the file, or call records in memory `name`."""
    return located(source if isinstance(source, str | os.PathLike) else name)


def read_entries(source: Source, fields: Collection[str], unknown: UnknownHeader) -> list[Entry]:
    """`fields` are the names by which a table's header is recognised."""
    if isinstance(source, str | os.PathLike):
        return _from_file(as_path(source), fields, unknown)
    require(
        isinstance(source, Sequence | np.ndarray),
        f"it is a {type(source).__name__}. Give a file, or a list of texts or of mappings, such as a DataFrame's "
        "to_dict('records') or a Dataset's to_list().",
    )
    return [(f"item {number}", value) for number, value in enumerate(source)]


def _from_file(path: epath.Path, fields: Collection[str], unknown: UnknownHeader) -> list[Entry]:
    readers: dict[str, Callable[[], list[Entry]]] = {
        ".jsonl": lambda: _json(read_text(path)),
        ".ndjson": lambda: _json(read_text(path)),
        ".json": lambda: _json(read_text(path)),
        ".csv": lambda: table_entries(read_text(path), ",;\t|", fields, unknown),
        ".tsv": lambda: table_entries(read_text(path), "\t,;|", fields, unknown),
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
        return [(f"line {number}", _json_line(number, line)) for number, line in lines]
    content = bounded_json(text)
    if isinstance(content, list):
        return [(f"item {number}", value) for number, value in enumerate(content, start=1)]
    return [(f"line {lines[0][0]}", content)]


def _json_line(number: int, line: str) -> Any:
    return bounded_json(line.lstrip(BYTE_ORDER_MARK), first_line=number)


def _is_json(line: str) -> bool:
    try:
        parse_json(line)
    except InputError:
        return False
    return True


def _parquet(path: epath.Path) -> list[Entry]:
    from pyarrow import parquet

    with reading(path), path.open("rb") as stream, blamed_on("this is not a Parquet file", "Save it again."):
        rows = parquet.ParquetFile(stream).read().to_pylist()
    check_nesting(rows)
    return [
        (f"row {number}", {key: _without_nulls(value) for key, value in row.items()})
        for number, row in enumerate(rows, start=1)
    ]


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object of a column every key, with null for those that it lacks.

    A message keeps a null content, since chat templates look for one.
    """
    if isinstance(value, dict):
        kept = ("content",) if "role" in value else ()
        return {key: _without_nulls(each) for key, each in value.items() if each is not None or key in kept}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
