"""The words of canaries and markers, and their rows. `verdict/canaries.py` says what each is for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpriv.adapters.encoding import encode_records
from jaxpriv.adapters.engines.engine import Engine
from jaxpriv.adapters.prepared.forms import Form, Namer
from jaxpriv.adapters.prepared.rows import Row
from jaxpriv.errors import require
from jaxpriv.inputs.texts.records import Record, read_records
from jaxpriv.language.hf.tokenizer import Tokenizer
from jaxpriv.progress import Advance
from jaxpriv.texts.tokens import Encoded
from jaxpriv.verdict.canaries import MARKERS

MARKER_TOKENS = 16
_PROMPT_TOKENS = 8
_FEWEST_TOKENS = 8
# A canary is about as long as the members' answers, within these bounds.
_CANARY_TOKENS = (16, 64)
_MEMBERS_TO_MEASURE = 200


class Draft(NamedTuple):
    """The words of one canary or marker, before they are cut to length."""

    prompt: str
    answer: str


@dataclass(frozen=True)
class Reader:
    """Turns rows into tokens as the tuning will, or did."""

    tokenizer: Tokenizer
    vocabulary: int
    fields: Mapping[str, str]
    instructions_as_chat: bool

    def encode_records(self, records: Sequence[Record]) -> list[Encoded]:
        """Uncut."""
        names = [record.id or row for row, record in enumerate(records)]
        return encode_records(
            records, names, self.tokenizer, None, self.vocabulary, instructions_as_chat=self.instructions_as_chat
        )

    def encode_rows(self, rows: Sequence[Row]) -> list[Encoded]:
        """Uncut."""
        return self.encode_records(read_records(rows, "the canaries", self.fields)) if rows else []


def canary_length(members: Sequence[Record], reader: Reader) -> int:
    """In tokens. A longer canary would be easier to spot than the records that it stands for."""
    texts = reader.encode_records(members[:_MEMBERS_TO_MEASURE])
    return int(np.clip(np.median([text.scored("answers").sum() for text in texts]), *_CANARY_TOKENS))


def draw_canaries(
    engine: Engine[Any],
    base: Path,
    tokenizer: Tokenizer,
    count: int,
    tokens: int,
    random: np.random.Generator,
    advance: Advance,
) -> list[Draft]:
    """Samples from the base (Mitchell et al., arXiv 2606.10481). The few that are empty or repeat are left out."""
    # A model without a start token begins a text after the end of the last one.
    start = np.array(tokenizer.frame[0] or tokenizer.ends or tokenizer.inner("\n")["input_ids"])
    scorer = engine.load_base(base, adapter=None, models=1)
    length = min(tokens + _PROMPT_TOKENS, scorer.context - len(start))
    samples = engine.sample_base(scorer, start, count, length, seed=int(random.integers(2**31)), advance=advance)
    by_answer = {}
    for sample in samples:
        answer, prompt = (_plain_words(tokenizer.decode(part)) for part in np.split(sample, [-_PROMPT_TOKENS]))
        if answer and prompt:
            by_answer[answer] = Draft(prompt, answer)
    require(
        2 * len(by_answer) > count,
        "most of the base's samples are empty or alike, so they make no canaries. Check --base, or give --canaries 0.",
    )
    return list(by_answer.values())


def draw_markers(reader: Reader, random: np.random.Generator) -> list[Draft]:
    """Words of the vocabulary at random, which no real record makes likelier than any others."""
    tokens = range(min(len(reader.tokenizer.inner), reader.vocabulary))
    spellings = (reader.tokenizer.decode([token]).strip() for token in tokens)
    words = np.array([word for word in spellings if word.isalpha()], object)
    return [
        Draft(" ".join(random.choice(words, _PROMPT_TOKENS)), " ".join(random.choice(words, MARKER_TOKENS)))
        for _ in range(MARKERS)
    ]


def fit_rows(
    drafts: Sequence[Draft], tokens: int, form: Form, namer: Namer, reader: Reader, max_tokens: int
) -> list[Row]:
    """Rows whose answers have up to so many `tokens`, and fewer if that lets each survive a cut at `max_tokens`."""
    prompts = _first_tokens([draft.prompt for draft in drafts], _PROMPT_TOKENS, reader.tokenizer)
    while tokens >= _FEWEST_TOKENS:
        answers = _first_tokens([draft.answer for draft in drafts], tokens, reader.tokenizer)
        rows = [namer.named(form.fill(*texts), form.row) for texts in zip(prompts, answers, strict=True)]
        # A trainer may add an end token.
        excess = max(len(text.ids) for text in reader.encode_rows(rows)) + 1 - max_tokens
        if excess <= 0:
            break
        tokens -= excess
    require(
        tokens >= _FEWEST_TOKENS,
        f"a cut at {max_tokens:,} tokens leaves no room for a canary after its prompt and template. Raise "
        "--max-tokens, here and in your trainer.",
    )
    return rows


def _first_tokens(texts: Sequence[str], count: int, tokenizer: Tokenizer) -> list[str]:
    ends = (offsets[:count][-1][1] for _, offsets in tokenizer.pieces(texts))
    return [text[:end].strip() for text, end in zip(texts, ends, strict=True)]


def _plain_words(text: str) -> str:
    """On one line, without control characters, or the marks that stand for broken ones."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text.replace("\ufffd", " ")).split())
