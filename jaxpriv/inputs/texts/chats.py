"""A chat's messages, checked."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jaxpriv.errors import InputError, listing, require
from jaxpriv.inputs.bounds import MAX_CHAT_MESSAGES
from jaxpriv.inputs.names import by_column_key
from jaxpriv.inputs.texts.sharegpt import is_sharegpt, with_usual_keys, with_usual_role
from jaxpriv.inputs.texts.values import as_text, shown_names

Turn = dict[str, Any]

REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")
CALL_KEYS = ("tool_calls", "function_call")
# The keys of a message that hold what was said, unlike its time or id.
SPOKEN_KEYS = (*REASONING_KEYS, "content", *CALL_KEYS)

_USUAL_ROLES = {"system", "developer", "user", "assistant", "tool"}


@dataclass(frozen=True)
class Chat:
    """What a chat template is given.

    Attributes:
        messages: A `content` may be null or absent, since templates tell those from an empty one.
        options: The record's `chat_template_kwargs`.
        prompt_turns: How many of the messages the record gave as its `prompt`.
    """

    messages: tuple[Turn, ...]
    tools: list[Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    prompt_turns: int = field(default=0, compare=False)

    @property
    def spoken(self) -> str:
        """What was said in all the messages, without roles or template."""
        return "\n".join(str(turn[key]) for turn in self.messages for key in SPOKEN_KEYS if turn.get(key))

    def with_turn(self, index: int, turn: Turn) -> "Chat":
        """The same chat with `turn` as its message number `index`."""
        return replace(self, messages=(*self.messages[:index], turn, *self.messages[index + 1 :]))

    def respellings(self) -> list["Chat"]:
        """The same chat as stricter templates want it: with no null content, and with arguments as JSON in a string."""
        filled = tuple(turn | {"content": turn.get("content") or ""} for turn in self.messages)
        quoted = [tuple(with_arguments_changed(list(turns), _quoted)) for turns in (self.messages, filled)]
        return [replace(self, messages=turns) for turns in (filled, *quoted) if turns != self.messages]


def holds_messages(value: Any) -> bool:
    """Whether a prompt is a list of messages, and not a plain text."""
    if isinstance(value, str):  # A table's cell.
        return re.match(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""", value) is not None
    return isinstance(value, list)


def read_chat(messages: list[Any], tools: list[Any] | None, options: dict[str, Any], *, prompt_turns: int = 0) -> Chat:
    """Checks a record's messages, and spells their keys and roles in lower case. `Chat` describes the arguments."""
    require(
        len(messages) <= MAX_CHAT_MESSAGES,
        f"it has {len(messages):,} messages, and the limit is {MAX_CHAT_MESSAGES:,}. Shorten or remove it.",
    )
    turns = tuple(map(_turn, messages))
    # A template may print any part, such as a tool call's arguments.
    as_text(json.dumps([turns, tools, options], ensure_ascii=False, skipkeys=True, default=str), "messages")
    speakers = dict.fromkeys(turn["role"] for turn in turns)
    require(
        "assistant" in speakers or speakers.keys() <= _USUAL_ROLES,
        f"its roles are {listing(speakers)}, so no answer can be found. Name the role that answers 'assistant'.",
    )
    return Chat(turns, tools, options, prompt_turns)


def as_trl_reads(messages: list[Any], chat: Chat) -> Chat | None:
    """`chat` with the speakers' names that its ShareGPT `messages` have. None if those are the usual roles."""
    given = [by_column_key(message, ()) for message in messages]
    if not all(map(is_sharegpt, given)) or all(message["from"] in _USUAL_ROLES for message in given):
        return None
    return replace(chat, messages=tuple(map(with_usual_keys, given)))


def with_arguments_changed(part: Any, change: Callable[[Any], Any]) -> Any:
    """A part of a message, with `change` applied to the arguments of each tool call in it."""
    if isinstance(part, list):
        return [with_arguments_changed(item, change) for item in part]
    if not isinstance(part, Mapping):
        return part
    return {
        key: change(value) if key == "arguments" else with_arguments_changed(value, change)
        for key, value in part.items()
    }


def _quoted(arguments: Any) -> Any:
    return json.dumps(arguments, ensure_ascii=False, default=str) if isinstance(arguments, Mapping) else arguments


def _turn(message: Any) -> Turn:
    remedy = "Each must be an object with 'role' and 'content', or with ShareGPT's 'from' and 'value'."
    require(isinstance(message, Mapping), f"a message is not an object. {remedy}")
    given = by_column_key(message, ("role", *SPOKEN_KEYS))
    if is_sharegpt(given):
        given = with_usual_role(given)
    turn = {key: value for key, value in given.items() if value is not None}
    if "role" not in turn or not turn.keys() & SPOKEN_KEYS:
        raise InputError(f"a message has the fields {shown_names(turn)}. {remedy}")
    turn["role"] = as_text(turn["role"], "role").strip().lower()
    if "content" in given:
        turn["content"] = _content(given["content"])
    return turn


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and (part.get("text") is not None or part.get("thinking") is not None)


def _content(content: Any) -> str | list[Any] | None:
    if not isinstance(content, list):
        return None if content is None else as_text(content, "content")
    require(all(map(_is_text_part, content)), "a message has a part that is not text. Only text can be audited.")
    if any(part.get("text") is None or part.get("thinking") for part in content):
        return content  # Only the template knows how a block of thinking is written.
    return "".join(as_text(part["text"], "content") for part in content)
