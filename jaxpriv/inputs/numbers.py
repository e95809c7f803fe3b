"""Numbers as spreadsheets write them in different countries."""

import math
import re
from collections.abc import Collection, Sequence

import numpy as np

from jaxpriv.errors import require

_MARK_OF_THOUSANDS = r"[,. '\u2019\xa0\u202f]"
# A number with marks between its thousands, such as 1,234,567.8.
_GROUPED = re.compile(
    rf"[-+]?[1-9]\d{{0,2}}(?P<mark>{_MARK_OF_THOUSANDS})\d{{3}}((?P=mark)\d{{3}})*(?P<fraction>[.,]\d+)?"
)
# One with a decimal mark alone.
_PLAIN = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")


def decimal_mark(cells: Collection[str], *, semicolons: bool) -> str:
    """Point or comma, told from a table's distinct cells. Among `semicolons`, points often mark thousands."""
    marked = [cell.replace("\N{MINUS SIGN}", "-") for cell in cells if "," in cell or (semicolons and "." in cell)]
    for mark, name in ((",", "comma"), (".", "point")):
        numbers = [cell for cell in marked if _last_mark(cell) == mark]
        if numbers:
            require(
                not all(map(_could_be_thousands, numbers)),
                f'the {name} in \'{min(numbers)}\' could mark decimals or thousands. Set data.decimal to "," or ".".',
            )
            return mark
    return "."


def _could_be_thousands(cell: str) -> bool:
    parts = _GROUPED.fullmatch(cell)
    return parts is not None and not parts["fraction"]


def _last_mark(cell: str) -> str | None:
    """A number's last point or comma, if it has one."""
    if parts := _GROUPED.fullmatch(cell):
        return (parts["fraction"] or parts["mark"])[0]
    return ("," if "," in cell else ".") if _PLAIN.fullmatch(cell) else None


def read_numbers(cells: Sequence[str], decimal: str) -> np.ndarray:
    """Each cell's value, or NaN if it is no number.

    >>> read_numbers(["1.234,5", "2.000", "3 000"], ",").tolist(), read_numbers(["1,5", "2.000"], ",").tolist()
    ([1234.5, 2000.0, 3000.0], [1.5, nan])
    """
    distinct = set(cells)
    # One 1.250 among decimal commas is more likely a slip than a thousand.
    points_may_group = not any("," in cell for cell in distinct) or any(map(_has_both_marks, distinct))
    values = {
        cell: _number(cell.replace("\N{MINUS SIGN}", "-"), decimal, points_may_group=points_may_group)
        for cell in distinct
    }
    return np.array([values[cell] for cell in cells])


def _has_both_marks(cell: str) -> bool:
    return "," in cell and "." in cell


def _number(cell: str, decimal: str, *, points_may_group: bool) -> float:
    parts = _GROUPED.fullmatch(cell)
    if parts and parts["mark"] != decimal and (points_may_group or parts["mark"] != "."):
        if parts["fraction"] and parts["fraction"][0] != decimal:
            return math.nan
        cell = cell.replace(parts["mark"], "")
    if decimal == ",":
        if "." in cell:
            return math.nan
        cell = cell.replace(",", ".")
    try:
        return float(cell)
    except ValueError:
        return math.nan
