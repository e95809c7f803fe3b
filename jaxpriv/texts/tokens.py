"""A passage as tokens, and which of them each subject scores."""

from dataclasses import dataclass
from typing import Literal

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
    """

    passage: Passage
    ids: np.ndarray
    offsets: np.ndarray
    start: int
    cut: bool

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
        return inside

    def scored_text(self, view: View) -> str:
        kept = self.passage.text[: self.end]
        return kept if view == "whole" else "".join(kept[start:end] for start, end in self.passage.answers)
