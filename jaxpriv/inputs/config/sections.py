"""A section of a config into its frozen dataclass."""

import contextlib
import dataclasses
import datetime
import json
import os
import re
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic

from jaxpriv.errors import InputError, located, require, shortened, suggest

T = TypeVar("T")

_POINT = "Write decimals with a point, as in 0.5."


def parse_section(name: str, kind: type[T], section: Any) -> T:
    values = as_mapping(name, section)
    hints = typing.get_type_hints(kind)
    check_keys(values, list(hints), f"{name}.")
    typed = {key: convert(f"{name}.{key}", hints[key], value) for key, value in values.items()}
    with located(name):
        return kind(**typed)


def parse_seed(document: Mapping[str, Any]) -> int:
    seed = document.get("seed", 0)
    require(type(seed) is int and seed >= 0, f"seed is {seed!r}. It must be a whole number, 0 or more.")
    return seed


def as_mapping(name: str, section: Any) -> dict[str, Any]:
    require(
        section is None or isinstance(section, Mapping),
        f"{name} is {shortened(repr(section))}. It must be a section of keys and values.",
    )
    return dict(section or {})


def check_keys(values: Mapping[str, Any], known: list[str], prefix: str) -> None:
    for key, value in values.items():
        if key not in known:
            # Within braces, a decimal comma ends the value and makes a key of the decimals.
            is_decimals = str(key).isdecimal() and value is None
            raise InputError(f"unknown key '{prefix}{key}'. {_POINT if is_decimals else suggest(str(key), known)}")


def convert(key: str, kind: Any, value: Any) -> Any:
    def plain(item: Any) -> Any:
        # Pydantic would take true as the number 1.
        require(
            kind is bool or not isinstance(item, bool),
            f"{key} is {item}, but it is not a switch. Give a value, in quotes if it is text.",
        )
        return os.fspath(item) if isinstance(item, os.PathLike) else item

    adapter = pydantic.TypeAdapter(kind)
    value = [plain(item) for item in value] if isinstance(value, list | tuple) else plain(value)
    try:
        return adapter.validate_python(value)
    except pydantic.ValidationError as error:
        with contextlib.suppress(pydantic.ValidationError):
            return adapter.validate_python([value])  # One item stands for a list of one.
        expected = error.errors()[0]["msg"].removeprefix("Input should be ").replace("tuple", "list")
        message = f"{key} is {shortened(repr(value))}. It should be {expected}."
        if isinstance(value, str) and re.fullmatch(r"-?\d*,\d+", value):
            message += f" {_POINT}"
        elif expected == "a valid string" and isinstance(value, int | float | datetime.date):
            message += " Put it in quotes."
        raise InputError(message) from None


def parse_optional(document: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    """A section that switches something on by being there."""
    return None if document.get(key) is None else parse_section(key, kind, document[key])


def as_document(config: Any, **sections: Any) -> dict[str, Any]:
    """A config's dataclass as plain values, with `sections` in place of its own."""
    return json.loads(json.dumps(dataclasses.asdict(config) | sections))
