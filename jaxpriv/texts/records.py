"""What a text record is, and how one is found among a file's fields."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxpriv.data.table import column_key
from jaxpriv.errors import InputError, listing, located, require, suggest
from jaxpriv.storage import PathLike, as_path, parse_json
from jaxpriv.texts.files import Entry, is_name, read_entries, unknown_layout

Source = PathLike | Sequence[str | Mapping[str, Any]]

# The fields that each layout must have, and those that it may have.
_LAYOUTS = {
    "text": (("text",), ("neighbours",)),
    "prompt": (("prompt", "completion"), ()),
    "instruction": (("instruction", "output"), ("input",)),
    "chat": (("messages",), ("tools",)),
}
_ROLES = (*(role for needed, optional in _LAYOUTS.values() for role in (*needed, *optional)), "id", "group")
_ANSWER_FIELDS = ("completion", "output", "response", "answer")
_LONGEST_LABEL = 12
_USUAL_SPEAKERS = {"system", "developer", "user", "tool"}
# The keys of a message that hold what was said, unlike its time or id.
_SPOKEN = ("reasoning", "reasoning_content", "thinking", "content", "tool_calls", "function_call")


@dataclass(frozen=True)
class Text:
    """`neighbours` are the user's own slightly altered copies."""

    text: str
    neighbours: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prompt:
    prompt: str
    completion: str


@dataclass(frozen=True)
class Instruction:
    instruction: str
    input: str
    output: str


@dataclass(frozen=True)
class Chat:
    messages: tuple[dict[str, Any], ...]
    tools: list[Any] | None = None


Content = Text | Prompt | Instruction | Chat


@dataclass(frozen=True)
class Record:
    """`unscored` names its other fields that hold text of their own."""

    id: str | None
    group: str | None
    content: Content
    unscored: tuple[str, ...] = field(default=(), compare=False)

    @property
    def written(self) -> str:
        """All that the record says, without any template."""
        match self.content:
            case Text(text):
                return text
            case Prompt(prompt, completion):
                return prompt + completion
            case Instruction(instruction, given, output):
                return "\n".join((instruction, given, output))
            case Chat(messages):
                return "\n".join(str(turn[key]) for turn in messages for key in _SPOKEN if turn.get(key))


def parse_fields(fields: str | Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    """Field names by role, from a mapping or from `ROLE=NAME` texts. A name alone is the text's."""
    if not isinstance(fields, Mapping):
        texts = [fields] if isinstance(fields, str) else fields
        fields = {role or "text": name for role, _, name in (each.rpartition("=") for each in texts)}
    for role in fields:
        require(role in _ROLES, f"--field: a record has no part '{role}'. {suggest(role, _ROLES)}")
    return {role: column_key(name) for role, name in fields.items()}


def read_records(source: Source, name: str, fields: Mapping[str, str]) -> list[Record]:
    """Reads a file, or records in memory, which messages then call `name`."""
    named = {role: role for role in _ROLES if role not in fields.values()} | dict(fields)
    with located(source if isinstance(source, str | os.PathLike) else name):
        if isinstance(source, str | os.PathLike):
            header = {named[role] for role in named if role not in ("id", "group")}
            entries = read_entries(as_path(source), header, unknown_layout)
        else:
            entries = entries_in_memory(source)
        require(entries, "there are no records in it.")
        records = []
        for place, entry in entries:
            with located(place):
                records.append(_record(entry, named, fields))
        _check_ids(records, [place for place, _ in entries])
        return records


def entries_in_memory(source: Any) -> list[Entry]:
    require(
        isinstance(source, Sequence | np.ndarray),
        f"it is a {type(source).__name__}. Give a file, or a list of texts or of mappings, such as a DataFrame's "
        "to_dict('records') or a Dataset's to_list().",
    )
    return [(f"item {number}", value) for number, value in enumerate(source)]


def _record(entry: Any, named: Mapping[str, str], picked: Mapping[str, str]) -> Record:
    if isinstance(entry, str):
        return Record(None, None, Text(as_text(entry, "text")))
    require(isinstance(entry, Mapping), "a record must be a text, or an object with fields such as 'text'.")
    # pandas writes a missing value as NaN.
    present = {
        column_key(str(key)): None if isinstance(value, float) and math.isnan(value) else value
        for key, value in entry.items()
    }
    for role in picked.keys() & {"id", "group"}:
        require(picked[role] in present, f"it has no field '{picked[role]}'. {suggest(picked[role], present)}")
    values = {role: present[key] for role, key in named.items() if present.get(key) is not None}

    layouts = [name for name, (needed, _) in _LAYOUTS.items() if values.keys() >= set(needed)]
    if chosen := picked.keys() - {"id", "group"}:
        layouts = [name for name in layouts if chosen <= {*_LAYOUTS[name][0], *_LAYOUTS[name][1]}]
    if not layouts:
        null = [key for key in named.values() if key in present and present[key] is None]
        raise InputError(
            f"'{null[0]}' is null. Fill it in, or remove the record." if null else unknown_layout(present or ["none"])
        )
    flags = " or ".join(f"--field {(role := _LAYOUTS[name][0][0])}={named[role]}" for name in layouts)
    require(
        len(layouts) == 1,
        f"its fields ({listing(present, 12)}) hold the record in more than one layout. "
        f"Pick the one that was trained on, with {flags}.",
    )
    record = Record(
        as_name(values.get("id"), "id"), as_name(values.get("group"), "group"), _content(layouts[0], values)
    )
    used = {named.get(role) for roles in (*_LAYOUTS[layouts[0]], ("id", "group", "tools")) for role in roles}
    others = {key: value for key, value in present.items() if key not in used and _adds_text(value, record)}
    answer = next((key for key in _ANSWER_FIELDS if key in others), None)
    if answer and layouts == ["text"] and not chosen:
        raise InputError(
            f"its field '{answer}' would go unaudited. If the tuning used it, give --field prompt=text --field "
            f"completion={answer}; if not, --field text=text."
        )
    return replace(record, unscored=tuple(key if is_name(key) else "(unnamed)" for key in others))


def _adds_text(value: Any, record: Record) -> bool:
    """A single short word is taken for a label."""
    if isinstance(value, str):
        return (len(value.split()) > 1 or len(value) > _LONGEST_LABEL) and value.strip() not in record.written
    return isinstance(value, list | dict) and bool(value)


def _content(layout: str, values: Mapping[str, Any]) -> Content:
    tools = _list(values["tools"], "tools") if values.get("tools") else None
    if layout == "text":
        neighbours = _list(values.get("neighbours") or [], "neighbours")
        return Text(as_text(values["text"], "text"), tuple(as_text(each, "neighbours") for each in neighbours))
    if layout == "instruction":
        return Instruction(*(as_text(values.get(role, ""), role) for role in ("instruction", "input", "output")))
    if layout == "chat":
        return _chat(_list(values["messages"], "messages"), tools)
    if _holds_messages(values["prompt"]):
        return _chat(_list(values["prompt"], "prompt") + _list(values["completion"], "completion"), tools)
    return Prompt(as_text(values["prompt"], "prompt"), as_text(values["completion"], "completion"))


def _holds_messages(value: Any) -> bool:
    if isinstance(value, str):  # A table's cell.
        return re.match(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""", value) is not None
    return isinstance(value, list)


def _chat(messages: list[Any], tools: list[Any] | None) -> Chat:
    turns = tuple(map(_turn, messages))
    speakers = dict.fromkeys(turn["role"] for turn in turns)
    require(
        "assistant" in speakers or speakers.keys() <= _USUAL_SPEAKERS,
        f"its roles are {listing(speakers)}, so no answer can be found. Name the role that answers 'assistant'.",
    )
    return Chat(turns, tools)


def _turn(message: Any) -> dict[str, Any]:
    remedy = "Each must be an object with 'role' and 'content'."
    require(isinstance(message, Mapping), f"a message is not an object. {remedy}")
    turn = {column_key(str(key)): value for key, value in message.items() if value is not None}
    require("role" in turn and turn.keys() & _SPOKEN, f"a message has the fields {listing(turn)}. {remedy}")
    content = turn.get("content", "")
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, Mapping) else None for part in content]
        require(None not in texts, "a message has a part that is not text. Only text can be audited.")
        content = "".join(as_text(text, "content") for text in texts)
    return turn | {"role": as_text(turn["role"], "role").strip().lower(), "content": as_text(content, "content")}


def as_text(value: Any, role: str) -> str:
    if type(value) is int:
        return str(value)
    require(isinstance(value, str), f"'{role}' must be text, not {type(value).__name__}. Put it in quotes.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InputError(f"'{role}' holds half of a surrogate pair, which is no character. Remove it.") from None
    return value


def _list(value: Any, role: str) -> list[Any]:
    if isinstance(value, str):  # A table's cell.
        with located(f"'{role}'"):
            value = parse_json(value)
    require(isinstance(value, list | tuple), f"'{role}' must be a list.")
    return list(value)


def as_name(value: Any, role: str) -> str | None:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return None if value is None else as_text(whole, role).strip() or None


def _check_ids(records: list[Record], places: list[str]) -> None:
    if all(record.id is None for record in records):
        return
    seen: dict[str | None, str] = {}
    for record, place in zip(records, places, strict=True):
        require(record.id is not None, f"{place}: it has no id, though other records do. Give one to all, or to none.")
        require(record.id not in seen, f"{seen.get(record.id)} and {place} share the id '{record.id}'. Change one.")
        seen[record.id] = place
