"""Where a chat template puts each turn.

A turn is found as what changes when that turn alone is swapped for a mark. That needs no generation markers, and holds
for templates that trim or escape a turn, move or drop its thinking block, or write the last turn unlike the others.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

from jaxpriv.errors import InputError
from jaxpriv.inputs.texts.chats import CALL_KEYS, REASONING_KEYS, Chat, Turn, with_arguments_changed

Span = tuple[int, int]
Template = Callable[[Chat], str]

# Its ends are private-use characters, so that it shares no start or end with real text.
MARK = "\ue000turn\ue001"


def find_turn(chat: Chat, index: int, template: Template, text: str) -> Span | None:
    """The characters of a turn in `text`, which is the rendered `chat`. None if the template leaves the turn out."""
    turn = chat.messages[index]
    try:  # Without its other keys, so that tool calls and reasoning count as part of the turn.
        marked = template(chat.with_turn(index, {"role": turn["role"], "content": MARK}))
    except InputError:  # Some templates insist that a tool's reply follows a call.
        marked = template(chat.with_turn(index, _marked_in_place(turn)))
    return difference(text, marked)[0] if MARK in marked else None


def difference(text: str, other: str) -> tuple[Span, str]:
    """The one span of `text` that must be replaced to give `other`, and its replacement.

    >>> difference("a red hat", "a blue hat")
    ((2, 5), 'blue')
    """
    start = _shared_start(text, other)
    shared_end = _shared_start(text[start:][::-1], other[start:][::-1])
    return (start, len(text) - shared_end), other[start : len(other) - shared_end]


def _shared_start(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (these are texts, not paths)


def _marked_in_place(turn: Turn) -> Turn:
    marked = turn | {key: MARK for key in (*REASONING_KEYS, "content") if turn.get(key)}
    marked |= {key: with_arguments_changed(turn[key], _marked) for key in CALL_KEYS if key in turn}
    return turn | {"content": MARK} if marked == turn else marked


def _marked(arguments: Any) -> Any:
    return {MARK: MARK} if isinstance(arguments, Mapping) else MARK
