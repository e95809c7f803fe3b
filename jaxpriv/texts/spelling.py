"""A record that came as tokens, with the text that they spell. The tokens stay as they are."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from jaxpriv.inputs.texts.token_ids import TokenIds
from jaxpriv.texts.passages import Passage
from jaxpriv.texts.tokens import Encoded


def with_spelling(tokens: TokenIds, pieces: Iterable[str], opening: Sequence[int]) -> Encoded:
    """Makes the tokens that were learnt the answers.

    Args:
        tokens: The record.
        pieces: The characters that each token completes. One that holds only a part of a character has none.
        opening: The tokenizer's start tokens.
    """
    text, offsets = "", []
    for piece in pieces:
        # A token that completes nothing shares the character that follows.
        offsets.append((len(text), len(text) + max(len(piece), 1)))
        text += piece
    if offsets and offsets[-1][1] > len(text):
        text += "\N{REPLACEMENT CHARACTER}"

    written, answers = [], []
    learnt = tokens.learnt or (True,) * len(offsets)
    for is_answer, run in itertools.groupby(zip(learnt, offsets, strict=True), key=lambda token: token[0]):
        spans = [span for _, span in run]
        written.append((spans[0][0], spans[-1][1]))
        if is_answer:
            answers.append(written[-1])
    passage = Passage(text, tuple(written), tuple(answers), templated=True)
    start = len(opening) if list(tokens.ids[: len(opening)]) == list(opening) else 0
    return Encoded(
        passage, np.array(tokens.ids, np.int32), np.array(offsets, np.int32).reshape(-1, 2), start, cut=False
    )
