"""What a text record is, and how one is found among a file's fields."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jaxpriv.errors import InputError, located, require, suggest
from jaxpriv.inputs.bounds import RECORD_CHARACTERS, check_length, check_nesting
from jaxpriv.inputs.names import by_column_key, column_key, plain_spelling
from jaxpriv.inputs.texts.chats import Chat, holds_messages, read_chat
from jaxpriv.inputs.texts.files import Source, located_in, read_entries
from jaxpriv.inputs.texts.parts import is_prose, texts_in
from jaxpriv.inputs.texts.values import as_id, as_list, as_mapping, as_name, as_text, is_name, shown_names

# The fields that each layout must have, and those that it may have.
_LAYOUTS = {
    "text": (("text",), ("neighbours",)),
    "prompt": (("prompt", "completion"), ()),
    "instruction": (("instruction", "output"), ("input",)),
    "chat": (("messages",), ("tools", "chat_template_kwargs")),
}
_ROLES = (*(role for needed, optional in _LAYOUTS.values() for role in (*needed, *optional)), "id", "group")
_ANSWER_FIELDS = ("completion", "output", "response", "answer")
# Not a part of a record: it names the fields that the tuning never saw.
_UNUSED = "unused"
# A short value is a label, unless it is this long and most records have their own, as with a code or a name.
_SHORTEST_CODE = 5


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


Content = Text | Prompt | Instruction | Chat


@dataclass(frozen=True)
class Record:
    """`other_fields` are those outside its layout that say something of their own."""

    id: str | None
    group: str | None
    content: Content
    other_fields: dict[str, Any] = field(default_factory=dict, compare=False)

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
    """Field names by role, from a mapping or from `ROLE=NAME` texts. A name alone is the text's."""
    if isinstance(fields, Mapping):
        pairs = list(fields.items())
    else:
        texts = [fields] if isinstance(fields, str) else fields
        pairs = [(role or "text", name) for role, _, name in (each.rpartition("=") for each in texts)]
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
    values: dict[str, list[Any]] = {}
    for record in records:
        for key, value in record.other_fields.items():
            values.setdefault(key, []).append(value)

    def has_text(column: list[Any]) -> bool:
        codes = {str(value) for value in column if len(str(value)) >= _SHORTEST_CODE}
        return any(map(_is_text, column)) or 2 * len(codes) > len(column)

    return [key for key, column in values.items() if has_text(column)]


def read_records(source: Source, name: str, fields: Mapping[str, str]) -> list[Record]:
    """Reads a file, or records in memory, which messages then call `name`."""
    unused = unused_fields(fields)
    picked = {role: key for role, key in fields.items() if role != _UNUSED}
    named = {role: role for role in _ROLES if role not in picked.values()} | picked
    with located_in(source, name):
        entries = read_entries(source, {named[role] for role in named if role not in ("id", "group")}, _unknown_layout)
        require(entries, "there are no records in it.")
        records = []
        for place, entry in entries:
            with located(place):
                records.append(_record(entry, named, picked, unused))
        _check_ids(records, [place for place, _ in entries])
        return records


def _record(entry: Any, named: Mapping[str, str], picked: Mapping[str, str], unused: Collection[str]) -> Record:
    if isinstance(entry, str):
        return Record(None, None, Text(as_text(entry, "text")))
    require(isinstance(entry, Mapping), "a record must be a text, or an object with fields such as 'text'.")
    present = by_column_key(entry, named.values())
    for role in picked.keys() & {"id", "group"}:
        if picked[role] not in present:
            raise InputError(f"it has no field '{picked[role]}'. {suggest(picked[role], filter(is_name, present))}")
    values = {role: present[key] for role, key in named.items() if present.get(key) is not None}
    chosen = picked.keys() - {"id", "group"}
    layout = _layout(values.keys(), chosen, named, present)
    group = as_name(values.get("group"), "group")
    record = Record(as_id(values.get("id")), group and plain_spelling(group), _content(layout, values))
    written = record.written
    check_length(len(written), RECORD_CHARACTERS, "the record")

    chat_roles = _LAYOUTS["chat"][1] if isinstance(record.content, Chat) else ()
    used = {named.get(role) for roles in (*_LAYOUTS[layout], ("id", "group"), chat_roles) for role in roles}
    others = {
        key: value
        for key, value in present.items()
        if key not in used and key not in unused and _says_more(value, written)
    }
    answer = next((key for key in _ANSWER_FIELDS if _is_text(others.get(key))), None)
    if answer and layout == "text" and not chosen:
        raise InputError(
            f"its field '{answer}' would go unaudited. If the tuning used it, give --field prompt=text --field "
            f"completion={answer}; if not, --field unused={answer}."
        )
    return replace(record, other_fields=others)


def _layout(filled: Collection[str], chosen: set[str], named: Mapping[str, str], present: Mapping[str, Any]) -> str:
    """The one layout whose needed roles are `filled`, and which has all that the user has `chosen`."""
    layouts = [
        name
        for name, (needed, optional) in _LAYOUTS.items()
        if all(role in filled for role in needed) and chosen <= {*needed, *optional}
    ]
    if not layouts:
        null = [key for key in named.values() if key in present and present[key] is None]
        raise InputError(
            f"'{null[0]}' is null. Fill it in, or remove the record." if null else _unknown_layout(present or ["none"])
        )
    if len(layouts) > 1:
        flags = " or ".join(f"--field {(role := _LAYOUTS[name][0][0])}={named[role]}" for name in layouts)
        raise InputError(
            f"its fields ({shown_names(present)}) hold the record in more than one layout. "
            f"Pick the one that was trained on, with {flags}."
        )
    return layouts[0]


def _unknown_layout(names: Collection[str]) -> str:
    if not names:
        return (
            "it has no header that jaxpriv knows. Name the column of texts 'text', or pick it with --field text=NAME."
        )
    return (
        f"its fields ({shown_names(names)}) are no known layout: text; prompt and completion; instruction, input and "
        "output; or messages. Say which field holds each part of one, as in --field text=NAME, --field messages=NAME, "
        "or --field prompt=NAME --field completion=NAME."
    )


def _says_more(value: Any, written: str) -> bool:
    if isinstance(value, float):  # A score, unless a table has turned a whole number into one.
        return value.is_integer() and str(int(value)) not in written
    check_nesting(value)
    return any(text.strip() not in written for text in texts_in(value, skipped=()))


def _is_text(value: Any) -> bool:
    return is_prose(value) if isinstance(value, str) else isinstance(value, list | tuple | Mapping)


def _content(layout: str, values: Mapping[str, Any]) -> Content:
    tools = as_list(values["tools"], "tools") if values.get("tools") else None
    options = as_mapping(values.get("chat_template_kwargs") or {}, "chat_template_kwargs")
    if layout == "text":
        neighbours = as_list(values.get("neighbours") or [], "neighbours")
        return Text(as_text(values["text"], "text"), tuple(as_text(each, "neighbours") for each in neighbours))
    if layout == "instruction":
        return Instruction(*(as_text(values.get(role, ""), role) for role in ("instruction", "input", "output")))
    if layout == "chat":
        return read_chat(as_list(values["messages"], "messages"), tools, options)
    if holds_messages(values["prompt"]):
        prompt, completion = (as_list(values[role], role) for role in ("prompt", "completion"))
        return read_chat(prompt + completion, tools, options, prompt_turns=len(prompt))
    return Prompt(as_text(values["prompt"], "prompt"), as_text(values["completion"], "completion"))


def _check_ids(records: list[Record], places: list[str]) -> None:
    if all(record.id is None for record in records):
        return
    seen: dict[str | None, str] = {}
    for record, place in zip(records, places, strict=True):
        require(record.id is not None, f"{place}: it has no id, though other records do. Give one to all, or to none.")
        require(record.id not in seen, f"{seen.get(record.id)} and {place} share the id '{record.id}'. Change one.")
        seen[record.id] = place
