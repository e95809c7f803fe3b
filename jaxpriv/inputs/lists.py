"""Short lists beside the data: the members of a model, or the group of each record."""

import re
from typing import Any

import numpy as np
from etils import epath

from jaxpriv.errors import listing, require
from jaxpriv.inputs.arrays import as_names, read_npy
from jaxpriv.inputs.bounds import NAME_CHARACTERS, bounded_json, check_length
from jaxpriv.inputs.names import as_whole, by_column_key, column_key, match_ids
from jaxpriv.inputs.rows import Row
from jaxpriv.inputs.table import Table, parse_table, split_rows
from jaxpriv.storage import read_text

_TITLE_LINES = 4
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no"}
# Columns that may say which of a table's ids are members. Ignoring one would count every id.
_SIDE_COLUMN = re.compile(r"(is_?|in_?)?(member(s|ship)?|train(ed|ing)?(_set)?|test|split|(sub)?set|fold|held_?out)")


def read_list(path: epath.Path, name: str) -> np.ndarray:
    """Reads a `.npy` array, a JSON array, one value a line, or a table's column `name` (or its plural).

    Of a table's ids, only those marked in its `member` column count, if it has one.
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return read_npy(path)
    if suffix == ".json":
        return _from_json(bounded_json(read_text(path)), name)
    rows, separator = split_rows(read_text(path))
    headers = {name, f"{name}s", "member", "members"} if name == "id" else {name, f"{name}s"}
    tops = (cells[0].lstrip("# ") if not any(cells[1:]) else "" for _, cells in rows[: _TITLE_LINES + 1])
    start = next((row + 1 for row, top in enumerate(tops) if column_key(top) in headers), 0)
    if not any(any(cells[1:]) for _, cells in rows[start:]):
        return _from_lines(rows[start:], name)
    require(len(rows) > 1, f"it has only one line. Give one {name} a line.")
    return _from_table(parse_table(rows, separator, [name, f"{name}s"]), name)


def _from_json(content: Any, name: str) -> np.ndarray:
    is_split = isinstance(content, dict) and name == "id"
    values: Any = by_column_key(content, ["members"]).get("members") if is_split else content
    require(
        isinstance(values, list) and all(isinstance(value, str | int | float) for value in values),
        f"it must hold one array of {name}s.",
    )
    for number, value in enumerate(values, start=1):
        check_length(len(str(value)), NAME_CHARACTERS, f"item {number}")
    return np.array(values)


def _from_lines(rows: list[Row], name: str) -> np.ndarray:
    values = Table({name: [cells[0] for _, cells in rows]}, [line for line, _ in rows]).cells(name, missing=())
    if name == "id" and {value.lower() for value in values} == {"true", "false"}:
        return np.array([value.lower() == "true" for value in values])
    return np.array(values, str)


def _from_table(table: Table, name: str) -> np.ndarray:
    columns = table.columns
    key = name if name in columns else f"{name}s"
    require(
        key in columns,
        f"none of its columns ({listing(columns)}) is named '{name}'. Name one so, or give one {name} a line, in "
        "quotes if it holds a comma.",
    )
    values = np.array(table.cells(key, missing={""}))
    if name != "id":
        return values
    if "member" in columns:
        marks = [as_whole(cell).lower() for cell in columns["member"]]
        for line, mark in zip(table.lines, marks, strict=True):
            require(mark in _YES | _NO, f"line {line}, column 'member': '{mark}' is not 0, 1, true or false. Mend it.")
        return values[[mark in _YES for mark in marks]]
    for other, cells in columns.items():
        require(
            not _SIDE_COLUMN.fullmatch(other) or len(set(cells)) == 1,
            f"its column '{other}' suggests that only some ids are members. Mark them with 1 or 0 in a column "
            "named 'member', or list only the members.",
        )
    return values


def member_mask(members: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Returns [N] booleans, from a list of ids or from one boolean per record."""
    if members.dtype == bool:
        require(members.shape == ids.shape, f"there are {members.size} booleans for {len(ids)} records. Give one each.")
        mask = members
    else:
        names = np.array(match_ids(as_names(members, "members", members.size).tolist(), ids.tolist()), str)
        require(
            len(names) < 3 or not set(names) <= {"0", "1"},
            "it holds only 0 and 1. List the members' ids, or give booleans.",
        )
        unknown = names[~np.isin(names, ids)]
        require(
            not len(unknown),
            f"{len(unknown)} of these ids are not in the data ({listing(unknown)}). The data's ids begin "
            f"{listing(ids[:3])}; without ids of its own, they are row numbers from 0.",
        )
        mask = np.isin(ids, names)
    require(mask.any(), "it lists no member. List the ids of the records that the model trained on.")
    require(not mask.all(), "every record is a member. Add records from the same source that the model never saw.")
    return mask
