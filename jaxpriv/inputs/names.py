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
    distinct, places = np.unique(names, return_inverse=True)
    return np.array([plain_spelling(name) for name in distinct.tolist()], str)[places]


def column_key(name: str) -> str:
    """A header's name without its letter case and spacing."""
    return re.sub(r"[ _-]+", "_", plain_spelling(name.lstrip(BYTE_ORDER_MARK))).casefold()


def by_column_key(entry: Mapping[Any, Any], wanted: Collection[str]) -> dict[str, Any]:
    """An object's values under their `column_key`. pandas writes a missing one as NaN, which becomes None."""
    found: dict[str, Any] = {}
    for name, value in entry.items():
        key, value = column_key(str(name)), None if isinstance(value, float) and math.isnan(value) else value
        if found.get(key) is None:
            found[key] = value
        elif key in wanted and value is not None and str(value) != str(found[key]):
            raise InputError(f"two of its fields are named '{key}', apart from case and spacing. Rename one.")
    return found


def as_whole(text: str) -> str:
    """Spells a whole number plainly.

    >>> [as_whole(each) for each in ("7.0", "7.000e+00", "7,00", "7,000", "7.5", "007")]
    ['7', '7', '7', '7,000', '7.5', '007']
    """
    if re.fullmatch(r"\d{1,15}(\.\d+|(\.\d+)?[eE]\+0?\d|,00?)", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return text


def match_ids(listed: Iterable[str], ids: Iterable[str]) -> list[str]:
    """Spells each listed id as `ids` does, where exactly one of those fits. The others stay as they are."""
    listed, known = list(listed), set(ids)
    if known.issuperset(listed):
        return listed
    loose: dict[str, str | None] = {}
    for name in known:
        key = as_whole(plain_spelling(name))
        loose[key] = None if key in loose else name
    return [name if name in known else loose.get(as_whole(plain_spelling(name))) or name for name in listed]
