"""The signals of the Neighbourhood attack and of SPV: the loss of slightly altered copies of a text."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxpriv.language.measurements.setup import AnySetup, TextMeasurement
from jaxpriv.language.measurements.substitutes import Proposer
from jaxpriv.language.scoring.fingerprints import fingerprint_model
from jaxpriv.language.scoring.scorer import Scorer, mean_losses
from jaxpriv.progress import Advance, part_of
from jaxpriv.texts.passages import Passage, plain_passage
from jaxpriv.texts.tokens import Encoded, View

# A masked model that proposes the neighbours, or the user's own for each text.
NeighbourSource = Proposer | Mapping[str, Sequence[str]]

_NEIGHBOURS = 25
_TEXTS_AT_ONCE = 32


def neighbour_losses(
    setup: AnySetup, source: NeighbourSource, reference: Callable[[], Scorer] | None = None
) -> TextMeasurement:
    """Under the target, the base, and SPV's model if `reference` gives one."""

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        scorers = {"target": setup.scorer, "base": setup.scorer.of_base()}
        if reference:
            scorers["reference"] = reference()
        lots = [texts[first : first + _TEXTS_AT_ONCE] for first in range(0, len(texts), _TEXTS_AT_ONCE)]
        parts = [_measure_lot(setup, source, scorers, lot, part_of(advance, 1 / len(lots))) for lot in lots]
        return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}

    if not isinstance(source, Proposer):
        return TextMeasurement("Scoring the records' own neighbours", measure, source)
    hashes = {"mask_model": source.model.hashes | source.tokenizer.hashes}
    inputs = fingerprint_model(source.model), source.tokenizer.hashes, source.seed
    return TextMeasurement("Making and scoring neighbours", measure, inputs, hashes)


def propose_neighbours(text: Encoded, proposer: Proposer, views: Sequence[View]) -> list[list[Passage]]:
    """For each view, the likeliest single changes to the record's own words within it."""
    passage = text.passage
    proposals = {
        (start, end): proposer.propose(passage.text[start : min(end, text.end)]) for start, end in passage.written
    }

    def best(view: View) -> list[Passage]:
        parts = passage.answers if view == "answers" else passage.written
        changes = [change.moved(start) for start, end in parts for change in proposals[start, end]]
        changes.sort(key=lambda change: -change.weight)
        return [passage.replaced(change.span, change.word) for change in changes[:_NEIGHBOURS]]

    return [best(view) for view in views]


def _measure_lot(
    setup: AnySetup, source: NeighbourSource, scorers: Mapping[str, Scorer], texts: Sequence[Encoded], advance: Advance
) -> dict[str, np.ndarray]:
    neighbours = [_neighbours_by_view(text, source, setup.views) for text in texts]
    distinct = dict.fromkeys(passage for by_view in neighbours for passages in by_view for passage in passages)
    encoded = [*texts, *setup.tokenizer.encode(list(distinct), setup.max_tokens)]
    numbers = {text.passage: number for number, text in enumerate(encoded)}
    scored = [setup.scored(text) for text in encoded]

    def over_neighbours(values: np.ndarray) -> np.ndarray:
        """[views, texts] means, from a value for each view of all that is encoded."""
        means = np.empty((len(setup.views), len(texts)))
        for view, text in np.ndindex(means.shape):
            usable = [numbers[each] for each in neighbours[text][view] if scored[numbers[each]][view].any()]
            # A text with no neighbour that can be scored is its own, and so scores 0.
            means[view, text] = values[view, usable or [text]].mean()
        return means

    measured = {}
    for role, scorer in scorers.items():
        losses = mean_losses(scorer, [text.ids for text in encoded], scored, part_of(advance, 1 / len(scorers)))
        measured[f"{role}_neighbour_loss"] = over_neighbours(losses)
        measured[f"{role}_variation"] = np.exp(-losses[:, : len(texts)]) - over_neighbours(np.exp(-losses))
    return measured


def _neighbours_by_view(text: Encoded, source: NeighbourSource, views: Sequence[View]) -> list[list[Passage]]:
    if isinstance(source, Proposer):
        return propose_neighbours(text, source, views)
    given = [plain_passage(neighbour) for neighbour in source[text.passage.text]]
    return [given for _ in views]
