"""The value of one field, checked. Messages call the field by its `role`, and never quote its value."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxpriv.errors import InputError, listing, located, require
from jaxpriv.inputs.bounds import MAX_NAME_CHARACTERS, MAX_RECORD_CHARACTERS, check_length, check_nesting
from jaxpriv.inputs.json_values import parse_json
from jaxpriv.inputs.names import plain_spelling

_LONGEST_FIELD_NAME = 40
# Up to four words, of which the first begins with a letter.
_FIELD_NAME = re.compile(r"_*[^\W\d_][^\W_]*([ _.:-]+[^\W_]+){0,3}_*")


def as_text(value: Any, role: str) -> str:
    """A text that can be encoded, from a text or a whole number."""
    if type(value) is int:
        return str(value)
    require(isinstance(value, str), f"'{role}' must be text, not {type(value).__name__}. Put it in quotes.")
    check_length(len(value), MAX_RECORD_CHARACTERS, f"'{role}'")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InputError(f"'{role}' holds half of a surrogate pair, which is no character. Remove it.") from None
    return value


def as_name(value: Any, role: str) -> str | None:
    """A stripped text, or None for an empty one. The number 7.0 is the name "7"."""
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return as_text(value, role).strip() or None


def as_id(value: Any) -> str | None:
    """A record's id, or None if it has none."""
    name = as_name(value, "id")
    check_length(len(name or ""), MAX_NAME_CHARACTERS, "its id")
    return name


def as_group(value: Any) -> str | None:
    """A person's name, spelt so that differences which cannot be seen make no second person."""
    name = as_name(value, "group")
    return None if name is None else plain_spelling(name)


def as_list(value: Any, role: str) -> list[Any]:
    """A list, from one, from an array as pandas gives it, or from JSON in a table's cell."""
    value = _nested_value(value.tolist() if isinstance(value, np.ndarray) else value, role)
    require(isinstance(value, list | tuple), f"'{role}' must be a list.")
    return list(value)


def as_mapping(value: Any, role: str) -> dict[str, Any]:
    """A dict, from a mapping or from JSON in a table's cell."""
    value = _nested_value(value, role)
    require(isinstance(value, Mapping), f"'{role}' must be an object.")
    return {str(key): item for key, item in value.items()}


def _nested_value(value: Any, role: str) -> Any:
    with located(f"'{role}'"):
        if isinstance(value, str):
            return parse_json(value)
        check_nesting(value)
    return value


def is_name(text: str) -> bool:
    """Whether it looks like a field's name. Anything else may be a record, which does not belong in a message."""
    return len(text) <= _LONGEST_FIELD_NAME and _FIELD_NAME.fullmatch(text) is not None


def shown_name(name: str) -> str:
    """A field's name for a message, or dots if it may be a record."""
    return name if is_name(name) else "..."


def shown_names(names: Iterable[str]) -> str:
    """The first few fields' names, for a message."""
    return listing(map(shown_name, names), 12)
