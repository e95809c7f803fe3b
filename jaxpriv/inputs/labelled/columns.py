"""A table's columns into features, labels, ids and groups."""

import re
from collections.abc import Sequence

import numpy as np

from jaxpriv.errors import InputError, listing, require, suggest
from jaxpriv.inputs.names import as_whole, column_key, plain_spelling
from jaxpriv.inputs.numbers import decimal_mark, read_numbers
from jaxpriv.inputs.subgroups import subgroups_of_columns
from jaxpriv.inputs.table import Table

# The headers of a column of row numbers, which would let a model tell every record apart.
_ROW_NUMBERS = ("", "unnamed:_0")
_USUAL_NAMES = {
    "label": ("label", "labels", "y", "target", "class"),
    "id": ("id", "ids"),
    "group": ("group", "groups"),
}
_MOST_CATEGORIES = 256


def table_arrays(
    table: Table, *, roles: dict[str, str | None], drop: Sequence[str], decimal: str | None
) -> dict[str, np.ndarray]:
    """Returns `x`, `y` and, where the table has them, `ids` and `groups`.

    Args:
        table: The cells.
        roles: The names of the `label`, `id` and `group` columns; None looks for the usual ones.
        drop: Columns to leave out.
        decimal: The decimal mark, or None to tell it from the cells.
    """
    dropped = {_named_column(table, name, "drop") for name in drop}
    by_role = {role: _column_of_role(table, role, name, dropped) for role, name in roles.items()}
    if by_role["label"] is None:
        raise InputError(f"none of the columns ({listing(table.columns, 12)}) is named 'label'. Set data.label.")
    if by_role["id"] is None:
        by_role["id"] = next((name for name in _ROW_NUMBERS if name in table.columns.keys() - dropped), None)
    features = [name for name in table.columns if name not in {*dropped, *by_role.values(), *_ROW_NUMBERS}]
    require(features, "no column is left to train on. Check data.label and data.drop.")
    if not decimal:
        distinct = set[str]().union(*(table.columns[name] for name in features))
        decimal = decimal_mark(distinct, semicolons=table.separator == ";")
    arrays = {
        "x": np.concatenate([_feature(table, name, decimal) for name in features], axis=1),
        "y": _label(table, by_role["label"], decimal),
    }
    for key, name in (("ids", by_role["id"]), ("groups", by_role["group"])):
        if name is not None:
            arrays[key] = np.array(table.cells(name, missing={""}))
    return arrays


def table_subgroups(table: Table, names: Sequence[str]) -> np.ndarray | None:
    """[N, K] labels from the K columns that are named, or None if none is. Naming a column does not drop it."""
    keys = [_named_column(table, name, "subgroup") for name in names]
    return subgroups_of_columns({key: table.cells(key, missing=()) for key in keys}) if keys else None


def _named_column(table: Table, name: str, setting: str) -> str:
    key = column_key(name)
    require(
        key in table.columns,
        f"data.{setting} names '{name}', but no column has that name. {suggest(key, table.columns)}",
    )
    return key


def _column_of_role(table: Table, role: str, name: str | None, dropped: set[str]) -> str | None:
    if name is not None:
        return _named_column(table, name, role)
    present = [usual for usual in _USUAL_NAMES[role] if usual in table.columns and usual not in dropped]
    require(
        len(present) < 2 or present[0] == role,
        f"the columns {listing(present)} could each be the {role}. Set data.{role}.",
    )
    return present[0] if present else None


def _label(table: Table, name: str, decimal: str) -> np.ndarray:
    """[N] numbers, or [N] texts if the labels are words."""
    cells = table.cells(name)
    whole = {cell: as_whole(cell) for cell in set(cells)}
    numbers = read_numbers([whole[cell] for cell in cells], decimal)
    words = np.flatnonzero(np.isnan(numbers))
    if 0 < len(words) <= len(cells) // 100:
        raise InputError(
            f"line {table.lines[words[0]]}, column '{name}': '{cells[words[0]]}' is no number, as nearly all the "
            "labels are. Mend it, or remove the row."
        )
    return np.array(cells) if len(words) else numbers


def _feature(table: Table, name: str, decimal: str) -> np.ndarray:
    """A column of numbers as [N, 1], and one of words as one-hot [N, categories]."""
    cells = table.cells(name)
    numbers = read_numbers(cells, decimal)
    is_not_number = ~np.isfinite(numbers)
    if not is_not_number.any():
        return numbers[:, None]
    # Amounts with a unit or an unknown separator must not pass for categories.
    if not is_not_number.all() or re.fullmatch(r"[-+($€£\s]*\d[\d.,'\s]*[%)€]?", cells[0]):
        row = int(is_not_number.argmax())
        raise InputError(
            f"line {table.lines[row]}, column '{name}': '{cells[row]}' is not a plain number with '{decimal}' as "
            "its decimal mark. Mend the cell, or list the column in data.drop."
        )
    folded = {cell: plain_spelling(cell).casefold() for cell in set(cells)}
    categories, codes = np.unique([folded[cell] for cell in cells], return_inverse=True)
    require(
        len(categories) <= min(_MOST_CATEGORIES, len(cells) / 2),
        f"column '{name}' holds {len(categories)} different texts, too many for a category. "
        "List it in data.drop, or name it as data.id or data.group.",
    )
    return np.eye(len(categories))[codes]
