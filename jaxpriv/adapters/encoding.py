"""An audit's records into tokens: the usual reading of each, and the others that a trainer may have seen."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from jaxpriv.errors import listing, located, require
from jaxpriv.inputs.texts.records import Chat, Instruction, Record, fields_with_text
from jaxpriv.inputs.texts.split import Split
from jaxpriv.language.hf.tokenizer import Tokenizer
from jaxpriv.texts.passages import Passage, render
from jaxpriv.texts.readings import Reading, other_readings
from jaxpriv.texts.restoring import Part, Restored, restore
from jaxpriv.texts.tokens import Encoded


@dataclass(frozen=True)
class AuditTexts:
    """An entry for each record, in `usual`, in each of the `readings` and in `put_back`.

    Attributes:
        put_back: The parts of the record that only the restored reading holds.
        labels: The fields that are in no reading, since they are labels or numbers, or only repeat the record.
    """

    usual: list[Encoded]
    readings: list[Reading]
    put_back: list[tuple[Part, ...]]
    labels: list[str]


def check_template_is_used(records: Sequence[Record], *, given: bool, flag: str) -> None:
    require(
        not given or any(isinstance(record.content, Chat | Instruction) for record in records),
        f"{flag} has no effect, since no record is a chat or an instruction. Leave it out, or give `messages`.",
    )


def encode_records(
    records: Sequence[Record],
    names: Any,
    tokenizer: Tokenizer,
    max_tokens: int | None,
    vocabulary: int,
    *,
    instructions_as_chat: bool,
) -> list[Encoded]:
    passages = []
    for name, record in zip(names, records, strict=True):
        with located(f"record {name}"):
            passages.append(render(record.content, tokenizer.chat, instructions_as_chat=instructions_as_chat))
    texts = tokenizer.encode(passages, max_tokens)
    _check_vocabulary(names, texts, vocabulary)
    return texts


def encode_every_reading(
    split: Split,
    tokenizer: Tokenizer,
    max_tokens: int,
    vocabulary: int,
    *,
    instructions_as_chat: bool,
    unused: Collection[str],
) -> AuditTexts:
    """For weights from any trainer. `unused` names the parts that the user says it never saw."""
    whole = encode_records(
        split.records, split.ids, tokenizer, None, vocabulary, instructions_as_chat=instructions_as_chat
    )
    fields = fields_with_text(split.records)
    restored: list[Restored] = []
    for name, record, text in zip(split.ids, split.records, whole, strict=True):
        with located(f"record {name}"):
            restored.append(restore(record, text.passage, tokenizer.chat, fields=fields, unused=unused))
    again = _encode_changed(whole, [each.passage for each in restored], tokenizer)
    _check_vocabulary(split.ids, again, vocabulary)
    other_keys = [key for record in split.records for key in (*record.other_fields, *record.minor_fields)]
    chat_keys = [key for each in restored for key in each.labels if key not in unused]
    labels = dict.fromkeys([*(key for key in other_keys if key not in fields), *chat_keys])
    usual = [text.first(max_tokens) for text in whole]
    ends = tokenizer.known_ends(vocabulary)
    ended = [text.with_end(ends) for text in whole]
    ended_again = [
        same if new is old else new.with_end(ends) for new, old, same in zip(again, whole, ended, strict=True)
    ]
    return AuditTexts(
        usual, other_readings(ended, ended_again, max_tokens), [each.parts for each in restored], list(labels)
    )


def _encode_changed(texts: Sequence[Encoded], passages: Sequence[Passage], tokenizer: Tokenizer) -> list[Encoded]:
    """Trainers give a start token even to a text that begins with one, so the restored reading does too."""

    def spells_its_start(text: Encoded) -> bool:
        return not text.passage.templated and text.start > 0 and text.offsets[0, 1] > 0

    rows = [row for row, text in enumerate(texts) if passages[row] != text.passage or spells_its_start(text)]
    changed = dict(zip(rows, tokenizer.encode([passages[row] for row in rows], None, second_start=True), strict=True))
    return [changed.get(row, text) for row, text in enumerate(texts)]


def _check_vocabulary(names: Any, texts: Sequence[Encoded], vocabulary: int) -> None:
    beyond = [name for name, text in zip(names, texts, strict=True) if text.ids.max(initial=0) >= vocabulary]
    require(
        not beyond,
        f"these records have a token beyond the base's {vocabulary:,} embeddings: {listing(beyond)}. The tokenizer has "
        "grown, or is another model's. Give the base and tokenizer of the tuning.",
    )
