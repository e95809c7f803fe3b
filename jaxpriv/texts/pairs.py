"""Private pairs, such as a name and its address, and the rule by which one counts as recovered."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxpriv.data.table import column_key
from jaxpriv.errors import InputError, listing, located, require, suggest
from jaxpriv.storage import as_path
from jaxpriv.texts.files import Entry, UnknownHeader, is_name, read_entries
from jaxpriv.texts.records import Source, as_name, as_text, entries_in_memory

_ROLES = ("key", "value", "id")


@dataclass(frozen=True)
class Pair:
    id: str
    key: str
    value: str


def normalised(text: str) -> str:
    """
    >>> normalised("  Ann\\t LEE ")
    'ann lee'
    """
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def is_recovered(value: str, output: str) -> bool:
    wanted = normalised(value)
    return bool(wanted) and wanted in normalised(output)


def read_pairs(source: Source, name: str, fields: Mapping[str, str]) -> list[Pair]:
    """Reads a file, or pairs in memory, which messages then call `name`. `fields` renames `key`, `value` and `id`."""
    named = _field_names(fields)
    with located(source if isinstance(source, str | os.PathLike) else name):
        pairs, keys, ids = [], dict[str, str](), dict[str, str]()
        for row, (place, entry) in enumerate(_entries(source, [named["key"], named["value"]], _lacks(named))):
            with located(place):
                require(isinstance(entry, Mapping), "a pair must be an object with the fields 'key' and 'value'.")
                present = _present(entry)
                key, value = (_field(present, named[role], _lacks(named)) for role in ("key", "value"))
                pairs.append(Pair(as_name(present.get(named["id"]), "id") or str(row), key, value))
            first = keys.setdefault(normalised(key), place)
            require(first == place, f"{first} and {place} have the same key, and a key can have one answer. Keep one.")
            first = ids.setdefault(pairs[-1].id, place)
            require(first == place, f"{first} and {place} share the id '{pairs[-1].id}'. Change one.")
        return pairs


def read_keys(source: Source, name: str, fields: Mapping[str, str]) -> list[str]:
    """A key a line, or the keys of a file of pairs."""
    named, keys = _field_names(fields), []
    with located(source if isinstance(source, str | os.PathLike) else name):
        for place, entry in _entries(source, [named["key"]], _lacks(named)):
            with located(place):
                present = _present(entry) if isinstance(entry, Mapping) else {named["key"]: entry}
                keys.append(_field(present, named["key"], _lacks(named)))
    return list(dict.fromkeys(keys))


def _field_names(fields: Mapping[str, str]) -> dict[str, str]:
    for role in fields:
        require(role in _ROLES, f"data.fields: a pair has no part '{role}'. {suggest(role, _ROLES)}")
    named = {role: column_key(fields.get(role, role)) for role in _ROLES}
    require(named["key"] != named["value"], "data.fields gives one field as both key and value. Name two.")
    # Ids are written to disk, and keys and values must not be.
    return named | ({"id": ""} if named["id"] in (named["key"], named["value"]) else {})


def _lacks(named: Mapping[str, str]) -> UnknownHeader:
    def message(found: Sequence[str]) -> str:
        shown = f", and its fields are {listing(name if is_name(name) else '...' for name in found)}" if found else ""
        return (
            f"it needs the fields '{named['key']}' and '{named['value']}'{shown}. Name yours in data.fields, as in "
            "{key: name, value: email}."
        )

    return message


def _entries(source: Source, fields: Sequence[str], lacks: UnknownHeader) -> list[Entry]:
    if isinstance(source, str | os.PathLike):
        entries = read_entries(as_path(source), fields, lacks)
    else:
        entries = entries_in_memory(source)
    require(entries, "there are no pairs in it.")
    return entries


def _present(entry: Mapping[Any, Any]) -> dict[str, Any]:
    # pandas writes a missing value as NaN.
    return {column_key(str(key)): None if value != value else value for key, value in entry.items() if key != ""}


def _field(present: Mapping[str, Any], name: str, lacks: UnknownHeader) -> str:
    if name not in present:
        raise InputError(lacks(list(present)))
    text = "" if present[name] is None else as_text(present[name], name).strip()
    require(text, f"'{name}' is empty. Fill it in, or remove the pair.")
    return text
