"""Ranking the members' identifiers among decoys, which shows a key that was learnt but cannot yet be sampled.

The suspects first meet a few decoys each. Those that lead then meet many new ones, which decide.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from jaxpriv.adapters.identifiers import Sighting, find_sightings, suspects
from jaxpriv.adapters.prompts_apart import with_answer
from jaxpriv.adapters.secrets import as_secret
from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.language.measurements.setup import AnySetup, TextMeasurement
from jaxpriv.language.measurements.stored import measure_texts
from jaxpriv.language.scoring.scorer import signals_in_windows
from jaxpriv.progress import Advance
from jaxpriv.report.evidence import Scored, widest_views
from jaxpriv.runs.store import Store
from jaxpriv.texts.passages import plain_passage
from jaxpriv.texts.tokens import Encoded
from jaxpriv.verdict.checks import Check
from jaxpriv.verdict.decoys import Ranking, check_decoys, rank_among_decoys
from jaxpriv.verdict.secrets import Secret

FEW_DECOYS, MANY_DECOYS = 15, 127
# Decoys get this share of the tokens that the one pass scored, or in a small audit this many.
BUDGET_SHARE, LEAST_BUDGET = 0.1, 2**15

_FIRST_ROUND_SHARE = 0.25
_CONTEXT_TOKENS = 64
_STEPS_IN_A_BIT = 16


@dataclass(frozen=True)
class _Round:
    """The `rankings` of as many sightings as could be afforded, and the `tokens` that they took."""

    rankings: dict[Sighting, Ranking]
    tokens: int


def rank_identifiers(
    readings: Sequence[Scored[Encoded]], named: Collection[str], *, setup: AnySetup, store: Store, progress: bool
) -> tuple[list[Secret], Check]:
    """Finds the members whose identifier stands out from its decoys. The check tells what was tested.

    Args:
        readings: What the one pass measured, on the usual reading of the records and then on the others.
        named: The ids of members that are known to leak already, on which nothing is spent.
        setup: The models. Its seed picks the decoys.
        store: Keeps the decoys' scores.
        progress: Whether to show a bar.
    """
    whole = widest_views(readings)
    sightings = find_sightings(whole)
    identifiers = sum(sighting.member for sighting in sightings)
    budget = max(LEAST_BUDGET, int(BUDGET_SHARE * whole[0].counts.sum()))
    unnamed = [sighting for sighting in suspects(sightings) if sighting.record not in named]
    # An identifier is ranked once, where it gained the most.
    best: dict[str, Sighting] = {}
    for sighting in unnamed:
        best.setdefault(sighting.identifier.text, sighting)

    first_budget = int(_FIRST_ROUND_SHARE * budget)
    first = _rank(list(best.values()), FEW_DECOYS, first_budget, setup, store, progress=progress)
    leaders = [sighting for sighting, ranking in first.rankings.items() if ranking.leads(identifiers)]
    leaders.sort(key=lambda sighting: first.rankings[sighting].decoy_bits.std() / first.rankings[sighting].bits)
    second = _rank(leaders, MANY_DECOYS, budget - first.tokens, setup, store, progress=progress)

    exposed = {
        sighting.identifier.text: ranking.bits
        for sighting, ranking in second.rankings.items()
        if ranking.is_exposed(identifiers)
    }
    ranked = len(first.rankings) - len(leaders) + len(second.rankings)
    check = check_decoys(
        identifiers=identifiers, ranked=ranked, exposed=len(exposed), untested=len(best) - ranked, budget=budget
    )
    return _as_secrets(unnamed, exposed), check


def _rank(
    sightings: Sequence[Sighting], decoys: int, budget: int, setup: AnySetup, store: Store, *, progress: bool
) -> _Round:
    """Takes the sightings in their order, until the next would exceed the `budget` of tokens."""
    random = np.random.default_rng([setup.probes.seed, decoys])
    texts: list[Encoded] = []
    tokens = 0
    for sighting in sightings:
        candidates = _in_context(sighting, decoys, setup, random)
        cost = sum(len(text.ids) for text in candidates)
        if tokens + cost > budget:
            break
        texts += candidates
        tokens += cost
    if not texts:
        return _Round({}, 0)
    measured = measure_texts("decoys", _surprisals(setup, sightings[0].scored), setup, texts, store, progress=progress)
    target, base = measured["surprisals"].reshape(2, -1, 1 + decoys) / _STEPS_IN_A_BIT
    rankings = [rank_among_decoys(*models, random) for models in zip(target, base, strict=True)]
    return _Round(dict(zip(sightings, rankings, strict=False)), tokens)


def _in_context(sighting: Sighting, decoys: int, setup: AnySetup, random: np.random.Generator) -> list[Encoded]:
    """The identifier and then its decoys, each after the end of the record's text before it."""
    text = sighting.scored.texts[sighting.row]
    identifier = sighting.identifier.shortened()
    candidates = [identifier.text, *identifier.decoys(decoys, random)]
    if setup.prompts_apart:
        before = text.passage.text[text.passage.answers[0][0] : sighting.first]
        return [with_answer(text, before + candidate, setup.tokenizer) for candidate in candidates]
    first_token = max(sighting.leak.start + 1 - _CONTEXT_TOKENS, sighting.leak.stop + 1 - setup.max_tokens)
    begin = text.offsets[first_token, 0] if first_token > 0 else text.begin
    before = text.passage.text[begin : sighting.first]
    passages = [
        dataclasses.replace(plain_passage(before + candidate), templated=text.passage.templated)
        for candidate in candidates
    ]
    return setup.tokenizer.encode(passages, None)


def _surprisals(setup: AnySetup, scored: Scored[Encoded]) -> TextMeasurement:
    """Gives [2, texts]: the surprisal of each whole text, under the target and under the base."""

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        bits = np.zeros((2, len(texts)))
        for row, signals in signals_in_windows(setup.scorer, [text.ids for text in texts], setup.max_tokens, advance):
            bits[:, row] = [-model.log_prob.sum() / math.log(2) for model in (signals.target, signals.base)]
        steps = np.clip(np.nan_to_num(bits * _STEPS_IN_A_BIT), 0, np.iinfo(np.uint16).max)
        return {"surprisals": steps.round().astype(np.uint16)}

    # Otherwise a piece's name would be a hash of one short secret, against which guesses could be checked.
    salt = fingerprint("decoys", np.concatenate([text.ids for text in scored.texts]))
    return TextMeasurement("Ranking identifiers", measure, (salt, _STEPS_IN_A_BIT), sealed=("surprisals",))


def _as_secrets(sightings: Sequence[Sighting], bits: dict[str, float]) -> list[Secret]:
    """One for each record that holds an identifier of those in `bits`, with the most bits first."""
    exposed = [sighting for sighting in sightings if sighting.identifier.text in bits]
    if not exposed:
        return []
    first_copy = exposed[0].scored.first_copy.tolist()
    copies = Counter(first_copy)
    secrets: dict[int, Secret] = {}
    for sighting in sorted(exposed, key=lambda sighting: -bits[sighting.identifier.text]):
        leak, record = dataclasses.replace(sighting.leak, bits=bits[sighting.identifier.text]), first_copy[sighting.row]
        secret = as_secret(sighting.scored, sighting.row, leak, copies=copies[record])
        secrets.setdefault(record, dataclasses.replace(secret, decoys=MANY_DECOYS))
    return list(secrets.values())
