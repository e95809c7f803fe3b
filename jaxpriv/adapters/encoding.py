"""An audit's records into tokens: the usual reading of each, and the others that a trainer may have seen."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxpriv.errors import listing, located, require
from jaxpriv.inputs.texts.records import Chat, Instruction, Record, fields_with_text
from jaxpriv.inputs.texts.split import Split
from jaxpriv.inputs.texts.token_ids import TokenIds
from jaxpriv.language.hf.tokenizer import Tokenizer
from jaxpriv.texts.passages import Passage, render, render_sharegpt
from jaxpriv.texts.readings import Reading, other_readings, readings_of, scores_alike
from jaxpriv.texts.restoring import Part, Restored, restore
from jaxpriv.texts.spelling import with_spelling
from jaxpriv.texts.tokens import Encoded
from jaxpriv.verdict.subject_names import REJECTED, SHAREGPT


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

    @property
    def longest(self) -> list[Encoded]:
        """For each record, one of its texts that was cut, if any was. It may be too long only once it is restored."""
        starts = [reading.texts for reading in self.readings if not reading.name.endswith(("tail", "uncut"))]
        return [max(texts, key=lambda text: text.cut) for texts in zip(self.usual, *starts, strict=True)]


@dataclass(frozen=True)
class _Uncut:
    """One text of each record: as rendered, with its end token, and with both that and what was `restored`."""

    whole: list[Encoded]
    ended: list[Encoded]
    ended_restored: list[Encoded]
    restored: list[Restored]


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
    passages, texts = {}, {}
    for row, (name, record) in enumerate(zip(names, records, strict=True)):
        with located(f"record {name}"):
            if isinstance(record.content, TokenIds):
                texts[row] = with_spelling(record.content, tokenizer.spell(record.content.ids), tokenizer.frame[0])
            else:
                passages[row] = render(record.content, tokenizer.chat, instructions_as_chat=instructions_as_chat)
    texts |= zip(passages, tokenizer.encode(list(passages.values()), max_tokens), strict=True)
    in_order = [texts[row] if max_tokens is None else texts[row].first(max_tokens) for row in range(len(records))]
    _check_vocabulary(names, in_order, vocabulary)
    return in_order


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
    ends = tokenizer.known_ends(vocabulary)
    fields = fields_with_text(split.records)

    def encode_and_restore(records: Sequence[Record]) -> _Uncut:
        whole = encode_records(
            records, split.ids, tokenizer, None, vocabulary, instructions_as_chat=instructions_as_chat
        )
        restored: list[Restored] = []
        for name, record, text in zip(split.ids, records, whole, strict=True):
            with located(f"record {name}"):
                restored.append(restore(record, text.passage, tokenizer.chat, fields=fields, unused=unused))
        again = _encode_changed(whole, [each.passage for each in restored], tokenizer)
        _check_vocabulary(split.ids, again, vocabulary)
        ended = [text.with_end(ends) for text in whole]
        ended_again = [
            same if new is old else new.with_end(ends) for new, old, same in zip(again, whole, ended, strict=True)
        ]
        return _Uncut(whole, ended, ended_again, restored)

    uncut = encode_and_restore(split.records)
    readings = other_readings(uncut.ended, uncut.ended_restored, max_tokens)
    restored = uncut.restored
    if has_pairs(split):
        rejected = encode_and_restore([replace(each, content=each.rejected or each.content) for each in split.records])
        readings += readings_of(REJECTED, rejected.ended, rejected.ended_restored, max_tokens)
        restored = [
            Restored(one.passage, one.parts + other.parts, one.labels + other.labels)
            for one, other in zip(restored, rejected.restored, strict=True)
        ]
    as_named = _with_sharegpt_roles(split.records, uncut.ended, tokenizer)
    if not all(map(scores_alike, as_named, uncut.ended)):
        _check_vocabulary(split.ids, as_named, vocabulary)
        readings += readings_of(SHAREGPT, as_named, as_named, max_tokens)

    other_keys = [key for record in split.records for key in (*record.other_fields, *record.minor_fields)]
    chat_keys = [key for each in restored for key in each.labels if key not in unused]
    labels = dict.fromkeys([*(key for key in other_keys if key not in fields), *chat_keys])
    usual = [text.first(max_tokens) for text in uncut.whole]
    return AuditTexts(usual, readings, [each.parts for each in restored], list(labels))


def has_pairs(split: Split) -> bool:
    """Whether the records are preference pairs. Refuses a mixture, since a margin needs two answers."""
    single = np.array([record.rejected is None for record in split.records])
    require(
        single.all() or not single.any(),
        f"these records have no rejected answer, though others do: {listing(split.ids[single])}. Audit the "
        "preference pairs and the other records in two runs.",
    )
    return not single.any()


def _with_sharegpt_roles(records: Sequence[Record], usual: Sequence[Encoded], tokenizer: Tokenizer) -> list[Encoded]:
    """Each ShareGPT chat as TRL trains on it. Any other record keeps its `usual` text."""
    rendered = (record.sharegpt and render_sharegpt(record.sharegpt, tokenizer.chat) for record in records)
    passages = {row: passage for row, passage in enumerate(rendered) if isinstance(passage, Passage)}
    changed = dict(zip(passages, tokenizer.encode(list(passages.values()), None), strict=True))
    return [changed[row].with_end([]) if row in changed else text for row, text in enumerate(usual)]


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
