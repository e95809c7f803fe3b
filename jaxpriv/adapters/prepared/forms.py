"""Made-up records with the fields and the nesting of the user's own, so that a trainer reads them as it does those."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxpriv.adapters.prepared.rows import Row
from jaxpriv.errors import InputError, require
from jaxpriv.inputs.json_values import is_json
from jaxpriv.inputs.names import column_key
from jaxpriv.inputs.texts.records import Chat, Content, Instruction, Prompt, Record, Text, read_records

# A value that so many people have is a role, a label or a system prompt, and may be copied.
_MANY_PEOPLE = 10
_MEMBERS_TO_TRY = 50


@dataclass(frozen=True)
class Form:
    """A member's row as a form to fill in. Nothing that is that member's own reaches a filled row.

    Attributes:
        row: The member.
        prompts: Its texts that a made-up prompt replaces.
        answer: The text that a made-up answer replaces. Every trainer computes a loss there.
        shared: The values that are kept, as JSON. Any other field becomes null, and any other part of a message empty.
    """

    row: Row
    prompts: frozenset[str]
    answer: str
    shared: frozenset[str]

    def fill(self, prompt: str, answer: str) -> Row:
        """A plain text has no place for the prompt."""
        texts = dict.fromkeys(self.prompts, prompt) | {self.answer: answer}
        filled = {}
        for key, value in self.row.items():
            if any(leaf in texts for leaf in _leaves(value)):
                filled[key] = self._filled(value, texts)
            else:
                filled[key] = value if json.dumps(value) in self.shared else None
        return filled

    def _filled(self, value: Any, texts: Mapping[str, str]) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item, texts) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item, texts) for item in value]
        if value in texts:
            # The spaces around it may be all that parts a prompt from its completion.
            return value.replace(value.strip(), texts[value], 1)
        if _holds_json(value):
            return json.dumps(self._filled(json.loads(value), texts), ensure_ascii=False)
        if json.dumps(value) in self.shared:
            return value
        return "" if isinstance(value, str) else None


class Namer:
    """Gives each made-up row an id and a group of its own, where the user's rows have them, and of the same type."""

    def __init__(self, rows: Sequence[Row], fields: Mapping[str, str]) -> None:
        self._keys = {fields.get(role, role) for role in ("id", "group")}
        taken = {value for row in rows for key, value in row.items() if column_key(key) in self._keys}
        self._numbers = (n for n in itertools.count(1) if -n not in taken and f"canary-{n}" not in taken)

    def named(self, row: Row, like: Row) -> Row:
        """`row` with a new name in each field where the real row `like` has one."""
        number = next(self._numbers)
        names = {
            key: f"canary-{number}" if isinstance(value, str) else -number
            for key, value in like.items()
            if column_key(key) in self._keys and value not in (None, "")
        }
        return row | names


def find_form(members: Sequence[Record], rows: Sequence[Row], fields: Mapping[str, str]) -> Form:
    """From the simplest member in the commonest layout. `rows` are the members as their file has them."""
    require(
        all(member.rejected is None and member.desirable is None for member in members),
        "canaries cannot be planted among preference pairs or KTO's records. Split them yourself, and audit with "
        "--members and --non-members. If a `label` is not KTO's, give --field unused=label.",
    )
    shared = _shared_values(members, rows)
    [(layout, _)] = Counter(type(member.content) for member in members).most_common(1)
    candidates = [
        (row, member.content)
        for member, row in zip(members, rows, strict=True)
        if type(member.content) is layout and _answer(member.content).strip()
    ]
    candidates.sort(key=lambda candidate: len(list(_leaves(candidate[0]))))
    for row, content in candidates[:_MEMBERS_TO_TRY]:
        prompts = frozenset(text for text in _prompts(content) if text.strip())
        form = Form(row, prompts, _answer(content), shared)
        if form.answer not in prompts and _reads_back(form, fields):
            return form
    raise InputError(
        "no canary can be made in the layout of these records. Give each a text, or a prompt and an answer that are "
        "each one text."
    )


def _shared_values(members: Sequence[Record], rows: Sequence[Row]) -> frozenset[str]:
    people = [member.group or member.id for member in members]
    held = {
        (json.dumps(value), person)
        for person, row in zip(people, rows, strict=True)
        for value in (*row.values(), *_leaves(row))
    }
    enough = max(min(_MANY_PEOPLE, len(set(people))), 2)
    return frozenset(value for value, count in Counter(value for value, _ in held).items() if count >= enough)


def _reads_back(form: Form, fields: Mapping[str, str]) -> bool:
    row = Namer([], fields).named(form.fill("a prompt", "an answer"), form.row)
    try:
        [record] = read_records([row], "canary", fields)
    except InputError:
        return False
    return _answer(record.content).strip() == "an answer"


def _answer(content: Content) -> str:
    """Empty for a chat that does not end in an answer of plain text."""
    match content:
        case Text(text) | Prompt(_, text) | Instruction(_, _, text):
            return text
        case Chat(messages=(*_, {"role": "assistant", "content": str(text)})):
            return text
    return ""


def _prompts(content: Content) -> list[str]:
    match content:
        case Prompt(prompt, _):
            return [prompt]
        case Instruction(instruction, given, _):
            return [instruction, given]
        case Chat(messages):
            said = [turn.get("content") for turn in messages[:-1] if turn["role"] in ("user", "assistant")]
            return [text for text in said if isinstance(text, str)]
    return []


def _leaves(value: Any) -> Iterator[Any]:
    """Every text, number, boolean and null in it, and in any JSON that those texts hold."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
        return
    yield value
    if _holds_json(value):
        yield from _leaves(json.loads(value))


def _holds_json(value: Any) -> bool:
    """As a table's cell with a chat does."""
    return isinstance(value, str) and value.lstrip().startswith(("[", "{")) and is_json(value)
