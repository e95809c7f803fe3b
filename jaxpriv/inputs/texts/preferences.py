"""The records of preference tuning: DPO's pairs of a chosen and a rejected answer, and KTO's labelled answers."""

import os
from collections.abc import Mapping
from typing import Any

from jaxpriv.inputs.names import as_whole
from jaxpriv.inputs.texts.chats import holds_messages
from jaxpriv.inputs.texts.values import as_list, as_text

_LABELS = {"true": True, "1": True, "false": False, "0": False}

# A prompt and an answer: both texts, or both lists of messages.
Side = tuple[str | list[Any], str | list[Any]]


def split_pair(prompt: Any, chosen: Any, rejected: Any) -> tuple[Side, Side]:
    """The chosen and the rejected side of a pair. Without a `prompt`, it is what both answers begin with.

    >>> split_pair(None, "The sky is blue", "The sky is green")
    (('The sky is', ' blue'), ('The sky is', ' green'))
    """
    if any(holds_messages(part) or isinstance(part, Mapping) for part in (prompt, chosen, rejected)):
        return _split_chats(prompt, _as_messages(chosen, "chosen"), _as_messages(rejected, "rejected"))
    first, second = as_text(chosen, "chosen"), as_text(rejected, "rejected")
    if prompt is not None:
        return (as_text(prompt, "prompt"), first), (as_text(prompt, "prompt"), second)
    # A space belongs to the word after it.
    shared = os.path.commonprefix([first[:-1], second[:-1]]).removesuffix(" ")  # noqa: RUF071 (these are no paths)
    return (shared, first.removeprefix(shared)), (shared, second.removeprefix(shared))


def is_prompt_of(prompt: Any, chosen: Any, rejected: Any) -> bool:
    """False for a plain text beside two whole chats, which hold their question already."""
    if holds_messages(prompt) or not (holds_messages(chosen) and holds_messages(rejected)):
        return True
    return not _shared_messages(as_list(chosen, "chosen"), as_list(rejected, "rejected"))


def as_desirable(label: Any) -> bool | None:
    """KTO's label, however a table spells it. None for any other kind of label."""
    return _LABELS.get(as_whole(str(label).strip().lower()))


def _split_chats(prompt: Any, chosen: list[Any], rejected: list[Any]) -> tuple[Side, Side]:
    if prompt is None:
        shared = _shared_messages(chosen, rejected)
        return (chosen[:shared], chosen[shared:]), (chosen[:shared], rejected[shared:])
    opening = _as_messages(prompt, "prompt")
    return (opening, chosen), (opening, rejected)


def _shared_messages(chosen: list[Any], rejected: list[Any]) -> int:
    """How many both begin with. Each keeps one at least, as its answer."""
    count = 0
    while count < min(len(chosen), len(rejected)) - 1 and chosen[count] == rejected[count]:
        count += 1
    return count


def _as_messages(part: Any, role: str) -> list[Any]:
    """From a list of messages, a single one, or its text alone."""
    if holds_messages(part):
        return as_list(part, role)
    if isinstance(part, Mapping):
        return [part]
    return [{"role": "user" if role == "prompt" else "assistant", "content": as_text(part, role)}]
