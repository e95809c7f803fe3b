"""When two spellings of a header, an id or a person are the same."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from jaxpriv.errors import InputError

# Files that were joined with `cat` hold one before each part.
BYTE_ORDER_MARK = "\ufeff"


def plain_spelling(name: str) -> str:
    """Without differences that cannot be seen: kinds of space, and accents stored apart, as macOS does."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def plain_spellings(names: np.ndarray) -> np.ndarray:
    """`plain_spelling` of each of [N] names."""
    distinct, places = np.unique(names, return_inverse=True)
    return np.array([plain_spelling(name) for name in distinct.tolist()], str)[places]


def column_key(name: str) -> str:
    """A header's name without its letter case and spacing.

    >>> column_key(" First  Name")
    'first_name'
    """
    return re.sub(r"[ _-]+", "_", plain_spelling(name.lstrip(BYTE_ORDER_MARK))).casefold()


def by_column_key(entry: Mapping[Any, Any], wanted: Collection[str]) -> dict[str, Any]:
    """An object's values under their `column_key`.

    pandas writes a missing value as NaN, which becomes None. Two different values under one `wanted` key are refused.
    """
    values: dict[str, Any] = {}
    for name, value in entry.items():
        key = column_key(str(name))
        if isinstance(value, float) and math.isnan(value):
            value = None
        if values.get(key) is None:
            values[key] = value
        elif key in wanted and value is not None and str(value) != str(values[key]):
            raise InputError(f"two of its fields are named '{key}', apart from case and spacing. Rename one.")
    return values


def as_whole(text: str) -> str:
    """Spells a whole number plainly.

    >>> [as_whole(text) for text in ("7.0", "7.000e+00", "7,00", "7,000", "7.5", "007")]
    ['7', '7', '7', '7,000', '7.5', '007']
    """
    if re.fullmatch(r"\d{1,15}(\.\d+|(\.\d+)?[eE]\+0?\d|,00?)", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return text


def match_ids(listed: Iterable[str], ids: Iterable[str]) -> list[str]:
    """Spells each listed id as `ids` does, where exactly one of those fits. The others stay as they are."""
    listed = list(listed)
    known = set(ids)
    if known.issuperset(listed):
        return listed
    # None marks a spelling that could mean two ids.
    by_plain_spelling: dict[str, str | None] = {}
    for name in known:
        key = as_whole(plain_spelling(name))
        by_plain_spelling[key] = None if key in by_plain_spelling else name
    for position, name in enumerate(listed):
        if name not in known:
            listed[position] = by_plain_spelling.get(as_whole(plain_spelling(name))) or name
    return listed
