"""A record as the one string that a model was trained on, with the places of its answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxpriv.errors import InputError, require
from jaxpriv.inputs.texts.records import Chat, Content, Instruction, Prompt, Text
from jaxpriv.inputs.texts.sharegpt import usual_role
from jaxpriv.texts.turns import Span, Template, find_turn

_ROLES_OFTEN_LEFT_OUT = ("system", "developer", "tool")

# Stanford Alpaca's prompt, which the instruction layout comes from.
_ALPACA = "Below is an instruction that describes a task{}. Write a response that appropriately completes the request."
_ALPACA_WITH_INPUT = ", paired with an input that provides further context"


@dataclass(frozen=True)
class Edit:
    """Puts `text`, which is a record's own, in place of the characters in `span`."""

    span: Span
    text: str
    answer: bool = False

    def applied(self, passage: str, *, within: Span) -> str:
        """The characters of `passage` that lie `within` a span, after this edit."""
        return passage[within[0] : self.span[0]] + self.text + passage[self.span[1] : within[1]]


@dataclass(frozen=True)
class Passage:
    """`answers` and `written` are character spans; the second holds all that is the record's and not a template's.

    A chat template places its own special tokens, so a `templated` passage gets none from the tokenizer. Nor does
    one that came as tokens.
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

    def edited(self, edits: Sequence[Edit]) -> "Passage":
        """After edits that do not overlap. Texts that are inserted at one place keep their order."""
        passage = self
        for edit in reversed(sorted(edits, key=lambda each: each.span)):  # noqa: C413 (ties must be reversed too)
            passage = passage._edited(edit)
        return passage

    def _edited(self, edit: Edit) -> "Passage":
        (start, end), stop = edit.span, edit.span[0] + len(edit.text)

        def moved(spans: Sequence[Span]) -> list[Span]:
            before = [(first, min(last, start)) for first, last in spans if first < start]
            return before + [(max(first, end) + stop - end, last + stop - end) for first, last in spans if last > end]

        written, answers = [*moved(self.written), (start, stop)], moved(self.answers)
        if edit.answer:
            answers.append((start, stop))
        text = self.text[:start] + edit.text + self.text[end:]
        return Passage(text, tuple(sorted(written)), tuple(sorted(answers)), self.templated)


def plain_passage(text: str) -> Passage:
    return Passage(text, ((0, len(text)),), ((0, len(text)),))


def render(content: Content, template: Template, *, instructions_as_chat: bool) -> Passage:
    match content:
        case Text(text):
            return plain_passage(text)
        case Prompt(prompt, completion):
            return _joined(("", prompt), ("", completion))
        case Instruction() if instructions_as_chat:
            return _chat(instruction_chat(content), template)
        case Instruction(instruction, given, output):
            opening = _ALPACA.format(_ALPACA_WITH_INPUT if given else "") + "\n\n### Instruction:\n"
            middle = [("\n\n### Input:\n", given)] if given else []
            return _joined((opening, instruction), *middle, ("\n\n### Response:\n", output))
        case Chat():
            return _chat(content, template)
    raise AssertionError(content)


def render_sharegpt(chat: Chat, template: Template) -> Passage | None:
    """A chat whose roles are ShareGPT's names, as TRL trains on it, even where the template leaves turns out.

    None if the template refuses those names or writes no answer, since nothing of it can then have been learnt.
    """
    try:
        text = template(chat)
        spans = [find_turn(chat, index, template, text) for index in range(len(chat.messages))]
    except InputError:
        return None
    roles = {span: turn["role"] for span, turn in zip(spans, chat.messages, strict=True) if span and span[0] < span[1]}
    answers = tuple(span for span, role in roles.items() if usual_role(role) == "assistant")
    return Passage(text, tuple(roles), answers, templated=True) if answers else None


def _joined(*parts: tuple[str, str]) -> Passage:
    """Each part is fixed wording and then the record's own. The last is the answer."""
    text, written = "", []
    for fixed, content in parts:
        text += fixed + content
        written.append((len(text) - len(content), len(text)))
    return Passage(text, tuple(written), (written[-1],))


def instruction_chat(record: Instruction) -> Chat:
    question = f"{record.instruction}\n{record.input}" if record.input else record.instruction
    return Chat(({"role": "user", "content": question}, {"role": "assistant", "content": record.output}))


def _chat(chat: Chat, template: Template) -> Passage:
    text = template(chat)
    written, answers = [], []
    for index, turn in enumerate(chat.messages):
        span = find_turn(chat, index, template, text)
        if span is None:
            require(
                turn["role"] != "assistant" or index < len(chat.messages) - 1,
                "the chat template leaves the last answer out. Give the template of the tuning with --chat-template.",
            )
            require(
                turn["role"] in _ROLES_OFTEN_LEFT_OUT or not str(turn.get("content") or "").strip(),
                f"the chat template leaves out its '{turn['role']}' turn, so that would go unaudited. Give the role "
                "the name that it had in tuning, or give the template of the tuning with --chat-template.",
            )
        elif span[0] < span[1]:
            written.append(span)
            if turn["role"] == "assistant":
                answers.append(span)
    return Passage(text, tuple(written), tuple(answers), templated=True)
