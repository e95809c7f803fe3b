"""Short lists beside the data: the members of a model, or the group of each record."""

import re

import numpy as np
from etils import epath

from jaxpriv.data.arrays import as_names
from jaxpriv.data.table import column_key, parse_table, split_rows
from jaxpriv.errors import blamed_on, listing, require
from jaxpriv.storage import parse_json, read_text, reading

_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no"}
# Columns that may say which of a table's ids are members. Ignoring one would count every id.
_SIDE_COLUMN = re.compile(r"(is_?|in_?)?(member(s|ship)?|train(ed|ing)?(_set)?|test|split|(sub)?set|fold|held_?out)")


def read_list(path: epath.Path, name: str) -> np.ndarray:
    """Reads a `.npy` array, a JSON array, one value a line, or a table's column `name` (or its plural).

    Of a table's ids, only those marked in its `member` column count, if it has one.
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with (
            reading(path),
            path.open("rb") as stream,
            blamed_on("cannot read it", "Save numbers or text with numpy.save."),
        ):
            return np.lib.format.read_array(stream, allow_pickle=False)
    text = read_text(path)
    if suffix == ".json":
        values = parse_json(text)
        values = values.get("members") if isinstance(values, dict) and name == "id" else values
        require(
            isinstance(values, list) and all(isinstance(value, str | int | float) for value in values),
            f"it must hold one array of {name}s.",
        )
        return np.array(values)
    rows = split_rows(text)
    headers = {name, f"{name}s", "member", "members"} if name == "id" else {name, f"{name}s"}
    if all(not any(cells[1:]) for _, cells in rows):
        values = [cells[0] for _, cells in rows]
        start = next((row + 1 for row, value in enumerate(values[:5]) if column_key(value.lstrip("#")) in headers), 0)
        if name == "id" and {value.lower() for value in values[start:]} == {"true", "false"}:
            return np.array([value.lower() == "true" for value in values[start:]])
        return np.array(values[start:], str)
    require(len(rows) > 1, f"it has only one line. Give one {name} a line.")
    table = parse_table(rows)
    columns = table.columns
    column = columns.get(name, columns.get(f"{name}s"))
    require(
        column, f"none of its columns ({listing(columns)}) is named '{name}'. Name one so, or give one {name} a line."
    )
    if name == "id" and "member" in columns:
        marks = [_as_whole(cell).lower() for cell in columns["member"]]
        for line, mark in zip(table.lines, marks, strict=True):
            require(mark in _YES | _NO, f"line {line}, column 'member': '{mark}' is not 0, 1, true or false. Mend it.")
        return np.array(column)[[mark in _YES for mark in marks]]
    for other, cells in columns.items():
        require(
            name != "id" or not _SIDE_COLUMN.fullmatch(other) or len(set(cells)) == 1,
            f"its column '{other}' suggests that only some ids are members. Mark them with 1 or 0 in a column "
            "named 'member', or list only the members.",
        )
    return np.array(column)


def member_mask(members: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Returns [N] booleans, from a list of ids or from one boolean per record."""
    if members.dtype == bool:
        require(members.shape == ids.shape, f"there are {members.size} booleans for {len(ids)} records. Give one each.")
        mask = members
    else:
        names = as_names(members, "members", members.size)
        names = np.where(np.isin(names, ids), names, np.array([_as_whole(name) for name in names], str))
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


def _as_whole(text: str) -> str:
    """Spells a whole number plainly: `numpy.savetxt` and pandas write 7 as 7.0 or 7.000e+00."""
    return (
        str(int(float(text)))
        if re.fullmatch(r"\d{1,15}\.\d+([eE]\+0?\d)?", text) and float(text).is_integer()
        else text
    )
