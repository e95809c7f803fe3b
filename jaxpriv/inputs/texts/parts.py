"""The texts inside a record's fields, and whether a rendered passage holds them."""

import html
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from jaxpriv.errors import InputError
from jaxpriv.inputs.json_values import parse_json

_LONGEST_LABEL = 12
# Such as <think> and [/THINK], which a template may respell.
_TAG = re.compile(r"<[^<>\s]{1,30}>|\[/?[A-Z_]{1,30}\]")
_ESCAPED_CHARACTER = re.compile(r"\\u([0-9a-fA-F]{4})")
_LAYOUT = re.compile(r"""\\[nrtbf]|[\\\s"'\x00-\x1f]""")
# These describe a tool call or a block of content, and are no part of what was said.
_STRUCTURE_KEYS = ("type", "id", "index")


def is_prose(text: str) -> bool:
    """A single short word is taken for a label."""
    return len(text.split()) > 1 or len(text) > _LONGEST_LABEL


def texts_in(value: Any, *, skipped: tuple[str, ...] = _STRUCTURE_KEYS) -> Iterator[str]:
    """Every text and number, however deeply it is nested. A tool call's arguments may be JSON in a string."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            if len(str(key).split()) > 1:  # A phrase is data, and no name of a field.
                yield str(key)
            if key == "arguments":
                yield from texts_in(_parsed(item), skipped=())
            elif key not in skipped:
                yield from texts_in(item, skipped=skipped)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item, skipped=skipped)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def without_layout(text: str) -> str:
    r"""A text without what a template may change in printing it: spacing, quotes and escapes.

    >>> without_layout('Zoë said:\n"a & b"') == without_layout(r'"Zo\u00eb said:\n\"a &amp; b\""')
    True
    """
    text = _ESCAPED_CHARACTER.sub(lambda escape: chr(int(escape[1], 16)), html.unescape(text))
    # JSON escapes a rare character as a pair of surrogates.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _LAYOUT.sub("", text)


def contains_in_order(printed: str, text: str) -> bool:
    """Whether `printed` has all of `text` in its order. The tags between its stretches may differ.

    `printed` must have gone through `without_layout`.
    """
    position = 0
    for stretch in map(without_layout, _TAG.split(text)):
        start = printed.find(stretch, position)
        if start < 0:
            return False
        position = start + len(stretch)
    return True


def _parsed(arguments: Any) -> Any:
    if isinstance(arguments, str):
        with suppress(InputError):
            return parse_json(arguments)
    return arguments
