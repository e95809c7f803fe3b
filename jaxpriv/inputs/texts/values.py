"""The value of one field, checked."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from jaxpriv.errors import InputError, listing, located, require
from jaxpriv.inputs.bounds import NAME_CHARACTERS, RECORD_CHARACTERS, bounded_json, check_length, check_nesting

# A record's place in its file, such as "line 3", and its content: a text, or values by field.
Entry = tuple[str, Any]

_LONGEST_FIELD_NAME = 40


def as_text(value: Any, role: str) -> str:
    if type(value) is int:
        return str(value)
    require(isinstance(value, str), f"'{role}' must be text, not {type(value).__name__}. Put it in quotes.")
    check_length(len(value), RECORD_CHARACTERS, f"'{role}'")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InputError(f"'{role}' holds half of a surrogate pair, which is no character. Remove it.") from None
    return value


def as_name(value: Any, role: str) -> str | None:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return None if value is None else as_text(whole, role).strip() or None


def as_id(value: Any) -> str | None:
    name = as_name(value, "id")
    check_length(len(name or ""), NAME_CHARACTERS, "its id")
    return name


def as_list(value: Any, role: str) -> list[Any]:
    value = _structure(value, role)
    require(isinstance(value, list | tuple), f"'{role}' must be a list.")
    return list(value)


def as_mapping(value: Any, role: str) -> dict[str, Any]:
    value = _structure(value, role)
    require(isinstance(value, Mapping), f"'{role}' must be an object.")
    return {str(key): each for key, each in value.items()}


def _structure(value: Any, role: str) -> Any:
    with located(f"'{role}'"):
        # A table's cell holds it as JSON.
        value = bounded_json(value) if isinstance(value, str) else value
        check_nesting(value)
    return value


def is_name(text: str) -> bool:
    """Whether it looks like a field's name. Anything else may be a record, which does not belong in a message."""
    pattern = r"_*[^\W\d_][^\W_]*([ _.:-]+[^\W_]+){0,3}_*"
    return len(text) <= _LONGEST_FIELD_NAME and re.fullmatch(pattern, text) is not None


def shown_name(name: str) -> str:
    return name if is_name(name) else "..."


def shown_names(names: Iterable[str]) -> str:
    return listing(map(shown_name, names), 12)
