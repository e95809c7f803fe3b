"""What a study hands over to have its report built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from jaxpriv.report.record_index import RecordIndex
from jaxpriv.texts.tokens import Tokenized, View
from jaxpriv.verdict.scores import AttackScores

if TYPE_CHECKING:  # `gate` has no use for the readers of texts.
    from jaxpriv.inputs.texts.split import Split

_Text = TypeVar("_Text", bound=Tokenized)


@dataclass(frozen=True)
class Scored(Generic[_Text]):
    """One view of a language model's N audited records, with what was measured on it.

    Attributes:
        view: Whether the answers were scored, or the whole records.
        split: The records, and which of them are members.
        texts: Their tokens.
        measured: Arrays of [N], and two with an entry per token: `surprisals`, and `completions`, which imported
            records may lack.
        has_text: False for imported records that came without their text.
        reading: The name of the `Reading`, if the texts are not the usual ones.
        has_tokens: False for imported records that came without their tokens' ids.
    """

    view: View
    split: "Split"
    texts: Sequence[_Text]
    measured: Mapping[str, np.ndarray]
    has_text: bool = True
    reading: str = ""
    has_tokens: bool = True

    @property
    def subject(self) -> str:
        return f"{self.reading}_{self.view}" if self.reading else self.view

    @property
    def counts(self) -> np.ndarray:
        """[N], how many tokens of each record were scored."""
        return self.measured["scored_tokens"]

    def attack_scores(self, scores: Mapping[str, np.ndarray], kept: np.ndarray) -> AttackScores:
        """Sets each attack's [N] `scores` beside what is known of the records for which `kept` [N] is true."""
        split, no_canaries = self.split, np.zeros(len(kept), bool)
        one_target = {name: values[None] for name, values in scores.items()}
        every = AttackScores(one_target, split.member[None], split.ids, split.groups, no_canaries, split.subgroups)
        return every.select(kept)

    @cached_property
    def first_copy(self) -> np.ndarray:
        """[N], for each record the first of its side that has the same text, or failing texts the same tokens."""
        from jaxpriv.inputs.texts.split import first_alike, normalised

        if self.has_text:
            return first_alike([normalised(record.written) for record in self.split.records])
        if not self.has_tokens:
            return np.arange(len(self.texts))
        sides = zip(self.split.member, self.texts, strict=True)
        return first_alike([f"{member} {hash(text.ids.tobytes())}" for member, text in sides])


def widest_views(readings: Sequence[Scored[_Text]]) -> list[Scored[_Text]]:
    """The whole records in each reading, or the answers if only those were scored, as behind an encoder."""
    return [scored for scored in readings if scored.view == "whole"] or list(readings)


@dataclass(frozen=True)
class Evidence:
    """An audit's measurements. A section that needs no others computes its own data from these.

    Attributes:
        attack_scores: By subject.
        record_index: Where the records are.
        texts: For a language model, one for each subject.
        span_tokens: For a language model, the length of the passages that the extraction probe tests.
    """

    attack_scores: dict[str, AttackScores]
    record_index: RecordIndex
    texts: Sequence[Scored] = ()
    span_tokens: int = 0
