"""The limits on what is read, as `docs/inputs.md` states them. Each lies far above what real files hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import psutil

from jaxpriv.errors import located, require
from jaxpriv.storage import parse_json

RECORD_CHARACTERS = 10_000_000
# An array of texts gives each the room of the longest.
NAME_CHARACTERS = 1_000
# A chat is rendered once for each of its messages.
CHAT_MESSAGES = 5_000
NESTING = 100
CONFIG_CHARACTERS = 1_000_000
# Deflate packs a run of one value about 1,030 to 1, and one-hot rows of a thousand classes about 600 to 1.
LARGE_ARRAY_BYTES, PACKING = 2**30, 800


def check_length(length: int, most: int, what: str) -> None:
    require(length <= most, f"{what} has {length:,} characters, and the limit is {most:,}. Shorten or remove it.")


def check_depth(depth: int) -> None:
    require(depth <= NESTING, f"it is nested too deeply: the limit is {NESTING} levels. Flatten it.")


def check_nesting(value: Any) -> None:
    """Goes level by level, since recursion is what deep values break."""
    level, depth = [value], 0
    while level := list({id(each): each for each in level if isinstance(each, Mapping | list | tuple)}.values()):
        check_depth(depth := depth + 1)
        level = [item for each in level for item in (each.values() if isinstance(each, Mapping) else each)]


def bounded_json(text: str, first_line: int = 1) -> Any:
    value = parse_json(text, first_line)
    if text.count("[") + text.count("{") > NESTING:
        with located(f"line {first_line}"):
            check_nesting(value)
    return value


def check_memory(shape: Sequence[int], item_bytes: int, what: str, remedy: str) -> None:
    """Refuses an array beforehand, as filling too large a one would get the process killed."""
    needed, total = math.prod(max(each, 1) for each in (*shape, item_bytes)), psutil.virtual_memory().total
    require(
        needed < total,
        f"{what} would take {needed // 2**30:,} GiB to work on, more than this machine's memory. {remedy}",
    )
