"""A chat's messages, checked."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxpriv.data.bounds import CHAT_MESSAGES
from jaxpriv.data.names import by_column_key
from jaxpriv.errors import InputError, listing, require
from jaxpriv.texts.values import as_text, shown_names

_USUAL_SPEAKERS = {"system", "developer", "user", "tool"}
# The keys of a message that hold what was said, unlike its time or id.
_SPOKEN = ("reasoning", "reasoning_content", "thinking", "content", "tool_calls", "function_call")


@dataclass(frozen=True)
class Chat:
    messages: tuple[dict[str, Any], ...]
    tools: list[Any] | None = None

    @property
    def spoken(self) -> str:
        return "\n".join(str(turn[key]) for turn in self.messages for key in _SPOKEN if turn.get(key))


def holds_messages(value: Any) -> bool:
    if isinstance(value, str):  # A table's cell.
        return re.match(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""", value) is not None
    return isinstance(value, list)


def read_chat(messages: list[Any], tools: list[Any] | None) -> Chat:
    require(
        len(messages) <= CHAT_MESSAGES,
        f"it has {len(messages):,} messages, and the limit is {CHAT_MESSAGES:,}. Shorten or remove it.",
    )
    turns = tuple(map(_turn, messages))
    # A template may print any part, such as a tool call's arguments.
    as_text(json.dumps([turns, tools], ensure_ascii=False, skipkeys=True, default=str), "messages")
    speakers = dict.fromkeys(turn["role"] for turn in turns)
    require(
        "assistant" in speakers or speakers.keys() <= _USUAL_SPEAKERS,
        f"its roles are {listing(speakers)}, so no answer can be found. Name the role that answers 'assistant'.",
    )
    return Chat(turns, tools)


def _turn(message: Any) -> dict[str, Any]:
    remedy = "Each must be an object with 'role' and 'content'."
    require(isinstance(message, Mapping), f"a message is not an object. {remedy}")
    turn = {key: value for key, value in by_column_key(message, ("role", *_SPOKEN)).items() if value is not None}
    if "role" not in turn or not turn.keys() & _SPOKEN:
        raise InputError(f"a message has the fields {shown_names(turn)}. {remedy}")
    content = turn.get("content", "")
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, Mapping) else None for part in content]
        require(None not in texts, "a message has a part that is not text. Only text can be audited.")
        content = "".join(as_text(text, "content") for text in texts)
    return turn | {"role": as_text(turn["role"], "role").strip().lower(), "content": as_text(content, "content")}
