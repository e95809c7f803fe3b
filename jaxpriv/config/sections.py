"""A section of a config into its frozen dataclass."""

import contextlib
import os
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic

from jaxpriv.errors import InputError, located, require, suggest

T = TypeVar("T")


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
        f"{name} is {section!r}. It must be a section of keys and values.",
    )
    return dict(section or {})


def check_keys(values: Mapping[str, Any], known: list[str], prefix: str) -> None:
    for key in values:
        require(key in known, f"unknown key '{prefix}{key}'. {suggest(str(key), known)}")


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
        raise InputError(f"{key} is {value!r}. It should be {expected}.") from None
