"""A record as the one string that a model was trained on, with the places of its answers."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxpriv.errors import InputError, require
from jaxpriv.texts.records import Chat, Content, Instruction, Prompt, Text

Span = tuple[int, int]
Template = Callable[[Chat], str]

# Stands in for a turn. Its ends are private-use characters, so that it shares no start or end with real text.
_MARK = "\ue000turn\ue001"
_ROLES_OFTEN_LEFT_OUT = ("system", "developer", "tool")

# Stanford Alpaca's prompt, which the instruction layout comes from.
_ALPACA = "Below is an instruction that describes a task{}. Write a response that appropriately completes the request."
_ALPACA_WITH_INPUT = ", paired with an input that provides further context"


@dataclass(frozen=True)
class Passage:
    """`answers` and `written` are character spans; the second holds all that is the record's and not a template's.

    A chat template places its own special tokens, so a `templated` passage gets none from the tokenizer.
    """

    text: str
    written: tuple[Span, ...]
    answers: tuple[Span, ...]
    templated: bool = False

    def replaced(self, span: Span, word: str) -> "Passage":
        """With `word` in place of the characters in `span`, which lie within one of `written`."""
        start, end = span

        def moved(spans: tuple[Span, ...]) -> tuple[Span, ...]:
            growth = len(word) - (end - start)
            return tuple((first + growth * (first >= end), last + growth * (last >= end)) for first, last in spans)

        text = self.text[:start] + word + self.text[end:]
        return Passage(text, moved(self.written), moved(self.answers), self.templated)


def plain_passage(text: str) -> Passage:
    return Passage(text, ((0, len(text)),), ((0, len(text)),))


def render(content: Content, template: Template, *, instructions_as_chat: bool) -> Passage:
    match content:
        case Text(text):
            return plain_passage(text)
        case Prompt(prompt, completion):
            return _joined(("", prompt), ("", completion))
        case Instruction(instruction, given, output) if instructions_as_chat:
            question = f"{instruction}\n{given}" if given else instruction
            turns = ({"role": "user", "content": question}, {"role": "assistant", "content": output})
            return _chat(Chat(turns), template)
        case Instruction(instruction, given, output):
            opening = _ALPACA.format(_ALPACA_WITH_INPUT if given else "") + "\n\n### Instruction:\n"
            middle = [("\n\n### Input:\n", given)] if given else []
            return _joined((opening, instruction), *middle, ("\n\n### Response:\n", output))
        case Chat():
            return _chat(content, template)
    raise AssertionError(content)


def _joined(*parts: tuple[str, str]) -> Passage:
    """Each part is fixed wording and then the record's own. The last is the answer."""
    text, written = "", []
    for fixed, own in parts:
        text += fixed + own
        written.append((len(text) - len(own), len(text)))
    return Passage(text, tuple(written), (written[-1],))


def _chat(chat: Chat, template: Template) -> Passage:
    """Finds each turn as what changes when that turn alone is swapped for a mark.

    That needs no generation markers, and holds for templates that trim or escape a turn, move or drop its thinking
    block, or write the last turn unlike the others.
    """
    text = template(chat)
    written, answers = [], []
    for index, turn in enumerate(chat.messages):
        marked = _with_mark(chat, index, template)
        if _MARK not in marked:
            require(
                turn["role"] != "assistant" or index < len(chat.messages) - 1,
                "the chat template leaves the last answer out. Give the template of the tuning with --chat-template.",
            )
            require(
                turn["role"] in _ROLES_OFTEN_LEFT_OUT or not turn["content"].strip(),
                f"the chat template leaves out its '{turn['role']}' turn, so that would go unaudited. Give the role "
                "the name that it had in tuning, or give the template of the tuning with --chat-template.",
            )
            continue
        start = _shared_start(text, marked)
        end = len(text) - _shared_start(text[start:][::-1], marked[start:][::-1])
        if start < end:
            written.append((start, end))
            answers += [(start, end)] if turn["role"] == "assistant" else []
    return Passage(text, tuple(written), tuple(answers), templated=True)


def _shared_start(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (these are texts, not paths)


def _with_mark(chat: Chat, index: int, template: Template) -> str:
    def swapped(turn: dict[str, Any]) -> str:
        return template(Chat((*chat.messages[:index], turn, *chat.messages[index + 1 :]), chat.tools))

    turn = chat.messages[index]
    try:  # Without its other keys, so that tool calls and reasoning count as part of the turn.
        return swapped({"role": turn["role"], "content": _MARK})
    except InputError:
        return swapped(turn | {"content": _MARK})
