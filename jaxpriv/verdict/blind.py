"""Attacks that never see the tuned model (Das et al.). If one succeeds, the split is at fault."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from jaxpriv.metrics.intervals import Interval, auc_interval, split_sides
from jaxpriv.metrics.roc import rank
from jaxpriv.texts.repeats import word_counts
from jaxpriv.verdict.checks import BLIND_LEVEL, Check
from jaxpriv.verdict.subject_names import BLIND_ATTACKS

_SUSPECT_DISTANCE = 0.05
_FOLDS = 5
_PERMUTATIONS = 200
_PERMUTATIONS_AT_ONCE = 10


@dataclass(frozen=True)
class BlindFinding:
    """`auc` has the interval that `suspect` rests on, which is wider than 95%."""

    subject: str
    attack: str
    auc: Interval
    suspect: bool


def blind_findings(
    subject: str,
    texts: Sequence[str] | None,
    lengths: np.ndarray,
    base_loss: np.ndarray,
    member: np.ndarray,
    groups: np.ndarray,
) -> list[BlindFinding]:
    findings = []
    if texts is not None:
        words = word_auc(texts, member, groups)
        # Out-of-fold scores fall below chance by chance alone, so only a high AUC counts for the words.
        suspect = words.value >= 0.5 + _SUSPECT_DISTANCE and words.low > 0.5
        findings.append(BlindFinding(subject, "words", words, suspect))
    for attack, scores in (("length", lengths), ("base_loss", -base_loss)):
        auc = auc_interval(rank(scores, member), split_sides(member, groups), BLIND_LEVEL / 2)
        suspect = abs(auc.value - 0.5) >= _SUSPECT_DISTANCE and not auc.low <= 0.5 <= auc.high
        findings.append(BlindFinding(subject, attack, auc, suspect))
    return findings


def check_split(findings: Sequence[BlindFinding]) -> Check:
    def reach(each: BlindFinding) -> float:
        return each.auc.high if each.attack == "words" else max(each.auc.high, 1 - each.auc.low)

    suspect = sorted((each for each in findings if each.suspect), key=lambda each: -abs(each.auc.value - 0.5))
    if not suspect:
        words = "words, " * any(each.attack == "words" for each in findings)
        return Check("split", True, f"No shift in {words}length or base loss was found between the two sets.")
    worst = {each.attack: each.auc.value for each in reversed(suspect)}
    signs = [
        f"{BLIND_ATTACKS[name]} (AUC {worst[name]:.3f})" for name in dict.fromkeys(each.attack for each in suspect)
    ]
    detail = (
        f"There is a shift between members and non-members: without the tuned model, they can be told apart by "
        f"{' and by '.join(signs)}. A shift can fake a leak or hide one."
    )
    return Check("split", False, detail, max(map(reach, findings)))


def word_auc(texts: Sequence[str], member: np.ndarray, groups: np.ndarray) -> Interval:
    """Naive Bayes on word counts, out of fold. Such scores are not independent, so permutations give the spread."""
    random = np.random.default_rng(0)
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    sides = member[first]
    folds = np.empty(len(sides), int)
    folds[np.lexsort((random.random(len(sides)), sides))] = np.arange(len(sides)) % _FOLDS

    labellings = np.tile(sides, (1 + _PERMUTATIONS, 1))
    for fold in range(_FOLDS):
        labellings[1:, folds == fold] = random.permuted(labellings[1:, folds == fold], axis=1)
    counts = word_counts([text.casefold() for text in texts]).astype(np.float64)
    splits = [_Fold(counts, folds[group_of] == fold) for fold in range(_FOLDS)]
    aucs = np.concatenate(
        [
            _out_of_fold_aucs(splits, labellings[start : start + _PERMUTATIONS_AT_ONCE, group_of].T)
            for start in range(0, len(labellings), _PERMUTATIONS_AT_ONCE)
        ]
    )
    reach = -special.ndtri(BLIND_LEVEL / 2) * np.sqrt(np.mean((aucs[1:] - 0.5) ** 2))
    return Interval(float(aucs[0]), float(max(aucs[0] - reach, 0)), float(min(aucs[0] + reach, 1)))


class _Fold:
    """The counts inside and outside a fold, of just the words that occur outside it."""

    def __init__(self, counts: sparse.csr_array, held: np.ndarray) -> None:
        known = counts[~held].sum(axis=0) > 0
        self.held, self.inside, self.outside = held, counts[held][:, known], counts[~held][:, known].T.tocsr()


def _out_of_fold_aucs(folds: Sequence[_Fold], member: np.ndarray) -> np.ndarray:
    """`member` is [records, labellings]."""
    scores = np.zeros(member.shape)
    for fold in folds:
        members, others = (fold.outside @ side[~fold.held].astype(float) + 1 for side in (member, ~member))
        scores[fold.held] = fold.inside @ np.log(members / members.sum(axis=0) / (others / others.sum(axis=0)))
    return np.array([rank(*labelling).auc for labelling in zip(scores.T, member.T, strict=True)])
