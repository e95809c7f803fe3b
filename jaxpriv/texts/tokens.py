"""A passage as tokens, and which of them each subject scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from jaxpriv.texts.passages import Passage

View = Literal["answers", "whole"]


@dataclass(frozen=True)
class Encoded:
    """Tokens 0 to n, of which 1 to n are predicted.

    Attributes:
        ids: [n + 1].
        offsets: [n + 1, 2], each token's characters.
        start: How many of the tokens are the tokenizer's start tokens.
        cut: Whether tokens were dropped from the end.
        begin: How many of the passage's first characters were dropped.
        ended: Whether the token after an answer, which ends it, counts as part of the answer.
    """

    passage: Passage
    ids: np.ndarray
    offsets: np.ndarray
    start: int
    cut: bool
    begin: int = 0
    ended: bool = False

    @property
    def predicted(self) -> int:
        return max(len(self.ids) - 1, 0)

    @property
    def end(self) -> int:
        """How many of the passage's characters were kept."""
        return int(self.offsets[-1, 1]) if self.cut else len(self.passage.text)

    def scored(self, view: View) -> np.ndarray:
        """[n] booleans. A token that straddles the edge of an answer belongs to it."""
        if view == "whole":
            return np.ones(self.predicted, bool)
        last = self.offsets[1:, 1]
        # Some tokenizers leave a token's leading space out of its offsets.
        first = np.minimum(self.offsets[1:, 0], self.offsets[:-1, 1])
        inside = np.zeros(self.predicted, bool)
        for start, end in self.passage.answers:
            inside |= (last > start) & (first < end) & (start < end)
        if self.ended:
            inside[1:] |= inside[:-1].copy()
        return inside

    def scored_text(self, view: View) -> str:
        spans = [(0, self.end)] if view == "whole" else self.passage.answers
        return "".join(self.passage.text[max(start, self.begin) : min(end, self.end)] for start, end in spans)

    def spelled(self, start: int, stop: int) -> str:
        """The characters of the tokens from `start` up to `stop`."""
        offsets = self.offsets[start:stop]
        return self.passage.text[offsets[0, 0] : offsets[:, 1].max()]

    def predictions_of(self, first: int, last: int) -> tuple[int, int]:
        """The start and stop of the predictions whose tokens overlap the characters from `first` up to `last`."""
        starts, ends = self.offsets[1:].T
        tokens = np.flatnonzero((ends > first) & (starts < last))
        return (int(tokens[0]), int(tokens[-1]) + 1) if len(tokens) else (0, 0)

    def with_end(self, ends: Sequence[int]) -> "Encoded":
        """As trainers learn it: with the tokenizer's end token, if `ends` holds one. A chat template writes its own."""
        if self.passage.templated or self.cut or not ends or not len(self.ids) or self.ids[-1] == ends[0]:
            return replace(self, ended=True)
        ids, offsets = np.append(self.ids, ends[0]), np.append(self.offsets, [[self.end, self.end]], axis=0)
        return replace(self, ids=ids.astype(np.int32), offsets=offsets, ended=True)

    def first(self, count: int) -> "Encoded":
        """Its first `count` tokens."""
        if len(self.ids) <= count:
            return self
        return replace(self, ids=self.ids[:count].copy(), offsets=self.offsets[:count].copy(), cut=True)

    def last(self, count: int) -> "Encoded":
        """Its last `count` tokens."""
        if len(self.ids) <= count:
            return self
        ids, offsets = self.ids[-count:], self.offsets[-count:]
        return replace(self, ids=ids, offsets=offsets, start=0, begin=int(offsets[0, 0]))


class Tokenized(Protocol):
    """What a report reads of a text, whether jaxpriv encoded it (see `Encoded`) or it was imported."""

    @property
    def ids(self) -> np.ndarray: ...
    @property
    def cut(self) -> bool: ...
    @property
    def predicted(self) -> int: ...
    def scored(self, view: View) -> np.ndarray: ...
    def scored_text(self, view: View) -> str: ...


def split_by_text(values: np.ndarray, texts: Sequence[Tokenized]) -> list[np.ndarray]:
    """The last axis of `values` has an entry for each predicted token of the texts."""
    return np.split(values, np.cumsum([text.predicted for text in texts])[:-1], axis=-1)
