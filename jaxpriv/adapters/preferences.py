"""What gives a member away after preference tuning, which makes some answers likelier and others less likely.

DPO trains on the margin between a pair's two answers, and often lowers the chance of both. So the margin can show a
leak that neither answer does. KTO moves each answer the way that its label says, and the two ways cancel in one score.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import stats

from jaxpriv.adapters.checks import ROUNDING
from jaxpriv.attacks.catalog import LANGUAGE_ATTACKS
from jaxpriv.report.evidence import Scored
from jaxpriv.verdict.checks import TOLERATED_SHARE, Check
from jaxpriv.verdict.scores import AttackScores
from jaxpriv.verdict.subject_names import BY_LABEL, MARGIN, REJECTED, SHAREGPT

# As in `check_learning`.
_LEVEL = 0.001

# By subject and attack, [N].
_Scores = Mapping[str, Mapping[str, np.ndarray]]


def margin_scores(readings: Sequence[Scored], attacks: Sequence[str], shadowed: _Scores) -> dict[str, AttackScores]:
    """For pairs, each attack's score on the chosen answer less that on the rejected one, by subject.

    The further attack `reward` is DPO's own margin: the gain over the base, summed over each answer's tokens.

    Args:
        readings: Every view of every reading, the `ended` ones too.
        attacks: The names of those that every reading has.
        shadowed: The scores of the attacks that use shadows, if there are any.
    """
    by_subject = {}
    for subject, chosen, rejected in _pairs(readings):
        first, second = (_scores(side, attacks, shadowed) for side in (chosen, rejected))
        scores = {name: first[name] - second[name] for name in first if name in second}
        by_subject[subject] = chosen.attack_scores(scores, (chosen.counts > 0) & (rejected.counts > 0))
    return by_subject


def scores_by_label(readings: Sequence[Scored], attacks: Sequence[str], shadowed: _Scores) -> dict[str, AttackScores]:
    """For KTO's records, each score as its rank among the answers with the same label, reversed for undesirable ones.

    Ranks put the two labels on one scale, and do not depend on who is a member. `margin_scores` has the arguments.
    """
    by_subject = {}
    for name, answers in _answers(readings).items():
        desirable = _labels(answers)
        if desirable is None or name.startswith(SHAREGPT):  # TRL's KTO does not read ShareGPT.
            continue
        scored = answers.counts > 0
        scores = _scores(answers, attacks, shadowed)
        ranks = {attack: np.zeros(len(scored)) for attack in scores}
        for rows, direction in ((scored & desirable, 1), (scored & ~desirable, -1)):
            for attack, values in scores.items():
                ranks[attack][rows] = (stats.rankdata(direction * values[rows]) - 0.5) / max(rows.sum(), 1)
        by_subject[f"{name}_{BY_LABEL}" if name else BY_LABEL] = answers.attack_scores(ranks, scored)
    return by_subject


def check_preference_learning(readings: Sequence[Scored]) -> Check | None:
    """A met check of learning, if the members' answers moved as preferred. Their loss need not have fallen."""
    for _, chosen, rejected in _pairs(readings):
        rows = chosen.split.member & (chosen.counts > 0) & (rejected.counts > 0)
        margins = (_reward(chosen) - _reward(rejected))[rows]
        if _clearly_above(margins, np.zeros(len(margins))):
            detail = f"Tuning favoured the members' chosen answers over the rejected by {margins.mean():.3g} nats."
            return Check("learning", True, detail)
    for answers in _answers(readings).values():
        desirable = _labels(answers)
        if desirable is None:
            break
        rows = answers.split.member & (answers.counts > 0)
        raised, lowered = (_reward(answers)[rows & side] for side in (desirable, ~desirable))
        if _clearly_above(raised, lowered):
            gap = raised.mean() - lowered.mean()
            return Check("learning", True, f"Tuning favoured the members' desirable answers by {gap:.3g} nats.")
    return None


def is_preference_tuned(readings: Sequence[Scored]) -> bool:
    """Whether the records are pairs, or have KTO's labels and tuning made the undesirable members less likely."""
    answers = _answers(readings).get("")
    if answers is None or (desirable := _labels(answers)) is None:
        return any(_pairs(readings))
    return bool(_reward(answers)[answers.split.member & (answers.counts > 0) & ~desirable].sum() < 0)


def _clearly_above(first: np.ndarray, second: np.ndarray) -> bool:
    """By Welch's test on their means."""
    if min(len(first), len(second)) < 2 or first.mean() - second.mean() <= ROUNDING:
        return False
    figures = [figure for each in (first, second) for figure in (each.mean(), each.std(ddof=1) + ROUNDING, len(each))]
    return bool(stats.ttest_ind_from_stats(*figures, equal_var=False, alternative="greater").pvalue < _LEVEL)


def _answers(readings: Sequence[Scored]) -> dict[str, Scored]:
    """By the name of their reading. Trainers learn the end token too, so `ended` stands in for the usual one."""
    by_reading = {scored.reading: scored for scored in readings if scored.view == "answers"}
    if "ended" in by_reading:
        by_reading[""] = by_reading.pop("ended")
    return by_reading


def _pairs(readings: Sequence[Scored]) -> Iterator[tuple[str, Scored, Scored]]:
    """The name of each margin, and the chosen and the rejected answers in the same reading."""
    answers = _answers(readings)
    chosen = {name: scored for name, scored in answers.items() if not name.startswith(REJECTED)}
    rejected = {name.removeprefix(REJECTED).lstrip("_"): answers[name] for name in answers if name not in chosen}
    if rejected:
        for name in chosen | rejected:
            yield f"{name}_{MARGIN}" if name else MARGIN, _in_reading(chosen, name), _in_reading(rejected, name)


def _in_reading(by_reading: Mapping[str, Scored], name: str) -> Scored:
    """A reading is absent where it equals a plainer one."""
    return next(by_reading[each] for each in (name, *reversed(name.split("_")), "") if each in by_reading)


def _labels(scored: Scored) -> np.ndarray | None:
    """[N] booleans, if some records are undesirable by KTO's label. The few that may lack one count as desirable."""
    labels = [record.desirable for record in scored.split.records]
    if False not in labels or labels.count(None) > TOLERATED_SHARE * len(labels):
        return None
    return np.array([label is not False for label in labels])


def _scores(scored: Scored, attacks: Sequence[str], shadowed: _Scores) -> dict[str, np.ndarray]:
    scores = {name: LANGUAGE_ATTACKS[name].score(scored.measured) for name in attacks}
    return {**scores, "reward": _reward(scored), **shadowed.get(scored.subject, {})}


def _reward(scored: Scored) -> np.ndarray:
    """[N], by how many nats tuning made each answer likelier."""
    return (scored.measured["base_loss"] - scored.measured["target_loss"]) * scored.counts
