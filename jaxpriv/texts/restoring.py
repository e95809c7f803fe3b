"""A record with everything put back that its usual passage leaves out.

A trainer need not show a record as the saved chat template does. TRL, for one, trains on a reasoning model's thinking,
and saves a template that drops it. No list of templates is used here: each part is looked for in the text.

A part goes back in its *known place* if the template shows where that is: the template writes the part when its turn is
the last, or the part lies inside a content. Any other part goes in a *guessed place*. Its scores can show a leak there,
but cannot rule one out, since a model recalls a text best after the words that came before it in training.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from jaxpriv.errors import InputError
from jaxpriv.inputs.texts.chats import CALL_KEYS, REASONING_KEYS, SPOKEN_KEYS, Chat, Turn
from jaxpriv.inputs.texts.parts import contains_in_order, is_prose, texts_in, without_layout
from jaxpriv.inputs.texts.records import Instruction, Record
from jaxpriv.inputs.texts.token_ids import TokenIds
from jaxpriv.inputs.texts.values import as_list, shown_name
from jaxpriv.texts.passages import Edit, Passage, instruction_chat
from jaxpriv.texts.turns import MARK, Span, Template, difference, find_turn

_MESSAGE_STRUCTURE = ("role", "id", "tool_call_id")


@dataclass(frozen=True)
class Part:
    """Something in a record that its usual passage lacks.

    Attributes:
        field: Its name for `--field unused=NAME`: a key of the record or of a message, or a role.
        description: For the report. It holds none of the record's text.
        guessed: Whether its place had to be guessed.
    """

    field: str
    description: str
    guessed: bool


@dataclass(frozen=True)
class Restored:
    """`labels` names the keys of a chat that the passage still lacks, since each holds only a short word."""

    passage: Passage
    parts: tuple[Part, ...] = ()
    labels: tuple[str, ...] = ()


_Repair = tuple[Edit, Part | None]


def restore(
    record: Record, passage: Passage, template: Template, *, fields: Collection[str], unused: Collection[str]
) -> Restored:
    """Puts back what `passage`, the record's usual rendering, lacks.

    Args:
        record: The record.
        passage: What `render` gave for it.
        template: The chat template.
        fields: Which of the record's `other_fields` hold text.
        unused: The names of parts that the user says were not trained on. No place is guessed for those.
    """
    others = {key: value for key, value in record.other_fields.items() if key in fields and key not in unused}
    if not passage.templated or isinstance(record.content, TokenIds):
        return _with_other_fields(Restored(passage), others)
    chat = instruction_chat(record.content) if isinstance(record.content, Instruction) else record.content
    assert isinstance(chat, Chat)
    restored = _restore_chat(chat, template, unused)
    opening = {key: turns for key in ("system", "history") if (turns := _as_turns(key, others.get(key)))}
    if opening:
        # Trainers differ in whether they read these fields. So what else was put back may have had either context.
        guessed = restored.passage.text != passage.text
        with suppress(InputError):  # If the template rejects the opening turns, their place is guessed below.
            longer = _restore_chat(
                _after(chat, [turn for turns in opening.values() for turn in turns]), template, unused
            )
            restored = replace(longer, parts=(*longer.parts, *(_field_part(key, guessed=guessed) for key in opening)))
            others = {key: value for key, value in others.items() if key not in opening}
    return _with_other_fields(restored, others)


def _as_turns(field: str, value: Any) -> list[Turn]:
    """Alpaca's `system` is a text, and its `history` a list of [question, answer]."""
    if field == "system":
        return [{"role": "system", "content": value}] if isinstance(value, str) else []
    try:
        pairs = as_list(value, field)
    except InputError:
        return []
    if not all(isinstance(pair, list | tuple) and [type(each) for each in pair] == [str, str] for pair in pairs):
        return []
    return [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _after(chat: Chat, opening: Sequence[Turn]) -> Chat:
    prompt_turns = chat.prompt_turns + len(opening) if chat.prompt_turns else 0
    return replace(chat, messages=(*opening, *chat.messages), prompt_turns=prompt_turns)


def _with_other_fields(restored: Restored, fields: Mapping[str, Any]) -> Restored:
    end, edits = len(restored.passage.text), []
    for key, value in fields.items():
        text = "\n".join(texts_in(value, skipped=()))
        if key in ("system", "history"):
            edits.append(Edit((0, 0), f"{text}\n\n", answer=False))
        else:
            edits.append(Edit((end, end), f"\n{text}", answer=True))
    parts = (*restored.parts, *(_field_part(key, guessed=True) for key in fields))
    return replace(restored, passage=restored.passage.edited(edits), parts=parts)


def _field_part(key: str, *, guessed: bool) -> Part:
    return Part(shown_name(key), f"the field '{shown_name(key)}'", guessed)


def _restore_chat(chat: Chat, template: Template, unused: Collection[str]) -> Restored:
    text = template(chat)
    spans = [find_turn(chat, index, template, text) for index in range(len(chat.messages))]
    # Trainers learn only the completion of a record that has a prompt.
    is_answer = [turn["role"] == "assistant" and index >= chat.prompt_turns for index, turn in enumerate(chat.messages)]
    repairs: list[_Repair] = []
    for index, turn in enumerate(chat.messages):
        span = spans[index] or (0, 0)
        edit = _in_known_place(chat, index, template, text, spans) if spans[index] else None
        before = without_layout(text[slice(*span)])
        after = without_layout(edit.applied(text, within=span)) if edit else before
        lost_before, lost_after = (_lost_keys(turn, printed) for printed in (before, after))
        if edit:
            recovered = [_turn_part(turn, key, guessed=False) for key in lost_before if key not in lost_after]
            repairs.append((replace(edit, answer=is_answer[index]), next(iter(recovered), None)))
        for key in lost_after:
            if (part := _turn_part(turn, key, guessed=True)).field not in unused:
                repairs.append((_in_guessed_place(turn, key, span, answer=is_answer[index]), part))
    repairs += _lost_settings(chat, text, unused)

    written = tuple(span for span in spans if span and span[0] < span[1])
    answers = tuple(span for span, answer in zip(spans, is_answer, strict=True) if answer and span in written and span)
    passage = Passage(text, written, answers, templated=True).edited([edit for edit, _ in repairs])
    return Restored(passage, tuple(part for _, part in repairs if part), _lost_labels(chat, passage.text))


def _lost_labels(chat: Chat, text: str) -> tuple[str, ...]:
    values = [
        (key, turn[key]) for turn in chat.messages for key in turn if key not in (*_MESSAGE_STRUCTURE, *SPOKEN_KEYS)
    ]
    values.append(("chat_template_kwargs", chat.options))
    printed = without_layout(text)
    return tuple(key for key, value in values if not all(contains_in_order(printed, word) for word in texts_in(value)))


def _in_known_place(chat: Chat, index: int, template: Template, text: str, spans: Sequence[Span | None]) -> Edit | None:
    """The edit that gives a turn all that the template would write of it elsewhere, or else its whole content."""
    span, content = spans[index], chat.messages[index].get("content")
    assert span
    edit = _as_last_turn(chat, index, template, text, spans)
    printed = edit.applied(text, within=span) if edit else text[slice(*span)]
    if not isinstance(content, str) or content.strip() in printed or without_layout(content) in without_layout(printed):
        return edit
    with suppress(InputError):
        slot, marked = difference(text, template(chat.with_turn(index, chat.messages[index] | {"content": MARK})))
        if MARK in marked:
            return Edit(slot, marked.replace(MARK, content))
    return edit


def _as_last_turn(chat: Chat, index: int, template: Template, text: str, spans: Sequence[Span | None]) -> Edit | None:
    """Many templates write an answer's thinking only if no question follows it. This inserts what they then add."""
    if chat.messages[index]["role"] != "assistant" or not 0 < index < len(spans) - 1:
        return None
    shorter = replace(chat, messages=chat.messages[: index + 1])
    try:
        ending = template(shorter)
        previous_there, turn_there = (find_turn(shorter, each, template, ending) for each in (index - 1, index))
    except InputError:
        return None
    previous, turn = spans[index - 1], spans[index]
    if not (previous and turn and previous_there and turn_there):
        return None
    (start, end), added = difference(text[previous[1] : turn[1]], ending[previous_there[1] : turn_there[1]])
    return Edit((previous[1] + start,) * 2, added) if added and start == end else None


def _lost_keys(turn: Turn, printed: str) -> list[str]:
    def lost(key: str, value: Any) -> bool:
        texts = texts_in(value)
        return not all(
            contains_in_order(printed, text) for text in (texts if key in SPOKEN_KEYS else filter(is_prose, texts))
        )

    # A tool's reply repeats the name of the call.
    structure = (*_MESSAGE_STRUCTURE, "name") if turn["role"] in ("tool", "function") else _MESSAGE_STRUCTURE
    return [key for key, value in turn.items() if key not in structure and lost(key, value)]


def _turn_part(turn: Turn, key: str, *, guessed: bool) -> Part:
    role = shown_name(turn["role"])
    if key != "content":
        return Part(shown_name(key), f"'{shown_name(key)}' of {role} turns", guessed)
    thinks = role == "assistant" and "think" in str(turn[key]).casefold()
    return Part(role, f"{'the thinking in' if thinks else 'text of'} {role} turns", guessed)


def _in_guessed_place(turn: Turn, key: str, span: Span, *, answer: bool) -> Edit:
    text = "\n".join(texts_in(turn[key]))
    if key in CALL_KEYS:
        return Edit((span[1], span[1]), f"\n{text}", answer)
    return Edit(
        (span[0], span[0]), f"<think>\n{text}\n</think>\n\n" if key in REASONING_KEYS else f"{text}\n\n", answer
    )


def _lost_settings(chat: Chat, text: str, unused: Collection[str]) -> Iterator[_Repair]:
    for key, value in (("tools", chat.tools), ("chat_template_kwargs", chat.options)):
        if value and key not in unused:
            printed = without_layout(text)
            if lost := [each for each in texts_in(value) if is_prose(each) and not contains_in_order(printed, each)]:
                yield Edit((0, 0), "\n".join(lost) + "\n\n", answer=False), _field_part(key, guessed=True)
