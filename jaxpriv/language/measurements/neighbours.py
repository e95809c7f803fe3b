"""The signals of the Neighbourhood attack and of SPV: the loss of slightly altered copies of a text."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.measurements.setup import ScoringSetup, TextMeasurement
from jaxpriv.language.measurements.substitutes import Proposer, Substitute
from jaxpriv.language.scoring.fingerprints import fingerprint_model
from jaxpriv.language.scoring.forward import mean_losses
from jaxpriv.progress import Advance, part_of
from jaxpriv.texts.passages import Passage, plain_passage
from jaxpriv.texts.tokens import Encoded, View

_NEIGHBOURS = 25
_TEXTS_AT_ONCE = 32


def neighbour_losses(
    setup: ScoringSetup,
    source: Proposer | Mapping[str, Sequence[str]],
    reference: Callable[[], LanguageModel] | None = None,
) -> TextMeasurement:
    """`source` proposes the neighbours, or holds the user's own for each text. `reference` gives SPV's model."""

    def neighbours(text: Encoded) -> list[list[Passage]]:
        if isinstance(source, Proposer):
            return propose_neighbours(text, source, setup.views)
        return [[plain_passage(each) for each in source[text.passage.text]] for _ in setup.views]

    def measure_some(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        wanted = [neighbours(text) for text in texts]
        passages = list(dict.fromkeys(passage for views in wanted for each in views for passage in each))
        encoded = [*texts, *setup.tokenizer.encode(passages, setup.max_tokens)]
        numbers = {each.passage: number for number, each in enumerate(encoded)}
        scored = [setup.scored(each) for each in encoded]

        def usable(index: int, view: int) -> list[int]:
            """A text with no neighbour that can be scored is its own, and so scores 0."""
            own = [numbers[passage] for passage in wanted[index][view]]
            return [number for number in own if scored[number][view].any()] or [index]

        def over_neighbours(values: np.ndarray) -> np.ndarray:
            return np.array(
                [[row[usable(each, view)].mean() for each in range(len(texts))] for view, row in enumerate(values)]
            )

        found, models = {}, setup.models | ({"reference": reference()} if reference else {})
        for role, model in models.items():
            losses = mean_losses(model, [each.ids for each in encoded], scored, part_of(advance, 1 / len(models)))
            found[f"{role}_neighbour_loss"] = over_neighbours(losses)
            found[f"{role}_variation"] = np.exp(-losses[:, : len(texts)]) - over_neighbours(np.exp(-losses))
        return found

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        lots = [texts[first : first + _TEXTS_AT_ONCE] for first in range(0, len(texts), _TEXTS_AT_ONCE)]
        found = [measure_some(lot, part_of(advance, 1 / len(lots))) for lot in lots]
        return {name: np.concatenate([each[name] for each in found], axis=1) for name in found[0]}

    if not isinstance(source, Proposer):
        return TextMeasurement("Scoring the records' own neighbours", measure, source)
    hashes = {"mask_model": source.model.hashes | source.tokenizer.hashes}
    inputs = fingerprint_model(source.model), source.tokenizer.hashes, source.seed
    return TextMeasurement("Making and scoring neighbours", measure, inputs, hashes)


def propose_neighbours(text: Encoded, proposer: Proposer, views: Sequence[View]) -> list[list[Passage]]:
    """For each view, the likeliest single changes to the record's own words within it."""
    passage = text.passage
    proposals: dict[tuple[int, int], list[Substitute]] = {
        (start, end): proposer.propose(passage.text[start : min(end, text.end)]) for start, end in passage.written
    }

    def best(view: View) -> list[Passage]:
        parts = passage.answers if view == "answers" else passage.written
        ranked = sorted(((each, part[0]) for part in parts for each in proposals[part]), key=lambda one: -one[0].weight)
        return [
            passage.replaced((start + each.span[0], start + each.span[1]), each.word)
            for each, start in ranked[:_NEIGHBOURS]
        ]

    return [best(view) for view in views]
