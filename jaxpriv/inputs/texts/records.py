"""What a text record is, and how one is found among an entry's fields.

A role is a part of a record, such as its `prompt` or its `id`. A layout is the set of roles that make up its content.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jaxpriv.errors import InputError, located, require, suggest
from jaxpriv.inputs.bounds import MAX_RECORD_CHARACTERS, check_length, check_nesting
from jaxpriv.inputs.entries import Entry, Expected, Source, located_in, read_entries
from jaxpriv.inputs.names import column_key
from jaxpriv.inputs.origins import Origin
from jaxpriv.inputs.texts.chats import Chat, holds_messages, read_chat
from jaxpriv.inputs.texts.parts import is_prose, texts_in
from jaxpriv.inputs.texts.values import as_group, as_id, as_list, as_mapping, as_text, is_name, shown_names


@dataclass(frozen=True)
class _Layout:
    needed: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return (*self.needed, *self.optional)


_TEXT = _Layout(("text",), ("neighbours",))
_PROMPT = _Layout(("prompt", "completion"))
_INSTRUCTION = _Layout(("instruction", "output"), ("input",))
_CHAT = _Layout(("messages",), ("tools", "chat_template_kwargs"))
_LAYOUTS = (_TEXT, _PROMPT, _INSTRUCTION, _CHAT)
# These say which record it is, in any layout.
_NAMING_ROLES = ("id", "group")
_ROLES = (*_TEXT.roles, *_PROMPT.roles, *_INSTRUCTION.roles, *_CHAT.roles, *_NAMING_ROLES)
_ANSWER_FIELDS = ("completion", "output", "response", "answer")
# Not a part of a record: it names the fields that the tuning never saw.
_UNUSED = "unused"
# A short value is a label, unless it is this long and most records have their own, as with a code or a name.
_SHORTEST_CODE = 5


@dataclass(frozen=True)
class Text:
    """A plain text. `neighbours` are slightly altered copies of it, which the user made."""

    text: str
    neighbours: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prompt:
    """A prompt and its answer, with nothing between them."""

    prompt: str
    completion: str


@dataclass(frozen=True)
class Instruction:
    """A record in Alpaca's form. Its `input` may be empty."""

    instruction: str
    input: str
    output: str


Content = Text | Prompt | Instruction | Chat


@dataclass(frozen=True)
class Record:
    """One record of a language model's data.

    Attributes:
        id: Its name in the file, if it has one.
        group: The person whom it is about, if the file says.
        content: What the model was shown.
        other_fields: The fields outside its layout that say something which `content` does not.
        minor_fields: The names of the rest, which hold a fraction or a boolean, or repeat a part of `content`.
        origin: Its file and line.
    """

    id: str | None
    group: str | None
    content: Content
    other_fields: dict[str, Any] = field(default_factory=dict, compare=False)
    minor_fields: tuple[str, ...] = field(default=(), compare=False)
    origin: Origin = field(default=Origin(), compare=False)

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
            case Chat():
                return self.content.spoken


def parse_fields(fields: str | Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    """Returns field names by role, from a mapping or from `ROLE=NAME` texts. A name alone is the text's.

    >>> parse_fields(["Body Text", "group=author"])
    {'text': 'body_text', 'group': 'author'}
    """
    if isinstance(fields, Mapping):
        pairs = list(fields.items())
    else:
        pairs = []
        for assignment in [fields] if isinstance(fields, str) else fields:
            role, _, name = assignment.rpartition("=")
            pairs.append((role or "text", name))
    roles = (*_ROLES, _UNUSED)
    for role, _ in pairs:
        require(role in roles, f"--field: a record has no part '{role}'. {suggest(role, roles)}")
    parsed = {role: column_key(name) for role, name in pairs}
    if _UNUSED in parsed:  # It may repeat.
        parsed[_UNUSED] = ",".join(name for role, name in pairs if role == _UNUSED)
    return parsed


def unused_fields(fields: Mapping[str, str]) -> set[str]:
    """The names given as `unused=NAME,NAME`."""
    return {column_key(name) for name in fields.get(_UNUSED, "").split(",") if name.strip()}


def fields_with_text(records: Sequence[Record]) -> list[str]:
    """Which of the records' other fields could give a record away, unlike a label or a row number."""
    columns: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.other_fields.items():
            columns.setdefault(name, []).append(value)

    def has_text(column: list[Any]) -> bool:
        codes = {str(value) for value in column if len(str(value)) >= _SHORTEST_CODE}
        return any(map(_is_text, column)) or 2 * len(codes) > len(column)

    return [name for name, column in columns.items() if has_text(column)]


@dataclass(frozen=True)
class _FieldNames:
    """Which field holds what.

    Attributes:
        by_role: Each role's field. By default it has the role's own name.
        picked: The roles whose field the user named.
        unused: The fields that the tuning never saw, by the user's word.
    """

    by_role: dict[str, str]
    picked: set[str]
    unused: set[str]

    @property
    def picked_content(self) -> set[str]:
        """The picked roles that belong to a layout."""
        return self.picked.difference(_NAMING_ROLES)


def read_records(source: Source, name: str, fields: Mapping[str, str]) -> list[Record]:
    """Reads and checks a language model's records.

    Args:
        source: A file, or records in memory.
        name: What messages call records in memory.
        fields: What `parse_fields` returns.

    >>> read_records([{"Prompt": "2 + 2 =", "Completion": " 4"}], "members", {})[0].content
    Prompt(prompt='2 + 2 =', completion=' 4')
    """
    picked = {role: key for role, key in fields.items() if role != _UNUSED}
    by_role = {role: role for role in _ROLES if role not in picked.values()} | picked
    names = _FieldNames(by_role, set(picked), unused_fields(fields))
    header_fields = {key for role, key in by_role.items() if role not in _NAMING_ROLES}
    with located_in(source, name):
        entries = read_entries(source, Expected(set(by_role.values()), header_fields, _explain_header))
        require(entries, "there are no records in it.")
        file = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        records = []
        for entry in entries:
            with located(entry.place):
                records.append(replace(_record(entry.content, names), origin=Origin(file, entry.place)))
        _check_ids(records, entries)
        return records


def _record(given: Any, names: _FieldNames) -> Record:
    if isinstance(given, str):
        return Record(None, None, Text(as_text(given, "text")))
    require(isinstance(given, Mapping), "a record must be a text, or an object with fields such as 'text'.")
    for role in _NAMING_ROLES:
        if role in names.picked and names.by_role[role] not in given:
            key = names.by_role[role]
            raise InputError(f"it has no field '{key}'. {suggest(key, filter(is_name, given))}")
    values = {role: given[key] for role, key in names.by_role.items() if given.get(key) is not None}
    layout = _find_layout(values.keys(), given, names)
    group = as_group(values.get("group"))
    record = Record(as_id(values.get("id")), group, _content(layout, values))
    written = record.written
    check_length(len(written), MAX_RECORD_CHARACTERS, "the record")

    used_roles = [*layout.roles, *_NAMING_ROLES]
    if isinstance(record.content, Chat):
        used_roles += _CHAT.optional
    skipped = names.unused | {names.by_role[role] for role in used_roles if role in names.by_role}
    others = {key: value for key, value in given.items() if key not in skipped and _says_more(value, written)}
    if layout is _TEXT and not names.picked_content:
        _refuse_unread_answer(others)
    minor = tuple(key for key, value in given.items() if key not in skipped and key not in others and value is not None)
    return replace(record, other_fields=others, minor_fields=minor)


def _find_layout(filled: Collection[str], given: Mapping[str, Any], names: _FieldNames) -> _Layout:
    """The one layout whose needed roles are `filled`, and which has all that the user picked."""
    layouts = [
        layout
        for layout in _LAYOUTS
        if all(role in filled for role in layout.needed) and names.picked_content.issubset(layout.roles)
    ]
    if not layouts:
        for key in names.by_role.values():
            if key in given and given[key] is None:
                raise InputError(f"'{key}' is null. Fill it in, or remove the record.")
        raise InputError(_explain_fields(given or ["none"]))
    if len(layouts) > 1:
        first_roles = [layout.needed[0] for layout in layouts]
        flags = " or ".join(f"--field {role}={names.by_role[role]}" for role in first_roles)
        raise InputError(
            f"its fields ({shown_names(given)}) hold the record in more than one layout. "
            f"Pick the one that was trained on, with {flags}."
        )
    return layouts[0]


def _content(layout: _Layout, values: Mapping[str, Any]) -> Content:
    tools = as_list(values["tools"], "tools") if values.get("tools") else None
    options = {}
    if values.get("chat_template_kwargs"):
        options = as_mapping(values["chat_template_kwargs"], "chat_template_kwargs")
    if layout is _TEXT:
        neighbours = as_list(values["neighbours"], "neighbours") if values.get("neighbours") else []
        return Text(as_text(values["text"], "text"), tuple(as_text(text, "neighbours") for text in neighbours))
    if layout is _INSTRUCTION:
        return Instruction(*(as_text(values.get(role, ""), role) for role in ("instruction", "input", "output")))
    if layout is _CHAT:
        return read_chat(as_list(values["messages"], "messages"), tools, options)
    if holds_messages(values["prompt"]):
        prompt = as_list(values["prompt"], "prompt")
        completion = as_list(values["completion"], "completion")
        return read_chat(prompt + completion, tools, options, prompt_turns=len(prompt))
    return Prompt(as_text(values["prompt"], "prompt"), as_text(values["completion"], "completion"))


def _says_more(value: Any, written: str) -> bool:
    """Whether a field's value holds anything that the record's `written` content does not."""
    if isinstance(value, float):  # A score, unless a table has turned a whole number into one.
        return value.is_integer() and str(int(value)) not in written
    check_nesting(value)
    return any(text.strip() not in written for text in texts_in(value, skipped=()))


def _is_text(value: Any) -> bool:
    return is_prose(value) if isinstance(value, str) else isinstance(value, list | tuple | Mapping)


def _refuse_unread_answer(other_fields: Mapping[str, Any]) -> None:
    for key in _ANSWER_FIELDS:
        if _is_text(other_fields.get(key)):
            raise InputError(
                f"its field '{key}' would go unaudited. If the tuning used it, give --field prompt=text --field "
                f"completion={key}; if not, --field unused={key}."
            )


def _check_ids(records: list[Record], entries: list[Entry]) -> None:
    if all(record.id is None for record in records):
        return
    places: dict[str, str] = {}
    for record, (place, _) in zip(records, entries, strict=True):
        if record.id is None:
            raise InputError(f"{place}: it has no id, though other records do. Give one to all, or to none.")
        if record.id in places:
            raise InputError(f"{places[record.id]} and {place} share the id '{record.id}'. Change one.")
        places[record.id] = place


def _explain_header(first_row: Sequence[str]) -> str:
    """The row is shown only if it looks like names. Otherwise it is a record."""
    if first_row and all(map(is_name, first_row)):
        return _explain_fields(first_row)
    return "it has no header that jaxpriv knows. Name the column of texts 'text', or pick it with --field text=NAME."


def _explain_fields(names: Collection[str]) -> str:
    return (
        f"its fields ({shown_names(names)}) are no known layout: text; prompt and completion; instruction, input and "
        "output; or messages. Say which field holds each part of one, as in --field text=NAME, --field messages=NAME, "
        "or --field prompt=NAME --field completion=NAME."
    )
